"""Finds the separate modes of a posterior by optimisation, in case later rows favour one."""

import numpy as np
import scipy

from ppts.kernels.machine import Array
from ppts.samplers.smc import tuning
from ppts.samplers.smc.preconditioner import Preconditioner
from ppts.samplers.smc.state import States
from ppts.samplers.smc.target import Density


class Modes:
    """Modes that an optimiser found, from some starting positions and from rows that fit badly.

    Attributes
    ----------
    states : States
        None, or one at each of several modes. The owner keeps their densities up to date.
    """

    def __init__(self, density: Density, starts: Array) -> None:
        self._density, self._starts = density, starts
        self.states = States.blank(0, density.size, density.continuous)
        self._least_heights = np.empty(0)

    def search(
        self,
        misfits: Density | None,
        states: States,
        preconditioner: Preconditioner,
        rng: np.random.Generator,
    ) -> None:
        """Look for modes apart from the states; ``misfits`` is the posterior of a few odd rows."""
        home = states[states.log_density.argmax()]
        starts = self._far_starts(home.position, rng)
        if misfits:
            starts[-1] = _climb(misfits, home.position, preconditioner).position
        found = [_climb(self._density, start, preconditioner) for start in starts]
        apart = [mode for mode in found if self._is_apart(mode, home)]
        if apart or len(self.states):
            self.states = States.join([self.states, home, *apart])
            self.climb(preconditioner)

    def climb(self, preconditioner: Preconditioner) -> None:
        """Move each mode to where the rows now put it, and keep the highest that are apart."""
        found = States.join(
            _climb(self._density, start, preconditioner, tuning.LONG_CLIMB)
            for start in self.states.position
        )
        kept: list[States] = []
        for mode in found[np.argsort(-found.log_density)]:
            if len(kept) < tuning.MAX_MODES and all(self._is_apart(mode, other) for other in kept):
                kept.append(mode)
        self.states = States.join(kept) if len(kept) > 1 else self.states[:0]
        self._least_heights = self._heights() if len(self.states) else np.empty(0)

    def have_risen(self) -> bool:
        """Whether rows have brought a mode nearer to the highest, and near enough to matter."""
        if not len(self.states):
            return False
        heights = self._heights()
        self._least_heights = np.fmin(self._least_heights, heights)
        # The highest mode stands at zero, so one that has overtaken it shows by the other's fall.
        bar = np.maximum(self._least_heights + tuning.MODE_GAIN, -tuning.MODE_REACH)
        return bool((heights > bar).any())

    def _heights(self) -> Array:
        logps = np.fmax(self.states.log_density, -1e300)
        return logps - logps.max()

    def _far_starts(self, home: Array, rng: np.random.Generator) -> list[Array]:
        """Choose starts far from a position and from each other."""
        starts = self._starts[rng.permutation(len(self._starts))[: tuning.CLIMB_CANDIDATES]]
        scale = self._starts.std(axis=0)
        scale[scale == 0] = 1
        taken = [home]
        while len(taken) <= tuning.CLIMBS:
            gaps = (starts[:, None] - np.array(taken)) / scale
            taken.append(starts[(gaps**2).sum(axis=2).min(axis=1).argmax()])
        return taken[1:]

    def _is_apart(self, mode: States, other: States) -> bool:
        """Whether the density dips on the way from a mode to another state."""
        ends = mode.continuous_position, other.continuous_position
        path = np.tile(mode.position, (tuning.PATH_POINTS, 1))
        path[:, : mode.continuous] = np.linspace(*ends, tuning.PATH_POINTS)
        path[-1] = other.position
        heights = self._density.at(path).log_density
        return bool(heights.min() < min(heights[0], heights[-1]) - tuning.BARRIER)


def _climb(
    density: Density, start: Array, preconditioner: Preconditioner, steps: int = tuning.SHORT_CLIMB
) -> States:
    """Run L-BFGS from a position, in the preconditioner's coordinates."""
    states, gaussian = density.at(start[None]), preconditioner.gaussian
    state = states[0]

    def descent(place: Array) -> tuple[float, Array]:
        state.continuous_position[:] = gaussian.points(place)
        density.refresh(states)
        return -float(state.log_density), gaussian.slopes(-state.gradient)

    with np.errstate(all="ignore"):
        place = preconditioner.places(start[: density.continuous])
        options = {"maxfun": steps, "gtol": tuning.CLIMB_TOLERANCE / steps, "ftol": 0}
        best = scipy.optimize.minimize(descent, place, jac=True, method="L-BFGS-B", options=options)
        descent(best.x)
    return state
