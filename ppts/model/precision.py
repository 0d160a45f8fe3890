"""Keeps the free variables in double precision through a model that was built in single."""

from collections.abc import Collection, Sequence

import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import HasInnerGraph
from pytensor.tensor.basic import MakeVector
from pytensor.tensor.math import Sum

from ppts.model.dependence import is_foreign
from ppts.model.graphs import remake, rewire, scalar_name


def widen(output: Variable, values: Collection[Variable]) -> Variable:
    """Rebuild in float64 what is computed from ``values``.

    What is computed from data alone keeps its rounding, so that an outcome still equals the
    bound at which it is censored.
    """
    moving = set(values)

    def widened(node: Apply, inputs: list[Variable]) -> Sequence[Variable] | None:
        if moving.isdisjoint(node.inputs):
            return None
        moving.update(node.outputs)
        op = getattr(node.op, "core_op", node.op)
        if isinstance(op, HasInnerGraph) or is_foreign(op):  # They accept only their own types.
            pairs = zip(inputs, node.inputs, strict=True)
            inputs = [new.astype(old.dtype) if _is_single(old) else new for new, old in pairs]
            return [_double(result) for result in remake(node, inputs)]
        inputs = [_double(source) for source in inputs]
        if not _is_single(node.outputs[0]):
            return remake(node, inputs)
        if scalar_name(node.outputs[0]) == "Cast":
            return [inputs[0].astype("float64")]
        if isinstance(node.op, Sum):
            return [pt.sum(inputs[0], node.op.axis)]
        if isinstance(node.op, MakeVector):
            return [MakeVector("float64")(*inputs)]
        return remake(node, inputs)

    return rewire([output], widened)[0]


def _is_single(variable: Variable) -> bool:
    return getattr(variable, "dtype", None) == "float32"


def _double(variable: Variable) -> Variable:
    return variable.astype("float64") if _is_single(variable) else variable
