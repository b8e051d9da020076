from dataclasses import KW_ONLY, dataclass, replace
from functools import cache
from math import prod
from typing import ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from pymm.devices.base import Geometry, Source
from pymm.kernels import arguments, tma
from pymm.kernels.base import Space, require
from pymm.kernels.copy import copy
from pymm.kernels.elements import FLOAT16, FLOAT32
from pymm.kernels.hopper import TILE_M, HopperMatmul
from pymm.kernels.plan import Argument, Plan
from pymm.kernels.rendering import TEMPLATES, render
from pymm.kernels.warp_tiles import MaskedWarpTiledMatmul, WarpTiledMatmul
from pymm.problem import DType, Problem, View, ceil_div, power_of_two_from

Precision = Literal["full", "tf32"]
PRECISIONS = ("full", "tf32")
MIN_K = 64  # below this, the pieces' own error is too large a share of what float32 may lose
_WHOLE_STAGES_FROM = 256  # below this, so is the tensor cores' truncation over a whole stage

_HIGH, _LOW = 0, 1
_LINE = np.dtype("V16")  # struct Line in cuda_src/split.cuh
_PACK_THREADS, _PACK_VECTORS = 256, 8
_FEWEST_LANES, _MOST_LANES = 4, 32  # four lanes store one sector
_SMALLEST_NORMAL = 2.0**-14  # of float16
_FAINT_DAMAGE = 2.0**-10  # a faint value is off by at most 2^-25, and its partner is under 2^15


def check_precision(precision: str) -> None:
    require(precision in PRECISIONS, f"precision={precision!r} must be 'full' or 'tf32'.")


class _Packed(NamedTuple):
    high: View  # one line a row
    plane_stride: int
    records: View
    blocks: int
    argument: Argument  # an `Operand` of split_pack.cu.j2


