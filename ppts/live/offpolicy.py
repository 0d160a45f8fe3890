"""What another policy would have earned, judged from a log with propensities."""

import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ppts import _checks as check
from ppts.actions import ActionSet
from ppts.live import estimators
from ppts.live.cells import CellError, read_numbers
from ppts.live.limits import MAX_ARMS, MAX_POLICY_CELLS, check_limit
from ppts.loop.headers import select, warn_of_absent

ENOUGH_ROWS = 30
ENOUGH_EVENTS = 5
# The intervals take powers of the weighted rewards, which must not overflow.
MAX_REWARD = 1e100


class SupportWarning(UserWarning):
    """The log holds too little of what the policy would do for an estimate to be trusted."""


def evaluate(
    policy: Any,
    log: pd.DataFrame,
    *,
    reward: str,
    actions: Any = None,
    context: Sequence[str] | None = None,
    propensity: str = "propensity",
    predict: Callable[[dict[str, Any]], Sequence[float]] | None = None,
    level: float = 0.95,
    seed: int | None = 0,
) -> pd.DataFrame:
    """Estimate the mean reward of a fixed policy from a log that another policy made.

    Parameters
    ----------
    policy : Agent, "uniform", mapping, array or function
        An agent with its beliefs frozen; every action equally; always one action; a chance for
        each action; or a function from a context to one action or to such chances.
    log : DataFrame
        One row a decision, oldest first. Rows with no reward or propensity are left out, aloud.
    reward, propensity : str
        The columns that hold the reward, and the chance that the logged action had.
    actions : optional
        The finite set that the policy chooses from, as `Agent` takes it. An agent brings its own.
    context : sequence of str, optional
        The columns that the policy reads. An agent brings its own.
    predict : function, optional
        From a context to the expected reward of each action, for the doubly robust estimate. It
        must not be fitted on this log. The default is each action's mean in earlier rows.
    level : float
        The coverage of the intervals.
    seed : int, optional
        For the rows that replay keeps.

    Returns
    -------
    DataFrame
        Rows ``replay``, ``ips``, ``snips`` and ``doubly_robust``; columns ``estimate``, ``low``,
        ``high``, ``ess`` and ``note``, which says why the log cannot support that estimate.

    See Also
    --------
    replay : For a policy that learns as it goes.
    """
    choices, context = _setting(policy, actions, context, level)
    log, rewards, propensities = _usable(log, [*choices.columns, *context], reward, propensity)
    arm_of = {_key(choices.action(arm), choices.columns): arm for arm in range(choices.size or 0)}
    if len(arm_of) != choices.size:
        raise ValueError("Some actions are listed twice. List each once.")
    codes, logged = _distinct(log, choices.columns)
    arms = np.array([arm_of.get(_key(action, choices.columns), -1) for action in logged])[codes]
    groups, contexts = _distinct(log, context)
    check_limit(
        len(contexts) * len(arm_of), MAX_POLICY_CELLS, "contexts times arms", "Use fewer rows."
    )
    if hasattr(policy, "propensities"):
        chances = policy.propensities(contexts, actions=choices)
    else:
        chances = np.array([_chances(policy, given, choices, arm_of) for given in contexts])
    weights = np.where(arms >= 0, chances[groups, arms], 0.0) / propensities

    if predict is None:
        predicted = estimators.predict_from_earlier_rows(arms, rewards, chances, groups)
    else:
        means = np.array([predict(given) for given in contexts], dtype=float)
        if means.shape != chances.shape or not np.isfinite(means).all():
            raise ValueError(f"predict must return {len(arm_of)} finite rewards, one an action.")
        predicted = means[groups, arms], np.einsum("ga,ga->g", chances, means)[groups]
    estimates = {
        "replay": estimators.rejection_replay(weights, rewards, level, _generator(seed)),
        "ips": estimators.ips(weights, rewards, level),
        "snips": estimators.self_normalised_ips(weights, rewards, level),
        "doubly_robust": estimators.doubly_robust(weights, rewards, *predicted, level),
    }
    gap = _gap(weights, arms, np.bincount(groups) @ chances / len(log), choices)
    return _report(estimates, gap, _rarity(rewards, weights))


