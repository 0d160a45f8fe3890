"""Which variables a graph's values depend on."""

from collections.abc import Iterator
from typing import Any

from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import FromFunctionOp
from pytensor.graph.basic import Apply, Variable
from pytensor.scalar.basic import Second
from pytensor.tensor.basic import ARange, Join, Nonzero
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.extra_ops import SearchsortedOp, Unique
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.subtensor import (
    AdvancedIncSubtensor,
    AdvancedSubtensor,
    IncSubtensor,
    Subtensor,
    indices_from_subtensor,
)
from pytensor.tensor.type import discrete_dtypes

# A variable, and whether its values matter or only its shape.
type _Use = tuple[Variable, bool]


def reads(*outputs: Variable) -> set[Variable]:
    """Return the variables whose values the outputs depend on.

    A shape counts only for the values that decide it, as a mask decides how much it selects.
    """
    uses, waiting = set(), [(output, True) for output in outputs]
    while waiting:
        if (use := waiting.pop()) not in uses:
            uses.add(use)
            waiting += _uses(*use)
    return {variable for variable, by_value in uses if by_value}


def is_foreign(op: Any) -> bool:
    """Whether an Op runs the user's own code, of which nothing is known."""
    op = getattr(op, "core_op", op)
    home = type(getattr(op, "scalar_op", op)).__module__.partition(".")[0]
    return isinstance(op, FromFunctionOp) or home not in ("pytensor", "pymc", "ppts")


def _uses(variable: Variable, by_value: bool) -> list[_Use]:
    node = variable.owner
    if node is None:
        return []
    if not by_value:
        fixed = None not in getattr(variable.type, "shape", ())
        return [] if fixed else list(zip(node.inputs, _decide_shape(node), strict=True))
    measures = isinstance(node.op, Shape | Shape_i) or (
        isinstance(node.op, Elemwise) and isinstance(node.op.scalar_op, Second)
    )
    return [(source, at > 0 or not measures) for at, source in enumerate(node.inputs)]


def _decide_shape(node: Apply) -> Iterator[bool]:
    """Say of each input whether its values may decide the shape of the output."""
    op = getattr(node.op, "core_op", node.op)
    if isinstance(op, Elemwise | Dot | Join | SearchsortedOp | IncSubtensor | AdvancedIncSubtensor):
        deciding = []
    elif isinstance(op, Subtensor | AdvancedSubtensor):
        indices = indices_from_subtensor(node.inputs[1:], op.idx_list)
        deciding = [index for index in indices if getattr(index, "dtype", None) == "bool"]
        for span in (index for index in indices if isinstance(index, slice)):
            deciding += [span.start, span.stop, span.step]
    elif isinstance(op, OpFromGraph):
        inner = reads(*(out.shape for out in op.inner_outputs if hasattr(out, "shape")))
        deciding = [v for v, own in zip(node.inputs, op.inner_inputs, strict=True) if own in inner]
    elif isinstance(op, Nonzero | Unique | ARange) or is_foreign(op) or _stops_early(op):
        deciding = node.inputs
    else:
        # Sizes and counts are whole numbers, and follow the array that they apply to.
        deciding = [
            source
            for at, source in enumerate(node.inputs)
            if getattr(source, "dtype", None) in discrete_dtypes and (at or not _is_array(source))
        ]
    return (any(source is other for other in deciding) for source in node.inputs)


def _is_array(variable: Variable) -> bool:
    return getattr(variable, "ndim", 0) > 0


def _stops_early(op: Any) -> bool:
    return getattr(getattr(op, "info", None), "as_while", False)
