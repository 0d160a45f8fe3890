"""Every distribution that PyMC exports, and how to try it.

Each entry takes a name, a positive number that the distribution's parameters read, and keywords.
"""

from importlib.util import find_spec

import numpy as np
import pymc as pm
import pytensor.tensor as pt

NOT_DISTRIBUTIONS = {"Continuous", "Discrete", "Distribution", "SymbolicRandomVariable"}

ADJACENT = np.array([[0, 1.0, 0], [1, 0, 1], [0, 1, 0]])
CUTS = np.array([-1.0, 1.0])


def chance(m):
    return m / (1 + m)


def vector(m, size=3):
    return pt.as_tensor(m)[..., None] + np.arange(size) / 2


def shares(m):
    return vector(m) / vector(m).sum(axis=-1, keepdims=True)


def steps(m):
    return {"init_dist": pm.Normal.dist(m), "steps": 2}


def walk(m):
    return {"init_dist": pm.MvNormal.dist(vector(m), np.eye(3)), "steps": 2}


def shifted(level, size):
    return level + pm.Gumbel.dist(0, 1, size=size)


def simulator(rng, level, size):
    return rng.normal(level, 1, size)


def taking(*positional, **named):
    return positional, named


# The arguments of each distribution.
ARGUMENTS = {
    "AR": lambda m: taking(
        [0.5], 1, init_dist=pm.Normal.dist(vector(m, 1)), shape=(*pt.shape(m), 3)
    ),
    "AsymmetricLaplace": lambda m: taking(kappa=2, mu=m, b=1),
    "Bernoulli": lambda m: taking(chance(m)),
    "Beta": lambda m: taking(1 + m, 2),
    "BetaBinomial": lambda m: taking(n=5, alpha=m, beta=2),
    "Binomial": lambda m: taking(5, chance(m)),
    "CAR": lambda m: taking(vector(m), ADJACENT, 0.5, 1.0),
    "Categorical": lambda m: taking(shares(m)),
    "Cauchy": lambda m: taking(m, 1),
    "Censored": lambda m: taking(pm.Poisson.dist(m), 1, 3),
    "ChiSquared": lambda m: taking(2 + m),
    "CustomDist": lambda m: taking(m, dist=shifted),
    "DensityDist": lambda m: taking(m, dist=shifted),
    "DiracDelta": lambda m: taking(2),
    "Dirichlet": lambda m: taking(1 + vector(m)),
    "DirichletMultinomial": lambda m: taking(4, vector(m)),
    "DiscreteUniform": lambda m: taking(0, 2 + (m > 1)),
    "DiscreteWeibull": lambda m: taking(chance(m), 1.5),
    "EulerMaruyama": lambda m: taking(0.1, lambda x, pull: (-pull * x, 1.0), (1.0,), **steps(m)),
    "ExGaussian": lambda m: taking(m, 1, nu=2),
    "Exponential": lambda m: taking(m),
    "Flat": lambda m: taking(),
    "GARCH11": lambda m: taking(m, 0.2, 0.3, 1.0, steps=2),
    "Gamma": lambda m: taking(1 + m, 2),
    "GaussianRandomWalk": lambda m: taking(0, 1, **steps(m)),
    "Geometric": lambda m: taking(chance(m)),
    "Gumbel": lambda m: taking(m, 1),
    "HalfCauchy": lambda m: taking(m),
    "HalfFlat": lambda m: taking(),
    "HalfNormal": lambda m: taking(m),
    "HalfStudentT": lambda m: taking(4, m),
    "HurdleGamma": lambda m: taking(0.6, 2, m),
    "HurdleLogNormal": lambda m: taking(0.6, m, 1),
    "HurdleNegativeBinomial": lambda m: taking(0.6, m, 2),
    "HurdlePoisson": lambda m: taking(0.6, m),
    "HyperGeometric": lambda m: taking(10, 4 + (m > 1), 8),
    "ICAR": lambda m: taking(ADJACENT, m),
    "Interpolated": lambda m: taking(np.arange(4.0), np.array([0.1, 1, 2, 0.1])),
    "InverseGamma": lambda m: taking(3, m),
    "KroneckerNormal": lambda m: taking(vector(m, 4), covs=[np.eye(2), np.eye(2) + 0.5]),
    "Kumaraswamy": lambda m: taking(1 + m, 2),
    "LKJCholeskyCov": lambda m: taking(2.0, 3, pm.HalfNormal.dist(m), compute_corr=False),
    "LKJCorr": lambda m: taking(n=3, eta=2.0),
    "Laplace": lambda m: taking(m, 1),
    "LogNormal": lambda m: taking(m, 0.5),
    "Logistic": lambda m: taking(m, 1),
    "LogitNormal": lambda m: taking(m, 1),
    "Lognormal": lambda m: taking(m, 0.5),
    "MatrixNormal": lambda m: taking(np.full((3, 2), m), rowcov=np.eye(3), colcov=np.eye(2) + 0.5),
    "Mixture": lambda m: taking([0.3, 0.7], [pm.Gamma.dist(2, m), pm.Gamma.dist(3, 1)]),
    "Moyal": lambda m: taking(m, 1),
    "Multinomial": lambda m: taking(4, shares(m)),
    "MvGaussianRandomWalk": lambda m: taking(np.zeros(3), cov=np.eye(3), **walk(m)),
    "MvNormal": lambda m: taking(vector(m), np.eye(3) + 0.5),
    "MvStudentT": lambda m: taking(4, mu=vector(m), scale=np.eye(3) + 0.5),
    "MvStudentTRandomWalk": lambda m: taking(nu=4, mu=np.zeros(3), scale=np.eye(3), **walk(m)),
    "NegativeBinomial": lambda m: taking(m, 2),
    "Normal": lambda m: taking(m, 1),
    "NormalMixture": lambda m: taking([0.2, 0.3, 0.5], vector(m), 1),
    "OrderedLogistic": lambda m: taking(m, CUTS),
    "OrderedMultinomial": lambda m: taking(m, CUTS, 4),
    "OrderedProbit": lambda m: taking(m, CUTS),
    "Pareto": lambda m: taking(2 + m, 1),
    "Poisson": lambda m: taking(m),
    "PolyaGamma": lambda m: taking(1, m),
    "RandomWalk": lambda m: taking(innovation_dist=pm.Laplace.dist(0, 1), **steps(m)),
    "Rice": lambda m: taking(m, 1),
    "Simulator": lambda m: taking(simulator, m),
    "SkewNormal": lambda m: taking(mu=m, sigma=1, alpha=2),
    "SkewStudentT": lambda m: taking(3, 2, mu=m, sigma=1),
    "StickBreakingWeights": lambda m: taking(1 + m, 2),
    "StudentT": lambda m: taking(4, mu=m, sigma=1),
    "Triangular": lambda m: taking(lower=0, upper=1, c=chance(m)),
    "Truncated": lambda m: taking(pm.Weibull.dist(2, m), 0.2, 3),
    "TruncatedNormal": lambda m: taking(m, 1, lower=0, upper=4),
    "Uniform": lambda m: taking(0, 1 + m),
    "VonMises": lambda m: taking(0.5, m),
    "Wald": lambda m: taking(m, 2),
    "Weibull": lambda m: taking(2, m),
    "Wishart": lambda m: taking(4, vector(m, 1)[..., None] * np.eye(2)),
    "WishartBartlett": lambda m: taking(np.eye(2), 4),
    "ZeroInflatedBinomial": lambda m: taking(0.6, 5, chance(m)),
    "ZeroInflatedNegativeBinomial": lambda m: taking(0.6, m, 2),
    "ZeroInflatedPoisson": lambda m: taking(0.6, m),
    "ZeroSumNormal": lambda m: taking(pt.as_tensor(m)[..., None], support_shape=(3,)),
}

# What cannot work, and the words that say why.
REFUSED_PRIORS = {
    "HurdleGamma": "point mass",
    "HurdleLogNormal": "point mass",
    "Simulator": "has no density",
}
REFUSED_LIKELIHOODS = {"Simulator": "has no density"}
if not find_spec("polyagamma"):
    REFUSED_PRIORS["PolyaGamma"] = REFUSED_LIKELIHOODS["PolyaGamma"] = "polyagamma package"
# These describe no outcome that a parameter could explain, or PyMC gives them no row axis.
PRIORS_ONLY = {
    "DiracDelta", "Flat", "HalfFlat", "ICAR", "Interpolated", "LKJCholeskyCov", "LKJCorr",
    "MatrixNormal", "WishartBartlett",
}  # fmt: skip


def make(family, m, **keywords):
    """Add a variable of this family, called ``x``, to the model."""
    positional, named = ARGUMENTS[family](m)
    return getattr(pm, family)("x", *positional, **named, **keywords)
