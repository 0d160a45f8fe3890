"""Diagnostics of the agents in an experiment: taken in each run, then gathered into groups."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from ppts.agent import Agent
from ppts.diagnostics.checkpoint import measure
from ppts.diagnostics.judge import FIGURES
from ppts.diagnostics.ranks import log_spaced
from ppts.diagnostics.replay import Replay
from ppts.experiments.record import RunArrays, action_label
from ppts.experiments.run import Plan, Task
from ppts.loop import traces

DRAWS, CHAINS = 250, 4
MAX_KEPT_NUMBERS = 2_000_000
_FINAL_DRAWS = 1000


def checkpoints(rounds: int) -> list[int]:
    """Return the rounds to check: one for each power of ten, and at least four."""
    return log_spaced(rounds, max(4, len(str(rounds))))


class Watch:
    """Looks at one agent during one run. Most runs give only the sampler's own warning.

    Attributes
    ----------
    stops : dict
        What to call once each of some numbers of rounds is played.
    """

    def __init__(self, agent: Agent, task: Task, plan: Plan) -> None:
        self._agent, self._plan, self._start = agent, plan, agent._learner.history.size
        self._closely, self._seed = task.run < plan.watched, task.seed
        self.stops: dict[int, Callable[[], None]] = {
            round: partial(self._check, round) for round in checkpoints(plan.rounds) if plan.watched
        }
        self._troubles: list[str] = []
        self._figures = np.full((len(FIGURES), len(self.stops)), np.nan)
        self._groups: dict[str, Mapping[str, Any]] = {}

    def recommend(self, context: Any, *, actions: Any) -> dict[str, Any]:
        """Recommend from the draws at hand: many fresh ones could cost more than the run."""
        offer = self._agent._finite(context, actions)
        return offer.best_on_average(self._agent._learner.look(_FINAL_DRAWS, rough=True))

    def record(self) -> RunArrays:
        """Return what was seen, once the run is over."""
        groups = self._groups
        if any(self._troubles):
            warned = list(map(bool, self._troubles))
            groups["warning"] = {"when": warned, "text": self._troubles[warned.index(True)]}
        if self._closely:
            groups["figures"] = dict(zip(FIGURES, self._figures, strict=True))
            with self._sparing_the_run():
                self._replay()
        return {(group, k): np.asarray(v) for group in groups for k, v in groups[group].items()}

    def _check(self, round: int) -> None:
        learner, last = self._agent._learner, round == self._plan.rounds
        # A closed form has no state that could go wrong on the way.
        if self._closely and (last or not learner.sampler.closed_form):
            with self._sparing_the_run():
                rng = np.random.default_rng([self._seed, round])
                figures, points, stats, _ = measure(learner, rng, DRAWS, CHAINS, compare=last)
                self._figures[:, len(self._troubles)] = [figures.get(k, np.nan) for k in FIGURES]
                if last and points.shape[2] == learner.model.space.size:
                    kept = slice(None, None, 1 + points.size // MAX_KEPT_NUMBERS)
                    self._groups["points"] = {"points": points[:, kept]}
                    self._groups["sample_stats"] = {k: v[:, kept] for k, v in stats.items()}
        self._troubles.append(learner.trouble or "")

    def _replay(self) -> None:
        agent, rng = self._agent, np.random.default_rng([self._seed, 0])
        standing = self._plan.candidates is None and not agent.model.rows.names["context"]
        replay = Replay(agent._learner, self._start, rng, agent._offer() if standing else None)
        parts = ("told", "skipped", "stages", "chances")
        self._groups |= {"replay": {k: getattr(replay, k) for k in parts}, "pit": replay.pit}

    @contextmanager
    def _sparing_the_run(self) -> Iterator[None]:
        """Note a check that a sampler refuses: losing the run's regret would bias the rest."""
        try:
            yield
        except ValueError as error:
            self._groups.setdefault("error", {"text": str(error)})


type Groups = dict[str, dict[str, np.ndarray]]


