"""Refuses an offer with nothing allowed before a draw is spent on it."""

from collections.abc import Iterable

from ppts.kernels.machine import Array
from ppts.loop.extremes import Forbidden, is_written_to_forbid
from ppts.loop.learner import Learner
from ppts.loop.offer import Offer
from ppts.model import CompiledModel

TRIES = 200


class Screen:
    """Looks for a draw under which some action is allowed.

    Attributes
    ----------
    needed : bool
        Whether the model is written to forbid actions. No other pays for the screen.
    """

    def __init__(self, model: CompiledModel) -> None:
        self.needed = is_written_to_forbid(model)
        self._points = model.valid_point[None]

    def check(
        self, learner: Learner, offer: Offer, situations: Iterable[Array], wanted: int = 1
    ) -> None:
        """Raise `Forbidden` if, for some flat row of context, no draw allows enough actions."""
        for situated in map(offer.at, situations) if self.needed else ():
            # The last points tried will nearly always do, and new ones cost a copy of the belief.
            if not any(situated.allows(point, wanted) for point in self._points):
                self._points = learner.trials(TRIES)
                if not any(situated.allows(point, wanted) for point in self._points):
                    raise Forbidden.of(offer.model, wanted)
