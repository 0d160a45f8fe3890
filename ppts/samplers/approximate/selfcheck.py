"""Checks an approximation against the density that it stands for.

Pareto k is cheap, but it is noisy, high for good fits in many dimensions, and blind to mass that
no draw comes near. So it only raises a doubt, which a few exact MCMC moves from the draws settle.
Independent Normals are also checked for the direction in which they are most too narrow.
"""

import numpy as np

from ppts.kernels.machine import Array, stream_of
from ppts.model import CompiledModel
from ppts.samplers.approximate.allowed import draw
from ppts.samplers.approximate.density import LogPosterior, usable
from ppts.samplers.gaussian import GaussianFit
from ppts.samplers.smc import hmc, target
from ppts.samplers.smc.preconditioner import Preconditioner

_DRAWS = 256
_PARETO_K = 0.7
# Log weights that spread less than this show a good fit, whatever the shape of their tail.
_EVEN = 0.25
# On so few rows MCMC moves are cheap enough to make whenever the weights are uneven.
_FEW_ROWS = 128
_CHAINS, _MAX_MOVED = 128, 200
# The errors that fail a fit: of a mean in standard deviations, and of a spread as a factor.
_SHIFT, _SPREAD, _JOINT_SPREAD = 0.75, 1.5, 2.25
# Standard deviations from a Normal's first decile to its last.
_WIDTH = 2.563
_KRYLOV_STEPS = 20

UNCONVERGED = (
    "The approximation did not converge, so its draws may be far from the posterior. Give every "
    "variable a proper prior, write hierarchical priors in non-centred form, or use sampler='mcmc'."
)
UNCHECKED = (
    "The approximation could not be checked, so its draws may be far from the posterior. Look for "
    "an absurd value among the rows, or use sampler='mcmc'."
)
NO_MODE = (
    "The posterior has no smooth mode, so full-rank ADVI stands in for Laplace until it has one. "
    "A centred hierarchical prior never does: write it in non-centred form, or use sampler='mcmc'."
)


def no_fit(model: CompiledModel) -> str:
    """Say why no Gaussian was found, and what to do."""
    if model.space.flat:
        return (
            f"No Gaussian fits the posterior: {model.space.flat[0]!r} has a flat prior, and the "
            "rows may not pin it down. Give it a proper prior, such as a wide pm.Normal."
        )
    return (
        "No value of the free variables that was tried could have given all the rows so far. "
        "Check the likelihood's support, give initval=, or use sampler='mcmc'."
    )


def weigh(density: LogPosterior, gaussian: GaussianFit, raw: Array) -> tuple[Array, Array]:
    """Return the log posterior of raw draws, and its excess over the Gaussian's log density."""
    logps = np.fmax(density(raw)[0][:, 0], -np.inf)
    return logps, logps + (gaussian.places(raw) ** 2).sum(axis=1) / 2


def find_fault(
    density: LogPosterior, gaussian: GaussianFit, inside: Array, rng: np.random.Generator
) -> str | None:
    """Say what is wrong with an approximation and how to mend it, or return None."""
    from arviz_stats.base import array_stats  # Slow to import, and seldom needed.

    raw = draw(density.model, gaussian, inside, _DRAWS, rng)
    log_weights = weigh(density, gaussian, raw)[1]
    possible = np.isfinite(log_weights)
    if possible.mean() < 0.9:
        return (
            f"{1 - possible.mean():.0%} of the approximation's draws could not have given the "
            "rows so far. Use sampler='mcmc'."
        )
    raw, log_weights = raw[possible], log_weights[possible]
    if (spread := log_weights.std()) < _EVEN:
        return None
    # ArviZ takes the negative of the log weights.
    k = float(array_stats.psislw(-log_weights)[1])
    if gaussian.factor.ndim == 1 and not len(density.model.space.walls[1]):
        narrowness = _narrowness(density, gaussian, rng)
        if narrowness > _JOINT_SPREAD:
            return (
                f"The posterior is correlated, and mean-field ADVI is {narrowness:.1f} times too "
                f"narrow in one direction (Pareto k {k:.2f}), so the agent explores too little. "
                "Use sampler='fullrank_advi' or 'mcmc'."
            )
    fault = None
    if density.size > _MAX_MOVED:
        if not k <= _PARETO_K and spread**2 > density.size:
            fault = "its importance weights are very uneven"
    elif not k <= _PARETO_K or spread > 2 or density.table.size <= _FEW_ROWS:
        moved = _move(density, gaussian.dense(), raw[:_CHAINS], rng)
        fault = _compare(density.model, draw(density.model, gaussian, inside, 1024, rng), moved)
    return fault and (
        f"The approximation is far from the posterior (Pareto k {k:.2f}): {fault}. "
        "Use sampler='mcmc'."
    )


