"""What a policy may choose from: listed values, intervals, budgets and their products."""

import ctypes
import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ppts import _checks as check
from ppts.kernels.machine import CALLBACK, Array, stream_of
from ppts.kernels.maximise import best_point

MAX_ACTIONS = 2_000_000


@dataclass(frozen=True)
class Interval:
    """Every number from ``low`` to ``high``.

    Parameters
    ----------
    low, high : float
        The ends, both included.
    points : int
        Size of the grid whose peaks are refined to numerical precision. Raise it if the reward
        can have a peak narrower than one step of that grid.
    """

    low: float
    high: float
    points: int = 257

    def __post_init__(self) -> None:
        low = check.number("Interval's low", self.low)
        high = check.number("Interval's high", self.high)
        check.require(0 < high - low < math.inf, "Interval's high", self.high, f"above {self.low}")
        check.whole("points", self.points, 3, MAX_ACTIONS)


@dataclass(frozen=True)
class Budget:
    """Every way to split all of ``total`` over several columns, none negative.

    Examples
    --------
    >>> actions = {("tv", "search"): Budget(100)}
    """

    total: float

    def __post_init__(self) -> None:
        check.positive("Budget's total", self.total)


class Region(NamedTuple):
    """The continuous columns of an action set, as `ppts.kernels.maximise` searches them."""

    starts: Array
    neighbours: Array
    directions: Array
    low: Array
    high: Array
    reach: float


