"""Regret and the diagnostics on one round axis, with the stretches that failed marked."""

from collections.abc import Callable
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ppts.diagnostics.judge import diagnose, limits_of, pit_of
from ppts.diagnostics.limits import PARETO_K, Threshold
from ppts.diagnostics.ranks import log_spaced
from ppts.experiments.statistics import cumulative_regret, estimate
from ppts.kernels.machine import Array
from ppts.plots._common import pick_policy, plain, side_legend

_BAD = "tab:red"
_POINTS = 60
_BANDS = (0.05, 0.25, 0.75, 0.95)
_BAND_NAMES = ("lowest 5%", "next 20%", "middle half", "next 20%", "highest 5%")
_BAND_COLORS = ("#5e3c99", "#c2b5dd", "#f0f0f0", "#a6dba0", "#1b7837")
_PER_ROUND = {
    "divergences": "Divergences\na round",
    "acceptance": "Acceptance",
    "pool_size": "Effective\npool size",
    "gradients": "Gradients\na round",
    "time": "Seconds\na round",
}
_AT_CHECKPOINTS = {
    "R-hat": ("r_hat",),
    "ESS": ("ess_bulk", "ess_tail"),
    "BFMI": ("bfmi",),
    "Pareto k": ("pareto_k",),
    "Stickiness": ("stickiness",),
}
# Where the findings that have no panel of their own are marked, if that panel is drawn.
_MARKED_ON = {
    "Divergences\na round": ("divergences", "divergent", "warning"),
    "Pareto k": ("warning",),
}

type Subplot = tuple[str, tuple[str, ...], Callable[[Axes], None]]


def plot_diagnostics(
    result: xr.DataTree, *, policy: str | None = None, figure: Figure | None = None
) -> Figure:
    """Plot one agent's regret above its diagnostics, on one logarithmic round axis.

    A stretch where a check failed is red, under the regret and in the check's own panel. Dashed
    lines are limits. The last panels show where outcomes fell in their predictions: under a right
    model the colours meet at the dotted lines.

    Parameters
    ----------
    result : DataTree
        From `simulate`.
    policy : str, optional
        By default the first agent.
    figure : Figure, optional
        An empty one to draw in; it is resized.

    Returns
    -------
    matplotlib.figure.Figure
    """
    policy = pick_policy(result, policy, "checkpoints")
    findings = [each for each in diagnose(result).findings if each.policy == policy]
    regret = cumulative_regret(result).sel(policy=policy)
    panels: list[Subplot] = [
        ("Cumulative\nregret", tuple(each.check for each in findings), partial(_regret, regret)),
        *_checkpoint_panels(result, policy),
        *_round_panels(result, policy),
    ]
    told, pit = pit_of(result, policy)
    for name, values in pit.items():
        panels.append((f"PIT of\n{plain(name)}", ("predictive",), partial(_pit, told, values)))

    heights = [2.0, *(1.3 if label.startswith("PIT") else 0.85 for label, _, _ in panels[1:])]
    figure = figure or plt.figure()
    figure.set(size_inches=(8, sum(heights) + 0.8), layout_engine="constrained")
    axes = figure.subplots(len(panels), sharex=True, height_ratios=heights, squeeze=False)[:, 0]
    for ax, (label, checks, draw) in zip(axes, panels, strict=True):
        draw(ax)
        ax.set_ylabel(label, rotation=0, ha="right", va="center")
        checks += _MARKED_ON.get(label, ())
        spans = sorted(span for f in findings if f.check in checks for span in f.stretches)
        _mark(ax, spans)
    blamed = " and ".join(dict.fromkeys(each.blame for each in findings))
    verdict = f"{blamed} checks failed where red" if blamed else "no check failed"
    axes[0].set_title(f"{plain(policy)}: {verdict}")
    last = regret["round"].values[-1]
    axes[-1].set(xscale="log", xlim=(0.8, last * 1.15), xlabel="Round")
    return figure


def _mark(ax: Axes, spans: list[tuple[int, int]]) -> None:
    """Shade sorted stretches, each round once. A round reaches back to the one before it."""
    done = 0.8
    for first, last in spans:
        if last > done:
            # Over the bands of a PIT panel a tint would read as another band.
            top = 0.08 if ax.get_ylabel().startswith("PIT") else 1
            shade = {"color": _BAD, "alpha": 0.15 if top == 1 else 1, "lw": 0, "gid": "failed"}
            ax.axvspan(max(first - 1, done), last, 1 - top, 1, **shade)  # type: ignore[arg-type]
            done = last