def _narrowness(density: LogPosterior, gaussian: GaussianFit, rng: np.random.Generator) -> float:
    """Find by Lanczos steps the most that the posterior is wider than independent Normals."""
    half = rng.standard_normal((2, density.size))
    around, images = np.vstack([half, -half]), []
    basis: list[Array] = []
    level = density(gaussian.points(around))[0]
    direction = rng.standard_normal(density.size)
    for _ in range(min(_KRYLOV_STEPS, density.size)):
        for earlier in basis * 2:
            direction = direction - (direction @ earlier) * earlier
        direction /= np.linalg.norm(direction)
        change = level - density(gaussian.points(around + direction))[0]
        if not usable(change).all():
            break
        basis.append(direction)
        images.append(direction := change[:, 1:].mean(axis=0) * gaussian.factor)
    if not basis:
        return 1.0
    projected = np.array(basis) @ np.array(images).T
    axes = np.linalg.eigh(projected + projected.T)[1]
    # A few points can fake a flat direction, so its curvature is measured again over many.
    flattest, half = axes[:, 0] @ basis, rng.standard_normal((16, density.size))
    around = np.vstack([half, -half])
    change = np.subtract(*(density(gaussian.points(around + s * flattest))[0] for s in (-1, 1)))
    bend = change[:, 1:].mean(axis=0) * gaussian.factor @ flattest / 2
    return float(max(bend, 1e-6) ** -0.5)


def _move(
    density: LogPosterior, gaussian: GaussianFit, raw: Array, rng: np.random.Generator
) -> Array:
    """Move draws towards the posterior by exact MCMC, and return their later positions."""
    model, table, size = density.model, density.table, density.size
    gaussian = GaussianFit(gaussian.mean, np.ascontiguousarray(gaussian.factor))
    preconditioner = Preconditioner(gaussian, np.linalg.inv(gaussian.factor), model.space.walls)
    posterior = target.Density(size, size, model.log_prior, model.log_likelihood, table)
    states, info, step, visited = posterior.at(raw), np.empty(len(raw), hmc.INFO), 0.9, []
    # Few rows leave heavy tails, which take longer to reach and cost less.
    sweeps = 40 if table.size <= _FEW_ROWS // 4 else 12
    for _ in range(sweeps):
        trajectory = hmc.MoveSettings(step, duration=np.pi / 2, jitter=0.2, careful_share=0.0)
        hmc.split_hmc(posterior, preconditioner, trajectory, states, info, stream_of(rng))
        if info["acceptance_rate"].mean() < 0.6:
            step = max(step / 2, 0.1)
        visited.append(states.position.copy())
    return np.vstack(visited[sweeps // 3 :])


def _compare(model: CompiledModel, raw: Array, moved: Array) -> str | None:
    """Name the variable that MCMC moves changed most, if they changed it too much."""
    # On the variables' own scale, where the long log tail of a scale near zero does not count.
    before, after = (
        np.quantile(model.space.constrain(points), [0.1, 0.5, 0.9], axis=0)
        for points in (raw, moved)
    )
    deviations = (after[2] - after[0]) / _WIDTH
    shifts = np.nan_to_num(np.abs(after[1] - before[1]) / deviations)
    ratios = np.nan_to_num((after[2] - after[0]) / (before[2] - before[0]), nan=1.0)
    errors = np.stack([shifts / _SHIFT, np.abs(np.log(ratios)) / np.log(_SPREAD)])
    if errors.max() <= 1:
        return None
    of_spread, worst = np.unravel_index(errors.argmax(), errors.shape)
    name = next(
        name
        for name, cells in model.space.slices.items()
        if worst in range(cells.start, cells.stop)
    )
    if not of_spread:
        return f"{name!r} is off by at least {shifts[worst]:.1f} standard deviations"
    factor, way = max((ratios[worst], "narrow"), (1 / ratios[worst], "wide"))
    return f"{name!r} is at least {factor:.1f} times too {way}"
