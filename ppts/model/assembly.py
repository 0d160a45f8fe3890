"""Turns a multilevel model's shared variables and offsets into a point, or into part of one."""

import math

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from ppts.kernels.machine import Array
from ppts.model.gather import Gather, gather_first, read_whole
from ppts.model.graphs import substitute
from ppts.model.native import Native
from ppts.model.plates import Plate, Plates, same_levels
from ppts.model.reader import ModelGraph
from ppts.model.rows import RowFormat
from ppts.model.shared import Shared
from ppts.model.space import Space


class Assembly:
    """Functions of a *standard* point: a raw one, with offsets where the plates' variables lie.

    Attributes
    ----------
    shared_cells : array
        Where the shared coordinates lie in a standard point.
    offset_cells : list of array
        For each plate, where the offsets lie, by level.
    whole : Native
        To the point.
    part : Native or None
        With a table, to the point's ``outer_cells`` and then each row's ``level_cells`` of the
        largest plate. None unless the reward of those rows is proven to read nothing else.
    """

    def __init__(
        self,
        found: Plates,
        shared: Shared,
        graph: ModelGraph,
        space: Space,
        rows: RowFormat,
        reward: Variable,
    ) -> None:
        self.size, self.standard_size = space.size, space.raw_size
        offsets = {
            name: gather.variable
            for plate in found.plates
            for name, gather in zip(plate.names, plate.gathers, strict=True)
        }
        inputs = [offsets.get(free.name, free.raw) for free in graph.free]
        values = dict(zip(space.by_name, substitute(found.values, shared.values), strict=True))
        self.whole = Native(inputs, {}, list(values.values()))
        self.shared_cells = _cells_of([free.name for free in found.shared], space.raw_slices)
        self.offset_cells = [_cells_by_level(plate, space.raw_slices) for plate in found.plates]
        largest = found.plates[-1]
        outer = [name for name in values if name not in largest.names]
        self.outer_cells = _cells_of(outer, space.slices)
        self.level_cells = _cells_by_level(largest, space.slices)
        self.part = None
        if _reads_by_level(reward, largest, graph, space) and not _is_binned(largest, graph, rows):
            pairs = zip(largest.names, largest.gathers, strict=True)
            own = pt.concatenate([_at_rows(values[name], gather) for name, gather in pairs], axis=1)
            own = gather_first(own, offsets.values(), graph)[0]
            outputs = [*(values[name] for name in outer), own]
            if _reads_own_levels(outputs, largest, graph):
                self.part = Native(inputs, rows.inputs, outputs)


def _cells_of(names: list[str], slices: dict[str, slice]) -> Array:
    return np.r_[np.empty(0, int), *(slices[name] for name in names)]


def _cells_by_level(plate: Plate, slices: dict[str, slice]) -> Array:
    blocks = [
        np.r_[slices[name]].reshape(gather.variable.type.shape).transpose(_picked_first(gather))
        for name, gather in zip(plate.names, plate.gathers, strict=True)
    ]
    return np.hstack([block.reshape(plate.size, -1) for block in blocks])


def _picked_first(gather: Gather) -> list[int]:
    return [*gather.picks, *(a for a in range(gather.variable.ndim) if a not in gather.picks)]


def _at_rows(value: Variable, gather: Gather) -> Variable:
    """Return a variable's entries at each row's level, flat for each row."""
    order = _picked_first(gather)
    taken = value.dimshuffle(order)[tuple(gather.picks.values())]
    width = math.prod(gather.variable.type.shape[axis] for axis in order[len(gather.picks) :])
    return taken[:, None] if taken.ndim == 1 else taken.reshape((taken.shape[0], width))


def _reads_by_level(reward: Variable, plate: Plate, graph: ModelGraph, space: Space) -> bool:
    """Whether a row's reward reads a plate's variables only at that row's level."""
    pairs = zip(plate.names, plate.gathers, strict=True)
    return _only_at(reward, {space.by_name[name].value: gather for name, gather in pairs}, graph)


def _reads_own_levels(outputs: list[Variable], plate: Plate, graph: ModelGraph) -> bool:
    gathers = {gather.variable: gather for gather in plate.gathers}
    return all(_only_at(output, gathers, graph) for output in outputs)


def _only_at(output: Variable, allowed: dict[Variable, Gather], graph: ModelGraph) -> bool:
    output, gathers = gather_first(output, allowed, graph)
    return read_whole(output, gathers).isdisjoint(allowed) and all(
        gather.picks.keys() == allowed[gather.variable].picks.keys()
        and same_levels(gather, allowed[gather.variable])
        for gather in gathers
    )


def _is_binned(plate: Plate, graph: ModelGraph, rows: RowFormat) -> bool:
    """Whether the level follows an action that may be continuous, so that no table lists all."""
    columns = [rows.names["action"][name] for name in graph.columns_read(plate.level, "action")]
    return not all(column.integer or column.labels for column in columns)
