"""Exact Hamiltonian motion in a unit Gaussian between linear walls (Pakman and Paninski, 2014)."""

from typing import Any

import numpy as np

from ppts.kernels.machine import Array, inner, multiply

# ``(A, b)``, which allow a point if ``A @ point <= b``.
type Walls = tuple[Array, Array]

# Only a guard against a corner that rounding never lets an orbit out of.
_MAX_BOUNCES = 20_000


@inner
def _turn(first: Array, second: Array, cos: float, sin: float) -> None:
    for j in range(len(first)):
        first[j], second[j] = cos * first[j] + sin * second[j], cos * second[j] - sin * first[j]


@inner
def rotate(walls: Any, place: Array, speed: Array, angle: float, scratch: Array) -> bool:
    """Follow a unit Gaussian's orbit for an angle below pi, bouncing off the walls.

    ``walls`` is ``(normals, offsets, normals @ normals.T)`` with unit normals, and ``scratch`` has
    two rows as long as the offsets. Returns False if the bounces do not end.
    """
    normals, offsets, overlaps = walls
    height, rise = scratch[0], scratch[1]
    multiply(normals, place, height)
    multiply(normals, speed, rise)
    for _ in range(_MAX_BOUNCES):
        # In the tangent of half the angle, meeting a wall is a quadratic equation.
        soonest, hit = np.tan(angle / 2), -1
        for w in range(len(offsets)):
            gap, bend = max(offsets[w] - height[w], 0.0), offsets[w] + height[w]
            if gap > soonest * (2 * max(rise[w], 0.0) - soonest * min(bend, 0.0)):
                continue
            root = np.sqrt(rise[w] ** 2 - bend * gap)
            meeting = gap / (rise[w] + root) if rise[w] > 0.0 else (rise[w] - root) / bend
            if meeting < soonest and (rise[w] > 0.0 or bend < 0.0):
                soonest, hit = meeting, w
        cos, sin = (1 - soonest**2) / (1 + soonest**2), 2 * soonest / (1 + soonest**2)
        _turn(place, speed, cos, sin)
        if hit < 0:
            return True
        _turn(height, rise, cos, sin)
        angle -= 2 * np.arctan(soonest)
        push = 2 * rise[hit]
        for j in range(len(speed)):
            speed[j] -= push * normals[hit, j]
        for w in range(len(rise)):
            rise[w] -= push * overlaps[hit, w]
    return False
