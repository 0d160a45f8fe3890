"""Decisions from a population for each separate block, against exact answers."""

from dataclasses import dataclass
from functools import cache

import cloudpickle
import numpy as np
import pymc as pm
import pytest
from scipy import stats

import ppts
from ppts.samplers import MCMC
from ppts.samplers.smc.blocks import BlockBelief
from tests.chance import ERRORS, agrees, calibrated
from tests.samplers.oracles import beta_arms, columns, follows

pytestmark = pytest.mark.filterwarnings("error::ppts.samplers.SamplerWarning")
ARMS = 7
CENTRES, SCALES = np.arange(ARMS) / 10, 1 + np.arange(ARMS) / 2


@dataclass(frozen=True)
class InBlocks(MCMC):
    """Uses blocks however small the model is."""

    def start(self, model, rng):
        return BlockBelief(model, model.blocks, rng, self.particles, self.pool)


@cache
def noisy_arms():
    """Arms that each have an unknown noise, and so a funnel, under priors that differ."""
    with pm.Model() as model:
        arm, y = columns()
        noise = pm.math.sqrt(pm.InverseGamma("variance", 3, SCALES))
        pm.Normal("response", pm.Normal("theta", CENTRES, 2 * noise)[arm], noise[arm], observed=y)
    return ppts.Agent(model, {"arm": range(ARMS)})


def scores(draws, arm, y, weights=1.0):
    """Turn draws into standard Normal scores under the exact posterior: by draw, variable, arm."""
    count, total, squares = (np.bincount(arm, weights * y**power, ARMS) for power in range(3))
    precision = 1 / 4 + count
    mean = (CENTRES / 4 + total) / precision
    scale = SCALES + (squares + CENTRES**2 / 4 - precision * mean**2) / 2
    theta, variance = (np.array([draw[name] for draw in draws]) for name in ("theta", "variance"))
    of_variance = stats.norm.ppf(stats.invgamma.cdf(variance, 3 + count / 2, scale=scale))
    return np.stack([(theta - mean) * np.sqrt(precision / variance), of_variance], axis=1)


def decisions_are_right(counts, singly, runs):
    """Whether, while the last arm is played, the others' draws are right and independent."""
    rng, found = np.random.default_rng(0), []
    arm = rng.permutation(np.arange(len(counts)).repeat(counts))
    y = rng.normal(arm - 2, 1 + arm / 2)
    for seed in range(runs):
        agent, draws = noisy_arms().clone(seed=seed), []
        for start in range(0, len(y), step := 1 if singly else len(y)):
            agent.observe({"arm": arm[start : start + step], "y": y[start : start + step]})
            agent.ask()
        for _ in range(100):
            agent.tell(decision := agent.ask(actions={"arm": [ARMS - 1]}), rng.normal())
            draws.append(decision.draw)
        z = scores(draws[1:], arm, y)[..., :-1]
        pairs = z[..., 1:] * z[..., :-1]
        found.append(np.concatenate([z, z**2 - 1, pairs], axis=-1).mean(axis=0))
    return agrees(np.array(found), 0)


def test_printing_the_agent_shows_its_blocks():
    assert "7 separate blocks of variance, theta" in str(noisy_arms())


@pytest.mark.parametrize(
    ("counts", "singly", "runs"),
    [
        ([0, 1, 2, 10, 100, 1000], False, 20),
        ([0, 1, 2, 5, 10, 30], True, 20),
        pytest.param([0, 1, 2, 10, 100, 10_000], False, 200, marks=pytest.mark.slow),
        pytest.param([0, 1, 2, 10, 100, 300], True, 100, marks=pytest.mark.slow),
    ],
)
def test_arms_with_their_own_noise_follow_the_closed_form(counts, singly, runs):
    assert decisions_are_right(counts, singly, runs)


def test_a_halved_variance_is_caught(monkeypatch):
    def narrowly(belief, level, copy=BlockBelief._copy):
        copy(belief, level)
        positions = belief._positions[level]
        positions -= (positions - positions.mean(axis=0)) * (1 - np.sqrt(0.5))

    monkeypatch.setattr(BlockBelief, "_copy", narrowly)
    assert not decisions_are_right([0, 1, 2, 10, 20, 30], False, 20)


