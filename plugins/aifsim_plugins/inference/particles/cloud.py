"""How a belief holds its particles, and the sums over them.

A belief is (row, lane), with `count` rows for each number of a particle. Reshaped, each particle
of each lane is a lane of its own, beside which an input that has one lane a run repeats.
"""

import enum
import itertools
from typing import NamedTuple

import numpy as np

from aifsim import Circuit
from aifsim.toolkit import Array, Model, Rows, Stream

SEEDS = 2.0**44  # a search rounds away a belief's last 8 bits


class Stage(enum.IntEnum):
    """What the particles have yet to do. It waits for the readings, which then guide the draw."""

    START = 0  # take their first values
    MOVE = 1  # take a step, under the cloud's `actions`
    SETTLED = 2  # nothing


class Cloud(NamedTuple):
    """The parts of a belief, as views whose last axis is the lane."""

    seed: Array
    stage: Array
    actions: Array
    numbers: Array  # those under which the particles are to start or move
    backstop: Array  # its belief
    missed: Array  # the log of the factor by which the particles have fallen short of its evidence
    particles: Array  # (row, particle, lane); the first row has the logs of weights that sum to 1

    @property
    def as_lanes(self) -> Array:
        return self.particles.reshape(len(self.particles), -1)


class Layout:
    """A particle has its log weight, the index of each `sampled` factor, and the others' vectors."""

    def __init__(self, model: Model, count: int, sampled: frozenset[str], backstop: int) -> None:
        """`backstop` is the number of rows of that filter's belief."""
        self.model, self.count, self.sampled = model, count, sampled
        self._widths = {f.name: 1 if f.name in sampled else f.size for f in model.factors}
        ends = list(itertools.accumulate(self._widths.values(), initial=1))
        self.width = ends[-1]
        self.spans = dict(zip(self._widths, map(slice, ends, ends[1:]), strict=True))
        header = [0, 1, 1, len(model.controls), model.numbers.size, backstop, 1]
        self._starts = list(itertools.accumulate(header))
        self.header = self._starts[-1]  # the rows before the particles
        self.rows = self.header + self.width * count

    def cloud(self, belief: Array) -> Cloud:
        header = [belief[start:end] for start, end in itertools.pairwise(self._starts)]
        particles = belief[self.header :].reshape(self.width, self.count, belief.shape[1])
        return Cloud._make([*header, particles])

    def read(self, circuit: Circuit) -> tuple[Rows, dict[str, Rows]]:
        """Adds an input of particles. It gives the log weight, and each factor's index or vector."""
        weight, *parts = circuit.inputs([1, *self._widths.values()])
        named = zip(self._widths, parts, strict=True)
        return weight[0], {name: p[0] if name in self.sampled else p for name, p in named}


def streams(seed: Array, purpose: str) -> Stream:
    """Random numbers that follow from each lane's `seed` alone."""
    return Stream(0, purpose, seed[0].astype(np.int64))


def total(cells: Array) -> Array:
    """The sum of (row, particle, lane) `cells` over the particles, which it writes over.

    NumPy's own sum adds in an order that depends on the number of lanes.
    """
    count = cells.shape[1]
    while half := count // 2:
        cells[:, :half] += cells[:, count - half : count]
        count -= half
    return cells[:, 0]