def _regret(regret: xr.DataArray, ax: Axes) -> None:
    regret = regret.isel(round=np.array(log_spaced(regret.sizes["round"], 300)) - 1)
    curve, rounds = estimate(regret, 0.95), regret["round"].values
    ax.plot(rounds, curve.mean, marker="o" if len(rounds) == 1 else "")
    ax.fill_between(rounds, np.maximum(curve.low, 0), curve.high, alpha=0.2, lw=0)
    ax.set_ylim(bottom=0)


def _checkpoint_panels(result: xr.DataTree, policy: str) -> list[Subplot]:
    own, bounds = result["checkpoints"].to_dataset().sel(policy=policy), limits_of(result)
    return [
        (label, names, partial(_checkpoints, own[list(names)], bounds.get(names[0])))
        for label, names in _AT_CHECKPOINTS.items()
        if own[names[0]].notnull().any()
    ]


def _checkpoints(figures: xr.Dataset, limit: Threshold | None, ax: Axes) -> None:
    lines = []
    for position, values in enumerate(figures.values()):
        style = {"color": f"C{position}", "marker": "os"[position], "ms": 4, "lw": 0.8}
        lines.append(ax.plot(values["checkpoint"], values.values.T, **style)[0])  # type: ignore[arg-type]
    ax.axhline(limit.bound if limit else PARETO_K, color="0.4", ls="--", lw=0.8)
    ax.margins(y=0.2)
    if len(lines) > 1:
        side_legend(ax, lines, [str(name).removeprefix("ess_") for name in figures])


def _round_panels(result: xr.DataTree, policy: str) -> list[Subplot]:
    stats = result["stats"].to_dataset().sel(policy=policy)
    ran = "acceptance" in stats and bool(stats["acceptance"].notnull().any())
    return [
        (label, (), partial(_per_round, stats[name], name))
        for name, label in _PER_ROUND.items()
        if name in stats and ((stats[name] > 0).any() or (name == "divergences" and ran))
    ]


def _per_round(values: xr.DataArray, name: str, ax: Axes) -> None:
    """Plot the mean over runs, in stretches that grow with the round."""
    rounds = values["round"].values
    known, totals = values.count("run").values, values.sum("run").values
    if name == "divergences":
        known = known * np.diff(rounds, prepend=0)
    ends = np.array(log_spaced(len(rounds), _POINTS))
    totals, known = np.add.reduceat([totals, known], np.append(0, ends[:-1]), axis=1)
    means = totals / np.where(known > 0, known, np.nan)
    ax.plot(rounds[ends - 1], means, marker="o" if len(rounds) == 1 else "", lw=1.2)
    if name in ("gradients", "time"):
        ax.set_yscale("log", nonpositive="mask")
        ax.yaxis.set_minor_formatter("")
        low, high = np.log10([means[means > 0].min(), np.nanmax(means)])
        ax.set_ylim(10 ** np.floor(low - 0.05), 10 ** np.ceil(high + 0.05))
    else:
        top = 1.0 if name == "acceptance" else np.nanmax(means) or 1.0
        ax.set_ylim(-0.05 * top, 1.1 * top)


def _pit(told: Array, pit: Array, ax: Axes) -> None:
    """Stack the shares of outcomes that fell in each band of their predictive distribution."""
    least = max(60 // len(pit), 1)
    ends = sorted({min(max(end, least), len(told)) for end in log_spaced(len(told), 12)})
    ends = [
        end for end, after in zip(ends, [*ends[1:], np.inf], strict=True) if after - end >= least
    ]
    parts = [part[np.isfinite(part)] for part in np.split(pit, ends[:-1], axis=1)]
    counts = np.array([np.bincount(np.digitize(part, _BANDS), minlength=5) for part in parts])
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    x = [0.8, *told[np.array(ends) - 1]]
    layers = ax.stackplot(x, np.vstack([shares[:1], shares]).T, colors=_BAND_COLORS, step="pre")
    for level in _BANDS:
        ax.axhline(level, color="black", ls=":", lw=0.7)
    ax.set(ylim=(0, 1.09), yticks=[0, 0.5, 1])
    side_legend(ax, layers[::-1], _BAND_NAMES[::-1])
