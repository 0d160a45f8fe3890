"""The density along one coordinate, as a piecewise exponential that can be drawn from.

Nodes are added where the interpolation is worst, as in adaptive rejection sampling, but the
density need not be log-concave. A *line* is an array with one row for each of the names below. Its
unused columns repeat the last node.
"""

from typing import Any

import numpy as np

from ppts.kernels.machine import Array, inner, kernel, uniform
from ppts.samplers.smc import tuning
from ppts.samplers.smc.state import States, refresh, slope_of
from ppts.samplers.smc.target import Density

NODES, HEIGHTS, SLOPES, TOTALS = range(4)
SHAPE = 4, tuning.LINE_NODES

# Stands for zero density, with room to subtract.
_NOTHING = -1e300


@inner
def _insert(search: Any, count: int, node: float) -> int:
    """Evaluate the density at a node, and put it in its place among the first ``count``."""
    density, state, continuous, coordinate, line = search
    for i in range(count):
        if line[NODES, i] == node:
            return count
    state[coordinate] = node
    height = refresh(density, state, continuous)
    at = count
    while at and line[NODES, at - 1] > node:
        for row in range(TOTALS):
            line[row, at] = line[row, at - 1]
        at -= 1
    line[NODES, at], line[HEIGHTS, at] = node, max(height, _NOTHING)
    line[SLOPES, at] = slope_of(state, continuous, coordinate) if height > _NOTHING else 0.0
    return count + 1


@inner
def _log_mass(line: Array, i: int) -> float:
    """Integrate the piece that starts at node ``i``."""
    rise = abs(line[HEIGHTS, i + 1] - line[HEIGHTS, i]) + 1e-12
    width = line[NODES, i + 1] - line[NODES, i]
    return max(line[HEIGHTS, i], line[HEIGHTS, i + 1]) + np.log(-width * np.expm1(-rise) / rise)


@inner
def _next_node(line: Array, count: int) -> float:
    """Return where a node is most needed, or NaN if none is."""
    nodes, heights, slopes = line[NODES], line[HEIGHTS], line[SLOPES]
    largest = _NOTHING
    for i in range(count - 1):
        largest = max(largest, _log_mass(line, i))
    span = nodes[count - 1] - nodes[0]
    for end, outward in ((0, -1.0), (count - 1, 1.0)):
        rising = outward * slopes[end] > 0
        if rising or heights[end] + np.log(span) > largest + np.log(tuning.LINE_TAIL):
            return nodes[end] + outward * span
    node, worst = np.nan, largest + np.log(tuning.LINE_ERROR)
    for i in range(count - 1):
        width, left, right = nodes[i + 1] - nodes[i], slopes[i], slopes[i + 1]
        rise = heights[i + 1] - heights[i]
        error = (abs(left * width - rise) + abs(right * width - rise)) / 8
        peak = left > 0 > right
        need = max(heights[i], heights[i + 1]) + np.log(width * min(error, 1.0))
        # Every peak is pinned down, however low, since later rows may raise it.
        if peak and error > tuning.PEAK_ERROR:
            need = np.inf
        if need > worst and width > 1e-12 * abs(nodes[i]):
            # A steep piece has its mass at the high end, unless the support ends within it.
            steep = error >= 1 and abs(rise) < -_NOTHING / 2
            share = left / (left - right) if peak else 1.0 * (rise > 0) if steep else 0.5
            share = min(max(share, tuning.NODE_MARGIN), 1 - tuning.NODE_MARGIN)
            node, worst = nodes[i] + share * width, need
    return node


@inner
def _cover_edges(heights: Array, count: int) -> None:
    """Level each piece in which the support ends, so that a state there can be proposed."""
    before = _NOTHING
    for i in range(count):
        height, after = heights[i], heights[i + 1] if i + 1 < count else _NOTHING
        if height == _NOTHING:
            heights[i] = max(before, after)
        before = height


