import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from ppts.priors import forward, spline
from tests.chance import EACH_COMPARISON, ERRORS
from tests.priors.curves import UNIT, Curve

X = np.linspace(0, 1, 401)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    smoothness=st.integers(0, 4),
    start=st.sampled_from([0.0, -3.0, 20.0]),
    width=st.sampled_from([0.1, 1.0, 5000.0]),
    height=st.sampled_from([1e-6, 1.0, 1e6]),
    steepness=st.sampled_from([None, 0.1, 30.0, 1e4]),
    ends=st.sampled_from([(None, None), (0, None), (None, 1), (-1, 2)]),
    monotone=st.sampled_from([None, "increasing", "decreasing"]),
    curvature=st.sampled_from([None, "concave", "convex"]),
    knots=st.sampled_from([1, 2, 7, 24]),
)
def test_any_mix_of_constraints_holds_in_any_units(
    smoothness, start, width, height, steepness, ends, monotone, curvature, knots
):
    curve = Curve(
        domain=(start, start + width),
        smoothness=smoothness,
        lipschitz=[steepness and steepness * height / width**k for k in range(1, smoothness + 2)],
        bounds=tuple(end and end * height for end in ends),
        sigma=height,
        monotone=monotone,
        curvature=curvature,
        knots=knots,
    )
    raw = curve.forward(40)
    curve.assert_constrained(raw)
    assert curve.splines(raw)(start).std() > 0.05 * height


@pytest.mark.parametrize("smoothness, lipschitz", [(0, 1), (0, 8), (1, 60), (2, 10), (3, 500)])
def test_draws_fill_the_class_however_many_knots(smoothness, lipschitz):
    spreads = []
    for knots, count in [(24, 3000), (200, 400)]:
        curve = Curve(smoothness=smoothness, lipschitz=lipschitz, knots=knots)
        raw = curve.forward(count)
        curve.assert_constrained(raw)
        curves = curve.splines(raw)
        low, high = np.quantile(curves(X), [0.02, 0.98])
        assert low < 0.12 and high > 0.88
        assert np.median(np.abs(curves(X, smoothness + 1)).max(axis=0)) > lipschitz / 4
        spreads.append(curves(X).std(axis=0).mean())
    assert spreads[1] == pytest.approx(spreads[0], rel=0.15)


def test_concave_draws_peak_all_over_the_domain():
    curve = Curve(curvature="concave")
    peaks = X[curve.splines(curve.forward(2000))(X).argmax(axis=0)]
    assert np.histogram(peaks, 5, (0, 1))[0].min() > 0.05 * len(peaks)


def test_without_bounds_mu_and_sigma_are_the_level_and_spread():
    curve = Curve(bounds=None, mu=100, sigma=10)
    values = curve.splines(curve.forward(4000))(0.3)
    assert np.median(values) == pytest.approx(100, abs=ERRORS * 10 * np.sqrt(np.pi / 2 / 4000))
    assert stats.iqr(values, scale="normal") == pytest.approx(10, rel=0.2)


def same_law(curve, ours, oracle):
    def summaries(raw):
        curves = curve.splines(raw)
        return [raw[:, -1], *curves([0, 0.4, 1]), np.abs(curves(X, curve.f.degree)).max(axis=0)]

    tests = [stats.ks_2samp(a, b) for a, b in zip(summaries(ours), summaries(oracle), strict=True)]
    return min(test.pvalue for test in tests) > EACH_COMPARISON / len(tests)


PRIORS = {
    "lognormal": (lambda: pm.LogNormal.dist(-1, 1), lambda r, n: r.lognormal(-1, 1, n)),
    "uniform": (lambda: pm.Uniform.dist(0.2, 0.9), lambda r, n: r.uniform(0.2, 0.9, n)),
    "half-normal": (lambda: pm.HalfNormal.dist(1), lambda r, n: np.abs(r.normal(size=n))),
}


@pytest.mark.parametrize(
    "prior, shape",
    [
        ("lognormal", {"lipschitz": 20}),
        ("uniform", {"monotone": "decreasing", "knots": 12}),
        ("half-normal", {"curvature": "concave", "smoothness": 0, "knots": 6}),
    ],
)
def test_forward_draws_match_rejection_sampling(prior, shape):
    curve = Curve(roughness=PRIORS[prior][0](), **shape)
    oracle, rng = curve.reject(3500, PRIORS[prior][1]), np.random.default_rng(2)
    chained = [forward.run_chain(rng, curve.law.arrays, curve.law.centre) for _ in range(3500)]
    assert same_law(curve, np.array(chained), oracle)
    assert same_law(curve, curve.forward(3500), oracle)
    # Drawing the roughness first, from its prior before the cut, is the fault to catch.
    oracle[:, -1] = np.log(PRIORS[prior][1](rng, 3500) / curve.law.prior.unit)
    assert not same_law(curve, np.array(chained), oracle)


