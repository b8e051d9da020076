"""The kernels that are worth considering for a problem."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from pymm.devices.base import MAX_GRID, Properties
from pymm.kernels import tma
from pymm.kernels.doubles import DoubleMatmul
from pymm.kernels.elements import HALVES, sum_dtype
from pymm.kernels.hopper import TILE_M, HopperMatmul
from pymm.kernels.limbs import LimbMatmul
from pymm.kernels.sliced import SLICE_STEP, SlicedKernel
from pymm.kernels.split import Precision, SplitMatmul
from pymm.kernels.tensor_cores import TensorCoreMatmul
from pymm.kernels.thin import Gemv, ThinMatmul
from pymm.kernels.warp_tiles import WarpTiledMatmul
from pymm.problem import DType, Problem

# tile_m, tile_n, depth, and for warp tiles thread_m and thread_n; by the bytes in a sum.
_WARP_TILES = {
    4: [
        (128, 128, 16, 8, 16),
        (64, 128, 8, 4, 16),
        (64, 64, 16, 4, 8),
        (32, 32, 16, 4, 4),
        (128, 32, 16, 8, 4),
        (32, 128, 16, 4, 8),
    ],
    8: [
        (128, 64, 8, 8, 8),
        (64, 32, 16, 4, 4),
        (32, 64, 16, 4, 4),
        (32, 32, 16, 4, 4),
        (32, 32, 8, 8, 4),
        (16, 64, 16, 4, 4),
    ],
    16: [(64, 64, 8, 8, 4), (32, 32, 8, 4, 4)],
}
_DOUBLE_TILES = {
    8: [(128, 64, 16), (64, 64, 16), (32, 32, 16), (64, 16, 16), (16, 64, 16)],
    16: [(64, 64, 8), (32, 32, 8), (64, 16, 8), (16, 64, 8)],
}
_MMA_TILES = [
    (128, 128, 32),
    (64, 64, 64),
    (32, 32, 64),
    (16, 64, 64),
    (64, 16, 64),
    (16, 128, 64),
    (64, 16, 128),
]
_FAST_DOUBLES = ((8, 0), (9, 0), (10, 0))  # other cards have few double-precision units of either kind
_THIN_SIDE, _THIN_K = 32, 32
_LEAST_FOR_HOPPER = 2**22  # products


def candidates(
    problem: Problem, dtype: DType, properties: Properties, precision: Precision, lean: bool
) -> Iterator[SlicedKernel]:
    """`lean` rules out every kernel that may need workspace."""
    m, n, k = problem.m, problem.n, problem.k
    if (min(m, n) <= _THIN_SIDE or k <= _THIN_K) and m * n <= MAX_GRID[0]:
        kind = Gemv if min(m, n) == 1 and k > _THIN_K else ThinMatmul
        thin = kind(dtype, slices=int(lean), may_copy=not lean)
        yield from _patches(thin, problem, properties)
    for kernel in _portable(dtype, properties):
        if kernel.tile[0] <= max(32, 4 * m) and kernel.tile[1] <= max(32, 4 * n):
            yield from [kernel] if lean else _sliced(kernel, problem, properties.multiprocessors, (1, 3, 8))
    large = problem.batch * m * n * k >= _LEAST_FOR_HOPPER and max(m, n) > 32
    # Rows of limbs are padded to 16, which would dwarf shorter ones.
    large &= k >= 8 or dtype.kind not in "biu"
    if properties.is_hopper and not lean and large and max(m, n, k) <= tma.MAX_SIZE:
        for hopper in _hopper(dtype, precision):
            fits = hopper.tile[1] < 2 * max(n, 128) and (hopper.cluster == 1 or m > TILE_M)
            if fits and (not isinstance(hopper, SplitMatmul) or hopper.splits(k)):
                yield from _sliced(hopper, problem, properties.multiprocessors // hopper.cluster, (1, 3))


def _patches(thin: ThinMatmul, problem: Problem, properties: Properties) -> Iterator[ThinMatmul]:
    """The kernel as it fits itself, and with half and twice the rows or the columns."""
    fitted, oriented = thin.fitted(problem, properties), thin.oriented(problem)
    yield fitted
    if fitted.slices == 2:  # a card that is half full may do better than a second launch
        yield replace(fitted, slices=1)
    rows, columns = fitted.tile
    for tile in ((rows // 2, columns), (2 * rows, columns), (rows, columns // 2), (rows, 2 * columns)):
        fits = all(
            1 <= side <= 8 and side < 2 * size for side, size in zip(tile, oriented.c.shape[-2:], strict=True)
        )
        if fits:
            other = replace(thin, rows=tile[0], columns=tile[1]).fitted(problem, properties)
            if other.build(oriented).is_promising:
                yield other


def _sliced(
    kernel: SlicedKernel, problem: Problem, slots: int, fills: tuple[int, ...]
) -> Iterator[SlicedKernel]:
    """The kernel as it is, and with K cut so that its tiles fill the card's slots so many times."""
    operand_bytes = (problem.m + problem.n) * problem.k * kernel.element.itemsize
    partial_bytes = problem.m * problem.n * sum_dtype(kernel.element).itemsize
    most = min(problem.k // SLICE_STEP, max(operand_bytes, 2**20 // problem.batch) // partial_bytes)
    counts = {max(1, min(fill * slots // problem.tiles(*kernel.tile), most)) for fill in fills}
    return (_with_slices(kernel, count) for count in sorted({1, *counts}))


@lru_cache(maxsize=4096)
def _with_slices(kernel: SlicedKernel, slices: int) -> SlicedKernel:
    return replace(kernel, slices=slices)


@lru_cache
def _portable(dtype: DType, properties: Properties) -> list[SlicedKernel]:
    sum_bytes = sum_dtype(dtype).itemsize
    if dtype in HALVES and not TensorCoreMatmul(dtype).obstacle(properties):
        return [TensorCoreMatmul(dtype, tile_m=m, tile_n=n, depth=k) for m, n, k in _MMA_TILES]
    if dtype in DoubleMatmul.dtypes and properties.capability in _FAST_DOUBLES:
        return [DoubleMatmul(dtype, tile_m=m, tile_n=n, depth=k) for m, n, k in _DOUBLE_TILES[sum_bytes]]
    return [
        WarpTiledMatmul(dtype, tile_m=m, tile_n=n, depth=k, thread_m=rows, thread_n=columns)
        for m, n, k, rows, columns in _WARP_TILES[sum_bytes]
    ]


@lru_cache
def _hopper(dtype: DType, precision: Precision) -> list[HopperMatmul]:
    if dtype in SplitMatmul.dtypes:
        return [SplitMatmul(dtype, cluster=cluster, precision=precision) for cluster in (2, 1)]
    return [
        kind(dtype, tile_n=width, cluster=cluster)
        for kind in (HopperMatmul, LimbMatmul)
        if dtype in kind.dtypes
        for width in kind(dtype).widths
        for cluster in ((2, 1) if width > 64 else (1,))
    ]