def replay(
    policy: Any,
    log: pd.DataFrame,
    *,
    reward: str,
    outcome: str | Sequence[str] | None = None,
    actions: Any = None,
    context: Sequence[str] | None = None,
    propensity: str = "propensity",
    level: float = 0.95,
    seed: int | None = 0,
) -> pd.DataFrame:
    """Run a learning policy through a log, telling it only rows where it chose the logged action.

    Rows are first thinned to the smallest propensity, so that a log which favoured some actions
    acts as a uniform one. The policy is cloned, and left unchanged.

    Parameters
    ----------
    policy : Agent or Policy
    outcome : str or sequence of str, optional
        The column or columns to tell the policy. An agent brings its own; otherwise the reward.
    log, reward, actions, context, propensity, level, seed
        As in `evaluate`.

    Returns
    -------
    DataFrame
        One row, as in `evaluate`: the mean reward over the policy's first ``ess`` rounds.
    """
    choices, context = _setting(policy, actions, context, level)
    log = log.assign(**select(log, _columns(policy, "action", "context", "outcome", "exposure")))
    outcome = outcome or [name for name in _columns(policy, "outcome", "exposure") if name in log]
    for name in _columns(policy, "exposure"):
        if name not in log:
            warn_of_absent(policy.model.columns[name])
    outcome = outcome or reward
    told = [outcome] if isinstance(outcome, str) else list(outcome)
    needed = list(dict.fromkeys([*choices.columns, *context, *told]))
    log, rewards, propensities = _usable(log, [*choices.columns, *context], reward, propensity)
    _require_columns(log, needed)
    rng = _generator(seed)
    learner = policy.clone(seed=int(rng.integers(2**63)))
    thinned = rng.random(len(log)) * propensities < propensities.min()
    earned = []
    for row, gain in zip(
        log.loc[thinned, needed].to_dict("records"), rewards[thinned], strict=True
    ):
        decision = learner.ask(
            {name: row[name] for name in context} or None,
            actions=None if actions is None else choices,
        )
        if _key(decision.action, choices.columns) == _key(row, choices.columns):
            cells = {name: row[name] for name in told if np.any(pd.notna(row[name]))}
            learner.tell(decision, row[outcome] if isinstance(outcome, str) else cells)
            earned.append(gain)
    gains = np.array(earned)
    estimate = estimators.mean_with_interval(gains, float(len(gains)), level)
    seen = {_key(action, choices.columns) for action in _distinct(log, choices.columns)[1]}
    every = map(choices.action, range(choices.size or 0))
    unseen = next((action for action in every if _key(action, choices.columns) not in seen), None)
    gap = f"the log never took {unseen}, so the policy could not try it" if unseen else ""
    return _report({"replay": estimate}, gap, _rarity(gains, np.ones(len(gains))))


def _generator(seed: int | None) -> np.random.Generator:
    # A simulated log often has the same seed, and its own numbers would keep the rows that paid.
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=tuple(b"replay")))


def _columns(policy: Any, *roles: str) -> list[str]:
    columns = getattr(getattr(policy, "model", None), "columns", {})
    return [name for name, column in columns.items() if column.role in roles]


def _setting(
    policy: Any, actions: Any, context: Sequence[str] | None, level: float
) -> tuple[ActionSet, list[str]]:
    check.coverage("level", level)
    actions = getattr(policy, "actions", None) if actions is None else actions
    if actions is None:
        raise ValueError("Give actions=, the set that the policy chooses from.")
    choices = ActionSet(actions)
    if choices.size is None:
        raise ValueError("Continuous actions have no propensities. Use a finite set of actions.")
    check_limit(choices.size, MAX_ARMS, "arms", "Use fewer.")
    if context is None:
        context = _columns(policy, "context")
    return choices, [context] if isinstance(context, str) else list(context)


def _require_columns(log: pd.DataFrame, names: Sequence[str]) -> None:
    if missing := [name for name in names if name not in log]:
        raise ValueError(f"The log has no column {missing[0]!r}. It has {list(log)[:30]}.")


def _usable(
    log: pd.DataFrame, given: Sequence[str], reward: str, propensity: str
) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """The rows that have a reward and a propensity, with those two as arrays."""
    _require_columns(log, [*given, reward, propensity])
    rewards, chances = read_numbers(log[reward], "."), read_numbers(log[propensity], ".")
    usable = ~(np.isnan(rewards) | np.isnan(chances))
    faults = {name: (log[name].isna().to_numpy() & usable, "a value") for name in given}
    faults[reward] = np.abs(rewards) > MAX_REWARD, f"a finite reward, within ±{MAX_REWARD:g}"
    faults[propensity] = (chances <= 0) | (chances > 1), "a chance above 0 and at most 1"
    for name, (bad, wanted) in faults.items():
        if bad.any():
            at = bad.argmax()
            raise CellError(log.index[at], name, f"{log[name].iloc[at]} is not {wanted}.")
    if not usable.any():
        raise ValueError(f"No row of the log has both {reward!r} and {propensity!r}.")
    if not usable.all():
        warnings.warn(
            f"Left out {np.sum(~usable):,} of {len(log):,} rows with no reward or propensity.",
            SupportWarning,
            stacklevel=3,
        )
    return log[usable], rewards[usable], chances[usable]


