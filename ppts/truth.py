"""Truths to simulate under, drawn from an agent's model without its sampler."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ppts.actions import ActionSet
from ppts.agent import Agent
from ppts.kernels.machine import Array
from ppts.loop.intake import Intake
from ppts.loop.offer import Offer
from ppts.model.outcomes import needs_of
from ppts.samplers.exact import Exact
from ppts.samplers.reference import points_of, sample

_THINNING = 10
_MAX_ROWS = 20_000


class Truth:
    """One value of the free variables, as a world for experiments.

    Attributes
    ----------
    draw : mapping
        Free variable to its value.
    """

    def __init__(self, intake: Intake, point: Array) -> None:
        self._intake, self._model, self.point = intake, intake.model, point
        self.draw = self._model.draw(point)
        self._offer: Offer | None = None
        self._ties = np.random.default_rng(0)

    def expected(self, action: Mapping[str, Any], context: Any, round: int = 0) -> float:
        """Return the expected reward of an action."""
        row = self._intake.action_row(action, context)
        value = float(self._model.reward(self.point[None], 1, row)[0, 0])
        if value != value:
            self._model.explain(self._model.reward_name, self.point, row[None])
        return value

    def outcome(
        self, rng: np.random.Generator, action: Mapping[str, Any], context: Any, round: int = 0
    ) -> Any:
        """Draw the outcome of an action: a value, or a mapping if the model has several."""
        rows = self._intake.action_row(action, context)[None]
        if self._model.plain_outcome:
            drawn = self._model.plain_outcome(self.point, rows[0], rng)
            if drawn != drawn:
                raise self._no_outcome(rows)
            return drawn
        self._model.simulate(self.point, rows, rng)
        if np.isnan(rows).any():
            raise self._no_outcome(rows)
        outcomes = {
            name: column.decode(rows)[0]
            for name, column in self._model.rows.names["outcome"].items()
        }
        return outcomes if len(outcomes) > 1 else outcomes.popitem()[1]

    def best(self, context: Any, actions: ActionSet, round: int = 0) -> float:
        """Return the best expected reward on offer."""
        if self._offer is None or self._offer.actions is not actions:
            self._offer = Offer(self._model, actions, self._intake.base)
        offer = self._offer.at(self._intake.situation(context)[0])
        return float(offer.best(self.point, self._ties)[3])

    def _no_outcome(self, rows: Array) -> ValueError:
        model = self._model
        model.rows.ranges.check_at(self.point, rows)
        for term in model.graph.terms:
            for text, condition in needs_of(model.graph, term):
                if not model.interpret(condition, self.point, rows):
                    given = model.rows.show(rows[0], model.graph.columns_read(condition))
                    return ValueError(
                        f"Under this run's truth, {term.name!r} has no distribution at {given}: "
                        f"it needs {text}. Keep that parameter valid for every context, with a "
                        "link such as exp, or give simulate an environment."
                    )
        return ValueError(f"An outcome drawn under this run's truth is NaN: {dict(self.draw)}.")


def draw_truths(agent: Agent, count: int, rng: np.random.Generator) -> list[Truth]:
    """Draw truths from the agent's prior and history.

    They are forward draws where those follow the prior and there are no rows. Otherwise they come
    from the closed form, if the agent does not use it itself, or from a thinned `pm.sample` run.
    One under which an action on offer has no outcome, such as a negative rate, is drawn again.
    """
    model = agent.model
    model.check_can_simulate()
    playable, tried = _playable(agent), 0
    points: list[Array] = []
    while len(points) < count:
        if tried > 1000 + 100 * len(points):
            raise ValueError(
                "Nearly every truth gives some action an invalid likelihood, such as a negative "
                "rate. Offer fewer actions, or keep the parameter valid with a link such as exp."
            )
        drawn = _draw_points(agent, max(count, 200) if tried else count, rng)
        points += filter(playable, drawn)
        tried += len(drawn)
    # Made before the model is sent to workers, so that each compiles it once.
    _ = model.plain_outcome or model.simulators
    return [Truth(agent._intake, np.ascontiguousarray(point)) for point in points[:count]]


def _draw_points(agent: Agent, count: int, rng: np.random.Generator) -> Array:
    model, rows = agent.model, agent._learner.rows
    if not len(rows) and model.space.forward_is_exact and model.space.can_draw_forward:
        return np.array([model.space.forward(rng)[0] for _ in range(count)])
    if model.closed_form and not agent.sampler.closed_form:
        belief = Exact().start(model, rng)
        belief.update(rows)
        return belief.draws(count)
    trace = sample(model, rows, rng, max(500, count * _THINNING // 4), 4, 1000)
    points = points_of(model, trace).reshape(-1, model.space.size)
    return rng.permutation(points[:: len(points) // count])[:count]


def _playable(agent: Agent) -> Callable[[Array], bool]:
    """Return a test that a point gives each action an outcome, in each context that is known."""
    model, (rows, unknown) = agent.model, _foreseen_rows(agent)
    valid = model.playable(frozenset(unknown))
    columns = model.rows.unpack(rows)
    return lambda point: (
        not model.rows.ranges.breaks(point, rows, unknown)
        and bool(valid(*model.space.split(point), *columns)[0])
    )


def _foreseen_rows(agent: Agent) -> tuple[Array, set[str]]:
    """Cross the actions with the contexts that are known, and name the columns that are not."""
    layout, history = agent.model.rows, agent._learner.history.rows
    rows, unknown = agent._offer().grid.table.rows(), set(layout.names["outcome"])
    for name, column in layout.names["context"].items():
        if column.labels or (column.integer and not column.shape and column.high < _MAX_ROWS):
            values = np.arange(len(column.labels or ()) or column.high + 1)[:, None]
        elif len(history):
            seen = history[:, column.cells]
            values = seen[np.unique([seen.argmin(axis=0), seen.argmax(axis=0)])]
        else:
            unknown.add(name)
            continue
        count = len(rows) * len(values)
        picks = np.linspace(0, count - 1, min(count, _MAX_ROWS)).round().astype(int)
        rows = rows[picks // len(values)]
        rows[:, column.cells] = values[picks % len(values)]
    return np.nan_to_num(rows), unknown
