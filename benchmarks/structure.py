"""Models of many parameters beside the peers: ``python -m benchmarks.structure [NAME ...]``.

ppts plays whole runs of 10,000 rounds. A peer that takes milliseconds a round is timed for a few
rounds at several stages of the same history.
"""

import resource
import sys
import time
from functools import partial

from benchmarks import rounds  # isort: skip (it sets the threads)

import numpy as np
import pymc as pm
from scipy import sparse
from scipy.special import expit

import ppts
from benchmarks.rounds import ROUNDS, arms_model, report

STAGES = range(500, ROUNDS, 1000)


def seconds(call, *arguments):
    start = time.process_time()
    call(*arguments)
    return time.process_time() - start


def whole_run(agent, respond, contexts=None):
    """Return the seconds a round, and the agent that played. Compilation is left out."""

    def play(player, count):
        for t in range(count):
            decision = player.ask(contexts and contexts[t])
            player.tell(decision, respond(decision))

    print(f"  (the first 200 rounds, with compilation: {seconds(play, agent.clone(), 200):.1f} s)")
    return seconds(play, played := agent.clone(seed=0), ROUNDS) / ROUNDS, played


def separate_model(arms, features):
    with pm.Model() as model:
        arm, y = pm.Data("arm", np.empty(0, int)), pm.Data("y", np.empty(0, int))
        x, slopes = pm.Data("x", np.empty((0, features))), pm.Normal("w", shape=(arms, features))
        pm.Bernoulli("click", logit_p=(slopes[arm] * x).sum(axis=-1), observed=y)
    return model


def separate_peer(x, slopes, rng):
    """Seconds a round for one of bayesianbandits' online Laplace learners on each arm."""
    from bayesianbandits import BayesianGLM

    def play():
        for row in x[:, None]:
            best = np.argmax([learner.sample(row)[0] for learner in learners])
            learners[best].partial_fit(row, 1.0 * (rng.logistic() < row @ slopes[best]))

    learners = [BayesianGLM(alpha=1.0, link="logit") for _ in slopes]
    return seconds(play) / len(x)


def separate(rng):
    """Arms that each have their own logistic regression on a context."""
    for arms, features, target in (10, 30, 5), (40, 25, 10):
        slopes = rng.normal(size=(arms, features))
        x = rng.normal(size=(ROUNDS, features)) / np.sqrt(features)

        def respond(decision, slopes=slopes):
            return int(rng.logistic() < decision.context["x"] @ slopes[decision.index])

        agent = ppts.Agent(separate_model(arms, features), {"arm": range(arms)}, context=["x"])
        ours, _ = whole_run(agent, respond, [{"x": row} for row in x])
        print(f"  {arms} arms on {features} features")
        report("bayesianbandits", ours, separate_peer(x[:2000], slopes, rng), target)


def hierarchy(rng):
    """Hierarchical logit-normal arms, beside NumPy drawing as many independent Beta arms."""
    for count in 1000, 3000, 100_000:
        rates, agent = expit(rng.normal(-1, 0.5, count)), arms_model(count, hierarchical=True)
        ours, played = whole_run(
            ppts.Agent(agent, {"x": range(count)}),
            lambda decision, rates=rates: int(rng.random() < rates[decision.index]),
        )
        arms, clicks = played.history["x"].to_numpy(), played.history["y"].to_numpy()
        theirs = []
        for stage in STAGES:
            a, b = (1 + np.bincount(arms[:stage], y[:stage], count) for y in (clicks, 1 - clicks))
            theirs += [seconds(rng.beta, a, b) for _ in range(20)]
        ratio = ours / np.mean(theirs)
        print(
            f"  {count:,} arms: ppts {ours * 1e6:,.0f} us, NumPy {np.mean(theirs) * 1e6:,.0f} us: "
            f"{ratio:.1f} times as long (target at most 3, {'met' if ratio <= 3 else 'MISSED'})"
        )


def crossed_model(users, items):
    with pm.Model() as model:
        user, item, y = (pm.Data(name, np.empty(0, int)) for name in ("user", "item", "y"))
        by_user = pm.HalfNormal("user_spread") * pm.Normal("user_z", shape=users)
        by_item = pm.HalfNormal("item_spread") * pm.Normal("item_z", shape=items)
        logit = pm.Normal("level", -1) + by_user[user] + by_item[item]
        pm.Bernoulli("click", logit_p=logit, observed=y)
    return model


def crossed_peer(history, users, items):
    """Seconds a round for bayesianbandits' sparse Laplace learner, with both spreads fixed."""
    from bayesianbandits import BayesianGLM

    def design(user, item):
        cells = np.c_[np.zeros_like(item), 1 + item, 1 + items + user].ravel()
        starts, shape = 3 * np.arange(len(item) + 1), (len(item), 1 + items + users)
        return sparse.csc_array(sparse.csr_array((np.ones(len(cells)), cells, starts), shape))

    def play(rows):
        for row in rows:
            learner.sample(offers[row])
            learner.partial_fit(chosen[row], y[row : row + 1])

    user, item, y = (history[name].to_numpy() for name in ("user", "item", "y"))
    times = []
    for stage in STAGES:
        learner, rows = BayesianGLM(alpha=4.0, link="logit", sparse=True), range(stage, stage + 5)
        learner.fit(design(user[:stage], item[:stage]), y[:stage])
        offers = {row: design(np.full(items, user[row]), np.arange(items)) for row in rows}
        chosen = {row: design(user[row : row + 1], item[row : row + 1]) for row in rows}
        times.append(seconds(play, rows) / len(rows))
    return np.mean(times)


