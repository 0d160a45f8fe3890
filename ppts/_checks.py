"""Checks of arguments, whose errors name the value and what it should be."""

import math
from collections.abc import Collection
from datetime import timedelta
from numbers import Integral, Real
from typing import Any
from uuid import UUID

import numpy as np


def require(holds: Any, name: str, value: object, expected: str) -> None:
    if not holds:
        raise ValueError(f"{name} is {value!r:.200}, but must be {expected}")


def whole(name: str, value: Any, low: int, high: float = math.inf) -> int:
    is_whole = isinstance(value, Integral) and not isinstance(value, bool)
    span = f"of at least {low:,}" if high == math.inf else f"from {low:,} to {high:,}"
    require(is_whole and low <= value <= high, name, value, f"an integer {span}")
    return int(value)


def number(name: str, value: Any) -> float:
    value = value.item() if getattr(value, "shape", None) == () else value
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    require(is_number and math.isfinite(value), name, value, "a finite number")
    return float(value)


def positive(name: str, value: Any) -> float:
    require(number(name, value) > 0, name, value, "positive")
    return float(value)


def pair(name: str, value: Any) -> tuple[Any, Any]:
    is_pair = isinstance(value, Collection) and not isinstance(value, str) and len(value) == 2
    require(is_pair, name, value, "a pair (low, high)")
    low, high = value
    return low, high


def fraction(name: str, value: Any) -> float:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    require(is_number and 0 <= value <= 1, name, value, "within [0, 1]")
    return float(value)


def coverage(name: str, value: Any) -> float:
    require(0 < number(name, value) < 1, name, value, "between 0 and 1, such as 0.95")
    return float(value)


def flag(name: str, value: Any) -> bool:
    require(isinstance(value, bool | np.bool_), name, value, "True or False")
    return bool(value)


def duration(name: str, value: Any) -> timedelta:
    span = value.astype("timedelta64[us]").item() if isinstance(value, np.timedelta64) else value
    holds = isinstance(span, timedelta) and span >= timedelta(0)
    require(holds, name, value, "a timedelta that is not negative, such as timedelta(days=7)")
    return timedelta(span.days, span.seconds, span.microseconds)


def key(name: str, value: Any) -> str:
    is_key = isinstance(value, str | Integral | UUID) and not isinstance(value, bool)
    require(is_key and str(value), name, value, "text that is not empty, an integer or a UUID")
    return str(value)


def has_methods(name: str, value: object, *methods: str, example: str) -> None:
    holds = not isinstance(value, type) and all(hasattr(value, method) for method in methods)
    require(holds, name, value, f"an object with {', '.join(methods)}, such as {example}")
