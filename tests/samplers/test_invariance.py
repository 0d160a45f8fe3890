"""Each move, alone, leaves exact draws exact after hundreds of sweeps."""

from functools import cache

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import ppts
from ppts.kernels.machine import stream_of
from ppts.kernels.table import MergedTable
from ppts.samplers import funnel, hmc, metropolis
from ppts.samplers.frame import Frame
from ppts.samplers.mover import Mover
from ppts.samplers.sites import Jumps
from ppts.samplers.states import Layout, target_of
from ppts.samplers.survey import Survey
from ppts.samplers.swaps import Swaps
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
    first, second = np.split(states, 2)
    return (first, second), (second, first)


def split_hmc(space, target, layout, states, rng, own=False):
    """HMC in a frame that is fitted again before each sweep."""
    points, statistics = states[:, : layout.moving], np.empty((COUNT, hmc.STATISTICS))
    frames = [Frame(points, layout.gradients(states), space.walls) for _ in range(2)]
    for _ in range(SWEEPS):
        for frame, (moved, others) in zip(frames, halves(states), strict=True):
            seen = moved if own else others
            frame.fit(seen[:, : layout.moving], layout.gradients(seen), np.ones(len(seen)))
            tuning = 0.5, np.pi / 2, 0.5, 0.2
            hmc.split_hmc(target, frame.arrays, tuning, moved, statistics, stream_of(rng))


def differential_evolution(space, target, layout, states, rng, own=False):
    for _ in range(SWEEPS):
        for moved, others in halves(states):
            guides = (moved if own else others)[:, : layout.size].copy()
            metropolis.differential_evolution(target, guides, moved, layout.moving, stream_of(rng))


def discrete_steps(space, target, layout, states, rng):
    for _ in range(SWEEPS):
        metropolis.discrete_steps(target, space.supports, states, layout.moving, stream_of(rng))


def jumps(space, target, layout, states, rng):
    sites = Survey(space).sites(target, states, states[:0], rng)
    assert len(sites) >= 2
    for _ in range(SWEEPS // 10):
        for moved, others in halves(states):
            table = Jumps(target, layout, sites, rng.choice(others))
            for _ in range(10):
                table.move(target, moved, stream_of(rng))


def swaps(space, target, layout, states, rng):
    # Blocks that the prior ties to other coordinates, where the ratio is hardest to get right.
    move = Swaps(space, [np.array([0]), np.array([1, 2])])
    for _ in range(SWEEPS // 20):
        move.restock(target, rng)
        for _ in range(20):
            move.move(target, states, stream_of(rng))


def ladder(space, target, layout, states, rng):
    for _ in range(SWEEPS // 20):
        rungs = funnel.Ladder(target, layout, states, 0, np.ones(SIZE))
        for _ in range(20):
            rungs.move(target, states, rng)


def everything(space, target, layout, states, rng):
    """All of the moves, with all of their tuning."""
    mover = Mover(space, states)
    mover.sites = Survey(space).sites(target, states, states[:0], rng)
    while mover.moves < SWEEPS * COUNT:
        mover.fit(target, states, np.ones(COUNT), COUNT // 2, rng)
        mover.crossing.look(states, mover.has_jumps)
        mover.crossing.fit(target, states, mover.halves[0].frame.widths)
        mover.renew(target, states, rng)


def worst_error(move, prior, populations, **options):
    """Return the largest drift of a centre, a spread or a tail, in Monte Carlo errors."""
    (model, place, score), rng, found = problem(prior), np.random.default_rng(0), []
    layout = Layout(model.space.raw_size, model.space.continuous)
    target = target_of(model, MergedTable(model.rows.widths))
    for _ in range(populations):
        states = layout.at(target, place(rng.standard_normal((COUNT, SIZE))))
        move(model.space, target, layout, states, rng, **options)
        z = score(states[:, :SIZE])
        tail = (z > stats.norm.isf(0.1)).mean() - 0.1
        found.append([z.mean(), z[:, 0].mean(), (z**2).mean() - 1, tail])
    errors = np.sqrt(np.array([1 / SIZE, 1, 2 / SIZE, 0.09 / SIZE]) / COUNT / populations)
    return np.abs(np.mean(found, axis=0) / errors).max()


SMOOTH = gaussian, mixture, heavy_tail
CASES = [
    *((move, prior) for move in (split_hmc, differential_evolution) for prior in SMOOTH),
    *((jumps, prior) for prior in (mixture, heavy_tail, indicators)),
    *((ladder, prior) for prior in (*SMOOTH, neals_funnel)),
    *((everything, prior) for prior in (*SMOOTH, neals_funnel, indicators)),
    *((swaps, prior) for prior in SMOOTH),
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
