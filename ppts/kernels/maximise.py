"""Compiled search for the best action, given the reward as machine code.

SciPy's optimisers spend longer entering Python than a whole round may take.
"""

from typing import Any

import numpy as np

from ppts.kernels.machine import Array, evaluate, inner, kernel, uniform

_GOLDEN = 0.3819660112501051
# Near a smooth peak the reward cannot tell points apart more finely than the root of rounding.
_PRECISION = 2e-8
_PEAKS = 12
_CYCLES = 60


@inner
def _best_position(values: Array, slack: float, stream: Any) -> int:
    """Pick at random among the largest values, passing over NaN; -1 if all are NaN."""
    best = -np.inf
    for value in values:
        if value > best:
            best = value
    floor = best - slack * abs(best) if np.isfinite(best) else best
    chosen, ties = -1, 0
    for i in range(len(values)):
        if values[i] >= floor:
            ties += 1
            if ties == 1 or uniform(stream) * ties < 1.0:
                chosen = i
    return chosen


@kernel
def best_row(reward: int, point: Array, data: Array, values: Array, stream: Any) -> int:
    """Fill ``values`` with each row's reward and return the best row.

    Return -1, having drawn nothing, if a reward is NaN or the best is infinite.
    """
    evaluate(reward, point, data, len(values), 0, len(values), values)
    allowed, ranked = False, True
    for i in range(len(values)):
        allowed |= values[i] > -np.inf
        ranked &= values[i] < np.inf
    return _best_position(values, 0.0, stream) if allowed and ranked else -1


@kernel
def best_rows(
    reward: int,
    points: Array,
    situations: Array,
    spans: Array,
    data: Array,
    values: Array,
    out: Array,
    stream: Any,
) -> None:
    """Find `best_row` for each point, with the table given some spans of its flat row."""
    count = len(values)
    for i in range(len(points)):
        for span in spans:
            width = span[1] - span[0]
            for row in range(count):
                for j in range(width):
                    data[span[0] * count + row * width + j] = situations[i, span[0] + j]
        out[i] = best_row(reward, points[i], data, values, stream)


@inner
def _reward_at(search: Any, origin: Array, direction: Array, distance: float) -> float:
    reward, point, row, slots, low, high, out = search
    for j in range(len(slots)):
        row[slots[j]] = min(max(origin[j] + distance * direction[j], low[j]), high[j])
    evaluate(reward, point, row, 1, 0, 1, out)
    return out[0] if out[0] == out[0] else -np.inf


@inner
def _line_search(search: Any, place: Array, direction: Array, reach: float, value: float) -> float:
    """Move ``place`` to the best point within ``reach`` on a line, by Brent's method."""
    low, high = search[4], search[5]
    left, right = -reach, reach
    for j in range(len(place)):
        if direction[j] != 0.0:
            down, up = (low[j] - place[j]) / direction[j], (high[j] - place[j]) / direction[j]
            left, right = max(left, min(down, up)), min(right, max(down, up))
    if not right - left > _PRECISION:
        return value
    # Overshooting an end by a hair lands exactly on the bound, where many optima lie.
    best, second, third = 0.0, left * (1 + 1e-12), right * (1 + 1e-12)
    second_value = _reward_at(search, place, direction, second)
    third_value = _reward_at(search, place, direction, third)
    if third_value > second_value:
        second, third, second_value, third_value = third, second, third_value, second_value
    if second_value > value:
        best, second, value, second_value = second, best, second_value, value
    step = earlier = right - left
    while max(best - left, right - best) > 2 * _PRECISION:
        roomier = right - best if right - best > best - left else left - best
        near = (best - second) * (value - third_value)
        far = (best - third) * (value - second_value)
        vertex = ((best - second) * near - (best - third) * far) / (2 * (far - near))
        if min(best - left, right - best) <= 0.0 and step == right - left:
            earlier, step = step, 0.0
        elif abs(vertex) < abs(earlier) / 2 and left < best + vertex < right:
            earlier, step = step, vertex
        else:
            earlier, step = roomier, _GOLDEN * roomier
        if abs(step) < _PRECISION:
            step = np.sign(roomier) * _PRECISION
        trial = best + step
        trial_value = _reward_at(search, place, direction, trial)
        if trial_value > value:
            left, right = (best, right) if step > 0 else (left, best)
            best, second, third = trial, best, second
            value, second_value, third_value = trial_value, value, second_value
            continue
        left, right = (left, trial) if step > 0 else (trial, right)
        if trial_value >= second_value or second == best:
            second, third, second_value, third_value = trial, second, trial_value, second_value
        elif trial_value >= third_value or third in (best, second):
            third, third_value = trial, trial_value
    for j in range(len(place)):
        place[j] = min(max(place[j] + best * direction[j], low[j]), high[j])
    return value


