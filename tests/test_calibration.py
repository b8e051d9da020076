"""The fit of the prices that kernel choice goes by."""

import numpy as np
import pytest

from pymm.benchmark import calibration
from pymm.devices import get_device
from pymm.kernels.base import H100
from pymm.ops import cost
from pymm.ops.candidates import candidates


def test_the_fit_finds_the_prices_of_a_card_twice_as_slow():
    def time(prices, case, kernel):
        return cost.priced(cost.usage(kernel, case.problem, H100), prices[cost.family(kernel, case.problem)])

    samples = [
        calibration.Sample(case, kernel, 2 * time(cost.PRICES, case, kernel))
        for case in calibration.draw_cases(150, seed=5)
        for kernel in candidates(case.problem, case.dtype, H100, "full", lean=False)
    ]
    prices = calibration.prices_from(samples, H100)
    assert prices.keys() == cost.PRICES.keys()
    misfits = [time(prices, case, kernel) / microseconds for case, kernel, microseconds in samples]
    assert np.quantile(np.abs(np.log(misfits)), 0.95) < 0.1


@pytest.mark.gpu
def test_every_candidate_is_measured():
    gpu, (case,) = get_device("gpu"), calibration.draw_cases(1, seed=5)
    samples = list(calibration.measure(gpu, [case]))
    expected = candidates(case.problem, case.dtype, gpu.properties, "full", lean=False)
    assert [sample.kernel for sample in samples] == list(expected)
    assert all(sample.microseconds > 0 for sample in samples)
