"""A rough model of how long a kernel takes, good enough to rank the candidates for one problem.

Three things can limit a kernel: the instructions that its busiest SM must issue, the waits that no other
block covers, and memory. `usage` counts what a kernel does, and `PRICES` turns the counts into time.
"""

from math import prod
from typing import NamedTuple

from pymm.devices.base import Properties
from pymm.kernels import tma
from pymm.kernels.doubles import DoubleMatmul
from pymm.kernels.elements import sum_dtype
from pymm.kernels.hopper import TILE_M, HopperMatmul
from pymm.kernels.limbs import LimbMatmul, pack_block
from pymm.kernels.sliced import SlicedKernel, slice_depth
from pymm.kernels.split import SplitMatmul
from pymm.kernels.strided import StridedKernel, has_vectors
from pymm.kernels.tensor_cores import TensorCoreMatmul
from pymm.kernels.thin import ThinMatmul
from pymm.kernels.thin_build import THREADS
from pymm.kernels.warp_tiles import WarpTiledMatmul
from pymm.problem import ALIGNMENT, Problem, View, ceil_div


class Usage(NamedTuple):
    """Counts for the busiest SM, or, in `PRICES`, the picoseconds that one of each costs."""

    products: float  # multiply-adds, weighted by type
    reads: float  # bytes from shared memory or other lanes
    vectors: float  # bytes loaded from global memory in vectors
    scalars: float  # elements loaded one by one
    stores: float  # bytes stored in vectors
    scatters: float  # elements stored one by one
    starts: float  # threads that start, or for persistent blocks, tiles
    steps: float  # waits for memory that follow one another
    rounds: float  # blocks that follow one another
    chain: float  # multiply-adds that follow one another in a thread
    trail: float  # stores, likewise
    memory: float  # this SM's share of the bytes that cross the memory bus
    packing: float  # the same for the passes before and after the product
    launches: float


# From `python -m pymm.benchmark.calibration` on an H200.
PRICES = {
    "double": Usage(0.99, 0.1, 9.2, 86, 38, 430, 34, 110000, 21000, 200, 4800, 27, 13, 2.4e6),
    "hopper": Usage(500, 0.37, 0.2, 0, 14, 130, 190000, 180000, 2e6, 0, 0, 40, 42, 3.4e6),
    "limbs": Usage(12, 7.2, 3, 0, 48, 150, 310000, 38000, 3.8e6, 0, 0, 43, 56, 3.2e6),
    "mma": Usage(0.099, 0.64, 14, 65, 74, 270, 110, 360000, 42000, 74, 27000, 31, 59, 2.5e6),
    "short": Usage(3.5, 0, 3, 38, 6.6, 80, 350, 160000, 160000, 430, 9500, 27, 0, 2.6e6),
    "split": Usage(250, 5.8, 1.2, 0, 2.4, 100, 3.5e6, 120000, 1.4e6, 0, 0, 41, 39, 3.3e6),
    "thin": Usage(3.5, 4.6, 6.4, 30, 1.1, 180, 800, 190000, 38000, 1600, 7700, 29, 400, 2.7e6),
    "warp": Usage(2.1, 2.9, 2.4, 18, 8.3, 120, 90, 230000, 770000, 490, 11000, 32, 76, 2.1e6),
    "wide warp": Usage(3.5, 1.8, 15, 98, 21, 200, 110, 56000, 180000, 750, 8300, 37, 19, 2.8e6),
}
_BLEND = 2.0  # limits that are about equal add up to more than either, but less than both
_LOADS_A_WAIT = 32
_HOST_MICROSECONDS, _HOST_PER_LAUNCH = 4.0, 4.5
_SCALAR_WORK = {
    "f4": 1,
    "u4": 2,
    "f8": 2,
    "c8": 4,
    "u8": 7,
    "c16": 8,
}  # float32 multiply-adds for one of each


