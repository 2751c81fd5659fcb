"""Polynomials that stand in for the subjects' log likelihoods, to choose where to evaluate those.

Whatever is done on a surrogate is corrected by the likelihood itself, so a poor one costs time but
no accuracy. They are in the shares of the ranges, and so level off where a logit runs away.
"""

import functools
import itertools
import math

import attrs
import numpy as np

from aifsim.circuits.circuit import Circuit
from aifsim.circuits.program import Program
from aifsim.circuits.rows import Rows
from aifsim.circuits.tape import Array

_MOST_DEGREE, _MOST_TERMS, _DRAWS_A_TERM = 5, 130, 6
_OWN_ERROR, _JOINT_ERROR = 0.3, 1.0  # nats, on average: for any subject, and for their sum


@functools.cache
def _compile(size: int, degree: int) -> Program:
    """low, high, shares -> each product of up to `degree` shares, scaled to lie within ±1"""
    circuit = Circuit()
    low, high, shares = (circuit.input(size) for _ in range(3))
    # Outside the draws that it was fitted to, a polynomial would soar.
    scaled = (shares.maximum(low).minimum(high) * 2.0 - low - high) / (high - low)
    terms: dict[tuple[int, ...], Rows] = {(): circuit.rows(1.0)}
    for count in range(1, degree + 1):
        for axes in itertools.combinations_with_replacement(range(size), count):
            terms[axes] = terms[axes[:-1]] * scaled[axes[-1]]
    return circuit.compile([*terms.values()])


def _terms(degree: int, bounds: Array, shares: Array) -> Array:
    """(subject, term, point)"""
    size, subjects, points = shares.shape
    ends = bounds.repeat(points, axis=2) if subjects > 1 else bounds
    (terms,) = _compile(size, degree)(*ends, shares.reshape(size, -1))
    return terms.reshape(-1, subjects, points).swapaxes(0, 1)


@attrs.frozen(eq=False)
class Surrogates:
    degree: int
    bounds: Array  # (2, parameter, subject): the least and greatest shares that were fitted
    coefficients: Array  # (subject, 1, term)

    @classmethod
    def fitted(cls, shares: Array, heights: Array) -> "Surrogates":
        """By least squares, to (subject, draw) `heights` at (parameter, subject, draw) `shares`."""
        size, subjects, draws = shares.shape
        most = max(min(_MOST_TERMS, draws // _DRAWS_A_TERM), 1)
        degree = max(k for k in range(_MOST_DEGREE + 1) if math.comb(size + k, k) <= most)
        bounds, rows = np.stack([shares.min(axis=2), shares.max(axis=2)]), []
        for k in range(subjects):
            (terms,) = _terms(degree, bounds[..., k : k + 1], shares[:, k : k + 1])
            squares = terms @ terms.T + 1e-8 * draws * np.eye(len(terms))
            rows.append(np.linalg.solve(squares, terms @ (heights[k] - heights[k].mean())))
        return cls(degree, bounds, np.array(rows)[:, None])

    def __call__(self, shares: Array) -> Array:
        """(subject, point), at (parameter, subject, point) `shares`. Each lacks a constant."""
        return np.asarray(self.coefficients @ _terms(self.degree, self.bounds, shares))[:, 0]

    def only(self, subject: int) -> "Surrogates":
        return Surrogates(self.degree, self.bounds[..., [subject]], self.coefficients[[subject]])


def close_surrogates(shares: Array, heights: Array) -> Surrogates | None:
    """As `Surrogates.fitted`, if they are close enough for the whole group to move on them.

    That is tried on a quarter of the chains, with a fit to the others.
    """
    tried = np.arange(heights.shape[1]) % 4 == 0
    trial = Surrogates.fitted(shares[..., ~tried], heights[:, ~tried])
    errors = heights[:, tried] - trial(shares[..., tried])
    errors = np.vstack([errors, errors.sum(axis=0)])
    *own, joint = abs(errors - np.median(errors, axis=1, keepdims=True)).mean(axis=1)
    is_close = max(own) < _OWN_ERROR and joint < _JOINT_ERROR
    return Surrogates.fitted(shares, heights) if is_close else None
