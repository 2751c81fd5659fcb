"""How a belief holds its particles, and the sums over them.

A belief is (row, lane), with `count` rows for each number of a particle. Reshaped, each particle
of each lane is a lane of its own, beside which an input that has one lane a run repeats.
"""

import enum
import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from aifsim import Circuit
from aifsim.toolkit import Array, Model, Rows, Stream, Table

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


def trace(table: str) -> str:
    """The name of what a particle remembers for a learned table. No factor's has a slash."""
    return f"{table}/trace"


def is_prior(model: Model, table: Table) -> bool:
    return table is model.priors[table.name]


class Layout:
    """A particle has a log weight, the index of each `sampled` factor, and the others' vectors.

    For each of the `traced` tables it also remembers what to count: the leaf of its last move, or
    its first value. That is one more than the index, and 0 if it is not known. `backstop` is the
    number of rows of that filter's belief.
    """

    def __init__(
        self,
        model: Model,
        count: int,
        sampled: frozenset[str],
        traced: Mapping[str, Table],
        backstop: int,
    ) -> None:
        self.model, self.count, self.sampled, self.traced = model, count, sampled, traced
        self.sizes = {factor.name: factor.size for factor in model.factors}
        for name, table in traced.items():
            cases = table.variable.size if is_prior(model, table) else table.size
            self.sizes[trace(name)] = 1 + cases
        self.vectors = frozenset(factor.name for factor in model.factors) - sampled
        self._widths = {n: size if n in self.vectors else 1 for n, size in self.sizes.items()}
        ends = list(itertools.accumulate(self._widths.values(), initial=1))
        self.width = ends[-1]
        self.spans = dict(zip(self._widths, map(slice, ends, ends[1:]), strict=True))
        header = [0, 1, 1, len(model.controls), model.numbers.size, backstop, 1]
        self._starts = list(itertools.accumulate(header))
        self.header = self._starts[-1]  # the rows before the particles
        self.rows = self.header + self.width * count

    def is_like(self, other: "Layout") -> bool:
        """Whether the two hold their particles alike."""
        return (self.count, self.sampled, self.sizes) == (other.count, other.sampled, other.sizes)

    def cloud(self, belief: Array) -> Cloud:
        header = [belief[start:end] for start, end in itertools.pairwise(self._starts)]
        particles = belief[self.header :].reshape(self.width, self.count, belief.shape[1])
        return Cloud._make([*header, particles])

    def read(self, circuit: Circuit) -> tuple[Rows, dict[str, Rows]]:
        """Adds an input of particles, and gives the log weight and each index or vector by name."""
        weight, *parts = circuit.inputs([1, *self._widths.values()])
        named = zip(self._widths, parts, strict=True)
        return weight[0], {name: p if name in self.vectors else p[0] for name, p in named}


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
