"""Proofs, from the graph alone, of how an expression depends on the free variables."""

from collections.abc import Collection

from pytensor.graph.basic import Constant, Variable
from pytensor.tensor.blockwise import Blockwise

from ppts.model.dependence import reads
from ppts.model.graphs import scalar_name, unwrap

# Each entry of their output is one entry of the first input.
_SELECTS = {
    "DimShuffle", "Reshape", "SpecifyShape", "ViewOp", "Alloc", "Subtensor", "AdvancedSubtensor",
}  # fmt: skip
_SUMS = {"Sum", "ExtractDiag"}
_STACKS = {"Join", "MakeVector"}
_PRODUCTS = {"Mul", "Dot", "BatchedDot", "Einsum"}
_POWERS = {"Sqrt": 0.5, "Sqr": 2.0, "Reciprocal": -1.0, "Abs": 1.0, "Sign": 0.0}


class Dependence:
    """Answers questions about expressions in some variables; all else counts as constant."""

    def __init__(self, variables: Collection[Variable]) -> None:
        self._variables = set(variables)
        self._affine: dict[Variable, bool] = {}

    def constant(self, *expressions: Variable) -> bool:
        """Whether the expressions do not depend on the variables."""
        return self._variables.isdisjoint(reads(*expressions))

    def affine(self, expression: Variable) -> bool:
        """Whether the expression is a constant plus a linear function of the variables."""
        if expression not in self._affine:
            self._affine[expression] = self._is_affine(expression)
        return self._affine[expression]

    def selects(self, expression: Variable, scaled: bool = False) -> bool:
        """Whether each entry is one entry of a variable or, if ``scaled``, a multiple of one."""
        if expression in self._variables:
            return True
        if self.constant(expression):
            return False
        name, passed, fixed = _operation(expression)
        if scaled and name in ("Mul", "TrueDiv"):
            passed = [v for v in passed if not self.constant(v)]
            allowed = len(passed) == 1
        else:
            allowed = name in ("same", "Switch", *_STACKS)
        return allowed and self.constant(*fixed) and all(self.selects(v, scaled) for v in passed)

    def power(self, expression: Variable) -> float | None:
        """Return ``p`` if the expression is a constant times a positive variable to the ``p``."""
        if expression in self._variables:
            return 1.0
        if self.constant(expression):
            return 0.0
        name, passed, fixed = _operation(expression)
        powers = [power for power in map(self.power, passed) if power is not None]
        if len(powers) < len(passed):
            return None
        if name == "TrueDiv":
            below = self.power(fixed[0])
            return None if below is None else powers[0] - below
        if name == "Pow":
            exponent = unwrap(passed[1])
            known = isinstance(exponent, Constant) and exponent.data.size == 1
            return powers[0] * exponent.data.item() if known else None
        if name in _POWERS:
            return powers[0] * _POWERS[name]
        if name == "Mul":
            return sum(powers)
        return powers[0] if name == "same" and self.constant(*fixed) else None

    def _is_affine(self, expression: Variable) -> bool:
        if expression in self._variables or self.constant(expression):
            return True
        name, passed, fixed = _operation(expression)
        if name in _PRODUCTS:
            allowed = sum(not self.constant(factor) for factor in passed) == 1
        else:
            allowed = name in ("same", "sum", "Add", "Sub", "Neg", "TrueDiv", "Switch", *_STACKS)
        return allowed and self.constant(*fixed) and all(map(self.affine, passed))


def _operation(expression: Variable) -> tuple[str, list[Variable], list[Variable]]:
    """Name what made an expression, the inputs that pass through it, and those that steer it."""
    op, inputs = expression.owner.op, expression.owner.inputs
    name = scalar_name(expression) or type(op.core_op if isinstance(op, Blockwise) else op).__name__
    if name in _SELECTS or name == "Identity" or (name, expression.dtype) == ("Cast", "float64"):
        return "same", inputs[:1], inputs[1:]
    if name == "Second":
        return "same", inputs[1:], [inputs[0].shape]
    if name in _SUMS or (name == "CumOp" and op.mode == "add"):
        return "sum", inputs[:1], inputs[1:]
    if name in ("IncSubtensor", "AdvancedIncSubtensor"):
        return "sum", inputs[:2], inputs[2:]
    if name == "TrueDiv":
        return name, inputs[:1], inputs[1:]
    if name == "Switch":
        return name, inputs[1:], inputs[:1]
    return name, inputs, []
