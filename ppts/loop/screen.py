"""Finds the draws under which some action is allowed."""

import numpy as np

from ppts.kernels.machine import Array
from ppts.loop.extremes import Forbidden, is_written_to_forbid
from ppts.loop.learner import Learner
from ppts.loop.offer import Offer
from ppts.model import CompiledModel
from ppts.samplers import Belief

TRIES = 200


def redraw(belief: Belief, offer: Offer, wanted: int = 1) -> Array:
    """Draw until ``wanted`` actions are allowed: a draw from the posterior given that they are."""
    for _ in range(TRIES):
        if offer.allows(point := belief.draw(), wanted):
            return point
    raise Forbidden.of(offer.model, wanted)


class Screen:
    """Refuses an offer with nothing allowed before a draw is spent on it.

    Attributes
    ----------
    needed : bool
        Whether the model is written to forbid actions. No other pays for the screen.
    """

    def __init__(self, model: CompiledModel) -> None:
        self.needed = is_written_to_forbid(model)
        self._points = model.valid_point[None]

    def check(self, learner: Learner, offer: Offer, situations: Array, wanted: int = 1) -> None:
        """Raise `Forbidden` if, for some flat row of context, no draw allows enough actions."""
        for situation in situations if self.needed else ():
            offer.situate(situation)
            # The last points tried will nearly always do, and new ones cost a copy of the belief.
            if not any(offer.allows(point, wanted) for point in self._points):
                self._points = learner.fork(np.random.default_rng(0)).draws(TRIES)
                if not any(offer.allows(point, wanted) for point in self._points):
                    raise Forbidden.of(offer.model, wanted)
