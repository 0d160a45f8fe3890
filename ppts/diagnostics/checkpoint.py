"""Measures a sampler at one moment, on copies of its belief."""

from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy
from scipy.special import ndtri

from ppts import samplers
from ppts.diagnostics.limits import limits
from ppts.kernels.machine import Array
from ppts.loop.learner import Learner
from ppts.model.space import Space
from ppts.samplers import Belief

REHEARSALS = 60
_LONG_RUN = 1000
MAX_JUDGED, _SPREAD = 20_000, 1000
# ArviZ takes milliseconds for each quantity, so it gets only those that mix worst.
_SHORTLIST = 3
_NO_WEIGHT = 1e-8
# The variance of ranks below which a coordinate is too settled to show whether it moves.
_SETTLED = 0.02


class Checkpoint(NamedTuple):
    """The figures of one moment, and the chains and the warning behind them."""

    figures: dict[str, float]
    points: Array
    statistics: dict[str, Array]
    trouble: str | None


def measure(
    learner: Learner, rng: np.random.Generator, draws: int, chains: int, *, compare: bool
) -> Checkpoint:
    """Run chains from the belief, and rehearse decisions with it.

    With ``compare``, also set the rehearsals against a reference that starts from the prior.
    """
    belief, approximate = learner.fork(rng), learner.sampler.approximate
    cells = judged_cells(learner.model.space)
    # A sampler that starts afresh for every decision has nothing to rehearse.
    decisions = _rehearse(belief, learner.history.rows) if learner.sampler.incremental else None
    run = partial(belief.kept_chains, chains=chains, keep=lambda points: points[..., cells])
    points, statistics = run(draws)
    figures = _of_weights(statistics) if approximate else _of_chains(learner, points, statistics)
    if draws < _LONG_RUN and _is_doubtful(figures, draws, chains):
        # One visit to a tail can ruin the figures of short chains, so longer ones decide.
        figures = _of_chains(learner, *run(_LONG_RUN))
        figures |= {name: figures[name] * draws / _LONG_RUN for name in ("ess_bulk", "ess_tail")}
    if decisions is not None:
        space = learner.model.space
        continuous = slice(space.size - (space.raw_size - space.continuous))
        figures["stickiness"] = _stickiness(decisions, continuous)
        if compare:
            decisions = (
                _rehearse(belief, learner.history.rows, True) if belief.serial else decisions
            )
            figures |= _against_reference(learner, decisions, continuous, rng)
    return Checkpoint(figures, points, statistics, belief.trouble)


def judged_cells(space: Space) -> Array | slice:
    """Return the coordinates to judge: all, or evenly spread ones of each variable."""
    if space.size <= MAX_JUDGED:
        return slice(None)
    spans = space.slices.values()
    return np.unique([np.linspace(s.start, s.stop - 1, _SPREAD).round() for s in spans]).astype(int)


def _is_doubtful(figures: dict[str, float], draws: int, chains: int) -> bool:
    bounds = limits(draws, chains, 1)
    return any(name in bounds and bounds[name].fails(np.array(x)) for name, x in figures.items())


def _rehearse(belief: Belief, rows: Array, detached: bool = False) -> Array:
    """Draw as decisions do, each after an outcome, while the posterior stands still."""
    nothing = rows[-1:].copy()
    nothing[:, -1] = _NO_WEIGHT
    points = []
    for _ in range(REHEARSALS):
        if detached:
            belief.detach()
        points.append(belief.draw().copy())
        if len(nothing):
            belief.update(nothing)
    return np.array(points)


