"""Rewrites ``f(effect)[index]`` as ``f(effect[index])``, so that a row reads only its levels.

An axis that is picked keeps its place: one, the *home*, runs along the rows, and any other has
length one. So an Op applies to picked inputs just as it did to whole ones.
"""

from collections.abc import Collection
from typing import NamedTuple

import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Apply, Variable
from pytensor.tensor.basic import Alloc, Join
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor, indices_from_subtensor

from ppts.model.dependence import reads
from ppts.model.graphs import remake, rewire, substitute
from ppts.model.reader import ModelGraph

type Picks = dict[int, Variable]


class Gather(NamedTuple):
    """One variable at each row's indices: ``result`` has the rows first, then the other axes."""

    variable: Variable
    picks: Picks
    result: Variable


def gather_first(
    output: Variable, variables: Collection[Variable], graph: ModelGraph
) -> tuple[Variable, list[Gather]]:
    """Return an equal graph, and where it reads the variables at indices that the columns give.

    Wherever that cannot be done it still reads them whole.
    """
    mover = _Mover(variables)

    def replace(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
        if not isinstance(node.op, AdvancedSubtensor) or graph.along_rows(node.inputs[0]):
            return None
        # An index may itself be gathered, as in ``means[kind[arm]]``.
        if (selection := _selection(remake(node, inputs)[0].owner)) is None:
            return None
        source, picks, place = selection
        if not picks or not all(map(graph.along_rows, picks.values())):
            return None
        if graph.along_rows(source):
            return None
        return [_as_indexed(mover.take(source, picks, min(picks)), picks, place)]

    return rewire([output], replace)[0], mover.gathers


def read_whole(output: Variable, gathers: list[Gather]) -> set[Variable]:
    """Return what a graph reads other than through some gathers."""
    return reads(*substitute([output], {gather.result: gather.result.type() for gather in gathers}))


class _Mover:
    def __init__(self, variables: Collection[Variable]) -> None:
        self._variables = set(variables)
        self._done: dict[tuple, Variable] = {}
        self.gathers: list[Gather] = []

    def take(self, source: Variable, picks: Picks, home: int) -> Variable:
        picks = {axis: picks[axis] for axis in sorted(picks) if not source.broadcastable[axis]}
        if not picks:
            return source
        if home not in picks:
            return self.take(source, picks, min(picks)).swapaxes(home, min(picks))
        if (key := (source, home, *picks.items())) not in self._done:
            inner = self._through(source, picks, home) if source.owner else None
            self._done[key] = self._directly(source, picks, home) if inner is None else inner
        return self._done[key]

    def _directly(self, source: Variable, picks: Picks, home: int) -> Variable:
        rest = [axis for axis in range(source.ndim) if axis not in picks]
        result = source.dimshuffle(*picks, *rest)[tuple(picks.values())]
        if source in self._variables:
            self.gathers.append(Gather(source, picks, result))
        places = {home: 0} | {axis: place for place, axis in enumerate(rest, 1)}
        return result.dimshuffle([places.get(axis, "x") for axis in range(source.ndim)])

    def _through(self, source: Variable, picks: Picks, home: int) -> Variable | None:
        node = source.owner
        if isinstance(node.op, SpecifyShape | ViewOp) or _broadcasts_nothing(node):
            return self.take(node.inputs[0], picks, home)
        if isinstance(node.op, OpFromGraph):
            return self.take(node.op.fgraph.bind(node.inputs)[source.index], picks, home)
        if isinstance(node.op, AdvancedSubtensor):
            return self._through_map(node, picks, home)
        origins = {axis: _origins(node, axis) for axis in picks}
        if not all(origins.values()):
            return None
        inputs = list(node.inputs)
        for at, argument in enumerate(inputs):
            own = {found[at]: picks[axis] for axis, found in origins.items() if at in found}
            if own and at not in origins[home]:
                return None
            if own:
                inputs[at] = self.take(argument, own, origins[home][at])
        if isinstance(node.op, Subtensor) and len(inputs) == 1:  # As in ``effect[:]``.
            return inputs[0]
        return node.op.make_node(*inputs).outputs[source.index]

    def _through_map(self, node: Apply, picks: Picks, home: int) -> Variable | None:
        """Follow a map from levels to those of another variable, as from shops to regions."""
        if (selection := _selection(node)) is None:
            return None
        source, maps, place = selection
        if not maps:
            return self.take(source, picks, home)
        if list(picks) != [place]:
            return None
        composed = {axis: self.take(each, {0: picks[place]}, 0) for axis, each in maps.items()}
        return _as_indexed(self.take(source, composed, min(maps)), composed, place)


def _origins(node: Apply, axis: int) -> dict[int, int]:
    """Map each input to its axis that an axis of the output follows; empty if entries mix."""
    op, count = node.op, len(node.inputs)
    batch = op.batch_ndim(node) if isinstance(op, Blockwise) else 0
    if isinstance(op, Elemwise) or axis < batch:
        return dict.fromkeys(range(count), axis)
    if isinstance(getattr(op, "core_op", op), Dot):
        return {axis - batch: axis}
    if isinstance(op, DimShuffle):
        return {0: op.new_order[axis]}
    if isinstance(op, CAReduce) and op.axis is not None:
        return {0: [kept for kept in range(node.inputs[0].ndim) if kept not in op.axis][axis]}
    if isinstance(op, CumOp) and op.axis not in (None, axis):
        return {0: axis}
    if isinstance(op, Join) and _joined_axis(node) not in (None, axis):
        return {at: axis for at, argument in enumerate(node.inputs) if argument.ndim}
    if isinstance(op, Subtensor):
        entries = _entries(node)
        origin = [at for at, entry in enumerate(entries) if isinstance(entry, slice)][axis]
        return {0: origin} if _is_whole(entries[origin]) else {}
    return {}


def _broadcasts_nothing(node: Apply) -> bool:
    if not isinstance(node.op, Alloc):
        return False
    shape = node.outputs[0].type.shape
    return None not in shape and node.inputs[0].type.shape == shape


def _joined_axis(node: Apply) -> int | None:
    axis = getattr(node.op, "axis", getattr(node.inputs[0], "data", None))
    return None if axis is None else int(axis) % node.outputs[0].ndim


def _entries(node: Apply) -> list:
    entries = list(indices_from_subtensor(node.inputs[1:], node.op.idx_list))
    return entries + [slice(None)] * (node.inputs[0].ndim - len(entries))


def _is_whole(span: slice) -> bool:
    return span.start is None and span.stop is None and span.step is None


def _selection(node: Apply) -> tuple[Variable, Picks, int] | None:
    """Split indexing into what slices and numbers leave, its vectors, and where they end up."""
    entries = _entries(node)
    advanced = [at for at, entry in enumerate(entries) if not isinstance(entry, slice)]
    vectors = [at for at in advanced if entries[at].ndim]
    if any(entries[at].ndim > 1 or entries[at].dtype == "bool" for at in advanced):
        return None
    if any(entries[at].broadcastable[0] for at in vectors):
        return None
    basic = [slice(None) if at in vectors else entry for at, entry in enumerate(entries)]
    kept = [at for at, entry in enumerate(basic) if isinstance(entry, slice)]
    together = advanced[-1] - advanced[0] == len(advanced) - 1
    picks = {kept.index(at): entries[at] for at in vectors}
    whole = all(isinstance(entry, slice) and _is_whole(entry) for entry in basic)
    source = node.inputs[0] if whole else node.inputs[0][tuple(basic)]
    return source, picks, advanced[0] if together else 0


def _as_indexed(taken: Variable, picks: Picks, place: int) -> Variable:
    """Give what was taken, with its first pick as the home, the axes that NumPy would."""
    home, index = next(iter(picks.items()))
    if taken.broadcastable[home]:
        taken = pt.repeat(taken, index.shape[0], axis=home)
    order = [axis for axis in range(taken.ndim) if axis not in picks]
    return taken.dimshuffle([*order[:place], home, *order[place:]])
