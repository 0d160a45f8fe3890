"""Proposals from the prior, for modes that differ in several coordinates at once.

A state trades one block of coordinates with a draw from the prior, which is an auxiliary variable
of the move. The ratio holds both densities, so any block is valid; where the prior makes the block
independent of the rest, it is the ratio of the likelihoods.
"""

import math
from typing import Any

import numpy as np
from pytensor.graph.traversal import ancestors

from ppts.kernels.machine import Array, copy, kernel, uniform
from ppts.model.reader import Free
from ppts.model.space import Space
from ppts.samplers.metropolis import FEW_VALUES, consider
from ppts.samplers.states import Layout, Target, logp_of, prior_of, refresh

# Draws on hand, and how many are replaced at each renewal: the interpreter makes them slowly.
_DONORS, _FRESH = 96, 32


def blocks(space: Space) -> list[Array]:
    """Return the raw coordinates of each draw that has modes which no one site covers.

    Such a draw is an entry of a discrete variable or of a mixture of vectors, with what it feeds.
    """
    if not (space.forward_is_exact and space.can_draw_forward):
        return []
    found = []
    for free in space.free:
        cells = np.arange(space.raw_size)[space.raw_slices[free.name]]
        op = free.rv.owner.op
        axes = getattr(op, "ndim_supp", 0) or 0
        if not (free.discrete or (axes and "Mixture" in type(op).__name__)):
            continue
        shape = free.raw.type.shape[: free.raw.ndim - axes]
        parts = [cells] + [
            np.arange(space.raw_size)[space.raw_slices[other.name]]
            for other in _descendants(space, free)
            if other.raw.type.shape[: len(shape)] == shape
        ]
        entries = np.hstack([part.reshape(math.prod(shape), -1) for part in parts])
        ends = space.supports[cells - space.continuous] if free.discrete else np.zeros((1, 2))
        if axes or entries.shape[1] > 2 or np.diff(ends).max() >= FEW_VALUES:
            found += list(entries)
    return found


def _descendants(space: Space, free: Free) -> list[Free]:
    return [f for f in space.free if f is not free and free.rv in ancestors([f.rv])]


class Swaps:
    """Blocks of coordinates, and draws from the prior to trade them with."""

    def __init__(self, space: Space, blocks: list[Array]) -> None:
        self._space, self._layout = space, Layout(space.raw_size, space.continuous)
        self._cells, self._ends = np.concatenate(blocks), np.cumsum([0, *map(len, blocks)])
        self._donors = np.empty((0, space.raw_size + 2 * (space.continuous + 1)))

    def restock(self, target: Target, rng: np.random.Generator) -> None:
        """Replace the oldest draws."""
        raws = np.array([self._space.forward(rng)[1] for _ in range(_FRESH)])
        self._donors = np.vstack([self._layout.at(prior_of(target), raws), self._donors])[:_DONORS]

    def move(self, target: Target, states: Array, stream: Any) -> None:
        """Propose a trade of each block in turn, in place."""
        if len(self._donors):
            trades = prior_of(target), self._donors, self._cells, self._ends
            _swap(target, trades, states, self._layout.moving, stream)


@kernel
def _swap(target: Any, trades: Any, states: Array, moving: int, stream: Any) -> None:
    prior, donors, cells, ends = trades
    trial, traded = np.empty(states.shape[1]), np.empty(states.shape[1])
    for state in states:
        for block in range(len(ends) - 1):
            donor = donors[int(uniform(stream) * len(donors))]
            copy(state, trial)
            copy(donor, traded)
            for j in cells[ends[block] : ends[block + 1]]:
                trial[j], traded[j] = donor[j], state[j]
            log_ratio = refresh(prior, traded, moving) - logp_of(donor, moving)
            if np.isfinite(log_ratio):
                consider(target, state, trial, moving, log_ratio, stream)
