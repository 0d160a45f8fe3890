"""A fresh `pm.Model` of the posterior, for PyMC's own samplers."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import pymc as pm
import pytensor
from pytensor.compile.builders import OpFromGraph
from pytensor.gradient import disconnected_type
from pytensor.graph.basic import Variable

from ppts.kernels.machine import Array
from ppts.model.compiled import CompiledModel
from ppts.model.gradient import with_gradient
from ppts.model.graphs import substitute
from ppts.model.indices import zero_outside
from ppts.model.native import Function

_WIDE = 2**30


def rebuild(model: CompiledModel, rows: Array) -> pm.Model:
    """Return the model's free variables, with the rows' weighted likelihood as a Potential."""
    graph, table = model.graph, model.rows.table(rows)
    cells = {
        column: table.block(offset).reshape(len(rows), *column.type.shape[1:])
        for column, offset in model.rows.inputs.items()
    }
    start = _start(model, list(cells.values()))
    # PyMC cannot choose steps for the transforms of pymc.dims.
    named = any(hasattr(free.rv.type, "dims") for free in graph.free)
    with pm.Model() as posterior:
        values = (_register_raw if named else _register)(model, start)
        if len(rows):
            # Shared rather than constant, so that machine code from earlier calls is reused.
            shared = [pytensor.shared(data, shape=v.type.shape) for v, data in cells.items()]
            pm.Potential("the rows' likelihood", _likelihood(model, [*values, *shared]))
    return posterior


def _register(model: CompiledModel, start: Array) -> list[Variable]:
    free, posterior = model.space.free, pm.modelcontext(None)
    # A copy for each call: a model keeps what it registers.
    rvs = pytensor.graph.replace.clone_replace([variable.rv for variable in free])
    starts = model.space.split(model.space.inspect(start)[1])
    for variable, rv, first in sorted(
        zip(free, rvs, starts, strict=True), key=lambda e: e[0].order
    ):
        posterior.register_rv(
            rv,
            variable.name,
            default_transform=variable.transform,
            initval=np.asarray(first, rv.dtype),
        )
    values = [rv.astype("float64") for rv in rvs]
    factors = substitute(model.graph.factors, dict(zip(model.graph.values, values, strict=True)))
    for position, factor in enumerate(factors):
        pm.Potential(f"the prior's factor {position}", factor)
    return values


def _register_raw(model: CompiledModel, start: Array) -> list[Variable]:
    space, raws = model.space, {}
    for free, first in zip(space.free, space.split_raw(start), strict=True):
        name = f"{free.name} as sampled"
        if free.discrete:
            raw = pm.DiscreteUniform(
                name, -_WIDE, _WIDE, shape=first.shape, initval=first.astype(int)
            )
        else:
            raw = pm.Flat(name, shape=first.shape, initval=first)
        raws[free.raw] = raw.astype("float64")
    log_prior = zero_outside(model.graph.log_prior, space.raws)
    log_prior, *values = substitute([log_prior, *(free.constrained for free in space.free)], raws)
    pm.Potential("the prior's density", log_prior)
    return [pm.Deterministic(f.name, value) for f, value in zip(space.free, values, strict=True)]


def _likelihood(model: CompiledModel, given: Sequence[Variable]) -> Variable:
    """Apply the likelihood to free values and columns, with the gradient that stays finite."""
    inputs = [*model.graph.values, *model.rows.inputs]
    logp = zero_outside(model.rows.log_likelihood, model.graph.values)
    moving = [free.value for free in model.graph.free if not free.discrete]
    if not (moving and model.differentiable):
        return substitute([logp], dict(zip(inputs, given, strict=True)))[0]
    outputs = with_gradient(logp, moving)

    def pullback(own: Sequence[Variable], _: object, cotangents: Sequence[Variable]) -> list:
        slopes = substitute(outputs[1:], dict(zip(inputs, own, strict=True)))
        others = [disconnected_type() for _ in own[len(moving) :]]
        return [cotangents[0] * slope for slope in slopes] + others

    connected = [[position < len(moving)] for position in range(len(inputs))]
    op = OpFromGraph(
        inputs,
        outputs[:1],
        pullback=pullback,
        connection_pattern=connected,
        on_unused_input="ignore",
    )
    return op(*given)


def _start(model: CompiledModel, cells: list[Array]) -> Array:
    """Find a raw point that could have given every row."""
    space, graph = model.space, model.graph
    constrained = {free.value: free.constrained for free in graph.free}
    [likelihood] = substitute([model.rows.log_likelihood], constrained)
    logp = graph.log_prior + likelihood if len(cells[0]) else graph.log_prior
    density = Function([*space.raws, *model.rows.inputs], [zero_outside(logp, space.raws)])
    for raw in chain([space.start], space.candidates(np.random.default_rng(0))):
        if np.isfinite(density(*space.split_raw(raw), *cells)[0]):
            return raw
    raise ValueError(
        "No value of the free variables that was tried could have given all the rows so far. "
        "Check the likelihood's support, or give initval=."
    )