def next_scores(rounds, runs, **memory):
    """Return the score of the next draw for each arm just played."""
    rng, found = np.random.default_rng(0), []
    for seed in range(runs):
        agent, arms, ys = noisy_arms().clone(seed=seed, **memory), [], []
        means = rng.normal(CENTRES, 0.5)
        for round in range(rounds):
            decision = agent.ask()
            if round and not round % (1 + rounds // 200):
                ages = np.arange(round)[::-1]
                weights = memory.get("discount", 1.0) ** ages * (ages < memory.get("window", round))
                z = scores([decision.draw], np.array(arms), np.array(ys), weights)
                found.append(z[0, :, arms[-1]])
            arms.append(decision.index)
            ys.append(rng.normal(means[decision.index]))
            agent.tell(decision, ys[-1])
    return np.array(found)


@pytest.mark.parametrize("runs", [4, pytest.param(100, marks=pytest.mark.slow)])
@pytest.mark.parametrize("memory", [{}, {"window": 12}, {"discount": 0.9}], ids=str)
def test_the_next_draw_for_the_arm_just_played_is_right(memory, runs):
    assert follows(next_scores(100, runs, **memory), stats.norm.cdf)


@pytest.mark.parametrize("runs", [1, pytest.param(20, marks=pytest.mark.slow)])
def test_so_it_is_after_thousands_of_decisions(runs):
    assert follows(next_scores(3000, runs), stats.norm.cdf)


def test_a_block_that_lags_behind_its_rows_is_caught(monkeypatch):
    def lazily(belief, refresh=BlockBelief._refresh):
        belief._outdated.difference_update(belief._counted)
        return refresh(belief)

    monkeypatch.setattr(BlockBelief, "_refresh", lazily)
    assert not follows(next_scores(100, 4), stats.norm.cdf)


def test_batches_and_the_posterior_are_right_once_an_outlier_is_withdrawn():
    agent = noisy_arms().clone(seed=0)
    arm, y = np.array([0, 0, 3, 3, 3]), np.array([1.0, 2, -1, 0, -3])
    agent.observe({"arm": arm, "y": y})
    agent.tell(wrong := agent.ask(actions={"arm": [3]}), 500.0)
    agent.ask()
    agent.withdraw(wrong)
    batch = scores([decision.draw for decision in agent.ask_batch(3000)[::10]], arm, y)
    assert follows(batch.reshape(len(batch), -1), stats.norm.cdf)
    tree = agent.posterior(draws=300, chains=2)
    theta, variance = (tree["posterior"][name].values for name in ("theta", "variance"))
    pairs = zip(theta.reshape(-1, ARMS)[::5], variance.reshape(-1, ARMS)[::5], strict=True)
    chains = scores([{"theta": each, "variance": other} for each, other in pairs], arm, y)
    assert follows(chains.reshape(len(chains), -1), stats.norm.cdf)
    lp = stats.invgamma.logpdf(variance, 3, scale=SCALES) + np.log(variance)
    lp = (lp + stats.norm.logpdf(theta, CENTRES, 2 * np.sqrt(variance))).sum(axis=-1)
    lp += stats.norm.logpdf(y, theta[..., arm], np.sqrt(variance[..., arm])).sum(axis=-1)
    np.testing.assert_allclose(tree["sample_stats"]["lp"], lp, rtol=1e-6)


def test_neither_looking_nor_pickling_changes_a_decision():
    plain, watched = noisy_arms().clone(seed=0), noisy_arms().clone(seed=0)
    for round in range(70):
        first, second = plain.ask(), watched.ask()
        assert np.array_equal(first.draw["theta"], second.draw["theta"])
        plain.tell(first, round % 3)
        watched.tell(second, round % 3)
        if round == 30:
            watched.expected_loss()
            watched = cloudpickle.loads(cloudpickle.dumps(watched))


@cache
def switched_regressions():
    """Each arm's three slopes are all on or all off, which needs an exchange with the prior."""
    with pm.Model() as model:
        arm, y = columns(integer_outcome=True)
        x, on = pm.Data("x", np.empty((0, 3))), pm.Bernoulli("on", 0.3, shape=4)[:, None]
        slopes = pm.Normal("slopes", on, 0.05 + on, shape=(4, 3))
        pm.Bernoulli("click", logit_p=(slopes[arm] * x).sum(axis=-1), observed=y)
    x = np.tile(np.eye(3) - 0.2, (4, 1))
    return ppts.Agent(model, {"arm": np.arange(4).repeat(3), "x": x})


def test_calibration_in_brief():
    verdict = ppts.calibrate(noisy_arms(), rounds=12, runs=25, seed=0)
    assert calibrated(verdict), verdict.tests.head()


@pytest.mark.slow
@pytest.mark.parametrize("agent", [noisy_arms, switched_regressions])
def test_calibration(agent):
    assert "separate blocks" in str(agent())
    verdict = ppts.calibrate(agent(), rounds=80, runs=100, seed=0)
    assert calibrated(verdict), verdict.tests.head()


@pytest.mark.slow
def test_regret_is_that_of_exact_thompson_sampling():
    rng, regrets = np.random.default_rng(0), []
    for seed in range(200):
        agent, rates = beta_arms().clone(sampler=InBlocks(), seed=seed), np.array([0.7, 0.8, 0.9])
        for _ in range(1000):
            decision = agent.ask()
            agent.tell(decision, int(rng.random() < rates[decision.index]))
        regrets.append((0.9 - rates[agent.history["arm"]]).sum())
    assert abs(np.mean(regrets) - 10.96) < ERRORS * np.hypot(stats.sem(regrets), 0.06)