def test_the_density_is_that_of_the_draws():
    curve = Curve(roughness=pm.Gamma.dist(2, 5), lipschitz=60)
    law, raw = curve.law, curve.forward(20)
    logp = pm.logp(curve.model["f_raw"], value := pt.dmatrix())
    logp = pytensor.function([value], logp, mode="FAST_COMPILE")
    ratio = np.exp(raw[:, -1:])
    deviations = np.where(np.arange(law.size - 1) < law.scaled, ratio, 1)
    expected = stats.norm.logpdf(raw[:, :-1], 0, deviations).sum(axis=1)
    expected += stats.gamma.logpdf(ratio[:, 0] * law.prior.unit, 2, scale=0.2) + raw[:, -1]
    assert np.ptp(logp(raw) - expected) < 1e-6
    raw[:, :-1] *= 100
    assert np.isneginf(logp(raw)).all()


def test_the_curve_and_its_derivatives_match_scipy():
    curve = Curve(domain=(-2, 6), smoothness=2, knots=5)
    [raw], weights, x = curve.forward(1), curve.model["f_raw"], pt.dmatrix()
    slope = pytensor.grad(curve.f(x).sum(), x)
    pull = pytensor.grad((curve.f(x) ** 2).sum() / 2, weights)
    outputs = [curve.f(x), slope, pytensor.grad(slope.sum(), x), curve.f(0), pull]
    outputs.append(pytensor.grad(pull[0], weights))
    read = pytensor.function([x, weights], outputs, mode="FAST_COMPILE")
    points = np.array([[-2, -0.4, 0.1], [2.8, 5.9, 6]])

    oracle = curve.splines(raw)
    expected = [oracle(points, order)[..., 0] for order in range(3)] + [oracle(0)[0]]
    design = curve.splines(np.eye(len(raw)))(points.ravel()) - curve.level[0]
    expected += [expected[0].ravel() @ design, design[:, 0] @ design]
    for found, wanted in zip(read(points, raw), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-10)
    assert np.isnan(read(np.array([[6.1, -2.1, np.nan]]), raw)[0]).all()


@pytest.mark.parametrize(
    "bad, message",
    [
        ({"domain": (1, 1)}, "empty"),
        ({"domain": (0, np.inf)}, "finite"),
        ({"domain": 3}, "pair"),
        ({"bounds": (1, 0)}, "no curve"),
        ({"bounds": (0, np.nan)}, "finite"),
        ({"bounds": None}, "sigma"),
        ({"bounds": (0, None)}, "sigma"),
        ({"lipschitz": 0}, "positive"),
        ({"lipschitz": (1, -1)}, "positive"),
        ({"lipschitz": (1, 2, 3)}, "one constant, or 2"),
        ({"smoothness": 1.5}, "integer"),
        ({"smoothness": -1}, "integer"),
        ({"knots": 10**9}, "to 500"),
        ({"monotone": True}, "increasing"),
        ({"curvature": "flat"}, "concave"),
        ({"mu": 2}, "within the bounds"),
        ({"sigma": 0}, "positive"),
        ({"roughness": -1}, "positive"),
        ({"roughness": pm.Uniform.dist(-2, -1)}, "no mass"),
        ({"roughness": pm.Poisson.dist(3)}, "continuous"),
        ({"roughness": pm.HalfNormal.dist(1, shape=2)}, "one continuous"),
    ],
)
def test_bad_arguments_are_refused_and_leave_the_model_empty(bad, message):
    with pm.Model() as model, pytest.raises(ValueError, match=message):
        spline("f", **UNIT | bad)
    assert not model.named_vars


def test_a_named_roughness_is_refused_with_the_mend():
    with pm.Model(), pytest.raises(ValueError, match=r"'scale'.*\.dist"):
        spline("f", **UNIT, roughness=pm.HalfNormal("scale"))


def test_points_outside_the_domain_are_refused():
    with pm.Model():
        f = spline("f", **UNIT)
        for points in (1.5, [0, 1.5], pm.Data("x", [1.5])):
            with pytest.raises(ValueError, match=r"1\.5 lies outside the domain"):
                f(points)
