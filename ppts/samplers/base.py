"""The protocol that every sampler follows."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ppts.kernels.machine import Array
from ppts.kernels.table import Table, negated
from ppts.model import CompiledModel

# Points that are drawn only to be summarised come in pieces, past so many numbers in all.
MAX_HELD, PIECE = 80_000_000, 2**21


class SamplerWarning(UserWarning):
    """A sampler's draws may not follow the posterior."""


class Stats(NamedTuple):
    """What the last draw cost and showed; NaN where a figure does not apply."""

    divergences: float = 0.0
    acceptance: float = np.nan
    gradients: float = 0.0
    pool_size: float = np.nan


class Belief(ABC):
    """A posterior that follows the rows as they arrive.

    Rows are flat, with a weight last (`ppts.model.rows`), and points are flat, on the variables'
    own scale (`ppts.model.space`). All randomness comes from ``rng``, so a deep copy with another
    generator can be drawn from without changing the original.

    Attributes
    ----------
    stats : Stats
        About the last call that drew.
    trouble : str or None
        Why the draws may be wrong, with the mend. The agent warns of it once.
    interrupted : bool
        Whether an error or Ctrl-C left it half updated, or taking out a row cost it its digits.
        The agent then starts a new one.
    serial : bool
        Whether decisions in a row may share a part of their draw, as the states of a chain do.
    """

    stats = Stats()
    trouble: str | None = None
    interrupted = False
    serial: ClassVar[bool] = False

    def __init__(self, model: CompiledModel, rng: np.random.Generator) -> None:
        self.model, self.rng = model, rng

    @abstractmethod
    def update(self, rows: Array) -> None:
        """Take in rows."""

    def remove(self, rows: Array) -> None:
        """Take earlier rows out again, given with the weights that they have by now.

        By default they are subtracted, by an `update` with the weights negated. That suits a belief
        which keeps sums over the rows; any other overrides it.
        """
        self.update(negated(rows))

    @abstractmethod
    def discount(self, factor: float) -> None:
        """Multiply the weight of every row so far."""

    @abstractmethod
    def draws(self, count: int) -> Array:
        """Draw independent points."""

    def draw(self) -> Array:
        """Draw the point for one decision."""
        return self.draws(1)[0]

    def draw_for(self, candidates: Table) -> tuple[Array, Any]:
        """Draw for one decision among some rows. Return a point, and ``source[0]``: the whole one.

        The first need be right only where the candidates' rewards read it, and until the next call.
        Decisions call this on a `serial` belief, and `draw` on any other.
        """
        point = self.draw()
        return point, (point,)

    def detach(self) -> None:  # noqa: B027
        """Make later draws of a `serial` belief independent of earlier ones, given the rows."""

    def cloud(self, count: int) -> Array:
        """Draw points to average over, at a cost that is flat in the rows; they may repeat."""
        return self.draws(count)

    def chains(self, draws: int, chains: int) -> tuple[Array, dict[str, Array]]:
        """Return points by chain and draw, and ArviZ's sample statistics for them."""
        return self.draws(chains * draws).reshape(chains, draws, -1), {}

    def kept_chains(
        self, draws: int, chains: int, keep: Callable[[Array], Array]
    ) -> tuple[Array, dict[str, Array]]:
        """Return `chains` with only what ``keep`` makes of their points, in little memory."""
        each, kept, statistics = chains * self.model.space.size, [], []
        most = draws if draws * each <= MAX_HELD else max(PIECE // each, 1)
        for first in range(0, draws, most):
            points, figures = self.chains(min(most, draws - first), chains)
            kept.append(keep(points))
            statistics.append(figures)
        joined = {name: np.hstack([part[name] for part in statistics]) for name in figures}
        return np.concatenate(kept, axis=1), joined


class Sampler(ABC):
    """The settings of one algorithm, and what it can do.

    Attributes
    ----------
    name : str
    approximate : bool
        Whether its draws only approximate the posterior, however long it runs.
    closed_form : bool
        Whether it draws from the model's closed form. It then keeps sums and no rows, and that form
        is no independent check of it.
    incremental : bool
        Whether a draw after one more row costs far less than starting again.
    costly_draws : bool
        Whether fresh draws cost more than reweighting old ones by new rows.
    """

    name: ClassVar[str]
    approximate: ClassVar[bool] = False
    closed_form: ClassVar[bool] = False
    incremental: ClassVar[bool] = True
    costly_draws: ClassVar[bool] = False

    @abstractmethod
    def describe(self, model: CompiledModel) -> str:
        """Say how the model will be sampled, or raise `ValueError` if it cannot be."""

    @abstractmethod
    def start(self, model: CompiledModel, rng: np.random.Generator) -> Belief:
        """Return the prior as a belief."""
