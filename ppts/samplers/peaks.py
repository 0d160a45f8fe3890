"""Follows the separate modes of a posterior, in case later rows favour one that is empty."""

import numpy as np
import scipy

from ppts.kernels.machine import Array
from ppts.samplers.frame import Frame
from ppts.samplers.states import Layout, Target

_SCOUTS = 3
_MOST = 4
# Steps of a scout, and of a climb to confirm it: two points on one curved ridge look apart.
_SHORT, _LONG = 40, 400
# A peak matters within this much of the highest, in log density: their widths may differ.
_CLOSE = 7.0
_GAIN = 1.5
_BARRIER = 3.0


class Peaks:
    """Peaks that an optimiser found, from prior draws and from rows that fit badly.

    Attributes
    ----------
    states : array
        No state, or one at each of several peaks. The owner keeps their densities up to date.
    """

    def __init__(self, layout: Layout, starts: Array) -> None:
        self._layout, self._starts = layout, starts[:, : layout.size].copy()
        self.states = starts[:0].copy()
        self._least_heights = np.empty(0)

    def search(
        self,
        target: Target,
        misfits: Target | None,
        states: Array,
        frame: Frame,
        rng: np.random.Generator,
    ) -> None:
        """Look for peaks apart from the states; ``misfits`` is the posterior of a few odd rows."""
        home = states[self._layout.logps(states).argmax()]
        starts = self._scouts(home, rng)
        if misfits:
            starts[-1] = self._climb(misfits, home, frame)
        found = [self._climb(target, start, frame) for start in starts]
        apart = [peak for peak in found if self._is_apart(target, peak, home)]
        if apart or len(self.states):
            self.states = np.vstack([self.states, home, *apart])
            self.climb(target, frame)

    def climb(self, target: Target, frame: Frame) -> None:
        """Move each peak to where the rows now put it, and keep the highest that are apart."""
        found = np.array([self._climb(target, peak, frame, _LONG) for peak in self.states])
        kept: list[Array] = []
        for peak in found[np.argsort(-self._layout.logps(found))]:
            if len(kept) < _MOST and all(self._is_apart(target, peak, other) for other in kept):
                kept.append(peak)
        self.states = np.array(kept) if len(kept) > 1 else self.states[:0]
        self._least_heights = self._heights() if len(self.states) else np.empty(0)

    @property
    def contenders(self) -> Array:
        """The raw points of the peaks."""
        return self.states[:, : self._layout.size].copy()

    def is_outdated(self) -> bool:
        """Whether rows have brought a peak nearer to the highest, and near enough to matter."""
        if not len(self.states):
            return False
        heights = self._heights()
        self._least_heights = np.fmin(self._least_heights, heights)
        # The highest peak stands at zero, so one that has overtaken it shows by the other's fall.
        return bool((heights > np.maximum(self._least_heights + _GAIN, -_CLOSE)).any())

    def _heights(self) -> Array:
        logps = np.fmax(self._layout.logps(self.states), -1e300)
        return logps - logps.max()

    def _scouts(self, home: Array, rng: np.random.Generator) -> list[Array]:
        """Choose starts far from the states and from each other."""
        starts = self._starts[rng.permutation(len(self._starts))[:16]]
        scale = self._starts.std(axis=0)
        scale[scale == 0] = 1
        taken = [home[: self._layout.size]]
        while len(taken) <= _SCOUTS:
            gaps = (starts[:, None] - np.array(taken)) / scale
            taken.append(starts[(gaps**2).sum(axis=2).min(axis=1).argmax()])
        return taken[1:]

    def _climb(self, target: Target, start: Array, frame: Frame, steps: int = _SHORT) -> Array:
        layout, raw = self._layout, start[None].copy()

        def state_at(place: Array) -> Array:
            raw[0, : layout.moving] = frame.mean + frame.factor @ place
            return layout.at(target, raw)[0]

        def descent(place: Array) -> tuple[float, Array]:
            state = state_at(place)
            return -float(layout.logps(state)), -layout.gradients(state) @ frame.factor

        with np.errstate(all="ignore"):
            place = frame.whiten(start[: layout.moving])
            options = {"maxfun": steps, "gtol": 12 / steps, "ftol": 0}
            best = scipy.optimize.minimize(
                descent, place, jac=True, method="L-BFGS-B", options=options
            )
            return state_at(best.x)

    def _is_apart(self, target: Target, peak: Array, other: Array) -> bool:
        """Whether the density dips on the way from a peak to another state."""
        layout = self._layout
        path = np.tile(peak, (9, 1))
        path[:, : layout.moving] = np.linspace(peak[: layout.moving], other[: layout.moving], 9)
        path[-1] = other
        heights = layout.logps(layout.at(target, path))
        return bool(heights.min() < min(heights[0], heights[-1]) - _BARRIER)
