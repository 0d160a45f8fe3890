"""Decides which columns hold labels, and the position of each label."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ppts.model.dependence import reads
from ppts.model.limits import Limit, direct, direct_range
from ppts.model.reader import ModelGraph

type Labels = tuple[Any, ...]


def label_order(graph: ModelGraph, name: str, given: Any, limits: Sequence[Limit]) -> Labels:
    """Order labels as in the coord that holds them, preferring the one that they index."""
    labels, column = tuple(dict.fromkeys(_plain(given))), graph.inputs[name]
    coords = _coords(graph)
    indexed = coords.keys() & {limit.dim for limit in direct(limits, column)}
    for dim in indexed:
        unknown = set(labels) - set(coords[dim])
        if unknown and unknown != set(labels):
            raise _not_in_coord(name, unknown, dim, coords[dim])
    if holders := [dim for dim, values in coords.items() if set(labels) <= set(values)]:
        involved = {limit.dim for limit in limits if column in reads(limit.expression)}
        count = direct_range(limits, column)[1] + 1
        ranks = {
            d: (d in indexed, d == name, d in involved, len(coords[d]) == count) for d in holders
        }
        best = {tuple(coords[dim]) for dim in holders if ranks[dim] == max(ranks.values())}
        if len(best) > 1:
            raise ValueError(
                f"The labels of column {name!r} are in the coords {holders}, at different "
                f"positions. Give the coord that it indexes the name {name!r}."
            )
        return best.pop()
    coded = isinstance(getattr(given, "dtype", None), pd.CategoricalDtype)
    if coded and len(graph.held[name]) and tuple(given.dtype.categories)[: len(labels)] != labels:
        raise ValueError(
            f"Column {name!r} holds positions, which could follow the order given, {labels}, or "
            f"the categories, {tuple(given.dtype.categories)}. List the labels in the order of "
            "the positions, or give the model a coord."
        )
    return labels


def numbered_coords(graph: ModelGraph, name: str, limits: Sequence[Limit]) -> dict[str, list[Any]]:
    """Return the coords that a column may index, whose numbers are not just their positions."""
    own, coords = direct(limits, graph.inputs[name]), _coords(graph)
    dims = {limit.dim for limit in own if limit.dim} or {d for each in own for d in each.near}
    return {dim: coords[dim] for dim in coords if dim in dims and _is_numbered(coords[dim])}


def numbers_as_labels(
    graph: ModelGraph, name: str, given: Any | None, limits: Sequence[Limit]
) -> Labels | None:
    """Return the labels of a column of numbers, if those are a coord's and not positions.

    ``given`` holds the values that are known to come, and is None where any may.
    """
    own = direct(limits, graph.inputs[name])
    if graph.roles[name] == "outcome" or not any(limit.index for limit in own):
        return None
    positions = range(int(min(limit.high for limit in own)) + 1)
    values = None if given is None else set(_plain(np.ravel(given)))
    coords = numbered_coords(graph, name, limits)
    if values is not None and not values <= set(positions):
        if not coords and not any(limit.dim for limit in own):
            coords = {d: c for d, c in _coords(graph).items() if len(c) == len(positions)}
        if any(values <= set(coord) for coord in coords.values()):
            return label_order(graph, name, values, limits)
        for dim, coord in coords.items():
            if values & set(coord):
                raise _not_in_coord(name, values - set(coord), dim, coord)
        return None
    for dim, coord in coords.items():
        if values is None or values <= set(coord):
            moved = [v for at, v in enumerate(coord) if v != at and v in (values or positions)]
            if moved:
                raise _ambiguous(graph, name, moved[0], dim, coord, given)
            return tuple(coord)
    return None


def _ambiguous(
    graph: ModelGraph, name: str, value: Any, dim: str, coord: list[Any], given: Any
) -> ValueError:
    listed = str(coord if given is None else list(dict.fromkeys(_plain(np.ravel(given)))))
    listed = listed if len(listed) < 100 else "labels"
    mend = {
        "action": f"actions={{{name!r}: pd.Categorical({listed})}}",
        "context": f"context={{{name!r}: {listed}}}",
    }.get(graph.roles[name], f"context={{{name!r}: {coord[:30]}}} in place of the exposure")
    return ValueError(
        f"Column {name!r} indexes {dim!r}, whose coord is {coord[:30]}, so {value!r} could mean "
        f"the label {value!r} or the position {value!r}, whose label is {coord[int(value)]!r}. "
        f"Declare labels, as in {mend}, and give labels from then on. To keep giving positions, "
        "make the coord strings."
    )


def _not_in_coord(name: str, unknown: set[Any], dim: str, coord: list[Any]) -> ValueError:
    return ValueError(
        f"Column {name!r} cannot take {sorted(unknown, key=str)}: it indexes {dim!r}, "
        f"whose labels are {coord[:30]}. Correct the label, or add it to the coord."
    )


def _coords(graph: ModelGraph) -> dict[str, list[Any]]:
    return {d: _plain(values) for d, values in graph.coords.items() if d not in graph.row_dims}


def _is_numbered(coord: list[Any]) -> bool:
    return any(isinstance(label, Real) and label != at for at, label in enumerate(coord))


def _plain(labels: Any) -> list[Any]:
    return [label.item() if isinstance(label, np.generic) else label for label in labels]
