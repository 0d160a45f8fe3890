"""From a belief and an offer to actions: the rule, the floor and the propensities."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ppts.kernels.machine import Array
from ppts.loop.extremes import Forbidden
from ppts.loop.learner import Learner
from ppts.loop.offer import Offer
from ppts.loop.rules import RULES, chances_of_best
from ppts.loop.screen import redraw

PROPENSITY_DRAWS = 2000
_RULE_DRAWS = 256


class Choice(NamedTuple):
    """An action, its index and flat row, the point behind it, and the chance that it had."""

    action: dict[str, Any]
    position: int | None
    row: Array
    point: Array | None
    propensity: float | None = None


@dataclass(frozen=True)
class Chooser:
    """A rule, mixed with uniform play so that each allowed action has a chance of ``floor``."""

    rule: str = "thompson"
    floor: float = 0.0

    def __post_init__(self) -> None:
        if self.rule not in ("thompson", *RULES):
            raise ValueError(f"rule={self.rule!r} is unknown. Choose from {['thompson', *RULES]}.")
        if not 0 <= self.floor <= 1:
            raise ValueError(f"floor must be a chance from 0 to 1, not {self.floor!r}.")

    def check(self, offer: Offer, propensity: bool = False) -> None:
        """Refuse what this offer cannot give."""
        size = offer.actions.size
        if size is None and (self.floor or propensity):
            raise ValueError(
                "A floor and propensities need finitely many actions. List the choices instead of "
                "giving an Interval or a Budget."
            )
        if self.floor * (size or 0) > 1 + 1e-12:
            raise ValueError(
                f"floor={self.floor} is too high for {size} actions: the most is 1/{size}."
            )

    def choose(
        self, learner: Learner, offer: Offer, situations: Array, number: int, propensity: bool
    ) -> Iterable[Sequence[Any]]:
        """Choose independently for each flat row of context, from decision ``number`` on.

        Returns one sequence for each field of `Choice`.
        """
        if self.rule != "thompson":
            return zip(*self._by_rule(learner, offer, situations, number, propensity), strict=True)
        belief = learner.belief
        # A copy, as a point may be replaced.
        points = np.array(
            [belief.draw()] if len(situations) == 1 else belief.draws(len(situations))
        )
        choices = offer.best_each(points, situations, learner.rng, lambda: redraw(belief, offer))
        if not (self.floor or propensity):
            return *choices, list(points), [None] * len(points)
        each = map(Choice, *choices, points)
        return zip(*self._adjusted(learner, offer, situations, each, propensity), strict=True)

    def chances(self, learner: Learner, offer: Offer, situations: Array, number: int) -> Array:
        """Return each action's chance of being chosen next, for each flat row of context."""
        thompson = self.rule == "thompson"
        points = learner.view.draws(PROPENSITY_DRAWS if thompson else _RULE_DRAWS)
        shares = np.empty((len(situations), offer.table.size))
        for share, situation in zip(shares, situations, strict=True):
            offer.situate(situation)
            share[:] = (
                self._sampled(offer, points)[0] if thompson else self._ruled(offer, points, number)
            )
        return shares

    def _adjusted(
        self,
        learner: Learner,
        offer: Offer,
        situations: Array,
        choices: Iterator[Choice],
        propensity: bool,
    ) -> Iterator[Choice]:
        others = learner.panel(PROPENSITY_DRAWS - 1) if propensity else None
        size, last = offer.table.size, None
        for situation, choice in zip(situations, choices, strict=True):
            if last != situation.tobytes():
                last = situation.tobytes()
                offer.situate(situation)
                if others is not None:
                    shares, count = self._sampled(offer, others)
            own = self.floor + (1 - self.floor * size)
            if self.floor and learner.rng.random() < self.floor * size:
                index = int(learner.rng.integers(size))
                point: Any = choice.point
                row = offer.row(index)
                if index != choice.position and offer.model.reward(point[None], 1, row) > -np.inf:
                    choice, own = Choice(offer.actions.action(index), index, row, point), self.floor
            if others is not None:
                # Counting the decision's own draw keeps its action's chance above zero.
                share = (shares[choice.position] * count + own) / (count + 1)
                choice = choice._replace(propensity=min(float(share), 1.0))
            yield choice

    def _by_rule(
        self, learner: Learner, offer: Offer, situations: Array, number: int, propensity: bool
    ) -> Iterator[Choice]:
        grid, points = offer.grid, learner.belief.cloud(_RULE_DRAWS)
        for position, situation in enumerate(situations, number):
            grid.situate(situation)
            totals = (chances := self._ruled(grid, points, position)).cumsum()
            index = int(totals.searchsorted(totals[-1] * learner.rng.random(), "right"))
            yield Choice(
                grid.actions.action(index),
                index if grid is offer else None,
                grid.row(index),
                None,
                float(chances[index]) if propensity else None,
            )

    def _sampled(self, offer: Offer, points: Array) -> tuple[Array, int]:
        """Return each action's chance under Thompson sampling, and how many points counted."""
        return offer.average(partial(chances_of_best, floor=self.floor), points, ranked=True)

    def _ruled(self, offer: Offer, points: Array, number: int) -> Array:
        """Return each action's chance, under another rule, in the decision after ``number``."""
        if not len(rewards := offer.checked_rewards(points)):
            raise Forbidden.of(offer.model)
        shares = RULES[self.rule](rewards, number + 1)
        if not self.floor:
            return shares
        floors = self.floor * (rewards > -np.inf).mean(axis=0)
        return floors + (1 - floors.sum()) * shares
