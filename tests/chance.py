"""The suite's budget for false alarms: right code fails it at most once in a hundred sets of seeds.

By the union bound, half of that goes to comparisons of an estimate with an oracle, and half to the
verdicts of `ppts.calibrate` and `ppts.diagnose`. A vector counts once for each entry, and a
parametrised test once for each case. The spare room is for tails that are only nearly Normal.
"""

from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
from scipy import stats

COMPARISONS, VERDICTS = 5000, 200
EACH_COMPARISON, EACH_VERDICT = 0.005 / COMPARISONS, 0.005 / VERDICTS

ERRORS = float(stats.norm.isf(EACH_COMPARISON / 2))
"""How many Monte Carlo standard errors an estimate may be off by: 4.9."""


def agrees(estimates, exact, least_error=0.0):
    """Whether independent estimates (the first axis) have the exact mean, by a t-test.

    Shares of rare events can all be equal, and then need the ``least_error`` that draws can have.
    """
    limit = stats.t(len(estimates) - 1).isf(EACH_COMPARISON / 2)
    error = np.maximum(stats.sem(estimates), least_error)
    return bool((np.abs(np.mean(estimates, axis=0) - exact) <= limit * error).all())


def shares_agree(shares, chances, count):
    """Whether shares of ``count`` independent draws fit their chances, however rare."""
    low, high = stats.binom(count, np.clip(chances, 0, 1)).interval(1 - EACH_COMPARISON)
    return bool(np.all((low / count - 1e-9 <= shares) & (shares <= high / count + 1e-9)))


def most(count, chance, level=EACH_COMPARISON):
    """Return how many of ``count`` independent events may happen, if each has this chance."""
    return int(stats.binom(count, chance).isf(level))


def alarms(verdict):
    """Return the checks that a calibration fails at the suite's level."""
    tests = verdict.tests
    return set(tests["test"][~(tests["p_value"] >= EACH_VERDICT / len(tests))])


def calibrated(verdict):
    """Whether a calibration passes at the suite's level, which its many calls must share."""
    return not alarms(verdict)


@contextmanager
def suite_level():
    """Make `diagnose` judge at the suite's level. Its fixed limits, as on ESS, stay as they are."""
    # R-hat, shift, misscale and the predictions each spend the whole constant.
    with (
        patch("ppts.diagnostics.limits.FALSE_ALARMS", EACH_VERDICT / 4),
        patch("ppts.diagnostics.judge.FALSE_ALARMS", EACH_VERDICT / 4),
    ):
        yield
