"""Small dense linear algebra inside a circuit."""

from typing import NamedTuple

import numpy as np

from aifsim.compute.replay import Array
from aifsim.compute.rows import Rows
from aifsim.compute.tensors import Tensor, contract

_NEGLIGIBLE = 4e-15  # a pivot this small beside its diagonal entry is rounding


def matmul(*factors: Rows | Array) -> Rows:
    """The product of matrices, of which the last may be a vector. It works from the right."""
    circuit = next(factor.circuit for factor in factors if isinstance(factor, Rows))
    result = factors[-1]
    for left in reversed(factors[:-1]):
        right = result if len(result.shape) == 2 else result[:, None]
        product: Rows | Array
        if not isinstance(left, Rows) and not isinstance(right, Rows):
            product = left @ right
        else:
            pair = Tensor.of(circuit, left, "ij"), Tensor.of(circuit, right, "jk")
            product = contract(*pair, ("i", "k")).rows("ik", copy=False)
        result = product if len(result.shape) == 2 else product[:, 0]
    return circuit.rows(result)


def symmetric(matrix: Rows) -> Rows:
    """The upper triangle, mirrored."""
    return Rows(matrix.circuit, np.triu(matrix.ids) + np.triu(matrix.ids, 1).T)


class Whitening(NamedTuple):
    """For a covariance Y: `rotation` · Y · `rotation`' is diagonal, with the entries `variances`.

    Where Y is singular a variance is 0, and solving leaves that direction out.
    """

    rotation: Rows
    variances: Rows

    @classmethod
    def of(cls, matrix: Rows) -> "Whitening":
        circuit, size = matrix.circuit, len(matrix)
        floors = Rows(circuit, matrix.ids.diagonal()) * (_NEGLIGIBLE * size)
        # Gaussian elimination on [Y | I]. Positive semidefinite matrices need no pivoting.
        left, right = matrix.ids.copy(), circuit.rows(np.eye(size)).ids
        pivots = []
        for k in range(size):
            pivot = Rows(circuit, left)[k, k]
            pivots.append((pivot > floors[k]).choose(pivot, 0.0))
            if k + 1 < size:
                shares = (Rows(circuit, left[k + 1 :, k]) / -pivots[-1])[:, None]
                block = Rows(circuit, np.hstack([left[k:, k + 1 :], right[k:, : k + 1]]))
                terms = Rows(
                    circuit, np.stack(np.broadcast_arrays(block.ids[1:], block.ids[:1]), axis=-1)
                )
                weights = Rows(circuit, np.stack([np.ones_like(shares.ids), shares.ids], axis=-1))
                reduced = circuit.dot(terms, weights).ids
                left[k + 1 :, k + 1 :], right[k + 1 :, : k + 1] = np.hsplit(reduced, [size - k - 1])
        return cls(Rows(circuit, right), circuit.join(pivots))

    def solve(self, right: Rows | Array) -> Rows:
        """Y⁻¹ · right, for a matrix `right`."""
        scaled = matmul(self.rotation, right) * (1.0 / self.variances)[:, None]
        return matmul(self.rotation.transpose(), scaled)

    def log_determinant(self, scale: float = 1.0) -> Rows:
        """Of `scale` · Y, over the directions that have variance."""
        return self.variances.choose((self.variances * scale).log(), 0.0).sum()


def square_root(matrix: Array) -> Array:
    """L with L·L' = matrix, which is positive semidefinite and may be singular."""
    scale = np.sqrt(np.maximum(matrix.diagonal(), 0))
    safe = np.where(scale > 0, scale, 1.0)  # so that mixed units cost no accuracy
    values, vectors = np.linalg.eigh(matrix / safe / safe[:, None])
    return np.asarray(
        scale[:, None] * vectors * np.sqrt(np.where(values > 1e-15 * len(values), values, 0))
    )
