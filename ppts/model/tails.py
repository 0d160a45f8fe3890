"""Keeps truncated, censored and hurdle densities right far into a tail.

PyMC takes most upper tails as one minus the distribution function, which has no digits left below
1e-16. A truncated density divides by that tail, so it would rise without limit there.
"""

import math
from collections.abc import Callable

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import normal_lccdf
from pymc.logprob.utils import CheckParameterValue
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.basic import Alloc
from pytensor.tensor.special import betaln

from ppts.model.graphs import remake, rewire, scalar_name, unwrap

# A log density and a log normaliser beyond this leave their difference under four decimals.
_LEAST_LOG_MASS = -1e12
# A mass this small is 35 deviations out, where a few terms of a continued fraction suffice.
_TINY = np.float64(1e-280)


def mend_tails(logp: Variable) -> Variable:
    """Rewrite the tails that a log density reads; one that reads none is returned as it is."""
    mended = [logp]
    for step in _from_the_near_side, _guard_quotient, _past_underflow:
        mended = rewire(mended, step)
    return logp if mended[0] is logp else rewire(mended, _subtract_exactly)[0]


def _from_the_near_side(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
    match _parts(remake(node, inputs)[0]):
        case "Log1mexp", [logcdf] if _is_checked(logcdf):
            return [_complement(logcdf)]
        case "Add", [upper, rest] if _is_checked(upper) and scalar_name(rest) == "Log1mexp":
            # The mass between two bounds, as pm.math.logdiffexp writes it.
            name, ends = _parts(rest.owner.inputs[0])
            if name == "Sub" and ends[1] is upper and _is_checked(lower := ends[0]):
                beyond, far_beyond = _complement(lower), _complement(upper)
                from_above = beyond + pt.log1mexp(far_beyond - beyond)
                return [pt.switch(lower > -math.log(2), from_above, upper + rest)]
    return None


def _guard_quotient(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
    match scalar_name(node.outputs[0]), inputs:
        case "Sub", [density, mass] if _is_checked(density) and _reads_a_tail(mass):
            # Where the quotient cannot be computed it is zero, which repels a sampler.
            return [density - pt.switch(mass > _LEAST_LOG_MASS, mass, np.inf)]
    return None


def _complement(logp: Variable) -> Variable:
    """Return the log of one minus a probability, from the formula of its log."""
    if (source := _carried(logp)) is not None:
        return remake(logp.owner, [_complement(source), *logp.owner.inputs[1:]])[0]
    match _parts(logp):
        case "Switch", [condition, *branches]:
            return pt.switch(condition, *map(_complement, branches))
        case "Log1mexp", [other]:
            return other
        case "Log1p", [minus_other]:
            return _log_size(minus_other)
        case "Neg", [inner] if scalar_name(inner) == "Softplus":
            return -pt.softplus(-inner.owner.inputs[0])
        case "Log", [inner]:
            match _parts(inner):
                case "GammaInc", [a, x]:
                    return pt.log(pt.gammaincc(a, x))
                case "GammaIncC", [a, x]:
                    return pt.log(pt.gammainc(a, x))
                case "BetaInc", [a, b, x]:
                    return pt.log(pt.betainc(b, a, _one_minus(x)))
                case "Erfc", [x]:
                    return pt.log(pt.erf(x))
    return pt.log1mexp(logp.astype("float64"))


def _one_minus(x: Variable) -> Variable:
    if (source := _carried(x)) is not None:
        return remake(x.owner, [_one_minus(source), *x.owner.inputs[1:]])[0]
    match _parts(x):
        case "Sub", [one, other] if _is_one(one):
            return other
        case "Sigmoid", [logit]:
            return pt.sigmoid(-logit)
    return 1 - x


def _log_size(product: Variable) -> Variable:
    """Return the log of a product's absolute value, factor by factor, so that none underflows."""
    match _parts(product):
        case "Neg", [x]:
            return _log_size(x)
        case "Mul", factors:
            return pt.add(*map(_log_size, factors))
        case "TrueDiv", [above, below]:
            return _log_size(above) - _log_size(below)
        case "Exp", [x]:
            return x
        case "Pow", [base, exponent]:
            return exponent * _log_size(base)
        case "Erfc", [x]:
            return math.log(2) + normal_lccdf(0, np.sqrt(0.5), x)
    return pt.log(abs(product.astype("float64")))


def _past_underflow(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
    name = scalar_name(node.outputs[0])
    if name == "Log" and (far_tail := _FAR_TAILS.get(scalar_name(inputs[0]))):
        arguments = [each.astype("float64") for each in inputs[0].owner.inputs]
        mass, far = inputs[0].owner.op(*arguments), far_tail(*arguments)
        return [pt.switch((mass < _TINY) & ~pt.isnan(far), far, pt.log(mass))]
    if name == "Log1mexp" and scalar_name(inputs[0]) == "Neg":
        [hazard] = inputs[0].owner.inputs
        if scalar_name(hazard) in ("Exp", "Pow"):
            return [pt.switch(hazard < _TINY, _log_size(hazard), pt.log1mexp(inputs[0]))]
    return None


def _subtract_exactly(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
    """Let a density keep as many digits as its normaliser, as a negative binomial's must."""
    match scalar_name(node.outputs[0]), inputs:
        case "Sub", [one, chance] if _is_one(one) and scalar_name(chance) == "Sigmoid":
            return [_one_minus(chance)]
    return None


def _far_lower_gamma(a: Variable, x: Variable) -> Variable:
    rest = 1 - x / (a + 1 + x / (a + 2 - (a + 1) * x / (a + 3 + 2 * x / (a + 4 - x))))
    return a * pt.log(x) - x - pt.gammaln(a + 1) - pt.log(rest)


def _far_upper_gamma(a: Variable, x: Variable) -> Variable:
    rest = x + 1 - a - (1 - a) / (x + 3 - a - 2 * (2 - a) / (x + 5 - a))
    return a * pt.log(x) - x - pt.gammaln(a) - pt.log(rest)


def _far_lower_beta(a: Variable, b: Variable, x: Variable) -> Variable:
    def odd(m: int) -> Variable:
        return (a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1))

    def even(m: int) -> Variable:
        return m * (b - m) * x / ((a + 2 * m - 1) * (a + 2 * m))

    rest = 1 - odd(0) / (1 + even(1) / (1 - odd(1) / (1 + even(2) / (1 - odd(2)))))
    return a * pt.log(x) + b * pt.log1p(-x) - betaln(a, b) - pt.log(a * rest)


_FAR_TAILS: dict[str | None, Callable[..., Variable]] = {
    "GammaInc": _far_lower_gamma,
    "GammaIncC": _far_upper_gamma,
    "BetaInc": _far_lower_beta,
}


def _parts(variable: Variable) -> tuple[str | None, list[Variable]]:
    return scalar_name(variable), variable.owner.inputs if variable.owner else []


def _carried(variable: Variable) -> Variable | None:
    """Return what a variable only checks, copies or broadcasts."""
    if variable.owner is None:
        return None
    carries = isinstance(variable.owner.op, CheckParameterValue | Alloc)
    return variable.owner.inputs[0] if carries or unwrap(variable) is not variable else None


def _is_one(variable: Variable) -> bool:
    return np.ravel(getattr(unwrap(variable), "data", 0)).tolist() == [1]


def _is_checked(variable: Variable | None) -> bool:
    """Whether it is a whole log density or log distribution function, as PyMC returns them."""
    while variable is not None and variable.owner:
        if isinstance(variable.owner.op, CheckParameterValue):
            return True
        variable = _carried(variable)
    return False


def _reads_a_tail(mass: Variable) -> bool:
    return any(_is_checked(v) or scalar_name(v) == "Erfcx" for v in ancestors([mass]))
