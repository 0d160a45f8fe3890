"""Resample-move sequential Monte Carlo (SMC): the sampler behind ``sampler="mcmc"``.

A single warm chain is wrong just after an observation that moves the posterior far, and its next
draw leans on its last. Here new rows reweight a population of particles. When too few carry the
weight, the rows are tempered in, with resampling and moves between (Gilks and Berzuini, 2001;
Chopin, 2002). A decision picks a particle by weight, which is already a posterior draw, and moves
a copy of it.

=================================  ==========================================================
`target`, `posterior`              What the sampler sees of a distribution, and of a model
`state`                            The fields of a particle
`population`                       Weighted particles on one target: resample and move
`tempering`, `tracker`             Follow the rows, and serve positions
`belief`, `blocks`                 Serve a model's draws: from one population, or one a block
`markov`, `adaptation`             The Markov kernel, which composes the moves, and its tuning
`hmc`, `preconditioner`            The move of every model
`metropolis`, `griddy`, `lines`,   The moves for discrete variables, modes, tails and funnels
`exchange`, `interweaving`
`search`, `survey`, `modes`,       When and where those are needed
`landmarks`
`trouble`                          Warnings
`tuning`                           Every tuning constant, with its reason
=================================  ==========================================================
"""
