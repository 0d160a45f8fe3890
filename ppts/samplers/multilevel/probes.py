"""Measures how far a row moves the shared variables, once its levels have taken their part."""

from typing import Any

import numpy as np

from ppts.kernels.machine import Array, kernel
from ppts.samplers.multilevel.algebra import colour, whiten
from ppts.samplers.multilevel.factor import Factor
from ppts.samplers.multilevel.levels import PREDICTOR
from ppts.samplers.multilevel.state import State
from ppts.samplers.multilevel.transport import Transport

_COUNT = 6


class Probes:
    """Shared variables drawn around a pilot's, and how each would shift every level.

    The shifts follow new rows as the members of an ensemble Kalman filter do.
    """

    def __init__(self, pilot: State, factor: Factor, rng: np.random.Generator) -> None:
        self._pilot, size = pilot, len(pilot.shared)
        self._shared = np.empty((_COUNT * bool(size), size))
        self._shifts = tuple(np.zeros((len(self._shared), *own.shape)) for own in pilot.offsets)
        if not size:
            return
        transport = Transport(pilot, pilot)
        # The smaller plates follow the shared variables, and add no noise of their own.
        basis = np.linalg.qr(factor.rows(size).T)[0]
        for probe, step in enumerate(rng.standard_normal((_COUNT, size)) @ basis.T):
            visit = transport(transport.start.position + factor.times(step))
            self._shared[probe] = visit.shared
            for shifts, own, start in zip(self._shifts, visit.offsets, pilot.tracked, strict=True):
                shifts[probe, : len(own)] = own - start

    def news(self, row: Array, place: int) -> Array:
        """Return the news in a row that has come or gone at a position, for `squared_shift`.

        The pilot's levels must be at their modes with the row, and their roots as they are now.
        """
        if not len(self._shared):
            return no_news()
        pilot, linear = self._pilot, self._pilot.predictor.linear
        parts = linear(self._shared, pilot.predictor.cells, row)
        logp, slope, curvature = pilot.own_terms(row, place)
        own = pilot.terms[PREDICTOR, place], slope, curvature, row[-1] < 0
        news = _absorb(pilot.plates, self._shifts, place, parts, *own)
        if pilot.predictor.reads_shared:
            news[:-1] += [pilot.own_terms(row, place, shared)[0] - logp for shared in self._shared]
        return news


def no_news() -> Array:
    """Return a score of zero for each probe, and then no information."""
    return np.zeros(_COUNT + 1)


def squared_shift(news: Array) -> float:
    """Return how far a sum of news moves the posterior, in its deviations. It may be NaN."""
    return (news[:-1] @ news[:-1] / _COUNT + news[-1]) / 2


@kernel
def _absorb(
    plates: Any,
    shifts: Any,
    place: int,
    parts: Array,
    predictor: float,
    slope: float,
    curvature: float,
    leaving: bool,
) -> Array:
    """Shift a row's levels to close part of each probe's gap in its predictor; give its news."""
    news = np.zeros(len(parts) + 1)
    for probe in range(len(parts)):
        gap, column = parts[probe, 0] - predictor, 1
        for at in range(len(plates)):
            slots, design, offsets, _, _ = plates[at]
            for a in range(design.shape[1]):
                offset = offsets[slots[place], a] + shifts[at][probe, slots[place], a]
                gap += parts[probe, column] * offset
                column += 1
        left = gap
        for at in range(len(plates)):
            slots, design, _, _, roots = plates[at]
            gain, pull = design[place : place + 1].copy(), curvature * left
            whiten(roots, slots[place], gain)
            colour(roots, slots[place], gain)
            for a in range(design.shape[1]):
                shifts[at][probe, slots[place], a] -= pull * gain[0, a]
                left -= pull * gain[0, a] * design[place, a]
        # The score is along the gap as it is without the row.
        news[probe] = slope * (left if leaving else gap)
        news[-1] += abs(curvature * gap * left) / len(parts)
    return news
