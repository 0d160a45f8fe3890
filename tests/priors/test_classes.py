import numpy as np
import pymc as pm
import pytensor
import pytest
from scipy import stats

import ppts
from ppts.priors import ball, finite
from tests.chance import EACH_COMPARISON, ERRORS


def test_a_finite_class_has_its_exact_posterior():
    table, odds = np.array([[0.2, 0.7], [0.6, 0.4], [0.9, 0.5]]), np.array([3, 1, 2])
    with pm.Model() as model:
        chance = finite("which", table, weights=odds)(pm.Data("arm", [0, 1, 1]))
        pm.Bernoulli("reward", chance, observed=pm.Data("won", [1, 1, 0]))
    agent = ppts.Agent(model, {"arm": [0, 1]}, seed=0)
    counts = np.bincount([decision.draw["which"] for decision in agent.ask_batch(8000)])
    posterior = odds * table[:, 0] * table[:, 1] * (1 - table[:, 1])
    assert agent.sampler.name == "exact"
    assert stats.chisquare(counts, 8000 * posterior / posterior.sum()).pvalue > EACH_COMPARISON
    with pytest.raises(ValueError, match="arm"):
        agent.observe({"arm": [2], "won": [1]})


def test_a_finite_class_of_callables_reads_the_chosen_one():
    with pm.Model() as model:
        value = finite("which", [lambda x: x**2, lambda x: 0.5])(np.array([2.0, 3.0]))
    read = pytensor.function([model["which"]], value, mode="FAST_COMPILE")
    assert [read(0).tolist(), read(1).tolist()] == [[4, 9], [0.5, 0.5]]


@pytest.mark.parametrize("size", [1, 3, 200])
def test_ball_coefficients_are_uniform_and_smooth_at_the_origin(size):
    with pm.Model() as model:
        theta = ball("theta", radius=2.5, size=size)
    outputs = [theta, pytensor.grad(theta[0], model["theta_raw"])]
    read = pytensor.function([model["theta_raw"]], outputs, mode="FAST_COMPILE")
    draws = [read(z)[0] for z in np.random.default_rng(0).normal(size=(2000, size))]
    shares = (np.linalg.norm(draws, axis=1) / 2.5) ** size
    assert shares.max() <= 1 and stats.kstest(shares, "uniform").pvalue > EACH_COMPARISON
    centre, slope = read(np.zeros(size))
    assert not centre.any() and np.isfinite(slope).all() and slope[0] > 0


def test_a_bounded_linear_posterior_matches_rejection():
    rng, x, y = np.random.default_rng(0), np.array([[1.0, 0], [1, 1]]), np.array([1.5, 0.5])
    with pm.Model(coords={"feature": ["a", "b"]}) as model:
        mean = pm.Data("x", x) @ ball("theta", radius=1, dims="feature")
        pm.Normal("reward", mean, 0.5, observed=pm.Data("y", y))
    trace = ppts.Agent(model, {"x": x}, seed=0).posterior(750)["posterior"]
    oracle = rng.multivariate_normal(np.linalg.solve(x, y), np.linalg.inv(x.T @ x) / 4, 400_000)
    oracle = oracle[np.linalg.norm(oracle, axis=1) <= 1]
    means = trace["theta"].mean("draw").values
    errors = oracle.std(axis=0) / np.sqrt(1500)  # half of the draws are effective, at least
    assert (np.abs(means.mean(axis=0) - oracle.mean(axis=0)) < ERRORS * errors).all()


@pytest.mark.parametrize(
    "call",
    [
        lambda: finite("f", []),
        lambda: finite("f", [0.1, 0.2]),
        lambda: finite("f", [[0.1, np.nan]]),
        lambda: finite("f", [[0.1], [0.2, 0.3]]),
        lambda: finite("f", [[0.1], [0.2]], weights=[1, -1]),
        lambda: finite("f", [[0.1], [0.2]], weights=[1]),
        lambda: ball("b", radius=0, size=2),
        lambda: ball("b", radius=1),
        lambda: ball("b", radius=1, dims="unknown"),
    ],
)
def test_bad_arguments_are_refused(call):
    with pm.Model() as model, pytest.raises(ValueError):
        call()
    assert not model.named_vars
