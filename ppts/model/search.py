"""Finds values of the free variables that could have given every row."""

from itertools import cycle, islice

import numpy as np

from ppts.kernels.machine import Array
from ppts.model.compiled import CompiledModel

_TRIALS = 20_000


def possible_start(model: CompiledModel, rows: Array) -> Array:
    """Return a raw point with a finite prior density, and a finite likelihood for each row.

    Rows may each need another variable far out in its tail, which no one draw would give. So
    they are won one at a time, by taking some coordinates from another point.
    """
    space, rng = model.space, np.random.default_rng(0)

    def gives(raw: Array, some: Array) -> bool:
        try:
            log_prior, point = space.inspect(raw)
        except Exception:
            return False  # As in compiled code, where a failure is zero density.
        if not (len(some) and np.isfinite(log_prior)):
            return bool(np.isfinite(log_prior))
        densities = model.row_log_likelihood(point[None], len(some), model.rows.table(some))
        return bool(np.isfinite(densities).all())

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
    return raw
