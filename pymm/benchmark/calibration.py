"""Fits the prices in ops/cost.py to the card at hand: `python -m pymm.benchmark.calibration`. Needs SciPy."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from pymm.benchmark.cases import SWEEP_DTYPES, Case, random_cases
from pymm.benchmark.reference import random_array
from pymm.benchmark.timing import Run, compile_ahead, time_burst
from pymm.devices import get_device
from pymm.devices.base import Properties
from pymm.kernels.plan import Plan
from pymm.kernels.sliced import SlicedKernel
from pymm.ops import cost
from pymm.ops.candidates import candidates
from pymm.ops.interop import asarray

if TYPE_CHECKING:
    from pymm.devices.gpu.device import Gpu

_CASES, _SEED = 1500, 1
_LEAST_BYTES, _MOST_BYTES, _MOST_PRODUCTS = 2**21, 2**29, 2**35
_BURST_SECONDS, _BURST_CALLS = 3e-4, 6
_PULL = 0.05  # towards the first guess, so that a price which the samples say little about stays sane


class Sample(NamedTuple):
    case: Case
    kernel: SlicedKernel
    microseconds: float  # on the GPU alone


def draw_cases(count: int, seed: int) -> list[Case]:
    """Those of the sweep that are large enough for the choice of kernel to matter."""
    dtypes = [np.dtype(name) for name in ("float32", *SWEEP_DTYPES) if name != "bfloat16"]
    drawn = random_cases(dtypes, seed, _MOST_PRODUCTS, _MOST_BYTES)
    return list(islice((case for case in drawn if case.nbytes >= _LEAST_BYTES), count))


def measure(gpu: "Gpu", cases: Iterable[Case]) -> Iterator[Sample]:
    """Times every candidate for each case."""
    entries = [
        (case, kernel, Plan(gpu.properties))
        for case in sorted(cases, key=lambda case: case.dtype.name)
        for kernel in candidates(case.problem, case.dtype, gpu.properties, "full", lean=False)
    ]
    for case, kernel, plan in entries:
        kernel.plan(plan, case.problem)
    compile_ahead(gpu, [plan for _, _, plan in entries])

    out, spare, values = gpu.allocate(_MOST_BYTES), gpu.allocate(_MOST_BYTES), None

    def burst(run: Run, calls: int) -> float:
        gpu.copy(spare, out)  # keeps the card busy while Python queues the calls
        return time_burst(gpu, run, calls)

    for case, kernel, plan in entries:
        if values is None or values.dtype != case.dtype:
            shape = (_MOST_BYTES // case.dtype.itemsize,)
            values = asarray(random_array(np.random.default_rng(0), shape, case.dtype), gpu)
        a_bytes = case.batch * case.m * case.k * case.dtype.itemsize
        bases = (values.pointer, values.pointer + a_bytes // 256 * 256, out.pointer)
        run = partial(plan.run, gpu, bases)
        seconds = burst(run, 1)
        if (calls := min(int(_BURST_SECONDS / seconds), _BURST_CALLS)) > 1:
            seconds = burst(run, calls)
        yield Sample(case, kernel, 1e6 * seconds)


def fit(counts: Sequence[cost.Usage], microseconds: Sequence[float], weights: Sequence[float]) -> cost.Usage:
    """The prices of one kind of kernel, by least squares in the logarithm of time."""
    from scipy.optimize import least_squares

    table, times = np.array(counts, float).T, np.array(microseconds)
    used = table.any(axis=1)
    guess = np.log([1e5 * np.median(times[row > 0] / row[row > 0]) if row.any() else 1 for row in table])

    def misfit(logs: np.ndarray) -> np.ndarray:
        priced = cost.priced(cost.Usage(*table), cost.Usage(*np.exp(logs)))
        return np.concatenate([np.log(priced / times) * weights, _PULL * (logs - guess)])

    prices = np.exp(least_squares(misfit, guess, loss="soft_l1", f_scale=0.3).x) * used
    return cost.Usage(*(float(f"{price:.2g}") for price in prices))


def prices_from(samples: Sequence[Sample], properties: Properties) -> dict[str, cost.Usage]:
    """A sample counts for more the closer it came to winning its case."""
    best: dict[Case, float] = {}
    families: dict[str, list[Sample]] = {}
    for sample in samples:
        best[sample.case] = min(best.get(sample.case, np.inf), sample.microseconds)
        families.setdefault(cost.family(sample.kernel, sample.case.problem), []).append(sample)
    return {
        name: fit(
            [cost.usage(kernel, case.problem, properties) for case, kernel, _ in members],
            [microseconds for _, _, microseconds in members],
            [(best[case] / microseconds) ** 0.25 for case, _, microseconds in members],
        )
        for name, members in sorted(families.items())
    }


def main() -> None:
    gpu = cast("Gpu", get_device("gpu"))
    for name, prices in prices_from(list(measure(gpu, draw_cases(_CASES, _SEED))), gpu.properties).items():
        print(f'    "{name}": Usage({", ".join(f"{price:g}" for price in prices)}),')


if __name__ == "__main__":
    main()
