"""The joints over some sets of factors, as weighted sums over the particles."""

import math
from collections.abc import Sequence

import numpy as np

from aifsim import Circuit, toolkit
from aifsim.toolkit import Array, Tensor
from aifsim_plugins.inference.joint import Scope
from aifsim_plugins.inference.particles.cloud import Layout, total
from aifsim_plugins.inference.particles.step import case

_LANE_CELLS, _PART_CELLS = 2**17, 2**23  # of the shares made together: for one lane, and in all


class _Shares:
    """For scopes with the same `sampled` factors: a particle's case of those, and its share.

    The share is its weight times the product of its vectors, over each of the `rests`.
    """

    def __init__(self, layout: Layout, sampled: Scope, rests: list[Scope]) -> None:
        weight, held = layout.read(circuit := Circuit())
        shares = []
        for rest in rests:
            parts = [Tensor.of(circuit, weight.exp(), ())]
            parts += [Tensor.of(circuit, held[name], [name]) for name in rest]
            shares.append(toolkit.Elimination(parts, rest).result.rows(rest))
        sizes = [layout.sizes[name] for name in sampled]
        self.cases, self.rows = math.prod(sizes), sum(share.ids.size for share in shares)
        index = case(sampled, sizes, held) if sampled else circuit.rows(0.0)
        self._program = circuit.compile(shares, [index], integers=[1])

    def __call__(self, particles: Array) -> Array:
        """(share's row, case, lane). The order of each sum does not depend on the other lanes."""
        _, count, lanes = particles.shape
        step = min(count, max(1, _LANE_CELLS // self.rows))
        width = max(1, _PART_CELLS // (step * self.rows))
        sums = np.zeros((self.rows, self.cases, lanes))
        for lane in range(0, lanes, width):
            for first in range(0, count, step):
                part = particles[:, first : first + step, lane : lane + width]
                sums[..., lane : lane + width] += self._sums(part)
        return sums

    def _sums(self, particles: Array) -> Array:
        _, count, lanes = particles.shape
        shares, cases = self._program(particles.reshape(len(particles), -1))
        if self.cases == 1:
            return total(shares.reshape(-1, count, lanes))[:, None]
        size = self.cases * lanes
        bins = (cases.reshape(count, lanes) * np.intp(lanes) + np.arange(lanes)).ravel()
        bins = bins + np.arange(0, self.rows * size, size)[:, None]
        sums = np.bincount(bins.ravel(), shares.ravel(), self.rows * size)
        return sums.reshape(-1, self.cases, lanes)


class Tally:
    """(row, particle, lane) particles -> the (case, lane) joints over `scopes`, stacked"""

    def __init__(self, layout: Layout, scopes: Sequence[Scope]) -> None:
        alike = dict[Scope, list[int]]()
        for position, scope in enumerate(scopes):
            sampled = tuple(name for name in scope if name not in layout.vectors)
            alike.setdefault(sampled, []).append(position)
        self._shares, self._places, start = [], [np.empty(0, np.intp)] * len(scopes), 0
        for sampled, positions in alike.items():
            rests = [tuple(n for n in scopes[k] if n not in sampled) for k in positions]
            self._shares.append(_Shares(layout, sampled, rests))
            for position, rest in zip(positions, rests, strict=True):
                shape = [layout.sizes[name] for name in rest + sampled]
                cells = np.arange(start, start := start + math.prod(shape)).reshape(shape)
                axes = [(rest + sampled).index(name) for name in scopes[position]]
                self._places[position] = cells.transpose(axes).ravel()

    def __call__(self, particles: Array) -> Array:
        nothing = np.empty((0, lanes := particles.shape[2]))  # a model may have no factors
        sums = np.vstack([nothing, *(each(particles).reshape(-1, lanes) for each in self._shares)])
        joints = (sums.take(places, axis=0) for places in self._places)
        # The weights sum to 1 only nearly, and a sure value must have exactly that.
        return np.vstack([nothing, *(joint / joint.cumsum(axis=0)[-1] for joint in joints)])
