"""Separate blocks are found however a model is written, and only where nothing ties them."""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt
import pytest

import ppts
from ppts.model.native import GraphFunction
from ppts.model.reader import sizes

ARMS, SITES, FEATURES = 3, 2, 3
FOUND, TRAPS = {}, {}


def finds(count, width):
    """Register a model, with the number of its blocks and of the coordinates in each."""

    def register(function):
        FOUND[function.__name__] = function, (count, width)
        return function

    return register


def trap(function):
    TRAPS[function.__name__] = function
    return function


def model_of(build):
    """Compile a model from a function that gives a mean, or else observes the outcome itself."""
    with pm.Model(coords={"arms": range(ARMS)}) as model:
        arm, site = (pm.Data(name, np.empty(0, int)) for name in ("arm", "site"))
        x, y = pm.Data("x", np.empty((0, FEATURES))), pm.Data("y", np.empty(0))
        if callable(mean := build(arm, site, x)):
            mean(y)
        else:
            pm.Normal("response", mean, observed=y)
    context = {"site": None, "x": None}
    return ppts.Agent(model, {"arm": range(ARMS)}, context=context, sampler="pymc").model


def normal(name="theta", shape=ARMS):
    return pm.Normal(name, shape=shape)


@finds(ARMS, FEATURES + 1)
def own_regressions(arm, site, x):
    slopes = pm.Laplace("slopes", np.arange(ARMS)[:, None], 1, shape=(ARMS, FEATURES))
    return normal()[arm] + (slopes[arm] * x).sum(axis=-1)


@finds(ARMS, FEATURES)
def arms_last(arm, site, x):
    return (normal(shape=(FEATURES, ARMS))[:, arm].T * x).sum(axis=1)


@finds(ARMS, FEATURES)
def correlated_slopes(arm, site, x):
    slopes = pm.MvNormal("w", np.zeros(FEATURES), 1 + np.eye(FEATURES), shape=(ARMS, FEATURES))
    return pt.vecdot(slopes[arm], x)


@finds(ARMS, 2)
def own_noise(arm, site, x):
    noise = pm.HalfNormal("noise", [1, 2, 3])
    theta = pm.Normal("theta", 0, 2 * noise)
    return lambda y: pm.StudentT("response", 4, mu=theta[arm], sigma=noise[arm], observed=y)


@finds(ARMS, 1)
def mixture(arm, site, x):
    return pm.NormalMixture("theta", w=[0.9, 0.1], mu=[0, 3], sigma=[0.3, 0.5], shape=ARMS)[arm]


@finds(ARMS, 2)
def indicator_in_the_prior(arm, site, x):
    on = pm.Bernoulli("on", [0.1, 0.2, 0.7])
    return pm.Normal("theta", 3 * on, 0.1 + on)[arm]


@finds(ARMS, 2 * FEATURES)
def spike_and_slab(arm, site, x):
    on = pm.Bernoulli("on", 0.3, shape=(ARMS, FEATURES))
    return ((on * normal(shape=(ARMS, FEATURES)))[arm] * x).sum(axis=-1)


@finds(ARMS, 2)
def classes(arm, site, x):
    kind, means = pm.Categorical("kind", [0.2, 0.3, 0.5], shape=ARMS), pt.constant([-1.0, 0, 4])
    return pm.Normal("theta", means[kind])[arm] * means[kind[arm]]


@finds(ARMS, 2)
def a_shape_that_may_be_invalid(arm, site, x):
    return pm.Beta("theta", pm.Normal("shape", 2, shape=ARMS), 1)[arm]


@finds(ARMS, 2)
def bounds_of_their_own(arm, site, x):
    return pm.Uniform("theta", 0, pm.Gamma("top", 2, 1, shape=ARMS))[arm]


@finds(ARMS, FEATURES - 1)
def shares(arm, site, x):
    return (pm.Dirichlet("shares", np.ones(FEATURES), shape=(ARMS, FEATURES))[arm] * x).sum(-1)


@finds(SITES * ARMS, 1)
def two_indices(arm, site, x):
    return pm.Normal("theta", np.arange(SITES * ARMS).reshape(SITES, ARMS))[site, arm]


@finds(ARMS, 2)
def two_outcomes(arm, site, x):
    theta, rate = normal(), pm.Gamma("rate", 2, 1, shape=ARMS)

    def observe(y):
        pm.Normal("reward", theta[arm], observed=y)
        pm.Exponential("wait", rate[arm] + theta[arm] ** 2, observed=pm.Data("z", np.empty(0)))

    return observe


@finds(ARMS, 2)
def named_dims(arm, site, x):
    theta = pmd.Normal("theta", 0, pmd.HalfNormal("scale", dims="arms"), dims="arms")
    return theta.values[arm]


@trap
def shared_noise(arm, site, x):
    return lambda y: pm.Normal("response", normal()[arm], pm.HalfNormal("noise"), observed=y)


