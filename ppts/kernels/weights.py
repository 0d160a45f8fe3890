"""Importance weights: their effective size, and picking and resampling by them."""

from bisect import bisect_right

import numpy as np

from ppts.kernels.machine import Array, inner


class Weights:
    """Weights that are known up to a factor.

    Attributes
    ----------
    log : array
        Their logarithms, of which the greatest is zero.
    cumulative : array
        Their running totals.
    effective : float
        Their `effective_size`.
    """

    def __init__(self, log: Array) -> None:
        self.log = log - log.max()
        values = np.exp(self.log)
        self.cumulative, self.effective = values.cumsum(), float(effective_size(values))

    def pick(self, count: int, rng: np.random.Generator) -> Array:
        """Return independent indices: multinomial resampling."""
        return locate(self.cumulative, rng.random(count))

    def pick_one(self, rng: np.random.Generator) -> int:
        """Return what `pick` would for one index, in a fraction of the time."""
        return bisect_right(self.cumulative.data, self.cumulative.item(-1) * rng.random())

    def systematic(self, offset: float) -> Array:
        """Return as many indices as weights, in order, from evenly spaced quantiles.

        This is systematic resampling, if the offset is uniform on [0, 1).
        """
        count = len(self.log)
        return np.minimum(locate(self.cumulative, (np.arange(count) + offset) / count), count - 1)


def effective_size(weights: Array) -> Array:
    """Return how many equal weights those along the last axis are worth."""
    return weights.sum(axis=-1) ** 2 / (weights**2).sum(axis=-1)


def locate(cumulative: Array, quantiles: Array | float) -> Array:
    """Return the index at each quantile of some weights, given their running totals."""
    return cumulative.searchsorted(cumulative[-1] * quantiles, "right")


@inner
def tilt(log: Array, cumulative: Array, change: Array, least: float) -> float:
    """Return the effective size of ``Weights(log + change)``, for use inside a kernel.

    If it is at least ``least``, the two arrays become those of the new weights.
    """
    top = -np.inf
    for i in range(len(log)):
        top = max(top, log[i] + change[i])
    total, squares, totals = 0.0, 0.0, np.empty(len(log))
    for i in range(len(log)):
        weight = np.exp(log[i] + change[i] - top)
        total += weight
        squares += weight**2
        totals[i] = total
    effective = total**2 / squares
    if effective >= least:
        for i in range(len(log)):
            log[i] += change[i] - top
            cumulative[i] = totals[i]
    return effective
