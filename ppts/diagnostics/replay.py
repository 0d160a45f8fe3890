"""Goes through a history again, to see what was believed before each outcome came."""

from collections.abc import Iterator

import numpy as np

from ppts.diagnostics.ranks import rank
from ppts.kernels.machine import Array
from ppts.loop.history import History
from ppts.loop.learner import Learner
from ppts.loop.offer import Offer
from ppts.loop.standings import chances_of_best
from ppts.model import CompiledModel
from ppts.storage.base import Edit

# Outcomes that are placed, and predictions for each; fewer where each costs a call of its own, or
# a point of more than a few parameters.
_PLAIN, _GENERAL, _FEW = (1000, 39), (300, 9), 1000
_STAGES, _STAGE_DRAWS, _MAX_ACTIONS = 30, 300, 200


class Replay:
    """What a belief like an agent's held along its history.

    Parameters
    ----------
    learner : Learner
    start : int
        The number of rows that are taken as known from the beginning.
    rng : Generator
    offer : Offer, optional
        Actions whose chance of being best to follow.

    Attributes
    ----------
    told : array
        The position after ``start``, from 1, of each row whose outcomes are placed.
    pit : dict of array
        For each outcome column, where those fell in their predictive distribution. Under a right
        model they are independent and uniform, however the actions were chosen.
    stages, chances : array
        Positions again, and each action's chance of being best just before them.
    skipped : str
        Why there is no ``pit``, if there is none.
    """

    def __init__(
        self, learner: Learner, start: int, rng: np.random.Generator, offer: Offer | None = None
    ) -> None:
        model, rows = learner.model, learner.history.rows[start:]
        self.skipped = _obstacle(learner, len(rows))
        cheap = not self.skipped and model.plain_outcome and model.space.size <= _FEW
        most, count = _PLAIN if cheap else _GENERAL
        self.told = _evenly(len(rows), 0 if self.skipped else most)
        followed = (
            offer and (offer.actions.size or np.inf) <= _MAX_ACTIONS and learner.sampler.incremental
        )
        self.stages = _evenly(len(rows), _STAGES if followed else 0)
        predictions, chances = [], []
        placed, staged = set(self.told.tolist()), set(self.stages.tolist())
        for told, twin in _learners(learner, start, sorted(placed | staged), rng):
            if told in placed:
                predictions.append(_predict(model, twin.cloud(count), rows[told - 1], rng))
            if offer and told in staged:
                points = twin.cloud(_STAGE_DRAWS)
                chances.append(offer.average(chances_of_best, points, ranked=True)[0])
        self.chances = np.array(chances)
        self.pit = _place(model, rows[self.told - 1], np.array(predictions), rng) if placed else {}


def _obstacle(learner: Learner, rows: int) -> str:
    if not rows:
        return "there is no outcome yet"
    if not learner.sampler.incremental:
        return "it would take a pm.sample run for each outcome"
    try:
        learner.model.check_can_simulate()
    except ValueError as error:
        # Its first sentence is the cause; the mend is for simulate.
        cause = str(error).partition(". Give")[0]
        return cause[0].lower() + cause[1:]
    return ""


def _evenly(last: int, count: int) -> Array:
    return np.linspace(1, last, min(count, last)).round().astype(int)


def _learners(
    learner: Learner, start: int, stops: list[int], rng: np.random.Generator
) -> Iterator[tuple[int, Learner]]:
    """Yield each position with a learner that has seen the rows before it."""
    model, rows, seeds = learner.model, learner.history.rows, rng.integers(2**63, size=(2, 2))
    twin = Learner(model, learner.sampler, learner.memory, History(model.rows), seeds)
    for told in stops:
        if len(new := rows[twin.history.size : start + told - 1]):
            twin.follow(Edit(new))
        yield told, twin


def _predict(model: CompiledModel, points: Array, row: Array, rng: np.random.Generator) -> Array:
    """Draw the outcome cells of a row once at each point."""
    if model.plain_outcome:
        return model.plain_outcome.at_each(points, row, rng)[:, None]
    rows = row[None].repeat(len(points), axis=0)
    for position, point in enumerate(points):
        model.simulate(point, rows[position : position + 1], rng)
    return np.hstack([rows[:, column.cells] for column in model.rows.names["outcome"].values()])


def _place(
    model: CompiledModel, rows: Array, predictions: Array, rng: np.random.Generator
) -> dict[str, Array]:
    pit, each, offset = {}, np.arange(len(rows)), 0
    for name, column in model.rows.names["outcome"].items():
        seen = rows[:, column.cells]
        # The entries of a vector depend on each other, so each row gives only one.
        cell = rng.integers(seen.shape[1], size=len(rows))
        ranks = rank(seen[each, cell], predictions[each, :, offset + cell].T, rng)
        pit[name] = np.where(np.isnan(seen[each, cell]), np.nan, ranks)
        offset += seen.shape[1]
    return pit
