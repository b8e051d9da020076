from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import DTypeLike

from pymm.devices.base import Geometry
from pymm.kernels import arguments, tma
from pymm.kernels.base import Space, require
from pymm.kernels.copy import convert
from pymm.kernels.elements import HALVES, c_name, sum_dtype
from pymm.kernels.plan import Argument, Plan
from pymm.kernels.sliced import SlicedKernel
from pymm.problem import ALIGNMENT, BFLOAT16, DType, Problem, View, ceil_div

TILE_M = 128
_BOX_ROWS = 64
_CONSUMER_WARPS, _THREADS, _WARP_ROWS = 8, 384, 16
_SHARED_BYTES = 227 * 1024
_RESERVED_BYTES = 3 * 1024  # for barriers and the guard's verdicts
_SLOT_BYTES = _CONSUMER_WARPS * _WARP_ROWS * tma.ROW_BYTES  # one slot for each warp
_MIN_SLOTS, _MAX_SLOTS = 2, 4
_CYCLES_IN_STEP, _MOST_LAUNCHES = 2_200_000, 256


@dataclass(frozen=True, repr=False)
class HopperMatmul(SlicedKernel):
    """Step 5. Tiles are 128 x `tile_n`; `cluster` blocks, one above the other, share each tile of B."""

    name = "hopper"
    idea = "TMA, wgmma, producer and consumer warps, persistent tiles"
    template_name = "5_hopper.cu.j2"
    dtypes: ClassVar[Collection[DType]] = HALVES
    needs_hopper = True
    early_slots: ClassVar[int] = 4  # of the old C, at 16 registers each, that fit beside the main loop's own
    space: ClassVar[Space] = {"tile_n": (64, 128, 192, 256), "cluster": (1, 2), "band": (4, 8, 16)}

    dtype: DTypeLike = np.float16
    _: KW_ONLY
    tile_n: int = 0  # 0: the widest that the registers hold
    cluster: int = 2
    stages: int = 0  # 0: as many as fit
    band: int = 8  # see locate_tile in cuda_src/matrix.cuh

    @property
    def products(self) -> tuple[tuple[int, int], ...]:
        """Which piece of A meets which piece of B in each stage, in order."""
        return ((0, 0),)

    @property
    def pieces(self) -> int:
        return 1 + max(map(max, self.products))

    @property
    def piece_dtype(self) -> DType:
        """What the tensor cores read."""
        return self.element

    @property
    def widths(self) -> tuple[int, ...]:
        """The values that `tile_n` may take."""
        return 64, 128, 192, 256

    @property
    def tile(self) -> tuple[int, int]:
        return TILE_M * self.cluster, self.tile_n

    @property
    def depth(self) -> int:
        return tma.ROW_BYTES // self.piece_dtype.itemsize

    @property
    def stage_count(self) -> int:
        return self.stages or self._most_stages

    def _geometry(self, problem: Problem, multiprocessors: int) -> Geometry:
        tiles = problem.tiles(*self.tile)
        blocks = min(tiles, multiprocessors // self.cluster) * self.cluster
        shared = self.stage_count * self._stage_bytes + self._slots * _SLOT_BYTES + _RESERVED_BYTES
        return Geometry((blocks, 1, 1), (_THREADS, 1, 1), shared)

    @property
    def passes(self) -> int:
        """The most products of pieces that one product of elements takes."""
        return len(self.products)

    def tile_cycles(self, k: int) -> int:
        """How long the tensor cores take over one block's tile: a stage's product costs 4 cycles a column."""
        return self.passes * ceil_div(k, self.depth) * 4 * self.tile_n

    def reads_in_place(self, lines: View) -> bool:
        """Whether A, or B transposed, needs no packing."""
        return tma.addressable(lines.stored)

    def plan(self, plan: Plan, problem: Problem) -> None:
        require(
            max(problem.m, problem.n, problem.k) <= tma.MAX_SIZE,
            f"The {self.name} kernel takes M, N and K up to {tma.MAX_SIZE}.",
        )
        super().plan(plan, problem)

    def _plan_part(self, plan: Plan, problem: Problem) -> None:
        a, b = (self._addressable(plan, lines) for lines in (problem.a, problem.b.transposed))
        self._launch(plan, problem._replace(a=a, b=b.transposed))

    def _addressable(self, plan: Plan, lines: View) -> View:
        if self.reads_in_place(lines):
            return lines
        stored = lines.stored
        packed = convert(
            plan, stored, self.element, pitch=tma.pitch_for(stored.columns, self.element.itemsize)
        )
        return packed if lines.row_major else packed.transposed

    def _launch(
        self,
        plan: Plan,
        problem: Problem,
        *more: Argument,
        planes: int = 1,
        plane_strides: tuple[int, int] = (ALIGNMENT, ALIGNMENT),
    ) -> None:
        """The main loop, on operands whose first planes of pieces are `problem.a` and `problem.b`."""
        a, b, c = problem.a, problem.b.transposed, problem.c
        a, b = (lines if self._k_major(lines) else lines.transposed for lines in (a, b))
        source = self.render(problem)
        geometry = self._geometry(problem, plan.properties.multiprocessors)
        operands = (
            tma.tensor_map(a, _BOX_ROWS, planes, plane_strides[0]),
            tma.tensor_map(b, _BOX_ROWS, planes, plane_strides[1]),
            tma.tensor_map(c, _WARP_ROWS) if self._stores_by_tma(problem) else tma.UNUSED_MAP,
            *map(tma.batch, (a, b, c)),
            arguments.matrices(c),
            arguments.scaling(problem, sum_dtype(c.dtype)),
            arguments.slicing(problem),
        )
        # Blocks share operands through the L2 cache only while they keep in step, and over milliseconds they
        # drift apart. A new launch lines them up again.
        tiles, clusters = problem.tiles(*self.tile), geometry.grid[0] // self.cluster
        waves = ceil_div(tiles, clusters)
        cycles = waves * self.tile_cycles(problem.slice_depth or problem.k)
        step = clusters * ceil_div(waves, min(ceil_div(cycles, _CYCLES_IN_STEP), _MOST_LAUNCHES))
        for first in range(0, tiles, step):
            span = map(arguments.int32, (first, min(first + step, tiles)))
            plan.launch(source, "matmul", geometry, *operands, *span, *more)

    def _k_major(self, lines: View) -> bool:
        return lines.row_major

    def _stores_by_tma(self, problem: Problem) -> bool:
        fills_a_row = self.tile_n * problem.c.dtype.itemsize >= tma.ROW_BYTES
        # TMA clips a store only at 16 bytes, so it would write past a row that ends in between.
        ends_whole = problem.n * problem.c.dtype.itemsize % ALIGNMENT == 0
        return fills_a_row and ends_whole and tma.addressable(problem.c)

    @property
    def _stage_bytes(self) -> int:
        return self.pieces * (TILE_M + self.tile_n) * tma.ROW_BYTES

    @property
    def _most_stages(self) -> int:
        return (_SHARED_BYTES - _RESERVED_BYTES - _MIN_SLOTS * _SLOT_BYTES) // self._stage_bytes

    @property
    def _slots(self) -> int:
        spare = _SHARED_BYTES - _RESERVED_BYTES - self.stage_count * self._stage_bytes
        return _MAX_SLOTS if spare >= _MAX_SLOTS * _SLOT_BYTES else _MIN_SLOTS

    def _settle_parameters(self) -> None:
        super()._settle_parameters()
        self._set("tile_n", self.tile_n or max(self.widths))
        self._require_one_of("tile_n", self.widths)
        self._require_one_of("cluster", (1, 2))
        self._require_one_of("band", (1, 2, 4, 8, 16, 32))
        require(
            self.pieces * self.tile_n // _BOX_ROWS >= self.cluster,
            f"Two blocks cannot share the loads for tile_n={self.tile_n}. Use cluster=1.",
        )
        if self.stages:
            self._require_positive("stages")
        require(
            self.stage_count in range(2, self._most_stages + 1),
            f"stages={self.stages} must be 2 to {self._most_stages}: no more fit in shared memory.",
        )

    def _variables(self, problem: Problem) -> dict[str, object]:
        a_k_major, b_k_major = self._k_major(problem.a), self._k_major(problem.b.transposed)
        integer = self.piece_dtype.kind == "i"
        piece = "s8" if integer else "bf16" if self.piece_dtype == BFLOAT16 else "f16"
        return {
            "OUT": c_name(problem.c.dtype),
            "TILE_N": self.tile_n,
            "DEPTH": self.depth,
            "CLUSTER": self.cluster,
            "STAGES": self.stage_count,
            "SLOTS": self._slots,
            "BAND": self.band,
            "PIECES": self.pieces,
            "PRODUCTS": self.products,
            "INTEGER": integer,
            "WGMMA_TYPES": f"{'s32' if integer else 'f32'}.{piece}.{piece}",
            # Floats take a sign for each operand, and whether it is transposed.
            "WGMMA_OPTIONS": "" if integer else f", 1, 1, {int(not a_k_major)}, {int(not b_k_major)}",
            "A_K_MAJOR": a_k_major,
            "B_K_MAJOR": b_k_major,
            "TMA_STORE": self._stores_by_tma(problem) and not problem.has_beta,
            "TMA_UPDATE": self._stores_by_tma(problem) and problem.has_beta,
            "EARLY_SLOTS": self.early_slots,
        }
