"""Moves the levels of a plate, all at once but each on its own, given everything else.

A row's *site* is the quadratic that matches its log likelihood at an *anchor*. With the prior,
a level's sites make a Gaussian, around which it moves by split HMC.

A *likelihood* is ``(address, shared, data, capacity, columns)``, and a *plate* is
``(slots, design, offsets, precisions, roots)``. The ``rows`` must be all that the levels have.
"""

from typing import Any

import numpy as np

from ppts.kernels.machine import Array, evaluate, inner, kernel
from ppts.samplers.multilevel.algebra import (
    add_squares,
    collect,
    colour,
    factorise,
    spread,
    whiten,
)

# The rows of ``terms``, which has a column for each row of the table.
PREDICTOR, LOGP, SLOPE, SITE_SLOPE, SITE_CURVATURE = range(5)
TERMS = 5

# A kick from far up an exponential wall would only be refused. The bound is for each offset.
_STRONGEST_FORCE = 2.0
# The squared distance from a mode, in deviations, at which Newton's method stops.
_NEAR = 1e-2


@kernel
def likelihood_at(likelihood: Any, rows: Array, predictors: Array) -> Array:
    """Return some rows' weighted log likelihoods, slopes and curvatures, at their predictors."""
    address, shared, data, capacity, columns = likelihood
    table, out = np.empty((len(columns) + 1, len(rows))), np.empty((3, len(rows)))
    for c in range(len(columns)):
        start = columns[c] * capacity
        for i in range(len(rows)):
            table[c, i] = data[start + rows[i]]
    for i in range(len(rows)):
        table[len(columns), i] = predictors[i]
    evaluate(address, shared, table, len(rows), 0, len(rows), out.reshape(out.size))
    return out


@kernel
def refresh(likelihood: Any, plates: Any, rows: Array, terms: Array, anchors: Array) -> None:
    """Recompute rows' terms, and with them the precisions and roots of their levels."""
    changes = _refresh_rows(likelihood, rows, terms, anchors)
    for plate in plates:
        _refresh_levels(plate, rows, changes)


@kernel
def leverage(plate: Any, row: int) -> float:
    """Return the variance that a row's level gives its predictor."""
    slots, design, _, _, roots = plate
    whitened, total = design[row : row + 1].copy(), 0.0
    whiten(roots, slots[row], whitened)
    for a in range(design.shape[1]):
        total += whitened[0, a] ** 2
    return total


@inner
def _refresh_rows(likelihood: Any, rows: Array, terms: Array, anchors: Array) -> Array:
    """Recompute rows' terms, and return the changes in their sites' curvatures."""
    predictors, changes = np.empty(len(rows)), np.empty(len(rows))
    for i in range(len(rows)):
        predictors[i], changes[i] = terms[PREDICTOR, rows[i]], anchors[rows[i]]
    own, sites = (
        likelihood_at(likelihood, rows, predictors),
        likelihood_at(likelihood, rows, changes),
    )
    for i in range(len(rows)):
        row, finite = rows[i], abs(sites[1, i]) + abs(sites[2, i]) < np.inf
        curvature = max(sites[2, i], 0.0) if finite else 0.0
        changes[i] = curvature - terms[SITE_CURVATURE, row]
        terms[LOGP, row], terms[SLOPE, row] = own[0, i], own[1, i]
        terms[SITE_SLOPE, row], terms[SITE_CURVATURE, row] = sites[1, i] if finite else 0, curvature
    return changes


@inner
def _refresh_levels(plate: Any, rows: Array, changes: Array) -> None:
    """Bring the precisions and roots of some rows' levels in line with changes in curvature."""
    slots, design, _, precisions, roots = plate
    add_squares(rows, slots, design, 0, changes, precisions)
    for row in rows:
        roots[slots[row], 0, 0] = -1.0
    for row in rows:
        if roots[slots[row], 0, 0] < 0:
            factorise(precisions, roots, slots[row])


