"""A point-based search for the optimal policy, whose two bounds close on its value."""

from __future__ import annotations

import math
import time
from typing import Any

import numpy as np
from scipy import sparse

from aifsim.circuits.tape import Array
from aifsim.errors import LimitError
from aifsim.solving.blocks import Outcomes, containing, places
from aifsim.solving.joint import ranges, rows_of
from aifsim.solving.kernel.classes import merge_confusable
from aifsim.solving.kernel.compiling import prepare
from aifsim.solving.kernel.search import advance
from aifsim.solving.layout import CELLS, FULL, ROWS, TERMS, Lower, Scratch, Starts, Upper, laid_out
from aifsim.solving.process import Process
from aifsim.solving.value_iteration import blind_values, mdp_values

_LOWER_BYTES, _UPPER_BYTES = 2**31, 2**30  # that each bound may grow to
_LARGEST = 1e38  # value, since float32 chooses among the vectors
_DEEPEST = 2000  # steps of a trial
_WORDS = 32  # of the bits that tell which states a point holds possible


def known_classes(process: Process) -> Array:
    """The finest partition of the states such that, after a step, the agent knows its own part."""
    count, (sensor, _), (_, starts) = process.shape[1], process.sensor, process.start
    parents, states = np.arange(count), np.arange(count)

    def indices(matrix: Any) -> tuple[Array, Array]:
        return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64)

    moves, readings = indices(process.moves), indices(sensor)
    while True:
        classes = sparse.csr_array((np.ones(count), (parents, states)), (count, count))
        sets = indices(sparse.vstack([starts, classes[np.unique(parents)]], "csr"))
        marks = np.zeros((3, max(count, sensor.shape[1])), np.int64)
        if not merge_confusable(parents, sets, moves, readings, marks):
            return np.unique(parents, return_inverse=True)[1]


def _longer(array: Array, length: int, used: int) -> Array:
    if len(array) >= length:
        return array
    longer = np.zeros((length, *array.shape[1:]), array.dtype)
    longer[:used] = array[:used]
    return longer


