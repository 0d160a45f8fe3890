"""Maps noise to all the few effects at once, by their Gaussian with the largest plate summed out.

Their precision is then a Schur complement. For Normal outcomes that makes the noise exactly
standard and independent of the scales. Names are as in `ppts.samplers.multilevel.conditional`.

Each row reads some ``cells`` of the effects. These come in parts, and all the rows of a level of
the largest plate must read one part. A *pair* is such a level and a cell that it reads.
"""

from typing import Any

import numpy as np

from ppts.kernels.machine import Array, kernel
from ppts.samplers.multilevel.algebra import colour, factorise, whiten
from ppts.samplers.multilevel.conditional import gaussians, place, pull


def pair_up(cells: Array, slots: Array, count: int, shape: tuple[int, int]) -> Any:
    """Lay out effects of so many parts of a width, for rows in ``count`` levels.

    That is the cells and slots with each one's pair, each pair's cell in all and within its part,
    and each level's first pair.
    """
    size = max(shape[0] * shape[1], 1)
    keys, pairs = np.unique(slots[:, None] * size + cells, return_inverse=True)
    columns, starts = keys % size, keys.searchsorted(size * np.arange(count + 1))
    return cells, slots, pairs, columns, columns % max(shape[1], 1), starts


@kernel
def forward(
    layout: Any,
    block: Any,
    rows: Array,
    sites: Array,
    gaps: Array,
    predictors: Array,
    inverse: bool,
) -> tuple[float, Any]:
    """Do what `conditional.forward` does, with the design given at the cells."""
    (cells, slots, pairs, columns, within, starts), (own, design, offsets, noise) = layout, block
    count, width, size = len(starts) - 1, design.shape[1], offsets.shape[1]
    level_roots, level_means = gaussians(slots, design, count, rows, sites, gaps)
    colour(level_roots, 0, level_means)
    precisions, means = np.zeros((len(offsets), size, size)), np.zeros(offsets.shape)
    precision, mean = precisions.reshape(offsets.size, size), means.reshape(offsets.size)
    # How far each level's mean falls as the cell of a pair rises.
    loads = np.zeros((len(columns), width))
    for i in range(len(rows)):
        gap = gaps[i]
        for a in range(width):
            gap += design[i, a] * level_means[slots[i], a]
        for e in range(own.shape[1]):
            mean[cells[i, e]] += own[i, e] * (sites[0, i] - sites[1, i] * gap)
            for f in range(e + 1):
                precision[cells[i, e], within[pairs[i, f]]] += sites[1, i] * own[i, e] * own[i, f]
            for a in range(width):
                loads[pairs[i, e], a] += sites[1, i] * own[i, e] * design[i, a]
    pair_roots = np.empty((len(columns), width, width))
    for j in range(count):
        for p in range(starts[j], starts[j + 1]):
            for a in range(width):
                for b in range(width):
                    pair_roots[p, a, b] = level_roots[j, a, b]
    whiten(pair_roots, 0, loads)
    for j in range(count):
        for p in range(starts[j], starts[j + 1]):
            for a in range(width):
                for r in range(starts[j], p + 1):
                    precision[columns[p], within[r]] -= loads[p, a] * loads[r, a]
    colour(pair_roots, 0, loads)
    roots = np.zeros(precisions.shape)
    for j in range(len(roots)):
        factorise(precisions, roots, j)
    whiten(roots, 0, means)
    logp, flat = place(roots, means, offsets, noise, inverse), offsets.reshape(offsets.size)
    for i in range(len(rows)):
        for e in range(own.shape[1]):
            predictors[i] += own[i, e] * flat[cells[i, e]]
    return logp, (roots, means, loads, level_means)


@kernel
def backward(
    layout: Any,
    block: Any,
    kept: Any,
    rows: Array,
    sites: Array,
    gaps: Array,
    of_noise: Array,
    of_predictors: Array,
    of_sites: Array,
    of_design: Array,
) -> Array:
    """Do what `conditional.backward` does; this also adds to the largest design's gradient."""
    (cells, slots, pairs, columns, within, starts), (own, design, offsets, noise) = layout, block
    roots, means, loads, level_means = kept
    flat, of_flat = offsets.reshape(offsets.size), of_noise.reshape(offsets.size)
    count, width, reach = len(starts) - 1, design.shape[1], own.shape[1]
    for i in range(len(rows)):
        for e in range(reach):
            of_flat[cells[i, e]] += own[i, e] * of_predictors[i]
    of_sums, of_precisions = pull(roots, means, noise, of_noise)
    of_sum, of_precision = (
        of_sums.reshape(len(flat)),
        of_precisions.reshape(len(flat), noise.shape[1]),
    )
    # The loads times the precision's gradient, those times the loads again, and times the sum's.
    once, twice = np.zeros(loads.shape), np.zeros((count, width, width))
    along = np.zeros((count, width))
    for j in range(count):
        for p in range(starts[j], starts[j + 1]):
            for a in range(width):
                total = 0.0
                for r in range(starts[j], starts[j + 1]):
                    total += of_precision[columns[p], within[r]] * loads[r, a]
                once[p, a] = total
                along[j, a] += loads[p, a] * of_sum[columns[p]]
                for b in range(width):
                    twice[j, a, b] += total * loads[p, b]
    of_own = np.empty(own.shape)
    for i in range(len(rows)):
        j, curvature, gap, of_value, of_curvature = slots[i], sites[1, i], gaps[i], 0.0, 0.0
        for a in range(width):
            gap += design[i, a] * level_means[j, a]
            of_value -= design[i, a] * along[j, a]
        value = sites[0, i] - curvature * gap
        for e in range(reach):
            cell, bent = cells[i, e], 0.0
            for f in range(reach):
                bent += of_precision[cell, within[pairs[i, f]]] * own[i, f]
            for a in range(width):
                bent -= once[pairs[i, e], a] * design[i, a]
            of_value += own[i, e] * of_sum[cell]
            of_curvature += own[i, e] * bent
            of_own[i, e] = of_predictors[i] * flat[cell] + value * of_sum[cell]
            of_own[i, e] += 2 * curvature * bent
        for a in range(width):
            bent = 0.0
            for e in range(reach):
                bent += once[pairs[i, e], a] * own[i, e]
            for b in range(width):
                bent -= twice[j, a, b] * design[i, b]
            of_curvature -= design[i, a] * bent
            of_design[i, a] -= curvature * (2 * bent + of_value * level_means[j, a])
            of_design[i, a] -= value * along[j, a]
        of_sites[0, i] += of_value
        of_sites[1, i] += of_curvature - of_value * gap
        of_predictors[i] -= curvature * of_value
    return of_own
