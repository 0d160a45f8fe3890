"""Sources of truths: an agent's belief, a Python function and a labelled data set."""

import copy
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ppts import _checks as check
from ppts.actions import ActionSet
from ppts.experiments.protocols import Columns, World, is_agent
from ppts.experiments.world import FullWorld, remember

if TYPE_CHECKING:
    from ppts.agent import Agent
    from ppts.truth import Truth


class Belief:
    """Truths drawn from an agent's model and history.

    This is the default environment. Give it another agent than the one that plays, with the
    same columns, to measure the cost of a misspecified prior.

    Parameters
    ----------
    agent : Agent
        Its sampler is not used.
    """

    def __init__(self, agent: "Agent") -> None:
        expected = "an Agent to draw truths from; other policies need an environment"
        check.require(is_agent(agent), "the source of truths", agent, expected)
        self.agent = agent

    @property
    def actions(self) -> ActionSet:
        return self.agent.actions

    def per_run(self, runs: int, rng: np.random.Generator) -> list["DrawnTruth"]:
        # Imported here so that experiments with no agent never wait for PyMC.
        from ppts.truth import draw_truths

        return [DrawnTruth(truth) for truth in draw_truths(self.agent, runs, rng)]

    def start(self, rng: np.random.Generator) -> World:
        return self.per_run(1, rng)[0].start(rng)


@dataclass(frozen=True)
class DrawnTruth:
    """The environment of one run of a `Belief`."""

    truth: "Truth"

    def start(self, rng: np.random.Generator) -> Any:
        # A copy, so that what a truth caches during a run ends with the run.
        truth = copy.copy(self.truth)
        return FullWorld(truth.expected, truth.outcome, remember(truth.best), draw=truth.draw)


class Function:
    """A known expected reward, with noise around it.

    Parameters
    ----------
    mean : callable
        The expected reward. Its parameters are named after the action and context columns it
        reads. One named ``round`` gets the round, from 0, and so makes the truth change.
    noise : Noise or callable
        Such as ``ppts.theory.Gaussian(0.1)``, ``Bernoulli()`` or ``StudentT(2, 1)``, or a
        function of ``(rng, mean)`` that draws the outcome.
    actions : optional
        The actions that regret is measured against. The default is the first policy's.

    Examples
    --------
    >>> from ppts.theory import Gaussian
    >>> hill = Function(lambda dose: dose * (1 - dose), Gaussian(0.1))
    >>> hill.expected({"dose": 0.5}, None, 0)
    0.25
    """

    def __init__(self, mean: Callable[..., float], noise: Any, *, actions: Any = None) -> None:
        check.require(callable(mean), "mean", mean, "a function of the columns")
        self.mean = mean
        self.draw_noise = noise_function(noise)
        self.actions = None if actions is None else ActionSet(actions)
        parameters = inspect.signature(mean).parameters.values()
        self.reads_all = any(each.kind is each.VAR_KEYWORD for each in parameters)
        named = [each for each in parameters if each.kind is not each.VAR_KEYWORD]
        self.reads = [each.name for each in named]
        self.needs = [each.name for each in named if each.default is each.empty]
        self.stationary = "round" not in self.reads

    def start(self, rng: np.random.Generator) -> World:
        return self

    def expected(self, action: Columns, context: Any, round: int) -> float:
        columns = {**context, **action} if context else dict(action)
        if not self.stationary:
            columns["round"] = round
        for name in self.needs:
            if name not in columns:
                raise ValueError(
                    f"the mean function takes {name!r}, but the columns are {list(columns)}. "
                    "Name its parameters after them, or give simulate the missing contexts="
                )
        if self.reads_all:
            return self.mean(**columns)
        return self.mean(**{name: columns[name] for name in self.reads if name in columns})

    def outcome(self, rng: np.random.Generator, action: Columns, context: Any, round: int) -> Any:
        return self.draw_noise(rng, self.expected(action, context, round))


def noise_function(noise: Any) -> Callable[[np.random.Generator, float], Any]:
    """Return the function of ``(rng, mean)`` that a noise object or function stands for."""
    draw = getattr(noise, "draw", noise)
    expected = "like ppts.theory.Gaussian(0.1), or a function of (rng, mean)"
    check.require(callable(draw) and not isinstance(noise, type), "noise", noise, expected)
    return draw


class Classification:
    """A labelled data set as a contextual bandit: guess a row's label, and earn 1 if right.

    Each run meets the rows in its own random order, and shuffles them again when they run out.
    Regret is the number of wrong guesses.

    Parameters
    ----------
    features : array_like or DataFrame
        One row an example. A DataFrame's columns are the context columns; an array's row is the
        one context column named by `context`.
    labels : array_like
        One a row. The actions are the distinct labels, sorted.
    action, context : str
        Names of the columns.
    """

    def __init__(
        self, features: Any, labels: Any, *, action: str = "arm", context: str = "x"
    ) -> None:
        labels = np.asarray(labels)
        holds = labels.ndim == 1 and len(features) == len(labels) > 0
        expected = f"one label for each of the {len(features)} rows, and at least one"
        check.require(holds, "the shape of labels", labels.shape, expected)
        if isinstance(features, pd.DataFrame):
            self.columns = {str(name): features[name].to_numpy() for name in features}
        else:
            self.columns = {context: np.array(features, dtype=float)}
        for name, values in [*self.columns.items(), ("labels", labels)]:
            if (missing := np.argwhere(pd.isna(values))).size:
                raise ValueError(f"{name!r} has no value in row {missing[0, 0]}. Fill or drop it")
        self.labels = labels.tolist()
        self.action = action
        self.actions = ActionSet({action: sorted(set(self.labels))})

    def start(self, rng: np.random.Generator) -> World:
        return _Quiz(self)


class _Quiz:
    """One pass after another over the rows of a `Classification`."""

    def __init__(self, data: Classification) -> None:
        self.data = data
        self.classes = set(data.labels)
        self.unseen: list[int] = []

    def offer(self, rng: np.random.Generator, round: int) -> tuple[Columns, None]:
        if not self.unseen:
            self.unseen = rng.permutation(len(self.data.labels)).tolist()
        self.row = self.unseen.pop()
        return {name: values[self.row] for name, values in self.data.columns.items()}, None

    def expected(self, action: Columns, context: Any, round: int) -> float:
        guess = action.get(self.data.action)
        if guess not in self.classes:
            raise ValueError(
                f"the action is {action}, but needs the column {self.data.action!r} with one of "
                f"the labels {sorted(self.classes)}. Give the policy actions=environment.actions"
            )
        return float(guess == self.data.labels[self.row])

    def outcome(self, rng: np.random.Generator, action: Columns, context: Any, round: int) -> int:
        return int(self.expected(action, context, round))

    def best(self, context: Any, actions: ActionSet, round: int) -> float:
        return 1.0
