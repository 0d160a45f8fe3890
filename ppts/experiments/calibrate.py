"""Simulation-based calibration of the draws that decisions use.

With the truth drawn from the prior, the truth and a decision's draw are exchangeable given the
history, in every round and however the history was collected. Every test here follows from that.
"""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import joblib
import numpy as np
import pandas as pd
import xarray as xr
from threadpoolctl import threadpool_limits

from ppts import _checks as check
from ppts.agent import Agent
from ppts.decision import Decision
from ppts.diagnostics.ranks import log_spaced, rank, scores, t_test, z_test
from ppts.diagnostics.verdict import FALSE_ALARMS, Finding, Verdict
from ppts.experiments.contexts import given_contexts, past_contexts
from ppts.experiments.record import RunLog
from ppts.experiments.run import Draw, Plan, play
from ppts.experiments.simulation import MAX_ROUNDS, MAX_RUNS, MAX_SEED
from ppts.experiments.world import FullWorld
from ppts.kernels.machine import Array
from ppts.loop import traces
from ppts.loop.forgetting import Memory
from ppts.samplers import Belief, Exact, SamplerWarning
from ppts.truth import Truth, draw_truths

# Replays of one decision share a sampler's past, so only a few of them are near independent.
DRAWS = 9
MIN_RUNS = 20
_FAULTS = {
    ("location", True): "too low",
    ("location", False): "too high",
    ("spread", True): "too narrow, or lag behind the data",
    ("spread", False): "too wide",
}


@dataclass(frozen=True, repr=False)
class Calibration(Verdict):
    """The verdict of `calibrate`, with its evidence.

    Attributes
    ----------
    ranks : xarray.DataTree
        The truth's rank among the draws, scaled to (0, 1), for each free variable and the
        ``log_likelihood``, with one ``draw`` a run. ``az.plot_ecdf_pit(ranks)`` shows the group
        ``prior_sbc``, which holds the last round; ``by_round`` holds every checked round.
    tests : DataFrame
        Each test's ``quantity``, ``round`` (NaN for all), ``test``, ``effect`` and ``p_value``,
        the smallest p-value first.
    threshold : float
        The p-value below which a test fails, given their number.
    """

    ranks: xr.DataTree
    tests: pd.DataFrame
    threshold: float


class _Run(NamedTuple):
    ranks: Array
    leaning: float
    trouble: str | None


def calibrate(
    agent: Agent,
    *,
    rounds: int,
    runs: int,
    contexts: pd.DataFrame | Draw | None = None,
    candidates: Draw | None = None,
    seed: int | None = None,
    jobs: int | None = None,
) -> Calibration:
    """Check that an agent's decisions draw from its posterior, along histories that it collects.

    Each run plays a clone against a truth that was drawn without the agent's sampler. At
    log-spaced rounds the truth is ranked among replays of the next decision. In every round, the
    draw must also have forgotten the last one: it must not favour the action just played.

    Parameters
    ----------
    agent : Agent
        It is left unchanged.
    rounds, runs : int
        At least 20 runs; 200 reliably show a halved variance.
    contexts, candidates, seed, jobs
        As in `simulate`.

    Returns
    -------
    Calibration
        A right sampler fails it at most about once in a hundred calls.
    """
    check.require(isinstance(agent, Agent), "agent", agent, "a ppts.Agent")
    rounds = check.whole("rounds", rounds, 1, MAX_ROUNDS)
    runs = check.whole("runs", runs, MIN_RUNS, MAX_RUNS)
    seed = None if seed is None else check.whole("seed", seed, 0, MAX_SEED)
    expected = "a function of (rng, round)"
    check.require(candidates is None or callable(candidates), "candidates", candidates, expected)
    if agent._learner.memory != Memory():
        raise ValueError(
            "An agent that forgets rows is not meant to be calibrated under a fixed truth. "
            "Give agent.clone(window=None, discount=None)."
        )
    # One more decision follows the last outcome.
    sources = given_contexts(contexts), past_contexts(agent), candidates
    plan = Plan(rounds + 1, 1, agent.actions, *sources, watched=0)
    checkpoints = [0, *log_spaced(rounds)]
    traces.check_draws(runs, len(checkpoints), agent.model.space.size)
    truth_rng, *streams = np.random.default_rng(seed).spawn(runs + 1)
    with threadpool_limits(1):
        played = joblib.Parallel(jobs, max_nbytes=None)(
            joblib.delayed(_play)(agent, truth, plan, checkpoints, rng)
            for truth, rng in zip(draw_truths(agent, runs, truth_rng), streams, strict=True)
        )
    return _judge(agent, played, checkpoints)


def _play(
    agent: Agent, truth: Truth, plan: Plan, checkpoints: list[int], rng: np.random.Generator
) -> _Run:
    player = agent.clone(seed=int(rng.integers(MAX_SEED)))
    probe = _Probe(player, truth.point, checkpoints, rng)
    world = FullWorld(_no_reward, truth.outcome, _no_reward)
    with warnings.catch_warnings(action="ignore", category=SamplerWarning):
        play(probe, world, plan, rng.spawn(3), RunLog())  # type: ignore[arg-type]
    leaning = probe.leaning / (plan.rounds - 1)
    return _Run(np.array(probe.ranks), leaning, player._learner.trouble)


def _no_reward(*_: Any) -> float:
    return 0.0


