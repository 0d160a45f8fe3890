"""The suite's budget for false alarms: right code fails it at most once in a hundred sets of seeds.

By the union bound, half of that goes to comparisons of an estimate with an oracle, and half to the
verdicts of `ppts.calibrate` and `ppts.diagnose`.
"""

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


def calibrated(verdict):
    """Whether a calibration passes at the suite's level, which its many calls must share."""
    return bool(verdict.tests["p_value"].min(skipna=False) >= EACH_VERDICT / len(verdict.tests))
