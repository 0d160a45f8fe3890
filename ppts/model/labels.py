"""Decides which columns hold labels, and the position of each label."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pytensor.graph.basic import Variable

from ppts.model.columns import Column
from ppts.model.dependence import reads
from ppts.model.indices import read_by_value
from ppts.model.limits import Limit, direct, direct_range, passed_on
from ppts.model.reader import ModelGraph

type Labels = tuple[Any, ...]


def label_order(graph: ModelGraph, name: str, given: Any, limits: Sequence[Limit]) -> Labels:
    """Order labels as in the coord that holds them, preferring the one that they index."""
    labels, column = tuple(dict.fromkeys(_plain(given))), graph.inputs[name]
    coords = coords_of(graph)
    indexed = coords.keys() & {limit.dim for limit in direct(limits, column)}
    for dim in indexed:
        unknown = set(labels) - set(coords[dim])
        if unknown and unknown != set(labels):
            raise _not_in_coord(name, unknown, dim, coords[dim])
    if holders := [dim for dim, values in coords.items() if set(labels) <= set(values)]:
        involved = {limit.dim for limit in limits if column in reads(limit.expression)}
        involved |= {d for each in passed_on(limits, column) if not each.dim for d in each.near}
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
    return _numbered(graph, direct(limits, graph.inputs[name]))


def _numbered(graph: ModelGraph, own: Sequence[Limit]) -> dict[str, list[Any]]:
    coords = coords_of(graph)
    dims = {limit.dim for limit in own if limit.dim} or {d for each in own for d in each.near}
    return {dim: coords[dim] for dim in coords if dim in dims and _is_numbered(coords[dim])}


def numbers_as_labels(
    graph: ModelGraph,
    name: str,
    given: Any | None,
    limits: Sequence[Limit],
    outputs: Sequence[Variable],
) -> Labels | None:
    """Return the labels of a column of numbers, if those are a coord's and not positions.

    ``given`` holds the values that are known to come, and is None where any may.
    """
    if graph.roles[name] == "outcome":
        return None
    labels = _indexed_labels(graph, name, given, limits)
    if labels is None:
        _check_not_labels(graph, name, given, limits)
    elif _is_numbered(list(labels)):
        _check_only_indexes(graph, name, given, labels, outputs)
        _check_held(graph, name, given, labels)
    return labels


def _indexed_labels(
    graph: ModelGraph, name: str, given: Any | None, limits: Sequence[Limit]
) -> Labels | None:
    own = direct(limits, graph.inputs[name])
    if not any(limit.index for limit in own):
        return None
    positions = range(int(min(limit.high for limit in own)) + 1)
    values = None if given is None else set(_plain(np.ravel(given)))
    coords = numbered_coords(graph, name, limits) or _looked_up(graph, name, limits)
    if values is not None and not values <= set(positions):
        if not coords and not any(limit.dim for limit in own):
            coords = {d: c for d, c in coords_of(graph).items() if len(c) == len(positions)}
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


def _looked_up(graph: ModelGraph, name: str, limits: Sequence[Limit]) -> dict[str, list[Any]]:
    """Return the numbered coords that may label a table of indices, as in ``a[region[store]]``."""
    column = graph.inputs[name]
    own = direct(limits, column)
    outer = [each for each in limits if each.index and column in reads(each.expression)]
    if any(limit.dim for limit in own) or len(outer) <= len(own):
        return {}
    taken, length = {limit.dim for limit in limits}, direct_range(limits, column)[1] + 1
    return {
        dim: coord
        for dim, coord in coords_of(graph).items()
        if dim not in taken and len(coord) == length and _is_numbered(coord)
    }


def check_landing(
    graph: ModelGraph, column: Column, given: Any | None, dim: str, keys: list[Any]
) -> None:
    """Refuse a column whose numbers miss their entries of a dim, which ``keys`` pick in turn."""
    name, coord = column.name, coords_of(graph)[dim]
    if column.labels is not None:
        passed = {label: position for position, label in enumerate(column.labels)}
        mend = (
            "The model gets the position of a declared label, counted from 0. Give plain numbers, "
            "or give the model a coord with a label for every position."
        )
    else:
        from_one = keys[0] == 1
        unknown = set(coord) & set(keys) if from_one else coord
        passed = {v: v for v in (unknown if given is None else _plain(np.ravel(given)))}
        # Counting from 1 leaves room for one label that the coord lacks: the reference level.
        if len(passed.keys() - set(coord)) > from_one:
            return
        mend = (
            f"Declare labels, as in {_declaration(graph, name, coord, given)}, and let the model "
            "count positions from 0. To keep giving positions, make the coord strings."
        )
    for label, key in zip(coord, keys, strict=True):
        if isinstance(label, Real) and (got := passed.get(label, key)) != key:
            entry = f"the entry of {coord[keys.index(got)]!r}" if got in keys else "no entry"
            raise ValueError(
                f"In column {name!r}, {label!r} would reach {entry} along {dim!r}, whose coord is "
                f"{coord[:30]}. {mend}"
            )


def _check_not_labels(
    graph: ModelGraph, name: str, given: Any | None, limits: Sequence[Limit]
) -> None:
    """Refuse numbers that may be labels of an array that is joined, or reached by a clip."""
    values = None if given is None else set(_plain(np.ravel(given)))
    own = passed_on(limits, graph.inputs[name])
    for dim, coord in _numbered(graph, own).items():
        if (values is None or values <= set(coord)) and (moved := moved_numbers(coord, values)):
            raise ValueError(
                f"Column {name!r} indexes {dim!r} through a clip or a switch, so {moved[0]!r} "
                f"could mean a position or a label of its coord, {coord[:30]}. Declare labels, as "
                f"in {_declaration(graph, name, coord, given)}, and the model gets their "
                "positions. To keep giving positions, make the coord strings."
            )
    for joined in (_plain(limit.joined) for limit in own):
        # Each part without a coord may stand for a label that no coord holds.
        could_be = values is None or len(values - set(joined)) <= joined.count(None)
        if could_be and (moved := moved_numbers(joined, values)):
            raise ValueError(
                f"Column {name!r} indexes a joined array with the labels {joined[:30]}, so "
                f"{moved[0]!r} could mean a position or the label at position "
                f"{joined.index(moved[0])}. Give the model a coord with a label for every "
                f"position, and declare labels, as in {_declaration(graph, name, joined, given)}. "
                "To keep giving positions, make the coords strings."
            )


def _check_only_indexes(
    graph: ModelGraph, name: str, given: Any | None, labels: Labels, outputs: Sequence[Variable]
) -> None:
    if graph.inputs[name] in read_by_value(outputs):
        value, coord = moved_numbers(list(labels), None)[0], list(labels)
        raise ValueError(
            f"Column {name!r} holds the labels {coord[:30]} of a coord that it indexes, so the "
            f"model gets their positions. It also reads the column as a value, and would take "
            f"{value!r} for {labels.index(value)}. Look the value up, as in values[{name}] with "
            f"values = pt.constant({_listed(coord)}). If the position is meant, declare labels, "
            f"as in {_declaration(graph, name, coord, given)}."
        )


def _check_held(graph: ModelGraph, name: str, given: Any | None, labels: Labels) -> None:
    held, coord = set(_plain(np.unique(graph.held[name]))), list(labels)
    if held <= set(labels) & set(range(len(labels))) and (moved := moved_numbers(coord, held)):
        raise ValueError(
            f"The model's pm.Data {name!r} holds {moved[0]!r}, which could mean the label "
            f"{moved[0]!r} or the position whose label is {labels[int(moved[0])]!r}. If its rows "
            "hold labels, leave the columns empty and give the rows to agent.observe. If they "
            "hold positions, as pm.sample needs, declare labels, as in "
            f"{_declaration(graph, name, coord, given)}."
        )


def moved_numbers(coord: list[Any], among: set[Any] | None) -> list[Any]:
    """List the numbers of a coord that are not their own positions."""
    moved = [v for at, v in enumerate(coord) if isinstance(v, Real) and v != at]
    return [v for v in moved if among is None or v in among]


def _listed(labels: list[Any]) -> str:
    return text if len(text := str(labels)) < 100 else "labels"


def _declaration(graph: ModelGraph, name: str, coord: list[Any], given: Any) -> str:
    labels = coord if given is None else list(dict.fromkeys(_plain(np.ravel(given))))
    listed = "labels" if None in labels else _listed(labels)
    return {
        "action": f"actions={{{name!r}: pd.Categorical({listed})}}",
        "context": f"context={{{name!r}: {listed}}}",
    }.get(graph.roles[name], f"context={{{name!r}: {coord[:30]}}} in place of the exposure")


def _ambiguous(
    graph: ModelGraph, name: str, value: Any, dim: str, coord: list[Any], given: Any
) -> ValueError:
    mend = _declaration(graph, name, coord, given)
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


def coords_of(graph: ModelGraph) -> dict[str, list[Any]]:
    """Return the coords that do not run along the rows, as plain lists."""
    return {d: _plain(values) for d, values in graph.coords.items() if d not in graph.row_dims}


def _is_numbered(coord: list[Any]) -> bool:
    return bool(moved_numbers(coord, None))


def _plain(labels: Any) -> list[Any]:
    return [label.item() if isinstance(label, np.generic) else label for label in labels]
