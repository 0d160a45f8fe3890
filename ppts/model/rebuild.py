"""A fresh `pm.Model` of the posterior, for PyMC's own samplers."""

from collections.abc import Mapping, Sequence

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.gradient import disconnected_type
from pytensor.graph.basic import Variable

from ppts.kernels.machine import Array
from ppts.model.compiled import CompiledModel
from ppts.model.gradient import with_gradient
from ppts.model.graphs import substitute
from ppts.model.indices import zero_outside
from ppts.model.reader import Free
from ppts.model.search import possible_start
from ppts.model.space import Space

_FEW, _WIDE = 64, 2**29


def rebuild(model: CompiledModel, rows: Array) -> pm.Model:
    """Return the model's free variables, with the rows' weighted likelihood as a Potential."""
    graph, table = model.graph, model.rows.table(rows)
    cells = {
        column: table.block(offset).reshape(len(rows), *column.type.shape[1:])
        for column, offset in model.rows.inputs.items()
    }
    start = possible_start(model, rows)
    # PyMC's steps can take neither the transforms of pymc.dims nor a mix of precisions.
    raw = graph.single or any(hasattr(free.rv.type, "dims") for free in graph.free)
    with pm.Model() as posterior:
        values = (_register_raw if raw or graph.prior_has_tails else _register)(model, start)
        if len(rows):
            # Shared rather than constant, so that machine code from earlier calls is reused.
            shared = [pytensor.shared(data, shape=v.type.shape) for v, data in cells.items()]
            given = dict(zip([*graph.values, *cells], [*values, *shared], strict=True))
            pm.Potential("the rows' likelihood", _apply(model, model.rows.log_likelihood, given))
    return posterior


def name_in_trace(name: str) -> str:
    """Give a variable that is named as one of ArviZ's own dims a name that ArviZ keeps."""
    return f"{name}_" if name in ("chain", "draw") else name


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
            name_in_trace(variable.name),
            default_transform=variable.transform,
            initval=np.asarray(first, rv.dtype),
        )
    values = [rv.astype("float64") for rv in rvs]
    factors = substitute(model.graph.factors, dict(zip(model.graph.values, values, strict=True)))
    for position, factor in enumerate(factors):
        pm.Potential(f"the prior's factor {position}", factor)
    return values


def _register_raw(model: CompiledModel, start: Array) -> list[Variable]:
    """Register a stand-in for each raw variable, and correct their density to the prior's."""
    space, raws = model.space, {}
    for free, first in zip(space.free, space.split_raw(start), strict=True):
        raws[free.raw] = pm.modelcontext(None).register_rv(
            rv := _stand_in(space, free),
            f"{free.name} as sampled",
            default_transform=None,
            initval=first.astype(rv.dtype),
        )
    own = sum(pm.logp(_stand_in(space, free), raws[free.raw]).sum() for free in space.free)
    given = {raw: rv.astype("float64") for raw, rv in raws.items()}
    log_prior = _apply(model, model.graph.log_prior, given)
    values = substitute([free.constrained for free in space.free], given)
    pm.Potential("the prior's density", pt.switch(pt.isinf(own), 0, log_prior - own))
    return [
        pm.Deterministic(name_in_trace(f.name), value)
        for f, value in zip(space.free, values, strict=True)
    ]


def _stand_in(space: Space, free: Free) -> Variable:
    """Return a distribution for which PyMC chooses a step that suits the variable."""
    shape, cells = free.raw.type.shape, space.raw_slices[free.name]
    if hasattr(free.rv.owner.op, "walls"):
        return pytensor.graph.replace.clone_replace(free.rv)
    if not free.discrete:
        return pm.Flat.dist(shape=shape)
    ends = space.supports[cells.start - space.continuous : cells.stop - space.continuous]
    if ends.min() >= 0 and 0 < ends.max() < _FEW:
        return pm.Categorical.dist(logit_p=np.zeros(int(ends.max()) + 1), shape=shape)
    return pm.DiscreteUniform.dist(-_WIDE, _WIDE, shape=shape)


def _apply(model: CompiledModel, logp: Variable, given: Mapping[Variable, Variable]) -> Variable:
    """Apply a density to the free variables and then any columns, with a finite gradient."""
    inputs, free = list(given), model.graph.free
    logp = zero_outside(logp, inputs[: len(free)])
    # A chain that reached an infinite density would never leave it.
    logp = pt.switch(pt.isinf(logp), -np.inf, logp)
    moving = inputs[: sum(not variable.discrete for variable in free)]
    if not (moving and model.differentiable):
        return substitute([logp], given)[0]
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
    return op(*given.values())
