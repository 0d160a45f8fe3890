"""A Gaussian that follows the rows: folded cheaply, fitted again when strained, and checked."""

import contextlib

import numpy as np

from ppts.kernels.machine import Array
from ppts.model import CompiledModel
from ppts.model.search import possible_start
from ppts.samplers.approximate import cut, meanfield, newton, selfcheck
from ppts.samplers.approximate.allowed import draw
from ppts.samplers.approximate.anchor import Anchor, FitError, distance
from ppts.samplers.approximate.density import LogPosterior, usable
from ppts.samplers.approximate.design import Design, balanced, grouped
from ppts.samplers.base import Belief, Stats
from ppts.samplers.gaussian import GaussianFit

# Tolerances in standard deviations: of a fit that later ones will replace, and of any other.
_ROUTINE, _PRECISE = 0.03, 1e-4
# How far folding may leave the Gaussian from the next fit, and the limits of the strain allowed.
_DRIFT = 0.1
_LEAST_STRAIN, _MOST_STRAIN = 1 / 32, 1 / 2
# Up to this many rows, each doubling also brings a fit from afresh.
_FEW_ROWS = 256
# Any posterior may be lopsided on its first few rows, which says little about the rest.
_FIRST_CHECK, _CHECK_GROWTH = 6, 4


