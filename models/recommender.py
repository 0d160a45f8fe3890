"""Which of 30 items to show each of 1,000 users, who differ in how much they click and on what."""

import numpy as np
import pymc as pm

import ppts

USERS, ITEMS, GENRES = 1000, 30, 3
GENRE = np.eye(GENRES)[np.arange(ITEMS) % GENRES]

with pm.Model() as model:
    user = pm.Data("user", np.empty(0, dtype=int))
    item = pm.Data("item", np.empty(0, dtype=int))
    clicked = pm.Data("clicked", np.empty(0, dtype=int))
    appeal = pm.Normal("appeal", pm.Normal("level", -2), pm.HalfNormal("item_spread"), shape=ITEMS)
    keenness = pm.Normal("keenness", 0, pm.HalfNormal("user_spread"), shape=USERS)
    taste = pm.Normal("taste", 0, pm.HalfNormal("taste_spread"), shape=(USERS, GENRES))
    liking = (taste[user] * pm.math.constant(GENRE)[item]).sum(axis=1)
    pm.Bernoulli("click", logit_p=appeal[item] + keenness[user] + liking, observed=clicked)

agent = ppts.Agent(model, actions={"item": range(ITEMS)}, context=["user"], seed=0)