class ActionSet:
    """The product of everything given as ``actions=``.

    Attributes
    ----------
    columns : tuple of str
        Every action column.
    values : dict
        Each listed column over the ``combinations`` of listed values, labels kept.
    labelled : dict
        The choices, as given, of each column that holds strings or categoricals.
    intervals, budgets : dict
        The continuous columns; ``continuous`` names them one by one.
    size : int or None
        The number of actions, None where some column is continuous.
    """

    size: int | None

    def __init__(self, spec: Any) -> None:
        if isinstance(spec, ActionSet):
            self.__dict__.update(spec.__dict__)
            return
        self.values: dict[str, Array] = {}
        self.labelled: dict[str, Any] = {}
        self.intervals: dict[str, Interval] = {}
        self.budgets: dict[tuple[str, ...], Budget] = {}
        self.columns: tuple[str, ...] = ()
        self.continuous: tuple[str, ...] = ()
        self.combinations = 1
        if isinstance(spec, pd.DataFrame):
            self._multiply(dict(spec.items()))
        elif isinstance(spec, dict | Mapping):
            for key, choices in spec.items():
                if isinstance(choices, Interval | Budget):
                    self._add_continuous(key, choices)
                else:
                    self._multiply({key: choices})
        if not self.columns or len(set(self.columns)) < len(self.columns):
            raise ValueError(
                "actions must be a DataFrame, or map each action column once to its choices, "
                f"as in {{'arm': [0, 1, 2]}}; got {type(spec).__name__} with {list(self.columns)}."
            )
        self.size: int | None = None if self.continuous else self.combinations

    def _add_continuous(self, key: Any, choices: Interval | Budget) -> None:
        if isinstance(choices, Interval) and isinstance(key, str):
            self.intervals[key] = choices
            self.columns += (key,)
        elif isinstance(choices, Budget) and isinstance(key, tuple) and len(key) > 1:
            self.budgets[key] = choices
            self.columns += key
        else:
            raise ValueError(
                f"{key!r} cannot take {choices}: an Interval goes with one column, "
                "a Budget with a tuple of two or more."
            )
        self.continuous = (*self.intervals, *itertools.chain(*self.budgets))

    def _multiply(self, listed: dict[str, Any]) -> None:
        arrays = {name: self._listed(name, choices) for name, choices in listed.items()}
        count = max(map(len, arrays.values()), default=1)
        if self.combinations * count > MAX_ACTIONS:
            raise ValueError(
                f"actions holds over {MAX_ACTIONS:,} choices. Use an Interval, or offer a "
                "shortlist with ask(actions=...)."
            )
        if self.values:
            earlier, later = np.divmod(np.arange(self.combinations * count), count)
            self.values = {name: array[earlier] for name, array in self.values.items()}
            arrays = {name: array[later] for name, array in arrays.items()}
        self.values.update(arrays)
        self.columns += tuple(arrays)
        self.combinations *= count

    def _listed(self, name: str, choices: Any) -> Array:
        if isinstance(choices, range):
            choices = choices[: MAX_ACTIONS + 1]
        array = np.array(choices)
        if array.ndim == 0 or len(array) == 0:
            raise ValueError(
                f"Action column {name!r} needs a list or array of at least one choice, or an "
                f"Interval; got {choices!r}."
            )
        if array.dtype == object and isinstance(array.flat[0], np.ndarray | list):
            array = np.array(array.tolist())
        categorical = isinstance(getattr(choices, "dtype", None), pd.CategoricalDtype)
        if categorical or (array.dtype.kind in "OU" and any(isinstance(v, str) for v in array)):
            self.labelled[name] = choices
            return np.array(choices, dtype=object)
        return array

    def action(self, index: int, place: Any = ()) -> dict[str, Any]:
        """Return one combination of listed values, with ``place`` in the continuous columns."""
        action = {
            name: array.item(index) if array.ndim == 1 else array[index].copy()
            for name, array in self.values.items()
        }
        if self.continuous:
            action.update(zip(self.continuous, map(float, place), strict=True))
        return action

    def actions(self, indices: Array) -> list[dict[str, Any]]:
        """Return many actions of a finite set."""
        return records({name: array[indices] for name, array in self.values.items()}, len(indices))

    def index(self) -> pd.Index:
        """Label the actions of a finite set by their values, or number them if they are vectors."""
        if any(array.ndim > 1 for array in self.values.values()):
            return pd.RangeIndex(self.combinations, name="action")
        return pd.DataFrame(self.values).set_index(list(self.values)).index

    def sample(self, rng: np.random.Generator) -> dict[str, Any]:
        """Draw one action uniformly."""
        place = self._spread(rng.random((1, len(self.continuous))))[0] if self.continuous else ()
        return self.action(int(rng.integers(self.combinations)), place)

    def grid(self, points: int = 101) -> "ActionSet":
        """Return a finite set, with the continuous columns at ``points`` evenly spread places."""
        if not self.continuous:
            return self
        grid = ActionSet(self)
        grid.intervals, grid.budgets, grid.continuous = {}, {}, ()
        grid.values = dict(self.values)
        grid._multiply(dict(zip(self.continuous, self._places(points).T, strict=True)))
        grid.columns, grid.size = self.columns, grid.combinations
        return grid

    def maximum(self, function: Callable[[dict[str, Any]], float]) -> tuple[dict[str, Any], float]:
        """Return the action at which a Python function is largest, and its value there."""
        if self.size is not None:
            values = [function(self.action(index)) for index in range(self.size)]
            return self.action(int(np.argmax(values))), float(np.max(values))
        starts, width = self.region.starts, len(self.continuous) + 1
        rows = np.zeros((self.combinations, width))
        rows[:, 0] = np.arange(self.combinations)
        table = np.vstack([rows[:, 0].repeat(len(starts)), np.tile(starts.T, len(rows))])
        errors: list[BaseException] = []

        def reward(
            _: int, data: int, count: int, start: int, stop: int, out: int, size: int
        ) -> int:
            cells = np.frombuffer((ctypes.c_double * (width * count)).from_address(data))
            values = (ctypes.c_double * size).from_address(out)
            try:
                for i, (index, *place) in enumerate([] if errors else cells.reshape(width, -1).T):
                    values[i] = function(self.action(int(index), place))
            except BaseException as error:  # Nothing can be raised through machine code.
                errors.append(error)
            return not errors

        callback, rng = CALLBACK(reward), np.random.default_rng(0)
        address = ctypes.cast(callback, ctypes.c_void_p).value
        index, place, value = best_point(
            address, np.empty(0), table.ravel(), rows, np.arange(1, width),
            tuple(self.region), stream_of(rng),
        )  # fmt: skip
        if errors or index < 0:
            raise errors[0] if errors else ValueError("The reward is NaN for every action.")
        return self.action(index, place), value

    @cached_property
    def region(self) -> Region:
        """Where a search of the continuous columns starts, and how it may move."""
        sizes = [interval.high - interval.low for interval in self.intervals.values()]
        low = [interval.low for interval in self.intervals.values()]
        high = [interval.high for interval in self.intervals.values()]
        axes = np.eye(len(self.continuous))
        directions = [size * axis for size, axis in zip(sizes, axes, strict=False)]
        for names, budget in self.budgets.items():
            shares = budget.total * axes[len(low) : len(low) + len(names)]
            directions += [give - take for give, take in itertools.combinations(shares, 2)]
            low, high = low + [0] * len(names), high + [budget.total] * len(names)
        points = max((interval.points for interval in self.intervals.values()), default=257)
        starts = self._places(points if len(directions) == 1 else 2 * points)
        if len(directions) == 1:
            neighbours = (np.arange(points)[:, None] + [-1, 1]).clip(0, points - 1)
            reach = 1 / (points - 1)
        else:
            from scipy.spatial import KDTree

            unit = starts / np.subtract(high, low)
            gaps, neighbours = KDTree(unit).query(unit, k=min(2 * len(low) + 3, len(unit)))
            reach = float(gaps.max())
        bounds = np.array(low, dtype=float), np.array(high, dtype=float)
        arrays = map(np.ascontiguousarray, (starts, neighbours, directions, *bounds))
        return Region._make((*arrays, reach))

    def _places(self, points: int) -> Array:
        if len(self.continuous) - len(self.budgets) > 1:
            from scipy.stats import qmc

            unit = qmc.Halton(len(self.continuous), rng=0).random(points)
            # Stretching puts some of the points on the faces, where optima often lie.
            return self._spread((1.1 * unit - 0.05).clip(0, 1))
        return self._spread(np.linspace(0, 1, points)[:, None].repeat(len(self.continuous), 1))

    def _spread(self, unit: Array) -> Array:
        """Map the unit cube evenly onto the continuous columns."""
        parts = [
            (interval.low * (1 - share) + interval.high * share).clip(interval.low, interval.high)
            for interval, share in zip(self.intervals.values(), unit.T, strict=False)
        ]
        for names, budget in self.budgets.items():
            cuts = np.sort(unit[:, len(parts) : len(parts) + len(names) - 1])
            parts.extend(budget.total * np.diff(cuts, prepend=0, append=1).T)
        return np.column_stack(parts)

    def __repr__(self) -> str:
        parts = [f"{self.combinations:,} of {', '.join(self.values)}"] if self.values else []
        parts += [f"{name} in [{i.low:g}, {i.high:g}]" for name, i in self.intervals.items()]
        parts += [f"{' + '.join(names)} = {b.total:g}" for names, b in self.budgets.items()]
        return "; ".join(parts)


def records(columns: Mapping[str, Array], count: int) -> list[dict[str, Any]]:
    """Turn columns into one dict a row, with Python numbers and a view of each vector."""
    cells = {name: array.tolist() if array.ndim == 1 else array for name, array in columns.items()}
    if len(cells) == 1:
        [(name, values)] = cells.items()
        return [{name: value} for value in values]
    rows: list[dict[str, Any]] = [{} for _ in range(count)]
    for name, values in cells.items():
        for row, value in zip(rows, values, strict=True):
            row[name] = value
    return rows
