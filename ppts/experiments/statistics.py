"""Regret with its uncertainty, from the result of `simulate`."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import stdtrit

from ppts import _checks as check
from ppts.experiments.problems import FailedRunWarning


class MeanWithError(NamedTuple):
    """A mean over runs, its standard error and the ends of its Student-t interval."""

    mean: xr.DataArray
    se: xr.DataArray
    low: xr.DataArray
    high: xr.DataArray


def estimate(values: xr.DataArray, ci_prob: float) -> MeanWithError:
    """Average over the finished runs. With only one, all but the mean is NaN."""
    check.coverage("ci_prob", ci_prob)
    count = values.count("run")
    freedom = (count - 1).where(count > 1)
    mean = values.mean("run")
    se = (((values - mean) ** 2).sum("run") / freedom / count) ** 0.5
    margin = se * stdtrit(freedom, (1 + ci_prob) / 2)
    return MeanWithError(mean, se, mean - margin, mean + margin)


def cumulative_regret(result: xr.DataTree) -> xr.DataArray:
    holds = isinstance(result, xr.DataTree) and "regret" in result.children
    check.require(holds, "result", type(result), "the DataTree that simulate returns")
    return result["regret"].dataset["cumulative"]


def summary(
    result: xr.DataTree,
    *,
    baseline: str | None = None,
    ci_prob: float = 0.95,
    quantiles: Sequence[float] = (0.5, 0.95),
) -> pd.DataFrame:
    """Tabulate each policy's regret at the last round.

    Parameters
    ----------
    result : DataTree
        From `simulate`.
    baseline : str, optional
        The policy that the others are compared with. The default is the first.
    ci_prob : float
        Coverage of the intervals, which are for the mean over runs.
    quantiles : sequence of float
        Quantiles over runs, which show how bad a single run can be.

    Returns
    -------
    DataFrame
        One row a policy. ``regret`` is cumulative and ``simple`` is that of the final
        recommendation. With several policies, ``difference`` and ``simple_difference`` are those
        less the baseline's, run by run. Each has ``_se``, ``_low`` and ``_high``, and the first
        two have quantiles like ``_q95``. ``runs`` counts the finished runs, and ``failed`` the
        rest, which also give a `FailedRunWarning`.
    """
    final = cumulative_regret(result).isel(round=-1)
    simple = result["regret"].dataset["simple"]
    names = final["policy"].values.tolist()
    baseline = names[0] if baseline is None else baseline
    check.require(baseline in names, "baseline", baseline, f"one of {names}")

    measures = {"regret": final, "simple": simple}
    if len(names) > 1:
        measures["difference"] = final - final.sel(policy=baseline, drop=True)
        measures["simple_difference"] = simple - simple.sel(policy=baseline, drop=True)
    columns: dict[str, xr.DataArray] = {}
    for name, values in measures.items():
        parts = estimate(values, ci_prob)
        columns |= {
            name: parts.mean,
            **{f"{name}_{k}": getattr(parts, k) for k in parts._fields[1:]},
        }
        for level in quantiles if name in ("regret", "simple") else ():
            check.fraction("a quantile", level)
            columns[f"{name}_q{100 * level:g}"] = values.quantile(level, "run")
    columns |= {"runs": final.count("run"), "failed": final.isnull().sum("run")}

    if failed := int(columns["failed"].sum()):
        seeds = result["runs"].dataset["seed"].values[final.isnull().any("policy")]
        warnings.warn(
            f"{failed} failed run(s) are left out of these figures, which may bias them. Seeds: "
            f"{np.array2string(seeds, threshold=6)}; result['runs']['error'] has the errors",
            FailedRunWarning,
            stacklevel=2,
        )
    table = {name: values.values for name, values in columns.items()}
    return pd.DataFrame(table, index=pd.Index(names, name="policy"))
