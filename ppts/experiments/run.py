"""One policy in one world: the only loop of an experiment."""

import math
import threading
import traceback
import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from time import perf_counter
from typing import Any, NamedTuple, Protocol

import numpy as np
import scipy.linalg  # noqa: F401 (loads SciPy's own BLAS, so that its threads are limited too)
from threadpoolctl import ThreadpoolController

from ppts import _checks as check
from ppts.actions import ActionSet
from ppts.experiments.protocols import Environment, Policy
from ppts.experiments.record import RunArrays, RunLog, record_run
from ppts.experiments.world import FullWorld, complete

ROUNDS_PER_TICK = 100

type Draw = Callable[[np.random.Generator, int], Any]

# Compiled functions, warning filters and thread limits belong to the whole process, so runs
# take turns on a worker that has several threads.
_one_run_at_a_time = threading.RLock()
_thread_pools = cache(ThreadpoolController)


@dataclass(frozen=True)
class Plan:
    """What all the runs of an experiment share."""

    rounds: int
    thin: int
    actions: ActionSet | None
    contexts: Draw | None
    past_contexts: Draw | None
    """Used in rounds that would otherwise have no context."""
    candidates: Draw | None
    watched: int
    """How many of the first runs get full diagnostics; with 0 there are none at all."""


class Task(NamedTuple):
    """One run of one policy, by their positions."""

    policy: int
    run: int
    seed: int


@dataclass
class Report:
    """What comes back from a task: a record, or else an error."""

    task: Task
    record: RunArrays = field(default_factory=dict)
    warnings: list[tuple[str, str, str]] = field(default_factory=list)
    """The category, place and first message of each kind of warning."""
    error: str = ""
    traceback: str = ""


class Observer(Protocol):
    """Looks inside one kind of policy during a run."""

    stops: dict[int, Callable[[], None]]
    """What to call once each of some numbers of rounds is played."""

    def recommend(self, context: Any, *, actions: Any) -> Any:
        """Stand in for the policy's own `recommend`."""

    def record(self) -> RunArrays:
        """Return what was seen, once the run is over."""


def execute(
    task: Task,
    policy: Policy,
    environment: Environment,
    plan: Plan,
    watcher: Callable[[Any, Task, Plan], Observer] | None,
    tick: Callable[[int], None] | None = None,
) -> Report:
    """Play one run on a copy of the policy, keeping its warnings and any error for the caller."""
    report, log = Report(task), RunLog()
    # One BLAS thread everywhere: workers do not oversubscribe, and sums round the same way.
    with (
        _one_run_at_a_time,
        _thread_pools().limit(limits=1),
        warnings.catch_warnings(record=True) as caught,
    ):
        try:
            truth_rng, policy_rng, *streams = np.random.default_rng(task.seed).spawn(5)
            world = complete(environment.start(truth_rng))
            player = policy.clone(seed=int(policy_rng.integers(2**32)))
            watch = watcher(player, task, plan) if watcher else None
            play(player, world, plan, streams, log, tick, watch)
            report.record = record_run(log, world, plan.thin) | (watch.record() if watch else {})
        except Exception as error:
            report.error = f"{type(error).__name__} after {len(log.seconds)} rounds: {error}"
            report.traceback = traceback.format_exc()
    kinds: dict[tuple[str, str], str] = {}
    for each in caught:
        kinds.setdefault((each.category.__name__, str(each.lineno)), str(each.message))
    report.warnings = [(*kind, message) for kind, message in kinds.items()]
    return report


def play(
    policy: Policy,
    world: FullWorld,
    plan: Plan,
    streams: list[np.random.Generator],
    log: RunLog,
    tick: Callable[[int], None] | None = None,
    watch: Observer | None = None,
) -> None:
    """Play every round, writing to `log`."""
    # Separate streams keep offers and delays the same whatever a policy makes the world draw.
    offer_rng, outcome_rng, delay_rng = streams
    standing = plan.actions
    given = standing if getattr(policy, "actions", None) is None else None
    has_stats = hasattr(policy, "stats")
    due, stops = defaultdict(list), watch.stops if watch else {}

    for round in range(plan.rounds):
        context, offered = _offer(world, plan, offer_rng, round)
        actions = given if offered is None else offered

        started = perf_counter()
        decision = policy.ask(context, actions=actions)
        seconds = perf_counter() - started
        if has_stats:
            log.stats.append(policy.stats)  # type: ignore[attr-defined]

        action = decision.action
        best = world.best(context, standing if offered is None else offered, round)  # type: ignore[arg-type]
        log.best.append(best)
        log.expected.append(_expected(world, action, context, round))
        outcome = world.outcome(outcome_rng, action, context, round)
        log.actions.append(action)
        log.outcomes.append(outcome)

        delay = world.delay(delay_rng, round)
        if delay:
            due[round + check.whole("the delay", delay, 0)].append((decision, outcome))
        started = perf_counter()
        for late in due.pop(round, ()):
            policy.tell(*late)
        if not delay:
            policy.tell(decision, outcome)
        log.seconds.append(seconds + perf_counter() - started)
        if round + 1 in stops:
            stops[round + 1]()
        if tick and round % ROUNDS_PER_TICK == 0:
            tick(round)

    if recommend := getattr(watch or policy, "recommend", None):
        action = recommend(context, actions=actions)
    log.simple_regret = best - _expected(world, action, context, round)


def _expected(world: FullWorld, action: Any, context: Any, round: int) -> float:
    expected = world.expected(action, context, round)
    # Before an outcome is drawn from it, and refused for another reason.
    if isinstance(expected, float) and not math.isfinite(expected):
        raise ValueError(
            f"in round {round} the policy chose {action}, whose true reward is {expected}, but "
            "regret needs finite numbers. Give a forbidden action a finite penalty"
        )
    return expected


def _offer(
    world: FullWorld, plan: Plan, rng: np.random.Generator, round: int
) -> tuple[Any, ActionSet | None]:
    """Return the round's context, and its candidates where they replace the standing actions."""
    context, offered = world.offer(rng, round)
    if plan.contexts is not None:
        if context is not None:
            raise ValueError("the environment offers its own contexts, so leave out contexts=")
        context = plan.contexts(rng, round)
    elif context is None and plan.past_contexts is not None:
        context = plan.past_contexts(rng, round)
    if context is not None and not isinstance(context, dict):
        expected = "a mapping of columns to values, like {'x': value}"
        check.require(hasattr(context, "keys"), "the context", context, expected)
        context = dict(context)
    if plan.candidates is not None:
        if offered is not None:
            raise ValueError("the environment offers its own actions, so leave out candidates=")
        offered = plan.candidates(rng, round)
    if offered is not None:
        return context, offered if isinstance(offered, ActionSet) else ActionSet(offered)
    if plan.actions is None:
        raise ValueError("there are no actions. Give actions= to a policy or to the environment")
    return context, None
