"""The state of a particle: its position, with its densities and their gradients.

A state is one vector, so that one compiled kernel serves models of every size, and a compiled
density writes straight into it. Only this file knows the order of its fields::

    position, log prior, prior gradient, log likelihood, likelihood gradient

The continuous coordinates of a position come first, and the gradients cover only them.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ppts.kernels.machine import Array, evaluate, inner, kernel
from ppts.samplers.smc import tuning


def _offsets(width: int, continuous: int) -> tuple[int, int]:
    """Return where the log prior and the log likelihood lie."""
    return width - 2 * (continuous + 1), width - (continuous + 1)


class States:
    """A stack of states, or a single one, read by field. It is indexed like an array's first axis.

    Attributes
    ----------
    data : array
        The vectors, as kernels take them. Every field but the two sums is a view of it.
    continuous : int
        How many coordinates are continuous.
    """

    __slots__ = ("continuous", "data")

    def __init__(self, data: Array, continuous: int) -> None:
        self.data, self.continuous = data, continuous

    @staticmethod
    def blank(count: int, size: int, continuous: int) -> "States":
        """Make room for states whose positions have ``size`` coordinates."""
        return States(np.empty((count, size - _offsets(0, continuous)[0])), continuous)

    @staticmethod
    def join(parts: Iterable["States"]) -> "States":
        """Stack states, and stacks of them, of which there is at least one."""
        parts = list(parts)
        return States(np.vstack([part.data for part in parts]), parts[0].continuous)

    def __len__(self) -> int:
        return len(self.data)

    def __iter__(self) -> Iterator["States"]:
        return (States(vector, self.continuous) for vector in self.data)

    def __getitem__(self, index: Any) -> "States":
        return States(self.data[index], self.continuous)

    def __setitem__(self, index: Any, states: "States") -> None:
        self.data[index] = states.data

    def copy(self) -> "States":
        """Return states that share no memory with these."""
        return States(self.data.copy(), self.continuous)

    @property
    def position(self) -> Array:
        """The raw point."""
        return self.data[..., : -2 * (self.continuous + 1)]

    @property
    def continuous_position(self) -> Array:
        """Its continuous coordinates."""
        return self.data[..., : self.continuous]

    @property
    def prior(self) -> Array:
        """The log prior followed by its gradient, as a compiled density gives them."""
        start, stop = _offsets(self.data.shape[-1], self.continuous)
        return self.data[..., start:stop]

    @property
    def likelihood(self) -> Array:
        """The log likelihood followed by its gradient."""
        return self.data[..., _offsets(self.data.shape[-1], self.continuous)[1] :]

    @property
    def log_likelihood(self) -> Array:
        """The weighted log likelihood of the rows."""
        return self.likelihood[..., 0]

    @property
    def prior_gradient(self) -> Array:
        """The gradient of the log prior."""
        return self.prior[..., 1:]

    @property
    def likelihood_gradient(self) -> Array:
        """The gradient of the log likelihood."""
        return self.likelihood[..., 1:]

    @property
    def log_density(self) -> Array:
        """The log prior plus the log likelihood."""
        prior, likelihood = _offsets(self.data.shape[-1], self.continuous)
        return self.data[..., prior] + self.data[..., likelihood]

    @property
    def gradient(self) -> Array:
        """The gradient of the log density."""
        return self.prior_gradient + self.likelihood_gradient

    def lack_digits(self) -> bool:
        """Whether the log densities are so large that rounding hides their differences."""
        return bool(self.log_density.max() < tuning.LEAST_LOG_DENSITY)


# The same fields of one vector, for kernels.
_compiled_offsets = inner(_offsets)


@inner
def log_density_of(state: Array, continuous: int) -> float:
    """Return a state's log density."""
    prior, likelihood = _compiled_offsets(len(state), continuous)
    return state[prior] + state[likelihood]


@inner
def slope_of(state: Array, continuous: int, coordinate: int) -> float:
    """Return one entry of a state's gradient."""
    prior, likelihood = _compiled_offsets(len(state), continuous)
    return state[prior + 1 + coordinate] + state[likelihood + 1 + coordinate]


@inner
def add_likelihood(state: Array, change: Array, power: float) -> None:
    """Add a multiple of a log likelihood and its gradient to a state's."""
    held = state[_compiled_offsets(len(state), len(change) - 1)[1] :]
    for j in range(len(change)):
        held[j] += power * change[j]


@inner
def refresh(density: Any, state: Array, continuous: int) -> float:
    """Recompute a state's fields from its position, and return its log density.

    ``density`` is a `ppts.samplers.smc.target.Density`, packed. NaN counts as zero density.
    """
    log_prior, log_likelihood, data, capacity, rows = density
    prior, likelihood = _compiled_offsets(len(state), continuous)
    evaluate(log_prior, state, data, capacity, 0, 0, state[prior:likelihood])
    if rows and state[prior] > -np.inf:
        evaluate(log_likelihood, state, data, capacity, 0, rows, state[likelihood:])
    else:
        for j in range(likelihood, len(state)):
            state[j] = 0.0
    everything = 0.0
    for j in range(len(state)):
        everything += state[j]
    if not np.isfinite(everything):
        valid = np.isfinite(state[prior] + state[likelihood])
        for j in range(len(state)):
            if not np.isfinite(state[j]):
                # A corrected move stays valid with any fixed stand-in for a gradient.
                state[j], valid = 0.0, valid and j >= prior
        if not valid:
            state[prior], state[likelihood] = -np.inf, 0.0
    return state[prior] + state[likelihood]


@kernel
def refresh_each(density: Any, states: Array, continuous: int) -> None:
    """Recompute the fields of every state."""
    for i in range(len(states)):
        refresh(density, states[i], continuous)
