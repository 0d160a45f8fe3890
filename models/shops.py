"""A price for each of 90 shops, whose demand and elasticity are learned with their covariance."""

import numpy as np
import pymc as pm

import ppts

SHOPS, COST = 90, 0.4

with pm.Model() as model:
    shop = pm.Data("shop", np.empty(0, dtype=int))
    price = pm.Data("price", np.empty(0))
    sold = pm.Data("sold", np.empty(0, dtype=int))
    root, _, _ = pm.LKJCholeskyCov("root", n=2, eta=2, sd_dist=pm.HalfNormal.dist(0.5))
    own = pm.MvNormal("own", pm.Normal("typical", [1, -1.5], 0.5), chol=root, shape=(SHOPS, 2))
    demand = pm.math.exp(own[shop, 0] + own[shop, 1] * pm.math.log(price))
    pm.Poisson("sales", demand, observed=sold)
    pm.Deterministic("reward", (price - COST) * demand)

agent = ppts.Agent(model, actions={"price": ppts.Interval(0.6, 2.5)}, context=["shop"], seed=0)
