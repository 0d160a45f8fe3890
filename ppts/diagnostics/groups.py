"""The groups that ArviZ's model checks need beside the posterior."""

from collections.abc import Iterable

import numpy as np
import pymc as pm

from ppts import samplers
from ppts.kernels.machine import Array
from ppts.loop import traces
from ppts.loop.learner import Learner
from ppts.model import CompiledModel
from ppts.model.native import GraphFunction
from ppts.model.reader import Term

GROUPS = ("prior", "prior_predictive", "posterior_predictive", "log_likelihood", "log_prior")

type Group = dict[str, Array]


def chosen_groups(groups: str | Iterable[str]) -> list[str]:
    """Return the names asked for, or refuse them."""
    names = list(GROUPS if groups == "all" else [groups] if isinstance(groups, str) else groups)
    for name in names:
        if name not in GROUPS:
            raise ValueError(f"groups holds {name!r}. Choose from {list(GROUPS)}, or give 'all'.")
    return names


def extra_groups(learner: Learner, points: Array, names: list[str]) -> dict[str, Group]:
    """Compute groups for posterior points by chain and draw, on the rows that count."""
    if not names:
        return {}
    model, rows, rng = learner.model, learner.rows, learner.view_rng
    groups: dict[str, Group] = {}
    if not set(names) <= {"prior", "log_prior"}:
        cells = sum(rows[:, column.cells].size for column in model.rows.names["outcome"].values())
        traces.check_draws(points.shape[1], len(points), cells)
        groups["observed_data"] = _outcomes(model, rows, rows)
    if {"prior_predictive", "posterior_predictive"} & set(names):
        model.check_can_simulate()
    if {"prior", "prior_predictive"} & set(names):
        prior = _prior(model, points.shape[1], rng)[None]
        groups["prior"] = traces.variables(model, prior, rows)
    if "prior_predictive" in names:
        groups["prior_predictive"] = _predictive(model, prior, rows, rng)
    if "posterior_predictive" in names:
        groups["posterior_predictive"] = _predictive(model, points, rows, rng)
    if "log_likelihood" in names:
        groups["log_likelihood"] = _log_likelihood(model, points, rows)
    if "log_prior" in names:
        groups["log_prior"] = _log_prior(model, points)
    return groups


def _counted(model: CompiledModel, term: Term, rows: Array) -> Array:
    return ~np.isnan(rows[:, model.rows.needed(term)]).any(axis=1)


def _outcomes(model: CompiledModel, rows: Array, filled: Array) -> Group:
    """Read each observed variable from filled rows, leaving out those where it is still missing."""
    return {
        term.name: model.columns[term.outcome].decode(filled[_counted(model, term, rows)])
        for term in model.graph.terms
        if term.outcome is not None
    }


def _stacked(each: list[Group], points: Array) -> Group:
    return {
        name: np.array([one[name] for one in each]).reshape(*points.shape[:2], *first.shape)
        for name, first in each[0].items()
    }


def _prior(model: CompiledModel, count: int, rng: np.random.Generator) -> Array:
    if model.space.forward_is_exact and model.space.can_draw_forward:
        return np.array([model.space.forward(rng)[0] for _ in range(count)])
    return samplers.choose("auto", model).start(model, rng).draws(count)


def _predictive(
    model: CompiledModel, points: Array, rows: Array, rng: np.random.Generator
) -> Group:
    filled, each = rows.copy(), []
    for point in points.reshape(-1, model.space.size):
        if len(rows):
            model.simulate(point, filled, rng)
        each.append(_outcomes(model, rows, filled))
    return _stacked(each, points)


def _log_likelihood(model: CompiledModel, points: Array, rows: Array) -> Group:
    flat, terms, group = points.reshape(-1, model.space.size), model.graph.terms, {}
    for term in terms:
        own = rows[_counted(model, term, rows)]
        if len(terms) > 1:
            own[:, model.rows.flags] = [other is term for other in terms]
        values = model.row_log_likelihood(flat, len(own), model.rows.table(own)) * own[:, -1]
        group[term.name] = values.reshape(*points.shape[:2], len(own))
    return group


def _log_prior(model: CompiledModel, points: Array) -> Group:
    """Return each free variable's log density on its own scale, and the prior's other factors."""
    graph = model.graph
    logps = {free.name: pm.logp(free.prior, free.value) for free in graph.free}
    if graph.factors:
        logps["potentials"] = sum(factor.sum() for factor in graph.factors)
    function = GraphFunction(graph.values, list(logps.values()))
    each = [
        dict(zip(logps, map(np.array, function(*model.space.split(point))), strict=True))
        for point in points.reshape(-1, model.space.size)
    ]
    return _stacked(each, points)