def crossed(rng):
    """Users crossed with items, both spreads learned."""
    for users, items in (2000, 50), (200_000, 100):
        by_user, by_item = rng.normal(0, 0.5, users), rng.normal(-1, 0.5, items)

        def respond(decision, by_user=by_user, by_item=by_item):
            return int(rng.logistic() < by_user[decision.context["user"]] + by_item[decision.index])

        agent = ppts.Agent(crossed_model(users, items), {"item": range(items)}, context=["user"])
        contexts = [{"user": user} for user in rng.integers(users, size=ROUNDS).tolist()]
        ours, played = whole_run(agent, respond, contexts)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(f"  {users:,} users and {items} items; the process peaked at {peak:.2f} GB")
        report("bayesianbandits", ours, crossed_peer(played.history, users, items), 5)


def shops_model(count):
    with pm.Model() as model:
        shop, y = pm.Data("shop", np.empty(0, int)), pm.Data("y", np.empty(0, int))
        price = pm.Data("price", np.empty(0))
        root, _, _ = pm.LKJCholeskyCov("root", n=2, eta=2, sd_dist=pm.HalfNormal.dist(0.5))
        own = pm.Normal("typical", [1, -1.5], 0.5) + pm.Normal("z", shape=(count, 2)) @ root.T
        demand = pm.math.exp(own[shop, 0] + own[shop, 1] * pm.math.log(price))
        pm.Deterministic("reward", (price - 0.4) * demand)
        pm.Poisson("sales", demand, observed=y)
    return model


def nutpie_seconds(compiled, rows, **settings):
    import nutpie

    sample = partial(nutpie.sample, chains=1, draws=1, progress_bar=False, return_raw_trace=True)
    return seconds(partial(sample, compiled.with_data(**rows), seed=0, **settings))


def compile_nutpie(model, rows):
    import nutpie

    pm.set_data(rows, model)
    return nutpie.compile_pymc_model(model, var_names=[rv.name for rv in model.free_RVs])


def columns(history, count):
    return {name: column.to_numpy()[:count].copy() for name, column in history.items()}


def shops(rng):
    """90 shops with their own intercept and slope under a learned covariance."""
    own = rng.multivariate_normal([1, -1.5], [[0.2, 0.05], [0.05, 0.1]], 90)

    def respond(decision):
        level, slope = own[decision.context["shop"]]
        return rng.poisson(np.exp(level) * decision.action["price"] ** slope)

    agent = ppts.Agent(shops_model(90), {"price": np.linspace(0.6, 2.5, 20)}, context=["shop"])
    contexts = [{"shop": shop} for shop in rng.integers(90, size=ROUNDS).tolist()]
    ours, played = whole_run(agent, respond, contexts)
    rows = played.history.astype({"shop": "int32", "y": "int32"})
    compiled = compile_nutpie(shops_model(90), columns(rows, 100))
    theirs = [nutpie_seconds(compiled, columns(rows, stage), tune=100) for stage in STAGES]
    report("nutpie", ours, np.mean(theirs), 50)


def history(rng):
    """From 100,000 crossed rows to the first decision, beside nutpie's default warm-up."""
    users, items, count = 2000, 50, 100_000
    user, item = (rng.integers(size, size=count, dtype="int32") for size in (users, items))
    logit = rng.normal(0, 0.5, users)[user] + rng.normal(-1, 0.5, items)[item]
    rows = {"user": user, "item": item, "y": (rng.logistic(size=count) < logit).astype("int32")}
    agent = ppts.Agent(crossed_model(users, items), {"item": range(items)}, context=["user"])

    def decide(player, size):
        player.observe({name: cells[:size] for name, cells in rows.items()})
        player.ask({"user": 0})

    decide(agent.clone(), 100)
    ours = seconds(decide, agent.clone(seed=0), count)
    theirs = nutpie_seconds(compile_nutpie(crossed_model(users, items), rows), rows)
    report("nutpie", ours, theirs, 2)


def dense(rng):
    """One logistic regression, 50 new candidates a round, over the first 300 rounds."""
    from bayesianbandits import BayesianGLM

    for size in 100, 1000:
        x = rng.normal(size=(300, 50, size)) / np.sqrt(size)
        clicks = 1.0 * (rng.logistic(size=(300, 50)) < x @ rng.normal(size=size))
        agent = ppts.Agent(rounds.logistic_model(size), {"x": x[0]}, seed=0)
        rounds.play(agent.clone(), clicks[:20], x)
        print(f"  {size:,} coefficients")
        ours, theirs = rounds.play(agent, clicks, x), rounds.play_learner(BayesianGLM(), clicks, x)
        report("bayesianbandits", ours, theirs, 2)


def spike(rng):
    """Spike and slab on 100 features, beside a Normal learner, over the first 1,000 rounds."""
    from bayesianbandits import NormalRegressor

    with pm.Model() as model:
        features, y = pm.Data("x", np.empty((0, 100))), pm.Data("y", np.empty(0))
        beta = pm.Bernoulli("active", 0.05, shape=100) * pm.Normal("size", shape=100)
        pm.Normal("response", features @ beta, 1, observed=y)
    x = rng.normal(size=(1000, 50, 100))
    outcomes = x[..., :5] @ rng.normal(size=5) + rng.normal(size=(1000, 1))
    agent = ppts.Agent(model, {"x": x[0]}, seed=0)
    rounds.play(agent.clone(), outcomes[:20], x)
    theirs = rounds.play_learner(NormalRegressor(alpha=1.0, beta=1.0), outcomes, x)
    report("bayesianbandits", rounds.play(agent, outcomes, x), theirs, 1)


if __name__ == "__main__":
    for workload in separate, hierarchy, crossed, shops, dense, spike, history:
        if workload.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            print(workload.__doc__, flush=True)
            workload(np.random.default_rng(0))
