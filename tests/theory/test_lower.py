import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.interpolate import BSpline

from ppts import theory
from ppts.theory import Bernoulli, Gaussian, HardInstance, Smooth, hard_instance, lower_bound
from tests.chance import EACH_COMPARISON, ERRORS


def test_reference_bumps():
    constants = [theory.bump_constant(M) for M in range(5)]
    assert constants == pytest.approx([1, 2, 2.7361967, 3.4916188, 4.2337133], rel=1e-7)
    assert [theory.bump(0.5, M) for M in (2, 3)] == pytest.approx([0.3661165, 0.2741160], rel=1e-6)


@pytest.mark.parametrize("M", [0, 1, 2, 3, 4, 9, 20])
def test_bump_is_the_b_spline_on_chebyshev_knots(M):
    spline = BSpline.basis_element(-np.cos(np.arange(M + 3) * np.pi / (M + 2)))
    u = np.linspace(-0.999, 0.999, 201)
    assert theory.bump(u, M) == pytest.approx(spline(u) / spline(0), abs=1e-8)
    top_derivative = abs(spline(0.01, nu=M + 1)) / spline(0)
    assert theory.bump_constant(M) == pytest.approx(top_derivative ** (1 / (M + 1)))


@pytest.mark.parametrize(
    ("M", "L", "T", "arms", "total"),
    [(0, 1, 1e4, 26, 112.35624), (1, 1, 1e6, 8, 517.31708), (2, 100, 1e6, 8, 540.64110)],
)
def test_reference_lower_bounds(M, L, T, arms, total):
    bound = lower_bound(Smooth(1, M, L), Bernoulli(), T)
    assert bound.arms.tolist() == [arms]
    assert bound.total == pytest.approx([total], rel=1e-7)
    assert hard_instance(Smooth(1, M, L), Bernoulli(), T).arms == arms
    assert "worst case" in bound.label and "worst case" in repr(bound)


@settings(derandomize=True, deadline=None)
@given(
    M=st.integers(0, 3),
    C=st.floats(0.55, 2),
    L=st.floats(0.1, 100),
    T=st.integers(1, 10**6),
    sigma=st.none() | st.floats(0.1, 3),
)
def test_arms_agree_with_an_exhaustive_search(M, C, L, T, sigma):
    K = np.arange(2.0, 20_000)
    gap = L / (2 * theory.bump_constant(M) * K) ** (M + 1)
    K, gap = K[gap < min(0.5, C - 0.5)], gap[gap < min(0.5, C - 0.5)]
    kl = gap**2 / (2 * sigma**2) if sigma else stats.entropy([[0.5], [0.5]], [0.5 + gap, 0.5 - gap])
    totals = gap * T * (1 - 1 / K - np.sqrt(T * np.abs(kl) / (2 * K)))
    bound = lower_bound(Smooth(C, M, L), Gaussian(sigma) if sigma else Bernoulli(), T)
    assert bound.total[0] == pytest.approx(totals.max(), rel=1e-5)


@pytest.mark.parametrize("M", [0, 1, 2])
def test_bound_meets_its_asymptote_and_stays_below_the_upper_bound(M):
    functions, p, horizons = Smooth(1, M, 1000), M + 1, 10 ** np.arange(16)
    v, D = 2 * p / (4 * p + 1), 1000 / (2 * theory.bump_constant(M)) ** p
    limit = (1 - v) * (v ** (2 * p) * D) ** (1 / (2 * p + 1)) * 1e15 ** theory.lower_exponent(M)
    total = lower_bound(functions, Bernoulli(), horizons).total
    assert total[-1] == pytest.approx(limit, rel=0.01)
    assert np.all(
        (total > 0) & (total < theory.regret_bound(functions, Bernoulli(), horizons).total)
    )


@settings(derandomize=True, deadline=None)
@given(M=st.integers(0, 4), L=st.floats(0.5, 1.9), arms=st.integers(2, 6), seed=st.integers(0, 99))
def test_bumps_are_symmetric_unimodal_and_in_the_class(M, L, arms, seed):
    instance = HardInstance(Smooth(1, M, L), Bernoulli(), arms, column="dose")
    world = instance.start(np.random.default_rng(seed))
    x, step = np.linspace(0, 1, 20 * arms + 1, retstep=True)
    means, start = instance.table(x)[world.best_arm], 20 * world.best_arm
    assert [world.expected({"dose": each}, None, 0) for each in x] == pytest.approx(
        means, abs=1e-15
    )
    cell = means[start : start + 21]
    assert cell == pytest.approx(cell[::-1], abs=1e-15)
    assert np.all(np.diff(cell[:11]) > 0)
    assert cell[10] == pytest.approx(world.best(None, None, 0), abs=1e-15)
    assert np.delete(means, range(start + 1, start + 20)) == pytest.approx(0.5, abs=1e-15)
    for m in range(1, M + 2):
        steepest = np.abs(np.diff(means, m)).max()
        assert steepest <= L * step**m * (1 + 1e-9) + 1e-14
    assert steepest > 0.5 * L * step ** (M + 1)
    assert instance.table(instance.centres) == pytest.approx(0.5 + instance.gap * np.eye(arms))


