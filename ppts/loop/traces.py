"""Labels draws for ArviZ and xarray."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from ppts import _checks as check
from ppts.actions import ActionSet
from ppts.kernels.machine import Array
from ppts.kernels.table import Table
from ppts.model import CompiledModel
from ppts.model.rebuild import name_in_trace

MAX_NUMBERS = 500_000_000


def check_draws(draws: int, chains: int, each: int) -> None:
    """Refuse a request for no draws, or for more numbers than memory is likely to hold."""
    if check.whole("draws", draws, 1) * check.whole("chains", chains, 1) * each > MAX_NUMBERS:
        raise ValueError(
            f"{chains} x {draws:,} draws of {each:,} values are past the limit of "
            f"{MAX_NUMBERS:,} numbers. Ask for fewer draws."
        )


def check_per_row(model: CompiledModel, name: str) -> None:
    """Refuse a variable that is the same for every action."""
    if not model.graph.along_rows(model.graph.forecast(name)):
        raise ValueError(f"{name!r} does not vary with the rows: read it from posterior().")


def evaluate(model: CompiledModel, name: str, points: Array, table: Table) -> Array:
    """Evaluate a Deterministic or an observed mean at points given by chain and draw."""
    function, shape = model.variable(name)
    if model.graph.along_rows(model.graph.expectation(name)):
        shape = (table.size, *shape)
    check_draws(points.shape[1], points.shape[0], size := int(np.prod(shape)))
    flat = points.reshape(-1, points.shape[-1])
    values = function(flat, size, table) if size else np.empty(0)
    if size and (failed := np.isnan(values).all(axis=1)).any():
        model.explain(name, flat[failed.argmax()], table.rows())
    return values.reshape(*points.shape[:2], *shape)


def free_variables(model: CompiledModel, points: Array) -> dict[str, Array]:
    """Cut points given by chain and draw into the free variables."""
    found = {}
    for free in sorted(model.graph.free, key=lambda free: free.order):
        values = points[..., model.space.slices[free.name]]
        values = values.reshape(*points.shape[:2], *free.value.type.shape)
        found[free.name] = values.astype(int) if free.discrete else values
    return found


def variables(
    model: CompiledModel, points: Array, rows: Array, per_row: Iterable[str] = ()
) -> dict[str, Array]:
    """Return the free variables, the Deterministics that need no rows, and those named."""
    graph, found = model.graph, free_variables(model, points)
    fixed = [name for name, v in graph.deterministics.items() if not graph.along_rows(v)]
    table = model.rows.table(rows if per_row else rows[:0])
    found |= {name: evaluate(model, name, points, table) for name in [*fixed, *per_row]}
    for name in per_row:
        for outcome in graph.columns_read(graph.expectation(name), "outcome"):
            found[name][:, :, np.isnan(rows[:, model.columns[outcome].offset])] = np.nan
    return found


def tree(model: CompiledModel, groups: Mapping[str, Mapping[str, Array]]) -> xr.DataTree:
    """Give groups of arrays the model's dims and coords."""
    from arviz_base import from_dict  # Slow to import, and seldom needed.

    graph = model.graph
    coords = {
        dim: list(labels) for dim, labels in graph.coords.items() if dim not in graph.row_dims
    }
    dims: Any = {
        name_in_trace(name): [dim or f"{name}_dim_{axis}" for axis, dim in enumerate(names)]
        for name, names in graph.dims.items()
    }
    groups = {
        group: {name_in_trace(name): values for name, values in arrays.items()}
        for group, arrays in groups.items()
    }
    return from_dict(groups, coords=coords, dims=dims, check_conventions=False)  # type: ignore[arg-type]


def by_action(name: str, values: Array, actions: ActionSet) -> xr.DataArray:
    """Label an array of chain, draw and action."""
    scalars = {column: array for column, array in actions.values.items() if array.ndim == 1}
    coords: dict[str, Any] = {column: ("action", array) for column, array in scalars.items()}
    coords |= {"chain": np.arange(values.shape[0]), "draw": np.arange(values.shape[1])}
    single = len(actions.columns) == len(scalars) == 1
    coords["action"] = next(iter(scalars.values())) if single else np.arange(values.shape[2])
    extra = [f"{name}_dim_{axis}" for axis in range(1, values.ndim - 2)]
    return xr.DataArray(values, coords, ("chain", "draw", "action", *extra), name)
