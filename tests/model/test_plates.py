"""Multilevel structure is found however a model is written, and only where it is there."""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt
import pytest
from pymc.distributions.transforms import CholeskyCovPacked, LogTransform

import ppts
from ppts.model.native import INTERPRETED as PLAIN
from ppts.model.native import GraphFunction
from ppts.model.shared import packed_factor

SHOPS, ITEMS = 7, 4
REGION = np.array([0, 0, 1, 1, 1, 2, 2])
FOUND, TRAPS = {}, {}


def finds(*plates):
    """Register a predictor, with the size and the width of each plate that it has."""

    def register(function):
        FOUND[function.__name__] = function, list(plates)
        return function

    return register


def trap(function):
    TRAPS[function.__name__] = function
    return function


def model_of(build):
    with pm.Model(coords={"shops": range(SHOPS), "items": range(ITEMS)}) as model:
        shop, item, y = (pm.Data(name, np.empty(0, int)) for name in ("shop", "item", "y"))
        predictor = build(shop, item, pm.Data("x", np.empty(0)))
        if callable(predictor):
            predictor(y)
        else:
            pm.Bernoulli("click", logit_p=predictor, observed=y)
    context = {"shop": None, "x": None}
    return ppts.Agent(model, {"item": range(ITEMS)}, context=context, sampler="pymc").model


def offsets(name="z", shape=SHOPS):
    return pm.Normal(name, shape=shape)


def hyper(name=""):
    return pm.Normal(f"mean{name}"), pm.HalfNormal(f"spread{name}")


def cholesky():
    return pm.LKJCholeskyCov("cov", n=2, eta=2, sd_dist=pm.Exponential.dist(1))[0]


@finds((SHOPS, 1))
def centred(shop, item, x):
    return pm.Normal("effect", *hyper(), dims="shops")[shop]


@finds((SHOPS, 1))
def non_centred_then_indexed(shop, item, x):
    mean, spread = hyper()
    return pm.Deterministic("effect", mean + spread * offsets())[shop]


@finds((SHOPS, 1))
def indexed_twice_alike(shop, item, x):
    z = offsets()
    return pm.Uniform("spread", 0, 3) * z[shop] + pm.Normal("slope") * x + x * z[shop]


@finds((SHOPS, 1))
def covariates_of_levels(shop, item, x):
    mean = np.linspace(-1, 1, 2 * SHOPS).reshape(SHOPS, 2) @ pm.Normal("gamma", shape=2)
    return pm.Normal("effect", mean, pt.exp(pm.Normal("log_spread")))[shop]


@finds((ITEMS, 1), (SHOPS, 1))
def crossed(shop, item, x):
    items = pm.Normal("by_item", *hyper("_item"), shape=ITEMS)
    return items[item] + (pm.HalfCauchy("spread", 1) * offsets())[shop]


@finds((3, 1), (SHOPS, 1))
def nested(shop, item, x):
    regions = pm.Normal("region", *hyper(), shape=3)
    return pm.Normal("effect", regions[REGION], pm.Exponential("within", 1))[shop]


@finds((SHOPS * ITEMS, 1))
def two_indices(shop, item, x):
    by_item = np.linspace(0.5, 1, ITEMS) * pm.HalfNormal("spread")
    return pm.Normal("effect", pm.Normal("mean"), by_item, shape=(SHOPS, ITEMS))[shop, item]


@finds((SHOPS, 2))
def correlated_and_centred(shop, item, x):
    effect = pm.MvNormal("effect", pm.Normal("mean", shape=2), chol=cholesky(), shape=(SHOPS, 2))
    return effect[shop, 0] + effect[shop, 1] * x


@finds((SHOPS, 2))
def correlated_by_a_product(shop, item, x):
    effect = pt.dot(cholesky(), offsets(shape=(2, SHOPS))).T
    return pm.Normal("mean") + effect[:, 0][shop] + effect[shop][:, 1] * x


@finds((SHOPS, 2))
def a_covariance_given_whole(shop, item, x):
    covariance = pm.HalfNormal("spread") * np.array([[1, 0.5], [0.5, 2]])
    effect = pm.MvNormal("effect", np.zeros(2), covariance, shape=(SHOPS, 2))
    return (effect[shop] * pt.stack([x**0, x], axis=1)).sum(axis=1)


@finds((SHOPS, 2))
def two_variables_stacked(shop, item, x):
    both = pt.stack([pm.Normal(name, *hyper(name), shape=SHOPS) for name in "ab"], axis=1)
    return both[shop, 0] + both[shop, 1] * x


