"""Each move, alone, leaves exact draws exact after hundreds of sweeps."""

from functools import cache

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import ppts
from ppts.kernels.machine import stream_of
from ppts.samplers.smc import hmc, metropolis, tuning
from ppts.samplers.smc.exchange import PriorExchange
from ppts.samplers.smc.griddy import GriddyGibbs
from ppts.samplers.smc.interweaving import Ladder
from ppts.samplers.smc.markov import MarkovKernel
from ppts.samplers.smc.posterior import Posterior
from ppts.samplers.smc.preconditioner import Preconditioner
from ppts.samplers.smc.survey import Survey
from tests.chance import ERRORS
from tests.samplers.oracles import columns

SIZE, COUNT, SWEEPS = 4, 32, 200
MIXTURE = stats.Mixture(
    [stats.Normal(mu=0, sigma=0.3), stats.Normal(mu=3, sigma=0.5)], weights=[0.85, 0.15]
)


def gaussian():
    covariance = 0.7 + 0.3 * np.eye(SIZE)
    root = np.linalg.cholesky(covariance)
    theta = pm.MvNormal("theta", np.zeros(SIZE), covariance)
    return theta, lambda z: z @ root.T, lambda raw: np.linalg.solve(root, raw.T).T


def mixture():
    theta = pm.NormalMixture("theta", w=[0.85, 0.15], mu=[0, 3], sigma=[0.3, 0.5], shape=SIZE)
    grid = np.linspace(-3, 7, 20_001)
    scores = stats.norm.ppf(MIXTURE.cdf(grid).clip(1e-300, 1 - 1e-16))
    return theta, lambda z: np.interp(z, scores, grid), lambda raw: np.interp(raw, grid, scores)


def heavy_tail():
    theta, law = pm.StudentT("theta", 1.5, shape=SIZE), stats.t(1.5)
    return theta, lambda z: law.ppf(stats.norm.cdf(z)), lambda raw: stats.norm.ppf(law.cdf(raw))


def neals_funnel():
    theta = pm.Normal("theta", 0, pm.math.exp(pm.Normal("log_scale", 0, 1.5)), shape=SIZE - 1)

    def place(z):
        return np.column_stack([1.5 * z[:, 0], z[:, 1:] * np.exp(1.5 * z[:, :1])])

    def score(raw):
        return np.column_stack([raw[:, 0] / 1.5, raw[:, 1:] * np.exp(-raw[:, :1])])

    return theta, place, score


def indicators():
    on = pm.Bernoulli("on", 0.2, shape=2)
    theta, rng = pm.Normal("theta", 3 * on, 0.05 + 0.45 * on), np.random.default_rng(0)

    def place(z):
        on = z[:, 2:] > stats.norm.ppf(0.8)
        return np.column_stack([3 * on + (0.05 + 0.45 * on) * z[:, :2], on])

    def score(raw):
        on, luck = raw[:, 2:], rng.random((len(raw), 2))
        scores = (raw[:, :2] - 3 * on) / (0.05 + 0.45 * on)
        return np.hstack([scores, stats.norm.ppf(np.where(on, 0.8 + 0.2 * luck, 0.8 * luck))])

    return theta, place, score


@cache
def problem(prior):
    """Return a model, and maps from standard Normal scores to its raw points and back."""
    with pm.Model() as model:
        arm, y = columns()
        theta, place, score = prior()
        pm.Normal("response", theta[arm], 1, observed=y)
    return ppts.Agent(model, {"arm": [0, 1]}, sampler="mcmc").model, place, score


