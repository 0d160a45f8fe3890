"""The multilevel chain's decisions, against quadrature and closed forms."""

import pickle
import tracemalloc
from functools import cache

import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.special import expit

import ppts
from ppts.model.shared import Shared
from ppts.samplers.multilevel import chain, pilot, sweeps
from ppts.samplers.multilevel.transport import Transport
from tests.chance import agrees, calibrated, shares_agree, suite_level
from tests.samplers.hierarchies import (
    LogitPosterior,
    crossed_cdfs,
    gaussian_crossed,
    logit_arms,
    logits,
)
from tests.samplers.oracles import follows

pytestmark = pytest.mark.filterwarnings("error::ppts.samplers.SamplerWarning")
forms = pytest.mark.parametrize("centred", [False, pytest.param(True, marks=pytest.mark.slow)])


def arm_rows(count, trials, spread=0.7):
    """Return rows in which the first arms have many, and the last of 100 has none."""
    rng = np.random.default_rng(count)
    arms = rng.integers(99, size=count) % rng.integers(1, 100, count)
    clicks = rng.binomial(trials, expit(rng.normal(-2, spread, 100))[arms])
    return {"arm": arms, "trials": np.full(count, trials), "y": clicks}


def part(rows, start, stop):
    return {name: cells[start:stop] for name, cells in rows.items()}


def arms_follow(draws, rows):
    """Whether draws fit in the mean, the spread, the latest arm, the first and the last."""
    exact, arms = LogitPosterior(rows), [rows["arm"][-1], 0, 99]
    chances = [exact.cdf(name)([draw[name] for draw in draws]) for name in ("mean", "spread")]
    chances += [exact.arm_cdf(arm)([logits(draw)[arm] for draw in draws]) for arm in arms]
    return follows(np.transpose(chances), lambda chance: chance)


def thinned(agent, count):
    return [decision.draw for decision in agent.ask_batch(4 * count)[::4]]


def test_printing_shows_the_structure():
    assert "multilevel: 100 levels of z; under mean, spread" in repr(logit_arms())


@forms
@pytest.mark.parametrize(
    ("count", "trials", "spread"),
    [(1, 1, 0.7), (10, 5, 0.7), (300, 1, 0.7), (300, 50, 0.0), (300, 1_000_000, 0.7)],
)
def test_rows_told_in_bulk(centred, count, trials, spread):
    agent, rows = logit_arms(centred=centred).clone(seed=0), arm_rows(count, trials, spread)
    agent.observe(rows)
    assert arms_follow(thinned(agent, 500), rows)


def told_singly(agent, rows, runs, **forgetting):
    """Return the last decision's draw in each run."""
    draws = []
    for seed in range(runs):
        player = agent.clone(seed=seed, **forgetting)
        for row in range(len(rows["y"])):
            player.observe(part(rows, row, row + 1))
            decision = player.ask()
        draws.append(decision.draw)
    return draws


@forms
@pytest.mark.parametrize(
    ("count", "runs"), [(2, 100), pytest.param(200, 150, marks=pytest.mark.slow)]
)
def test_rows_told_singly(centred, count, runs):
    rows = arm_rows(count, 20)
    assert arms_follow(told_singly(logit_arms(centred=centred), rows, runs), rows)


@pytest.mark.slow
@pytest.mark.parametrize("forgetting", [{"window": 30}, {"discount": 0.95}])
def test_forgetting_follows_a_sudden_change(forgetting):
    rows = arm_rows(80, 40)
    rows["y"][:40] = 40 - rows["y"][:40]
    ages = np.arange(80)[::-1]
    weights = ages < 30 if "window" in forgetting else 0.95**ages
    counted = rows | {name: rows[name] * weights for name in ("trials", "y")}
    assert arms_follow(told_singly(logit_arms(), rows, 100, **forgetting), counted)


@pytest.mark.parametrize("trials", [300, 10**9])
def test_a_withdrawn_outlier_leaves_no_trace(trials):
    rows, draws = arm_rows(10, 5), []
    for seed in range(60):
        agent = logit_arms().clone(seed=seed)
        agent.observe(rows)
        agent.tell(wrong := agent.ask(), {"trials": trials, "y": trials})
        agent.ask()
        agent.withdraw(wrong)
        draws.append(agent.ask().draw)
    assert arms_follow(draws, rows)