class Search:
    """`begin` makes the first bounds, and each `advance` tightens `lower` and `upper`."""

    def __init__(self, process: Process) -> None:
        if np.abs(process.rewards).max() * (process.steps or 1 / (1 - process.discount)) > _LARGEST:
            raise LimitError(
                f"the rewards can add up to more than the limit of {_LARGEST:g} for solving. Make "
                "them smaller."
            )
        self.process = process
        self.outcomes = Outcomes(process, known_classes(process))
        self.blocks = self.outcomes.blocks(process.start[1])
        self._problem = laid_out(process, self.outcomes, self.blocks)
        self.lower, self.upper = -math.inf, math.inf
        self.resolution = 1e-11 * process.scale  # below this, a gap is rounding
        self.is_full = False  # whether a bound has used up its memory

    def begin(self, gap: float) -> None:
        process, slots = self.process, self.blocks.indices
        tolerance = max(min(gap / 10, 1e-5 * process.scale), 1e-13 * process.scale)
        floor, ceiling = mdp_values(process, tolerance)
        if len(np.unique(self.outcomes.classes)) < process.shape[1]:  # else every state is seen
            floor = blind_values(process, 1e-3 * process.scale)
        self._starts = self._first_beliefs()
        self._low = self._first_vectors(floor[:, :, slots])
        self._up = self._corners(ceiling[:, :, slots].transpose(0, 2, 1))
        self._scratch = self._working_memory()

    def _first_beliefs(self) -> Starts:
        beliefs = self.process.start[1]
        blocks, rows = containing(beliefs, self.blocks), rows_of(beliefs)
        cell, chance = np.r_[0, self._problem.size[blocks].cumsum()], beliefs.sum(axis=1)
        dense = np.zeros(cell[-1])
        within = places(self.blocks, blocks[rows], beliefs.indices)
        dense[cell[rows] + within] = beliefs.data / chance[rows]
        points = np.full(len(blocks), -1)
        return Starts(blocks, cell, dense, chance, points, *np.zeros((3, len(blocks))))

    def _first_vectors(self, values: Array) -> Lower:
        """From (layer, action, slot) `values`: a vector for each action in each block."""
        p, starts = self._problem, self.blocks.indptr
        block, action = np.divmod(np.arange(self.blocks.shape[0] * p.actions), p.actions)
        cells = ranges(action * self.blocks.nnz + starts[block], p.size[block])
        vectors, blocks = values.reshape(len(values), -1)[:, cells].ravel(), len(p.size)
        low = Lower(
            np.array([blocks * p.actions, len(vectors), 0, 0, 0]),
            **{name: np.full(blocks, p.actions) for name in ("number", "room", "pruned")},
            first_row=np.arange(blocks) * p.actions,
            first_cell=p.slot[:-1] * p.actions,
            action=np.tile(np.arange(p.actions), blocks),
            used=np.zeros(blocks * p.actions, bool),
            vectors=vectors,
            rounded=vectors.astype(np.float32),
            witnesses=np.ones(len(vectors), np.float32),
        )
        return self._with_room_below(low)

    def _with_room_below(self, low: Lower) -> Lower:
        rows, cells = low.counts[[ROWS, CELLS]]
        spare = 2 * int((low.number * self._problem.size).max()) + 16 * int(
            self._problem.size.max()
        )
        wanted = min(2 * cells + spare + 2**18, max(_LOWER_BYTES // 16, len(low.vectors)))
        pools = {
            k: _longer(getattr(low, k), wanted, cells) for k in ("vectors", "rounded", "witnesses")
        }
        pools |= {k: _longer(getattr(low, k), 4 * rows + 2**14, rows) for k in ("action", "used")}
        return low._replace(**pools)

    def _corners(self, bounds: Array) -> Upper:
        p, slots = self._problem, int(self._problem.slot[-1])
        words = min(_WORDS, -(-int(p.size.max()) // 64))
        up = Upper(
            np.array([slots, 0, 1, 0, slots]),
            np.full(len(p.size), -1),
            np.repeat(np.arange(len(p.size)), p.size),
            **{name: np.zeros(slots, np.int64) for name in ("earlier", "cell", "peak", "key")},
            support=np.zeros((slots, words), np.int64),
            bound=bounds.reshape(slots, p.actions),
            corners=np.zeros((slots, p.actions)),
            reward=np.zeros((slots, p.actions)),
            mixtures=np.zeros((slots, p.actions), np.int32),
            beliefs=np.zeros(0, np.float32),
            terms=np.zeros(1, np.int32),
            weights=np.zeros(1),
        )
        return self._with_room_above(up)

    def _with_room_above(self, up: Upper) -> Upper:
        p, (points, cells, terms) = self._problem, up.counts[[ROWS, CELLS, TERMS]]
        pools, added = dict[str, Array](), points - p.slot[-1]
        if points + len(self._starts.block) >= len(up.block):
            wanted = points + 3 * added + len(self._starts.block) + 2**13
            by_point = Upper._fields[Upper._fields.index("block") : Upper._fields.index("beliefs")]
            pools |= {k: _longer(getattr(up, k), wanted, points) for k in by_point}
        least = len(self._starts.beliefs) + 2 * int(p.size.max())
        if cells + least > len(up.beliefs):
            wanted = min(4 * cells + 2**18, _UPPER_BYTES // 8) + least
            pools["beliefs"] = _longer(up.beliefs, wanted, cells)
        least = int(np.diff(p.first_branch).max()) * (p.actions + p.small + 16) + 1
        if terms + least > len(up.terms):
            wanted = min(4 * terms + 2**20 + least, _UPPER_BYTES // 12)
            pools |= {k: _longer(getattr(up, k), wanted, terms) for k in ("terms", "weights")}
        return up._replace(**pools)

    def _working_memory(self) -> Scratch:
        p, process = self._problem, self.process
        edges, size = p.first_branch[:: p.actions], int(p.size.max())
        branches, cells = int(np.diff(edges).max()), int(np.diff(p.spread[edges]).max())
        reach = process.steps or process.layers + 5 / (1 - process.discount)
        depth = int(np.clip(reach, 100, max(100, min(_DEEPEST, 2**23 // size))))
        return Scratch(
            random=np.ones(1, np.uint64),
            work=np.zeros(4, np.int64),
            children=np.zeros(cells),
            rounded=np.zeros(max(cells, size), np.float32),
            **{name: np.zeros(branches) for name in ("chances", "low", "high")},
            **{name: np.zeros(branches, np.int64) for name in ("best", "mixture")},
            batch=np.zeros(max(branches, 128), np.int64),
            scores=np.zeros(2**18, np.float32),
            **{name: np.zeros(size) for name in ("moved", "belief", "rest")},
            inverse=np.zeros(size, np.float32),
            empty=np.zeros(self._up.support.shape[1], np.int64),
            salt=np.random.default_rng(0).integers(1, 2**62, size),
            **{name: np.zeros(p.actions) for name in ("total", "summed")},
            settled=np.zeros(p.actions, bool),
            parts=np.zeros(size + 16, np.int32),
            shares=np.zeros(size + 16),
            candidates=np.zeros(len(self._up.block), np.uint32),
            ratios=np.zeros(len(self._up.block), np.float32),
            path=np.zeros(depth + 2, np.int64),
            trail=np.zeros((depth + 1, size)),
        )

    @property
    def work(self) -> int:
        """Done so far, in units of about a nanosecond."""
        return int(self._scratch.work[0])

    def compile(self) -> float:
        """Compiles the kernel, or loads it, and returns the processor time that that took."""
        began = time.thread_time()
        arrays = self._problem, self._low, self._up, self._scratch, self._starts
        prepare(advance, *arrays, 0, 0.0, 0.0)
        return time.thread_time() - began

    def advance(self, work: int) -> None:
        """Does about so much more `work`."""
        process, starts, least = self.process, self._starts, 0.0
        if work:
            gap = self.upper - self.lower
            span = min(gap, abs(self.lower) + gap / 10, process.scale)
            # Small gains add up over as many steps as count, so a long view must take smaller ones.
            reach = max(20, process.steps or 1 / (1 - process.discount))
            least = span / 50 / reach / math.sqrt(1 + self.work / 1e9)
        # Backups are cheap where the vectors are spread over many blocks.
        backups = 0.1 if 2 * self._problem.size.max() > process.shape[1] else 1.0
        arrays = self._problem, self._low, self._up, self._scratch, starts
        advance(*arrays, self.work + work, least, backups)
        earned = process.start[0]
        self.lower = earned + float(starts.chance @ starts.lower)
        self.upper = max(self.lower, earned + float(starts.chance @ starts.upper))
        self._grow()

    def _grow(self) -> None:
        low, up = self._low, self._up
        if low.counts[FULL]:
            self._low = self._with_room_below(low)
        if up.counts[FULL]:
            self._up = self._with_room_above(up)
            lists = ("candidates", "ratios")
            longer = {k: _longer(getattr(self._scratch, k), len(self._up.block), 0) for k in lists}
            self._scratch = self._scratch._replace(**longer)
        for old, new in ((low, self._low), (up, self._up)):
            self.is_full |= bool(old.counts[FULL]) and all(
                a is b for a, b in zip(old, new, strict=True)
            )
            old.counts[FULL] = 0

    def vectors(self) -> tuple[Array, Array]:
        """The number of alpha vectors in each block of each layer, and all their cells."""
        low = self._low
        return low.number.copy(), low.vectors[
            ranges(low.first_cell, low.number * self._problem.size)
        ]
