import itertools

import numpy as np
import pymc as pm
import pytest

import ppts


def _banners(labels=("A", "B", "C"), successes=1.0, **options):
    with pm.Model(coords={"banners": list(labels)}) as model:
        banner = pm.Data("banner", np.empty(0, dtype=int))
        clicked = pm.Data("clicked", np.empty(0, dtype=int))
        rate = pm.Beta("rate", successes, 1, dims="banners")
        pm.Bernoulli("click", rate[banner], observed=clicked)
    return ppts.Agent(model, {"banner": list(labels)}, seed=0, **options)


@pytest.fixture(scope="session")
def make_banners():
    return _banners


@pytest.fixture(scope="session")
def _compiled_banners():
    return _banners()


@pytest.fixture
def banners(_compiled_banners):
    """Three Beta-Bernoulli arms."""
    return _compiled_banners.clone(seed=0)


@pytest.fixture(params=["memory", "sqlite"])
def keep(request, tmp_path):
    """Put an agent's record in each storage in turn."""
    paths = (tmp_path / f"{number}.db" for number in itertools.count())
    return lambda agent: agent if request.param == "memory" else ppts.Study(agent, next(paths))


@pytest.fixture(scope="session")
def _compiled_shop():
    with pm.Model() as model:
        price = pm.Data("price", np.empty(0))
        traits = pm.Data("traits", np.empty((0, 2)))
        visitors = pm.Data("visitors", np.empty(0, dtype=int))
        sold = pm.Data("sold", np.empty(0, dtype=int))
        returned = pm.Data("returned", np.empty(0, dtype=int))
        chance = pm.math.sigmoid(traits @ pm.Normal("taste", shape=2) - price)
        pm.Binomial("sales", visitors, chance, observed=sold)
        pm.Binomial("returns", sold, pm.Beta("regret", 1, 1), observed=returned)
        pm.Deterministic("reward", price * chance)
    return ppts.Agent(model, {"price": [1.0, 2.5]}, context=["traits"], exposure={"visitors": 1})


@pytest.fixture
def shop(_compiled_shop):
    """A vector context, an exposure, and two outcomes of which one feeds the other."""
    return _compiled_shop.clone(seed=0)