def test_a_jacobian_counted_twice_is_caught(monkeypatch):
    right = Shared.prior

    def tilted(self, shared):
        logp, gradient = right(self, shared)
        return logp + shared[1], gradient + np.eye(2)[1]

    agent, rows = logit_arms().clone(seed=0), arm_rows(10, 5)
    agent.observe(rows)
    agent.ask()
    monkeypatch.setattr(Shared, "prior", tilted)
    monkeypatch.setattr(sweeps.Sweeper, "trouble", lambda *_: None)
    assert not arms_follow(thinned(agent, 300), rows)


def test_shared_variables_that_lag_are_caught(monkeypatch):
    for name in "_STALE", "_OUTDATED", "_LOST":
        monkeypatch.setattr(chain, name, np.inf)
    monkeypatch.setattr(chain, "_ROWS_PER_USE", 1e-9)
    rows = arm_rows(30, 20)
    assert not arms_follow(told_singly(logit_arms(), rows, 40), rows)


def crossed_rows(count):
    rng = np.random.default_rng(count)
    user, item = rng.integers(60, size=count), rng.integers(8, size=count)
    mean = rng.normal(0, 0.6, 60)[user] + rng.normal(0.5, 0.4, 8)[item]
    return {"user": user, "item": item, "y": rng.normal(mean, 0.5)}


def crossed_follow(draws, rows, *sizes):
    values = [[d["user_spread"], d["item_spread"], d["mean"], d["by_item"][0]] for d in draws]
    chances = [
        cdf(v) for cdf, v in zip(crossed_cdfs(rows, *sizes), np.transpose(values), strict=True)
    ]
    return follows(np.transpose(chances), lambda chance: chance)


@pytest.mark.parametrize("count", [5, 3000])
def test_crossed_effects_in_bulk(count):
    agent, rows = gaussian_crossed().clone(seed=0), crossed_rows(count)
    agent.observe(rows)
    assert crossed_follow([agent.ask({"user": 0}).draw for _ in range(1200)][::4], rows)


