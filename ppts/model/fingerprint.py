"""Tells models apart, alike in every process."""

from collections.abc import Sequence
from typing import Any

from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.fg import AbstractFunctionGraph
from pytensor.graph.op import Op
from pytensor.graph.traversal import toposort
from pytensor.graph.type import Type
from pytensor.link.numba.dispatch import basic
from pytensor.tensor.random.type import RandomType

from ppts._digest import Digest, attributes

# What an Op notes about how it was run, or is to be.
_OP_NOTES = ("mode", "profile", "prepare_node_called", "nodenames")


def digest(outputs: Sequence[Variable]) -> str:
    """Hash a graph: its constants, its types, its Ops with their inner graphs and their code."""
    hasher = GraphDigest()
    return hasher.of(_graph_parts(hasher, [], outputs))


class GraphDigest(Digest):
    """A `Digest` that can also read PyTensor's objects."""

    def parts(self, thing: Any) -> list[Any]:
        found = pytensor_parts(self, thing)
        return super().parts(thing) if found is None else found


def pytensor_parts(hasher: Digest, thing: Any) -> list[Any] | None:
    """Return what defines a variable, a graph, an Op or a type; None for anything else."""
    if isinstance(thing, Variable):
        return _graph_parts(hasher, [], [thing])
    if isinstance(thing, AbstractFunctionGraph):
        return _graph_parts(hasher, thing.inputs, thing.outputs)
    if isinstance(thing, Type) and hasattr(thing, "__props__"):
        return [type(thing), thing._props()]
    if isinstance(thing, Op):
        return [type(thing), *_op_parts(hasher, thing)]
    return None


def _graph_parts(
    hasher: Digest, inputs: Sequence[Variable], outputs: Sequence[Variable]
) -> list[Any]:
    # Inputs are told apart by number: an inner graph's have no names, and nor do generators.
    hashes = {each: hasher.of([number, each.type]) for number, each in enumerate(inputs)}
    roots: list[Variable] = []

    def known(variable: Variable) -> str:
        if variable not in hashes and isinstance(variable, Constant):
            hashes[variable] = hasher.of([variable.type, variable.data])
        elif variable not in hashes:
            held = isinstance(variable, SharedVariable) and not isinstance(
                variable.type, RandomType
            )
            value = variable.get_value(borrow=True) if held else None
            hashes[variable] = hasher.of([len(roots), variable.name, variable.type, value])
            roots.append(variable)
        return hashes[variable]

    for node in toposort(outputs, blockers=inputs):
        made = hasher.of([node.op, *map(known, node.inputs)])
        for position, output in enumerate(node.outputs):
            hashes[output] = hasher.of([made, position, output.type])
    return [len(inputs), *map(known, outputs)]


def _op_parts(hasher: Digest, op: Any) -> list[Any]:
    props = [getattr(op, name) for name in getattr(op, "__props__", ())]
    state = {name: value for name, value in attributes(op).items() if name not in _OP_NOTES}
    if inner := hasattr(op, "fgraph"):
        # Its private attributes hold what was derived from the graph: gradients and functions.
        state = {name: value for name, value in state.items() if not name.startswith("_")}
        props.append(op.fgraph)
    if not hasher.is_library(type(op).__module__):
        dispatchers = (
            basic.numba_funcify,
            basic.numba_funcify_and_cache_key,
            basic.numba_funcify_default_op_cache_key,
        )
        return [props, state, [dispatcher.dispatch(type(op)) for dispatcher in dispatchers]]
    return [props] if hasattr(op, "__props__") and not inner else [props, state]
