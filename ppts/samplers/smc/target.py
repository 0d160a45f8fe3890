"""All that a population needs to know of the distribution that it samples."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

import numpy as np

from ppts.kernels.machine import Array
from ppts.kernels.table import Table
from ppts.kernels.walls import Walls
from ppts.samplers.smc.state import States, refresh_each


class Compiled(Protocol):
    """A log density and its gradient, in the C signature of `ppts.kernels.machine`."""

    @property
    def address(self) -> int: ...


@dataclass(frozen=True)
class Density:
    """A prior, times the likelihood of whatever rows a table holds at the time.

    Positions have ``size`` coordinates, of which the first ``continuous`` have a gradient.
    """

    size: int
    continuous: int
    log_prior: Compiled
    log_likelihood: Compiled | None = None
    table: Table = field(default_factory=lambda: Table([1], 1))

    @property
    def packed(self) -> tuple[int, int, Array, int, int]:
        """What kernels take: numba needs microseconds to unpack anything with names."""
        table = self.table
        # Asking for an address compiles the function, which can wait until there are rows.
        likelihood = self.log_likelihood.address if table.size and self.log_likelihood else 0
        return self.log_prior.address, likelihood, table.data, table.capacity, table.size

    def prior(self) -> "Density":
        """Return the density without any rows."""
        return Density(self.size, self.continuous, self.log_prior)

    def given(self, table: Table) -> "Density":
        """Return the density with other rows."""
        return replace(self, table=table)

    def at(self, positions: Array) -> States:
        """Return new states at a stack of positions."""
        states = States.blank(len(positions), self.size, self.continuous)
        states.position[:] = positions
        self.refresh(states)
        return states

    def refresh(self, states: States) -> None:
        """Recompute the densities of a stack of states, in place."""
        refresh_each(self.packed, states.data, self.continuous)

    def sift(self, candidates: Iterable[Array], count: int) -> tuple[list[Array], list[Array]]:
        """Try positions until so many have a density; return those, and all that were tried."""
        valid, tried = [], []
        for position in candidates:
            tried.append(position)
            if self.at(position[None]).log_density[0] > -np.inf:
                valid.append(position)
            if len(valid) == count:
                break
        return valid, tried


class Starts(NamedTuple):
    """Where a population begins.

    Attributes
    ----------
    positions : array
        One for each particle, with a density. They may repeat.
    exact : bool
        Whether they are independent draws from the target, which need no warm-up.
    tried : array
        The first candidates, those without a density too.
    """

    positions: Array
    exact: bool
    tried: Array


class Target(Protocol):
    """A distribution to sample.

    Attributes
    ----------
    density : Density
    walls : (A, b)
        The density is zero unless ``A @ position[:continuous] <= b``.
    supports : array
        The least and the greatest value of each discrete coordinate.
    angles : sequence of slice
        The coordinates along which the density repeats every full turn.
    """

    density: Density
    walls: Walls
    supports: Array
    angles: Sequence[slice]

    def starts(self, count: int, rng: np.random.Generator) -> Starts:
        """Find positions for so many particles."""