@pytest.mark.slow
@pytest.mark.parametrize("strays", [0.0, 0.01, 1.0])
def test_two_large_plates_from_nested_to_crossed(strays, monkeypatch):
    monkeypatch.setattr(pilot, "_MAX_DENSE", 0)
    rng = np.random.default_rng(0)
    user = rng.integers(140, size=2000)
    item = np.where(rng.random(2000) < strays, rng.integers(70, size=2000), user // 2)
    mean = rng.normal(0, 0.6, 140)[user] + rng.normal(0.5, 0.4, 70)[item]
    agent, rows = gaussian_crossed(140, 70).clone(seed=0), {"user": user, "item": item}
    agent.observe(rows := rows | {"y": rng.normal(mean, 0.5)})
    assert crossed_follow([agent.ask({"user": 0}).draw for _ in range(1200)][::4], rows, 140, 70)


@pytest.mark.slow
def test_crossed_effects_told_singly():
    rows, draws = crossed_rows(1200), []
    for seed in range(120):
        agent = gaussian_crossed().clone(seed=seed)
        agent.observe(part(rows, 0, 900))
        for row in range(900, 1200):
            agent.observe(part(rows, row, row + 1))
            decision = agent.ask({"user": row % 60})
        draws.append(decision.draw)
    assert crossed_follow(draws, rows)


@cache
def shop_arms(shops=30_000):
    """Each shop has two Normal arms, around known means, under noise of one. Some have rows."""
    with pm.Model() as model:
        shop, arm = pm.Data("shop", np.empty(0, int)), pm.Data("arm", np.empty(0, int))
        effect = pm.Normal("effect", [0, 0.5], 2, shape=(shops, 2))
        pm.Normal("sales", effect[shop, arm], observed=pm.Data("y", np.empty(0)))
    agent = ppts.Agent(model, {"arm": [0, 1]}, context=["shop"], sampler="mcmc")
    agent.observe({"shop": range(100, 4100), "arm": [0] * 4000, "y": [1.0] * 4000})
    return agent


def closed_loop(rounds):
    """Standardise by the exact posterior the arm just played, and one that no decision reads."""
    agent, rng, scores = shop_arms().clone(seed=0), np.random.default_rng(0), []
    precision, total, last = np.full(2, 0.25), np.array([0, 0.125]), 0
    for _ in range(rounds):
        decision = agent.ask({"shop": 3})
        effect = decision.draw["effect"]
        assert decision.index == effect[3].argmax()
        own = (effect[3] - total / precision) * np.sqrt(precision)
        scores.append([own[last], effect[9, 0] / 2])
        agent.tell(decision, y := rng.normal())
        precision[last := decision.index] += 1
        total[last] += y
    return np.array(scores)


def test_the_next_draw_has_forgotten_the_last():
    scores = closed_loop(600)
    assert follows(scores, stats.norm.cdf)
    assert agrees(scores[1:] * scores[:-1], 0)


def test_levels_that_stick_are_caught(monkeypatch):
    monkeypatch.setattr(sweeps.Sweeper, "move_level", lambda *_: None)
    scores = closed_loop(200)
    assert not agrees(scores[1:] * scores[:-1], 0)


def played_scores(build, noise, rounds):
    """Standardise by the exact posterior the next draw of the coefficient that a row informs.

    Every row has a new user, whose effect hides it in part.
    """
    with pm.Model() as model:
        user, arm = pm.Data("user", np.empty(0, int)), pm.Data("arm", np.empty(0, int))
        mean = pm.Normal("by_user", shape=6000)[user] + build(arm)
        pm.Normal("rating", mean, noise, observed=pm.Data("y", np.empty(0)))
    agent = ppts.Agent(model, {"arm": [0, 1]}, context=["user"], sampler="mcmc", seed=0)
    agent.observe({"user": range(1000, 6000), "arm": [0] * 5000, "y": [0.0] * 5000})
    rng, scores = np.random.default_rng(0), []
    precision, total, last, variance = 1.0, 0.0, 0, 1 + noise**2
    for user in range(rounds):
        decision = agent.ask({"user": user})
        own = np.ravel(decision.draw["effect"])[-1]
        scores += [(own - total / precision) * np.sqrt(precision)] if last else []
        agent.tell(decision, y := np.sqrt(variance) * rng.normal(2 * decision.action["arm"]))
        last = decision.action["arm"]
        precision, total = precision + last / variance, total + last * y / variance
    return np.array(scores)


@pytest.mark.parametrize(
    ("build", "noise"),
    [
        pytest.param(lambda arm: pm.Normal("effect", 0, [1e-3, 1])[arm], 0.1, id="plate"),
        pytest.param(
            lambda arm: pm.Normal("effect") * arm, 3.0, id="shared", marks=pytest.mark.slow
        ),
    ],
)
def test_an_effect_that_users_hide_is_drawn_afresh(build, noise):
    scores = played_scores(build, noise, 600)
    assert len(scores) > 300
    assert follows(scores, stats.norm.cdf)
    assert agrees(scores[1:] * scores[:-1], 0)


def test_a_draw_read_late_is_what_it_was_and_takes_no_room():
    agent, rng, kept = shop_arms().clone(seed=0), np.random.default_rng(0), []

    def play(rounds):
        for shop in rng.integers(40, size=rounds).tolist():
            kept.append(decision := agent.ask({"shop": shop}))
            agent.tell(decision, shop * 100.0)
            yield decision

    early = [decision.draw["effect"] for decision in play(100)]
    tracemalloc.start()
    list(play(200))
    assert tracemalloc.get_traced_memory()[0] < 10 * early[0].nbytes
    tracemalloc.stop()
    for decision, effect in zip(kept, early, strict=False):
        np.testing.assert_array_equal(decision.draw["effect"], effect)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(kept[5])).draw["effect"], early[5])
    # The last draw knows every earlier row, though its decision read one shop.
    rows = agent.history[4000:-1].groupby(["shop", "arm"])["y"].agg(["sum", "count"]).reset_index()
    precision = 0.25 + rows["count"]
    means = (rows["sum"] + 0.125 * rows["arm"]) / precision
    drawn = kept[-1].draw["effect"][rows["shop"], rows["arm"]]
    assert follows(((drawn - means) * np.sqrt(precision)).to_numpy(), stats.norm.cdf)


