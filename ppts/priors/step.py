"""The step method that `pm.sample` picks for a model with walls, where NUTS would only diverge."""

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np
import pymc as pm
import pytensor
from pymc.blocking import DictToArrayBijection, PointType, RaveledVars
from pymc.step_methods import STEP_METHODS
from pymc.step_methods.compound import BlockedStep, Competence
from pymc.util import get_random_generator, get_value_vars_from_user_vars
from pytensor.gradient import NullTypeGradError
from scipy.linalg import block_diag

from ppts.kernels.machine import CALLBACK
from ppts.kernels.table import MergedTable
from ppts.priors.walled import WalledRV
from ppts.samplers import hmc
from ppts.samplers.particles import Particles

SCOUTS = 64
RETUNE_EVERY = 100


class ReflectingHMC(BlockedStep):
    """The agent's Hamiltonian kernel as a PyMC step, for all continuous variables at once.

    Each chain first burns in a population of its own, which sets the kernel's frame and step size,
    and then continues from one member.
    """

    name = "reflecting_hmc"
    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {
        "diverging": (bool, []),
        "energy": (np.float64, []),
        "acceptance_rate": (np.float64, []),
        "n_steps": (np.int64, []),
    }

    def __init__(
        self,
        vars: Sequence[Any] | None = None,
        *,
        model: pm.Model | None = None,
        initial_point: PointType | None = None,
        compile_kwargs: dict | None = None,
        rng: Any = None,
        blocked: bool = True,
    ) -> None:
        model = pm.modelcontext(model)
        self.vars = get_value_vars_from_user_vars(vars or model.continuous_value_vars, model)
        # A curve's level trades off against other terms, so they must move together if they can.
        with suppress(NotImplementedError, NullTypeGradError):
            pytensor.grad(model.logp(), model.continuous_value_vars)
            self.vars = model.continuous_value_vars
        self.var_names = tuple(var.name for var in self.vars)
        self.rng, self.tune = get_random_generator(rng), True

        point = initial_point or model.initial_point()
        # A spline's variable is float64 whatever floatX is.
        options = {"dtype": "float64", "casting": "safe", **(compile_kwargs or {})}
        self._density = model.logp_dlogp_function(
            self.vars, ravel_inputs=True, initial_point=point, **options
        )
        self._ops = [model.values_to_rvs[var].owner.op for var in self.vars]
        sizes = [point[name].size for name in self.var_names]
        self._size, self._ends = sum(sizes), np.cumsum(sizes)
        walls = [
            op.walls() if isinstance(op, WalledRV) else (np.empty((0, size)), np.empty(0))
            for op, size in zip(self._ops, sizes, strict=True)
        ]
        self._walls = block_diag(*(a for a, _ in walls)), np.concatenate([b for _, b in walls])
        self._steps = 0
        self._error: BaseException | None = None

    @staticmethod
    def competence(var: Any, has_grad: bool) -> Competence:
        model = pm.Model.get_context(error_if_none=False)
        peers = model.free_RVs if model and var in model.free_RVs else [var]
        walled = any(isinstance(rv.owner.op, WalledRV) for rv in peers)
        suits = walled and has_grad and var.dtype.startswith("float")
        return Competence.IDEAL if suits else Competence.INCOMPATIBLE

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        self._steps = 0

    def step(self, point: PointType) -> tuple[PointType, list[dict[str, Any]]]:
        self._density.set_extra_values(point)
        flat = DictToArrayBijection.map({name: point[name] for name in self.var_names})
        place, self._error = flat.data, None
        if self._steps == 0:
            self._burn_in(place)
            place = self._scouts.states[0, : self._size]
        elif self.tune and self._steps % RETUNE_EVERY == 0:
            self._retune()
        self._steps += 1

        state, mover, target = self._states(place[None]), self._scouts.mover, self._scouts.target()
        sweeps = [mover.sweep(target, state, 0, self.rng) for _ in range(mover.sweeps)]
        self._raise_any()
        statistics = np.concatenate(sweeps)
        moved = RaveledVars(state[0, : self._size], flat.point_map_info)
        return DictToArrayBijection.rmap(moved, start_point=point), [
            {
                "diverging": statistics[:, hmc.DIVERGED].any(),
                "energy": statistics[-1, hmc.ENERGY],
                "acceptance_rate": statistics[:, hmc.ACCEPTANCE].mean(),
                "n_steps": int(statistics[:, hmc.GRADIENTS].sum()),
            }
        ]

    def _evaluate(
        self, point: int, data: int, capacity: int, start: int, stop: int, out: int, size: int
    ) -> int:
        """Serve the kernel with PyMC's own density, in the signature of `ppts.kernels.machine`."""
        result = _view(out, size)
        try:
            if not self._error:
                result[0], result[1:] = self._density(_view(point, self._size))
        except BaseException as error:  # machine code would swallow it, even a Ctrl-C
            self._error = error
        return not self._error

    def _raise_any(self) -> None:
        if self._error:
            raise self._error

    def _states(self, places: np.ndarray) -> np.ndarray:
        return self._scouts.layout.at(self._scouts.target(), places)

    def _burn_in(self, start: np.ndarray) -> None:
        """Settle a population, on a stand-in for a compiled model whose prior is the posterior."""
        self._callback = CALLBACK(self._evaluate)
        density = SimpleNamespace(address=ctypes.cast(self._callback, ctypes.c_void_p).value)
        space = SimpleNamespace(
            raw_size=self._size,
            continuous=self._size,
            supports=(),
            flat=(),
            angles=(),
            walls=self._walls,
            forward_is_exact=False,
            candidates=lambda *_: self._scatter(start),
        )
        model: Any = SimpleNamespace(space=space, log_prior=density)
        try:
            self._scouts = Particles(model, MergedTable([1]), SCOUTS, self.rng)
        finally:
            self._raise_any()

    def _scatter(self, start: np.ndarray) -> Iterator[np.ndarray]:
        """Yield prior draws of the curves and jitter of the rest, ever closer to the start."""
        for reach in np.repeat(0.25 ** np.arange(12), SCOUTS):
            place = start + self.rng.uniform(-1, 1, self._size)
            for op, end in zip(self._ops, self._ends, strict=True):
                if isinstance(op, WalledRV):
                    place[end - op.law.size : end] = op.law.draw(self.rng)
            yield start + reach * (place - start)

    def _retune(self) -> None:
        """Follow any change that other steps made to the variables that this one holds fixed."""
        states = self._states(self._scouts.states)
        valid = states[states[:, self._size] > -np.inf]
        if len(valid):
            self._scouts.states = valid[np.arange(SCOUTS) % len(valid)]
            self._scouts.renew()


def _view(address: int, size: int) -> np.ndarray:
    return np.frombuffer((ctypes.c_double * size).from_address(address))


STEP_METHODS.append(ReflectingHMC)
