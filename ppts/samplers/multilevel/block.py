"""The few effects that are transported together: the smallest plates, and the coefficients."""

import numpy as np

from ppts.kernels.machine import Array
from ppts.kernels.table import Table
from ppts.model.predictor import Predictor
from ppts.samplers.multilevel.joint import pair_up


class Block:
    """Where a table's rows read the block. The plates lie first in it.

    Parameters
    ----------
    predictor : Predictor
    table : Table
    slots : list of array
        Each row's slot, in each plate of the block and then in the largest.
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
    layout : tuple
        As `ppts.samplers.multilevel.joint` takes it.
    """

    def __init__(self, predictor: Predictor, table: Table, slots: list[Array], count: int) -> None:
        *own, largest = (each[: table.size] for each in slots)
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
        self.layout = pair_up(np.hstack(cells), largest, count, max(self.size, 1))

    def split(self, offsets: Array) -> list[Array]:
        """Return each plate's offsets."""
        parts, at = [], 0
        for size, width in self._shapes:
            parts.append(offsets[at : (at := at + size * width)].reshape(size, width))
        return parts
