"""The few effects that are transported together: the smallest plates, and the coefficients."""

import numpy as np

from ppts.kernels.machine import Array
from ppts.kernels.table import Table
from ppts.model.predictor import Predictor
from ppts.samplers.multilevel.joint import pair_up

_NEARLY_NESTED = 1.5


class Block:
    """Where a table's rows read the block. The plates lie first in it.

    Parameters
    ----------
    predictor : Predictor
    table : Table
    slots : list of array
        Each row's slot in each plate.
    joined : int
        How many plates the block has.
    count : int
        The slots of the largest.

    Attributes
    ----------
    size, in_plates : int
        Its offsets, and those of them that are in plates.
    places : array
        Where its noise lies in a position.
    design : array
        Of the standardised coefficients.
    spans : list of slice
        Each plate's columns in a design of the whole block.
    layouts : list
        As `ppts.samplers.multilevel.joint` takes them: the block's, and then that of each other
        plate. That is None unless the rows nearly nest the largest plate in it.
    """

    def __init__(
        self, predictor: Predictor, table: Table, slots: list[Array], joined: int, count: int
    ) -> None:
        *smaller, largest = (each[: table.size] for each in slots)
        own = smaller[:joined]
        self.rows, self._shapes = table.size, predictor.shapes[: len(own)]
        self.design, linear = predictor.coefficient_design(table), predictor.coefficients[0]
        self.in_plates = column = 0
        cells, self.spans = [], []
        for each, (size, width) in zip(own, self._shapes, strict=True):
            cells.append(self.in_plates + width * each[:, None] + np.arange(width))
            self.spans.append(slice(column, column := column + width))
            self.in_plates += size * width
        self.size = self.in_plates + len(linear)
        cells.append(np.tile(np.arange(self.in_plates, self.size), (table.size, 1)))
        self.places = np.r_[len(predictor.shared.start) + np.arange(self.in_plates), linear]
        self.layouts = [pair_up(np.hstack(cells), largest, count, (1, self.size))]
        for each, shape in zip(smaller[joined:], predictor.shapes[joined:], strict=False):
            # A level whose rows lie under two of these is summed out as if it were two.
            keys, split = np.unique(largest * shape[0] + each, return_inverse=True)
            own_cells = shape[1] * each[:, None] + np.arange(shape[1])
            nested = len(keys) <= _NEARLY_NESTED * count
            self.layouts.append(pair_up(own_cells, split, len(keys), shape) if nested else None)
        self.layouts.append(None)

    def split(self, offsets: Array) -> list[Array]:
        """Return each plate's offsets."""
        parts, at = [], 0
        for size, width in self._shapes:
            parts.append(offsets[at : (at := at + size * width)].reshape(size, width))
        return parts
