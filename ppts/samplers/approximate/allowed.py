"""Draws from the part of a Gaussian that the prior allows."""

from typing import Any

import numpy as np

from ppts.kernels.machine import (
    Array,
    copy,
    evaluate,
    inner,
    kernel,
    multiply,
    normal,
    stream_of,
    uniform,
)
from ppts.kernels.walls import rotate
from ppts.model import CompiledModel
from ppts.samplers.gaussian import GaussianFit

_ATTEMPTS = 30
_SMALL_MOVES = 200
_CHUNK = 256


def draw(
    model: CompiledModel,
    gaussian: GaussianFit,
    inside: Array,
    count: int,
    rng: np.random.Generator,
    turns: int = 4,
) -> Array:
    """Draw raw points at which the prior is not zero.

    Parameters
    ----------
    inside : array
        One such point. Between walls, draws are a chain from it with ``turns`` moves each.
    """
    size, walled = len(inside), len(model.space.walls[1])
    if walled:
        return _follow_chain(model, gaussian.dense(), inside, count, rng, turns)
    points = gaussian.points(rng.standard_normal((count, size)))
    logps = model.log_prior(points, size + 1)[:, 0]
    if (logps[0] if count == 1 else logps.sum()) > -np.inf:
        return points
    # A few tries with no matrix suffice, unless most of the Gaussian is forbidden.
    refused = np.flatnonzero(~(logps > -np.inf))
    for _ in range(4):
        points[refused] = gaussian.points(rng.standard_normal((len(refused), size)))
        refused = refused[~(model.log_prior(points[refused], size + 1)[:, 0] > -np.inf)]
        if not len(refused):
            return points
    points[refused] = _follow_chain(model, gaussian.dense(), inside, len(refused), rng, 1)
    return points


def _follow_chain(
    model: CompiledModel,
    gaussian: GaussianFit,
    inside: Array,
    count: int,
    rng: np.random.Generator,
    turns: int,
) -> Array:
    mean, factor = gaussian.mean, np.ascontiguousarray(gaussian.factor)
    walls = GaussianFit(mean, factor).whiten_walls(model.space.walls)
    place, point, points = gaussian.places(inside), inside.copy(), np.empty((count, len(mean)))
    prior, stream = model.log_prior.address, stream_of(rng)
    for start in range(0, count, _CHUNK):
        some = points[start : start + _CHUNK]
        _wander(prior, mean, factor, walls, turns, place, point, some, stream)
    return points


@inner
def _swing(
    walls: Any, place: Array, angle: float, work: Array, scratch: Array, stream: Any
) -> None:
    """Move a place along an orbit with a fresh speed, unless the bounces do not end."""
    trial, speed = work[0], work[1]
    for j in range(len(place)):
        trial[j], speed[j] = place[j], normal(stream)
    if rotate(walls, trial, speed, angle, scratch):
        copy(trial, place)


@kernel
def _wander(
    prior: int,
    mean: Array,
    factor: Array,
    walls: Any,
    turns: int,
    place: Array,
    point: Array,
    out: Array,
    stream: Any,
) -> None:
    """Fill ``out`` with allowed points; ``place`` and ``point`` hold the last one."""
    work, scratch = np.empty((4, len(mean))), np.empty((2, len(walls[1])))
    free, trial, result = work[2], work[3], np.empty(len(mean) + 1)
    for i in range(len(out)):
        copy(place, free)
        # Rejection comes first. Where it fails, Metropolis moves of every size go on from inside.
        for attempt in range(_ATTEMPTS + _SMALL_MOVES):
            rejecting = attempt < _ATTEMPTS
            if not rejecting:
                copy(place, free)
            for _ in range(turns if rejecting else 1):
                angle = np.pi / 2 if rejecting else np.exp(-7 * uniform(stream) ** 2)
                _swing(walls, free, angle, work, scratch, stream)
            multiply(factor, free, trial)
            for j in range(len(mean)):
                trial[j] += mean[j]
            evaluate(prior, trial, trial, 1, 0, 0, result)
            if result[0] > -np.inf:
                copy(free, place)
                copy(trial, point)
                if rejecting:
                    break
        copy(point, out[i])
