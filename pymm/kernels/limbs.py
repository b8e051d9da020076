from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import DTypeLike

from pymm.devices.base import Geometry, Source
from pymm.kernels import arguments, tma
from pymm.kernels.elements import ELEMENTS
from pymm.kernels.hopper import HopperMatmul
from pymm.kernels.plan import Plan
from pymm.kernels.rendering import TEMPLATES, render
from pymm.problem import ALIGNMENT, DType, Problem, View

_LIMB = np.dtype("int8")
_PACK_THREADS = 256
_PACK_STEPS = 16  # of K, for each thread


@dataclass(frozen=True, repr=False)
class LimbMatmul(HopperMatmul):
    """Integers of every width and bool, exactly, as products of signed bytes."""

    name = "limbs"
    idea = "exact integers as byte limbs on step 5's main loop"
    early_slots = 0
    template_name = "limbs.cu.j2"
    dtypes = tuple(dtype for dtype in ELEMENTS if dtype.kind in "biu")

    dtype: DTypeLike = np.int32

    @property
    def piece_dtype(self) -> DType:
        return _LIMB

    @property
    def limbs(self) -> int:
        return self.element.itemsize

    @property
    def passes(self) -> int:
        return self.limbs * (self.limbs + 1) // 2

    @property
    def widths(self) -> tuple[int, ...]:
        return (64, 128) if self.limbs > 4 else (64, 128, 256)

    def reads_in_place(self, lines: View) -> bool:
        """One-byte elements are their own limb: read as signed, they are the same modulo 256."""
        return self.limbs == 1 and tma.addressable(lines)

    def _plan_part(self, plan: Plan, problem: Problem) -> None:
        used = plan.temporary((2,), np.dtype("uint32"), zeroed=True) if self.limbs > 1 else None
        (a, a_stride), (b, b_stride) = (
            self._pack(plan, lines, used.narrow(0, index, 1) if used else None)
            for index, lines in enumerate((problem.a, problem.b.transposed))
        )
        packed = problem._replace(a=a, b=b.transposed)
        self._launch(
            plan, packed, arguments.pointer(used), planes=self.limbs, plane_strides=(a_stride, b_stride)
        )

    def _pack(self, plan: Plan, lines: View, used: View | None) -> tuple[View, int]:
        """The plane of lowest limbs, and the bytes from each plane to the next."""
        if self.reads_in_place(lines):
            return lines, ALIGNMENT
        distinct = lines.distinct
        plane, plane_stride = tma.planes(plan, self.limbs, distinct.shape, _LIMB)
        source = _pack_source(self.element, lines.row_major, lines.stored.rows_aligned(ALIGNMENT))
        block = pack_block(self.element, lines.row_major)
        plan.launch(
            source,
            "cut",
            Geometry((distinct.tiles(*block), 1, 1), (_PACK_THREADS, 1, 1)),
            *map(arguments.matrices, (distinct, plane)),
            arguments.int64(plane_stride),
            arguments.pointer(used),
        )
        return plane.broadcast(lines.batch_shape), plane_stride

    def _k_major(self, lines: View) -> bool:
        return True

    def _variables(self, problem: Problem) -> dict[str, object]:
        return super()._variables(problem) | {"WIDE": self.limbs > 4}


def pack_block(dtype: DType, k_major: bool) -> tuple[int, int]:
    """The lines and steps of K that a block of the packing pass takes."""
    depth = 128 if k_major else 64
    return _PACK_THREADS // (depth // _PACK_STEPS) * _thread_lines(dtype, k_major), depth


def _thread_lines(dtype: DType, k_major: bool) -> int:
    return 1 if k_major else min(4, ALIGNMENT // dtype.itemsize)


@cache
def _pack_source(dtype: DType, k_major: bool, aligned: bool) -> Source:
    lines, depth = pack_block(dtype, k_major)
    variables = {
        "BITS": "unsigned long long" if dtype.itemsize > 4 else "unsigned",
        "K_MAJOR": k_major,
        "ALIGNED": aligned,
        "THREADS": _PACK_THREADS,
        "THREAD_LINES": _thread_lines(dtype, k_major),
        "BLOCK_LINES": lines,
        "BLOCK_DEPTH": depth,
    }
    return render(TEMPLATES / "limb_pack.cu.j2", dtype, variables, hopper=True)
