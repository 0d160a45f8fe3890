from dataclasses import astuple

import numpy as np
import pytest
from scipy import stats

from ppts.theory import growth_exponent
from tests.chance import shares_agree

HORIZONS = np.array([100, 1000, 10_000, 100_000])


def test_an_exact_power_law_is_recovered():
    fit = growth_exponent(HORIZONS, np.outer(3 * HORIZONS**0.6, [1, 1]))
    assert (fit.exponent, fit.low, fit.high, fit.constant) == pytest.approx((0.6, 0.6, 0.6, 3))


def test_two_horizons_give_welchs_interval():
    short, long = np.array([1.0, 2, 4]), np.array([9.0, 14, 10, 30, 0])
    welch = stats.ttest_ind(long / long.mean(), short / short.mean(), equal_var=False)
    fit = growth_exponent([10, 1000], [short, long], level=0.9)
    expected = np.log(long.mean() / short.mean()) + np.array(welch.confidence_interval(0.9))
    assert (fit.low, fit.high) == pytest.approx(expected / np.log(100))
    pooled = growth_exponent([1000] * 5 + [10] * 3, [*long, *short], level=0.9)
    assert astuple(pooled) == pytest.approx(astuple(fit))


def test_interval_covers_at_its_level_with_skewed_regrets():
    rng, trials = np.random.default_rng(0), 3000
    regrets = rng.exponential(size=(trials, 4, 20)) * HORIZONS[:, None] ** 0.6
    fits = [growth_exponent(HORIZONS, each) for each in regrets]
    coverage = np.mean([fit.low < 0.6 < fit.high for fit in fits])
    assert shares_agree(coverage, 0.95, trials)


@pytest.mark.parametrize(
    ("horizons", "regrets", "message"),
    [
        ([10, 10], [[1, 2], [3, 4]], "distinct"),
        ([10, 20], [1, 2], "runs at horizon 10"),
        ([10, 20, 30], [[1, 2], [3, 4], []], "runs at horizon 30"),
        ([10, 20], [[1, 2]], "one entry per horizon"),
        ([10, 20], [[0, 0], [1, 2]], "mean regret at horizon 10"),
        ([10, 20], [[1, np.nan], [1, 2]], "got nan"),
    ],
)
def test_bad_input_is_refused(horizons, regrets, message):
    with pytest.raises(ValueError, match=message):
        growth_exponent(horizons, regrets)
