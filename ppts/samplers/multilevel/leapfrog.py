"""Split HMC steps of a position, in which a scale can reach zero and come back.

Noise outside the factor's dense columns is nearly standard, so its motion is integrated exactly.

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
        self._transport, self.visit = transport, transport.start
        walled = pilot.state.predictor.vanishing
        centre, place = pilot.position.copy(), self.visit.position.copy()
        place[walled] = _STRETCH * np.arcsinh(np.exp(place[walled] - centre[walled]))
        centre[walled] = _STRETCH * np.arcsinh(1)
        phase = np.array([pilot.factor.solve(place - centre), momentum, place, 0 * place])
        self._held = phase, centre, pilot.position, walled, *pilot.factor
        self.energy = _kick(*self._held, self.visit.gradient, 0.0) - self.visit.logp

    def step(self, size: float) -> None:
        """Take one step."""
        self.visit = self._transport(_drift(*self._held, size))
        self.energy = _kick(*self._held, self.visit.gradient, size / 2) - self.visit.logp


@kernel
def _drift(
    phase: Array,
    centre: Array,
    mode: Array,
    walled: Array,
    dense: Array,
    columns: Array,
    diagonal: Array,
    time: float,
) -> Array:
    """Give half a kick, move for a time, and return the position on the log scale."""
    standard, momentum, place, force = phase[0], phase[1], phase[2], phase[3]
    cos, sin = np.cos(time), np.sin(time)
    for i in range(len(place)):
        momentum[i] += time / 2 * force[i]
        if diagonal[i]:
            standard[i], momentum[i] = (
                cos * standard[i] + sin * momentum[i],
                cos * momentum[i] - sin * standard[i],
            )
    for _ in range(_MAX_BOUNCES):
        span, hit, push = time, -1, 0.0
        for i in walled:
            height, speed, length = centre[i], 0.0, 0.0
            for at, cell in enumerate(dense):
                height += columns[i, at] * standard[cell]
                speed += columns[i, at] * momentum[cell]
                length += columns[i, at] ** 2
            if speed < 0 and height + span * speed < 0:
                span, hit, push = -height / speed, i, 2 * speed / length
        for at, cell in enumerate(dense):
            standard[cell] += span * momentum[cell]
            momentum[cell] -= push * columns[hit, at]
        if hit < 0:
            break
        time -= span
    for i in range(len(place)):
        place[i] = centre[i] + diagonal[i] * standard[i]
        for at, cell in enumerate(dense):
            place[i] += columns[i, at] * standard[cell]
    position = place.copy()
    for i in walled:
        position[i] = mode[i] + np.log(np.sinh(place[i] / _STRETCH)) if hit < 0 else np.nan
    return position


@kernel
def _kick(
    phase: Array,
    centre: Array,
    mode: Array,
    walled: Array,
    dense: Array,
    columns: Array,
    diagonal: Array,
    gradient: Array,
    time: float,
) -> float:
    """Find the force and apply it; return the energy of the momentum and the Jacobian."""
    standard, momentum, place, force = phase[0], phase[1], phase[2], phase[3]
    gradient, energy = gradient.copy(), 0.0
    for i in walled:
        slope = np.tanh(place[i] / _STRETCH)
        gradient[i] = (gradient[i] - 1 + slope**2) / (slope * _STRETCH)
        energy += np.log(slope)
    for i in range(len(place)):
        force[i] = diagonal[i] * gradient[i] + standard[i] if diagonal[i] else 0.0
    for i in range(len(place)):
        for at, cell in enumerate(dense):
            force[cell] += columns[i, at] * gradient[i]
    for i in range(len(place)):
        momentum[i] += time * force[i]
        energy += momentum[i] ** 2 / 2
    return energy
