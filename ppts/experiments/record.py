"""What is kept of one run.

To keep something more, add it in `record_run`, and name any new group in `GROUPS`. Saving,
resuming and the result's tree follow from those two.
"""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ppts.experiments.world import FullWorld

type RunArrays = dict[tuple[str, str], np.ndarray]
"""Arrays of numbers or text, by group and name."""

GROUPS = {
    "regret": ("policy", "run", "round"),
    "actions": ("policy", "run", "round"),
    "outcomes": ("policy", "run", "round"),
    "stats": ("policy", "run", "round"),
    "truth": ("run",),
}
"""The leading dims of each group's variables. A record's arrays lack policy and run."""

REGRET_TOLERANCE = 1e-6


@dataclass(slots=True)
class RunLog:
    """What the loop notes: one entry a round in each list."""

    best: list[float] = field(default_factory=list)
    expected: list[float] = field(default_factory=list)
    actions: list[Mapping[str, Any]] = field(default_factory=list)
    outcomes: list[Any] = field(default_factory=list)
    stats: list[Any] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    simple_regret: float = np.nan


def kept_rounds(rounds: int, thin: int) -> np.ndarray:
    """Return the number of rounds played at each recorded point: every `thin`, and the last."""
    return np.append(np.arange(thin, rounds, thin), rounds)


def record_run(log: RunLog, world: FullWorld, thin: int) -> RunArrays:
    """Turn a finished run into arrays."""
    ends = kept_rounds(len(log.seconds), thin)
    kept = ends - 1
    regret = _regret(log)
    groups = {
        "regret": {
            "cumulative": regret.cumsum()[kept],
            "instant": regret[kept],
            "simple": np.maximum(log.simple_regret, 0.0),
        },
        "actions": _columns([log.actions[round] for round in kept], "action"),
        "outcomes": _columns([log.outcomes[round] for round in kept], "outcome"),
        "stats": _stats(log, ends),
        "truth": world.draw,
    }
    return {
        (group, str(name)): _plain(values)
        for group, variables in groups.items()
        for name, values in variables.items()
    }


def action_label(value: Any) -> str:
    """Name one column's value for a legend; of a vector, its first entries."""
    if np.ndim(value):
        cells = np.ravel(value)
        return f"[{', '.join(f'{x:.2g}' for x in cells[:3])}{', …' * (len(cells) > 3)}]"
    return f"{value:g}" if isinstance(value, float) else str(value)


def _regret(log: RunLog) -> np.ndarray:
    best, expected = np.array(log.best, dtype=float), np.array(log.expected, dtype=float)
    if best.ndim > 1 or expected.ndim > 1:
        raise ValueError(f"an expected reward is {log.expected[0]}, but must be one number")
    regret = best - expected
    if not np.isfinite(regret).all():
        round = np.isfinite(regret).argmin()
        raise ValueError(
            f"in round {round} the expected reward of {log.actions[round]} is {expected[round]} "
            f"and the best is {best[round]}, but the environment must give finite numbers"
        )
    round = regret.argmin()
    if regret[round] < -REGRET_TOLERANCE * np.abs(best).max():
        warnings.warn(
            f"{log.actions[round]} beat the best action on offer by {-regret[round]:.3g}, which "
            "counts as no regret. Give the environment actions= that hold every policy's, or its "
            "world an exact best()",
            RuntimeWarning,
            stacklevel=1,
        )
    return np.maximum(regret, 0)


def _columns(rows: Sequence[Any], bare_name: str) -> dict[str, list[Any]]:
    """Transpose mappings or bare values. A column that a row lacks is NaN there."""
    if not isinstance(rows[0], Mapping):
        return {bare_name: list(rows)}
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: [row.get(name, np.nan) for row in rows] for name in names}


def _stats(log: RunLog, ends: np.ndarray) -> dict[str, np.ndarray]:
    """Average each statistic over the rounds since the last kept one; divergences add up."""
    series = {"time": np.array(log.seconds)}
    if log.stats:
        series |= zip(log.stats[0]._fields, np.array(log.stats, dtype=float).T, strict=True)
    starts = np.append(0, ends[:-1])
    stats = {}
    for name, values in series.items():
        known = ~np.isnan(values)
        total, count = np.add.reduceat([np.where(known, values, 0), known], starts, axis=1)
        divisor = 1 if name == "divergences" else np.maximum(count, 1)
        stats[name] = np.where(count > 0, total / divisor, np.nan)
    return stats


def _plain(values: Any) -> np.ndarray:
    """Return numbers as they are and anything else as text, which netCDF can hold."""
    array = np.asarray(values)
    return array if array.dtype.kind in "biuf" else array.astype(str)
