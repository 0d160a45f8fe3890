import warnings

import arviz as az
import cloudpickle
import numpy as np
import pymc as pm
import pytest
from scipy import stats

import ppts
from ppts.priors import spline
from tests.chance import EACH_COMPARISON, ERRORS, calibrated
from tests.priors.curves import LIKELIHOODS, UNIT, Curve

X = np.linspace(0, 1, 201)
pytestmark = pytest.mark.filterwarnings("error::ppts.samplers.SamplerWarning")


@pytest.fixture(scope="module")
def smooth():
    curve = Curve("gaussian", lipschitz=60)
    return curve, curve.agent()


@pytest.fixture(scope="module")
def small():
    """A monotone curve of few knots, some rows, and its posterior by rejection."""
    prior = pm.LogNormal.dist(-1, 0.7)
    curve = Curve("bernoulli", monotone="increasing", knots=3, roughness=prior)
    rows = {"x": np.array([0.1, 0.1, 0.3, 0.5, 0.9, 0.9]), "y": np.array([0, 0, 1, 1, 0, 1])}
    raw = curve.reject(100_000, lambda rng, n: rng.lognormal(-1, 0.7, n))
    chances = stats.bernoulli.pmf(rows["y"], curve.splines(raw)(rows["x"]).T).prod(axis=1)
    return curve, rows, raw[np.random.default_rng(3).random(len(raw)) < chances / chances.max()]


def errors(curve, raw, oracle):
    """Compare first and second moments, in Monte Carlo standard errors; raw is by chain."""
    found = []
    for read in (
        lambda v: v[..., -1].ravel(),
        *(lambda v, x=x: curve.splines(v)(x) for x in X[::100]),
    ):
        ours, theirs = read(raw).reshape(raw.shape[:2]), read(oracle)
        for power in (1, 2):
            a, b = ((values - theirs.mean()) ** power for values in (ours, theirs))
            found.append((a.mean() - b.mean()) / np.hypot(az.mcse(a), stats.sem(b)))
    return np.abs(found)


def told(agent, x, y, seed=0):
    twin = agent.clone(seed=seed)
    twin.observe({"x": x, "y": y})
    return twin


def raw_draws(agent, draws=100):
    return agent.posterior(draws)["posterior"]["f_raw"].values


def test_decisions_follow_the_posterior_found_by_rejection(small):
    curve, rows, oracle = small
    agent = curve.agent()
    twins = [told(agent, **rows, seed=seed) for seed in range(4)]
    raw = np.array([[d.draw["f_raw"] for d in twin.ask_batch(1500)] for twin in twins])
    curve.assert_constrained(raw)
    assert errors(curve, raw, oracle).max() < ERRORS
    assert errors(curve, curve.forward(6000).reshape(raw.shape), oracle).max() > ERRORS


def test_plain_pymc_follows_it_too(small):
    curve, rows, oracle = small
    with curve.model.copy():
        pm.set_data(rows)
        trace = pm.sample(800, tune=150, chains=4, cores=1, random_seed=0, quiet=True)
        prior = pm.sample_prior_predictive(1000, random_seed=0)["prior"]["f_raw"].values
    raw = trace["posterior"]["f_raw"].values
    curve.assert_constrained(raw)
    curve.assert_constrained(prior)
    assert errors(curve, raw, oracle).max() < ERRORS
    assert errors(curve, prior, curve.forward(4000)).max() < ERRORS
    summary = az.summary(trace, var_names=["f_coefficients", "f_roughness"], round_to="none")
    assert summary["ess_bulk"].min() > 400
    # For eight half chains, R-hat squared is about 1 + chi-square(7) / 7 * 8 / ESS.
    limit = np.sqrt(1 + stats.chi2(7).isf(EACH_COMPARISON) / 7 * 8 / summary["ess_bulk"])
    assert (summary["r_hat"] < limit).all()


def test_plain_pymc_moves_a_curve_with_the_terms_it_trades_off_against():
    rng = np.random.default_rng(0)
    x, site = rng.random(2000), rng.integers(2, size=2000)
    y = 0.5 + 0.3 * np.sin(6 * x) + 0.2 * site + rng.normal(0, 0.05, 2000)
    with pm.Model(name="shop") as model:
        effect = pm.Normal("effect", shape=2)
        pm.Normal("y", spline("f", **UNIT)(x) + effect[site], 0.05, observed=y)
    trace = pm.sample(500, tune=100, chains=2, cores=2, model=model, random_seed=0, quiet=True)
    effect = trace["posterior"]["shop::effect"].values
    assert az.ess(effect[..., 0]) > 200
    assert np.diff(effect).mean() == pytest.approx(0.2, abs=ERRORS * 0.05 * 2 / np.sqrt(2000))