def gather(
    agents: Mapping[str, Agent], seen: Mapping[str, Mapping[int, Groups]], plan: Plan, runs: int
) -> dict[str, xr.Dataset]:
    """Turn what each policy's runs recorded into the groups of a result, by their paths."""
    paths, tables, pits = {}, [], []
    for name, agent in agents.items():
        own = dict(sorted(seen.get(name, {}).items()))
        close = {run: groups for run, groups in own.items() if "figures" in groups}
        tables.append(_table(agent, own, close, plan, runs).expand_dims(policy=[name]))
        placed = [_pit(groups, run) for run, groups in close.items() if "pit" in groups]
        if placed:
            pits.append(xr.concat(placed, "run", join="outer").expand_dims(policy=[name]))
        for run in (run for run, groups in close.items() if "points" in groups):
            path = f"posteriors/{node_name(name, run)}"
            paths[path] = xr.Dataset(attrs={"policy": name, "run": run})
            paths |= {f"{path}/{k}": data for k, data in _posterior(agent, close[run]).items()}
    paths["checkpoints"] = xr.concat(tables, "policy").assign_attrs(draws=DRAWS, chains=CHAINS)
    if pits:
        paths["pit"] = xr.concat(pits, "policy", join="outer")
    return paths


def node_name(policy: str, run: int) -> str:
    """Name the tree of one run. A slash would start a group."""
    return f"{policy.replace('%', '%25').replace('/', '%2F')} run {run}"


def _table(
    agent: Agent, own: Mapping[int, Groups], close: Mapping[int, Groups], plan: Plan, runs: int
) -> xr.Dataset:
    rounds = checkpoints(plan.rounds)
    figures = np.full((len(FIGURES), plan.watched, len(rounds)), np.nan)
    for run, groups in close.items():
        figures[:, run] = [groups["figures"][name] for name in FIGURES]
    warned = [groups["warning"] for groups in own.values() if "warning" in groups]
    share = sum((each["when"] for each in warned), np.zeros(len(rounds))) / runs
    variables: dict[str, Any] = {
        name: (("run", "checkpoint"), values) for name, values in zip(FIGURES, figures, strict=True)
    }
    variables |= {
        "warned": ("checkpoint", share),
        "warning": _first(own, "warning", "text"),
        "skipped": _first(own, "replay", "skipped"),
        "error": _first(own, "error", "text"),
        "sampler": agent.sampler.name,
        "approximate": int(agent.sampler.approximate),
        "parameters": agent.model.space.size,
    }
    return xr.Dataset(variables, {"run": np.arange(plan.watched), "checkpoint": rounds})


def _first(runs: Mapping[int, Groups], group: str, name: str) -> str:
    return next((str(groups[group][name]) for groups in runs.values() if group in groups), "")


def _pit(groups: Groups, run: int) -> xr.Dataset:
    variables = {
        _variable_name(name, ("policy", "run", "told")): (("run", "told"), values[None])
        for name, values in groups["pit"].items()
    }
    return xr.Dataset(variables, {"run": [run], "told": groups["replay"]["told"]})


def _posterior(agent: Agent, groups: Groups) -> dict[str, xr.Dataset]:
    arrays = {"posterior": traces.free_variables(agent.model, groups["points"]["points"])}
    arrays |= {"sample_stats": groups["sample_stats"]} if "sample_stats" in groups else {}
    found = {}
    for group, node in traces.tree(agent.model, arrays).children.items():
        data = node.to_dataset().drop_attrs()
        # netCDF holds numbers and text only.
        data = data.assign_coords(
            {k: [str(x) for x in v.values] for k, v in data.coords.items() if v.dtype == object}
        )
        found[group] = data.rename({k: _variable_name(str(k)) for k in data.variables})
    if "replay" in groups and len(stages := groups["replay"]["stages"]):
        actions = map(agent.actions.action, range(agent.actions.combinations))
        labels = [", ".join(map(action_label, action.values())) for action in actions]
        variables = {"probability": (("told", "action"), groups["replay"]["chances"])}
        found["best"] = xr.Dataset(variables, {"told": stages, "action": labels})
    return found


def _variable_name(name: str, taken: tuple[str, ...] = ()) -> str:
    return f"{name}_" if name in taken else name.replace("/", "_")
