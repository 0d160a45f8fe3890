"""Says when moving levels one at a time is not enough, so that everything must move together.

A level moves given all else. That fails where another effect of its rows holds it in place, or
where a shared variable decides the action.
"""

import numpy as np

from ppts.samplers.multilevel.levels import leverage
from ppts.samplers.multilevel.state import State
from ppts.samplers.multilevel.sweeps import MEMORY


class Coupling:
    """Judges rows by the pilot.

    Attributes
    ----------
    lag : float
        The greatest squared shift of a level, in its deviations, that its own moves have missed.
    sticky : bool
        Whether such moves would leave the next decision leaning on the last.
    """

    def __init__(self, pilot: State) -> None:
        self._pilot = pilot
        self._lags: dict[tuple[int, int], float] = {}
        self.clear()

    def clear(self) -> None:
        """Start again, once everything has moved."""
        self._lags.clear()
        self.lag, self.sticky = 0.0, self._pilot.predictor.only_shared_choose

    def note(self, place: int, slope: float, curvature: float, shared: float) -> None:
        """Judge a row, whose curvature times the variance from shared variables is ``shared``."""
        pilot, predictor, curvature = self._pilot, self._pilot.predictor, abs(curvature)
        if len(pilot.plates) == 1 and not predictor.shared_choose:
            return
        variances = [leverage(plate, place) for plate in pilot.plates]
        self.sticky |= predictor.shared_choose and shared > MEMORY * curvature * sum(variances)
        for at, (slots, design, *_) in enumerate(pilot.plates):
            # The share of this row, and presumably of the level's others, that other levels take.
            taken = min(curvature * max(variances[:at] + variances[at + 1 :], default=0), 1)
            if not (variances[at] and taken):
                continue
            prior = float(np.vdot(design[place], design[place]))
            # With those summed out, the level's variance is this many times greater.
            wider = 1 / (1 - taken + taken * variances[at] / prior)
            held, left = 1 - 1 / wider, 1 - taken
            shift = ((slope * left) ** 2 + curvature * left) * variances[at] * wider
            key = at, slots[place]
            self._lags[key] = lag = self._lags.get(key, 0.0) + shift * held**2
            self.lag = max(self.lag, lag)
            self.sticky |= held > MEMORY and predictor.choosing[at]
