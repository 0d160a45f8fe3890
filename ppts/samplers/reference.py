"""The slow reference: a full `pm.sample` after each change."""

import logging
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor

from ppts import _checks as check
from ppts.kernels.machine import Array
from ppts.kernels.table import merge_rows
from ppts.model import CompiledModel
from ppts.model.rebuild import name_in_trace, rebuild
from ppts.samplers.base import Belief, Sampler, Stats

_CHAINS, _DRAWS = 2, 500


@dataclass(frozen=True)
class PyMC(Sampler):
    """Runs `pm.sample` on the whole history whenever it has changed.

    Parameters
    ----------
    tune : int
        Tuning steps of each chain.
    """

    name = "pymc"
    incremental = False
    tune: int = 1000

    def __post_init__(self) -> None:
        check.whole("tune", self.tune, 0)

    def describe(self, model: CompiledModel) -> str:
        reason = "the reference" if model.differentiable else "the density has no gradient"
        return f"pm.sample after each change; {reason}"

    def start(self, model: CompiledModel, rng: np.random.Generator) -> Belief:
        return ReferenceBelief(model, rng, self.tune)


class ReferenceBelief(Belief):
    """The rows so far, and the unused draws of the last run."""

    def __init__(self, model: CompiledModel, rng: np.random.Generator, tune: int) -> None:
        super().__init__(model, rng)
        self._tune, self._rows = tune, model.rows.blank(0)
        self._stock = np.empty((0, model.space.size))

    def update(self, rows: Array) -> None:
        self._rows, self._stock = merge_rows(np.vstack([self._rows, rows])), self._stock[:0]

    def discount(self, factor: float) -> None:
        self._rows[:, -1] *= factor
        self._stock = self._stock[:0]

    def draws(self, count: int) -> Array:
        self.stats = Stats()
        if len(self._stock) < count:
            points, _ = self.chains(max(_DRAWS, count), _CHAINS)
            # Using half of a shuffled run leaves little of its autocorrelation.
            points = self.rng.permutation(points.reshape(-1, points.shape[-1]))
            self._stock = points[: len(points) // 2]
        points, self._stock = self._stock[:count], self._stock[count:]
        return points

    def chains(self, draws: int, chains: int) -> tuple[Array, dict[str, Array]]:
        trace = sample(self.model, self._rows, self.rng, draws, chains, self._tune)
        stats = {
            name: stat.values for name, stat in trace["sample_stats"].items() if stat.ndim == 2
        }
        divergences = int(np.sum(stats.get("diverging", 0)))
        self.stats = Stats(divergences, gradients=float(np.sum(stats.get("n_steps", np.nan))))
        if divergences > 0.01 * draws * chains:
            self.trouble = (
                f"pm.sample had {divergences} divergences in {draws * chains} draws. Write "
                "hierarchical priors in non-centred form, or tighten very vague ones."
            )
        return points_of(self.model, trace), stats


def sample(
    model: CompiledModel, rows: Array, rng: np.random.Generator, draws: int, chains: int, tune: int
) -> Any:
    """Run `pm.sample` quietly on the model given these rows."""
    logger = logging.getLogger("pymc")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        # Overflow in a rejected trajectory is nothing that users can act on.
        with (
            pytensor.config.change_flags(floatX="float64"),
            rebuild(model, rows),
            warnings.catch_warnings(action="ignore", category=RuntimeWarning),
        ):
            return pm.sample(
                draws,
                tune=tune,
                chains=chains,
                cores=1,
                random_seed=int(rng.integers(2**31)),
                quiet=True,
                compute_convergence_checks=False,
            )
    finally:
        logger.setLevel(level)


def points_of(model: CompiledModel, trace: Any) -> Array:
    """Flatten the free variables of a trace into points, by chain and draw."""
    parts = [trace["posterior"][name_in_trace(free.name)].values for free in model.space.free]
    return np.concatenate([part.reshape(*part.shape[:2], -1) for part in parts], 2, dtype=float)
