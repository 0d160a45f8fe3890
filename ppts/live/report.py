"""An agent's beliefs and diagnostics as text."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import arviz as az
import numpy as np
import pandas as pd

from ppts.agent import Agent
from ppts.decision import UntoldWarning
from ppts.diagnostics.backlog import backlog
from ppts.diagnostics.verdict import Finding
from ppts.live.logs import Log

SHOWN_ACTIONS = 20
SHOWN_CONTEXTS = 10
SHOWN_PARAMETERS = 60
GRID_POINTS = 11

_number = "{:.4g}".format


def report(agent: Agent, contexts: Sequence[Mapping[Any, Any]], log: Log | None = None) -> str:
    """The agent, its parameters with their diagnostics, and its actions in each context."""
    verdict = agent.diagnose()
    verdict = replace(verdict, findings=_left_empty(log) + verdict.findings)
    sections = [repr(agent), _parameters(agent), f"Diagnostics: {verdict}"]
    with warnings.catch_warnings(action="ignore", category=UntoldWarning):  # The verdict says it.
        sections += [_standing(agent, context) for context in contexts[:SHOWN_CONTEXTS]]
    if len(contexts) > SHOWN_CONTEXTS:
        sections.append(f"Shown for the first {SHOWN_CONTEXTS} of {len(contexts):,} contexts.")
    return "\n\n".join(sections)


def _parameters(agent: Agent) -> str:
    posterior = agent.posterior()
    chains = "sample_stats" in posterior and "diverging" in posterior["sample_stats"]
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # Of constant draws.
        summary = az.summary(
            posterior, kind="all" if chains else "stats", ci_prob=0.9, round_to="none"
        )
    table = summary.filter(regex="^(?!mcse)")
    return table.to_string(max_rows=SHOWN_PARAMETERS, float_format=_number)


def _left_empty(log: Log | None) -> tuple[Finding, ...]:
    """Judge a log's pending rows, which the agent never sees, as its own open decisions."""
    if log is None or log.finished.empty:
        return ()
    rows = log.finished.index.union(log.pending.index)
    mend = "Fill in their outcomes, with 0 where nothing happened, or delete them."
    untold, last_told = rows.searchsorted(log.pending.index), rows.get_loc(log.finished.index[-1])
    return backlog(untold.tolist(), last_told, mend)


def _standing(agent: Agent, context: Mapping[str, Any]) -> str:
    actions = agent.actions.grid(GRID_POINTS)
    loss = agent.expected_loss(context, actions=actions)
    best = agent.probability_best(context, actions=actions)
    kept = np.sort(np.lexsort((-best.to_numpy(), loss.to_numpy()))[:SHOWN_ACTIONS])
    shortlist = pd.DataFrame([actions.action(index) for index in kept.tolist()])
    rewards = agent.predict(shortlist, context).to_numpy().reshape(-1, len(kept))
    # Nothing can be interpolated towards a forbidden action's -inf.
    low, high = np.quantile(rewards, [0.05, 0.95], axis=0, method="nearest")
    table = pd.DataFrame({"reward": rewards.mean(axis=0), "5%": low, "95%": high}, loss.index[kept])
    for figures in best, loss:
        table[figures.name] = figures.to_numpy()[kept]
    lines = [f"In the context {_pairs(context)}"] if context else []
    lines.append(table.to_string(float_format=_number))
    if len(kept) < len(loss):
        lines.append(f"These are the best {len(kept)} of {len(loss):,} actions.")
    return "\n".join([*lines, f"Recommended: {_pairs(agent.recommend(context))}"])


def _pairs(values: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{name}={value:.6g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in values.items()
    )
