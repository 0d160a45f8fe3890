"""Gradients that are finite wherever the density is.

The chain rule multiplies zero by infinity at a dose of 0, or behind a switch, and one such NaN
spoils every sum that it enters. So whatever is about to be summed counts as zero where it is not
finite. That is most often its true value, and a Metropolis-corrected move is valid with any.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import toposort, walk
from pytensor.tensor.basic import get_underlying_scalar_constant_value
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.subtensor import AdvancedIncSubtensor

from ppts.model.graphs import remake, rewire, scalar_name, stabilise, unwrap

_GUARDED = "finite or zero"
# Short of overflow, these give finite numbers from finite numbers.
_TAME = {
    "Add", "Sub", "Mul", "Neg", "Abs", "Sqr", "Sign", "Cast", "Identity", "Maximum", "Minimum",
    "Sigmoid", "Softplus", "Tanh", "Sin", "Cos", "Switch", "Second", "DimShuffle", "SpecifyShape",
    "Reshape", "Alloc", "Join", "MakeVector", "Sum", "Dot", "Subtensor", "AdvancedSubtensor",
    "IncSubtensor", "AdvancedIncSubtensor", "_Branch",
}  # fmt: skip


class _Branch(ViewOp):
    """One of several uses of a variable, whose gradients will be added."""

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Variable]:
        return [_guard(cotangents[0])]


def with_gradient(logp: Variable, variables: Sequence[Variable]) -> list[Variable]:
    """Return a density in its stable form, and then its gradient in each variable."""
    logp = stabilise(logp)
    if not variables:
        return [logp]
    marked = _mark_branches(logp, variables)
    forward = set(toposort([marked]))

    def guard_sums(node: Apply, inputs: list[Variable]) -> Sequence[Variable] | None:
        op = getattr(node.op, "core_op", node.op)
        if isinstance(op, _Branch):
            return inputs
        if node in forward or not isinstance(op, Sum | Dot | AdvancedIncSubtensor):
            return None
        return remake(node, [_guard(source) for source in inputs])

    gradients = pytensor.grad(marked, list(variables), disconnected_inputs="ignore")
    return [logp, *map(_finite, rewire(gradients, guard_sums))]


def _mark_branches(logp: Variable, variables: Sequence[Variable]) -> Variable:
    uses = Counter(source for node in toposort([logp]) for source in node.inputs)
    moving = set(variables)

    def mark(node: Apply, inputs: list[Variable]) -> Sequence[Variable] | None:
        if moving.isdisjoint(node.inputs):
            return None
        moving.update(filter(_is_float, node.outputs))
        branches = [
            _Branch()(new) if old in moving and uses[old] > 1 else new
            for old, new in zip(node.inputs, inputs, strict=True)
        ]
        return remake(node, branches)

    return rewire([logp], mark)[0]


def _guard(variable: Variable) -> Variable:
    """Make a variable finite, at no cost where it is so by construction."""
    wild = any(_sources(source) is None for source in walk([variable], _sources))
    return _finite(variable) if wild and _is_float(variable) else variable


def _sources(variable: Variable) -> Sequence[Variable] | None:
    """Return what must be finite for a variable to be, or None if that is not enough."""
    if not _is_float(variable) or variable.name == _GUARDED:
        return []
    if isinstance(variable, Constant):
        return [] if np.isfinite(variable.data).all() else None
    if variable.owner is None:  # Columns are checked as they arrive.
        return []
    op, inputs = variable.owner.op, variable.owner.inputs
    name = scalar_name(variable) or type(getattr(op, "core_op", op)).__name__
    if name in ("TrueDiv", "Reciprocal"):
        return inputs if _is_positive(inputs[-1]) else None
    if name == "Pow":
        return inputs if _whole_power(variable) or _is_positive(inputs[0]) else None
    if name == "Exp":
        return inputs if _is_positive(variable) else None
    return None if name not in _TAME else inputs[1:] if name == "Second" else inputs


def _is_positive(variable: Variable, or_zero: bool = False) -> bool:
    while (variable := unwrap(variable)).owner and isinstance(variable.owner.op, _Branch):
        variable = variable.owner.inputs[0]
    if isinstance(variable, Constant):
        return bool(np.all(variable.data > 0))
    name, inputs = scalar_name(variable), variable.owner.inputs if variable.owner else []
    if name == "Exp":  # A scale. Along the rows, one row's could overflow or vanish alone.
        return None not in variable.type.shape
    if name == "Add":
        return any(map(_is_positive, inputs)) and all(_is_positive(v, True) for v in inputs)
    if name in ("Mul", "TrueDiv", "Sign"):
        return all(_is_positive(v, or_zero) for v in inputs)
    if name in ("Sqr", "Pow"):
        squares = name == "Sqr" or _whole_power(variable) == 2
        return (squares and or_zero) or _is_positive(inputs[0])
    return False


def _whole_power(power: Variable) -> int:
    """Return the exponent if it is a fixed positive whole number, else zero."""
    exponent = get_underlying_scalar_constant_value(power.owner.inputs[1], raise_not_constant=False)
    fixed = not isinstance(exponent, Variable) and exponent > 0 and exponent % 1 == 0
    return int(exponent) if fixed else 0


def _finite(variable: Variable) -> Variable:
    guarded = pt.switch(abs(variable) <= np.finfo(variable.dtype).max, variable, 0)
    guarded.name = _GUARDED
    return guarded


def _is_float(variable: Variable) -> bool:
    return isinstance(variable.type, pt.TensorType) and variable.dtype.startswith("float")
