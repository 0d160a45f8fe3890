"""Split Hamiltonian Monte Carlo (Shahbaba, Lan, Johnson and Neal, 2014), reflected off walls.

In the preconditioner's coordinates the energy is a unit Gaussian's plus a remainder. The Gaussian
part is a rotation and is integrated exactly, so one gradient can make an independent draw. A
*careful* move rotates so slowly that it is plain leapfrog, which far tails need.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ppts.kernels.machine import Array, copy, inner, kernel, multiply, normal, uniform
from ppts.kernels.walls import rotate
from ppts.samplers.smc import tuning
from ppts.samplers.smc.preconditioner import Preconditioner
from ppts.samplers.smc.state import States, log_density_of, refresh, slope_of
from ppts.samplers.smc.target import Density

INFO = np.dtype(
    [
        ("acceptance_rate", float),
        ("smoothness", float),  # The same, less the share of steps that met zero density.
        ("energy", float),
        ("n_steps", int),
        ("steepest", int),  # The coordinate with the greatest slope, where a divergence ended.
        ("careful", bool),
        ("diverging", bool),
    ],
    align=True,
)
"""What one move of one state showed. No later move needs it."""


class MoveSettings(NamedTuple):
    """The settings of a move. The duration varies at random, by up to the share ``jitter``."""

    step_size: float
    duration: float
    jitter: float
    careful_share: float


@dataclass
class Tally:
    """Running sums of `INFO`."""

    moves: int = 0
    divergences: float = 0.0
    acceptance: float = 0.0
    gradients: float = 0.0

    def add(self, info: Array) -> None:
        """Count some moves."""
        # NumPy's own sum takes several times longer over a decision's one move.
        self.moves += len(info)
        for acceptance, _, _, steps, _, _, diverging in info.tolist():
            self.divergences += diverging
            self.acceptance += acceptance
            self.gradients += steps

    def drain(self, other: "Tally") -> None:
        """Take over the counts of another."""
        self.moves += other.moves
        self.acceptance += other.acceptance
        divergences, _, gradients = other.take()
        self.divergences += divergences
        self.gradients += gradients

    def take(self) -> tuple[float, float, float]:
        """Return the divergences, the mean acceptance rate and the gradients, and start again."""
        taken = (
            self.divergences,
            self.acceptance / self.moves if self.moves else np.nan,
            self.gradients,
        )
        self.moves, self.divergences, self.acceptance, self.gradients = 0, 0.0, 0.0, 0.0
        return taken


def sample_stats(info: Array) -> dict[str, Array]:
    """Return ArviZ's statistics of draws, given the moves that made each along the last axis."""
    return {
        "diverging": info["diverging"].any(axis=-1),
        "energy": info["energy"].take(-1, axis=-1),
        "acceptance_rate": info["acceptance_rate"].mean(axis=-1),
        "n_steps": info["n_steps"].sum(axis=-1),
    }


def split_hmc(
    density: Density,
    preconditioner: Preconditioner,
    trajectory: MoveSettings,
    states: States,
    info: Array,
    stream: Any,
) -> None:
    """Give each state one Metropolis-corrected trajectory, in place, and fill in its `INFO`."""
    _split_hmc(density.packed, preconditioner.packed, states.data, info, stream, *trajectory)


