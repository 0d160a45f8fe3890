"""Small operations on PyTensor graphs."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable, clone
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.variable import TensorConstant
from pytensor.xtensor import as_xtensor
from pytensor.xtensor.type import XTensorType


def substitute(outputs: Sequence[Variable], mapping: Mapping[Variable, Variable]) -> list[Variable]:
    """Rebuild the outputs with some variables replaced, leaving the originals as they are."""
    rebuilt = dict(mapping)
    for node in toposort(outputs, blockers=mapping):
        if any(variable in rebuilt for variable in node.inputs):
            inputs = [rebuilt.get(variable, variable) for variable in node.inputs]
            for old, new in zip(node.outputs, remake(node, inputs), strict=True):
                rebuilt.setdefault(old, new)
    return [rebuilt.get(output, output) for output in outputs]


def rewire(
    outputs: Sequence[Variable],
    replace: Callable[[Apply, list[Variable]], Sequence[Variable] | None],
) -> list[Variable]:
    """Rebuild the outputs node by node, leaving the originals as they are.

    ``replace`` gets each node and its new inputs, and returns its new outputs or None.
    """
    rebuilt: dict[Variable, Variable] = {}
    for node in toposort(outputs):
        inputs = [rebuilt.get(variable, variable) for variable in node.inputs]
        results = replace(node, inputs) or remake(node, inputs)
        rebuilt.update(zip(node.outputs, results, strict=True))
    return [rebuilt.get(output, output) for output in outputs]


def remake(node: Apply, inputs: Sequence[Variable]) -> list[Variable]:
    """Return the outputs of a node on other inputs, under the same names."""
    if all(new is old for new, old in zip(inputs, node.inputs, strict=True)):
        return node.outputs
    twin = node.clone_with_new_inputs(inputs, strict=False)
    for old, new in zip(node.outputs, twin.outputs, strict=True):
        new.name = old.name
    return twin.outputs


def placeholder(name: str, shape: Sequence[int | None]) -> Variable:
    """Make a float64 input. `pt.tensor` would refuse a name that NumPy knows as a dtype."""
    return pt.TensorType("float64", shape)(name)


def scalar_name(variable: Variable) -> str | None:
    """Name the scalar operation that made a variable elementwise, if one did."""
    node = variable.owner
    return type(node.op.scalar_op).__name__ if node and isinstance(node.op, Elemwise) else None


def unwrap(variable: Variable) -> Variable:
    """Look through copies, casts and added axes."""
    while variable.owner and (
        scalar_name(variable) in ("Cast", "Identity")
        or isinstance(variable.owner.op, DimShuffle | SpecifyShape)
        or type(variable.owner.op).__name__ in ("ViewOp", "TensorFromXTensor", "XTensorFromTensor")
    ):
        variable = variable.owner.inputs[0]
    return variable


def law(rv: Variable) -> tuple[str, list[Variable]]:
    """Name a plain distribution and give its parameters; any other has no name."""
    node = unwrap(rv).owner
    # The parameters of a transposed variable would not line up with its value.
    if any(_transposes(outer) for outer in ancestors([rv], blockers=[unwrap(rv)])):
        return "", []
    builtin = type(node.op).__module__.startswith(("pytensor.", "pymc.")) if node else False
    # A symbolic distribution with no signature, such as Truncated, cannot list its parameters.
    listed = builtin and hasattr(node.op, "dist_params") and node.op.signature is not None
    if listed and "custom" not in type(node.op).__module__:
        return str(getattr(node.op, "name", "")), list(node.op.dist_params(node))
    return "", []


def _transposes(variable: Variable) -> bool:
    op = variable.owner.op if variable.owner else None
    return isinstance(op, DimShuffle) and list(op.shuffle) != sorted(op.shuffle)


def holds_nan(graph: Variable) -> bool:
    """Whether NaN is among a graph's constants."""
    constants = [v.data for v in ancestors([graph]) if isinstance(v, TensorConstant)]
    return any(np.isnan(constant).any() for constant in constants)


def generators(outputs: Sequence[Variable]) -> list[Variable]:
    """Return the random generators that feed the outputs."""
    return [v for v in ancestors(outputs) if v.owner is None and isinstance(v.type, RandomType)]


def typed_like(tensor: Variable, original: Variable) -> Variable:
    """Give a plain tensor the dtype and the named dimensions of the variable it stands for."""
    tensor = tensor.astype(original.dtype)
    if isinstance(original.type, XTensorType):
        return as_xtensor(tensor, dims=original.type.dims)
    return tensor


def plain(variable: Variable, first: Iterable[str] = ()) -> Variable:
    """Rewrite a `pymc.dims` graph into plain tensors, with a dimension in ``first`` leading."""
    if isinstance(variable.type, XTensorType):
        variable = variable.transpose(*(dim for dim in first if dim in variable.dims), ...).values
    if not any(isinstance(v.type, XTensorType) for v in ancestors([variable])):
        return pt.as_tensor(variable)
    return _rewrite(variable, "lower_xtensor")


def stabilise(logp: Variable) -> Variable:
    """Rewrite a density into its numerically stable form, so that its gradient is stable too."""
    return _rewrite(logp, "local_check_parameter_to_ninf_switch", "canonicalize", "stabilize")


def _rewrite(variable: Variable, *rewrites: str) -> Variable:
    # Rewriting works in place, so it gets new nodes over the same inputs.
    [copy] = clone([], [variable], copy_inputs=False, copy_orphans=False)[1]
    return rewrite_graph(copy, include=rewrites, clone=False)