def test_a_narrow_bump_near_the_limit_is_recovered(smooth):
    curve, agent = smooth
    # Parabolas of curvature 0.8 L, six intervals wide in all.
    distance, quarter = np.abs(X - 0.6), 1.5 / 24
    bump = 24 * ((2 * quarter - distance).clip(0) ** 2 - 2 * (quarter - distance).clip(0) ** 2)
    truth = np.tile(0.4 + bump, 100)
    y = truth + np.random.default_rng(0).normal(0, 0.1, len(truth))
    raw = raw_draws(told(agent, np.tile(X, 100), y))
    curve.assert_constrained(raw)
    found = curve.splines(raw)(X).mean(axis=1)
    assert np.abs(found - 0.4 - bump).max() < 0.15 * bump.max()


def test_the_roughness_follows_the_data(smooth):
    noise, found = np.random.default_rng(0).normal(0, 0.1, len(X)), []
    for truth in (0.5, 0.5 + 0.3 * np.sin(13 * X)):
        posterior = told(smooth[1], X, truth + noise).posterior(200)["posterior"]
        found.append(float(posterior["f_roughness"].median()))
    assert found[1] > 2 * found[0]


@pytest.mark.parametrize("truth", [lambda x: 3.0, lambda x: 2.0 * (x > 0.5) - 0.5])
def test_a_truth_outside_the_class_leaves_draws_inside_and_moving(smooth, truth):
    curve, agent = smooth
    rng = np.random.default_rng(0)
    agent, raw = told(agent, X[::4], [truth(x) for x in X[::4]]), []
    for _ in range(200):
        decision = agent.ask()
        agent.tell(decision, truth(decision.action["x"]) + rng.normal(0, 0.1))
        raw.append(decision.draw["f_raw"])
    curve.assert_constrained(raw)
    assert len(np.unique(raw, axis=0)) > 100
    assert truth(decision.action["x"]) > 1


def test_actions_and_rows_outside_the_domain_are_refused(smooth):
    with pytest.raises(ValueError, match="'x'"):
        smooth[1].clone(actions={"x": ppts.Interval(0, 2)})
    with pytest.raises(ValueError, match=r"1\.5"):
        told(smooth[1], [1.5], [0.3])


def test_an_agent_survives_pickling(smooth):
    agent = told(smooth[1], [0.5], [0.3])
    assert cloudpickle.loads(cloudpickle.dumps(agent)).ask().action == agent.ask().action


def test_the_fingerprint_tells_priors_apart(smooth):
    same, other = (Curve("gaussian", lipschitz=limit).agent() for limit in (60, 61))
    assert smooth[1].model.fingerprint == same.model.fingerprint != other.model.fingerprint


def test_calibration_in_brief(smooth):
    result = ppts.calibrate(smooth[1], rounds=10, runs=20, seed=0)
    assert calibrated(result), result


@pytest.mark.slow
@pytest.mark.parametrize("noise", ["gaussian", "bernoulli", "poisson"])
@pytest.mark.parametrize("smoothness, lipschitz", [(0, 5), (1, 60), (2, 300)])
def test_calibration(noise, smoothness, lipschitz):
    agent = Curve(noise, smoothness=smoothness, lipschitz=lipschitz).agent()
    result = ppts.calibrate(agent, rounds=100, runs=100, seed=0)
    assert calibrated(result), result


@pytest.mark.slow
@pytest.mark.parametrize("shape", [{"monotone": "decreasing"}, {"curvature": "concave"}])
def test_calibration_under_a_shape(shape):
    result = ppts.calibrate(Curve("gaussian", **shape).agent(), rounds=100, runs=100, seed=0)
    assert calibrated(result), result


@pytest.mark.slow
@pytest.mark.parametrize("noise", list(LIKELIHOODS)[3:])
def test_calibration_with_other_likelihoods(noise):
    result = ppts.calibrate(Curve(noise, lipschitz=60).agent(), rounds=30, runs=60, seed=0)
    assert calibrated(result), result


@pytest.mark.slow
@pytest.mark.parametrize("sampler", ["advi", "fullrank_advi", "laplace", "pymc"])
def test_every_sampler_keeps_the_constraints(small, sampler):
    curve, rows, _ = small
    with warnings.catch_warnings(action="ignore", category=ppts.samplers.SamplerWarning):
        decisions = told(curve.agent(sampler=sampler), **rows).ask_batch(500)
    curve.assert_constrained([decision.draw["f_raw"] for decision in decisions])