@inner
def _transform(matrix: Array, vectors: Array, out: Array, count: int) -> None:
    """Multiply each of the first so many vectors by a matrix."""
    if count >= tuning.PRODUCT_STATES and len(matrix) >= tuning.PRODUCT_SIZE:
        np.dot(vectors[:count], matrix.T, out[:count])
    else:
        for i in range(count):
            multiply(matrix, vectors[i], out[i])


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
def _split_hmc(
    density: Any,
    preconditioner: Any,
    states: Array,
    info: Array,
    stream: Any,
    step_size: float,
    duration: float,
    jitter: float,
    careful_share: float,
) -> None:
    """Move the states in step with each other, so that a large matrix is read once for all."""
    mean, factor, transpose, inverse, normals, offsets, overlaps = preconditioner
    count, continuous, walls = len(states), len(mean), (normals, offsets, overlaps)
    vectors, numbers = np.empty((7, count, continuous)), np.zeros((7, count))
    # The first three are by state, and the others by its slot among those still under way.
    place, momentum, force = vectors[0], vectors[1], vectors[2]
    next_place, speed, work, slope = vectors[3], vectors[4], vectors[5], vectors[6]
    frequency, step, steps, luck = numbers[0], numbers[1], numbers[2], numbers[3]
    error, turned_back, stepped = numbers[4], numbers[5], numbers[6]
    current, trial = states.copy(), np.empty(states.shape[1])
    scratch, under_way = np.empty((2, len(offsets))), np.empty(count, np.int64)

    for i in range(count):
        move, under_way[i] = info[i], i
        move.careful, move.n_steps = uniform(stream) < careful_share, 0
        frequency[i] = tuning.CAREFUL_FREQUENCY if move.careful else 1.0
        longest = tuning.CAREFUL_STEP * min(step_size, 1.0) if move.careful else step_size
        time = min(duration * (1 + jitter * (2 * uniform(stream) - 1)), tuning.MAX_STEPS * longest)
        steps[i] = np.ceil(time / longest)
        step[i] = time / steps[i]
        move.energy = -log_density_of(current[i], continuous)
        for j in range(continuous):
            work[i, j], slope[i, j] = current[i, j] - mean[j], slope_of(current[i], continuous, j)
            momentum[i, j] = normal(stream)
            move.energy += momentum[i, j] ** 2 / 2
        luck[i] = uniform(stream)
    _transform(inverse, work, place, count)
    _transform(transpose, slope, force, count)
    # The force is the whitened gradient, less the part that the rotation supplies.
    for i in range(count):
        for j in range(continuous):
            force[i, j] += frequency[i] ** 2 * place[i, j]

    left = count
    while left:
        for slot in range(left):
            i = under_way[slot]
            for j in range(continuous):
                next_place[slot, j] = place[i, j]
                speed[slot, j] = (momentum[i, j] + step[i] / 2 * force[i, j]) / frequency[i]
            angle = step[i] * frequency[i]
            stepped[slot] = rotate(walls, next_place[slot], speed[slot], angle, scratch)
        _transform(factor, next_place, work, left)
        for slot in range(left):
            i = under_way[slot]
            copy(current[i], trial)
            for j in range(continuous):
                trial[j] = mean[j] + work[slot, j]
            stepped[slot] = stepped[slot] != 0 and refresh(density, trial, continuous) > -np.inf
            if stepped[slot]:
                copy(trial, current[i])
                for j in range(continuous):
                    slope[slot, j] = slope_of(trial, continuous, j)
        _transform(transpose, slope, work, left)
        slots, left = left, 0
        for slot in range(slots):
            i = under_way[slot]
            if stepped[slot]:
                error[i] = -log_density_of(current[i], continuous) - info[i].energy
                for j in range(continuous):
                    place[i, j] = next_place[slot, j]
                    force[i, j] = work[slot, j] + frequency[i] ** 2 * place[i, j]
                    momentum[i, j] = speed[slot, j] * frequency[i] + step[i] / 2 * force[i, j]
                    error[i] += momentum[i, j] ** 2 / 2
            else:
                # Turning back at a boundary of unknown shape keeps the move reversible.
                turned_back[i] += 1
                for j in range(continuous):
                    momentum[i, j] = -momentum[i, j]
            info[i].n_steps += 1
            if info[i].n_steps < steps[i] and error[i] < tuning.DIVERGENCE:
                under_way[left] = i
                left += 1

    # Leapfrog blows up against such a wall with no curvature to blame; the rotation stays exact.
    pressed = False
    for offset in offsets:
        pressed |= offset < -tuning.PRESSED
    for i in range(count):
        move, diverged = info[i], not error[i] < tuning.DIVERGENCE
        move.acceptance_rate = 0.0 if diverged else min(1.0, np.exp(-error[i]))
        if luck[i] < move.acceptance_rate:
            copy(current[i], states[i])
            move.energy += error[i]
        move.smoothness = move.acceptance_rate * (1 - turned_back[i] / steps[i])
        move.steepest = _steepest(factor, current[i]) if diverged else 0
        # A bold move that blows up is only a bad proposal; a careful one marks real curvature.
        move.diverging = diverged and move.careful and not pressed
