"""A model's posterior as a target. No other file of the sampler looks inside a model."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

import numpy as np
from pytensor.graph.traversal import ancestors

from ppts.kernels.machine import Array
from ppts.kernels.table import MergedTable, Table
from ppts.model import CompiledModel
from ppts.model.blocks import Blocks
from ppts.model.reader import Free
from ppts.model.search import possible_start, pull_in
from ppts.model.space import Space
from ppts.samplers.smc import tuning
from ppts.samplers.smc.target import Density, Starts


class Posterior:
    """A `ppts.samplers.smc.target.Target` with rows that change, and a prior to draw from.

    Attributes
    ----------
    table : MergedTable
        The rows that the density is given. It starts empty.
    improper : bool
        Whether the prior is flat, so that there is no density without rows.
    """

    def __init__(self, model: CompiledModel) -> None:
        self._model, space = model, model.space
        self._log_likelihood = model.log_likelihood
        self.table = MergedTable(model.rows.widths)
        self.density = Density(
            space.raw_size, space.continuous, model.log_prior, model.log_likelihood, self.table
        )
        self.walls, self.supports = space.walls, space.supports
        self.angles: Sequence[slice] = space.angles
        self.improper = bool(space.flat)

    @property
    def variables(self) -> dict[str, slice]:
        """The coordinates of each free variable."""
        return self._model.space.raw_slices

    def emptied(self) -> "Posterior":
        """Return the same with no rows."""
        return Posterior(self._model)

    def part(self, raws: Array) -> Array:
        """Return the positions that a stack of the model's raw points holds."""
        return raws

    def starts(self, count: int, rng: np.random.Generator) -> Starts:
        """Find positions for so many particles: prior draws, as far as the rows allow them."""
        space, density = self._model.space, self.density
        valid, tried = density.sift(self._candidates(rng, count), count)
        all_valid = len(valid) == len(tried)
        if valid:
            positions = np.array(valid)
        else:
            positions = self.part(possible_start(self._model, self.table.rows())[None])
        if self.table.size and not all_valid:
            start = self.part(space.start[None])[0, : density.continuous]
            positions = pull_in(start, positions, lambda some: density.at(some).log_density)
        positions = np.resize(positions, (count, density.size))
        self._check_proper(positions)
        exact = all_valid and self._has_exact_prior_draws() and not self.table.size
        return Starts(positions, exact, np.array(tried[:count]))

    def tabulate(self, rows: Array) -> Table:
        """Return a table of just these flat rows."""
        return self._model.rows.table(rows)

    @property
    def likelihood_address(self) -> int:
        """The machine code of `likelihood`, for kernels."""
        return self._log_likelihood.address

    def likelihood(self, positions: Array, table: Table) -> Array:
        """Return a table's log likelihood at each position, followed by its gradient."""
        points = np.ascontiguousarray(positions)
        return self._log_likelihood(points, self.density.continuous + 1, table)

    def row_log_likelihoods(self, position: Array, rows: Array) -> Array:
        """Return the log likelihood of each flat row at one position."""
        point = self._model.space.constrain(position[None].copy())
        return self._model.row_log_likelihood(point, len(rows), self.tabulate(rows))[0]

    def draw_prior(self, count: int, rng: np.random.Generator) -> Array:
        """Draw positions from the prior, where there are `prior_groups`."""
        return self.part(np.array([self._model.space.forward(rng)[1] for _ in range(count)]))

    def prior_quantiles(self) -> Array:
        """Return rising quantiles of the prior, or guesses at them, by continuous coordinate."""
        return _prior_quantiles(self._model.space)

    def prior_groups(self) -> list[Array]:
        """Return the coordinates of each draw that has modes which no one site covers.

        Such a draw is an entry of a discrete variable or of a mixture of vectors, with what it
        feeds.
        """
        space, found = self._model.space, []
        for free in space.free if self._has_exact_prior_draws() else ():
            op = free.rv.owner.op
            axes = getattr(op, "ndim_supp", 0) or 0
            if not (free.discrete or (axes and "Mixture" in type(op).__name__)):
                continue
            shape = free.raw.type.shape[: free.raw.ndim - axes]
            parts = [
                np.arange(space.raw_size)[space.raw_slices[each.name]]
                for each in [free, *_descendants(space, free)]
                if each.raw.type.shape[: len(shape)] == shape
            ]
            entries = np.hstack([part.reshape(math.prod(shape), -1) for part in parts])
            span = np.diff(space.supports[parts[0] - space.continuous]).max() if not axes else 0
            if axes or entries.shape[1] > 2 or span >= tuning.FEW_VALUES:
                found += list(entries)
        return found

    def _candidates(self, rng: np.random.Generator, count: int) -> Iterable[Array]:
        return self._model.space.candidates(rng, count)

    def _has_exact_prior_draws(self) -> bool:
        return self._model.space.forward_is_exact and self._model.space.can_draw_forward

    def _check_proper(self, positions: Array) -> None:
        """Refuse a flat prior along which the density has the same slope at every position."""
        for name in self._model.space.flat:
            slopes = self.density.at(positions).gradient[:, self.variables[name]]
            if (slopes == slopes[0]).all(axis=0).any():
                raise ValueError(
                    f"{name!r} has a flat prior and the rows do not pin it down, so it has no "
                    "finite density to draw from. Give it a proper prior, such as a wide pm.Normal."
                )


