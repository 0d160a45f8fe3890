"""MCMC for multilevel models, whose cost follows the rows and not the number of levels."""

from ppts.samplers.multilevel.chain import Chain

__all__ = ["Chain"]
