"""Finds values of the free variables that could have given every row."""

from collections.abc import Callable
from functools import partial
from itertools import cycle, islice

import numpy as np

from ppts.kernels.machine import Array
from ppts.model.compiled import CompiledModel

_TRIALS, _BATCH = 20_000, 16
_HALVINGS = 16
_STEPS, _STEPS_EACH = 200, 40  # Along violated comparisons: in all, and more for each coordinate.
_PATIENCE = 200


class NoStart(ValueError):
    """No point was found that could have given the rows."""


def possible_start(model: CompiledModel, rows: Array, trials: int = _TRIALS) -> Array:
    """Return a raw point with a finite prior density, and a finite likelihood for each row.

    Rows may each need another variable far out in its tail, which no one draw would give. So
    they are won one at a time, by taking some coordinates from another point.
    """
    space, rng = model.space, np.random.default_rng(0)
    log_density = partial(_log_density, model)

    def gives(raw: Array, some: Array) -> bool:
        return bool(np.isfinite(log_density(raw, some)))

    raw, won = space.start, rows[:0]
    if not gives(raw, rows) and (near := follow_support(model, rows, raw)) is not None:
        raw, won = near, rows
    donors = islice(cycle(space.candidates(rng, 16)), trials)
    while not gives(raw, lost := rows):
        while len(lost) > 1:
            first, second = np.array_split(lost, 2)
            lost = second if gives(raw, first) else first
        won = np.vstack([won, lost])
        while batch := list(islice(donors, _BATCH)):
            shares = rng.choice([1 / len(raw), 0.5, 1], (len(batch), 1))
            mixed = np.where(rng.random((len(batch), len(raw))) < shares, batch, raw)
            hits = (trial for trial in _likely(model, mixed, won) if gives(trial, won))
            if (hit := next(hits, None)) is not None:
                raw = hit
                break
        else:
            raise NoStart(
                "No value of the free variables that was tried could have given all the rows so "
                "far. Check the likelihood's support, or give initval=."
            )
    if len(won):
        start = space.start[: space.continuous]
        [raw] = pull_in(start, raw[None], lambda raws: np.array([log_density(raws[0], rows)]))
    return raw


def follow_support(model: CompiledModel, rows: Array, raw: Array) -> Array | None:
    """Step from a raw point across the most violated bound, until the rows are possible.

    This finds a support too narrow for any trial to hit. None means that it found nothing.
    """
    rng, moving = np.random.default_rng(0), model.space.continuous
    gap, slope = model.violation.worst(raw, rows)
    least, stalled = gap, 0
    for _ in range(_STEPS + _STEPS_EACH * moving):
        if not (0 < gap < np.inf and 0 < slope @ slope < np.inf) or stalled > _PATIENCE + moving:
            break
        # Past the bound, but by less than the gap, so that a narrow support is closed in on.
        step = rng.uniform(1.05, 1.6) * gap * slope / (slope @ slope)
        for halvings in range(64):
            trial = np.concatenate([raw[:moving] - step / 2**halvings, raw[moving:]])
            after, turned = model.violation.worst(trial, rows)
            # A bound that curves, as on a log scale, can be overshot without limit.
            if after <= 2 * gap and np.isfinite(_log_density(model, trial, rows[:0])):
                break
        else:
            break
        raw, gap, slope = trial, after, turned
        least, stalled = (gap, 0) if gap < 0.9 * least else (least, stalled + 1)
    return raw if np.isfinite(_log_density(model, raw, rows)) else None


def _likely(model: CompiledModel, raws: Array, rows: Array) -> Array:
    """Keep the raw points that give each row a density: far quicker to learn than their prior's."""
    if not len(rows):
        return raws
    points = model.space.constrain(raws)
    densities = model.row_log_likelihood(points, len(rows), model.rows.table(rows))
    return raws[np.isfinite(densities).all(axis=1)]


def _log_density(model: CompiledModel, raw: Array, rows: Array) -> float:
    try:
        log_prior, point = model.space.inspect(raw)
    except Exception:
        return -np.inf  # As in compiled code, where a failure is zero density.
    if not (len(rows) and np.isfinite(log_prior)):
        return log_prior
    densities = model.row_log_likelihood(point[None], len(rows), model.rows.table(rows))
    return log_prior + densities[0] @ rows[:, -1]


def pull_in(start: Array, raws: Array, log_density: Callable[[Array], Array]) -> Array:
    """Bring raw points towards a start, by bisection, as far as their density rises.

    A search for the support can end so far out in a tail that no sampler would find its way back.
    The start has only the continuous coordinates.
    """
    raws, heights = raws.copy(), log_density(raws)
    for j in range(len(start)):
        gaps = start[j] - raws[:, j]
        for halvings in range(_HALVINGS):
            trials = raws.copy()
            trials[:, j] += gaps / 2**halvings
            tried = log_density(trials)
            # One huge term hides the change in another, so a tie counts as a rise.
            rose = tried >= heights
            raws[rose], heights[rose] = trials[rose], tried[rose]
            gaps[rose & (halvings == 0)] = 0
    return raws