def microseconds(kernel: SlicedKernel, problem: Problem, properties: Properties) -> float:
    counts = usage(kernel, problem, properties)
    gpu = priced(counts, PRICES[family(kernel, problem)])
    host = _HOST_MICROSECONDS + _HOST_PER_LAUNCH * counts.launches
    # In a loop the slower of the two sets the pace; for one call, both count.
    return max(gpu, host) + min(gpu, host) / 4


def hidden_by_the_host(kernel: SlicedKernel, problem: Problem, properties: Properties) -> bool:
    """Whether the GPU is done sooner than Python can make a call of one launch."""
    return (
        priced(usage(kernel, problem, properties), PRICES[family(kernel, problem)])
        <= _HOST_MICROSECONDS + _HOST_PER_LAUNCH
    )


def family(kernel: SlicedKernel, problem: Problem) -> str:
    """The kernels of one family share their prices."""
    if isinstance(kernel, ThinMatmul):
        return "short" if kernel.build(problem).one_turn else "thin"
    wide = isinstance(kernel, WarpTiledMatmul) and kernel.element.itemsize > 4
    return "wide warp" if wide else kernel.name


def priced(counts: Usage, prices: Usage) -> float:
    costs = Usage(*(count * price / 1e6 for count, price in zip(counts, prices, strict=True)))
    limits = (sum(costs[:7]), sum(costs[7:11]), costs.memory)
    blended: float = sum(limit**_BLEND for limit in limits) ** (1 / _BLEND)
    return blended + costs.packing + costs.launches


def usage(kernel: SlicedKernel, problem: Problem, properties: Properties) -> Usage:
    depth = min(problem.k, slice_depth(problem.k, kernel.slices)) or 1
    slices, sms = ceil_div(problem.k, depth) or 1, properties.multiprocessors
    if isinstance(kernel, HopperMatmul):
        counts = _hopper(kernel, problem, depth, slices, sms)
    elif isinstance(kernel, ThinMatmul):
        counts = _thin(kernel, kernel.oriented(problem), depth, slices, sms)
    else:
        assert isinstance(kernel, WarpTiledMatmul | TensorCoreMatmul | DoubleMatmul)
        counts = _tiled(kernel, problem, depth, slices, sms)
    partials = problem.tiles(1, 1) * slices * sum_dtype(kernel.element).itemsize * (slices > 1)
    return counts._replace(
        memory=(sum(map(_bytes, (problem.a, problem.b, problem.c))) + partials) / sms,
        packing=(counts.packing + partials) / sms,
        launches=counts.launches + (slices > 1),
    )


def _tiled(
    kernel: WarpTiledMatmul | TensorCoreMatmul | DoubleMatmul,
    problem: Problem,
    depth: int,
    slices: int,
    sms: int,
) -> Usage:
    blocks, steps = ceil_div(problem.tiles(*kernel.tile) * slices, sms), ceil_div(depth, kernel.depth)
    k, elements, itemsize = steps * kernel.depth, prod(kernel.tile), kernel.element.itemsize
    rounds = ceil_div(blocks, kernel.blocks_per_sm)
    patch = (kernel.thread_m, kernel.thread_n) if isinstance(kernel, WarpTiledMatmul) else kernel.warp_tile
    operands = zip(kernel.tile, (problem.a, problem.b.transposed), strict=True)
    in_vectors = sum(count for count, lines in operands if has_vectors(lines, kernel.width))
    # A step takes longer for each load that a thread must issue one by one.
    waits = steps * (1 + (sum(kernel.tile) - in_vectors) * kernel.depth / kernel.threads / _LOADS_A_WAIT)
    return Usage(
        blocks * k * elements * _work(kernel),
        blocks * k * elements * (1 / patch[0] + 1 / patch[1]) * max(itemsize, 4),
        blocks * k * in_vectors * itemsize,
        blocks * k * (sum(kernel.tile) - in_vectors),
        *_stores(problem.c, blocks * elements),
        blocks * kernel.threads,
        rounds * waits,
        rounds,
        rounds * k * elements * _work(kernel) / kernel.threads,
        rounds * sum(_stores(problem.c, elements)) / kernel.threads,
        memory=0,
        packing=0,
        launches=1,
    )