@inner
def _climb(search: Any, place: Array, directions: Array, reach: float, value: float) -> float:
    """Climb by Powell's method: along each direction in turn, then along the net move."""
    moves = np.empty((len(directions), len(place)))
    for cycle in range(_CYCLES):
        start_value = value
        net = moves[cycle % len(moves)]
        for j in range(len(place)):
            net[j] = -place[j]
        for i in range(len(directions)):
            value = _line_search(search, place, directions[i], reach, value)
        if len(directions) == 1 or not value - start_value > 1e-13 * abs(value):
            break
        # Earlier net moves, oldest first, make the search conjugate along a ridge.
        for i in range(max(0, cycle + 1 - len(moves)), cycle):
            value = _line_search(search, place, moves[i % len(moves)], 1.0, value)
        length = 0.0
        for j in range(len(place)):
            net[j] += place[j]
            length = max(length, abs(net[j]) / (search[5][j] - search[4][j]))
        for j in range(len(place)):
            # A move at the level of rounding has no direction, and could leave a budget.
            net[j] = net[j] / length if length > 1e-5 else directions[0, j]
        value = _line_search(search, place, net, 1.0, value)
    return value


@kernel
def best_point(
    reward: int,
    point: Array,
    data: Array,
    rows: Array,
    slots: Array,
    region: Any,
    stream: Any,
) -> tuple[int, Array, float]:
    """Evaluate a table of starts, and climb from each peak that might beat the best.

    ``data`` holds every start of ``region`` for the first of ``rows``, then for the next.
    Returns the best of ``rows`` (-1 if no reward is a number), the continuous columns, and the
    reward.
    """
    starts, neighbours, directions, low, high, reach = region
    count = len(rows) * len(starts)
    values = np.empty(count)
    evaluate(reward, point, data, count, 0, count, values)
    hopes = np.empty(count)
    for i in range(count):
        first, drop = i - i % len(starts), 0.0
        for neighbour in neighbours[i - first]:
            # The fall to a forbidden neighbour says nothing of the slope.
            gap = values[i] - values[first + neighbour]
            drop = np.nan if gap < 0.0 else (gap if drop < gap < np.inf else drop)
        hopes[i] = values[i] + drop * len(directions)
    found = np.empty(_PEAKS)
    owners = np.empty(_PEAKS, np.int64)
    places = np.empty((_PEAKS, len(slots)))
    out = np.empty(1)
    record, peaks = -np.inf, 0
    while peaks < _PEAKS:
        i = _best_position(hopes, 0.0, stream)
        if i < 0 or (peaks and hopes[i] <= record):
            break
        hopes[i] = np.nan
        owners[peaks] = i // len(starts)
        for j in range(len(slots)):
            places[peaks, j] = starts[i % len(starts), j]
        search = (reward, point, rows[owners[peaks]], slots, low, high, out)
        found[peaks] = _climb(search, places[peaks], directions, reach, values[i])
        record = max(record, found[peaks])
        peaks += 1
    if peaks == 0:
        return -1, places[0], np.nan
    winner = _best_position(found[:peaks], 1e-12, stream)
    return owners[winner], places[winner], found[winner]
