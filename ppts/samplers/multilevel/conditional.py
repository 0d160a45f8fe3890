"""Maps a plate's noise to its offsets by their Gaussian given the rest, and pulls gradients back.

A ``block`` is the plate's design, the largest plate's, its offsets and its noise. The
``sites`` are each row's slope and
curvature, and its *gap* is how far the rest of its predictor lies from its anchor. A gradient in
``x`` is called ``of_x``.
"""

from typing import Any

import numpy as np

from ppts.kernels.machine import Array, kernel
from ppts.samplers.multilevel.algebra import (
    add_squares,
    collect,
    colour,
    factorise,
    spread,
    summing,
    whiten,
)


@kernel
def forward(
    slots: Array,
    block: Any,
    rows: Array,
    sites: Array,
    gaps: Array,
    predictors: Array,
    inverse: bool,
) -> tuple[float, Any]:
    """Set the offsets from the noise, or the inverse, and add them to the predictors.

    Returns their log prior with the Jacobian, and what `backward` needs.
    """
    design, _, offsets, noise = block
    roots, means = gaussians(slots, design, len(offsets), rows, sites, gaps)
    logp = place(roots, means, offsets, noise, inverse)
    spread(rows, slots, design, 0, offsets, predictors)
    return logp, (roots, means)


@summing
def gaussians(
    slots: Array, design: Array, count: int, rows: Array, sites: Array, gaps: Array
) -> tuple[Array, Array]:
    """Return each level's root, and its whitened mean."""
    width = design.shape[1]
    precisions, roots = np.zeros((count, width, width)), np.zeros((count, width, width))
    add_squares(rows, slots, design, 0, sites[1], precisions)
    for j in range(count):
        factorise(precisions, roots, j)
    means, values = np.zeros((count, width)), np.empty(len(rows))
    for i in range(len(rows)):
        values[i] = sites[0, i] - sites[1, i] * gaps[i]
    collect(rows, slots, design, 0, values, means)
    whiten(roots, 0, means)
    return roots, means


@summing
def place(roots: Array, means: Array, offsets: Array, noise: Array, inverse: bool) -> float:
    """Set offsets from noise, or the inverse; return their log prior with the Jacobian."""
    count, width = offsets.shape
    for j in range(count):
        for a in range(width - 1, -1, -1):
            if inverse:
                rest = offsets[j, a]
                for b in range(a + 1, width):
                    rest -= roots[j, b, a] * (noise[j, b] + means[j, b])
                noise[j, a] = rest / roots[j, a, a] - means[j, a]
            else:
                offsets[j, a] = means[j, a] + noise[j, a]
    if not inverse:
        colour(roots, 0, offsets)
    logp, product = 0.0, 1.0
    for j in range(count):
        for a in range(width):
            logp -= offsets[j, a] ** 2 / 2
            product *= roots[j, a, a]
            if product < 1e-100:  # A logarithm for each level would cost as much as all the rest.
                logp, product = logp + np.log(product), 1.0
    return logp + np.log(product)


@kernel
def backward(
    slots: Array,
    block: Any,
    kept: Any,
    rows: Array,
    sites: Array,
    gaps: Array,
    of_noise: Array,
    of_predictors: Array,
    of_sites: Array,
    of_largest: Array,
) -> Array:
    """Pull gradients back through `forward`, adding to those given; return the one in its design.

    ``of_noise`` comes in as the gradient of the offsets' prior.
    """
    (design, _, offsets, noise), (roots, means) = block, kept
    width = offsets.shape[1]
    collect(rows, slots, design, 0, of_predictors, of_noise)
    of_sums, of_precisions = pull(roots, means, noise, of_noise)
    of_design = np.empty(design.shape)
    for i in range(len(rows)):
        j, of_value, of_curvature = slots[i], 0.0, 0.0
        value = sites[0, i] - sites[1, i] * gaps[i]
        for a in range(width):
            bent = 0.0
            for b in range(width):
                bent += of_precisions[j, a, b] * design[i, b]
            of_value += design[i, a] * of_sums[j, a]
            of_curvature += design[i, a] * bent
            of_design[i, a] = of_predictors[i] * offsets[j, a] + value * of_sums[j, a]
            of_design[i, a] += 2 * sites[1, i] * bent
        of_sites[0, i] += of_value
        of_sites[1, i] += of_curvature - of_value * gaps[i]
        of_predictors[i] -= sites[1, i] * of_value
    return of_design


@summing
def pull(roots: Array, means: Array, noise: Array, of_noise: Array) -> tuple[Array, Array]:
    """Pull a gradient back through `place`: from the offsets to the noise, in place.

    Returns the gradients in each level's precision times mean, and in its precision.
    """
    whiten(roots, 0, of_noise)
    of_sums = of_noise.copy()
    colour(roots, 0, of_sums)
    count, width = noise.shape
    out = np.empty((count, width, width))
    for j in range(count):
        for a in range(width):
            for b in range(a + 1):
                inner = noise[j, a] * of_noise[j, b] + (a == b)
                inner += of_noise[j, a] * means[j, b] + of_noise[j, b] * means[j, a]
                out[j, a, b] = out[j, b, a] = -inner / 2
        for a in range(width):
            for b in range(width):
                total = 0.0
                for c in range(b, width):
                    total += out[j, a, c] * roots[j, c, b]
                out[j, a, b] = total
        for b in range(width):
            for a in range(width):
                total = 0.0
                for c in range(a, width):
                    total += roots[j, c, a] * out[j, c, b]
                out[j, a, b] = total
    return of_sums, out
