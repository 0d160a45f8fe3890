"""Hamiltonian moves, split around a Gaussian and reflected off linear walls.

In whitened coordinates the energy is a unit Gaussian's plus a remainder. The Gaussian part is a
rotation and is integrated exactly, so one gradient can make an independent draw.

This is split HMC (Shahbaba, Lan, Johnson and Neal, 2014), with the bounces of Pakman and Paninski
(2014).
"""

from typing import Any

import numpy as np

from ppts.kernels.machine import Array, copy, inner, kernel, multiply, normal, uniform
from ppts.samplers.states import logp_of, refresh, slope_of

# Columns of the statistics that `split_hmc` records for each state. A divergence's culprit is the
# coordinate that was steepest where it ended.
ACCEPTANCE, SMOOTHNESS, DIVERGED, GRADIENTS, ENERGY, CAREFUL, CULPRIT = range(7)
STATISTICS = 7

_DIVERGENCE = 1000.0
MAX_STEPS = 200
_MAX_BOUNCES = 20_000
# A careful move rotates so slowly that it is plain leapfrog, which far tails need.
_CAREFUL_FREQUENCY = 0.02
_CAREFUL_STEP = 0.4
# A frame centred this many deviations beyond a wall presses the states against it.
_PRESSED = 10.0


@inner
def _turn(first: Array, second: Array, cos: float, sin: float) -> None:
    for j in range(len(first)):
        first[j], second[j] = cos * first[j] + sin * second[j], cos * second[j] - sin * first[j]


@inner
def rotate(walls: Any, place: Array, speed: Array, angle: float, scratch: Array) -> bool:
    """Follow a unit Gaussian's orbit for an angle below pi, bouncing off the walls.

    ``walls`` is ``(normals, offsets, normals @ normals.T)`` with unit normals, and ``scratch`` has
    two rows as long as the offsets. Returns False if the bounces do not end.
    """
    normals, offsets, overlaps = walls
    height, rise = scratch[0], scratch[1]
    multiply(normals, place, height)
    multiply(normals, speed, rise)
    for _ in range(_MAX_BOUNCES):
        # In the tangent of half the angle, meeting a wall is a quadratic equation.
        soonest, hit = np.tan(angle / 2), -1
        for w in range(len(offsets)):
            gap, bend = max(offsets[w] - height[w], 0.0), offsets[w] + height[w]
            if gap > soonest * (2 * max(rise[w], 0.0) - soonest * min(bend, 0.0)):
                continue
            root = np.sqrt(rise[w] ** 2 - bend * gap)
            meeting = gap / (rise[w] + root) if rise[w] > 0.0 else (rise[w] - root) / bend
            if meeting < soonest and (rise[w] > 0.0 or bend < 0.0):
                soonest, hit = meeting, w
        cos, sin = (1 - soonest**2) / (1 + soonest**2), 2 * soonest / (1 + soonest**2)
        _turn(place, speed, cos, sin)
        if hit < 0:
            return True
        _turn(height, rise, cos, sin)
        angle -= 2 * np.arctan(soonest)
        push = 2 * rise[hit]
        for j in range(len(speed)):
            speed[j] -= push * normals[hit, j]
        for w in range(len(rise)):
            rise[w] -= push * overlaps[hit, w]
    return False


@inner
def _force(
    pull: Array, state: Array, place: Array, stiffness: float, out: Array, work: Array
) -> None:
    """Compute the whitened gradient, less the part that the rotation supplies."""
    moving = len(place)
    for j in range(moving):
        work[j] = slope_of(state, moving, j)
    multiply(pull, work, out)
    for j in range(moving):
        out[j] += stiffness * place[j]


@inner
def _steepest(factor: Array, state: Array) -> int:
    """Return the coordinate whose slope is greatest, for its width."""
    steepest, record = 0, 0.0
    for j in range(len(factor)):
        width = 0.0
        for entry in factor[j]:
            width += entry**2
        steepness = abs(slope_of(state, len(factor), j)) * np.sqrt(width)
        if steepness > record:
            steepest, record = j, steepness
    return steepest


@kernel
def split_hmc(
    target: Any, frame: Any, tuning: Any, states: Array, statistics: Array, stream: Any
) -> None:
    """Give each state one Metropolis-corrected trajectory, in place.

    ``frame`` is ``(mean, factor, factor.T, inverse factor, *walls)``, and ``tuning`` is the step
    size, the duration, its relative jitter and the share of careful moves.
    """
    mean, factor, pull, inverse, normals, offsets, overlaps = frame
    step_size, duration, jitter, careful_share = tuning
    moving, width = len(mean), states.shape[1]
    vectors, pair = np.empty((6, moving)), np.empty((2, width))
    place, momentum, force = vectors[0], vectors[1], vectors[2]
    next_place, speed, work = vectors[3], vectors[4], vectors[5]
    current, trial = pair[0], pair[1]
    scratch = np.empty((2, len(offsets)))
    # Leapfrog blows up against such a wall with no curvature to blame; the rotation stays exact.
    pressed = False
    for offset in offsets:
        pressed |= offset < -_PRESSED
    for i in range(len(states)):
        copy(states[i], current)
        copy(current, trial)
        careful = uniform(stream) < careful_share
        frequency = _CAREFUL_FREQUENCY if careful else 1.0
        longest = _CAREFUL_STEP * min(step_size, 1.0) if careful else step_size
        time = min(duration * (1 + jitter * (2 * uniform(stream) - 1)), MAX_STEPS * longest)
        steps = int(np.ceil(time / longest))
        step = time / steps
        energy = -logp_of(current, moving)
        for j in range(moving):
            work[j] = current[j] - mean[j]
            momentum[j] = normal(stream)
            energy += momentum[j] ** 2 / 2
        multiply(inverse, work, place)
        _force(pull, current, place, frequency**2, force, work)
        error, taken, turned_back = 0.0, 0, 0
        while taken < steps and error < _DIVERGENCE:
            taken += 1
            for j in range(moving):
                next_place[j] = place[j]
                speed[j] = (momentum[j] + step / 2 * force[j]) / frequency
            logp = -np.inf
            if rotate((normals, offsets, overlaps), next_place, speed, step * frequency, scratch):
                multiply(factor, next_place, work)
                for j in range(moving):
                    trial[j] = mean[j] + work[j]
                logp = refresh(target, trial, moving)
            if logp == -np.inf:
                # Turning back at a boundary of unknown shape keeps the move reversible.
                turned_back += 1
                for j in range(moving):
                    momentum[j] = -momentum[j]
                continue
            copy(trial, current)
            copy(next_place, place)
            _force(pull, current, place, frequency**2, force, work)
            error = -logp - energy
            for j in range(moving):
                momentum[j] = speed[j] * frequency + step / 2 * force[j]
                error += momentum[j] ** 2 / 2
        diverged = not error < _DIVERGENCE
        acceptance = 0.0 if diverged else min(1.0, np.exp(-error))
        if uniform(stream) < acceptance:
            copy(current, states[i])
            energy += error
        statistics[i, ACCEPTANCE] = acceptance
        statistics[i, SMOOTHNESS] = acceptance * (1 - turned_back / steps)
        # A bold move that blows up is only a bad proposal; a careful one marks real curvature.
        statistics[i, DIVERGED] = diverged and careful and not pressed
        statistics[i, GRADIENTS] = taken
        statistics[i, ENERGY] = energy
        statistics[i, CAREFUL] = careful
        statistics[i, CULPRIT] = _steepest(factor, current) if diverged else 0
