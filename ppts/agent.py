"""The ask and tell loop."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any, Self
from uuid import UUID

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from ppts import _checks as check
from ppts import rules, samplers
from ppts.actions import ActionSet, records
from ppts.decision import Decision, Id, UntoldWarning
from ppts.diagnostics.backlog import backlog
from ppts.diagnostics.examine import Diagnosis, examine
from ppts.diagnostics.groups import chosen_groups, extra_groups
from ppts.diagnostics.verdict import Finding
from ppts.kernels.machine import Array
from ppts.loop import logbook, traces
from ppts.loop.draws import Pieces
from ppts.loop.forgetting import Memory
from ppts.loop.guard import Guard
from ppts.loop.history import History, frame
from ppts.loop.intake import Intake
from ppts.loop.learner import Learner
from ppts.loop.offer import Offer
from ppts.loop.record import Record
from ppts.loop.screen import Screen
from ppts.loop.seeds import Seeds
from ppts.loop.standings import chances_of_best, losses
from ppts.model import CompiledModel
from ppts.rules import thompson
from ppts.rules.turn import Request
from ppts.samplers import Sampler, SamplerWarning, Stats
from ppts.storage.base import Choice, Storage
from ppts.storage.memory import MemoryStorage

type Context = Mapping[str, Any] | None
type Key = str | int | UUID | None

_SUMMARY_DRAWS = 4000
_THIS_FILE = (__file__[:-3],)


class Agent:
    """Thompson sampling with a PyMC model as the prior. Threads may share one.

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
        Without one, forked and unpickled copies draw apart; with one, they repeat the original.
    rule : str or Rule
        How the posterior becomes a decision: ``"thompson"``, ``"greedy"``, ``"bayes_ucb"``,
        ``"top_two"``, or an object with the method `ppts.rules.Rule.chances`.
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
    model : CompiledModel
        Its ``columns`` map each name to its ``role``, ``shape`` and ``labels``.

    Examples
    --------
    >>> with pm.Model() as model:
    ...     arm = pm.Data("arm", np.empty(0, dtype=int))
    ...     clicked = pm.Data("clicked", np.empty(0, dtype=int))
    ...     _ = pm.Bernoulli("click", pm.Beta("rate", 1, 1, shape=3)[arm], observed=clicked)
    >>> agent = Agent(model, {"arm": ["A", "B", "C"]}, seed=0)
    >>> agent.tell(agent.ask(), 1)
    """

    _MAX_BATCH = 1_000_000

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
        rule: Any = "thompson",
        floor: float = 0.0,
        window: int | None = None,
        discount: float | None = None,
    ) -> None:
        actions, memory = ActionSet(actions), Memory(window, discount)
        self.model = _compile(model, actions, context, exposure, reward)
        self._intake = Intake(self.model, exposure or {})
        self._configure(actions, sampler, seed, rule, floor)
        self._attach(MemoryStorage(), 0, History(self.model.rows), memory)
        self._record.add_rows(self._intake.starting_rows())

    def ask(
        self,
        context: Context = None,
        *,
        actions: Any = None,
        propensity: bool = False,
        key: Key = None,
    ) -> Decision:
        """Choose an action: by default the best under one posterior draw, ties broken at random.

        Parameters
        ----------
        context : mapping, optional
            A value for each context column.
        actions : mapping or DataFrame, optional
            The action set for this call alone.
        propensity : bool
            Also estimate the chance that the chosen action had.
        key : str, int or UUID, optional
            Names the request, so that it can be retried: the same key and context give the same
            decision again, without its draw.
        """
        situation, known = self._intake.situation(context)
        offer = self._standing if actions is None else self._offer(actions)
        with self._guard.lock:
            if not self._plain or propensity is not False or key is not None or self._guard.copied:
                return self._decide(offer, (situation,), (known,), propensity, key)[0][0]
            # All that `_decide` would do here, without the cost of its generality.
            self._record.catch_up()
            _, choice = thompson.decide(self._learner, offer, situation, known)
            self._warn_once()
            self._record.storage.add_decisions((choice,), None)
            return choice[0]

    def ask_batch(
        self, contexts: Any, *, actions: Any = None, propensity: bool = False, key: Key = None
    ) -> list[Decision]:
        """Make many decisions, each from its own draw: all of them, or none.

        Parameters
        ----------
        contexts : int, DataFrame, mapping of columns or list of mappings
            How many decisions to make, or the context of each.
        actions, propensity, key
            As in `ask`.
        """
        (situations, known), offer = self._situations(contexts), self._offer(actions)
        for situation in situations if self.model.rows.has_derived else ():
            offer.at(situation)  # Refuses a context before any draw is spent.
        choices = self._decide(offer, situations, known, propensity, key) if known else []
        return [decision for decision, _ in choices]

    def ask_top(
        self,
        k: int,
        context: Context = None,
        *,
        actions: Any = None,
        propensity: bool = False,
        key: Key = None,
    ) -> list[Decision]:
        """Choose ``k`` different ones of finitely many actions, best first, with no floor.

        Thompson sampling ranks them under one draw. Any other rule chooses ``k`` times, from the
        actions that are left. A propensity is the chance that the action had of being among them.
        """
        (situation, known), offer = self._intake.situation(context), self._offer(actions)
        check.require(offer.actions.size, "actions", offer.actions, "listed, to be ranked")
        k = check.whole("k", k, 1, offer.table.size)
        return [made for made, _ in self._decide(offer, [situation], [known], propensity, key, k)]

    def tell(self, decision: Decision | Id, outcome: Any, *, action: Any = None) -> None:
        """Learn the outcome of a decision, in any order and however late.

        Parameters
        ----------
        decision : Decision, int or str
            An open or expired decision, or its id.
        outcome : value or mapping
            The outcome, or some outcome and exposure columns. Several outcomes may arrive apart.
        action : mapping, optional
            What was really done, if not what was decided.

        Raises
        ------
        UnknownDecision, AlreadyTold, DecisionWithdrawn
        """
        with self._guard.lock:
            self._record.tell(decision, outcome, action)

    def tell_batch(self, decisions: Iterable[Decision | Id], outcomes: Any) -> None:
        """Learn the outcomes of many decisions: all of them, or none if one is refused.

        Parameters
        ----------
        decisions : sequence of Decision or of ids
        outcomes : sequence, DataFrame or mapping of columns
            What `tell` takes, for each decision in order; or outcome and exposure columns.
        """
        with self._guard.lock:
            self._record.tell_batch(decisions, outcomes)

    def revise(self, decision: Decision | Id, outcome: Any) -> None:
        """Replace outcomes or exposures of a told decision or an imported row, however often.

        Takes ``outcome`` as `tell` does. The row keeps its age, and `revisions` the old values.
        """
        with self._guard.lock:
            self._record.revise(decision, outcome)

    def withdraw(self, decision: Decision | Id) -> None:
        """Close an open decision, or take a told or imported row out as if it had never come."""
        with self._guard.lock:
            self._record.withdraw(decision)

    def expire(self, older_than: timedelta, outcome: Any) -> int:
        """Assume an outcome, such as no sale, for each open decision that has waited so long.

        A real outcome that comes later replaces it through `tell`.

        Returns
        -------
        int
            How many decisions got the outcome.
        """
        with self._guard.lock:
            return self._record.expire(check.duration("older_than", older_than), outcome)

    def observe(self, rows: pd.DataFrame | Mapping[str, Any]) -> None:
        """Add history that the agent did not choose: all of the rows, or none if one is refused.

        Columns are matched by name. ``id`` and ``propensity`` are kept for the `log`, and others
        ignored. An id that the agent already has is refused, so a log cannot count twice.
        """
        with self._guard.lock:
            self._record.observe(rows)

    def adopt(self, decision: Decision | Mapping[str, Any]) -> None:
        """Take on an open decision that was made elsewhere, or its ``to_dict()``, under its id."""
        with self._guard.lock:
            self._record.adopt(decision)

    @property
    def history(self) -> pd.DataFrame:
        """The rows so far, in the order that their first outcome arrived."""
        with self._current():
            return frame(self.model.rows, self._learner.history.rows)

    @property
    def log(self) -> pd.DataFrame:
        """The history with each row's ``id``, ``propensity``, ``asked_at`` and ``told_at``."""
        with self._current():
            return logbook.log(self._record)

    @property
    def revisions(self) -> pd.DataFrame:
        """Each row as it was before a change or a withdrawal, with ``id`` and ``revised_at``."""
        with self._current():
            return logbook.revisions(self._record)

    @property
    def pending(self) -> list[Decision]:
        """The decisions that still lack an outcome, oldest first, without their draws."""
        with self._current():
            return [entry.decision() for entry in self._record.storage.pending()]

    @property
    def stats(self) -> Stats:
        """What the last decision's draw cost and showed."""
        with self._guard.lock:
            return self._learner.stats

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
        per_row = [per_row] if isinstance(per_row, str) else list(per_row)
        with self._current():
            points, statistics = self._learner.chains(draws, chains)
            rows = self._learner.history.rows
            found = {"posterior": traces.variables(self.model, points, rows, per_row)}
            found |= {"sample_stats": statistics} if statistics else {}
            return traces.tree(self.model, found | extra_groups(self._learner, points, groups))

    def diagnose(self, draws: int = 1000, chains: int = 4) -> Diagnosis:
        """Check the sampler, the model's predictions of the rows so far, and the untold decisions.

        The verdict has ``ok``, and ``findings`` in plain words, each with its mend.
        """
        with self._current():
            diagnosis = examine(self._learner, draws, chains)
            return replace(diagnosis, findings=self._backlog() + diagnosis.findings)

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
        traces.check_per_row(self.model, name)
        traces.check_draws(draws, 4, offer.table.size)
        with self._current():
            keep = partial(traces.evaluate, self.model, name, table=offer.table)
            values, _ = self._learner.chains(draws, 4, keep)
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
        situations, known = self._situations(contexts, Agent._MAX_BATCH)
        self._check_offer(offer := self._offer(actions), propensity=True)
        odds, firsts = np.empty((len(known), offer.table.size)), {}  # type: ignore[var-annotated]
        with self._current():
            parts = self._learner, self._record.storage, offer, situations, known, self._floor
            request = Request(*parts, looking=True)
            for at, situation in enumerate(situations):
                first = firsts.setdefault(situation.tobytes(), at)
                odds[at] = self._rule._odds(request, at) if first == at else odds[first]
        return odds

    def expected_loss(self, context: Context = None, *, actions: Any = None) -> pd.Series:
        """Estimate the reward lost in each round by settling on each action now.

        It is infinite for an action that may be forbidden.
        """
        offer = self._finite(context, actions)
        lost, _ = offer.average(losses, self._many_draws())
        return pd.Series(lost, offer.actions.index(), name="expected_loss")

    def recommend(self, context: Context = None, *, actions: Any = None) -> dict[str, Any]:
        """Return the action with the best posterior mean reward; of an interval, on a grid.

        Only the actions that are least often forbidden compete, and they must be allowed more
        often than not.

        Warns
        -----
        UntoldWarning
            If old decisions pile up with no outcome.
        """
        best = self._finite(context, actions).best_on_average(self._many_draws())
        for finding in self._backlog():
            text = f"{finding.problem} {finding.mend}"
            warnings.warn(text, UntoldWarning, skip_file_prefixes=_THIS_FILE)
        return best

    def clone(self, **changes: Any) -> Self:
        """Return an agent in memory with the same model and record, and its own draws.

        Parameters
        ----------
        **changes
            Any of ``seed``, ``sampler``, ``actions``, ``rule``, ``floor``, ``window`` and
            ``discount``.
        """
        own: dict[str, Any] = {"actions": self.actions, "sampler": self.sampler, "seed": None}
        own |= {"rule": self._rule, "floor": self._floor}
        forgetting = {name: changes.pop(name) for name in ("window", "discount") if name in changes}
        if unknown := sorted(changes.keys() - own.keys()):
            raise ValueError(f"clone cannot change {unknown}: make a new Agent for that.")
        memory = replace(self._learner.memory, **forgetting)
        settings, twin = own | changes, self._blank()
        with self._current(), self._record.storage.reading():
            self._record.catch_up()  # Now that no other process can write.
            if settings["seed"] is None:
                settings["seed"] = self._seeds.of_clone()
            twin._configure(**settings)
            storage, history = self._record.storage.copy(), self._learner.history.copy()
            twin._attach(storage, self._record.revision, history, memory)
        return twin

    def __repr__(self) -> str:
        shown: dict[str, Any] = {"actions": self.actions}
        for role in ("context", "exposure", "outcome"):
            shown[role] = ", ".join(self.model.rows.names[role])
        with self._current():
            rows, pending = self._learner.history.size, self._record.storage.waiting()[2]
        rule = next((name for name, each in rules.NAMED.items() if each == self._rule), self._rule)
        shown |= {
            "reward": self.model.reward_name,
            "free": ", ".join(self.model.space.slices),
            "rows": f"{rows:,}, with {pending:,} decisions pending",
            "sampler": f"{self.sampler.name} ({self._why})",
            "rule": rule != "thompson" and rule,
            "floor": self._floor,
            **vars(self._learner.memory),
        }
        return "\n".join(["Agent", *(f"  {key:<9}{text}" for key, text in shown.items() if text)])

    def _configure(self, actions: Any, sampler: Any, seed: Any, rule: Any, floor: float) -> None:
        self.actions, self._seeds = ActionSet(actions), Seeds(seed)
        self._rule, self._floor = rules.as_rule(rule), check.fraction("floor", floor)
        self.sampler = samplers.choose(sampler, self.model)
        self._why = self.sampler.describe(self.model)
        self._standing = Offer(self.model, self.actions, self._intake.base)
        self._check_offer(self._standing, propensity=False)

    def _attach(self, storage: Storage, revision: int, history: History, memory: Memory) -> None:
        """Take up a record, of which the history holds the rows at a revision."""
        self._learner = Learner(self.model, self.sampler, memory, history, self._seeds.own)
        self._record = Record(storage, self._learner, self._intake, revision)
        self._guard, self._screen, self._warned = Guard(), Screen(self.model), False
        special = storage.shared or self._floor or self._screen.needed
        self._plain = self._rule == rules.Thompson() and not special

    def _blank(self) -> Self:
        """Return the object that becomes a clone."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def _decide(
        self,
        offer: Offer,
        situations: Any,
        contexts: Sequence[dict[str, Any]],
        propensity: bool,
        key: Any,
        top: int = 0,
    ) -> list[Choice]:
        propensity = self._logs_propensity(offer, check.flag("propensity", propensity))
        self._check_offer(offer, propensity, ranking=bool(top))
        key, wanted = None if key is None else check.key("key", key), top or 1
        learner, record, storage = self._learner, self._record, self._record.storage
        with self._guard.lock:
            if key is not None and (earlier := record.again(key, list(contexts) * wanted)):
                return earlier
            if self._guard.copied:
                if (seeds := self._seeds.of_copy(storage.claim_stream())) is not None:
                    learner.reseed(seeds)
                self._guard.copied = False
            record.catch_up()
            self._screen.check(learner, offer, situations, wanted)
            asked = offer, situations, contexts, self._floor, propensity, wanted
            request = Request(learner, storage, *asked)
            choices = self._rule._choose_top(request) if top else self._rule._choose(request)
            self._warn_once()
            return record.open(choices, key)

    def _warn_once(self) -> None:
        if not self._warned and (trouble := self._learner.trouble):
            self._warned = True
            warnings.warn(trouble, SamplerWarning, skip_file_prefixes=_THIS_FILE)

    def _logs_propensity(self, offer: Offer, asked: bool) -> bool:
        return asked

    def _check_offer(self, offer: Offer, propensity: bool, ranking: bool = False) -> None:
        size, floor = offer.actions.size, 0 if ranking else self._floor
        if size is None and (floor or propensity):
            raise ValueError(
                "A floor and propensities need finitely many actions. List the choices instead of "
                "giving an Interval or a Budget."
            )
        if floor * (size or 0) > 1 + 1e-12:
            raise ValueError(f"floor={floor} is too high for {size} actions: the most is 1/{size}.")

    def _offer(self, actions: Any = None) -> Offer:
        """Lay out an action set for the model: the agent's own by default."""
        if actions is None or actions is self.actions:
            return self._standing
        actions = actions if isinstance(actions, ActionSet) else ActionSet(actions)
        return Offer(self.model, actions, self._intake.base)

    def _finite(self, context: Context, actions: Any) -> Offer:
        return self._offer(actions).grid.at(self._intake.situation(context)[0])

    def _situations(self, contexts: Any, most: int = 0) -> tuple[Array, list[dict[str, Any]]]:
        rows = self._intake.situations(contexts, most or self._MAX_BATCH)
        columns = self.model.rows.names["context"]
        return rows, records({name: c.decode(rows) for name, c in columns.items()}, len(rows))

    @contextmanager
    def _current(self) -> Iterator[None]:
        """Keep other threads out, with every stored row learned."""
        with self._guard.lock:
            self._record.catch_up()
            yield

    def _many_draws(self) -> Array | Pieces:
        with self._current():
            return self._learner.look(_SUMMARY_DRAWS)

    def _backlog(self) -> tuple[Finding, ...]:
        with self._guard.lock:
            return backlog(*self._record.storage.waiting()[:2])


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
