"""The checks of one agent as it stands."""

from dataclasses import dataclass, replace

import numpy as np

from ppts.diagnostics.checkpoint import MAX_JUDGED, measure
from ppts.diagnostics.judge import FIGURES, judge_model, judge_sampler
from ppts.diagnostics.limits import limits
from ppts.diagnostics.replay import Replay
from ppts.diagnostics.verdict import Verdict
from ppts.loop import traces
from ppts.loop.learner import Learner

MIN_DRAWS = 100


@dataclass(frozen=True, repr=False)
class Diagnosis(Verdict):
    """The verdict on an agent, with the sampler's ``figures`` that were assessed."""

    figures: dict[str, float]


def examine(learner: Learner, draws: int, chains: int) -> Diagnosis:
    """Check the sampler on the rows so far, and the model's predictions along them."""
    model, size = learner.model, learner.history.size
    traces.check_draws(draws, chains, min(model.space.size, MAX_JUDGED))
    if draws < MIN_DRAWS:
        raise ValueError(f"draws={draws} are too few to judge by. Give at least {MIN_DRAWS}.")
    rng = learner.view_rng
    checkpoint = measure(learner, rng, draws, chains, compare=True)
    figures = {name: np.full((1, 1), checkpoint.figures.get(name, np.nan)) for name in FIGURES}
    bounds = limits(draws, chains, model.space.size)
    # An experiment has all its runs to show a funnel; one agent has only these chains.
    bounds["divergent"] = replace(bounds["divergent"], bound=1.5 / (draws * chains))
    sampler = judge_sampler(
        figures | {"warned": np.array([bool(checkpoint.trouble)])},
        [size],
        bounds,
        approximate=learner.sampler.approximate,
        warning=checkpoint.trouble or "",
    )
    # A flat prior predicts nothing until rows have pinned it down.
    replay = Replay(learner, size // 2 if model.space.flat else 0, rng)
    pit = {name: values[None] for name, values in replay.pit.items()}
    fit = judge_model(pit, replay.told, 1, replay.skipped, sampler.ok)
    return Diagnosis(
        tuple(replace(finding, stretches=()) for finding in sampler.findings + fit.findings),
        sampler.notes + fit.notes,
        {name: float(value) for name, value in checkpoint.figures.items() if not np.isnan(value)},
        complete=sampler.complete,
    )
