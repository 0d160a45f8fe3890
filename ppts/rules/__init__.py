"""Ways to turn a posterior into a decision."""

from typing import Any

from ppts import _checks as check
from ppts.rules.base import Own, Rule
from ppts.rules.classic import BayesUCB, Greedy, TopTwo
from ppts.rules.thompson import Thompson
from ppts.rules.turn import Turn

__all__ = ["BayesUCB", "Greedy", "Rule", "Thompson", "TopTwo", "Turn"]

NAMED = {"thompson": Thompson(), "greedy": Greedy(), "bayes_ucb": BayesUCB(), "top_two": TopTwo()}


def as_rule(rule: Any) -> Rule:
    """Turn a name, or any object with ``chances``, into a rule."""
    if isinstance(rule, str):
        check.require(rule in NAMED, "rule", rule, f"one of {list(NAMED)}, or a rule object")
        return NAMED[rule]
    check.has_methods("rule", rule, "chances", example="ppts.rules.Greedy(); or a rule's name")
    return rule if isinstance(rule, Rule) else Own(rule)