def _thin(kernel: ThinMatmul, problem: Problem, depth: int, slices: int, sms: int) -> Usage:
    blocks = ceil_div(problem.tiles(*kernel.tile) * slices * kernel.lanes, THREADS * sms)
    threads, elements, itemsize = blocks * THREADS, prod(kernel.tile), kernel.element.itemsize
    build = kernel.build(problem)
    k, rounds = ceil_div(depth, kernel.lanes), ceil_div(blocks, build.blocks_per_sm)
    operands = zip(kernel.tile, build.walks, strict=True)
    in_vectors = sum(count for count, walk in operands if walk != "SCALARS")
    # Without a lane for each sector of a row of A, a warp's loads are spread over many cache lines.
    spread = 2 if problem.a.row_major and kernel.lanes * kernel.near < 32 and depth > 4 * kernel.depth else 1
    stored = threads // kernel.lanes * elements
    waits = 1 if build.one_turn else k // build.depth + k % build.depth
    return Usage(
        threads * k * elements * _work(kernel),
        threads * elements * (kernel.lanes.bit_length() - 1) * max(itemsize, 4),
        threads * k * in_vectors * itemsize * spread,
        threads * k * (sum(kernel.tile) - in_vectors) * spread,
        *((stored * problem.c.dtype.itemsize, 0) if build.store_width > 1 else (0, stored)),
        threads,
        rounds * waits,
        rounds,
        rounds * k * (elements * _work(kernel) + sum(kernel.tile) - in_vectors),
        rounds * elements * kernel.lanes.bit_length(),
        memory=0,
        packing=0,
        launches=1 + kernel.turns_b(problem),
    )


def _hopper(kernel: HopperMatmul, problem: Problem, depth: int, slices: int, sms: int) -> Usage:
    waves = ceil_div(problem.tiles(*kernel.tile) * slices, sms // kernel.cluster)
    operands = (problem.a, problem.b.transposed)
    packed = [lines for lines in operands if not kernel.reads_in_place(lines)]
    packing, launches = 2 * sum(map(_bytes, packed)), 1 + len(packed)
    if isinstance(kernel, SplitMatmul):
        depth *= kernel.parts
        packing, launches = 3 * _bytes(problem.a) + 3 * kernel.parts * _bytes(problem.b), 5
    elif isinstance(kernel, LimbMatmul):
        launches += kernel.limbs > 1
        # A block that is mostly empty takes as long as a full one.
        blocks = [(lines.distinct, pack_block(kernel.element, lines.row_major)) for lines in packed]
        packing = 2 * kernel.limbs * sum(lines.tiles(*block) * prod(block) for lines, block in blocks)
    stages = ceil_div(depth, kernel.depth) * kernel.passes // len(kernel.products)
    lines = TILE_M + kernel.tile_n // kernel.cluster
    return Usage(
        waves * kernel.tile_cycles(depth),
        waves * stages * kernel.pieces * (TILE_M + kernel.tile_n) * tma.ROW_BYTES,
        waves * stages * kernel.pieces * lines * tma.ROW_BYTES,
        0,
        *_stores(problem.c, waves * TILE_M * kernel.tile[1]),
        waves,
        waves * stages,
        1,
        chain=0,
        trail=0,
        memory=0,
        packing=packing,
        launches=launches,
    )


def _work(kernel: StridedKernel) -> int:
    return _SCALAR_WORK[sum_dtype(kernel.element).str[1:]]


def _stores(c: View, elements: int) -> tuple[int, int]:
    return (elements * c.dtype.itemsize, 0) if c.rows_aligned(ALIGNMENT) else (0, elements)


def _bytes(view: View) -> int:
    return prod(view.distinct.shape) * view.dtype.itemsize
