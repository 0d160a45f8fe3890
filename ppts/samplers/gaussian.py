"""A Gaussian as a change of coordinates, for preconditioners and approximations alike."""

from typing import NamedTuple

import numpy as np

from ppts.kernels.machine import Array
from ppts.kernels.walls import Walls


class GaussianFit(NamedTuple):
    """The law of ``mean + factor @ z``; a ``factor`` with one axis is a diagonal.

    A *place* is a value of the standard Normal ``z``.
    """

    mean: Array
    factor: Array

    def points(self, places: Array) -> Array:
        """Turn whitened places into raw points."""
        diagonal = self.factor.ndim == 1
        return self.mean + (places * self.factor if diagonal else places.dot(self.factor.T))

    def places(self, points: Array) -> Array:
        """Turn raw points into whitened places."""
        gaps = points - self.mean
        return (
            gaps / self.factor if self.factor.ndim == 1 else np.linalg.solve(self.factor, gaps.T).T
        )

    def slopes(self, gradients: Array) -> Array:
        """Turn gradients at raw points into gradients at their places."""
        return gradients * self.factor if self.factor.ndim == 1 else gradients @ self.factor

    def whiten_walls(self, walls: Walls) -> tuple[Array, Array, Array]:
        """Turn walls on points into walls on places, as `ppts.kernels.walls.rotate` takes them."""
        matrix, bounds = walls
        normals = self.slopes(matrix)
        lengths = np.sqrt(np.einsum("ij,ij->i", normals, normals)).clip(1e-300)
        normals /= lengths[:, None]
        return normals, (bounds - matrix @ self.mean) / lengths, normals @ normals.T

    def dense(self) -> "GaussianFit":
        """Return the same law with a matrix for its factor."""
        factor = np.diag(self.factor) if self.factor.ndim == 1 else self.factor
        return GaussianFit(self.mean, factor)