class _Probe:
    """A policy that passes each call to an agent, and compares its draws with the truth."""

    def __init__(
        self, agent: Agent, truth: Array, checkpoints: list[int], rng: np.random.Generator
    ) -> None:
        self.agent, self.actions, self.truth, self.rng = agent, agent.actions, truth, rng
        self.checkpoints, self.round = checkpoints, 0
        self.ranks: list[Array] = []
        self.leaning = 0.0
        # The truth is one exact posterior draw; a closed form gives a fresh one in every round.
        self.exact = None
        if agent.model.closed_form and not agent.sampler.closed_form:
            self.exact = Exact().start(agent.model, rng)
            if agent._learner.history.size:
                self.exact.update(agent._learner.rows)

    def ask(self, context: Any, *, actions: Any) -> Decision:
        learner, model = self.agent._learner, self.agent.model
        replays = []
        if not self.round:
            replays = list(learner.fork(self.rng).draws(DRAWS - 1))
        elif self.round in self.checkpoints:
            # Asking again would take another path than the first draw after an outcome does.
            replays = [_replay(learner.fork(self.rng)) for _ in range(DRAWS - 1)]
        decision = self.agent.ask(context, actions=actions)
        if not decision.draw:
            raise ValueError(
                "Only Thompson sampling decides by one draw. Give agent.clone(rule='thompson')."
            )
        point = decision.draw.point  # type: ignore[attr-defined]
        if replays:
            points, rows = np.array([self.truth, point, *replays]), learner.history.rows
            terms = model.row_log_likelihood(points, len(rows), model.rows.table(rows))
            values = np.column_stack([points, terms.sum(axis=1)])
            self.ranks.append(rank(values[0], values[1:], self.rng))
        if self.round:
            pair = np.array([point, self.exact.draw() if self.exact else self.truth])
            drawn, exact = model.reward(pair, 1, learner.history.rows[-1])[:, 0].tolist()
            self.leaning += (drawn > exact) - (drawn < exact)
        self.round += 1
        return decision

    def tell(self, decision: Decision, outcome: Any) -> None:
        self.agent.tell(decision, outcome)
        if self.exact:
            self.exact.update(self.agent._learner.history.rows[-1:])


def _replay(belief: Belief) -> Array:
    belief.detach()
    return belief.draw()


def _judge(agent: Agent, played: list[_Run], checkpoints: list[int]) -> Calibration:
    ranks = np.array([run.ranks for run in played])
    variables = {
        free.name: ranks[..., agent.model.space.slices[free.name]].reshape(
            *ranks.shape[:2], *free.value.type.shape
        )
        for free in agent.model.space.free
    } | {"log_likelihood": ranks[..., -1]}
    leanings = np.array([run.leaning for run in played])
    rows = [("reward", "reward", np.nan, "independence", leanings.mean(), float(t_test(leanings)))]
    for name, values in variables.items():
        rows += _tests(name, values, checkpoints)
    columns = ["variable", "quantity", "round", "test", "effect", "p_value"]
    tests = pd.DataFrame(rows, columns=columns).sort_values("p_value", ignore_index=True)
    threshold = FALSE_ALARMS / len(tests)
    failed = tests[~(tests["p_value"] >= threshold)].drop_duplicates("variable")
    troubles = [run.trouble for run in played if run.trouble]
    notes = [f"The sampler warned in {len(troubles)} run(s): {text}" for text in troubles[:1]]
    findings = tuple(_finding(test) for test in failed.itertuples())
    tree = _tree(agent, variables, checkpoints)
    return Calibration(findings, tuple(notes), tree, tests.drop(columns="variable"), threshold)


def _tests(name: str, ranks: Array, checkpoints: list[int]) -> Iterator[tuple]:
    """Test each entry of a variable in each round, and their average: one figure a run."""
    for test, values in scores(ranks).items():
        effects = values.mean(axis=0)
        for (at, *cell), p_value in np.ndenumerate(z_test(values)):
            quantity = f"{name}{cell or ''}"
            yield name, quantity, checkpoints[at], test, effects[at, *cell], p_value
        pooled = values.reshape(len(values), -1).mean(axis=1)
        yield name, name, np.nan, test, pooled.mean(), float(t_test(pooled))


def _finding(test: Any) -> Finding:
    if test.test == "independence":
        problem = (
            f"The next draw rates the action just played above an exact draw in "
            f"{(1 + test.effect) / 2:.1%} of rounds, where half is right"
        )
    else:
        when = "over all rounds" if np.isnan(test.round) else f"after {test.round:,.0f} round(s)"
        problem = f"Draws of {test.quantity} are {_FAULTS[test.test, test.effect > 0]} {when}"
    mend = "Try sampler='mcmc', with more particles or pool=False if it is that already."
    return Finding(test.test, "sampler", f"{problem} (p = {test.p_value:.1g}).", mend)


def _tree(agent: Agent, variables: dict[str, Array], checkpoints: list[int]) -> xr.DataTree:
    by_chain = {name: values.swapaxes(0, 1) for name, values in variables.items()}
    ranks = traces.tree(agent.model, {"posterior": by_chain})["posterior"].to_dataset()
    ranks = ranks.rename(chain="round").assign_coords(round=checkpoints).expand_dims(chain=[0])
    return xr.DataTree.from_dict({"prior_sbc": ranks.isel(round=-1, drop=True), "by_round": ranks})