@pytest.mark.parametrize("x", [0.1, 0.3, 0.375, 0.45, 1.0])
def test_reduction_and_world_reproduce_the_mean(x):
    instance, rng, n = (
        HardInstance(Smooth(1, 1, 100), Bernoulli(), 4),
        np.random.default_rng(0),
        6000,
    )
    world = theory.BumpWorld(instance, 1)
    arm_mean = 0.5 + instance.gap * (instance.arm(x) == 1)
    relayed = [instance.relay(rng, x, float(rng.random() < arm_mean)) for _ in range(n)]
    direct = [world.outcome(rng, {"x": x}, None, t) for t in range(n)]
    for rewards in (relayed, direct):
        assert np.mean(rewards) == pytest.approx(
            world.expected({"x": x}), abs=ERRORS * 0.5 / n**0.5
        )


def test_truths_are_uniform():
    instance, rng = HardInstance(Smooth(1, 0, 1), Bernoulli(), 5), np.random.default_rng(0)
    counts = np.bincount([instance.start(rng).best_arm for _ in range(4000)], minlength=5)
    assert stats.chisquare(counts).pvalue > EACH_COMPARISON


def test_thompson_sampling_lies_between_the_bounds():
    T, K, runs, rng = 2000, 16, 400, np.random.default_rng(0)
    instance = HardInstance(Smooth(1, 0, 1), Bernoulli(), K)
    table = instance.table(instance.centres)
    truths = table[[instance.start(rng).best_arm for _ in range(runs)]]
    log_posterior, regret = np.zeros((runs, K)), np.zeros(runs)
    for _ in range(T):
        drawn = (log_posterior + rng.gumbel(size=(runs, K))).argmax(axis=1)
        played = table.argmax(axis=1)[drawn]
        means, predicted = truths[np.arange(runs), played], table.T[played]
        won = rng.random(runs) < means
        log_posterior += np.log(np.where(won[:, None], predicted, 1 - predicted))
        regret += truths.max(axis=1) - means

    lower = instance.lower_bound(T)
    upper = theory.regret_bound(theory.Finite(K, K, C=1), Bernoulli(), T).total[0]
    assert lower == pytest.approx(36.7, abs=0.05) and upper == pytest.approx(3384, abs=0.5)
    error = ERRORS * regret.std() / math.sqrt(runs)
    assert lower + error < regret.mean() < upper - error
    assert regret.mean() == pytest.approx(57, abs=0.5 + error)


def test_an_instance_that_is_too_easy_bounds_nothing():
    assert HardInstance(Smooth(1, 0, 1), Bernoulli(), 2).lower_bound(10**6) == 0


LIPSCHITZ = Smooth(1, 0, 1)
WORLD = theory.BumpWorld(HardInstance(LIPSCHITZ, Gaussian(1), 4), 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lower_bound(Smooth(0.5, 0, 1), Bernoulli(), 9), "above 1/2"),
        (lambda: lower_bound(LIPSCHITZ, theory.Poisson(), 9), "noise must"),
        (lambda: lower_bound(theory.Finite(2, 2, C=1), Bernoulli(), 9), "Smooth"),
        (lambda: lower_bound(Smooth(1, 0, 1e30), Bernoulli(), 9), "moderate L"),
        (lambda: hard_instance(LIPSCHITZ, Bernoulli(), 0), "horizon must"),
        (lambda: HardInstance(LIPSCHITZ, Bernoulli(), 1), "arms must"),
        (lambda: HardInstance(Smooth(1, 0, 2), Bernoulli(), 2), "falls below 0.5"),
        (lambda: WORLD.expected({"price": 0.5}), "column="),
        (lambda: WORLD.expected({"x": 1.5}), "got 1.5"),
        (lambda: WORLD.instance.table([-0.1]), "got -0.1"),
        (lambda: WORLD.instance.relay(np.random.default_rng(0), 0.5, 1), "Bernoulli"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
