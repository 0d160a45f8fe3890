"""Joint draws of a curve and its roughness from a Gaussian cut by walls.

A value is a vector y, allowed when ``normals @ y <= offsets``, and then the log roughness. Before
the cut the first `scaled` entries of y have the roughness as their standard deviation, and the
others 1. With none scaled, the roughness is left out.
"""

import math

import numpy as np

from ppts.kernels.cache import compiler

REJECTION_TRIES = 100
SWEEPS = 40
MAX_BOUNCES = 10_000

type Law = tuple[np.ndarray, np.ndarray, int, np.ndarray]  # normals, offsets, scaled, table


@compiler()
def draw(rng: np.random.Generator, law: Law, start: np.ndarray) -> np.ndarray:
    """Draw exactly by rejection or, where the walls leave too little room, by a fresh chain."""
    normals, offsets, scaled, table = law
    value = np.empty(len(start))
    for _ in range(REJECTION_TRIES):
        if scaled:
            value[-1] = _draw_log_roughness(rng, table)
        for j in range(normals.shape[1]):
            value[j] = rng.standard_normal() * (math.exp(value[-1]) if j < scaled else 1.0)
        if _inside(value, normals, offsets):
            return value
    return run_chain(rng, law, start)


@compiler()
def run_chain(rng: np.random.Generator, law: Law, start: np.ndarray) -> np.ndarray:
    """Move `start` until it has forgotten where it began."""
    normals, offsets, scaled, _ = law
    value, whitened = start.copy(), normals.copy()
    z, deviations = np.empty(normals.shape[1]), np.ones(normals.shape[1])
    for _sweep in range(SWEEPS):
        for j in range(scaled):
            deviations[j] = math.exp(value[-1])
            for wall in range(len(offsets)):
                whitened[wall, j] = deviations[j] * normals[wall, j]
        for j in range(len(z)):
            z[j] = value[j] / deviations[j]
        if _orbit(rng, z, whitened, offsets) and _inside(z, whitened, offsets):
            for j in range(len(z)):
                value[j] = z[j] * deviations[j]
        if scaled:
            _update_roughness(rng, law, value)
    return value


@compiler(fastmath={"reassoc", "contract"})
def _dot(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for j in range(len(a)):
        total += a[j] * b[j]
    return total


@compiler()
def _inside(y: np.ndarray, normals: np.ndarray, offsets: np.ndarray) -> bool:
    for wall in range(len(offsets)):  # noqa: SIM110 (numba compiles no generators here)
        if _dot(normals[wall], y) >= offsets[wall]:
            return False
    return True


@compiler()
def _orbit(
    rng: np.random.Generator, z: np.ndarray, normals: np.ndarray, offsets: np.ndarray
) -> bool:
    """Move z by a quarter turn of exact Hamiltonian motion; False if the bounces do not end."""
    velocity = np.array([rng.standard_normal() for _ in range(len(z))])
    heights = np.array([_dot(normal, z) for normal in normals])
    speeds = np.empty(len(offsets))
    remaining = math.pi / 2
    for _ in range(MAX_BOUNCES):
        # Times are tangents of half angles, in which each crossing solves a quadratic.
        first, hit = math.tan(remaining / 2), -1
        for wall in range(len(offsets)):
            speed = speeds[wall] = _dot(normals[wall], velocity)
            gap, reach = max(offsets[wall] - heights[wall], 0.0), offsets[wall] + heights[wall]
            square = speed * speed - gap * reach
            if square > 0 and (speed > 0 or reach < 0):
                root = math.sqrt(square)
                time = gap / (speed + root) if speed > 0 else (speed - root) / reach
                if time < first:
                    first, hit = time, wall
        angle = 2 * math.atan(first)
        cos, sin = math.cos(angle), math.sin(angle)
        for j in range(len(z)):
            z[j], velocity[j] = cos * z[j] + sin * velocity[j], cos * velocity[j] - sin * z[j]
        if hit < 0:
            return True
        for wall in range(len(offsets)):
            heights[wall] = cos * heights[wall] + sin * speeds[wall]
        push = 2 * _dot(normals[hit], velocity) / _dot(normals[hit], normals[hit])
        for j in range(len(z)):
            velocity[j] -= push * normals[hit, j]
        remaining -= angle
    return False


@compiler()
def _update_roughness(rng: np.random.Generator, law: Law, value: np.ndarray) -> None:
    """Take Metropolis steps that leave the curve as it is, then some that stretch it too."""
    normals, offsets, scaled, table = law
    square = _dot(value[:scaled], value[:scaled])
    for _ in range(6):
        step = rng.standard_normal() * 1.7 / math.sqrt(scaled)
        gain = _log_density(table, value[-1] + step) - _log_density(table, value[-1])
        gain -= scaled * step + square * math.exp(-2 * value[-1]) * math.expm1(-2 * step) / 2
        if math.log(rng.random()) < gain:
            value[-1] += step

    least, greatest, stretch = 0.0, math.inf, 0.0
    for wall in range(len(offsets)):
        rate = _dot(normals[wall, :scaled], value)
        room = offsets[wall] - _dot(normals[wall], value) + rate
        if rate > 0:
            greatest = min(greatest, room / rate)
        elif rate < 0:
            least = max(least, room / rate)
    for _ in range(12):
        step = rng.standard_normal() * 2 * rng.random() ** 2
        gain = _log_density(table, value[-1] + step) - _log_density(table, value[-1])
        if least < math.exp(stretch + step) < greatest and math.log(rng.random()) < gain:
            stretch += step
            value[-1] += step
    for j in range(scaled):
        value[j] *= math.exp(stretch)


@compiler()
def _log_density(table: np.ndarray, log_roughness: float) -> float:
    cells = table.shape[1] - 1
    position = (log_roughness - table[0, 0]) / (table[0, -1] - table[0, 0]) * cells
    if not 0 <= position < cells:
        return -math.inf
    cell = int(position)
    return table[1, cell] + (position - cell) * (table[1, cell + 1] - table[1, cell])


@compiler()
def _draw_log_roughness(rng: np.random.Generator, table: np.ndarray) -> float:
    chance = rng.random()
    low, high = 0, table.shape[1] - 1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if table[2, middle] <= chance else (low, middle)
    return table[0, low] + rng.random() * (table[0, high] - table[0, low])
