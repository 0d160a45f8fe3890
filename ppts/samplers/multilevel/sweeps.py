"""The moves of a multilevel chain, and their tuning."""

import math

import numpy as np

from ppts.kernels.machine import Array
from ppts.model.predictor import Predictor
from ppts.samplers.multilevel.leapfrog import Trajectory
from ppts.samplers.multilevel.levels import split_hmc
from ppts.samplers.multilevel.pilot import Pilot
from ppts.samplers.multilevel.state import State
from ppts.samplers.multilevel.transport import Transport

# A quarter turn takes a Gaussian's draw to an independent one.
_QUARTER_TURN = np.pi / 2
_SHARED_ACCEPTANCE, _LEVEL_ACCEPTANCE = 0.8, 0.85
_MAX_STEPS = 64
# Careful moves take short steps: they get out of tight corners, and their divergences are real.
_CAREFUL_SHARE, _CAREFUL_STEP = 0.1, 0.3
_DIVERGENCE, _DIVERGENCE_RATE, _STUCK = 1000.0, 0.03, 0.98
# The correlation with the last draw that the next may keep, and the most that a sweep counts for.
MEMORY, _SLOWEST = 0.3, 0.95


class Sweeper:
    """Moves levels given the shared variables, and those by HMC with the levels transported.

    Attributes
    ----------
    sweeps : int
        How many make the shared variables forget where they were.
    correlations : array
        Of each shared coordinate from one sweep to the next.
    acceptance, divergence_rate : float
        Over recent moves of the shared variables.
    divergences, gradients : int
        Since their owner last cleared them.
    """

    def __init__(self, plates: int, shared: int) -> None:
        self.step, self.sweeps, self._age = 0.8, 2 if shared else 1, 0
        self._level_steps = [1.0] * plates
        self.acceptance, self.divergence_rate = _SHARED_ACCEPTANCE, 0.0
        self.divergences = self.gradients = 0
        self._moments, self._last = np.zeros((3, shared)), np.zeros(shared)
        self.correlations = np.zeros(shared)

    def move_levels(self, state: State, at: int, rng: np.random.Generator, care: int = 1) -> None:
        """Move every level of a plate, in ``care`` times the usual steps."""
        count, wanted = state.groups.levels[at].count, self._level_steps[at]
        steps = care * int(wanted + rng.random())
        moved = _move(state, at, state.groups.every, 0, count, steps, rng)
        self.gradients += steps
        if care == 1:
            change = math.exp((_LEVEL_ACCEPTANCE - moved / count) * min(1, count / 50))
            self._level_steps[at] = min(max(wanted * change, 1.0), _MAX_STEPS / 4)

    def move_level(
        self, state: State, at: int, slot: int, moves: int, rng: np.random.Generator
    ) -> None:
        """Move one level several times."""
        rows = state.groups.levels[at].rows_of(slot)
        for _ in range(moves):
            _move(state, at, rows, slot, 1, 1 + math.ceil(self._level_steps[at]), rng)

    def sweep(self, state: State, pilot: Pilot, rng: np.random.Generator) -> None:
        """Move everything once."""
        for at in range(len(state.offsets)):
            self.move_levels(state, at, rng, care=3 if rng.random() < _CAREFUL_SHARE else 1)
        if pilot.size:
            self._measure(self._move_shared(state, pilot, rng), pilot)

    def restart(self, state: State, pilot: Pilot, rng: np.random.Generator) -> None:
        """Put a state at a draw of the pilot's Gaussians, and tune as from the start."""
        self._age, self._last = 0, pilot.position[: len(self._last)]
        state.move_to(pilot.state.shared, pilot.state.tracked)
        if pilot.size:
            transport = Transport(state, pilot.state)
            step = pilot.factor.times(rng.standard_normal(pilot.size))
            visit = transport(transport.start.position + step)
            # Up a wall that the Gaussian does not know of, the mode is the better start.
            if visit.logp > transport.start.logp - 5 - len(step):
                state.move_to(visit.shared, visit.offsets)
        largest = len(state.offsets) - 1
        redraw(state, largest, state.groups.every, 0, state.groups.levels[-1].count, rng)
        for _ in range(3):
            self.move_levels(state, largest, rng, care=2)

    def review(self) -> None:
        """Set the number of sweeps from the correlations. Done often, it would favour the bulk."""
        memory = min(max(self.correlations.max(initial=0), 0.01), _SLOWEST)
        self.sweeps = math.ceil(math.log(MEMORY) / math.log(memory))

    def trouble(self, predictor: Predictor) -> str | None:
        """Return a warning, if the moves give cause for one."""
        names = predictor.shared.names
        if self.divergence_rate > _DIVERGENCE_RATE:
            names = np.delete(names, predictor.coefficients[0]).tolist() or names
            problem = f"{self.divergence_rate:.0%} of the sampler's careful moves were divergences"
        elif self._age > 100 and self.correlations.max(initial=0) > _STUCK:
            names, problem = [names[self.correlations.argmax()]], "The sampler hardly moves"
        else:
            return None
        return (
            f"{problem}, so part of the posterior may be missed. Give "
            f"{', '.join(map(repr, dict.fromkeys(names)))} tighter priors, or compare with "
            "sampler='pymc'."
        )

    def _move_shared(self, state: State, pilot: Pilot, rng: np.random.Generator) -> Array:
        """Make one HMC move, and return the position after it."""
        careful = rng.random() < _CAREFUL_SHARE
        step = self.step * rng.uniform(0.8, 1.2) * (_CAREFUL_STEP if careful else 1)
        duration = _QUARTER_TURN * rng.uniform(0.8, 1.5)
        steps = min(max(round(duration / step), 1), _MAX_STEPS)
        momentum = rng.standard_normal(pilot.size)
        trajectory = Trajectory(Transport(state, pilot.state), pilot, momentum)
        start, position = trajectory.energy, trajectory.visit.position
        for _ in range(steps):
            trajectory.step(step)
            self.gradients += 1
            if diverged := not -np.inf < (error := trajectory.energy - start) < _DIVERGENCE:
                break
        acceptance = 0.0 if diverged else math.exp(min(-error, 0))
        if rng.random() < acceptance:
            state.move_to(trajectory.visit.shared, trajectory.visit.offsets)
            position = trajectory.visit.position
        self._age += 1
        self.acceptance += 0.05 * (acceptance - self.acceptance)
        if careful:
            self.divergences += diverged
            self.divergence_rate += 0.01 * (diverged - self.divergence_rate)
        else:
            gain = max(1.5 * self._age**-0.75, 0.01)
            self.step = min(self.step * math.exp(gain * (acceptance - _SHARED_ACCEPTANCE)), 1.2)
        return position

    def _measure(self, position: Array, pilot: Pilot) -> None:
        """Track each coordinate's correlation by its squared jumps, in the pilot's deviations."""
        head = slice(len(self._last))
        widths = pilot.factor.diagonal[head] + np.linalg.norm(pilot.factor.columns[head], axis=1)
        place, jump = (
            (position - pilot.position)[head] / widths,
            (position[head] - self._last) / widths,
        )
        self._last = position[head]
        gain = max(1 / (self._age + 1), 0.01)
        self._moments += gain * (np.array([place, place**2, jump**2]) - self._moments)
        mean, square, jumps = self._moments
        self.correlations = 1 - jumps / np.maximum(2 * (square - mean**2), 1e-300)
        if self._age >= 16 and self._age.bit_count() == 1:
            self.review()


def redraw(
    state: State, at: int, rows: Array, first: int, count: int, rng: np.random.Generator
) -> None:
    """Put levels at fresh draws of their Gaussians, as a start for moves."""
    _move(state, at, rows, first, count, 0, rng)


def _move(
    state: State, at: int, rows: Array, first: int, count: int, steps: int, rng: np.random.Generator
) -> int:
    plate = state.plates[at]
    state.note(at, first, count)
    noise = rng.standard_normal((count, plate[1].shape[1])), rng.standard_exponential(count)
    held = state.terms, state.groups.anchors
    angle = _QUARTER_TURN / max(steps, 1)
    return split_hmc(state.likelihood(), plate, rows, first, *held, *noise, steps, angle)
