"""Sparse algebra between rows and the levels of one plate.

Row ``rows[i]`` has the level in slot ``slots[rows[i]]``. Arrays by level hold consecutive slots
from ``first`` on. A level's *root* is the inverse of the Cholesky factor of its precision. Scalar
levels have loops of their own, which run several times faster.
"""

import numpy as np

from ppts.kernels.cache import compiler
from ppts.kernels.machine import Array

# Reassociation lets the compiler vectorise sums.
summing = compiler(
    fastmath={"reassoc", "contract"},
    error_model="numpy",
    no_cpython_wrapper=True,
    no_cfunc_wrapper=True,
)


@summing
def collect(
    rows: Array, slots: Array, design: Array, first: int, values: Array, out: Array
) -> None:
    """Add each row's design times its value to its level."""
    if design.shape[1] == 1:
        for i in range(len(rows)):
            out[slots[rows[i]] - first, 0] += design[rows[i], 0] * values[i]
        return
    for i in range(len(rows)):
        row, level, value = rows[i], slots[rows[i]] - first, values[i]
        for a in range(design.shape[1]):
            out[level, a] += design[row, a] * value


@summing
def spread(
    rows: Array, slots: Array, design: Array, first: int, vectors: Array, out: Array
) -> None:
    """Add to each row its design times its level's vector."""
    if design.shape[1] == 1:
        for i in range(len(rows)):
            out[i] += design[rows[i], 0] * vectors[slots[rows[i]] - first, 0]
        return
    for i in range(len(rows)):
        row, level, total = rows[i], slots[rows[i]] - first, 0.0
        for a in range(design.shape[1]):
            total += design[row, a] * vectors[level, a]
        out[i] += total


@summing
def add_squares(
    rows: Array, slots: Array, design: Array, first: int, values: Array, precisions: Array
) -> None:
    """Add each row's value times the outer square of its design to its level's lower triangle."""
    if design.shape[1] == 1:
        for i in range(len(rows)):
            precisions[slots[rows[i]] - first, 0, 0] += design[rows[i], 0] ** 2 * values[i]
        return
    for i in range(len(rows)):
        row, level = rows[i], slots[rows[i]] - first
        for a in range(design.shape[1]):
            scaled = design[row, a] * values[i]
            for b in range(a + 1):
                precisions[level, a, b] += scaled * design[row, b]


@summing
def factorise(precisions: Array, roots: Array, level: int) -> None:
    """Find a level's root, from what its rows add to the prior's precision of one."""
    width = roots.shape[1]
    for a in range(width):
        for b in range(a + 1):
            total = precisions[level, a, b]
            for c in range(b):
                total -= roots[level, a, c] * roots[level, b, c]
            # Only rounding could take a pivot below the prior's.
            roots[level, a, b] = (
                total * roots[level, b, b] if b < a else 1 / np.sqrt(1 + max(total, 0.0))
            )
    for a in range(1, width):
        for b in range(a):
            total = 0.0
            for c in range(b, a):
                total += roots[level, a, c] * roots[level, c, b]
            roots[level, a, b] = -total * roots[level, a, a]


@summing
def whiten(roots: Array, first: int, vectors: Array) -> None:
    """Multiply each level's vector by its root, in place: a gradient becomes a standard one."""
    if roots.shape[1] == 1:
        for j in range(len(vectors)):
            vectors[j, 0] *= roots[first + j, 0, 0]
        return
    for j in range(len(vectors)):
        for a in range(roots.shape[1] - 1, -1, -1):
            total = 0.0
            for b in range(a + 1):
                total += roots[first + j, a, b] * vectors[j, b]
            vectors[j, a] = total


@summing
def colour(roots: Array, first: int, vectors: Array) -> None:
    """Multiply each level's vector by its root's transpose: a standard step becomes a real one."""
    if roots.shape[1] == 1:
        whiten(roots, first, vectors)
        return
    for j in range(len(vectors)):
        for a in range(roots.shape[1]):
            value = vectors[j, a]
            for b in range(a):
                vectors[j, b] += roots[first + j, a, b] * value
            vectors[j, a] = roots[first + j, a, a] * value
