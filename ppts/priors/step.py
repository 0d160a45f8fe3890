"""The step method that `pm.sample` picks for a model with walls, where NUTS would only diverge."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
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

from ppts.kernels.machine import CALLBACK, Array
from ppts.priors.walled import CutGaussian, WalledRV
from ppts.samplers.smc import hmc, tuning
from ppts.samplers.smc.population import Population
from ppts.samplers.smc.target import Density, Starts


class ReflectingHMC(BlockedStep):
    """The agent's Hamiltonian kernel as a PyMC step, for all continuous variables at once.

    Each chain first warms up a population of its own, which sets the kernel's preconditioner and
    step size, and then continues from one member.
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
        ops = [model.values_to_rvs[var].owner.op for var in self.vars]
        self._parts = [
            (point[name].size, op.law if isinstance(op, WalledRV) else None)
            for name, op in zip(self.var_names, ops, strict=True)
        ]
        self._steps = 0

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
        position = flat.data
        if self._steps == 0:
            self._target = _Conditional(self._density, self._parts, position)
        with self._target.raising():
            if self._steps == 0:
                self._population = Population(self._target, tuning.STEP_PARTICLES, self.rng)
                position = self._population.states.position[0]
            elif self.tune and self._steps % tuning.STEP_RETUNING == 0:
                # Other steps may have changed the variables that this one holds fixed.
                self._population.catch_up()
            self._steps += 1
            state, kernel = self._target.density.at(position[None]), self._population.kernel
            sweeps = [kernel.sweep(state, 0, self.rng) for _ in range(kernel.adaptation.sweeps)]
        moved = RaveledVars(state.position[0], flat.point_map_info)
        statistics = hmc.sample_stats(np.concatenate(sweeps, dtype=hmc.INFO))
        return DictToArrayBijection.rmap(moved, start_point=point), [statistics]


class _Conditional:
    """PyMC's own density of a step's variables, as a `ppts.samplers.smc.target.Target`.

    Parameters
    ----------
    function : callable
        From a position to the log density and its gradient.
    parts : sequence of (int, CutGaussian or None)
        Each variable's size, and its law if it has walls.
    start : array
        The chain's first position.
    """

    supports = np.empty((0, 2))
    angles: Sequence[slice] = ()

    def __init__(
        self, function: Callable, parts: Sequence[tuple[int, CutGaussian | None]], start: Array
    ) -> None:
        self._function, self._parts, self._start = function, parts, start
        self._error: BaseException | None = None
        self._callback = CALLBACK(self._evaluate)
        self.address = ctypes.cast(self._callback, ctypes.c_void_p).value or 0
        self.density = Density(len(start), len(start), self)
        walls = [law.walls() if law else (np.empty((0, size)), np.empty(0)) for size, law in parts]
        self.walls = block_diag(*(a for a, _ in walls)), np.concatenate([b for _, b in walls])

    def starts(self, count: int, rng: np.random.Generator) -> Starts:
        """Find positions for so many particles around the chain's first."""
        valid, tried = self.density.sift(self._scatter(count, rng), count)
        if not valid:
            raise ValueError(
                "No point near the chain's start has a finite density. Give the variables an "
                "initval= that does."
            )
        positions = np.resize(valid, (count, self.density.size))
        return Starts(positions, False, np.array(tried[:count]))

    @contextmanager
    def raising(self) -> Iterator[None]:
        """Raise what the function raised inside machine code, which swallows even a Ctrl-C."""
        self._error = None
        try:
            yield
        finally:
            if self._error:
                raise self._error

    def _evaluate(
        self, point: int, data: int, capacity: int, start: int, stop: int, out: int, size: int
    ) -> int:
        """Serve the kernel, in the signature of `ppts.kernels.machine`."""
        result = _view(out, size)
        try:
            if not self._error:
                result[0], result[1:] = self._function(_view(point, self.density.size))
        except BaseException as error:
            self._error = error
        return not self._error

    def _scatter(self, count: int, rng: np.random.Generator) -> Iterator[Array]:
        """Yield prior draws of the curves and jitter of the rest, ever closer to the start."""
        start, ends = self._start, np.cumsum([size for size, _ in self._parts])
        for reach in np.repeat(tuning.STEP_REACHES, count):
            position = start + rng.uniform(-1, 1, len(start))
            for (size, law), end in zip(self._parts, ends, strict=True):
                if law:
                    position[end - size : end] = law.draw(rng)
            yield start + reach * (position - start)


def _view(address: int, size: int) -> np.ndarray:
    return np.frombuffer((ctypes.c_double * size).from_address(address))


STEP_METHODS.append(ReflectingHMC)