@trap
def shared_scale(arm, site, x):
    return pm.Normal("theta", 0, pm.HalfNormal("scale"), shape=ARMS)[arm]


@trap
def shared_slopes_as_many_as_arms(arm, site, x):
    return normal()[arm] + x @ normal("slopes", FEATURES)


@trap
def scales_by_feature_as_many_as_arms(arm, site, x):
    slopes = pm.Normal("slopes", 0, pm.HalfNormal("scale", shape=FEATURES), shape=(ARMS, FEATURES))
    return (slopes[arm] * x).sum(axis=-1)


@trap
def correlated_arms(arm, site, x):
    return pm.MvNormal("theta", np.zeros(ARMS), 1 + np.eye(ARMS))[arm]


@trap
def zero_sum(arm, site, x):
    return pm.ZeroSumNormal("theta", shape=ARMS)[arm]


@trap
def ordered(arm, site, x):
    order = pm.distributions.transforms.ordered
    return pm.Normal("theta", shape=ARMS, transform=order, initval=np.arange(ARMS))[arm]


@trap
def potential(arm, site, x):
    pm.Potential("tie", -((theta := normal()).sum() ** 2))
    return theta[arm]


@trap
def centred_on_the_mean(arm, site, x):
    return ((theta := normal()) - theta.mean())[arm]


@trap
def against_a_control(arm, site, x):
    return (theta := normal())[arm] - theta[0]


@trap
def a_neighbour_in_the_likelihood(arm, site, x):
    return (theta := normal())[arm] + theta[arm - 1]


@trap
def a_neighbour_in_the_prior(arm, site, x):
    return pm.Normal("theta", normal("mean")[np.array([1, 2, 0])])[arm]


@trap
def reversed_parents(arm, site, x):
    return pm.Normal("theta", normal("mean")[::-1])[arm]


@trap
def running_sum(arm, site, x):
    return normal().cumsum()[arm]


@trap
def crossed(arm, site, x):
    return normal()[arm] + normal("other")[site]


@trap
def row_and_column(arm, site, x):
    theta = normal(shape=(ARMS, ARMS))
    return ((theta[arm] + theta[:, arm].T) * x).sum(axis=-1)


@trap
def an_index_that_is_learned(arm, site, x):
    return normal()[pm.Categorical("kind", np.ones(ARMS) / ARMS, shape=ARMS)[arm]]


def random_rows(model, count, rng):
    rows = model.rows.blank(count)
    for name, column in model.columns.items():
        cells, levels = rows[:, column.cells], {"arm": ARMS, "site": SITES}.get(name)
        cells[:] = rng.integers(levels, size=cells.shape) if levels else rng.random(cells.shape)
    rows[:, model.rows.flags] = rng.random(rows[:, model.rows.flags].shape) < 0.7
    rows[:, -1] = rng.random(count)
    return rows


def interpreted(native, point, rows, model):
    """Evaluate what would be compiled, which takes seconds for each model."""
    variables, ends = native._variables, np.cumsum(sizes(native._variables))
    values = [part.reshape(v.type.shape) for part, v in zip(np.split(point, ends), variables)]  # noqa: B905
    columns = [*model.rows.unpack(rows), *rows[:, model.rows.flags.start :].T]
    function = GraphFunction([*variables, *native._columns], native._outputs)
    return np.concatenate(function(*values, *columns[: len(native._columns)]), axis=None)


@pytest.mark.parametrize("name", FOUND)
def test_the_blocks_densities_add_up_to_the_models(name):
    (build, shape), rng = FOUND[name], np.random.default_rng(0)
    blocks = (model := model_of(build)).blocks
    assert blocks.cells.shape == shape
    assert sorted(blocks.cells.ravel()) == list(range(model.space.raw_size))
    raw, rows = model.space.forward(rng)[1], random_rows(model, 40, rng)
    levels = interpreted(blocks._levels, np.empty(0), rows, model)
    for density in "log_prior", "log_likelihood":
        whole = interpreted(getattr(model, density), raw, rows, model)
        joined = np.zeros_like(whole)
        for level, cells in enumerate(blocks.cells):
            position = np.append(raw[cells], level)
            own = interpreted(getattr(blocks, density), position, rows[levels == level], model)
            joined[np.append(0, 1 + cells[: blocks.continuous])] += own
        assert np.isfinite(whole).all()
        np.testing.assert_allclose(joined, whole, atol=1e-9)


def test_an_invalid_parameter_gives_a_block_zero_density():
    model = model_of(a_shape_that_may_be_invalid)
    logps = [
        interpreted(model.blocks.log_prior, np.array([shape, 0, 1]), model.rows.blank(0), model)[0]
        for shape in (-0.5, 2.0)
    ]
    assert logps == [-np.inf, pytest.approx(np.log(0.25 / np.sqrt(2 * np.pi)))]


@pytest.mark.parametrize("name", TRAPS)
def test_a_model_that_only_looks_separable_has_no_blocks(name):
    assert model_of(TRAPS[name]).blocks is None
