"""No index that a parameter decides is read out of bounds, and no failure loses its cause."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.ops import wrap_py

import ppts
from ppts.model.dependence import reads
from ppts.model.graphs import placeholder
from ppts.model.native import Native

pytestmark = pytest.mark.filterwarnings("ignore:Numba will use object mode")


def dosed(pick, doses=(0, 1)):
    with pm.Model() as model:
        dose, y = pm.Data("dose", np.empty(0, int)), pm.Data("y", np.empty(0))
        pm.Normal("response", pick(pm.Normal("level", shape=4), dose), 1, observed=y)
    return ppts.Agent(model, {"dose": list(doses)}, sampler="pymc", seed=0)


def scanned(level, index):
    return pytensor.map(lambda i, level: level[i], index, level, return_updates=False)


def above(dose):
    return dose > pm.Uniform("threshold", 0, 2)


# Each takes doses up to 2, and for some parameters not 3.
PICKS = {
    "threshold": lambda level, dose: level[dose + above(dose)],
    "seldom": lambda level, dose: level[dose + (pm.Normal("z") > 1.8)],
    "two latents": lambda level, dose: level[
        dose + pm.Bernoulli("a", 0.5) * (1 - pm.Bernoulli("b", 0.5))
    ],
    "searchsorted": lambda level, dose: level[
        pt.searchsorted(np.arange(4) + pm.Uniform("shift", -0.5, 0.5), dose)
    ],
    "slice": lambda level, dose: level[pm.Bernoulli("skip", 0.5) :][dose],
    "scan": lambda level, dose: scanned(level, dose + above(dose)),
}


@pytest.mark.parametrize("name", PICKS)
def test_a_row_that_some_parameters_would_index_out_of_range_is_refused(name):
    agent = dosed(PICKS[name], [0, 1, 2])
    with pytest.raises(ValueError, match=r"Row 1: From dose=3 and .*which the prior allows") as got:
        agent.observe({"dose": [2, 3, 0], "y": [0.0] * 3})
    assert got.value.column == "dose"
    with pytest.raises(ValueError, match="dose=40"):
        agent.ask(actions={"dose": [40]})
    assert agent.history.empty


def test_an_index_of_parameters_alone_is_checked_when_the_agent_is_made():
    with pytest.raises(ValueError, match=r"k=4.*must be from -4 to 3"):
        dosed(lambda level, dose: dose * level[pm.DiscreteUniform("k", 0, 4)])
    with pytest.raises(ValueError, match=r"prior indexes out of range.*\['k'\]"):
        dosed(lambda level, dose: dose * pm.Normal("x", level[pm.DiscreteUniform("k", 0, 4)]))


@pytest.mark.parametrize("pick", [lambda level, index: level[index], scanned])
def test_compiled_code_fails_where_no_check_had_looked(pick):
    level, shift = placeholder("level", (4,)), placeholder("shift", ())
    function = Native([level, shift], {}, [pick(level, (np.arange(2) + shift).astype(int))])
    points = np.array([[5, 6, 7, 8, shift] for shift in (2.0, 3.0, -5.0, 1e9)])
    np.testing.assert_array_equal(function(points, 2), [[7, 8], *[[np.nan] * 2] * 3])


def test_a_shape_reads_only_the_values_that_decide_it():
    w, x = placeholder("w", (3,)), placeholder("x", (None,))
    count = w[0].astype(int)
    for shaped in (w[w > 0], x[:count], pt.arange(w[0]), pt.unique(w), pt.repeat(x, count)):
        assert w in reads(shaped.size)
        assert w in reads(pt.ones_like(pt.exp(shaped)))
    for shaped in (w[x.astype(int)], x * w[0], x[:, None] @ w[None], x[x > 0].set(w[0])):
        assert w not in reads(shaped.size, pt.ones_like(shaped))


def test_the_count_of_a_mask_is_not_proven_conjugate():
    assert dosed(lambda level, dose: level[dose] * level[level > 0].size).model.closed_form is None
    count = dosed(lambda level, dose: level[dose] + pt.ones_like(level[level > 0]).sum())
    assert count.model.closed_form is None
    assert dosed(lambda level, dose: level[dose] * level[1:].size).model.closed_form


def far(step):
    return step * (pm.Normal("z") > 6)


@pytest.mark.parametrize(
    ("pick", "rewards"),
    [
        (lambda level, dose: level[dose + far(2)], [7, 8, -np.inf]),
        (lambda level, dose: level[dose + far(-1)], [-np.inf, 5, 6]),
        pytest.param(
            *(lambda level, dose: scanned(level, dose + far(2)), [7, 8, -np.inf]),
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_rare_draw_forbids_just_the_actions_that_it_indexes_out_of_range(pick, rewards):
    model = dosed(pick, [0, 1, 2]).model
    rows = np.array([[dose, 0.0, 1] for dose in range(3)])
    usual, rare = points = np.array([[5, 6, 7, 8, z] for z in (0.0, 7.0)])
    table = model.rows.table(rows)
    np.testing.assert_array_equal(model.reward(points, 3, table), [[5, 6, 7], rewards])
    densities = [model.row_log_likelihood(rare[None], 1, row).item() for row in rows]
    np.testing.assert_array_equal(np.isfinite(densities), np.isfinite(rewards))
    assert [model.rows.ranges.breaks(each, rows, set()) for each in (usual, rare)] == [False, True]


@pytest.mark.slow
def test_an_agent_goes_on_where_its_rows_lead_to_such_draws():
    with pm.Model() as model:
        x, y = pm.Data("x", np.empty(0)), pm.Data("y", np.empty(0))
        z = pm.Normal("z")
        gain = pt.constant([0.0, 1.0, 2.0])[pt.floor(x).astype(int) + (z > 6)]
        pm.Normal("response", z + gain, 0.1, observed=y)
    agent = ppts.Agent(model, {"x": [0.0, 1.0, 2.0]}, seed=0)
    agent.observe({"x": [0.0] * 10, "y": [10.0] * 10})
    assert agent.ask().action == agent.recommend() == {"x": 1.0}
    assert agent.probability_best().tolist() == [0, 1, 0]
    assert 1 <= agent.ask(actions={"x": ppts.Interval(0, 2.5)}).action["x"] < 2


@wrap_py([pt.dvector], [pt.dvector])
def looked_up(x):
    if (x > 5).any():
        raise KeyError("no such product")
    return 2 * x


def test_what_the_users_code_raises_is_reported_with_its_row():
    agent = dosed(lambda level, dose: level[0] * looked_up(dose.astype(float)))
    message = "Row 2: From dose=7 the model fails with KeyError: no such product"
    with pytest.raises(ValueError, match=message) as got:
        agent.observe({"dose": [0, 1, 7], "y": [0.0] * 3})
    assert isinstance(got.value.__cause__, KeyError)
    with pytest.raises(ValueError, match="no such product"):
        dosed(lambda level, dose: level[0] * looked_up(dose.astype(float)), [8, 9])


def test_an_exception_in_compiled_code_does_not_linger():
    x = placeholder("x", (1,))
    function = Native([x], {}, [looked_up(x).sum()])
    np.testing.assert_array_equal(function(np.array([[7.0], [1.0]]), 1), [[np.nan], [2]])


def test_an_interrupt_in_compiled_code_is_not_lost():
    @wrap_py([pt.dvector], [pt.dvector])
    def interrupted(x):
        raise KeyboardInterrupt

    x = placeholder("x", (1,))
    with pytest.raises(KeyboardInterrupt):
        np.isnan(Native([x], {}, [interrupted(x)])(np.ones((1, 1)), 1)).tolist()
