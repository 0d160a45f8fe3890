"""What a policy answers when it is asked, and what can be wrong with telling it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from numbers import Number
from typing import Any

import numpy as np

type Id = int | str


class UnknownDecision(ValueError):
    """The record has no such decision or imported row."""


class AlreadyTold(ValueError):
    """The record has this outcome, or this id, and counts it once."""


class DecisionWithdrawn(ValueError):
    """The decision or row was withdrawn, and takes no more outcomes."""


class UntoldWarning(UserWarning):
    """Many old decisions have no outcome, so the rows may not stand for them all."""


@dataclass(slots=True, eq=False)
class Decision:
    """One choice of action, open until its outcome is told.

    Attributes
    ----------
    id : int or str
        Unique within one agent or study. Only an adopted decision's can be text.
    action : dict
        Column to value, with labels as labels.
    index : int or None
        The action's position in the finite set it was chosen from.
    context : dict
        Column to value, as known when deciding.
    draw : mapping
        Free variable to the value that the decision used, on the variable's own scale.
    propensity : float or None
        The chance that this action had of being chosen, where it was asked for.
    asked_at : datetime or None
        When an agent made it, in UTC.
    """

    id: Id
    action: dict[str, Any]
    index: int | None = None
    context: dict[str, Any] = field(default_factory=dict)
    draw: Mapping[str, Any] = field(default_factory=dict, repr=False)
    propensity: float | None = None
    asked_at: datetime | None = field(default=None, repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Return everything but the draw as plain JSON values, with the time in ISO 8601."""
        names = ("id", "action", "index", "context", "propensity", "asked_at")
        return {name: plain(getattr(self, name)) for name in names}


def plain(value: Any) -> Any:
    """Return a value as JSON can hold it; what is no number, list or mapping becomes text."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.astype(float) if value.dtype.kind == "f" else value
        value = value.astype(str).tolist() if value.dtype.kind in "mM" else value.tolist()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {name: plain(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    if isinstance(value, Number):
        return float(value)  # type: ignore[arg-type]
    return value.isoformat() if isinstance(value, datetime) else str(value)
