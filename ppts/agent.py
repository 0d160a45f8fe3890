"""The ask and tell loop."""

import copy
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from ppts import samplers
from ppts.actions import ActionSet, records
from ppts.decision import Decision
from ppts.diagnostics.examine import Diagnosis, examine
from ppts.diagnostics.groups import chosen_groups, extra_groups
from ppts.kernels.machine import Array
from ppts.loop import traces
from ppts.loop.chooser import PROPENSITY_DRAWS, Choice, Chooser
from ppts.loop.extremes import Forbidden, unlikely
from ppts.loop.history import History
from ppts.loop.intake import Intake
from ppts.loop.learner import Learner, Memory
from ppts.loop.ledger import Ledger
from ppts.loop.offer import Offer
from ppts.loop.rules import best_means, chances_of_best, chances_of_top, losses, merits
from ppts.loop.screen import Screen, redraw
from ppts.model import CompiledModel
from ppts.samplers import Sampler, SamplerWarning, Stats

type Context = Mapping[str, Any] | None


class Agent:
    """Thompson sampling with a PyMC model as the prior.

    Parameters
    ----------
    model : pm.Model
        Its columns are `pm.Data` with one row per observation; rows that they hold are the
        starting history. The model is read once and never changed.
    actions : mapping or DataFrame
        Each action column's choices: a list, an array, an `Interval`, or a `Budget` for a tuple
        of columns. Several columns form their product; a DataFrame lists whole actions.
    context : list or mapping
        Columns known before deciding. A mapping gives each one's labels, or None for numbers.
    exposure : mapping, optional
        Columns that arrive with the outcome, each with the value to assume until then.
    reward : str, optional
        The variable to maximise: by default ``"reward"``, else the only observed variable's mean.
        Where it is ``-inf`` the action is forbidden.
    sampler : str or Sampler
        ``"auto"``, ``"exact"``, ``"mcmc"``, ``"advi"``, ``"fullrank_advi"``, ``"laplace"``,
        ``"pymc"``, or an object from `ppts.samplers`.
    seed : int or SeedSequence, optional
    rule : {"thompson", "greedy", "bayes_ucb", "top_two"}
        How the posterior becomes a decision.
    floor : float
        The least chance that each of finitely many actions has of being chosen, unless forbidden.
    window : int, optional
        Learn from this many latest rows only.
    discount : float, optional
        Weigh each row by this to the power of its age in rows.

    Attributes
    ----------
    actions : ActionSet
    sampler : Sampler

    Examples
    --------
    >>> with pm.Model() as model:
    ...     arm = pm.Data("arm", np.empty(0, dtype=int))
    ...     clicked = pm.Data("clicked", np.empty(0, dtype=int))
    ...     _ = pm.Bernoulli("click", pm.Beta("rate", 1, 1, shape=3)[arm], observed=clicked)
    >>> agent = Agent(model, {"arm": ["A", "B", "C"]}, seed=0)
    >>> agent.tell(agent.ask(), 1)
    """

    def __init__(
        self,
        model: pm.Model,
        actions: Any,
        *,
        context: Iterable[str] | Mapping[str, Any] | None = (),
        exposure: Mapping[str, Any] | None = None,
        reward: str | None = None,
        sampler: str | Sampler = "auto",
        seed: Any = None,
        rule: str = "thompson",
        floor: float = 0.0,
        window: int | None = None,
        discount: float | None = None,
    ) -> None:
        self.actions = ActionSet(actions)
        chooser, memory = Chooser(rule, floor), Memory(window, discount)
        self.model = _compile(model, self.actions, context, exposure, reward)
        self.intake = Intake(self.model, exposure or {})
        self._ledger, self._screen = Ledger(self.intake), Screen(self.model)
        history = History(self.model.rows)
        history.append(self.intake.starting_rows())
        self._configure(sampler, seed, chooser, memory, history)

    def _configure(
        self, sampler: str | Sampler, seed: Any, chooser: Chooser, memory: Memory, history: History
    ) -> None:
        self.sampler = samplers.choose(sampler, self.model)
        self._why = self.sampler.describe(self.model)
        self._offer = Offer(self.model, self.actions, self.intake.base)
        chooser.check(self._offer)
        self._chooser, self._plain = chooser, chooser == Chooser()
        seeds = np.random.default_rng(seed).integers(2**63, size=(3, 2))
        self.learner = Learner(self.model, self.sampler, memory, history, seeds[:2])
        self._clone_seed, self._clones, self._warned = seeds[2], 0, False

    def ask(
        self, context: Context = None, *, actions: Any = None, propensity: bool = False
    ) -> Decision:
        """Choose the best action under one joint posterior draw, ties broken at random.

        Parameters
        ----------
        context : mapping, optional
            A value for each context column.
        actions : mapping or DataFrame, optional
            The action set for this call alone.
        propensity : bool
            Also estimate the chance that the chosen action had.
        """
        situation, known = self.intake.situation(context)
        offer = self.offer(actions)
        offer.situate(situation)
        if propensity or not self._plain:
            return self._decide(offer, situation[None], [known], propensity)[0]
        if self._screen.needed:
            self._screen.check(self.learner, offer, situation[None])
        belief = self.learner.belief
        point = belief.draw()
        try:
            action, index, row, _ = offer.best(point, belief.rng)
        except Forbidden:
            return self._decide(offer, situation[None], [known], False)[0]
        if belief.trouble:
            self._warn()
        return self._ledger.open(action, index, row, point, known)

    def ask_batch(
        self, contexts: Any, *, actions: Any = None, propensity: bool = False
    ) -> list[Decision]:
        """Make many decisions, each from its own draw.

        Parameters
        ----------
        contexts : int, DataFrame, mapping of columns or list of mappings
            How many decisions to make, or the context of each.
        actions, propensity
            As in `ask`.
        """
        situations, offer = self.intake.situations(contexts), self.offer(actions)
        if self.model.rows.has_derived:
            for situation in situations:
                offer.situate(situation)
        columns = self.model.rows.names["context"]
        known = records({n: c.decode(situations) for n, c in columns.items()}, len(situations))
        return self._decide(offer, situations, known, propensity) if known else []

    def ask_top(
        self, k: int, context: Context = None, *, actions: Any = None, propensity: bool = False
    ) -> list[Decision]:
        """Choose the ``k`` best of finitely many actions under one draw, best first.

        A propensity here is the chance that the action had of being among the ``k``.
        """
        situation, known = self.intake.situation(context)
        offer = self.offer(actions)
        if not (isinstance(k, Integral) and 1 <= k <= (offer.actions.size or 0)):
            raise ValueError(
                f"k={k} must be from 1 to the number of listed actions: {offer.actions}."
            )
        offer.situate(situation)
        self._screen.check(self.learner, offer, situation[None], k)
        point = redraw(self.learner.belief, offer, k)
        [rewards] = offer.checked_rewards(point[None], ranked=True)
        ranked = np.lexsort((self.learner.rng.random(len(rewards)), -rewards))[:k].tolist()
        self._warn()
        choices = [Choice(offer.actions.action(i), i, offer.row(i), point) for i in ranked]
        if propensity:
            others = self.learner.panel(PROPENSITY_DRAWS - 1)
            shares, count = offer.average(partial(chances_of_top, k=k), others, k, ranked=True)
            chances = ((shares * count + 1) / (count + 1)).clip(max=1).tolist()
            choices = [choice._replace(propensity=chances[choice.position]) for choice in choices]
        return self._ledger.open_each(zip(*choices, strict=True), [dict(known) for _ in choices])

    def tell(self, decision: Decision | int, outcome: Any, *, action: Any = None) -> None:
        """Learn the outcome of a decision, in any order and however late.

        Parameters
        ----------
        decision : Decision or int
            An open decision, or its id.
        outcome : value or mapping
            The outcome, or some outcome and exposure columns. Several outcomes may arrive apart.
        action : mapping, optional
            What was really done, if not what was decided.
        """
        self._ledger.settle(decision, outcome, action, self.learner)

    def observe(self, rows: pd.DataFrame | Mapping[str, Any]) -> None:
        """Add history that the agent did not choose: all of the rows, or none if one is refused.

        Columns are matched by name, and others ignored.
        """
        if len(checked := self.intake.table_rows(rows)):
            self.learner.add(checked)

    def adopt(self, decision: Decision) -> None:
        """Take on an open decision that was made elsewhere, so that it can be told."""
        self._ledger.adopt(decision)

    def withdraw(self, decision: Decision | int) -> None:
        """Close a decision whose outcome will never be told to this agent."""
        self._ledger.withdraw(decision)

    @property
    def history(self) -> pd.DataFrame:
        """The rows so far, in the order that their first outcome arrived."""
        return self.learner.history.frame()

    @property
    def pending(self) -> list[Decision]:
        """The decisions that still lack an outcome."""
        return self._ledger.pending

    @property
    def stats(self) -> Stats:
        """What the last decision's draw cost and showed."""
        return self.learner.belief.stats

    def posterior(
        self,
        draws: int = 1000,
        chains: int = 4,
        *,
        per_row: Iterable[str] = (),
        groups: Iterable[str] = (),
    ) -> xr.DataTree:
        """Draw from the posterior with the agent's own sampler, for ArviZ.

        Parameters
        ----------
        draws, chains : int
            Draws in each chain, and chains.
        per_row : list of str
            Deterministics to evaluate on every row of the history.
        groups : list of str, or "all"
            Any of ``"prior"``, ``"prior_predictive"``, ``"posterior_predictive"``,
            ``"log_likelihood"`` and ``"log_prior"`` to add, for ArviZ's model checks.
        """
        groups = chosen_groups(groups)
        traces.check_draws(draws, chains, self.model.space.size)
        points, statistics = self.learner.view.chains(draws, chains)
        per_row = [per_row] if isinstance(per_row, str) else list(per_row)
        found = {
            "posterior": traces.variables(self.model, points, self.learner.history.rows, per_row)
        }
        found |= {"sample_stats": statistics} if statistics else {}
        return traces.tree(self.model, found | extra_groups(self.learner, points, groups))

    def diagnose(self, draws: int = 1000, chains: int = 4) -> Diagnosis:
        """Check the sampler on the rows so far, and the model's predictions of their outcomes.

        The verdict has ``ok``, and ``findings`` in plain words, each with its mend.
        """
        return examine(self.learner, draws, chains)

    def predict(
        self,
        actions: Any = None,
        context: Context = None,
        *,
        var: str | None = None,
        draws: int = 1000,
    ) -> xr.DataArray:
        """Draw the expected reward of each action from the posterior.

        Parameters
        ----------
        actions : mapping or DataFrame, optional
            The agent's own by default. Continuous columns become a grid.
        context : mapping, optional
        var : str, optional
            Another per-row variable to draw instead; of an observed one, its mean.
        draws : int
            Draws in each of four chains.

        Returns
        -------
        xarray.DataArray
            With dims ``("chain", "draw", "action")``.
        """
        offer, name = self._finite(context, actions), var or self.model.reward_name
        if not self.model.graph.along_rows(self.model.graph.forecast(name)):
            raise ValueError(f"{name!r} does not vary with the rows: read it from posterior().")
        traces.check_draws(draws, 4, offer.table.size)
        points, _ = self.learner.view.chains(draws, 4)
        values = traces.evaluate(self.model, name, points, offer.table)
        return traces.by_action(name, values, offer.actions)

    def probability_best(self, context: Context = None, *, actions: Any = None) -> pd.Series:
        """Estimate each action's chance of having the best expected reward.

        Draws that forbid every action do not count, here or in `expected_loss`.
        """
        offer = self._finite(context, actions)
        chances, _ = offer.average(chances_of_best, self._many_draws(), ranked=True)
        return pd.Series(chances, offer.actions.index(), name="probability_best")

    def propensities(self, contexts: Any = 1, *, actions: Any = None) -> Array:
        """Estimate each action's chance of being chosen next, under the rule and the floor.

        Takes contexts as `ask_batch` does, and returns an array by context and action.
        """
        situations, offer = self.intake.situations(contexts), self.offer(actions)
        self._chooser.check(offer, propensity=True)
        return self._chooser.chances(self.learner, offer, situations, self._ledger.next_id)

    def expected_loss(self, context: Context = None, *, actions: Any = None) -> pd.Series:
        """Estimate the reward lost in each round by settling on each action now.

        It is infinite for an action that may be forbidden.
        """
        offer = self._finite(context, actions)
        lost, _ = offer.average(losses, self._many_draws())
        return pd.Series(lost, offer.actions.index(), name="expected_loss")

    def recommend(
        self, context: Context = None, *, actions: Any = None, rough: bool = False
    ) -> dict[str, Any]:
        """Return the action with the best posterior mean reward; of an interval, on a grid.

        Only the actions that are least often forbidden compete, and they must be allowed more
        often than not. With ``rough`` the mean is over the draws that the sampler already holds,
        which costs no pass over the rows.
        """
        offer = self._finite(context, actions)
        points = self.learner.view.cloud(PROPENSITY_DRAWS // 2) if rough else self._many_draws()
        (allowed, means), count = offer.average(merits, points)
        best = int(best_means(allowed, means).argmax())
        if (chance := allowed[best] * count / len(points)) <= 0.5:
            raise unlikely(self.model, offer.actions.action(best), chance)
        return offer.actions.action(best)

    def clone(self, **changes: Any) -> Self:
        """Return an agent with the same model, history and open decisions, and its own draws.

        Parameters
        ----------
        **changes
            Any of ``seed``, ``sampler``, ``actions``, ``rule``, ``floor``, ``window`` and
            ``discount``.
        """
        twin = copy.copy(self)
        twin.actions = ActionSet(changes.pop("actions", self.actions))
        seed, sampler = changes.pop("seed", None), changes.pop("sampler", self.sampler)
        chooser, memory = (
            replace(part, **{name: changes.pop(name) for name in vars(part) if name in changes})
            for part in (self._chooser, self.learner.memory)
        )
        if changes:
            raise ValueError(f"clone cannot change {list(changes)}: make a new Agent for that.")
        if seed is None:
            self._clones += 1
            seed = [*self._clone_seed, self._clones]
        twin._ledger, twin._screen = self._ledger.copy(), copy.copy(self._screen)
        twin._configure(sampler, seed, chooser, memory, self.learner.history.copy())  # type: ignore[arg-type]
        return twin

    def offer(self, actions: Any = None) -> Offer:
        """Lay out an action set for the model: the agent's own by default."""
        if actions is None or actions is self.actions:
            return self._offer
        actions = actions if isinstance(actions, ActionSet) else ActionSet(actions)
        offer = self.intake.last_offer = Offer(self.model, actions, self.intake.base)
        return offer

    def _decide(
        self, offer: Offer, situations: Array, contexts: list[dict[str, Any]], propensity: bool
    ) -> list[Decision]:
        self._chooser.check(offer, propensity)
        self._screen.check(self.learner, offer, situations)
        number = self._ledger.next_id
        choices = self._chooser.choose(self.learner, offer, situations, number, propensity)
        self._warn()
        return self._ledger.open_each(choices, contexts)

    def _warn(self) -> None:
        if not self._warned and (trouble := self.learner.belief.trouble):
            self._warned = True
            warnings.warn(trouble, SamplerWarning, skip_file_prefixes=(__file__[:-3],))

    def _finite(self, context: Context, actions: Any) -> Offer:
        situation, offer = self.intake.situation(context)[0], self.offer(actions).grid
        offer.situate(situation)
        return offer

    def _many_draws(self) -> Array:
        return self.learner.view.draws(2 * PROPENSITY_DRAWS)

    def __repr__(self) -> str:
        lines = {"actions": self.actions}
        for role in ("context", "exposure", "outcome"):
            lines[role] = ", ".join(self.model.rows.names[role])  # type: ignore[assignment]
        settings = vars(self._chooser) | vars(self.learner.memory)
        shown: dict[str, Any] = lines | {
            "reward": self.model.reward_name,
            "free": ", ".join(self.model.space.slices),
            "rows": f"{self.learner.history.size:,}, with {len(self.pending):,} decisions pending",
            "sampler": f"{self.sampler.name} ({self._why})",
        }
        shown |= {name: value for name, value in settings.items() if value != "thompson"}
        return "\n".join(["Agent", *(f"  {key:<9}{text}" for key, text in shown.items() if text)])


def _compile(
    model: pm.Model, actions: ActionSet, context: Any, exposure: Any, reward: str | None
) -> CompiledModel:
    if not isinstance(context := () if context is None else context, Mapping):
        context = dict.fromkeys([context] if isinstance(context, str) else context)
    if not isinstance(exposure := exposure or {}, Mapping):
        raise ValueError("exposure must map each column to its usual value, as in {'visitors': 1}.")
    roles = {"action": actions.columns, "context": context, "exposure": exposure}
    declared: Any = [(name, role) for role, names in roles.items() for name in names]
    labels = dict(actions.labelled)
    labels |= {name: given for name, given in context.items() if given is not None}
    examples = labels | actions.grid(7).values | {name: [v] for name, v in exposure.items()}
    return CompiledModel(model, declared, labels, examples, reward)