def scan(density: Density, state: States, coordinate: int, starts: Array, line: Array) -> float:
    """Fill a line through a state from at least two starts, and leave the state at its top.

    Returns the log of the line's width: its mass over the density at the top.
    """
    return _scan(density.packed, state.data, state.continuous, coordinate, starts, line)


@kernel
def _scan(
    density: Any, state: Array, continuous: int, coordinate: int, starts: Array, line: Array
) -> float:
    search, count = (density, state, continuous, coordinate, line), 0
    for node in starts:
        count = _insert(search, count, node)
    for _ in range(line.shape[1] - count):
        node = _next_node(line, count)
        if not np.isfinite(node):
            break
        count = _insert(search, count, node)
    best = 0
    for i in range(count):
        best = i if line[HEIGHTS, i] > line[HEIGHTS, best] else best
    _cover_edges(line[HEIGHTS], count)
    top, total = line[HEIGHTS, best], 0.0
    for i in range(line.shape[1]):
        if i >= count:
            for row in range(TOTALS):
                line[row, i] = line[row, count - 1]
        elif i:
            total += np.exp(_log_mass(line, i - 1) - top)
        line[TOTALS, i] = total
    for i in range(line.shape[1]):
        line[HEIGHTS, i] = (line[HEIGHTS, i] - top) - np.log(total)
        line[TOTALS, i] /= total
    state[coordinate] = line[NODES, best]
    refresh(density, state, continuous)
    return np.log(total)


@inner
def _piece(values: Array, value: float) -> int:
    """Return the last position whose value is at most this one."""
    low, high = 0, len(values) - 1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if values[middle] <= value else (low, middle)
    return low


@inner
def draw(line: Array, stream: Any) -> float:
    """Draw from a line."""
    i = _piece(line[TOTALS], uniform(stream))
    rise = line[HEIGHTS, i + 1] - line[HEIGHTS, i]
    fall = abs(rise) + 1e-12
    share = -np.log1p(uniform(stream) * np.expm1(-fall)) / fall
    width = line[NODES, i + 1] - line[NODES, i]
    return line[NODES, i + 1] - share * width if rise > 0 else line[NODES, i] + share * width


@inner
def log_density(line: Array, value: float) -> float:
    """Return the log density with which `draw` gives a value."""
    if not line[NODES, 0] <= value < line[NODES, -1]:
        return -np.inf
    i = _piece(line[NODES], value)
    share = (value - line[NODES, i]) / (line[NODES, i + 1] - line[NODES, i])
    return (1 - share) * line[HEIGHTS, i] + share * line[HEIGHTS, i + 1]


@kernel
def peaks(line: Array) -> tuple[Array, Array]:
    """Return the place of each local peak, and the log of the mass between its valleys."""
    nodes, heights = line[NODES], line[HEIGHTS]
    places, masses = np.empty(len(nodes)), np.empty(len(nodes))
    count, falling = 0, True
    for i in range(len(nodes) - 1):
        if nodes[i] == nodes[i + 1] or max(heights[i], heights[i + 1]) < _NOTHING / 2:
            continue
        rising = heights[i + 1] > heights[i]
        if not count or (rising and falling):
            places[count], masses[count] = nodes[i], -np.inf
            count += 1
        if rising:
            places[count - 1] = nodes[i + 1]
        masses[count - 1] = np.logaddexp(masses[count - 1], _log_mass(line, i))
        falling = not rising
    return places[:count], masses[:count]


def meets_an_edge(line: Array) -> bool:
    """Whether the support ends where the density is still high."""
    heights = line[HEIGHTS]
    level = (np.diff(heights) == 0) & (np.diff(line[NODES]) > 0)
    return bool((heights[1:][level] > heights.max() - tuning.EDGE_DEPTH).any())


def tail_ratio(line: Array) -> float:
    """Return the span of 99.8% of the mass over the narrowest span of a quarter of it."""
    quantiles = np.interp([0.001, 0.999, *np.linspace(0.05, 0.95, 19)], line[TOTALS], line[NODES])
    quarters = quantiles[7:] - quantiles[2:-5]
    return float((quantiles[1] - quantiles[0]) / max(quarters.min(), 1e-300))
