"""Finds values of the free variables that could have given every row."""

from collections.abc import Callable
from itertools import cycle, islice

import numpy as np

from ppts.kernels.machine import Array
from ppts.model.compiled import CompiledModel
from ppts.model.space import Space

_TRIALS = 20_000
_HALVINGS = 16


def possible_start(model: CompiledModel, rows: Array) -> Array:
    """Return a raw point with a finite prior density, and a finite likelihood for each row.

    Rows may each need another variable far out in its tail, which no one draw would give. So
    they are won one at a time, by taking some coordinates from another point.
    """
    space, rng = model.space, np.random.default_rng(0)

    def log_density(raw: Array, some: Array) -> float:
        try:
            log_prior, point = space.inspect(raw)
        except Exception:
            return -np.inf  # As in compiled code, where a failure is zero density.
        if not (len(some) and np.isfinite(log_prior)):
            return log_prior
        densities = model.row_log_likelihood(point[None], len(some), model.rows.table(some))
        return log_prior + densities[0] @ some[:, -1]

    def gives(raw: Array, some: Array) -> bool:
        return bool(np.isfinite(log_density(raw, some)))

    raw, won = space.start, rows[:0]
    donors = islice(cycle(space.candidates(rng, 16)), _TRIALS)
    while not gives(raw, lost := rows):
        while len(lost) > 1:
            first, second = np.array_split(lost, 2)
            lost = second if gives(raw, first) else first
        won = np.vstack([won, lost])
        for donor in donors:
            share = rng.choice([1 / len(raw), 0.5, 1])
            if gives(trial := np.where(rng.random(len(raw)) < share, donor, raw), won):
                raw = trial
                break
        else:
            raise ValueError(
                "No value of the free variables that was tried could have given all the rows so "
                "far. Check the likelihood's support, or give initval=."
            )
    if len(won):
        [raw] = pull_in(space, raw[None], lambda raws: np.array([log_density(raws[0], rows)]))
    return raw


def pull_in(space: Space, raws: Array, log_density: Callable[[Array], Array]) -> Array:
    """Bring raw points towards the prior's start, by bisection, as far as their density rises.

    A search for the support can end so far out in a tail that no sampler would find its way back.
    """
    raws, heights = raws.copy(), log_density(raws)
    for j in range(space.continuous):
        gaps = space.start[j] - raws[:, j]
        for halvings in range(_HALVINGS):
            trials = raws.copy()
            trials[:, j] += gaps / 2**halvings
            tried = log_density(trials)
            # One huge term hides the change in another, so a tie counts as a rise.
            rose = tried >= heights
            raws[rose], heights[rose] = trials[rose], tried[rose]
            gaps[rose & (halvings == 0)] = 0
    return raws
