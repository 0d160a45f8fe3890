"""Proofs that a likelihood is log-concave in one linear predictor."""

from collections.abc import Collection

from pytensor.graph.basic import Variable

from ppts.model.graphs import law, scalar_name, unwrap
from ppts.model.structure import Dependence

# For each law, the position of the parameter that may vary, and its link.
_LINKS = {
    "normal": (0, "identity"),
    "lognormal": (0, "identity"),
    "bernoulli": (0, "logit"),
    "binomial": (1, "logit"),
    "negative_binomial": (1, "logit"),
    "poisson": (0, "log"),
    "exponential": (0, "log"),
    "gamma": (1, "log"),
}


def linear_predictor(rv: Variable, variables: Collection[Variable]) -> Variable | None:
    """Return the one expression, affine in the variables, through which a law reads them.

    There is none unless the law's log density is concave in it, for any outcome.
    """
    name, parameters = law(rv)
    if name not in _LINKS:
        return None
    (position, link), dependence = _LINKS[name], Dependence(variables)
    varying = parameters.pop(position)
    if dependence.constant(varying) or not dependence.constant(*parameters):
        return None
    return _under(varying, link, dependence)


def _under(expression: Variable, link: str, dependence: Dependence) -> Variable | None:
    """Return the predictor, if the link of the expression is affine in it."""
    if link == "identity" and dependence.affine(expression):
        return expression
    if (expression := unwrap(expression)).owner is None:
        return None
    name = scalar_name(expression)
    varying = [source for source in expression.owner.inputs if not dependence.constant(source)]
    inner = _STEPS.get((link, name))
    return _under(varying[0], inner, dependence) if inner and len(varying) == 1 else None


# From a link and the operation that made an expression, to the link of its varying input.
_STEPS: dict[tuple[str, str | None], str] = {
    ("logit", "Sigmoid"): "identity",
    ("log", "Exp"): "identity",
    ("identity", "Log"): "log",
    **{("log", name): "log" for name in ("Mul", "TrueDiv", "Reciprocal")},
    **{("identity", name): "identity" for name in ("Add", "Sub", "Neg", "Mul")},
}
