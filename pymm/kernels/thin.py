from dataclasses import KW_ONLY, dataclass, replace
from typing import ClassVar, Self

from pymm.devices.base import Geometry, Properties
from pymm.kernels import arguments
from pymm.kernels.base import Space, require
from pymm.kernels.copy import convert
from pymm.kernels.elements import c_name, sum_dtype
from pymm.kernels.plan import Plan
from pymm.kernels.sliced import SLICE_STEP
from pymm.kernels.strided import StridedKernel, has_vectors
from pymm.problem import ALIGNMENT, Problem, View, ceil_div, power_of_two_from

THREADS = 256
_WARP = 32
_MIN_TURNS = 2  # with fewer for each lane, adding up the lanes costs more than the loads
_SHORT_K, _LONG_K = 8, 32
_PATCH_REGISTERS = 96  # of the 128 that a thread may have
_WORTH_A_COPY = 2**23  # bytes of A
_POWERS = tuple(2**power for power in range(9))


@dataclass(frozen=True, repr=False)
class ThinMatmul(StridedKernel):
    """For products that memory limits. A job is `rows` x `columns` of C, and `lanes` threads share its K.

    Neighbouring threads take `near` neighbouring jobs. A parameter left at 0 is fitted to each problem.
    """

    name = "thin"
    idea = "skinny shapes and small batches, straight from global memory"
    template_name = "thin.cu.j2"
    space: ClassVar[Space] = {"rows": (1, 2, 4), "lanes": (0, 1, 4, 8, 32, 64, 256)}

    _: KW_ONLY
    rows: int = 0
    columns: int = 0
    lanes: int = 0
    near: int = 0
    slices: int = 0
    vectors: bool = True  # False: one build serves every layout
    may_copy: bool = True  # see turns_b

    @property
    def tile(self) -> tuple[int, int]:
        return self.rows or 1, self.columns or 1

    @property
    def threads(self) -> int:
        return THREADS

    @property
    def depth(self) -> int:
        """The steps of K in one turn of a lane: one full vector."""
        return ALIGNMENT // self.element.itemsize

    def takes_one_turn(self, problem: Problem) -> bool:
        """Whether the kernel is built for just this K, which is so short that a loop would cost too much."""
        return self.vectors and self.lanes == 1 and 0 < problem.k <= _SHORT_K

    def _geometry(self, problem: Problem) -> Geometry:
        return Geometry((ceil_div(problem.tiles(*self.tile) * self.lanes, THREADS), 1, 1), (THREADS, 1, 1))

    def plan(self, plan: Plan, problem: Problem) -> None:
        fitted, problem = self.fitted(problem, plan.properties), self.oriented(problem)
        if fitted.turns_b(problem):
            problem = problem._replace(
                b=convert(plan, problem.b.transposed, self.element, pitch=self.depth).transposed
            )
        StridedKernel.plan(fitted, plan, problem)

    def turns_b(self, problem: Problem) -> bool:
        """Whether a small B is first copied so that it runs along K, as A and the lanes do."""
        large = problem.m * problem.k * self.element.itemsize >= _WORTH_A_COPY and problem.m >= 16 * problem.n
        return (
            self.may_copy
            and large
            and self.lanes >= 4
            and problem.a.row_major
            and not problem.b.transposed.row_major
        )

    @staticmethod
    def oriented(problem: Problem) -> Problem:
        """With A the larger operand, unless K is so short that the stores to C matter more."""
        return problem.transposed if problem.n > problem.m and problem.k >= _LONG_K else problem

    def fitted(self, problem: Problem, properties: Properties) -> Self:
        """This kernel with every parameter that was left open set for the problem."""
        problem = self.oriented(problem)
        rows, columns = self._patch(problem, properties)
        jobs, turns = problem.tiles(rows, columns), ceil_div(problem.k, self.depth)
        # All these threads are resident at once, so that slices leave no block to run alone at the end.
        wanted = properties.multiprocessors * THREADS * self._blocks_per_sm(rows, columns, unroll=1)

        fewest_lanes = 1
        if problem.a.row_major and turns > 3 and problem.k > _SHORT_K:
            # A warp should cover a run along K, for each job that shares those rows of A.
            sharers = ceil_div(problem.n, columns) * (ceil_div(problem.m, rows) if problem.m <= _WARP else 1)
            near = min(power_of_two_from(sharers), _WARP)
            fewest_lanes = max(1, min(_WARP // near, turns // (rows * columns // 4 or 1)))
        else:
            narrow = jobs * 8 < wanted and self._walk(problem.a, rows, self.depth) != "SCALARS"
            near = min(power_of_two_from(jobs // problem.batch), 8 if narrow else _WARP)
        near = self.near or min(near, THREADS // (self.lanes or 1))
        # Enough lanes to fill the card. More if K is so long that adding up their sums costs little.
        plenty = turns // (_MIN_TURNS * max(4, rows * columns))
        lanes = max(fewest_lanes, min(wanted // jobs, turns // _MIN_TURNS), plenty)
        lanes = 1 if problem.k <= _SHORT_K else lanes
        lanes = self.lanes or min(1 << lanes.bit_length() - 1, THREADS // near)

        # Slices cost a second launch, which only a long K repays.
        slices = min(wanted // (jobs * lanes), problem.k // (16 * lanes), problem.k // SLICE_STEP)
        slices = self.slices or (slices if slices > 1 and problem.k > 64 * lanes else 1)
        return replace(self, rows=rows, columns=columns, lanes=lanes, near=near, slices=slices)

    def _patch(self, problem: Problem, properties: Properties) -> tuple[int, int]:
        widest = 8 if sum_dtype(self.element).itemsize == 4 and problem.k > _SHORT_K else 4
        if problem.k <= _SHORT_K and problem.n > widest:
            widest = min(8, self.depth)  # one vector, so that a warp's stores fill whole sectors
        columns = self.columns or min(power_of_two_from(problem.n), widest)
        rows = 4
        if problem.k <= _SHORT_K and problem.n >= _WARP * columns:
            rows = 8  # nearly all stores: large patches spread the cost of finding them
        elif problem.k <= 4 and problem.a.row_major:
            rows = 2
        if problem.tiles(4, columns) * problem.k < properties.multiprocessors * THREADS * self.depth:
            rows = 1  # so little work that only latency counts
        return self.rows or min(power_of_two_from(problem.m), rows), columns

    def _blocks_per_sm(self, rows: int, columns: int, unroll: int) -> int:
        sums = rows * columns * sum_dtype(self.element).itemsize // 4
        return 4 if 20 + sums + 4 * (rows + columns) * unroll <= 64 else 2

    def _plan_part(self, plan: Plan, problem: Problem) -> None:
        self.launch(
            plan,
            problem,
            arguments.lanes(self.near, self.lanes),
            arguments.divisor(ceil_div(problem.n, self.columns)),
            arguments.divisor(ceil_div(problem.m, self.rows)),
            arguments.int32(problem.tiles(*self.tile)),
        )

    def _settle_parameters(self) -> None:
        if self.slices:
            super()._settle_parameters()
        for name, most in (("rows", 8), ("columns", 8), ("lanes", THREADS), ("near", _WARP)):
            self._require_one_of(name, (0, *(power for power in _POWERS if power <= most)))
        require(
            self.near * self.lanes <= THREADS, f"near x lanes must be at most a block's {THREADS} threads."
        )

    def _variables(self, problem: Problem) -> dict[str, object]:
        (rows, columns), (a_walk, b_walk) = self.tile, self.walks(problem)
        return {
            "OUT": c_name(problem.c.dtype),
            "ROWS": rows,
            "COLUMNS": columns,
            "DEPTH": self._depth_for(problem),
            "THREADS": THREADS,
            "ONE_TURN": self.takes_one_turn(problem),
            "UNROLL": self.unroll(problem),
            "BLOCKS_PER_SM": self.resident_blocks(problem),
            "SCALED": problem.scaled or not self.vectors,
            "C_WIDTH": self.store_width(problem),
            "A_WALK": a_walk,
            "B_WALK": b_walk,
        }

    def unroll(self, problem: Problem) -> int:
        turns = (problem.slice_depth or problem.k) // (self.depth * (self.lanes or 1))
        if turns < 4 or not self.vectors or self.takes_one_turn(problem):
            return 1
        loaded = self._loaded_registers(problem)
        return 4 if loaded <= 20 else 2 if loaded <= 40 else 1

    def resident_blocks(self, problem: Problem) -> int:
        """How many blocks should fit on a multiprocessor."""
        if self.takes_one_turn(problem):
            row_of_sums = self.tile[1] * sum_dtype(self.element).itemsize // 4
            return 4 if self._loaded_registers(problem) + row_of_sums <= 32 else 2
        return self._blocks_per_sm(*self.tile, self.unroll(problem))

    def is_sound(self, problem: Problem) -> bool:
        """Whether the patch fits in the registers, or for a short K, whether stores fill whole sectors."""
        (rows, columns), sum_bytes = self.tile, sum_dtype(self.element).itemsize
        if self.takes_one_turn(problem):
            side_by_side = self.walks(problem)[1] == "ACROSS_LINES"
            gaps = side_by_side and columns * problem.c.dtype.itemsize > ALIGNMENT
            return rows * columns * sum_bytes <= 256 and not gaps
        return rows * columns * sum_bytes // 4 + self._loaded_registers(problem) <= _PATCH_REGISTERS

    def _loaded_registers(self, problem: Problem) -> int:
        """In one turn. Vectors are packed, but scalars take at least one each."""
        depth, itemsize = self._depth_for(problem), self.element.itemsize
        return sum(
            ceil_div(count * depth * (max(4, itemsize) if walk == "SCALARS" else itemsize), 4)
            for count, walk in zip(self.tile, self.walks(problem), strict=True)
        )

    def _depth_for(self, problem: Problem) -> int:
        return problem.k if self.takes_one_turn(problem) else self.depth

    def store_width(self, problem: Problem) -> int:
        """Several vectors side by side leave gaps in a warp's stores, which only vectors of B repay."""
        c, columns = problem.c, self.tile[1]
        width = min(columns, ALIGNMENT // c.dtype.itemsize)
        wanted = width == columns or self.walks(problem)[1] == "ACROSS_LINES"
        whole = c.columns % width == 0 and c.rows_aligned(width * c.dtype.itemsize)
        return width if self.vectors and wanted and whole else 1

    def walks(self, problem: Problem) -> tuple[str, str]:
        """The template's `Walk` for A and for B."""
        (rows, columns), depth = self.tile, self._depth_for(problem)
        return self._walk(problem.a, rows, depth), self._walk(problem.b.transposed, columns, depth)

    def _walk(self, lines: View, count: int, depth: int) -> str:
        if not self.vectors:
            return "SCALARS"
        if lines.row_major:
            return "ALONG_K" if depth in _POWERS and has_vectors(lines, depth) else "SCALARS"
        return "ACROSS_LINES" if count > 1 and has_vectors(lines, count) else "SCALARS"


@dataclass(frozen=True, repr=False)
class Gemv(ThinMatmul):
    """Matrix x vector, either way round. `coalesced=False` gives each row one thread, for contrast."""

    name = "gemv"
    idea = "matrix x vector at memory speed, with a warp or more on each row"

    _: KW_ONLY
    columns: int = 1
    coalesced: bool = True

    def fitted(self, problem: Problem, properties: Properties) -> Self:
        return (
            super().fitted(problem, properties)
            if self.coalesced
            else replace(self, rows=1, columns=1, lanes=1, near=1, slices=1, vectors=False)
        )