class Approximation(Belief):
    """The belief of `ADVI`, `FullRankADVI` and `Laplace`, whose settings it takes.

    Attributes
    ----------
    gaussian : GaussianFit
        The law of the last raw draw, before any cut.
    """

    gaussian: GaussianFit
    # The same before mean-field drops a cut fit's correlations, and a point that the prior allows.
    _fitted: GaussianFit
    _inside: Array

    def __init__(
        self,
        model: CompiledModel,
        rng: np.random.Generator,
        design: Design,
        diagonal: bool,
        fold: bool,
        check: bool,
    ) -> None:
        super().__init__(model, rng)
        self._design, self._diagonal, self._folds = design, diagonal, fold
        self._density = LogPosterior(model)
        self._cut = bool(len(model.space.walls[1]))
        self._anchor: Anchor | None = None
        self._allowed = 2 * _LEAST_STRAIN
        self._current = self._folding = self._precise = False
        self._seen = self._seen_at_fit = self._seen_at_scouting = 0
        self._next_check = _FIRST_CHECK if check else np.inf
        self._setback: str | None = None
        self._verdict: str | None = None

    def update(self, rows: Array) -> None:
        self._seen += len(rows)
        self._current = self._precise = False
        self._density.update(rows)
        self._folding = self._folding and self._seen <= 2 * self._seen_at_fit
        if self._folding and (anchor := self._anchor):
            table = rows[0] if len(rows) == 1 else self.model.rows.table(rows)
            change = self.model.log_likelihood(anchor.points, self._density.size + 1, table)
            self._folding = anchor.fold(change)

    def discount(self, factor: float) -> None:
        self._current = self._precise = False
        self._density.discount(factor)
        if self._folding and self._anchor:
            self._anchor.discount(factor)

    def draws(self, count: int) -> Array:
        return self.model.space.constrain(self._raw_draws(count))

    def chains(self, draws: int, chains: int) -> tuple[Array, dict[str, Array]]:
        # The weights cost a pass over the rows for each draw, beside which a full fit is cheap.
        self._catch_up()
        if not self._precise:
            self._refit(self._fitted, _PRECISE)
        raw = self._raw_draws(chains * draws)
        logps, log_weights = selfcheck.weigh(self._density, self.gaussian, raw)
        return self.model.space.constrain(raw).reshape(chains, draws, -1), {
            "lp": logps.reshape(chains, draws),
            "log_weight": log_weights.reshape(chains, draws),
        }

    def _raw_draws(self, count: int) -> Array:
        self._catch_up()
        raw = draw(self.model, self.gaussian, self._inside, count, self.rng)
        if count:
            self._inside = raw[-1]
        self.stats = Stats(np.nan, np.nan, self._density.evaluations)
        self._density.evaluations = 0
        return raw

    def _catch_up(self) -> None:
        if self._current:
            return
        if self._anchor is None:
            self._refit(None, _PRECISE)
        else:
            folded, strain = self._anchor.solve() if self._folding else (self._fitted, np.inf)
            if strain <= self._allowed:
                self._adopt(folded)
            elif strain < 1:
                self._refit(folded, _ROUTINE)
                self._learn_allowance(folded, strain)
            else:
                surprising = self._seen > self._seen_at_fit + 1 or not self._folds
                self._refit(self._fitted, _PRECISE if surprising else _ROUTINE)
        if self._seen >= self._next_check:
            self._check()
        self._current = True

    def _adopt(self, fitted: GaussianFit) -> None:
        self._fitted = self.gaussian = fitted
        if self._diagonal and fitted.factor.ndim == 2:
            self.gaussian = cut.decorrelate(fitted, self.model.space.walls)

    def _learn_allowance(self, folded: GaussianFit, strain: float) -> None:
        """Allow the strain at which folding would have drifted just as far as it may."""
        drift = distance(folded.dense() if self._fitted.factor.ndim == 2 else folded, self._fitted)
        change = min(max(strain / self._allowed * _DRIFT / max(drift, 1e-9), 0.5), 1.5)
        self._allowed = min(max(self._allowed * change, _LEAST_STRAIN), _MOST_STRAIN)

    def _refit(self, start: GaussianFit | None, tolerance: float) -> None:
        """Fit to all the rows, and say what went wrong if anything did."""
        self._folding, self._setback = False, None
        anchor = self._search(self._design, start, tolerance)
        if self._design.local and not (anchor and anchor.converged):
            # A mode can be missing for a few rounds only, as while the rows fit without noise.
            anchor = self._search(balanced(self._density.size), start, tolerance)
            self._setback = selfcheck.NO_MODE
        if anchor is None or (self.model.space.flat and not anchor.converged):
            raise ValueError(selfcheck.no_fit(self.model))
        if not anchor.converged:
            self._setback = selfcheck.UNCONVERGED
        self._anchor, self._seen_at_fit = anchor, self._seen
        if not self._cut:
            self._inside = anchor.points[0]
        self._adopt(anchor.solve()[0])
        self._folding, self._precise = self._folds, tolerance == _PRECISE
        self.trouble = self._setback or self._verdict

    def _search(self, design: Design, start: GaussianFit | None, tolerance: float) -> Anchor | None:
        """Fit from the last fit, and afresh if that leads nowhere or may have the wrong mode."""
        few, bulk = self._density.table.size <= _FEW_ROWS, self._seen > 3 * self._seen_at_fit
        scouting = self._seen >= 2 * self._seen_at_scouting and (few or bulk) and not self._cut
        if scouting:
            self._seen_at_scouting = self._seen
        best = None
        for origin in [start] if start is None else [start, None]:
            with np.errstate(all="ignore"), contextlib.suppress(FitError, np.linalg.LinAlgError):
                found = self._fit(design, origin or self._fresh_start(), tolerance)
                if best is None or not best.converged or self._beats(found, best):
                    best = found
                if best.converged and not scouting:
                    break
        return best

    def _beats(self, rival: Anchor, held: Anchor) -> bool:
        """Whether a rival fit shows clearly more evidence, so that equal modes do not alternate."""
        return rival.converged and rival.evidence(self._density) > held.evidence(self._density) + 1

    def _fit(self, design: Design, start: GaussianFit, tolerance: float) -> Anchor:
        density = self._density
        if not self._cut:
            fit = meanfield.fit if self._diagonal else newton.fit
            if not self._diagonal and start.factor.ndim == 1:
                # From afar, L-BFGS crosses heavy tails better than Newton steps do.
                rough = meanfield.fit(density, grouped(density.size), start, _ROUTINE)
                start = (rough.frame if rough.converged else start).dense()
            anchor = fit(density, design, start, tolerance)
            if anchor.converged or not cut.is_met(density, anchor, self.rng):
                return anchor
            start, self._inside = anchor.frame, anchor.points[0]
        anchor, self._inside = cut.fit(density, design.local, start, self._inside, self.rng)
        self._cut = True
        return anchor

    def _fresh_start(self) -> GaussianFit:
        """Return a narrow Gaussian at a point where the density is finite."""
        space = self.model.space
        # Just off the initial point, which symmetry often makes a saddle.
        near = space.start + 0.01 * self.rng.standard_normal(space.raw_size)
        for candidates in ([near, space.start], space.candidates(self.rng)):
            for raw in candidates:
                if usable(self._density(raw[None])[0][0]):
                    self._inside = raw
                    return GaussianFit(raw, np.full(len(raw), 0.1))
        self._inside = possible_start(self.model, self._density.table.rows())
        if not usable(self._density(self._inside[None])[0][0]):
            raise FitError
        return GaussianFit(self._inside, np.full(len(near), 0.1))

    def _check(self) -> None:
        # Its own generator, and no trace in the statistics: a check changes no decision.
        rng, evaluations = np.random.default_rng(self._seen), self._density.evaluations
        self._verdict = selfcheck.UNCHECKED  # Nor may a check that runs out of digits stop one.
        with np.errstate(all="ignore"), contextlib.suppress(ValueError):
            self._verdict = selfcheck.find_fault(self._density, self.gaussian, self._inside, rng)
        self._density.evaluations, self._next_check = evaluations, _CHECK_GROWTH * self._seen
        self.trouble = self._setback or self._verdict
