"""From recorded figures to a verdict."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from ppts.diagnostics.limits import PARETO_K, REPARAMETERISE, Threshold, limits
from ppts.diagnostics.ranks import scores, z_test
from ppts.diagnostics.verdict import FALSE_ALARMS, Finding, Verdict
from ppts.kernels.machine import Array

FIGURES = (
    "r_hat", "ess_bulk", "ess_tail", "bfmi", "divergent", "pareto_k", "stickiness", "shift",
    "misscale",
)  # fmt: skip
# The share of runs in which a sampler's own warning is more than a rare accident.
WARNED = 0.1
STRETCHES = 8
# Vague priors cost a few divergences early on; later, one in a hundred rounds is allowed.
_DIVERGENCES_A_RUN, _FEW_DIVERGENCES = 2, 10
# Thousands of outcomes expose misfits too slight to matter. This is in standard deviations.
_LEAST_MISFIT = 0.1
_MIN_OUTCOMES = 20
_TAILS = "Try a likelihood with heavier tails, such as pm.StudentT or pm.NegativeBinomial"
_CENTRE = "Widen or move the prior, or set window= or discount= if the world changes."
_MISFITS = {
    ("location", True): ("are higher than predicted", _CENTRE),
    ("location", False): ("are lower than predicted", _CENTRE),
    ("spread", True): (
        "fall too often in the tails of their predictions",
        f"{_TAILS}, learn the noise's scale, or set window= or discount= if the world changes.",
    ),
    ("spread", False): (
        "fall too often in the middle of their predictions",
        f"The assumed noise is too wide, or rare outliers inflate it. {_TAILS}.",
    ),
    ("shape", True): ("are more peaked and heavy-tailed than predicted", f"{_TAILS}."),
    ("shape", False): (
        "are flatter than predicted, or have two humps",
        "Choose a likelihood that fits their range, or add the context that separates them.",
    ),
}


def diagnose(result: xr.DataTree) -> Verdict:
    """Say whether an experiment's samplers and models can be trusted.

    If they can and regret is still high, what is left is the problem's difficulty, or luck.

    Parameters
    ----------
    result : DataTree
        From `simulate`.

    Returns
    -------
    Verdict
        Each finding names its policy and the rounds that failed.
    """
    if not (isinstance(result, xr.DataTree) and "regret" in result.children):
        raise ValueError(
            f"diagnose takes the DataTree that simulate returns, not {type(result).__name__}. "
            "For an agent, call agent.diagnose()."
        )
    if "checkpoints" not in result.children:
        note = "Not assessed: the experiment had no agent, or diagnostics=False."
        return Verdict((), (note,), complete=False)
    checks, bounds = result["checkpoints"].to_dataset(), limits_of(result)
    findings: list[Finding] = []
    notes, complete = [], True
    for policy in checks["policy"].values.tolist():
        own = checks.sel(policy=policy)
        sampler = judge_sampler(
            {name: own[name].values for name in (*FIGURES, "warned")},
            own["checkpoint"].values,
            bounds,
            approximate=bool(own["approximate"]),
            warning=own["warning"].item(),
        )
        sampler = replace(sampler, findings=(*sampler.findings, *_divergences(result, policy)))
        told, pit = pit_of(result, policy)
        model = judge_model(pit, told, checks.sizes["policy"], own["skipped"].item(), sampler.ok)
        findings += [replace(each, policy=policy) for each in sampler.findings + model.findings]
        notes += [f"{policy}: {note}" for note in sampler.notes + model.notes]
        if error := own["error"].item():
            notes.append(f"{policy}: A check could not be made. {error}")
        complete &= sampler.complete and not error
    return Verdict(tuple(findings), tuple(notes), complete=complete)


def _divergences(result: xr.DataTree, policy: str) -> Iterator[Finding]:
    """Judge the divergences of every run's own rounds, which show a funnel sooner than chains."""
    if "divergences" not in result["stats"]:
        return
    each = result["stats"].dataset["divergences"].sel(policy=policy)
    rounds, totals = each["round"].values, each.sum("run").values.cumsum()
    ends = np.unique(rounds.searchsorted(result["checkpoints"].coords["checkpoint"].values))
    runs, rounds, totals = each.sizes["run"], rounds[ends], totals[ends]
    allowed = np.maximum(runs * np.maximum(_DIVERGENCES_A_RUN, rounds / 100), _FEW_DIVERGENCES)
    if (failed := (totals > allowed) & (np.diff(totals, prepend=0) > 0)).any():
        problem = (
            f"The sampler had {totals[-1] / runs:.3g} divergences a run, so part of the posterior "
            "may be missed."
        )
        yield Finding("divergences", "sampler", problem, REPARAMETERISE, "", _spans(rounds, failed))


