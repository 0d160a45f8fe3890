"""Finds where the free variables can make an expression undefined, as the log of a line is."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from pymc.logprob.transforms import LogOddsTransform, LogTransform, SimplexTransform
from pytensor.graph.basic import Variable

from ppts.model.dependence import reads
from ppts.model.graphs import scalar_name, unwrap

_POSITIVE_TRANSFORMS = LogTransform | LogOddsTransform | SimplexTransform
_NEVER_NEGATIVE = {"Exp", "Sqr", "Sqrt", "Abs", "Sigmoid", "Softplus", "Softmax"}
_KEEP_SIGN = {
    "Add", "Mul", "TrueDiv", "Reciprocal", "Sum", "Dot", "Subtensor", "AdvancedSubtensor", "Tanh",
}  # fmt: skip


def may_be_undefined(expression: Variable, free: Sequence) -> bool:
    """Whether it takes a log or a root of something that the free variables may make negative."""
    values = {variable.value: variable for variable in free}

    @cache
    def may_be_negative(variable: Variable) -> bool:
        variable = unwrap(variable)
        if variable in values:
            return not isinstance(values[variable].transform, _POSITIVE_TRANSFORMS)
        if reads(variable).isdisjoint(values):
            return bool(np.any(getattr(variable, "data", 0) < 0))
        op, inputs = variable.owner.op, variable.owner.inputs
        name = scalar_name(variable) or type(getattr(op, "core_op", op)).__name__
        if name == "Pow":
            return False  # If its base is negative, that is found where the base is looked at.
        if name in _KEEP_SIGN:
            return any(map(may_be_negative, inputs[:1] if "Subtensor" in name else inputs))
        return name not in _NEVER_NEGATIVE

    return any(
        not reads(source := variable.owner.inputs[0]).isdisjoint(values) and may_be_negative(source)
        for variable in reads(expression)
        if scalar_name(variable) in ("Log", "Log2", "Log10", "Sqrt") or _is_root(variable)
    )


def _is_root(variable: Variable) -> bool:
    if scalar_name(variable) != "Pow":
        return False
    return bool(np.any(getattr(unwrap(variable.owner.inputs[1]), "data", 0.5) % 1))
