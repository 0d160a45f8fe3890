import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from ppts.theory import Bernoulli, Exponential, Gamma, Gaussian, Laplace, Poisson, StudentT
from tests.chance import shares_agree


@pytest.mark.parametrize(
    ("noise", "C", "sigma2", "b"),
    [
        (Gaussian(0.5), 1, 0.25, 0),
        (Bernoulli(), 1, 0.25, 0),
        (Poisson(), 2, 2.8731273, 1),
        (Exponential(), 1, 1.5451774, 2),
        (Gamma(3), 2, 2.0602366, 4 / 3),
        (Laplace(1), 1, 2.3014566, 2),
    ],
)
def test_reference_parameters(noise, C, sigma2, b):
    assert noise.sub_exponential(C) == pytest.approx((sigma2, b), rel=1e-7)


@settings(derandomize=True, deadline=None)
@given(C=st.floats(0.1, 20), size=st.floats(0.1, 10), r=st.floats(0.05, 0.95))
def test_parameters_dominate_the_exact_log_mgf_and_touch_it(C, size, r):
    cases = [
        (Gaussian(size), C, lambda m, t: (size * t) ** 2 / 2 + 0 * m),
        (Bernoulli(), 1, lambda m, t: np.log1p(m * np.expm1(t)) - m * t),
        (Poisson(b=size), C, lambda m, t: m * (np.expm1(t) - t)),
        (Exponential(r=r), C, lambda m, t: -np.log1p(-m * t) - m * t),
        (Gamma(size, r=r), C, lambda m, t: -size * np.log1p(-m * t / size) - m * t),
        (Laplace(size, r=r), C, lambda m, t: -np.log1p(-((size * t) ** 2)) + 0 * m),
    ]
    for noise, top, log_mgf in cases:
        sigma2, b = noise.sub_exponential(top)
        t = np.linspace(-1, 1, 200) * (1 / b if b else 10)
        ratio = log_mgf(np.linspace(0, top, 21)[:, None], t) / (sigma2 * t**2 / 2)
        assert 0.999 < ratio.max() < 1 + 1e-9, noise


@pytest.mark.parametrize(
    ("noise", "law"),
    [
        (Gaussian(2), stats.norm(0.7, 2)),
        (Bernoulli(), stats.bernoulli(0.7)),
        (Poisson(), stats.poisson(0.7)),
        (Exponential(), stats.expon(scale=0.7)),
        (Gamma(3), stats.gamma(3, scale=0.7 / 3)),
        (Laplace(2), stats.laplace(0.7, 2)),
        (StudentT(3, 2), stats.t(3, 0.7, 2)),
    ],
)
def test_draws_follow_the_law_with_that_mean(noise, law):
    rng, n = np.random.default_rng(0), 30_000
    draws = np.array([noise.draw(rng, 0.7) for _ in range(n)])
    points = law.ppf([0.05, 0.25, 0.5, 0.75, 0.95])
    below = law.cdf(points)
    assert law.mean() == pytest.approx(0.7)
    assert shares_agree((draws[:, None] <= points).mean(axis=0), below, n)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: StudentT(5, 1).sub_exponential(1), "no moment generating function"),
        (lambda: StudentT(1, 1), "no mean"),
        (lambda: Gaussian(-1), "sigma must"),
        (lambda: Gaussian(float("nan")), "sigma must"),
        (lambda: Gamma(2, r=1), "r must"),
        (lambda: Poisson(b=1e-9), "b must"),
        (lambda: Bernoulli().sub_exponential(2), "at most 1"),
        (lambda: Bernoulli().draw(np.random.default_rng(0), 1.2), "got 1.2"),
        (lambda: Poisson().draw(np.random.default_rng(0), -1), "got -1"),
        (lambda: Exponential().draw(np.random.default_rng(0), -1), "got -1"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
