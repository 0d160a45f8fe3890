"""Maps noise to all the few effects at once, by their Gaussian with the largest plate summed out.

Their precision is then a Schur complement. For Normal outcomes that makes the noise exactly
standard and independent of the scales. Names are as in `ppts.samplers.multilevel.conditional`.

The effects are one *block*, of which each row reads some ``cells``. A *pair* is a level of the
largest plate and a cell that one of its rows reads.
"""

from typing import Any

import numpy as np

from ppts.kernels.machine import Array, kernel
from ppts.samplers.multilevel.algebra import colour, factorise, whiten
from ppts.samplers.multilevel.conditional import gaussians, place, pull


def pair_up(cells: Array, slots: Array, count: int, size: int) -> Any:
    """Return the cells and slots with each one's pair, and each pair's cell and level's first."""
    keys, pairs = np.unique(slots[:, None] * size + cells, return_inverse=True)
    return cells, slots, pairs, keys % size, keys.searchsorted(size * np.arange(count + 1))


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
    """Set the offsets from the noise, or the inverse, and add them to the predictors.

    ``block`` is the design at the cells, the largest plate's design, the offsets and the noise.
    Returns their log prior with the Jacobian, and what `backward` needs.
    """
    (cells, slots, pairs, columns, starts), (own, design, offsets, noise) = layout, block
    count, width, size = len(starts) - 1, design.shape[1], offsets.shape[1]
    level_roots, level_means = gaussians(slots, design, count, rows, sites, gaps)
    colour(level_roots, 0, level_means)
    precision, mean = np.zeros((1, size, size)), np.zeros((1, size))
    # How far each level's mean falls as the cell of a pair rises.
    loads = np.zeros((len(columns), width))
    for i in range(len(rows)):
        gap = gaps[i]
        for a in range(width):
            gap += design[i, a] * level_means[slots[i], a]
        for e in range(own.shape[1]):
            mean[0, cells[i, e]] += own[i, e] * (sites[0, i] - sites[1, i] * gap)
            for f in range(e + 1):
                precision[0, cells[i, e], cells[i, f]] += sites[1, i] * own[i, e] * own[i, f]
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
                    precision[0, columns[p], columns[r]] -= loads[p, a] * loads[r, a]
    colour(pair_roots, 0, loads)
    root = np.zeros((1, size, size))
    factorise(precision, root, 0)
    whiten(root, 0, mean)
    logp = place(root, mean, offsets, noise, inverse)
    for i in range(len(rows)):
        for e in range(own.shape[1]):
            predictors[i] += own[i, e] * offsets[0, cells[i, e]]
    return logp, (root, mean, loads, level_means)


@kernel
def backward(
    layout: Any,
    block: Any,
    kept: Any,
    sites: Array,
    gaps: Array,
    of_noise: Array,
    of_predictors: Array,
    of_sites: Array,
    of_design: Array,
) -> Array:
    """Pull gradients back through `forward`, adding to those given; return the one in its design.

    ``of_noise`` comes in as the gradient of the offsets' prior.
    """
    (cells, slots, pairs, columns, starts), (own, design, offsets, noise) = layout, block
    root, mean, loads, level_means = kept
    count, width, reach = len(starts) - 1, design.shape[1], own.shape[1]
    for i in range(len(gaps)):
        for e in range(reach):
            of_noise[0, cells[i, e]] += own[i, e] * of_predictors[i]
    of_sum, of_precision = pull(root, mean, noise, of_noise)
    # The loads times the precision's gradient, those times the loads again, and times the sum's.
    once, twice = np.zeros(loads.shape), np.zeros((count, width, width))
    along = np.zeros((count, width))
    for j in range(count):
        for p in range(starts[j], starts[j + 1]):
            for a in range(width):
                total = 0.0
                for r in range(starts[j], starts[j + 1]):
                    total += of_precision[0, columns[p], columns[r]] * loads[r, a]
                once[p, a] = total
                along[j, a] += loads[p, a] * of_sum[0, columns[p]]
                for b in range(width):
                    twice[j, a, b] += total * loads[p, b]
    of_own = np.empty(own.shape)
    for i in range(len(gaps)):
        j, curvature, gap, of_value, of_curvature = slots[i], sites[1, i], gaps[i], 0.0, 0.0
        for a in range(width):
            gap += design[i, a] * level_means[j, a]
            of_value -= design[i, a] * along[j, a]
        value = sites[0, i] - curvature * gap
        for e in range(reach):
            cell, bent = cells[i, e], 0.0
            for f in range(reach):
                bent += of_precision[0, cell, cells[i, f]] * own[i, f]
            for a in range(width):
                bent -= once[pairs[i, e], a] * design[i, a]
            of_value += own[i, e] * of_sum[0, cell]
            of_curvature += own[i, e] * bent
            of_own[i, e] = of_predictors[i] * offsets[0, cell] + value * of_sum[0, cell]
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
