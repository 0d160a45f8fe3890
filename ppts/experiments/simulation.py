"""Play policies against the same truths many times, on any number of workers."""

import math
import os
import platform
import secrets
import warnings
from collections.abc import Generator, Mapping
from contextlib import closing, nullcontext
from importlib.metadata import version
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
import xarray as xr
from rich.console import Console
from rich.progress import Progress

from ppts import _checks as check
from ppts.experiments.contexts import given_contexts, past_contexts
from ppts.experiments.digest import digest, own_code
from ppts.experiments.environments import Belief
from ppts.experiments.problems import Problems
from ppts.experiments.protocols import Environment, Policy, is_agent
from ppts.experiments.record import kept_rounds
from ppts.experiments.result import Collector
from ppts.experiments.run import Draw, Plan, Report, Task, execute
from ppts.experiments.store import OWN_CODE, Store, stored_reports, stored_settings
from ppts.experiments.world import check_environment, first_actions, per_run

MAX_ROUNDS = 10**7
MAX_RUNS = 10**6
MAX_POINTS = 4 * 10**7
MAX_WATCHED = 5
MAX_SEED = 2**63 - 1
LIBRARIES = ("ppts", "pymc", "pytensor", "arviz", "numba", "numpy", "scipy")


def simulate(
    agents: Policy | Mapping[str, Policy],
    environment: Environment | None = None,
    *,
    rounds: int,
    runs: int,
    contexts: pd.DataFrame | Draw | None = None,
    candidates: Draw | None = None,
    seed: int | None = None,
    jobs: int | None = None,
    out: str | os.PathLike[str] | None = None,
    thin: int = 1,
    diagnostics: bool = True,
    progress: bool = True,
) -> xr.DataTree:
    """Measure the regret of policies, each on the same truths, contexts and random numbers.

    Parameters
    ----------
    agents : Policy or mapping of str to Policy
        Each run plays a clone, so they are left unchanged.
    environment : Environment, optional
        By default each run draws its truth from the first agent's model and history.
    rounds, runs : int
        At most 10 million rounds and a million runs.
    contexts : DataFrame or callable, optional
        Rows to resample, or a function of ``(rng, round)`` that returns a mapping of columns.
        The default resamples the agent's history.
    candidates : callable, optional
        A function of ``(rng, round)`` that returns the round's actions, in any form that
        ``actions=`` takes.
    seed : int, optional
        By default the one stored in `out`, or else a fresh one. The result records it.
    jobs : int, optional
        Worker processes, or -1 for one a core. The default is one, or what an enclosing
        ``joblib.parallel_config`` says. It changes nothing in the result but the timings.
    out : path, optional
        A folder that keeps each run as it ends. The same call then resumes; another is refused.
    thin : int
        RunArrays every `thin`-th round, and the last. Cumulative regret stays exact.
    diagnostics : bool
        Check each agent's sampler and model, in a tenth of the runs (from 1 to 5). It changes no
        decision. `diagnose` gives the verdict.
    progress : bool
        Show a progress bar in a terminal or notebook.

    Returns
    -------
    xarray.DataTree
        With groups ``regret``, ``actions``, ``outcomes``, ``stats``, ``runs`` and, where known,
        ``truth``; the diagnostics are ``checkpoints``, ``pit`` and ``posteriors``.
        ``result["regret"]["cumulative"]`` has dims ``("policy", "run", "round")``, where
        ``round`` is the number of rounds played.

    Raises
    ------
    RunError
        If a policy's first five runs all fail. Other failures give a `FailedRunWarning`.
    SettingsChanged
        If `out` holds runs of another experiment.

    See Also
    --------
    summary, diagnose, plot_regret, plot_diagnostics
    """
    policies = _named(agents)
    names, players = list(policies), list(policies.values())
    if environment is None:
        environment = Belief(next((p for p in players if is_agent(p)), players[0]))  # type: ignore[arg-type]
    check_environment(environment)
    rounds, runs = (
        check.whole("rounds", rounds, 1, MAX_ROUNDS),
        check.whole("runs", runs, 1, MAX_RUNS),
    )
    thin = _check_thin(thin, rounds, runs * len(players))
    jobs = None if jobs is None else check.whole("jobs", jobs, -1)
    check.require(jobs != 0, "jobs", jobs, "a number of workers, or -1 for one a core")
    expected = "a function of (rng, round)"
    check.require(candidates is None or callable(candidates), "candidates", candidates, expected)
    if seed is None:
        stored = {} if out is None else stored_settings(Path(out))
        seed = stored.get("seed", secrets.randbelow(MAX_SEED))
    seed = check.whole("seed", seed, 0, MAX_SEED)

    plan = Plan(
        rounds,
        thin,
        first_actions(environment, *players),
        given_contexts(contexts),
        past_contexts(*players, getattr(environment, "agent", None)),
        candidates,
        min(max(runs // 10, 1), MAX_WATCHED) if diagnostics else 0,
    )
    settings = _settings(plan, runs, seed)
    store = (
        None if out is None else Store(Path(out), settings | _digests(policies, environment, plan))
    )

    seeds, truth_rng = _randomness(seed, runs)
    collector = Collector(names, seeds, kept_rounds(rounds, thin))
    problems = Problems(names, runs)
    tasks = []
    for run in range(runs):
        for task in (Task(policy, run, seeds[run]) for policy in range(len(players))):
            if report := store and store.load(task):
                collector.add(report)
                problems.add(report)
            else:
                tasks.append(task)

    if tasks:
        environments = per_run(environment, runs, truth_rng)
        with closing(_execute_all(tasks, players, environments, plan, jobs, progress)) as reports:
            for report in reports:
                if store and not report.error:
                    store.save(report)
                collector.add(report)
                problems.add(report)
    problems.warn()
    described = {"environment": type(environment).__name__, "policies": _described(policies)}
    return collector.tree(settings | described, _diagnostics(policies, collector, plan, runs))


def load(
    folder: str | os.PathLike[str], agents: Policy | Mapping[str, Policy] | None = None
) -> xr.DataTree:
    """Read the runs that `simulate` kept in a folder, whichever release of ppts played them.

    Parameters
    ----------
    folder : path
        What was given as ``out``.
    agents : Policy or mapping of str to Policy, optional
        As they were given to `simulate`. They name the variables of the diagnostics, which are
        left out without them.

    Returns
    -------
    xarray.DataTree
        As from `simulate`. A run that never finished has NaN regret.
    """
    stored = stored_settings(Path(folder))
    check.require(stored, "folder", folder, "one that holds a finished run of simulate(out=)")
    names, rounds, runs, thin = (stored[key] for key in ("policies", "rounds", "runs", "thin"))
    policies = {} if agents is None else _named(agents)
    check.require(list(policies) in ([], names), "agents", list(policies), f"named {names}")
    seeds, _ = _randomness(stored["seed"], runs)
    collector = Collector(names, seeds, kept_rounds(rounds, thin))
    tasks = (Task(policy, run, seeds[run]) for run in range(runs) for policy in range(len(names)))
    for report in stored_reports(Path(folder), tasks):
        collector.add(report)
    plan = Plan(rounds, thin, None, None, None, None, stored["diagnostics"])
    settings = {name: value for name, value in stored.items() if not name.endswith(" digest")}
    settings["policies"] = _described(policies) or "\n".join(names)
    return collector.tree(settings, _diagnostics(policies, collector, plan, runs))


def _randomness(seed: int, runs: int) -> tuple[list[int], np.random.Generator]:
    """Return each run's seed, and the generator of the truths."""
    seed_rng, truth_rng = np.random.default_rng(seed).spawn(2)
    return seed_rng.integers(MAX_SEED, size=runs).tolist(), truth_rng


def _diagnostics(
    policies: dict[str, Any], collector: Collector, plan: Plan, runs: int
) -> dict[str, xr.Dataset]:
    agents = {name: policy for name, policy in policies.items() if is_agent(policy)}
    if not (plan.watched and agents):
        return {}
    # Imported here so that experiments with no agent never wait for PyMC.
    from ppts.experiments.watch import gather

    return gather(agents, collector.watched, plan, runs)


def _watcher(policy: Policy) -> Any:
    if not is_agent(policy):
        return None
    from ppts.experiments.watch import Watch

    return Watch


def _execute_all(
    tasks: list[Task],
    policies: list[Policy],
    environments: list[Environment],
    plan: Plan,
    jobs: int | None,
    progress: bool,
) -> Generator[Report]:
    """Yield each task's report as it ends."""
    # Memory-mapped arrays would be read-only, which compiled code treats as another type.
    parallel = joblib.Parallel(jobs, return_as="generator_unordered", max_nbytes=None)
    console = Console(stderr=True)
    if console.is_jupyter:
        # rich's notebook display needs ipywidgets; a notebook also redraws a plain line.
        console = Console(force_jupyter=False, force_terminal=True, width=80)
    visible = progress and console.is_terminal
    total = len(policies) * len(environments)
    done = total - len(tasks)
    bar = Progress(console=console, transient=True, refresh_per_second=2)
    with bar if visible else nullcontext():
        row = bar.add_task("Simulating", total=total, completed=done)

        def tick(round: int) -> None:
            bar.update(row, completed=done + round / plan.rounds)

        # Only a run in this process can move the bar while it plays.
        local_tick = tick if visible and parallel.n_jobs == 1 else None
        watchers = list(map(_watcher, policies))
        reports = parallel(
            joblib.delayed(execute)(
                task,
                policies[task.policy],
                environments[task.run],
                plan,
                watchers[task.policy],
                local_tick,
            )
            for task in tasks
        )
        try:
            for report in reports:
                yield report
                done += 1
                tick(0)
        finally:
            # After an error, joblib's note on the cancelled tasks would only distract from it.
            with warnings.catch_warnings(action="ignore"):
                reports.close()


def _named(agents: Any) -> dict[str, Policy]:
    if not isinstance(agents, Mapping):
        agents = {type(agents).__name__.lower(): agents}
    check.require(agents, "agents", agents, "a policy, or a mapping of names to policies")
    for name, policy in agents.items():
        check.require(isinstance(name, str), "a policy's name", name, "a string")
        example = "an Agent; give several as a mapping of names to policies"
        check.has_methods(f"policy {name!r}", policy, "clone", "ask", "tell", example=example)
    return dict(agents)


def _check_thin(thin: int, rounds: int, tasks: int) -> int:
    thin = check.whole("thin", thin, 1)
    least = math.ceil(rounds / max(MAX_POINTS // tasks, 1))
    expected = f"at least {least}, as a result holds at most {MAX_POINTS:,} rounds over all runs"
    check.require(thin >= least, "thin", thin, expected)
    return min(thin, rounds)


def _settings(plan: Plan, runs: int, seed: int) -> dict[str, Any]:
    return {
        "seed": seed,
        "rounds": plan.rounds,
        "runs": runs,
        "thin": plan.thin,
        "diagnostics": plan.watched,
        "python_version": platform.python_version(),
        **{f"{library}_version": version(library) for library in LIBRARIES},
    }


def _digests(policies: dict[str, Policy], environment: Environment, plan: Plan) -> dict[str, Any]:
    # A policy's own seed is no setting: every run replaces it.
    return {
        "policies": list(policies),
        OWN_CODE: own_code(),
        **{f"policy {name!r} digest": digest(p.clone(seed=0)) for name, p in policies.items()},
        "the environment digest": digest(environment),
        "the contexts digest": digest(plan.contexts),
        "the candidates digest": digest(plan.candidates),
    }


def _described(policies: dict[str, Policy]) -> str:
    """Describe each policy by its repr, unless that is only its address."""
    return "\n".join(
        f"{name}: {type(policy).__name__ if type(policy).__repr__ is object.__repr__ else policy!r}"
        for name, policy in policies.items()
    )
