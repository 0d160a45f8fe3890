"""A Gaussian of unknown scale, cut by linear walls, as a PyMC distribution."""

import hashlib
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import Distribution, _support_point
from pymc.logprob.abstract import _logprob
from pytensor.link.numba.dispatch.basic import numba_njit
from pytensor.link.numba.dispatch.random import numba_core_rv_funcify
from pytensor.tensor.random.op import RandomVariable
from scipy.linalg import block_diag

from ppts.kernels.cache import code_key
from ppts.priors import forward
from ppts.priors.roughness import RoughnessPrior


class CutGaussian:
    """The law of a Gaussian vector y and its log roughness, given ``A @ y <= b``.

    The two are cut together, so no normalising constant depends on the roughness. Only a few
    entries of y take their scale from it: many would make a funnel, and standardising them would
    bend the walls, and the ridges that a curve shares with a model's other terms.

    Parameters
    ----------
    normals, offsets : ndarray
        A and b.
    inner : ndarray
        A y strictly inside the walls.
    prior : RoughnessPrior or None
        The roughness before the cut, in multiples of ``prior.unit``. With None the value is y
        alone, and standard normal before the cut.
    scaled : int
        How many leading entries of y have the roughness as their standard deviation.
    """

    def __init__(
        self,
        normals: np.ndarray,
        offsets: np.ndarray,
        inner: np.ndarray,
        prior: RoughnessPrior | None,
        scaled: int,
    ) -> None:
        lengths = np.linalg.norm(normals, axis=1)
        self.normals, self.offsets = normals / lengths[:, None], offsets / lengths
        self.prior, self.scaled = prior, scaled if prior else 0
        table = prior.table if prior else np.empty((3, 0))
        self.arrays = self.normals, self.offsets, self.scaled, table
        self._inner = np.append(inner, 0.0) if prior else inner
        self.size = len(self._inner)
        parts = [np.asarray(part).tobytes() for part in (*self.arrays, inner)]
        self._digest = hashlib.sha256(b"".join(parts)).hexdigest()

    def __repr__(self) -> str:
        return f"CutGaussian({self._digest[:16]})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CutGaussian) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    @cached_property
    def centre(self) -> np.ndarray:
        """A value well inside the walls: they are convex, so the mean of a few draws."""
        rng, values = np.random.default_rng(0), [self._inner]
        for _ in range(8):
            values.append(forward.draw(rng, self.arrays, values[-1]))
        return np.mean(values[3:], axis=0)

    def walls(self) -> tuple[np.ndarray, np.ndarray]:
        """Return ``A, b`` such that a value is allowed when ``A @ value <= b``."""
        if self.prior is None:
            return self.normals, self.offsets
        ends = np.array(self.prior.support) * [-1, 1]
        sides = np.array([[-1.0], [1.0]])[np.isfinite(ends)]
        return block_diag(self.normals, sides), np.append(self.offsets, ends[np.isfinite(ends)])

    def logp(self, value: pt.TensorVariable) -> pt.TensorVariable:
        """Return the log density, up to a constant."""
        if self.prior is None:
            density = -0.5 * pt.sum(value**2, axis=-1)
        else:
            log_roughness = value[..., -1]
            squares = pt.sum(value[..., : self.scaled] ** 2, axis=-1) * pt.exp(-2 * log_roughness)
            squares += pt.sum(value[..., self.scaled : -1] ** 2, axis=-1)
            density = self.prior.logp(log_roughness) - self.scaled * log_roughness - squares / 2
        normals, offsets = self.walls()
        if not len(offsets):
            return density
        return pt.switch(pt.all(pt.dot(value, normals.T) <= offsets, axis=-1), density, -np.inf)

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """Return one value, independent of every other."""
        return forward.draw(rng, self.arrays, self.centre)


class WalledRV(RandomVariable):
    """The random variable of a `CutGaussian`. Samplers reflect off its `walls`.

    Its one parameter is a value inside the walls, from which chains start.
    """

    __props__ = (*RandomVariable.__props__, "law")
    name = "walled"
    signature = "(n)->(n)"
    dtype = "float64"
    _print_name = ("CutGaussian", "\\operatorname{CutGaussian}")

    def __init__(self, law: CutGaussian, **props: Any) -> None:
        self.law = law
        super().__init__(**props)

    def walls(self) -> tuple[np.ndarray, np.ndarray]:
        return self.law.walls()

    def rng_fn(self, rng: np.random.Generator, centre: np.ndarray, size: Any) -> np.ndarray:
        values = np.empty((*(size or ()), self.law.size))
        for index in np.ndindex(values.shape[:-1]):
            values[index] = self.law.draw(rng)
        return values


class Walled(Distribution):
    """``Walled(name, law)`` adds a `CutGaussian` to the model."""

    rv_type = WalledRV

    @classmethod
    def dist(cls, law: CutGaussian) -> pt.TensorVariable:
        rng = pt.random.shared_rng(seed=None)
        return WalledRV(law)(law.centre, rng=rng, return_next_rng=True)[1]


@_logprob.register(WalledRV)
def _walled_logp(op: WalledRV, values: Any, *inputs: Any, **kwargs: Any) -> pt.TensorVariable:
    return op.law.logp(*values)


@_support_point.register(WalledRV)
def _walled_support_point(op: WalledRV, rv: pt.TensorVariable, *inputs: Any) -> pt.TensorVariable:
    return pt.broadcast_to(op.law.centre, rv.shape)


@numba_core_rv_funcify.register(WalledRV)
def _compile_draw(op: WalledRV, node: Any) -> tuple[Callable, int]:
    normals, offsets, scaled, table = op.law.arrays

    @numba_njit
    def draw(rng: np.random.Generator, centre: np.ndarray) -> np.ndarray:
        return forward.draw(rng, (normals, offsets, scaled, table), centre)

    return draw, int(code_key(draw), 16)
