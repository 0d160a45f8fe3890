"""One form for each id, however it was given or stored."""

import re
from typing import Any

import numpy as np

from ppts import _checks as check
from ppts.decision import Id

# Longer numbers stay text, as do those with leading zeros.
_WHOLE, _LONGEST = re.compile(r"0|-?[1-9][0-9]{0,17}"), 10**18
_POINT_ZERO = re.compile(r"^([0-9]+)\.0$")


def as_id(value: Any) -> Id:
    """Return an id as a whole number if it is one, so that 7, 7.0 and "7" are the same."""
    if type(value) is int and -_LONGEST < value < _LONGEST:
        return value
    if isinstance(value, float | np.floating):
        # Past this, neighbouring ids have become the same float.
        exact = abs(value) < 2 ** (np.finfo(type(value)).nmant + 1)
        check.require(exact, "the id", value, "given as text or an integer, to keep its digits")
        value = int(value) if value % 1 == 0 else value
    text = _POINT_ZERO.sub(r"\1", str(value).strip())
    return int(text) if _WHOLE.fullmatch(text) else text
