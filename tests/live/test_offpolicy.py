import numpy as np
import pandas as pd
import pytest
from scipy import stats

from ppts import Decision
from ppts.live import SupportWarning, evaluate, replay
from tests.chance import EACH_COMPARISON, ERRORS, agrees, most, shares_agree

ARMS = {"arm": ["a", "b", "c"]}
RATES = np.array([[0.1, 0.3, 0.6], [0.5, 0.2, 0.1]])  # By segment and arm.
TARGET = np.array([[0.1, 0.1, 0.8], [0.7, 0.3, 0.0]])
VALUE = (RATES * TARGET).sum(axis=1).mean()


def adaptive_log(rng, rows=600, rates=RATES):
    """Batches that favour the arm with the best record so far."""
    batches, clicks = [], np.zeros(3)
    for _ in range(3):
        chances = np.where(np.arange(3) == clicks.argmax(), 0.7, 0.15)
        segment, arm = rng.integers(2, size=rows // 3), rng.choice(3, rows // 3, p=chances)
        click = rng.random(rows // 3) < rates[segment, arm]
        clicks += np.bincount(arm, click, 3)
        batches.append((segment, np.array(ARMS["arm"])[arm], click, chances[arm]))
    columns = map(np.concatenate, zip(*batches, strict=True))
    return pd.DataFrame(dict(zip(["segment", "arm", "click", "propensity"], columns, strict=True)))


def judge(log, policy=lambda context: TARGET[context["segment"]], **options):
    return evaluate(policy, log, reward="click", actions=ARMS, context=["segment"], **options)


@pytest.mark.filterwarnings("ignore::ppts.live.SupportWarning")
@pytest.mark.parametrize("scale", [1, 0.1], ids=["common rewards", "rare rewards"])
def test_every_estimator_is_unbiased_and_covers_the_true_value(scale):
    rng, runs = np.random.default_rng(0), 300
    rows = 600 if scale == 1 else 3000
    tables = [judge(adaptive_log(rng, rows, RATES * scale), level=0.9) for _ in range(runs)]
    for method, table in pd.concat(tables).groupby("method"):
        assert agrees(table["estimate"].to_numpy(), VALUE * scale), method
        covered = ((table["low"] <= VALUE * scale) & (VALUE * scale <= table["high"])).sum()
        assert stats.binomtest(int(covered), runs, 0.9).pvalue > EACH_COMPARISON, method


@pytest.mark.filterwarnings("ignore::ppts.live.SupportWarning")
def test_the_formulas_by_hand():
    log = pd.DataFrame(
        {"arm": list("aabc"), "click": [1, 0, 1, 1], "propensity": [0.5, 0.25, 0.5, 0.1]}
    )
    table = evaluate(
        [0.5, 0.5, 0], log, reward="click", actions=ARMS, predict=lambda _: [0.2, 0.6, 9]
    )
    assert table["estimate"]["ips"] == pytest.approx((1 + 0 + 1) / 4)
    assert table["estimate"]["snips"] == pytest.approx(2 / (1 + 2 + 1))
    assert table["estimate"]["doubly_robust"] == pytest.approx(0.4 + (0.8 - 0.4 + 0.4) / 4)
    assert table["ess"]["ips"] == pytest.approx(4**2 / (1 + 4 + 1))


def test_a_right_reward_model_mends_wrong_propensities():
    log = adaptive_log(np.random.default_rng(1), 150_000).assign(propensity=0.9)
    with pytest.warns(SupportWarning, match="weights average"):
        table = judge(
            log, predict=lambda context: RATES[context["segment"]], level=1 - EACH_COMPARISON
        )
    assert table["low"]["doubly_robust"] < VALUE < table["high"]["doubly_robust"]
    assert table["high"]["ips"] < VALUE


@pytest.mark.filterwarnings("ignore::ppts.live.SupportWarning")
def test_a_sound_log_gets_no_note():
    rng = np.random.default_rng(2)
    tables = [judge(adaptive_log(rng, 3000), "uniform") for _ in range(10)]
    # The check of the weights faults one sound log in 10,000.
    assert sum((table["note"] != "").any() for table in tables) <= most(10, 1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda log: log[log["arm"] != "c"], "never took, such as {'arm': 'c'}"),
        (lambda log: log[(log["arm"] != "c") | (log["segment"] == 1)], "weights average"),
        (lambda log: log.assign(click=0), "differ from the usual reward"),
        (lambda log: log.iloc[::60], "worth only"),
        (lambda log: log.assign(click=log["click"].where(log.index > 9)), "Left out 10 of"),
    ],
)
def test_a_log_that_cannot_support_the_estimate_says_why(change, message):
    with pytest.warns(SupportWarning, match=message):
        judge(change(adaptive_log(np.random.default_rng(3), 3000)))


def test_no_matching_row_gives_no_estimate():
    log = adaptive_log(np.random.default_rng(4)).query("arm != 'c'")
    with pytest.warns(SupportWarning, match="100%"):
        assert judge(log, {"arm": "c"})["estimate"].isna().all()


@pytest.mark.parametrize(
    ("policy", "change", "message"),
    [
        ("uniform", {"propensity": 0.0}, "Row 0, column 'propensity'"),
        ("uniform", {"propensity": 25.0}, "at most 1"),
        ("uniform", {"propensity": np.nan}, "No row"),
        ("uniform", {"click": np.inf}, "finite reward"),
        ("uniform", {"arm": None}, "column 'arm'"),
        ("best", {}, "sum to 1"),
        ([0.5, 0.5, 0.5], {}, "sum to 1"),
        ({"arm": "d"}, {}, "not among the actions"),
    ],
)
def test_bad_input_is_refused(policy, change, message):
    with pytest.raises(ValueError, match=message):
        judge(adaptive_log(np.random.default_rng(5)).assign(**change), policy)


class Alternating:
    """Plays the next arm after each outcome that it is told."""

    def __init__(self):
        self.told = 0

    def clone(self, seed):
        return Alternating()

    def ask(self, context=None, *, actions=None):
        return Decision(0, actions.action(self.told % 3))

    def tell(self, decision, outcome):
        self.told += 1


def test_replay_lets_a_policy_learn_from_matching_rows_alone():
    policy, log = Alternating(), adaptive_log(np.random.default_rng(6), 45_000)
    result = replay(policy, log, reward="click", actions=ARMS).loc["replay"]
    assert abs(result["estimate"] - RATES.mean()) < ERRORS * 0.5 / np.sqrt(result["ess"])
    assert shares_agree(result["ess"] / len(log), 0.15, len(log))
    assert policy.told == 0
