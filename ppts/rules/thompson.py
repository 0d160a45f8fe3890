"""Thompson sampling: the best action under one posterior draw."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, final

import numpy as np

from ppts.decision import Decision
from ppts.kernels.machine import Array
from ppts.loop.draws import LazyDraw, Pieces
from ppts.loop.extremes import Forbidden
from ppts.loop.learner import Learner
from ppts.loop.offer import Offer
from ppts.loop.screen import TRIES
from ppts.loop.standings import chances_of_best, chances_of_top
from ppts.rules.base import Rule
from ppts.rules.turn import NO_ID, Request, Turn
from ppts.storage.base import Choice

PROPENSITY_DRAWS = 2000


@final
@dataclass(frozen=True)
class Thompson(Rule):
    """Choose each action with its chance of being best.

    One draw does that exactly, even among continuous actions, so no decision waits for `chances`.
    """

    def chances(self, turn: Turn) -> Array:
        return chances_of_best(turn.rewards())

    def _choose(self, request: Request) -> list[Choice]:
        learner, offer, contexts = request.learner, request.offer, request.contexts
        if len(contexts) == 1:
            return [_floored(request, 0, *decide(learner, offer, request.situations[0], *contexts))]
        choices: list[Choice] = []
        for points, source, first in learner.draw_many(len(contexts)):
            start = len(choices)
            situations = request.situations[start : start + len(points)]
            indices, rows = offer.best_each(points, situations, learner.rng)
            actions = offer.actions.actions(indices)
            for i, index in enumerate(indices.tolist()):
                point, context = points[i], contexts[start + i]
                if index < 0:
                    drawn = point, source, first + i
                    point, choice = decide(learner, offer, situations[i], context, drawn)
                else:
                    draw = LazyDraw(offer.model.draw, source, first + i)
                    choice = Decision(NO_ID, actions[i], index, context, draw), rows[i]
                choices.append(_floored(request, start + i, point, choice))
        return choices

    def _choose_top(self, request: Request) -> list[Choice]:
        choices, k = _rank(request), request.wanted
        if request.propensity:
            others = request.learner.panel(PROPENSITY_DRAWS - 1)
            statistic = partial(chances_of_top, k=k)
            shares, count = request.candidates(0).average(statistic, others, k, ranked=True)
            for decision, _ in choices:
                decision.propensity = _with_own(shares[decision.index], count, 1.0)
        return choices

    def _odds(self, request: Request, at: int) -> Array:
        points = request.once("points", lambda: request.learner.look(PROPENSITY_DRAWS))
        return _shares(request, at, points)[0]


def decide(
    learner: Learner, offer: Offer, situation: Array, context: dict[str, Any], drawn: Any = None
) -> tuple[Array, Choice]:
    """Return a draw, which may be given, and the best action under it.

    One that allows no action is replaced, which draws from the posterior given that some is.
    """
    for _ in range(TRIES):
        point, source, position = drawn or learner.draw(offer, situation)
        try:
            action, index, row = offer.best_in(situation, point, learner.rng)
        except Forbidden:
            drawn = None
            continue
        draw = LazyDraw(offer.model.draw, source, position)
        return point, (Decision(NO_ID, action, index, context, draw), row)
    raise Forbidden.of(offer.model)


def _rank(request: Request) -> list[Choice]:
    """Choose the best actions under one draw that allows enough of them."""
    learner, offer, [context] = request.learner, request.offer, request.contexts
    for _ in range(TRIES):
        point, source, position = learner.draw(offer, request.situations[0])
        with suppress(Forbidden):
            best = request.candidates(0).top(point, request.wanted, learner.rng)
            draw = LazyDraw(offer.model.draw, source, position)
            return [
                (Decision(NO_ID, action, index, dict(context), draw), row)
                for action, index, row, _ in best
            ]
    raise Forbidden.of(offer.model, request.wanted)


def _floored(request: Request, at: int, point: Array, choice: Choice) -> Choice:
    """Let the floor replace the best action by any that its draw allows; note the propensity."""
    if not (request.floor or request.propensity):
        return choice
    learner, floor, size = request.learner, request.floor, request.offer.table.size
    best, own = choice[0], floor + (1 - floor * size)
    if floor and learner.rng.random() < floor * size:
        other, row = request.choice(at, int(learner.rng.integers(size)))
        if other.index != best.index and learner.model.reward(point[None], 1, row) > -np.inf:
            other.draw, choice, own = best.draw, (other, row), floor
    if request.propensity:
        others = request.once("panel", lambda: learner.panel(PROPENSITY_DRAWS - 1))
        shares, count = request.once("shares", lambda: _shares(request, at, others), at)
        choice[0].propensity = _with_own(shares[choice[0].index], count, own)
    return choice


def _shares(request: Request, at: int, points: Array | Pieces) -> tuple[Array, int]:
    """Return each action's chance under the floor, and how many of the points counted."""
    statistic = partial(chances_of_best, floor=request.floor)
    return request.candidates(at).average(statistic, points, ranked=True)


def _with_own(share: Any, count: int, own: float) -> float:
    """Count the decision's own draw too, which keeps its action's chance above zero."""
    return min(float((share * count + own) / (count + 1)), 1.0)