@kernel
def split_hmc(
    likelihood: Any,
    plate: Any,
    rows: Array,
    first: int,
    terms: Array,
    anchors: Array,
    momenta: Array,
    allowances: Array,
    steps: int,
    angle: float,
) -> int:
    """Move levels from slot ``first`` on, one for each momentum, and count those that moved.

    A level moves if its energy rises by less than its allowance, an exponential draw. With no
    ``steps``, it goes to where its momentum lies in its Gaussian.
    """
    slots, design, offsets, _, roots = plate
    count, width = momenta.shape
    predictors, values = np.empty(len(rows)), np.empty(len(rows))
    found = np.empty((3, len(rows)))
    start, shift = np.empty((count, width)), np.zeros((count, width))
    for j in range(count):
        for a in range(width):
            start[j, a] = offsets[first + j, a]
    for i in range(len(rows)):
        row = rows[i]
        predictors[i] = terms[PREDICTOR, row]
        found[0, i], found[1, i] = terms[LOGP, row], terms[SLOPE, row]
        values[i] = terms[SITE_CURVATURE, row] * (predictors[i] - anchors[row])
        values[i] -= terms[SITE_SLOPE, row]
    collect(rows, slots, design, first, values, start)
    whiten(roots, first, start)
    places, spare = start.copy(), allowances.copy()
    kick, turns = angle / 2 if steps else 0.0, max(steps, 1)
    cos, sin = np.cos(angle), np.sin(angle)
    for turn in range(turns + 1):
        # The energy counts at the start and at the end, where the kicks are half as strong.
        sign = 1.0 if turn == 0 else -1.0 if turn == turns else 0.0
        for i in range(len(rows)):
            row = rows[i]
            gap, slope = predictors[i] - anchors[row], terms[SITE_SLOPE, row]
            bend = terms[SITE_CURVATURE, row] * gap
            values[i] = found[1, i] - slope + bend
            if sign:
                spare[slots[row] - first] -= sign * (found[0, i] - (slope - bend / 2) * gap)
        forces = np.zeros((count, width))
        collect(rows, slots, design, first, values, forces)
        whiten(roots, first, forces)
        for j in range(count):
            for a in range(width):
                place, momentum, force = places[j, a], momenta[j, a], forces[j, a]
                force = (
                    min(max(force, -_STRONGEST_FORCE), _STRONGEST_FORCE) if force == force else 0
                )
                kicked = momentum + (2 - abs(sign)) * kick * force
                spare[j] += sign * (place**2 + (momentum if turn == 0 else kicked) ** 2) / 2
                if turn < turns:
                    places[j, a] = cos * place + sin * kicked
                    momenta[j, a] = cos * kicked - sin * place
                    shift[j, a] = places[j, a] - start[j, a]
        if turn < turns:
            colour(roots, first, shift)
            for i in range(len(rows)):
                predictors[i] = terms[PREDICTOR, rows[i]]
            spread(rows, slots, design, first, shift, predictors)
            found = likelihood_at(likelihood, rows, predictors)
    moved = 0
    for j in range(count):
        spare[j] = spare[j] if steps else 1.0
        if spare[j] > 0:
            moved += 1
            for a in range(width):
                offsets[first + j, a] += shift[j, a]
    for i in range(len(rows)):
        row = rows[i]
        if spare[slots[row] - first] > 0:
            terms[PREDICTOR, row] = predictors[i]
            terms[LOGP, row], terms[SLOPE, row] = found[0, i], found[1, i]
    return moved


@kernel
def newton(likelihood: Any, plate: Any, rows: Array, first: int, count: int, terms: Array) -> None:
    """Take levels, and their rows' predictors, to their modes by Newton's method."""
    slots, design, offsets, _, _ = plate
    width = design.shape[1]
    tried, kept = np.zeros((count, width)), np.zeros((count, width))
    best, roots = np.full(count, -np.inf), np.zeros((count, width, width))
    predictors = np.empty(len(rows))
    # Down an exponential wall, a step gains only one unit.
    for _ in range(800):
        for i in range(len(rows)):
            predictors[i] = terms[PREDICTOR, rows[i]]
        spread(rows, slots, design, first, tried, predictors)
        found = likelihood_at(likelihood, rows, predictors)
        heights, steps = np.zeros(count), np.empty((count, width))
        precisions = np.zeros((count, width, width))
        for i in range(len(rows)):
            heights[slots[rows[i]] - first] += found[0, i]
        add_squares(rows, slots, design, first, found[2], precisions)
        for j in range(count):
            factorise(precisions, roots, j)
            for a in range(width):
                steps[j, a] = -offsets[first + j, a] - tried[j, a]
                heights[j] -= steps[j, a] ** 2 / 2
        collect(rows, slots, design, first, found[1], steps)
        whiten(roots, 0, steps)
        distances = np.zeros(count)
        for j in range(count):
            for a in range(width):
                distances[j] += steps[j, a] ** 2
        colour(roots, 0, steps)
        done = True
        for j in range(count):
            better = heights[j] >= best[j] and distances[j] < np.inf
            best[j] = heights[j] if better else best[j]
            for a in range(width):
                if better:
                    kept[j, a] = tried[j, a]
                    tried[j, a] += steps[j, a] if distances[j] > _NEAR else 0.0
                else:
                    tried[j, a] += 0.75 * (kept[j, a] - tried[j, a])
                done &= abs(tried[j, a] - kept[j, a]) <= 1e-12 * (1 + abs(kept[j, a]))
        if done:
            break
    for j in range(count):
        for a in range(width):
            offsets[first + j, a] += kept[j, a]
    predictors = np.zeros(len(rows))
    spread(rows, slots, design, first, kept, predictors)
    for i in range(len(rows)):
        terms[PREDICTOR, rows[i]] += predictors[i]