class BlockPosterior(Posterior):
    """The posterior of one of a model's separate blocks. Its table takes only that block's rows."""

    def __init__(self, model: CompiledModel, blocks: Blocks, level: int) -> None:
        self._model, self._blocks, self._level, space = model, blocks, level, model.space
        self._cells, continuous = blocks.cells[level], blocks.continuous
        self._log_likelihood = blocks.log_likelihood
        self.table = MergedTable(model.rows.widths)
        self.density = Density(
            len(self._cells) + 1, continuous, blocks.log_prior, blocks.log_likelihood, self.table
        )
        self.walls = np.empty((0, continuous)), np.empty(0)
        # The block's number has no support, so no move proposes to change it.
        self.supports = space.supports[self._cells[continuous:] - space.continuous]
        self.angles = [
            own for name, own in blocks.variables.items() if space.raw_slices[name] in space.angles
        ]
        self.improper = False

    @property
    def variables(self) -> dict[str, slice]:
        return self._blocks.variables

    def emptied(self) -> Posterior:
        return BlockPosterior(self._model, self._blocks, self._level)

    def part(self, raws: Array) -> Array:
        return np.column_stack([raws[:, self._cells], np.full(len(raws), self._level)])

    def row_log_likelihoods(self, position: Array, rows: Array) -> Array:
        table = self.tabulate(rows)
        return self._blocks.row_log_likelihood(position[None].copy(), len(rows), table)[0]

    def prior_quantiles(self) -> Array:
        return super().prior_quantiles()[self._cells[: self.density.continuous]]

    def prior_groups(self) -> list[Array]:
        groups = super().prior_groups()
        firsts = np.isin([group[0] for group in groups], self._cells).nonzero()[0]
        return [np.isin(self._cells, groups[at]).nonzero()[0] for at in firsts]

    def _candidates(self, rng: np.random.Generator, count: int) -> Iterator[Array]:
        # A draw of the prior holds every block, so they all start from the same few hundred.
        sample = self.part(prior_sample(self._model.space))
        yield from rng.permutation(sample)
        for raw in super()._candidates(rng, count):
            yield self.part(raw[None])[0]


def _descendants(space: Space, free: Free) -> list[Free]:
    return [f for f in space.free if f is not free and free.rv in ancestors([f.rv])]


@lru_cache(maxsize=4)
def prior_sample(space: Space) -> Array:
    """Return the same raw draws from the prior, or guesses at them, to every caller."""
    return np.array(list(space.bulk(tuning.PRIOR_DRAWS)))


@lru_cache(maxsize=4)
def _prior_quantiles(space: Space) -> Array:
    draws = np.nan_to_num(prior_sample(space)[:, : space.continuous], posinf=0, neginf=0)
    return np.quantile(draws, tuning.PRIOR_QUANTILES, axis=0).T.copy()
