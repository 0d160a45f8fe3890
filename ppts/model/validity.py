"""When the parameters of a likelihood are valid, and why a row has no density."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.logprob.utils import CheckParameterValue
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.basic import MakeVector
from pytensor.tensor.math import All
from pytensor.tensor.random.op import RandomVariable

from ppts.model.dependence import reads
from ppts.model.graphs import generators, law, remake, rewire, unwrap

# The parameter at whose zero a distribution is certain of one value: a sum of nothing.
_COUNTS = {"gamma": 0, "negative_binomial": 0, "normal": 1}


def requirements(logp: Variable, rv: Variable | None = None) -> list[tuple[str, Variable]]:
    """List what a density asks of its parameters: each in words, and as a true or false."""
    found = [
        (node.op.msg, condition)
        for node in toposort([logp])
        if isinstance(node.op, CheckParameterValue)
        for condition in _parts(node.inputs[1:])
    ]
    if rv is not None:
        random = generators([rv])
        found += [
            ("no parameter is NaN", ~pt.isnan(parameter).any())
            for node in toposort([rv])
            if isinstance(node.op, RandomVariable | SymbolicRandomVariable)
            for parameter in node.inputs
            if "float" in getattr(parameter, "dtype", "") and reads(parameter).isdisjoint(random)
        ]
    return found


def all_of(conditions: Sequence[Variable]) -> Variable:
    """Join conditions into one."""
    return pt.all(list(conditions)) if conditions else pt.constant(True)


def without_checks(graph: Variable) -> Variable:
    """Drop PyMC's checks of parameters, by which one invalid row fails every row."""

    def drop(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
        return inputs[:1] if isinstance(node.op, CheckParameterValue) else None

    return rewire([graph], drop)[0]


def allow_empty_sum(
    logp: Variable, rv: Variable, value: Variable, columns_read: Callable[..., list[str]]
) -> Variable:
    """Let a sum over no items, such as the revenue from no buyers, be certain of its value.

    PyMC draws that value, but gives it no density.
    """
    name, parameters = law(rv)
    if name not in _COUNTS:
        return logp
    # A Normal's scale is a count only if it is an outcome: a known scale of zero is a slip.
    if not columns_read(
        count := parameters[_COUNTS[name]], "outcome" if name == "normal" else None
    ):
        return logp
    node, empty = unwrap(rv).owner, pt.eq(count, 0)
    inputs = [pt.switch(empty, 1, source) if source is count else source for source in node.inputs]
    usual = pm.logp(remake(node, inputs)[-1], pt.switch(empty, 1, value), warn_rvs=False)
    certain = pt.eq(value, parameters[0] if name == "normal" else 0)
    return pt.switch(empty, pt.switch(certain, 0.0, -np.inf), usual)


def _parts(conditions: Sequence[Variable]) -> Iterator[Variable]:
    for condition in conditions:
        inner = unwrap(condition).owner
        joined = inner.inputs[0].owner if inner and isinstance(inner.op, All) else None
        if joined and isinstance(joined.op, MakeVector):
            yield from _parts(joined.inputs)
        else:
            yield condition
