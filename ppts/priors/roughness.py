"""A prior on a spline's roughness, as a graph for the density and a table for forward draws."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable

from ppts.model.native import GraphFunction

DEFAULT_SHAPE = 5.0
TABLE_SIZE = 4096
# Walls can drag the roughness far into its prior's tail, so the table reaches far too.
TABLE_DEPTH = 2000.0
TABLE_REACH = 12.0


class RoughnessPrior:
    """A distribution of the roughness, cut to positive values.

    Attributes
    ----------
    unit : float
        The mode of its logarithm's density. Everything else is relative to it.
    table : ndarray
        Three rows: a regular grid of log roughness, its log density and its distribution function.
    support : tuple of float
        The ends of the log roughness's support, infinite where the table meets none.
    """

    def __init__(self, dist: Any, guess: float) -> None:
        _check(dist)
        self._dist = dist
        grid = pt.dvector()
        density = pm.logp(dist, pt.exp(grid)) + grid
        evaluate = GraphFunction([grid], [density])

        points = np.log(guess) + np.linspace(-40, 40, 16 * TABLE_SIZE)
        for _ in range(3):
            values = np.nan_to_num(evaluate(points)[0], nan=-np.inf, neginf=-np.inf)
            if not np.isfinite(values.max()):
                raise ValueError(
                    "The prior on roughness has no mass on positive values. "
                    "Use one such as pm.LogNormal.dist(0, 1)."
                )
            mode = points[values.argmax()]
            near = abs(points - mode) < TABLE_REACH
            first, last = np.flatnonzero(near & (values > values.max() - TABLE_DEPTH))[[0, -1]]
            kept, densities = points[first : last + 1], values[first : last + 1]
            outer = [max(first - 1, 0), min(last + 1, len(points) - 1)]
            points = np.linspace(points[outer[0]], points[outer[1]], TABLE_SIZE)

        self.unit = float(np.exp(mode))
        weights = np.exp(densities - densities.max())
        cumulative = np.cumsum(np.append(0, weights[1:] + weights[:-1]))
        self.table = np.stack(
            [kept - mode, np.maximum(densities, -1e300), cumulative / cumulative[-1]]
        )
        self.support = tuple(
            np.where(np.isneginf(values[outer]), self.table[0, [0, -1]], [-np.inf, np.inf])
        )

    def logp(self, log_roughness: pt.TensorVariable) -> pt.TensorVariable:
        """Return the log density of ``log(roughness / unit)``, up to a constant."""
        return pm.logp(self._dist, self.unit * pt.exp(log_roughness)) + log_roughness


def default_prior(typical: float) -> pt.TensorVariable:
    """Return a prior with a long upper tail, and a short lower one, where a funnel would be."""
    return pm.InverseGamma.dist(np.float64(DEFAULT_SHAPE), np.float64(DEFAULT_SHAPE * typical))


def _check(dist: pt.TensorVariable) -> None:
    mend = "Give a number, or an unnamed prior such as pm.LogNormal.dist(0, 1)."
    named = set(pm.modelcontext(None).named_vars.values())
    if used := [variable.name for variable in ancestors([dist]) if variable in named]:
        raise ValueError(
            f"roughness cannot depend on the model's variable {used[0]!r}, because the "
            f"constraints cut roughness and curve together. {mend}"
        )
    is_random = dist.owner and isinstance(dist.owner.op, RandomVariable | SymbolicRandomVariable)
    if not is_random or dist.ndim != 0 or not dist.dtype.startswith("float"):
        raise ValueError(f"roughness must be one continuous quantity, not {dist}. {mend}")
