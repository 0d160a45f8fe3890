"""Refuses rows that no value of the free variables could give, alone or with the others."""

from contextlib import suppress

import numpy as np

from ppts.kernels.machine import Array, evaluate, kernel
from ppts.loop.refusal import refusal
from ppts.model import CompiledModel
from ppts.model.search import NoStart, follow_support, possible_start

_REASONS = 40  # Points at which to look for the reason that a row is impossible.
_QUICK = 1000  # Trials in a search that only decides which row to name.


def check_each(model: CompiledModel, point: Array, rows: Array, numbered: bool) -> Array:
    """Refuse a row that is impossible alone; return a point that could give the last one."""
    start = 0
    while (start := first_impossible(model.row_log_likelihood.address, point, rows, start)) >= 0:
        # The support may depend on the free variables, as that of Uniform(0, top) does.
        row, points = rows[start], model.scattered
        possible = np.isfinite(model.row_log_likelihood(points, 1, row)[:, 0])
        if possible.any():
            point = points[possible.argmax()]
        elif (raw := follow_support(model, row[None], model.space.start)) is not None:
            point = model.space.inspect(raw)[1]
        else:
            raise refusal(model, row, points[:_REASONS], start if numbered else None)
        start += 1
    return point


def joint_start(model: CompiledModel, raw: Array, rows: Array, *trials: int) -> Array | None:
    """Search, from a raw point and then afresh, for one that could give all the rows."""
    if (found := follow_support(model, rows, raw)) is None:
        with suppress(NoStart):
            found = possible_start(model, rows, *trials)
    return found


def first_conflict(model: CompiledModel, raw: Array, old: Array, new: Array) -> int:
    """Return the first of the new rows that cannot join those before it, given that one cannot."""
    good, bad = 0, len(new)
    while bad - good > 1:
        middle = (good + bad) // 2
        found = joint_start(model, raw, np.vstack([old, new[:middle]]), _QUICK)
        good, bad, raw = (good, middle, raw) if found is None else (middle, bad, found)
    return good


@kernel
def first_impossible(likelihood: int, point: Array, rows: Array, start: int) -> int:
    """Return the first row from ``start`` on with no finite density at a point, or -1."""
    out = np.empty(1)
    for i in range(start, len(rows)):
        evaluate(likelihood, point, rows[i], 1, 0, 1, out)
        if not np.isfinite(out[0]):
            return i
    return -1
