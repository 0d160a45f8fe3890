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


class Trajectory(NamedTuple):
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
        self.divergences += sum(info["diverging"].tolist())
        self.acceptance += sum(info["acceptance_rate"].tolist())
        self.gradients += sum(info["n_steps"].tolist())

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
    trajectory: Trajectory,
    states: States,
    info: Array,
    stream: Any,
) -> None:
    """Give each state one Metropolis-corrected trajectory, in place, and fill in its `INFO`."""
    _split_hmc(density.packed, preconditioner.packed, states.data, info, stream, *trajectory)


@inner
def _force(
    transpose: Array, state: Array, place: Array, stiffness: float, out: Array, work: Array
) -> None:
    """Compute the whitened gradient, less the part that the rotation supplies."""
    continuous = len(place)
    for j in range(continuous):
        work[j] = slope_of(state, continuous, j)
    multiply(transpose, work, out)
    for j in range(continuous):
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
    mean, factor, transpose, inverse, normals, offsets, overlaps = preconditioner
    continuous, width = len(mean), states.shape[1]
    vectors, pair = np.empty((6, continuous)), np.empty((2, width))
    place, momentum, force = vectors[0], vectors[1], vectors[2]
    next_place, speed, work = vectors[3], vectors[4], vectors[5]
    current, trial = pair[0], pair[1]
    scratch = np.empty((2, len(offsets)))
    # Leapfrog blows up against such a wall with no curvature to blame; the rotation stays exact.
    pressed = False
    for offset in offsets:
        pressed |= offset < -tuning.PRESSED
    for i in range(len(states)):
        copy(states[i], current)
        copy(current, trial)
        careful = uniform(stream) < careful_share
        frequency = tuning.CAREFUL_FREQUENCY if careful else 1.0
        longest = tuning.CAREFUL_STEP * min(step_size, 1.0) if careful else step_size
        time = min(duration * (1 + jitter * (2 * uniform(stream) - 1)), tuning.MAX_STEPS * longest)
        steps = int(np.ceil(time / longest))
        step = time / steps
        energy = -log_density_of(current, continuous)
        for j in range(continuous):
            work[j] = current[j] - mean[j]
            momentum[j] = normal(stream)
            energy += momentum[j] ** 2 / 2
        multiply(inverse, work, place)
        _force(transpose, current, place, frequency**2, force, work)
        error, taken, turned_back = 0.0, 0, 0
        while taken < steps and error < tuning.DIVERGENCE:
            taken += 1
            for j in range(continuous):
                next_place[j] = place[j]
                speed[j] = (momentum[j] + step / 2 * force[j]) / frequency
            logp = -np.inf
            if rotate((normals, offsets, overlaps), next_place, speed, step * frequency, scratch):
                multiply(factor, next_place, work)
                for j in range(continuous):
                    trial[j] = mean[j] + work[j]
                logp = refresh(density, trial, continuous)
            if logp == -np.inf:
                # Turning back at a boundary of unknown shape keeps the move reversible.
                turned_back += 1
                for j in range(continuous):
                    momentum[j] = -momentum[j]
                continue
            copy(trial, current)
            copy(next_place, place)
            _force(transpose, current, place, frequency**2, force, work)
            error = -logp - energy
            for j in range(continuous):
                momentum[j] = speed[j] * frequency + step / 2 * force[j]
                error += momentum[j] ** 2 / 2
        diverged = not error < tuning.DIVERGENCE
        acceptance = 0.0 if diverged else min(1.0, np.exp(-error))
        if uniform(stream) < acceptance:
            copy(current, states[i])
            energy += error
        move = info[i]
        move.acceptance_rate, move.energy, move.n_steps = acceptance, energy, taken
        move.smoothness = acceptance * (1 - turned_back / steps)
        move.steepest = _steepest(factor, current) if diverged else 0
        # A bold move that blows up is only a bad proposal; a careful one marks real curvature.
        move.careful, move.diverging = careful, diverged and careful and not pressed