@pytest.mark.slow
def test_summaries_of_many_parameters_hold_few_points_at_once():
    agent = shop_arms().clone(seed=0, sampler="auto")
    tracemalloc.start()
    chances, draws = agent.probability_best({"shop": 100}), agent.predict(context={"shop": 100})
    assert tracemalloc.get_traced_memory()[1] < 0.1 * 4000 * 60_000 * 8
    tracemalloc.stop()
    assert shares_agree(chances[0], stats.norm.cdf(0.3 / np.sqrt(4.8)), 4000)
    assert follows(draws.values.reshape(-1, 2), stats.norm([0.8, 0.5], np.sqrt([0.8, 4])).cdf)


def correlated_slopes(shop, x, y):
    root, _, _ = pm.LKJCholeskyCov("root", n=2, eta=2, sd_dist=pm.HalfNormal.dist(0.5))
    own = pm.MvNormal("own", pm.Normal("typical", 0.5, 0.5, shape=2), chol=root, shape=(40, 2))
    pm.Poisson("sales", pm.math.exp(own[shop, 0] + own[shop, 1] * x), observed=y)


def nested_with_unknown_noise(shop, x, y):
    region = pm.Normal("region", pm.Normal("mean"), pm.HalfNormal("between"), shape=8)
    own = pm.Normal("own", region[np.arange(80) // 10], pm.Exponential("within", 2))
    pm.Normal("sales", own[shop] + pm.Normal("slope") * x, pm.HalfNormal("noise"), observed=y)


def many_regions(shop, x, y):
    region = pm.Normal("region", pm.Normal("mean"), pm.HalfNormal("between"), shape=70)
    own = pm.Normal("own", region[np.arange(140) // 2], pm.HalfNormal("within"))
    pm.Normal("sales", own[shop] + pm.StudentT("slope", 4) * x, 0.5, observed=y)


def two_large_plates(shop, x, y):
    day = pm.math.floor(100 * pm.math.abs(x)).astype(int) + shop
    daily = pm.HalfNormal("between") * pm.Normal("daily", shape=400)
    own = pm.Normal("own", pm.Normal("mean"), pm.HalfNormal("within"), shape=500)
    pm.Normal("sales", own[shop] + daily[day % 400], 0.5, observed=y)


@cache
def shops(build):
    with pm.Model() as model:
        y = pm.Data("y", np.empty(0, int if build is correlated_slopes else float))
        build(pm.Data("shop", np.empty(0, int)), pm.Data("x", np.empty(0)), y)
    return ppts.Agent(model, {"x": [-1.0, 0.0, 1.0]}, context=["shop"])


builds = pytest.mark.parametrize(
    "build", [correlated_slopes, nested_with_unknown_noise, many_regions, two_large_plates]
)


@pytest.mark.slow
@builds
def test_the_transport_has_its_gradient_and_its_inverse(build):
    agent, rng = shops(build).clone(seed=0), np.random.default_rng(0)
    agent.observe(
        {"shop": rng.integers(40, size=90), "x": rng.normal(size=90), "y": rng.poisson(2, 90)}
    )
    agent.ask({"shop": 0})
    belief = agent._learner.belief
    transport = Transport(belief._state, belief._pilot.state)
    start = transport.start
    np.testing.assert_allclose(transport(start.position).offsets[-1], start.offsets[-1], atol=1e-9)
    steps = 1e-6 * np.eye(len(start.position))
    rises = [transport(start.position + s).logp - transport(start.position - s).logp for s in steps]
    np.testing.assert_allclose(np.array(rises) / 2e-6, start.gradient, atol=1e-5, rtol=1e-5)


@pytest.mark.slow
@builds
def test_calibration(build):
    agent = shops(build)
    assert "multilevel" in repr(agent)

    def contexts(rng, _):
        return {"shop": int(rng.integers(40))}

    verdict = ppts.calibrate(agent, rounds=50, runs=40, contexts=contexts, seed=0)
    assert calibrated(verdict), verdict


def test_looking_gives_chains_and_a_clean_verdict():
    agent, rows = logit_arms().clone(seed=0), arm_rows(300, 1)
    agent.observe(rows)
    trace = agent.posterior(200, 2)
    assert trace["posterior"]["z"].shape == (2, 200, 100)
    assert not trace["sample_stats"]["diverging"].any()
    with suite_level():
        verdict = agent.diagnose(500)
    assert verdict.ok, verdict
