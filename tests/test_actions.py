import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ppts import Budget, Interval
from ppts.actions import ActionSet

quick = settings(derandomize=True, deadline=None, max_examples=40)


@quick
@given(st.floats(-1e3, 1e3), st.floats(1e-3, 1e3), st.floats(-0.2, 1.2), st.sampled_from([1, 2]))
def test_an_interval_is_maximised_to_numerical_precision(low, width, share, power):
    peak = low + share * width
    actions = ActionSet({"x": Interval(low, low + width)})
    action, _ = actions.maximum(lambda action: -(abs(action["x"] - peak) ** power))
    assert low <= action["x"] <= low + width
    assert action["x"] == pytest.approx(np.clip(peak, low, low + width), abs=1e-7 * width)


def test_a_narrow_peak_between_grid_points_beats_a_lower_one_on_the_grid():
    def reward(action):
        x = action["x"]
        return max(1 - (x - 0.25) ** 2, 1.001 - 3000 * (x - 200.5 / 256) ** 2)

    assert ActionSet({"x": Interval(0, 1)}).maximum(reward)[1] == pytest.approx(1.001, abs=1e-9)


@quick
@given(st.lists(st.floats(0.2, 3), min_size=2, max_size=5))
def test_a_budget_is_split_at_its_optimum(gains):
    names = tuple("abcde"[: len(gains)])
    action, _ = ActionSet({names: Budget(10)}).maximum(lambda a: np.sqrt(list(a.values())) @ gains)
    assert sum(action.values()) == pytest.approx(10, abs=1e-8)
    best = 10 * np.square(gains) / np.square(gains).sum()
    np.testing.assert_allclose(list(action.values()), best, atol=1e-3)


def test_intervals_and_labels_are_searched_together_along_a_ridge():
    actions = ActionSet({"x": Interval(0, 3), "kind": ["a", "b"], "y": Interval(-1, 1)})
    action, _ = actions.maximum(
        lambda a: (a["kind"] == "b") - 100 * (a["x"] - 1 - a["y"]) ** 2 - (a["y"] - 0.3) ** 2
    )
    assert action == {"kind": "b", "x": pytest.approx(1.3), "y": pytest.approx(0.3)}


def test_an_error_in_the_function_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        ActionSet({"x": Interval(0, 1)}).maximum(lambda action: 1 / action["x"])


def test_columns_multiply_and_frames_list_whole_actions():
    product = ActionSet({"a": [1, 2], "b": ["x", "y", "z"]})
    assert (product.size, product.action(4)) == (6, {"a": 2, "b": "y"})
    frame = ActionSet(pd.DataFrame({"a": [1, 2], "b": pd.Categorical([7, 5])}))
    assert (frame.size, frame.action(1), set(frame.labelled)) == (2, {"a": 2, "b": 5}, {"b"})


@pytest.mark.parametrize(
    "make",
    [
        lambda: Interval(1, 1),
        lambda: Interval(0, np.inf),
        lambda: Budget(0),
        lambda: ActionSet({"a": Budget(1)}),
        lambda: ActionSet({"a": range(10**12)}),
        lambda: ActionSet({"a": range(10**4), "b": range(10**4)}),
    ],
)
def test_bad_action_sets_are_refused(make):
    with pytest.raises(ValueError, match=r"Interval|Budget|choices"):
        make()
