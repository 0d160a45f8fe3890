"""Decides when to look again for modes and heavy tails, and gives the particles what is found.

A search costs some hundreds of passes over the rows. It comes when they have grown by a fixed
factor, or their misfit has, so the cost of a round stays flat.
"""

import numpy as np

from ppts.kernels.machine import Array
from ppts.samplers import swaps
from ppts.samplers.particles import Particles
from ppts.samplers.states import target_of
from ppts.samplers.survey import Survey

_FEWEST_ROWS, _MANY_ROWS = 8, 200
# New rows for each old one before a search; before a survey where there are sites, and where every
# line looked log-concave.
_TURNOVER, _TURNOVER_WITH_SITES, _TURNOVER_IF_PLAIN = 1.0, 0.25, 7.0
# A row misfits by how far its log likelihood lies below the usual, less this. The usual is the
# best average that so many rows or more have had.
_SLACK, _SETTLED = 4.0, 16
_MISFIT_GROWTH, _LEAST_MISFIT = 0.4, 5.0
_ODD_ROWS = 64
# States that keep this much of their place through a sweep may lack a site.
_STICKY = 0.8
# Tempering steps that mark a surprise.
_STAGES = 8


class Explorer:
    """Watches the rows that some particles take in."""

    def __init__(self, particles: Particles) -> None:
        self._particles, self._survey = particles, Survey(particles.model.space)
        space = particles.model.space
        # An optimiser cannot climb between walls, nor along discrete coordinates.
        self._climbs = not len(space.walls[1]) and space.continuous > 0
        self._weight = float(particles.table.weights.sum())
        self._unsurveyed = self._unclimbed = self._misfit = self._new_misfit = 0.0
        self._usual = -np.inf
        self._unjudged: list[Array] = []
        self._odd_rows = particles.model.rows.blank(0)
        self._surprised, self._prior_has_sites = False, False
        if blocks := swaps.blocks(space):
            particles.mover.swaps = swaps.Swaps(space, blocks)
        self._search(climb=particles.table.size > 0, first=True)
        self._prior_has_sites = bool(particles.mover.sites)

    def note(self, rows: Array, stages: int = 0) -> None:
        """Count rows that were all added, or all taken out, in so many steps of tempering."""
        weight = float(rows[0, -1] if len(rows) == 1 else rows[:, -1].sum())
        self._surprised |= stages > _STAGES
        if weight < 0:
            self.discount(max(1 + weight / max(self._weight, -weight), 0))
            return
        self._weight += weight
        self._unsurveyed += weight
        self._unclimbed += weight
        if not self._survey.log_concave:
            self._unjudged.append(rows)

    def discount(self, factor: float) -> None:
        """Lower the weight of all earlier rows."""
        self._weight *= factor
        self._misfit *= factor

    def explore(self) -> None:
        """Search if that is due, and renew the particles if a mode has risen."""
        particles = self._particles
        if len(self._unjudged) > min(self._weight // 100, 8):
            self._judge()
        climb = self._surprised or self._is_due(self._unclimbed, _TURNOVER)
        mover = particles.mover
        hard = self._prior_has_sites or mover.sites or mover.memory > _STICKY
        if climb or (hard and self._is_due(self._unsurveyed, _TURNOVER_WITH_SITES)):
            self._search(climb)
        elif particles.lacks_a_mode():
            if len(particles.peaks.states):
                particles.peaks.climb(particles.target(), mover.halves[0].frame)
            particles.redistribute()

    def _is_due(self, new: float, turnover: float) -> bool:
        return new >= max(_FEWEST_ROWS, turnover * (self._weight - new))

    def _judge(self) -> None:
        """Measure how badly the latest rows fit, under one of the states."""
        particles, model = self._particles, self._particles.model
        rows, self._unjudged = np.concatenate(self._unjudged), []
        state = particles.states[particles.log_weights.argmax()]
        point = model.space.constrain(state[None, : model.space.raw_size].copy())
        logps = model.row_log_likelihood(point, len(rows), model.rows.table(rows))[0]
        average = state[particles.layout.likelihood.start] / max(self._weight, 1e-300)
        # The average sinks as a change goes on, and would hide its later rows.
        self._usual = max(self._usual, average) if self._weight > _SETTLED else average
        misfits = np.fmax(self._usual - logps - _SLACK, 0)
        if misfits.any():
            self._odd_rows = np.vstack([self._odd_rows, rows[misfits > 0]])[-_ODD_ROWS:]
            self._new_misfit += misfits @ rows[:, -1]
            self._surprised |= self._new_misfit > max(_LEAST_MISFIT, _MISFIT_GROWTH * self._misfit)

    def _search(self, climb: bool, first: bool = False) -> None:
        particles, model = self._particles, self._particles.model
        mover, peaks, target = particles.mover, particles.peaks, particles.target()
        states = particles.states[particles.log_weights > particles.log_weights.max() - 3]
        plain = self._survey.log_concave and not (mover.sites or self._surprised)
        plain &= self._weight > _MANY_ROWS and not first
        survey = not plain or self._is_due(self._unsurveyed, _TURNOVER_IF_PLAIN)
        if climb:
            if self._climbs and particles.table.size:
                odd = model.rows.table(self._odd_rows)
                misfits = target_of(model, odd) if odd.size else None
                peaks.search(target, misfits, states, mover.halves[0].frame, particles.rng)
            self._misfit, self._new_misfit = self._misfit + self._new_misfit, 0.0
            self._unclimbed, self._surprised = 0.0, False
        known = {(site.switch, *site.block) for site in mover.sites}
        if survey:
            mover.sites = self._survey.sites(target, states, peaks.states, particles.rng)
            self._unsurveyed = 0.0
        mover.peaks = peaks.contenders
        new = any((site.switch, *site.block) not in known for site in mover.sites)
        if new or (climb and len(peaks.states)) or particles.lacks_a_mode():
            particles.redistribute()
