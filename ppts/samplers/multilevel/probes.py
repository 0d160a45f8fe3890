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
        self._shifts = [np.zeros((len(self._shared), *offsets.shape)) for offsets in pilot.offsets]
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
        gaps, start = parts[:, 0] - pilot.terms[PREDICTOR, place], 1
        for at, shifts in enumerate(self._shifts):
            start = _add_effects(pilot.plate(at), place, shifts, parts, start, gaps)
        left, (logp, slope, curvature) = gaps.copy(), pilot.own_terms(row, place)
        for at, shifts in enumerate(self._shifts):
            _absorb(pilot.plate(at), place, shifts, curvature, left)
        # The score is along the gaps as they are without the row.
        scores = slope * (left if row[-1] < 0 else gaps)
        if pilot.predictor.reads_shared:
            scores += [pilot.own_terms(row, place, shared)[0] - logp for shared in self._shared]
        return np.append(scores, abs(curvature * (gaps @ left)) / _COUNT)


def no_news() -> Array:
    """Return a score of zero for each probe, and then no information."""
    return np.zeros(_COUNT + 1)


def squared_shift(news: Array) -> float:
    """Return how far a sum of news moves the posterior, in its deviations. It may be NaN."""
    return (news[:-1] @ news[:-1] / _COUNT + news[-1]) / 2


@kernel
def _add_effects(
    plate: Any, place: int, shifts: Array, parts: Array, start: int, gaps: Array
) -> int:
    slots, design, offsets, _, _ = plate
    slot, width = slots[place], design.shape[1]
    for probe in range(len(gaps)):
        for a in range(width):
            gaps[probe] += parts[probe, start + a] * (offsets[slot, a] + shifts[probe, slot, a])
    return start + width


@kernel
def _absorb(plate: Any, place: int, shifts: Array, curvature: float, gaps: Array) -> None:
    """Shift a row's level so as to close part of each gap in its predictor."""
    slots, design, _, _, roots = plate
    gain, slot = design[place : place + 1].copy(), slots[place]
    whiten(roots, slot, gain)
    colour(roots, slot, gain)
    for probe in range(len(gaps)):
        pull = curvature * gaps[probe]
        for a in range(design.shape[1]):
            shifts[probe, slot, a] -= pull * gain[0, a]
            gaps[probe] -= pull * gain[0, a] * design[place, a]
