import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar

from ppts.theory import ball_width, best_lambda, excess_loss
from tests.chance import ERRORS


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((100, 10, 0.01, 0.05, 0.25, 1, 0.2), 135.44543),
        ((100, 10, 0.01, 0.05, 0.25, 1, 0), 135.23747),
        ((100, 10, 0.01, 0.05, 0.1, 2, 2), 382.71306),
        ((100, math.log(100), 0, 0.05, 1, 0.25, 0), 15.201805),
    ],
)
def test_reference_widths(arguments, expected):
    assert ball_width(*arguments, C=1) == pytest.approx(expected, rel=1e-7)


def test_reference_lambda():
    assert best_lambda(100, 10, 0.01, 0.05, 1, 0.2, C=1) == pytest.approx(0.22358373, rel=1e-7)


@pytest.mark.parametrize(("n", "looseness"), [(0, 0), (3, 0), (5000, 0), (10**6, 0.1)])
def test_width_against_the_split_sum_of_lemma_3(n, looseness):
    alpha, delta, lam, sigma2, b = 0.01, 0.05, 0.25, 1, 0.2
    i = np.arange(1.0, n + 1)
    level, switch = np.log(4 * i**2 / delta), math.sqrt(delta / 4 * math.exp(sigma2 / (2 * b**2)))
    noise = np.sqrt(2 * sigma2 * level[i <= switch]).sum() + 2 * b * level[i > switch].sum()
    error = 2 * alpha * n * (4 + alpha) * (1 - lam * sigma2) + 2 * alpha * noise
    exact = ((10 - math.log(delta)) / lam + error) / (1 - 2 * lam * sigma2)
    ratio = ball_width(n, 10, alpha, delta, lam, sigma2, b, C=1) / exact
    assert 1 - 1e-12 <= ratio <= 1 + looseness + 1e-12


SETTINGS = {
    "n": st.integers(0, 10**12) | st.integers(9995, 10_005),
    "H": st.floats(0, 1e4),
    "alpha": st.floats(1e-3, 1),
    "delta": st.floats(1e-12, 0.99),
    "sigma2": st.floats(0.01, 100),
    "b": st.sampled_from([0, 1e-9]) | st.floats(0.01, 100),
}


@settings(derandomize=True, deadline=None)
@given(**SETTINGS)
def test_width_is_finite_and_grows_with_data_and_covering(n, H, alpha, delta, sigma2, b):
    lam = best_lambda(n, H, alpha, delta, sigma2, b, C=1)
    widths = ball_width([n, n + 1, n], [H, H, H + 1], alpha, delta, lam, sigma2, b, C=1)
    assert np.isfinite(widths).all()
    assert 0 < widths[0] < min(widths[1:])


@settings(derandomize=True, deadline=None, max_examples=30)
@given(**SETTINGS)
def test_no_valid_lambda_beats_the_best(n, H, alpha, delta, sigma2, b):
    def width(lam):
        return ball_width(n, H, alpha, delta, lam, sigma2, b, C=1)

    top = math.log(0.5 / max(sigma2, b))
    search = minimize_scalar(lambda u: width(math.exp(u)), bounds=(top - 30, top))
    assert width(best_lambda(n, H, alpha, delta, sigma2, b, C=1)) <= search.fun * (1 + 1e-12)


def test_a_tiny_b_is_the_sub_gaussian_case():
    tiny, zero = (ball_width(10**12, 10, 0.01, 0.05, 0.25, 1, b, C=1) for b in (1e-9, 0))
    assert tiny == zero < math.inf


@pytest.mark.parametrize(
    "change",
    [
        {"lam": 0},
        {"lam": -0.1},
        {"lam": 0.5},
        {"lam": 0.25, "b": 3},
        {"delta": 1},
        {"alpha": 2},
        {"n": -1},
        {"n": 1.5},
        {"log_covering": math.inf},
        {"b": -1},
    ],
)
def test_parameters_outside_the_domain_are_refused(change):
    valid = {"n": 9, "log_covering": 1, "alpha": 0, "delta": 0.1, "lam": 0.1, "sigma2": 1, "b": 0}
    with pytest.raises(ValueError, match=f"^{next(iter(change))} must"):
        ball_width(**valid | change, C=1)


def test_excess_loss_is_the_sum_in_lemma_1():
    f, truth, rewards = np.random.default_rng(0).random((3, 50))
    terms = (f - rewards) ** 2 - (truth - rewards) ** 2 - (1 - 2 * 0.2 * 1.5) * (f - truth) ** 2
    assert excess_loss(f, truth, rewards, 0.2, 1.5) == pytest.approx(terms.cumsum())


def test_lemma_1_holds_and_is_nearly_tight():
    rng, lam, delta, runs = np.random.default_rng(0), 0.25, 0.1, 15_000
    lowest = [
        excess_loss(0.7, 0.5, rng.normal(0.5, 1, (100, 3000)), lam, 1).min(axis=1)
        for _ in range(runs // 100)
    ]
    rate = np.mean(np.concatenate(lowest) < math.log(delta) / lam)
    error = ERRORS * math.sqrt(delta * (1 - delta) / runs)
    # 0.094 is delta with Siegmund's correction for overshoot.
    assert 0.094 - error < rate < delta + error