def halves(states):
    first, second = states[: COUNT // 2], states[COUNT // 2 :]
    return (first, second), (second, first)


def split_hmc(target, states, rng, own=False):
    """HMC with a preconditioner that is fitted again before each sweep."""
    fits, info = [Preconditioner.diagonal(states, target.walls)] * 2, np.empty(COUNT, hmc.INFO)
    trajectory = hmc.MoveSettings(step_size=0.5, duration=np.pi / 2, jitter=0.5, careful_share=0.2)
    for _ in range(SWEEPS):
        for half, (moved, others) in enumerate(halves(states)):
            fits[half] = fits[half].refitted(moved if own else others, np.ones(len(moved)))
            hmc.split_hmc(target.density, fits[half], trajectory, moved, info, stream_of(rng))


def differential_evolution(target, states, rng, own=False):
    for _ in range(SWEEPS):
        for moved, others in halves(states):
            guides = (moved if own else others).position.copy()
            metropolis.differential_evolution(target.density, guides, moved, stream_of(rng))


def discrete_steps(target, states, rng):
    for _ in range(SWEEPS):
        metropolis.discrete_steps(target.density, target.supports, states, stream_of(rng))


def griddy_gibbs(target, states, rng):
    sites = Survey(target).sites(states, states.position[:0], rng)
    assert len(sites) >= 2
    for _ in range(SWEEPS // 10):
        for moved, others in halves(states):
            table = GriddyGibbs(target.density, sites, others[rng.choice(len(others))])
            for _ in range(10):
                table.move(target.density, moved, stream_of(rng))


def prior_exchange(target, states, rng):
    # Coordinates that the prior ties to others, where the ratio is hardest to get right.
    move = PriorExchange(target, [np.array([0]), np.array([1, 2])])
    for _ in range(SWEEPS // 20):
        move.restock(rng)
        for _ in range(20):
            move.move(states, stream_of(rng))


def ladder(target, states, rng):
    for _ in range(SWEEPS // 20):
        rungs = Ladder(target.density, states, 0, np.ones(SIZE))
        for _ in range(20):
            rungs.move(states, rng)


def everything(target, states, rng):
    """All of the moves, with all of their tuning."""
    kernel = MarkovKernel(target, states)
    kernel.sites = Survey(target).sites(states, states.position[:0], rng)
    while kernel.tally.moves < SWEEPS * COUNT:
        kernel.fit(states, np.ones(COUNT), COUNT // 2, rng)
        kernel.fit_ladder(states)
        kernel.rejuvenate(states, rng)


def worst_error(move, prior, populations, **options):
    """Return the largest drift of a centre, a spread or a tail, in Monte Carlo errors."""
    (model, place, score), rng, found = problem(prior), np.random.default_rng(0), []
    target = Posterior(model)
    for _ in range(populations):
        states = target.density.at(place(rng.standard_normal((COUNT, SIZE))))
        move(target, states, rng, **options)
        z = score(states.position)
        tail = (z > stats.norm.isf(0.1)).mean() - 0.1
        found.append([z.mean(), z[:, 0].mean(), (z**2).mean() - 1, tail])
    errors = np.sqrt(np.array([1 / SIZE, 1, 2 / SIZE, 0.09 / SIZE]) / COUNT / populations)
    return np.abs(np.mean(found, axis=0) / errors).max()


SMOOTH = gaussian, mixture, heavy_tail
CASES = [
    *((move, prior) for move in (split_hmc, differential_evolution) for prior in SMOOTH),
    *((griddy_gibbs, prior) for prior in (mixture, heavy_tail, indicators)),
    *((ladder, prior) for prior in (*SMOOTH, neals_funnel)),
    *((everything, prior) for prior in (*SMOOTH, neals_funnel, indicators)),
    *((prior_exchange, prior) for prior in SMOOTH),
    (discrete_steps, indicators),
]


@pytest.mark.parametrize("populations", [4, pytest.param(50, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("move", "prior"), CASES)
def test_a_move_leaves_exact_draws_exact(move, prior, populations):
    assert worst_error(move, prior, populations) < ERRORS


@pytest.mark.parametrize(
    ("move", "prior"), [(split_hmc, heavy_tail), (differential_evolution, mixture)]
)
def test_a_proposal_fitted_to_the_states_that_it_moves_is_caught(move, prior):
    assert worst_error(move, prior, 40, own=True) > ERRORS


def many_heavy_tails():
    return pm.StudentT("theta", 3, shape=tuning.PRODUCT_SIZE), None, None


def test_states_that_move_together_end_where_each_would_alone():
    target, rng = Posterior(problem(many_heavy_tails)[0]), np.random.default_rng(0)
    start, others = halves(target.density.at(rng.standard_t(3, (COUNT, tuning.PRODUCT_SIZE))))[0]
    fit = Preconditioner.diagonal(others, target.walls).refitted(others, np.ones(len(others)))
    trajectory = hmc.MoveSettings(step_size=0.3, duration=1.5, jitter=0.5, careful_share=0.2)
    ends = []
    for chunk in len(start), 1:
        states, info, rng = start.copy(), np.empty(len(start), hmc.INFO), np.random.default_rng(1)
        for at in range(0, len(states), chunk):
            some = states[at : at + chunk]
            hmc.split_hmc(target.density, fit, trajectory, some, info[at:], stream_of(rng))
        ends.append(states.data)
    assert len(set(info["n_steps"])) > 2 and (ends[0] != start.data).any(axis=1).mean() > 0.5
    np.testing.assert_allclose(*ends, atol=1e-8)