@dataclass(frozen=True, repr=False)
class SplitMatmul(HopperMatmul):
    """Step 6. `precision="tf32"` keeps only the high pieces, which have TF32's 11 bits.

    complex64 runs as a real product of twice the depth and width.
    """

    name = "split"
    idea = "float32 as float16 pieces on step 5's main loop, with a guard"
    early_slots = 2
    template_name = "6_split.cu.j2"
    dtypes = (FLOAT32, np.dtype("complex64"))
    space: ClassVar[Space] = {"cluster": (1, 2), "band": (2, 4, 8, 16)}

    dtype: DTypeLike = np.float32
    _: KW_ONLY
    precision: Precision = "full"

    @property
    def products(self) -> tuple[tuple[int, int], ...]:
        if self.precision == "tf32":
            return ((_HIGH, _HIGH),)
        # Small products first: added to a large sum, they would lose their low bits.
        return ((_LOW, _HIGH), (_HIGH, _LOW), (_HIGH, _HIGH))

    @property
    def piece_dtype(self) -> DType:
        return FLOAT16

    @property
    def widths(self) -> tuple[int, ...]:
        return (128,)

    @property
    def parts(self) -> int:
        """The real numbers in an element."""
        return self.element.itemsize // FLOAT32.itemsize

    @property
    def tile(self) -> tuple[int, int]:
        return TILE_M * self.cluster, self.tile_n // self.parts

    def splits(self, k: int) -> bool:
        return self.precision == "tf32" or k * self.parts >= MIN_K

    def render(self, problem: Problem) -> Source:
        if self.parts > 1:
            return self._real.render(problem._replace(c=problem.c._replace(dtype=FLOAT32)))
        return super().render(problem)

    @property
    def _real(self) -> "SplitMatmul":
        return replace(self, dtype=FLOAT32)

    def _settle_parameters(self) -> None:
        check_precision(self.precision)
        super()._settle_parameters()

    def _variables(self, problem: Problem) -> dict[str, object]:
        return super()._variables(problem) | {
            "HALF_STAGES": self.pieces > 1 and problem.k < _WHOLE_STAGES_FROM
        }

    def _plan_part(self, plan: Plan, problem: Problem) -> None:
        if not self.splits(problem.k):
            WarpTiledMatmul(self.element).launch(plan, problem)
        elif self.parts > 1 and (problem.scaled or not problem.c.rows_aligned(1)):
            # The main loop sees only real numbers, so it can neither scale nor scatter complex ones.
            product = plan.temporary(problem.c.shape, self.element)
            self._split(plan, Problem(problem.a, problem.b, product))
            copy(plan, problem.c, product, scaled=problem.scaled)
        else:
            self._split(plan, problem)

    def _split(self, plan: Plan, problem: Problem) -> None:
        # docs/accuracy.md derives both: the relative error that any value may have without being counted
        # as faint, and the share of a sum by which the faint ones may move it.
        k = problem.k * self.parts
        tolerated, share = (k * 2.0**-27, k * 2.0**-26) if self.pieces > 1 else (2.0**-11, 2.0**-11)
        a, b = self._pack(plan, problem, faint_below=max(_SMALLEST_NORMAL, 2.0**-25 / tolerated))

        c = problem.c
        if self.parts > 1:
            c = c._replace(shape=(*c.shape[:-1], 2 * c.columns), strides=(*c.strides[:-1], 4), dtype=FLOAT32)
        tiles = (ceil_div(c.rows, TILE_M), ceil_div(c.columns, self.tile_n))
        redo = arguments.matrices(plan.temporary((*c.batch_shape, *tiles), np.dtype("bool")))
        self._real._launch(
            plan,
            problem._replace(
                a=a.high, b=b.high.transposed, c=c, slice_depth=problem.slice_depth * self.parts
            ),
            arguments.matrices(a.records),
            arguments.matrices(b.records),
            redo,
            arguments.float32(_FAINT_DAMAGE / share),
            planes=self.pieces,
            plane_strides=(a.plane_stride, b.plane_stride),
        )
        MaskedWarpTiledMatmul(self.element, tile_m=TILE_M, tile_n=self.tile[1]).launch(plan, problem, redo)

    def _pack(self, plan: Plan, problem: Problem, faint_below: float) -> tuple[_Packed, _Packed]:
        """Both operands go through each pass in one launch, and their records are zeroed as one."""
        rows, columns = problem.a, problem.b.transposed
        a_records, b_records = (
            prod(lines.distinct.shape[:-1]) * factor for lines, factor in ((rows, 1), (columns, self.parts))
        )
        records = plan.temporary((a_records + b_records,), _LINE, zeroed=True)
        a = self._lay_out(plan, rows, rows.rows, records)
        b = self._lay_out(plan, columns, columns.rows * self.parts, records.narrow(0, a_records, b_records))

        source = _pack_source(self.element, rows.row_major, columns.row_major, self.pieces)
        geometry = Geometry((a.blocks + b.blocks, 1, 1), (_PACK_THREADS, 1, 1))
        plan.launch(source, "measure", geometry, a.argument, b.argument)
        plan.launch(source, "split", geometry, a.argument, b.argument, arguments.float32(faint_below))
        return a, b

    def _lay_out(self, plan: Plan, lines: View, real_lines: int, records: View) -> _Packed:
        values, real_k = lines.stored.distinct, lines.columns * self.parts
        shape = (real_lines, real_k) if lines.row_major else (real_k, real_lines)
        share = (1, 4 * _PACK_VECTORS) if lines.row_major else (_PACK_VECTORS, 4)  # of a thread
        lanes = min(max(power_of_two_from(ceil_div(shape[1], share[1])), _FEWEST_LANES), _MOST_LANES)
        block = share[0] * _PACK_THREADS // lanes, share[1] * lanes
        high, plane_stride = tma.planes(plan, self.pieces, (*values.batch_shape, *shape), FLOAT16)
        records = records.reshaped((*values.batch_shape, 1, real_lines))
        blocks = high.tiles(*block)
        argument = arguments.joined(
            *map(arguments.matrices, (values, records, high)),
            arguments.int64(plane_stride // FLOAT16.itemsize),
            *(arguments.divisor(ceil_div(shape[axis], block[axis])) for axis in (1, 0)),
            *map(arguments.int32, (blocks, lanes.bit_length() - 1)),
        )
        high, records = high.broadcast(lines.batch_shape), records.broadcast(lines.batch_shape)
        return _Packed(high if lines.row_major else high.transposed, plane_stride, records, blocks, argument)


@cache
def _pack_source(dtype: DType, a_k_major: bool, b_k_major: bool, pieces: int) -> Source:
    variables = {
        "A_K_MAJOR": a_k_major,
        "B_K_MAJOR": b_k_major,
        "COMPLEX": dtype.kind == "c",
        "PIECES": pieces,
        "THREADS": _PACK_THREADS,
        "VECTORS": _PACK_VECTORS,
    }
    return render(TEMPLATES / "split_pack.cu.j2", dtype, variables, hopper=True)