def _hashable(value: Any) -> Hashable:
    if isinstance(value, np.ndarray | list | tuple):
        return tuple(map(_hashable, value))
    # A spreadsheet keeps 15 digits, so a logged action may differ in the last few.
    return float(f"{value:.13g}") if isinstance(value, float) and value % 1 else value


def _key(row: Mapping[Any, Any], names: Sequence[str]) -> Hashable:
    return tuple(_hashable(row[name]) for name in names)


def _distinct(log: pd.DataFrame, names: Sequence[str]) -> tuple[np.ndarray, list[Any]]:
    """A code for each row, and the distinct values of these columns that the codes stand for."""
    if not names:
        return np.zeros(len(log), dtype=int), [{}]
    keys = [log[name].map(_hashable) if log[name].dtype == object else log[name] for name in names]
    codes = log.groupby([key.to_numpy() for key in keys], sort=False).ngroup().to_numpy()
    firsts = np.unique(codes, return_index=True)[1]
    return codes, log[list(names)].iloc[firsts].to_dict("records")


def _chances(
    policy: Any, context: dict[str, Any], choices: ActionSet, arm_of: Mapping[Hashable, int]
) -> np.ndarray:
    if callable(policy):
        policy = policy(context)
    if isinstance(policy, str) and policy == "uniform":
        return np.full(len(arm_of), 1 / len(arm_of))
    if isinstance(policy, Mapping):
        arm = arm_of.get(tuple(_hashable(policy.get(name)) for name in choices.columns))
        if arm is None:
            raise ValueError(f"The policy chose {policy}, which is not among the actions.")
        return (np.arange(len(arm_of)) == arm).astype(float)
    chances = np.asarray(policy, dtype=float) if np.ndim(policy) == 1 else np.empty(0)
    if len(chances) != len(arm_of) or chances.min() < 0 or not abs(chances.sum() - 1) < 1e-6:
        raise ValueError(
            f"The policy gave {policy!r}. Give 'uniform', one action as a dict, or {len(arm_of)} "
            "chances that sum to 1."
        )
    return chances


def _gap(weights: np.ndarray, arms: np.ndarray, shares: np.ndarray, choices: ActionSet) -> str:
    """Why the log does not cover what the policy does, if it does not."""
    unseen = np.where(np.isin(np.arange(len(shares)), arms), 0.0, shares)
    if unseen.sum() > 0.01:
        return (
            f"{unseen.sum():.0%} of the policy's choices are actions that the log never took, "
            f"such as {choices.action(int(unseen.argmax()))}"
        )
    # The weights average 1 exactly when every choice of the policy had a chance to be logged.
    mean = estimators.mean_with_interval(weights, len(weights), level=0.9999)
    if abs(mean.estimate - 1) > 0.01 and not mean.low <= 1 <= mean.high:
        return (
            f"the weights average {mean.estimate:.2f} and should average 1, so the log misses "
            "choices that the policy makes, or its propensities are wrong"
        )
    return ""


def _rarity(rewards: np.ndarray, weights: np.ndarray) -> float:
    """The weighted share of rewards that differ from the commonest."""
    if not weights.any():
        return 0.0
    codes = pd.factorize(rewards)[0]
    return float(1 - np.bincount(codes, weights).max() / weights.sum())


def _report(estimates: Mapping[str, estimators.Estimate], gap: str, rarity: float) -> pd.DataFrame:
    table = pd.DataFrame(list(estimates.values()), pd.Index(list(estimates), name="method"))
    notes = []
    for ess in table["ess"]:
        thin = ""
        if ess < ENOUGH_ROWS:
            thin = f"the log is worth only {ess:.0f} rows of this policy"
        elif ess * rarity < ENOUGH_EVENTS:
            thin = f"only about {ess * rarity:.0f} effective rows differ from the usual reward"
        notes.append(gap or thin)
    table["note"] = notes
    # Replay discards rows, so it often fails where the weighted estimates stand.
    if notes[-1]:
        warnings.warn(
            f"The log cannot support this estimate: {notes[-1]}. "
            "Log more rows, or log with a higher floor.",
            SupportWarning,
            stacklevel=3,
        )
    return table
