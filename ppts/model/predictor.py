"""A multilevel model as compiled functions of its shared variables and its linear predictor."""

from functools import cached_property

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from ppts.kernels.machine import Array
from ppts.kernels.table import Table
from ppts.model.assembly import Assembly
from ppts.model.dependence import reads
from ppts.model.gradient import with_gradient
from ppts.model.graphs import stabilise, substitute
from ppts.model.immutable import Immutable
from ppts.model.native import GraphFunction, Native
from ppts.model.plates import Plates
from ppts.model.reader import ModelGraph, sizes
from ppts.model.rows import RowFormat
from ppts.model.shared import Shared
from ppts.model.space import Space


class Predictor(Immutable):
    """The functions that a multilevel sampler needs. It never changes.

    A row's predictor is an *intercept* plus, for each plate, a row of the *design* times the
    offsets of the row's level. Both depend on the shared variables.

    Attributes
    ----------
    plates : list of Plate
    shared : Shared
    assembly : Assembly
    chosen : list of bool
        For each plate, whether the action decides the level.
    choosing : list of bool
        For each plate, whether its effect differs by action in any way.
    shared_choose, only_shared_choose : bool
        Whether the intercept does, and whether by an action column that no plate reads.
    linear : Native
        From a table to its intercepts, its designs, and then its levels.
    likelihood : Native
        From the table's ``columns`` and then a predictor, to each row's weighted log likelihood,
        slope and curvature.
    reads_shared : bool
        Whether the likelihood reads shared variables besides its predictor, as it does a noise.
    """

    def __init__(
        self, found: Plates, graph: ModelGraph, space: Space, rows: RowFormat, reward: Variable
    ) -> None:
        super().__init__()
        self.plates, self._found, self._graph, self._rows = found.plates, found, graph, rows
        self.shared = Shared(found.shared, graph)
        self.assembly = Assembly(found, self.shared, graph, space, rows, reward)
        self._raws = self.shared.raws
        self.chosen = [bool(graph.columns_read(plate.level, "action")) for plate in self.plates]
        self._weight = list(rows.inputs)[-1]
        self._intercept, *self._designs = self._linear_parts()
        levels = self._at_zero([plate.level for plate in self.plates])
        self.linear = Native(self._raws, rows.inputs, [self._intercept, *self._designs, *levels])
        by_plate = [
            {name for part in parts for name in graph.columns_read(part, "action")}
            for parts in zip(self._designs, levels, strict=True)
        ]
        by_shared = set(graph.columns_read(self._intercept, "action"))
        self.choosing = list(map(bool, by_plate))
        self.shared_choose = bool(by_shared) and not reads(self._intercept).isdisjoint(self._raws)
        self.only_shared_choose = self.shared_choose and bool(by_shared.difference(*by_plate))
        self._predictor = pt.dvector("predictor")
        self._terms = self._likelihood_terms()
        used = [v for v in rows.inputs if v in set(ancestors(self._terms))]
        self.columns = np.array([rows.inputs[column] for column in used])
        places = {column: place for place, column in enumerate([*used, self._predictor])}
        self.likelihood = Native(self._raws, places, self._terms)
        self.reads_shared = not reads(*self._terms).isdisjoint(self._raws)

    def __str__(self) -> str:
        return str(self._found)

    def parts(self, shared: Array, rows: Table | Array) -> tuple[Array, list[Array], Array]:
        """Return the intercepts, each plate's design, and the levels by plate and row."""
        count = rows.size if isinstance(rows, Table) else 1
        [flat] = self.linear(shared[None], count * self.cells, rows)
        designs, at = [], count
        for width in self.widths:
            designs.append(flat[at : (at := at + count * width)].reshape(count, width))
        return flat[:count], designs, flat[at:].reshape(-1, count)

    def levels(self, shared: Array, table: Table) -> Array:
        """Return the levels of a table, by plate and row."""
        return self.parts(shared, table)[2].astype(int)

    @cached_property
    def shapes(self) -> list[tuple[int, int]]:
        """Each plate's levels and width."""
        return [(plate.size, plate.width) for plate in self.plates]

    @cached_property
    def widths(self) -> list[int]:
        """Offsets in a level of each plate."""
        return [plate.width for plate in self.plates]

    @cached_property
    def cells(self) -> int:
        """How many numbers `linear` gives for a row."""
        return 1 + sum(self.widths) + len(self.widths)

    @cached_property
    def coefficients(self) -> tuple[Array, Array, Array]:
        """The shared coordinates that add a fixed column times themselves to the intercept.

        With them come their priors' centres and widths.
        """
        total, elsewhere = self._intercept @ self._predictor, reads(*self._designs, *self._terms)
        linear = [
            raw not in elsewhere
            and reads(pytensor.grad(total, raw, disconnected_inputs="ignore")).isdisjoint(
                self._raws
            )
            for raw in self._raws
        ]
        among = np.flatnonzero(np.repeat(linear, sizes(self._raws)))
        return among, self.shared.start[among], self.shared.scales(among)

    @cached_property
    def vanishing(self) -> Array:
        """The shared coordinates that are logs of a scale which may well be near zero."""
        return np.setdiff1d(self.shared.vanishing(), self.coefficients[0])

    def coefficient_design(self, table: Table) -> Array:
        """Return what one width of each of the `coefficients` adds to each row's intercept."""
        among, _, scales = self.coefficients
        design, base = np.empty((table.size, len(among))), self.parts(self.shared.start, table)[0]
        for column, (at, scale) in enumerate(zip(among, scales, strict=True)):
            moved = self.shared.start.copy()
            moved[at] += scale
            design[:, column] = self.parts(moved, table)[0] - base
        return design

    def pull_back(self, shared: Array, table: Table, *given: Array) -> Array:
        """Return the gradient in the shared variables of a density, less their prior.

        Given are the predictors and the anchors, and then the density's gradients in the slopes
        and the curvatures at the anchors, in the intercepts and in each design.
        """
        columns = [
            table.block(offset).reshape(-1, *column.type.shape[1:])
            for column, offset in self._rows.inputs.items()
        ]
        return np.concatenate(self._pull_back(*self.shared.split(shared), *columns, *given), None)

    @cached_property
    def _pull_back(self) -> GraphFunction:
        anchors, *of_sites = pt.dvectors("anchors", "of slopes", "of curvatures")
        linear = [self._intercept, *self._designs]
        of_linear = [pt.TensorType("float64", (None,) * part.ndim)() for part in linear]
        pairs = list(zip(linear, of_linear, strict=True))
        if self.reads_shared:
            sites = substitute(self._terms[1:], {self._predictor: anchors})
            pairs += [(self._terms[0], 1.0), *zip(sites, of_sites, strict=True)]
        total = sum((part * cotangent).sum() for part, cotangent in pairs)
        inputs = [*self._raws, *self._rows.inputs, self._predictor, anchors, *of_sites, *of_linear]
        return GraphFunction(inputs, with_gradient(total, self._raws)[1:], compiled=True)

    def _linear_parts(self) -> list[Variable]:
        predictor, count = self._found.predictor, self._weight.shape[0]
        designs = []
        for plate in self.plates:
            slopes = pytensor.grad(predictor.sum(), [gather.result for gather in plate.gathers])
            widths = [size // plate.size for size in sizes(g.variable for g in plate.gathers)]
            flat = [
                slope[:, None] if slope.ndim == 1 else slope.reshape((count, width))
                for slope, width in zip(slopes, widths, strict=True)
            ]
            designs.append(pt.concatenate(flat, axis=1))
        return self._at_zero([predictor, *designs])

    def _at_zero(self, outputs: list[Variable]) -> list[Variable]:
        """Set the offsets to zero, and express the shared variables by their raw values."""
        zeros = {}
        for gather in (gather for plate in self.plates for gather in plate.gathers):
            shape = gather.variable.type.shape
            rest = [length for axis, length in enumerate(shape) if axis not in gather.picks]
            zeros[gather.result] = pt.zeros((self._weight.shape[0], *rest), "float64")
            zeros[gather.variable] = pt.zeros(shape, "float64")
        return substitute(outputs, zeros | self.shared.values)

    def _likelihood_terms(self) -> list[Variable]:
        [rv] = substitute([self._found.rv], {self._found.predictor: self._predictor})
        outcome = self._graph.inputs[str(self._graph.terms[0].outcome)].astype(rv.dtype)
        [logp] = self._at_zero([pm.logp(rv, outcome, warn_rvs=False)])
        logp = stabilise(logp)
        slope = pytensor.grad(logp.sum(), self._predictor)
        curvature = -pytensor.grad(slope.sum(), self._predictor, disconnected_inputs="ignore")
        return [self._weight * term for term in (logp, slope, curvature)]