def _of_chains(learner: Learner, points: Array, statistics: dict[str, Array]) -> dict[str, float]:
    from arviz_stats.base import array_stats  # Slow to import, and seldom needed.

    figures = {}
    if "diverging" in statistics:
        figures["divergent"] = statistics["diverging"].mean()
    if "energy" in statistics and learner.model.space.continuous:
        figures["bfmi"] = array_stats.bfmi(statistics["energy"]).min()
    # What never changes, such as an indicator that the data have settled, has no R-hat.
    series = np.moveaxis(points, -1, 0)
    series = series[np.ptp(series, axis=(1, 2)) != 0]
    if not len(series):
        stuck = learner.model.space.continuous
        count = 1.0 if stuck else float(points[..., 0].size)
        return figures | {"r_hat": np.inf if stuck else 1.0, "ess_bulk": count, "ess_tail": count}
    series = series[np.argsort(-_sluggishness(series))[:_SHORTLIST]]
    if "lp" in statistics and np.ptp(statistics["lp"]) > 1e-9:
        series = np.concatenate([series, statistics["lp"][None]])
    with np.errstate(all="ignore"):
        return figures | {
            "r_hat": array_stats.rhat(series).max() if points.shape[0] > 1 else np.nan,
            "ess_bulk": array_stats.ess(series, method="bulk").min(),
            "ess_tail": array_stats.ess(series, method="tail", prob=0.05).min(),
        }


def _sluggishness(series: Array) -> Array:
    """Return how far the means of eighths of each chain lie apart, in level or in spread."""
    scores = series - series.mean(axis=(1, 2), keepdims=True)
    worst = np.zeros(len(series))
    for values in scores, np.abs(scores):
        means = [part.mean(axis=2) for part in np.array_split(values, 8, axis=2)]
        worst = np.fmax(worst, np.hstack(means).var(axis=1) / (values.var(axis=(1, 2)) + 1e-300))
    return worst


def _of_weights(statistics: dict[str, Array]) -> dict[str, float]:
    from arviz_stats.base import array_stats  # Slow to import, and seldom needed.

    log_weights = statistics["log_weight"].ravel()
    log_weights = log_weights[np.isfinite(log_weights)]
    if len(log_weights) < 25:
        return {"pareto_k": np.inf}
    # An exact fit has equal weights, and the tail of their rounding errors means nothing.
    if log_weights.std() < 0.01:
        return {"pareto_k": 0.0}
    with np.errstate(all="ignore"), suppress(ValueError):
        # ArviZ takes the negative of the log weights, and refuses ones that rounding has tied.
        return {"pareto_k": float(array_stats.psislw(-log_weights)[1])}
    return {"pareto_k": np.inf}


def _stickiness(decisions: Array, continuous: slice) -> float:
    """Return about the correlation of one decision's draw with the next: 0 if independent."""
    if decisions[:, continuous].size and not np.ptp(decisions[:, continuous], axis=0).any():
        return 1.0
    ranks = scipy.stats.rankdata(decisions, axis=0) / len(decisions)
    steps = (np.diff(ranks, axis=0) ** 2).mean(axis=0).sum() / 2
    return 1 - (steps + _SETTLED) / (ranks.var(axis=0).sum() + _SETTLED)


def _against_reference(
    learner: Learner, decisions: Array, continuous: slice, rng: np.random.Generator
) -> dict[str, float]:
    """Return the worst error of a mean, in standard deviations, and of a spread, as a factor."""
    belief = samplers.choose("auto", learner.model).start(learner.model, rng)
    if learner.history.size:
        belief.update(learner.rows)
    # Ranked together, so that neither scale nor heavy tails matter.
    both = np.vstack([decisions, belief.draws(REHEARSALS)])
    ours, theirs = np.split(scipy.stats.rankdata(both, axis=0) / len(both), 2)
    # For Normals a gap of d deviations gives this chance that one draw exceeds the other.
    above = 0.5 + np.abs(ours.mean(axis=0) - theirs.mean(axis=0)).max()
    ratios = (ours.std(axis=0) + 0.01)[continuous] / (theirs.std(axis=0) + 0.01)[continuous]
    return {
        "shift": np.sqrt(2) * ndtri(min(above, 1 - 0.5 / REHEARSALS**2)),
        "misscale": np.exp(np.abs(np.log(ratios)).max(initial=0)),
    }