@finds((ITEMS, 3))
def separate_blocks(shop, item, x):
    return (offsets(shape=(ITEMS, 3))[item] * pt.stack([x**0, x, x**2], axis=1)).sum(axis=1)


@finds((SHOPS, 3))
def a_curve_for_each_level(shop, item, x):
    knots = (pm.HalfNormal("spread") * offsets(shape=(SHOPS, 3))).cumsum(axis=1)
    return (knots[shop] * pt.exp(-((x[:, None] - np.arange(3)) ** 2))).sum(axis=1)


@finds((SHOPS, 1))
def a_small_zero_sum_beside(shop, item, x):
    return pm.ZeroSumNormal("by_item", shape=ITEMS)[item] + offsets()[shop]


@finds((SHOPS, 1))
def log_normal_rates(shop, item, x):
    rate = pm.LogNormal("rate", *hyper(), shape=SHOPS)
    return lambda y: pm.Poisson("orders", rate[shop] * (1 + x**2), observed=y)


@finds((SHOPS, 1))
def overdispersed_counts(shop, item, x):
    mean = pt.exp(pm.Normal("effect", *hyper(), shape=SHOPS)[shop])
    return lambda y: pm.NegativeBinomial("orders", mean, pm.Gamma("alpha", 4, 1), observed=y)


@finds((SHOPS, 1))
def named_dimensions(shop, item, x):
    effect = pmd.Normal("mean") + pmd.HalfNormal("spread") * pmd.Normal("z", dims="shops")
    return effect.isel(shops=pmd.as_xtensor(shop, dims=["row"])).values


@trap
def home_and_away(shop, item, x):
    z = offsets()
    return z[shop] - z[item]


@trap
def less_the_mean(shop, item, x):
    z = offsets()
    return (z - z.mean())[shop]


@trap
def less_the_first(shop, item, x):
    z = offsets()
    return z[shop] - z[0]


@trap
def summed_along_the_levels(shop, item, x):
    return offsets().cumsum()[shop]


@trap
def differences_of_neighbours(shop, item, x):
    z = offsets(shape=SHOPS + 1)
    return (z[1:] - z[:-1])[shop]


@trap
def mixed_by_a_matrix(shop, item, x):
    return (np.tri(SHOPS) @ offsets())[shop]


@trap
def correlated_across_levels(shop, item, x):
    return pm.MvNormal("effect", np.zeros(SHOPS), np.eye(SHOPS) + 1)[shop]


@trap
def a_matrix_and_its_transpose(shop, item, x):
    z = offsets(shape=(SHOPS, SHOPS))
    return (z + z.T)[shop, item]


@trap
def tied_by_a_potential(shop, item, x):
    z = offsets()
    pm.Potential("sum", -(z.sum() ** 2))
    return z[shop]


@trap
def ordered(shop, item, x):
    order = pm.distributions.transforms.ordered
    return pm.Normal("z", shape=SHOPS, transform=order, initval=np.arange(SHOPS))[shop]


@trap
def read_by_another_prior(shop, item, x):
    z = offsets()
    return z[shop] + pm.StudentT("slope", 4, mu=z.sum()) * x


@trap
def a_product_of_levels(shop, item, x):
    return offsets()[shop] * offsets("w", ITEMS)[item]


@trap
def a_squared_level(shop, item, x):
    return offsets()[shop] ** 2


@trap
def a_spread_of_either_sign(shop, item, x):
    return pm.Normal("spread") * offsets()[shop]


@trap
def a_frequency(shop, item, x):
    return offsets()[shop] + pt.sin(pm.HalfNormal("frequency") * x)


@trap
def a_shared_mixture(shop, item, x):
    return offsets()[shop] + pm.NormalMixture("mean", [0.5, 0.5], [-3, 3], 0.1)


@trap
def heavy_tailed_outcomes(shop, item, x):
    return lambda y: pm.StudentT("response", 3, mu=offsets()[shop], observed=y)


@trap
def a_level_sets_the_noise_too(shop, item, x):
    z = offsets()[shop]
    return lambda y: pm.Normal("response", z, pt.exp(z), observed=y)


def interpret(native, *inputs):
    return GraphFunction([*native._variables, *native._columns], native._outputs)(*inputs)