def limits_of(result: xr.DataTree) -> dict[str, Threshold]:
    """Return the bounds for a result, which allow for every check in it."""
    checks = result["checkpoints"].to_dataset()
    comparisons = int(checks["parameters"].sum()) * checks["r_hat"][0].size
    return limits(checks.attrs["draws"], checks.attrs["chains"], comparisons)


def pit_of(result: xr.DataTree, policy: str) -> tuple[Array, dict[str, Array]]:
    """Return the positions of a policy's placed outcomes, and each column's PIT by run."""
    if "pit" not in result.children or policy not in result["pit"].coords["policy"].values:
        return np.empty(0, int), {}
    own = result["pit"].to_dataset().sel(policy=policy)
    return own["told"].values, {str(k): v.values for k, v in own.items() if v.notnull().any()}


def judge_sampler(
    figures: Mapping[str, Array],
    rounds: Any,
    bounds: Mapping[str, Threshold],
    *,
    approximate: bool,
    warning: str,
) -> Verdict:
    """Judge figures by run and checkpoint; ``warned`` is a share of the runs, by checkpoint."""
    findings, notes = [], []
    if (often := figures["warned"] > WARNED).any():
        problem, _, mend = warning.partition(". ")
        findings.append(
            Finding("warning", "sampler", f"{problem}.", mend, "", _spans(rounds, often))
        )
    elif warning:
        notes.append(f"The sampler warned in a few runs. {warning}")
    for name, limit in bounds.items():
        if (failed := limit.fails(figures[name]).any(axis=0)).any():
            problem = limit.problem.format(limit.worst(figures[name]))
            stretches = _spans(rounds, failed)
            findings.append(Finding(name, "sampler", problem, limit.mend, "", stretches))

    needed = ["pareto_k"] if approximate else ["r_hat", "ess_bulk", "ess_tail"]
    missing = [name for name in needed if np.isnan(figures[name][:, -1]).all()]
    if missing:
        notes.append(f"Not assessed: {', '.join(missing)}. One chain or a failed run has none.")
    if not findings and figures["divergent"][:, -1].max() > 0:
        notes.append("A few of the last draws had divergences, too few to fail the sampler.")
    if approximate:
        notes.append("Not assessed: R-hat and ESS, since an approximation runs no chains.")
        if (k := np.fmax.reduce(figures["pareto_k"], axis=None)) > PARETO_K and not findings:
            notes.append(
                f"Pareto k reached {k:.2f}, but no other check confirms a poor fit: above "
                f"{PARETO_K} it is often noise, or the sum of many small errors."
            )
    return Verdict(tuple(findings), tuple(notes), complete=not missing)


def judge_model(
    pit: Mapping[str, Array], told: Array, policies: int, skipped: str, sampler_ok: bool
) -> Verdict:
    """Test that PIT values, by run and position, are uniform: over all, and in each stretch."""
    if not any(np.isfinite(values).sum() >= _MIN_OUTCOMES for values in pit.values()):
        reason = skipped or f"there are fewer than {_MIN_OUTCOMES} outcomes"
        return Verdict((), (f"Not assessed: the model's predictions, since {reason}.",))
    parts = np.array_split(np.arange(len(told)), min(STRETCHES, len(told)))
    chance = FALSE_ALARMS / (policies * len(pit) * (len(parts) + 1))
    findings = []
    for name, values in pit.items():
        overall = list(_misfits(values, chance))
        local = [list(_misfits(values[:, part], chance)) for part in parts]
        if found := overall or [misfit for misfits in local for misfit in misfits]:
            effect, test = max(found, key=lambda misfit: abs(misfit[0]))
            problem, mend = _MISFITS[test, effect > 0]
            mend += "" if sampler_ok else " Mend the sampler first: it may be the cause."
            failed = np.array([bool(misfits) or not any(local) for misfits in local])
            stretches = _spans([told[part[-1]] for part in parts], failed)
            problem = f"Outcomes {name!r} {problem}."
            findings.append(Finding("predictive", "model", problem, mend, "", stretches))
    return Verdict(tuple(findings), ())


def _misfits(pit: Array, chance: float) -> Iterator[tuple[float, str]]:
    pit = pit[np.isfinite(pit)]
    tests = scores(pit) | {"shape": scores(np.abs(2 * pit - 1))["spread"]}
    for test, values in tests.items():
        if len(pit) and z_test(values) < chance / len(tests) and abs(values.mean()) > _LEAST_MISFIT:
            yield float(values.mean()), test


def _spans(ends: Sequence[int] | Array, failed: Array) -> tuple[tuple[int, int], ...]:
    """Join the stretches that end at failed checks."""
    spans: list[tuple[int, int]] = []
    for before, end, fails in zip([0, *ends], ends, failed, strict=False):
        if fails:
            first = spans.pop()[0] if spans and spans[-1][1] == before else before + 1
            spans.append((int(first), int(end)))
    return tuple(spans)
