"""The shared variables of a multilevel model, in coordinates that have no funnel."""

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.transforms import CholeskyCovPacked
from pytensor.graph.basic import Variable

from ppts.kernels.machine import Array
from ppts.model.gradient import with_gradient
from ppts.model.graphs import substitute
from ppts.model.native import Native
from ppts.model.reader import Free, ModelGraph, sizes

_FAR_BELOW = 15.0


class Shared:
    """Some free variables as one flat vector.

    Attributes
    ----------
    raws : list of Variable
        The coordinates: PyMC's raw values, except that a Cholesky factor has its log deviations
        and its correlations apart.
    values : dict
        Each variable, in terms of the coordinates.
    start : array
    names : list of str
        The variable of each coordinate.
    """

    def __init__(self, free: list[Free], graph: ModelGraph) -> None:
        self.raws = [each.raw for each in free]
        packed = [each.raw for each in free if isinstance(each.transform, CholeskyCovPacked)]
        charts = {raw: packed_factor(raw) for raw in packed}
        originals = {raw: original for raw, (original, _) in charts.items()}
        log_prior = sum((graph.log_priors[each.name] for each in free), pt.zeros(()))
        log_prior, *values = substitute([log_prior, *(f.constrained for f in free)], originals)
        log_prior += sum(jacobian for _, jacobian in charts.values())
        self.values = {each.value: value for each, value in zip(free, values, strict=True)}
        self.start = np.concatenate([[], *(each.start.ravel() for each in free)])
        self.names = np.repeat([each.name for each in free], sizes(self.raws)).tolist()
        self._prior = Native(self.raws, {}, with_gradient(log_prior, self.raws))
        ends = np.cumsum([0, *sizes(self.raws)]).tolist()
        self._spans = [(slice(*ends[i : i + 2]), raw.type.shape) for i, raw in enumerate(self.raws)]

    def split(self, flat: Array) -> list[Array]:
        """Cut a flat vector into the shapes of `raws`."""
        return [flat[cells].reshape(shape) for cells, shape in self._spans]

    def prior(self, flat: Array) -> tuple[float, Array]:
        """Return the log prior and its gradient."""
        if not self.raws:
            return 0.0, flat.copy()
        [both] = self._prior(flat[None], 1 + len(flat))
        return both[0], both[1:]

    def scales(self, among: Array) -> Array:
        """Return the prior's width in some coordinates: where it bends as a Gaussian would."""
        widths, slopes = np.ones(len(among)), self.prior(self.start)[1][among]
        for _ in range(30):
            moved = self.start.copy()
            moved[among] += widths
            bends = np.abs(self.prior(moved)[1][among] - slopes)
            widths = np.sqrt(widths / np.where(bends > 0, bends, 1 / widths))
        return widths

    def vanishing(self) -> Array:
        """Return the coordinates that act as the log of a scale with a positive density at zero."""
        return np.flatnonzero(np.abs(self.prior(self.start - _FAR_BELOW)[1] - 1) < 0.1)


def packed_factor(coordinates: Variable) -> tuple[Variable, Variable]:
    """Return PyMC's raw Cholesky factor, and the log Jacobian of the map to it.

    On the diagonal, ``coordinates`` has log deviations. Below it, their sinh is the ratio to the
    row's diagonal entry; for two variables that is Fisher's z of the correlation.
    """
    count = int(np.sqrt(2 * coordinates.type.shape[0]))
    rows, columns = np.tril_indices(count)
    diagonal, in_row = rows == columns, (rows == np.arange(count)[:, None]).astype(float)
    angles = coordinates * ~diagonal
    squares = (in_row * pt.sinh(angles) ** 2).sum(axis=1)
    logs = (in_row * diagonal * coordinates).sum(axis=1) - pt.log1p(squares) / 2
    spread = (in_row * logs[:, None]).sum(axis=0)
    raw = spread * diagonal + pt.sinh(angles) * pt.exp(spread)
    jacobian = (np.arange(count) * logs).sum() + pt.log(pt.cosh(angles)).sum()
    return pt.specify_shape(raw, coordinates.type.shape), jacobian
