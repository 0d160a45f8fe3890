"""What an agent believes about the reward along one action column."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ppts import _checks as check
from ppts.actions import ActionSet
from ppts.loop.standings import chances_of_best

if TYPE_CHECKING:
    from ppts.agent import Agent

GRID = 201
MAX_ROWS = 2000
BEST_HEIGHT = 0.18  # of the axes


def plot_belief(
    agent: "Agent",
    *,
    truth: Any = None,
    context: Mapping[str, Any] | None = None,
    actions: Any = None,
    var: str | None = None,
    ci_prob: float = 0.9,
    draws: int = 250,
    ax: Axes | None = None,
) -> Axes:
    """Plot the posterior of the expected reward, the data, and where the best action may lie.

    Parameters
    ----------
    agent : Agent
    truth : callable or world, optional
        The true curve as a function of the column's value, or anything whose
        ``expected(action, context, round)`` gives the reward, such as `experiments.Function`.
    context : mapping, optional
        A value for each context column. Only rows with this context are shown.
    actions : mapping or DataFrame, optional
        The agent's own by default. One numeric column must vary, so fix any others here, as in
        ``{"dose": Interval(0, 1), "drug": ["A"]}``.
    var : str, optional
        Another per-row variable to show. The best action is still the reward's.
    ci_prob : float
        Probability in the pointwise, equal-tailed band.
    draws : int
        Draws in each of four chains.
    ax : Axes, optional
        The default is a new figure's.

    Returns
    -------
    matplotlib.axes.Axes
        Rows are points where the curve is the outcome's mean, and otherwise ticks along the top.
    """
    check.coverage("ci_prob", ci_prob)
    name = var or agent.model.reward_name
    if not (truth is None or callable(truth) or hasattr(truth, "expected")):
        raise ValueError(f"truth must be a function of the action's value, not {truth!r}.")
    if hasattr(truth, "expected") and name != agent.model.reward_name:
        raise ValueError(f"A world knows only the reward: give the true {name!r} as a function.")
    grid = (agent.actions if actions is None else ActionSet(actions)).grid(GRID)
    column = _varying_column(grid)
    order = np.argsort(grid.values[column])
    x = grid.values[column][order]

    def predicted(variable: str | None) -> np.ndarray:
        values = agent.predict(grid, context, var=variable, draws=draws).values
        if values.ndim != 3:
            raise ValueError(f"{variable!r} must be one number for each row to be plotted.")
        return values.reshape(-1, len(x))[:, order]

    # As in the search, an action with no reward is never the best.
    rewards = np.fmax(predicted(None), -np.inf)
    if (over := np.flatnonzero((rewards == np.inf).any(axis=0))).size:
        raise ValueError(
            f"The reward is inf at {column}={x[over[0]]:g} under some draws, so it cannot be "
            "plotted. If it overflows, narrow the prior or plot fewer actions."
        )
    chances = chances_of_best(np.ascontiguousarray(rewards))
    curves = rewards if name == agent.model.reward_name else predicted(name)
    # The curve breaks off where any draw is infinite, for so is the mean.
    curves = np.where(np.isfinite(curves), curves, np.nan)

    if ax is None:
        _, ax = plt.subplots(layout="constrained")
    low, high = np.quantile(curves, [(1 - ci_prob) / 2, (1 + ci_prob) / 2], axis=0)
    ax.fill_between(x, low, high, color="C0", alpha=0.25, lw=0, label=f"{ci_prob:.0%} band")
    ax.plot(x, curves.mean(axis=0), color="C0", label="posterior mean")
    if hasattr(truth, "expected"):
        ax.plot(
            x, [truth.expected(grid.action(i), context, 0) for i in order], "k--", label="truth"
        )
    elif truth is not None:
        ax.plot(x, [truth(value) for value in x], "k--", label="truth")
    fixed = {key: value for key, value in grid.action(0).items() if key != column}
    _plot_rows(ax, agent, column, name, {**fixed, **(context or {})})
    _plot_best(ax, x, chances)
    ax.set_xlabel(column, parse_math=False)
    ax.set_ylabel(name, parse_math=False)
    ax.legend(fontsize="x-small", bbox_to_anchor=(0, BEST_HEIGHT, 1, 1 - BEST_HEIGHT))
    return ax


def _varying_column(grid: ActionSet) -> str:
    varying = [name for name, values in grid.values.items() if np.any(values != values[0])]
    values = grid.values[varying[0]] if len(varying) == 1 else None
    if values is None or values.ndim != 1 or varying[0] in grid.labelled:
        raise ValueError(
            f"plot_belief needs one action column of numbers to vary, but {varying} do. Fix the "
            "others with actions=, or read labelled arms from agent.predict()."
        )
    return varying[0]


def _plot_rows(ax: Axes, agent: "Agent", column: str, name: str, fixed: Mapping[str, Any]) -> None:
    rows = agent.history
    for key, value in fixed.items():
        rows = rows[
            pd.Series([np.array_equal(cell, value) for cell in rows[key]], rows.index, bool)
        ]
    if rows.empty:
        return
    label = f"{len(rows):,} rows"
    rows = rows.iloc[np.unique(np.linspace(0, len(rows) - 1, MAX_ROWS).astype(int))]
    style: Any = {"color": "0.3", "alpha": np.clip(30 / len(rows), 0.15, 0.8), "label": label}
    outcome = next((term.outcome for term in agent.model.graph.terms if term.name == name), None)
    if outcome and not agent.model.rows.names["exposure"]:
        ax.scatter(rows[column], rows[outcome], s=8, lw=0, zorder=0, **style)
    else:
        ax.plot(rows[column], [0.98] * len(rows), "|", transform=ax.get_xaxis_transform(), **style)


def _plot_best(ax: Axes, x: np.ndarray, chances: np.ndarray) -> None:
    heights, edges = np.histogram(x, min(len(x), GRID // 3), weights=chances)
    bottom, top = ax.dataLim.intervaly
    ax.fill_between(
        edges,
        np.append(heights, 0) * BEST_HEIGHT / heights.max(),
        step="post",
        color="C1",
        lw=0,
        transform=ax.get_xaxis_transform(),
        label="chance of being best",
    )
    ax.update_datalim([(x[0], bottom - (top - bottom) * BEST_HEIGHT)])  # room for the bars
    ax.autoscale_view()
