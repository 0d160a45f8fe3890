"""The rows of a multilevel model, and the levels that they have reached."""

import numpy as np

from ppts.kernels.machine import Array, kernel
from ppts.kernels.table import Table
from ppts.model.predictor import Predictor
from ppts.samplers.multilevel.block import Block

# A weight this small is what rounding or discounting left of a forgotten row.
FORGOTTEN = 1e-9
# Each gradient costs the cube of the offsets that are transported together.
_MAX_JOINED = 64


class Levels:
    """The levels of a plate that are tracked, each in a slot; the others follow the prior.

    Attributes
    ----------
    count, capacity : int
        Slots in use, and at most.
    ids : array
        The level in each slot.
    slots : array
        The slot of each row.
    """

    def __init__(self, size: int, levels: Array, rows: int, every: bool) -> None:
        self.capacity = size if every else min(size, rows)
        used = np.arange(size) if every else np.unique(levels)
        self.count, self.ids = len(used), np.zeros(self.capacity, int)
        self.ids[: self.count] = used
        self._slot_of = np.full(size, -1)
        self._slot_of[used] = np.arange(self.count)
        self.slots = np.zeros(rows, int)
        self.slots[: len(levels)] = slots = self._slot_of[levels]
        # Each level's rows are a linked list, from its latest row back.
        self._lengths, order = np.bincount(slots, minlength=self.capacity), slots.argsort()
        self._latest, self._earlier = order[self._lengths.cumsum() - 1], np.zeros(rows, int)
        self._earlier[order[1:]] = order[:-1]

    def enter(self, row: int, level: int) -> bool:
        """Give a new row its slot, and say whether the level is new."""
        if fresh := self._slot_of[level] < 0:
            self._slot_of[level], self.ids[self.count] = self.count, level
            self.count += 1
        self.slots[row] = slot = self._slot_of[level]
        self._earlier[row], self._latest[slot] = self._latest[slot], row
        self._lengths[slot] += 1
        return bool(fresh)

    def slots_of(self, levels: Array) -> Array:
        """Return the slots of some levels, with -1 for any that is not tracked."""
        return self._slot_of[levels]

    def rows_of(self, slot: int) -> Array:
        """Return the positions of a level's rows."""
        return _walk(self._earlier, self._latest[slot], self._lengths[slot])


@kernel
def _walk(links: Array, start: int, length: int) -> Array:
    path = np.empty(length, np.int64)
    for i in range(length):
        path[i], start = start, links[start]
    return path


class Groups:
    """Distinct rows, which keep their positions, with room for as many again.

    Attributes
    ----------
    table : Table
    levels : list of Levels
        For each plate. All but the largest track every level.
    anchors : array
        The predictor at which each row's site touches its log likelihood.
    joined : int
        How many of the plates are in the `block`.
    """

    def __init__(self, predictor: Predictor, widths: list[int], rows: Array) -> None:
        capacity = 2 * len(rows) + 256
        self.table = Table(widths, capacity)
        self.table.append(rows)
        self._places = {cells.tobytes(): place for place, cells in enumerate(rows[:, :-1])}
        self._counting, self.anchors = np.arange(capacity), np.zeros(capacity)
        levels = predictor.levels(predictor.shared.start, self.table)
        self.levels = [
            Levels(plate.size, own, capacity, every=plate is not predictor.plates[-1])
            for plate, own in zip(predictor.plates, levels, strict=True)
        ]
        sizes = np.cumsum([size * width for size, width in predictor.shapes[:-1]])
        self.joined, self._predictor = int((sizes <= _MAX_JOINED).sum()), predictor
        self._block: Block | None = None

    @property
    def block(self) -> Block:
        """How the rows read the effects that are transported together."""
        if not self._block or self._block.rows != self.table.size:
            slots, count = [own.slots for own in self.levels], self.levels[-1].count
            self._block = Block(self._predictor, self.table, slots, self.joined, count)
        return self._block

    @property
    def every(self) -> Array:
        """The positions of all rows."""
        return self._counting[: self.table.size]

    def one(self, place: int) -> Array:
        """Return one position as an array."""
        return self._counting[place : place + 1]

    def merge(self, row: Array) -> tuple[int, bool]:
        """Add a row, or its weight to its copy. Return its position, and whether it is new."""
        place = self._places.setdefault(row[:-1].tobytes(), self.table.size)
        if fresh := place == self.table.size:
            self.table.append(row[None])
        else:
            weight = self.table.weights[place] + row[-1]
            self.table.weights[place] = weight if weight > FORGOTTEN else 0.0
        return place, fresh