@pytest.mark.parametrize("name", FOUND)
def test_the_structure_gives_the_model_its_own_density(name):
    build, plates = FOUND[name]
    model, rng = model_of(build), np.random.default_rng(0)
    found, rows = model.multilevel, model.rows.blank(30)
    assert [(plate.size, plate.width) for plate in found.plates] == plates
    for column, top in {"shop": SHOPS, "item": ITEMS, "y": 2, "x": 3}.items():
        rows[:, model.columns[column].offset] = rng.integers(top, size=30)
    gaps = []
    assembly, standard = found.assembly, rng.normal(size=model.space.raw_size) / 2
    raws, columns = found.shared.split(standard[assembly.shared_cells]), model.rows.unpack(rows)
    for _ in range(3):
        blocks = [rng.normal(size=shape) for shape in plates]
        for cells, block in zip(assembly.offset_cells, blocks, strict=True):
            standard[cells] = block
        inputs = model.space.split_raw(standard)
        point = np.concatenate(interpret(assembly.whole, *inputs), axis=None)
        predictors, *rest = interpret(found.linear, *raws, *columns, rows[:, -1])
        for block, design, levels in zip(blocks, rest, rest[len(plates) :], strict=False):
            predictors = predictors + (design * block[levels.astype(int)]).sum(axis=1)
        logps = interpret(found.likelihood, *raws, *rows.T[found.columns], predictors)[0]
        np.testing.assert_allclose(logps, model.interpret(model.graph.terms[0].logp, point, rows))
        part = np.concatenate(interpret(assembly.part, *inputs, *columns, rows[:, -1]), axis=None)
        cells = np.r_[assembly.outer_cells, assembly.level_cells[rest[-1].astype(int)].ravel()]
        np.testing.assert_allclose(part, point[cells])
        # With the shared variables fixed, the prior is that of standard offsets up to a constant.
        raw = [
            free.transform.forward(pt.as_tensor(value), *free.rv.owner.inputs).eval(mode=PLAIN)
            if isinstance(free.transform, CholeskyCovPacked | LogTransform)
            else given
            if free.name in found.shared.names
            else value
            for free, value, given in zip(
                model.space.free, model.space.split(point), inputs, strict=True
            )
        ]
        log_prior, same = model.space.inspect(np.concatenate(raw, axis=None))
        np.testing.assert_allclose(same, point)
        gaps.append(log_prior + sum((block**2).sum() for block in blocks) / 2)
    np.testing.assert_allclose(gaps, gaps[0])


@pytest.mark.parametrize("count", [2, 4])
def test_a_cholesky_factor_keeps_its_density_in_other_coordinates(count):
    size, given = count * (count + 1) // 2, pt.dvector()
    chart = GraphFunction([given], packed_factor(pt.specify_shape(given, (size,))))
    place, diagonal = (
        np.random.default_rng(0).normal(size=size),
        np.arange(count + 1).cumsum()[1:] - 1,
    )
    raw, log_jacobian = chart(place)
    steps = [chart(place + step)[0] - chart(place - step)[0] for step in 1e-6 * np.eye(size)]
    assert log_jacobian == pytest.approx(np.linalg.slogdet(np.array(steps) / 2e-6)[1], abs=1e-6)
    raw[diagonal] = np.exp(raw[diagonal])
    deviations = [np.linalg.norm(row) for row in np.split(raw, diagonal[:-1] + 1)]
    np.testing.assert_allclose(deviations, np.exp(place[diagonal]))


@pytest.mark.parametrize("other", [lambda z, item: z.mean(), lambda z, item: z[item]])
def test_a_reward_that_reads_other_levels_gets_whole_points(other):
    def build(shop, item, x):
        z = offsets()
        pm.Deterministic("reward", z[shop] * x - other(z, item) * item)
        return z[shop]

    assert model_of(build).multilevel.assembly.part is None


def test_too_many_parameters_are_refused_before_any_is_made():
    with pytest.raises(ValueError, match="100,000,000,000 free parameters; the limit is 1,000,000"):
        model_of(lambda shop, item, x: offsets(shape=(10**6, 10**5))[shop, item])


def test_a_large_model_without_structure_is_refused_by_mcmc():
    with pm.Model() as model:
        arm, y = pm.Data("arm", np.empty(0, int)), pm.Data("y", np.empty(0, int))
        pm.Bernoulli("click", logit_p=offsets(shape=20_001).cumsum()[arm], observed=y)
    with pytest.raises(ValueError, match="20,001 free parameters and no proven multilevel"):
        ppts.Agent(model, {"arm": range(3)})


@pytest.mark.parametrize("name", TRAPS)
def test_what_only_looks_multilevel_is_left_to_the_general_sampler(name):
    assert model_of(TRAPS[name]).multilevel is None
