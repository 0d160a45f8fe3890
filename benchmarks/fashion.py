"""A multilevel model of real clicks, beside nutpie: ``python -m benchmarks.fashion FILE``.

The file is ``obd_random_men.csv`` of the Open Bandit Dataset (Saito et al., arXiv:2008.07146).
"""

import sys
import time

import arviz as az
import numpy as np
import nutpie
import pandas as pd
import pymc as pm

import ppts

FEATURES = [f"user_feature_{number}" for number in range(4)]
GROUPS = ["item_id", "position", *FEATURES]


def main(path):
    table = pd.read_csv(path)
    codes = {name: pd.factorize(table[name], sort=True)[0] for name in GROUPS}
    with pm.Model() as model:
        logit = pm.Normal("level", -4, 2)
        for name, levels in codes.items():
            offsets = pm.Normal(f"{name}_z", shape=len(set(levels)))
            logit += pm.HalfNormal(f"{name}_spread", 0.5) * offsets[pm.Data(name, levels)]
        pm.Bernoulli("clicked", logit_p=logit, observed=pm.Data("click", table["click"].to_numpy()))
    actions = {name: range(codes[name].max() + 1) for name in GROUPS[:2]}
    print(agent := ppts.Agent(model, actions, context=FEATURES, seed=0))
    compiled = nutpie.compile_pymc_model(model)
    agent.ask(dict.fromkeys(FEATURES, 0))
    samplers = {
        "ppts": agent.posterior,
        "nutpie": lambda: nutpie.sample(compiled, seed=0, chains=4, cores=1, progress_bar=False),
    }
    summaries = []
    for name, sample in samplers.items():
        start, names = time.process_time(), [rv.name for rv in model.free_RVs]
        summaries.append(az.summary(sample(), var_names=names, round_to="none"))
        least = summaries[-1]["ess_bulk"].min()
        print(f"{name}: {time.process_time() - start:.0f} s, least effective size {least:,.0f}")
    ours, theirs = summaries
    for figure in "mean", "sd":
        errors = np.hypot(ours[f"mcse_{figure}"], theirs[f"mcse_{figure}"])
        gaps = (ours[figure] - theirs[figure]).abs() / errors
        print(
            f"{len(gaps)} values of the {figure} agree within {gaps.max():.1f} Monte Carlo errors"
        )


if __name__ == "__main__":
    main(sys.argv[1])
