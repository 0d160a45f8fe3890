"""The flat state that every move works on, and the target that gives it its densities.

A *state* is one vector: the raw point, the log prior and its gradient, then the log likelihood and
its gradient. A *target* is ``(log_prior, log_likelihood, data, capacity, rows)``. Both are plain,
since numba takes microseconds to unpack anything with names.
"""

from typing import Any, NamedTuple

import numpy as np

from ppts.kernels.machine import Array, evaluate, inner, kernel
from ppts.kernels.table import Table
from ppts.model import CompiledModel

type Target = tuple[int, int, Array, int, int]


def target_of(model: CompiledModel, table: Table) -> Target:
    """Return the posterior given a table."""
    likelihood = model.log_likelihood.address if table.size else 0
    return model.log_prior.address, likelihood, table.data, table.capacity, table.size


def prior_of(target: Target) -> Target:
    """Return a target without its rows."""
    return (*target[:-1], 0)


class Layout(NamedTuple):
    """Reads stacks of states with ``size`` raw coordinates, the first ``moving`` continuous."""

    size: int
    moving: int

    @property
    def likelihood(self) -> slice:
        """The cells of the log likelihood and its gradient."""
        return slice(self.size + self.moving + 1, None)

    def logps(self, states: Array) -> Array:
        """Return each state's log density."""
        return states[..., self.size] + states[..., self.size + self.moving + 1]

    def gradient_parts(self, states: Array) -> tuple[Array, Array]:
        """Return the gradients of the log prior and of the log likelihood."""
        second = self.size + self.moving + 1
        return states[..., self.size + 1 : second], states[..., second + 1 :]

    def gradients(self, states: Array) -> Array:
        """Return each state's gradient."""
        return np.add(*self.gradient_parts(states))

    def lacks_digits(self, states: Array) -> bool:
        """Whether the log densities are so large that rounding hides their differences."""
        return bool(self.logps(states).max() < -1e14)

    def at(self, target: Target, raw: Array) -> Array:
        """Return new states at the raw points that these rows begin with."""
        states = np.empty((len(raw), self.size + 2 * (self.moving + 1)))
        states[:, : self.size] = raw[:, : self.size]
        refresh_each(target, states, self.moving)
        return states


@inner
def logp_of(state: Array, moving: int) -> float:
    """Return a state's log density."""
    return state[len(state) - 2 * moving - 2] + state[len(state) - moving - 1]


@inner
def slope_of(state: Array, moving: int, coordinate: int) -> float:
    """Return one entry of a state's gradient."""
    last = len(state) - moving + coordinate
    return state[last - moving - 1] + state[last]


@inner
def refresh(target: Any, state: Array, moving: int) -> float:
    """Recompute a state's densities from its point; NaN counts as zero density."""
    log_prior, log_likelihood, data, capacity, rows = target
    first, second = len(state) - 2 * (moving + 1), len(state) - (moving + 1)
    evaluate(log_prior, state, data, capacity, 0, 0, state[first:second])
    if rows and state[first] > -np.inf:
        evaluate(log_likelihood, state, data, capacity, 0, rows, state[second:])
    else:
        for j in range(second, len(state)):
            state[j] = 0.0
    everything = 0.0
    for j in range(len(state)):
        everything += state[j]
    if not np.isfinite(everything):
        valid = np.isfinite(state[first] + state[second])
        for j in range(len(state)):
            if not np.isfinite(state[j]):
                # A corrected move stays valid with any fixed stand-in for a gradient.
                state[j], valid = 0.0, valid and j >= first
        if not valid:
            state[first], state[second] = -np.inf, 0.0
    return state[first] + state[second]


@kernel
def refresh_each(target: Any, states: Array, moving: int) -> None:
    """Recompute the densities of every state."""
    for i in range(len(states)):
        refresh(target, states[i], moving)
