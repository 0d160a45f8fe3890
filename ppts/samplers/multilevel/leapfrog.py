"""Leapfrog steps of the shared variables, in which a scale can reach zero and come back.

On the log scale, a spread that may be near zero has a long tail, in which HMC makes a random walk.
So such a coordinate moves as ``asinh(spread / pilot's spread)``, and bounces off zero.
"""

import numpy as np

from ppts.kernels.machine import Array, kernel
from ppts.samplers.multilevel.pilot import Pilot
from ppts.samplers.multilevel.transport import Transport

# This gives the new coordinate the slope one at the pilot, whose factor then suits it too.
_STRETCH = np.sqrt(2.0)
_MAX_BOUNCES = 100


class Trajectory:
    """A point in phase space, whose momentum is standard.

    Attributes
    ----------
    visit : Visit
    energy : float
        Not finite where the density cannot be computed.
    """

    def __init__(self, transport: Transport, pilot: Pilot, momentum: Array) -> None:
        self._transport, self._factor, self._momentum = transport, pilot.factor, momentum
        self._walled = pilot.state.predictor.vanishing
        self._centres = pilot.state.shared[self._walled]
        self.visit, self._place = transport.start, transport.start.position.copy()
        self._place[self._walled] = np.arcsinh(np.exp(self._place[self._walled] - self._centres))
        self._place[self._walled] *= _STRETCH
        self._kick(0.0)

    def step(self, size: float) -> None:
        """Take one leapfrog step."""
        self._momentum += size / 2 * self._force
        held = self._place, self._momentum, self._factor, self._walled, self._centres
        self.visit = self._transport(_drift(*held, size))
        self._kick(size / 2)

    def _kick(self, size: float) -> None:
        held = self._place, self._momentum, self._factor, self._walled
        self._force, rest = _kick(*held, self.visit.gradient, size)
        self.energy = rest - self.visit.logp


@kernel
def _drift(
    place: Array, momentum: Array, factor: Array, walled: Array, centres: Array, time: float
) -> Array:
    """Move in straight lines between bounces, and return the position on the log scale."""
    for _ in range(_MAX_BOUNCES):
        speed, span, hit = np.dot(factor, momentum), time, -1
        for i in walled:
            if place[i] + span * speed[i] < 0:
                span, hit = -place[i] / speed[i], i
        for i in range(len(place)):
            place[i] += span * speed[i]
        if hit < 0:
            break
        time, push = time - span, 2 * speed[hit] / np.dot(factor[hit], factor[hit])
        for i in range(len(momentum)):
            momentum[i] -= push * factor[hit, i]
    position = place.copy()
    for at, i in enumerate(walled):
        position[i] = centres[at] + np.log(np.sinh(place[i] / _STRETCH)) if hit < 0 else np.nan
    return position


@kernel
def _kick(
    place: Array, momentum: Array, factor: Array, walled: Array, gradient: Array, time: float
) -> tuple[Array, float]:
    """Apply the force; return it, and the energy of the momentum and the Jacobian."""
    gradient, energy = gradient.copy(), 0.0
    for i in walled:
        slope = np.tanh(place[i] / _STRETCH)
        gradient[i] = (gradient[i] - 1 + slope**2) / (slope * _STRETCH)
        energy += np.log(slope)
    force = np.dot(gradient, factor)
    for i in range(len(momentum)):
        momentum[i] += time * force[i]
        energy += momentum[i] ** 2 / 2
    return force, energy
