"""Circuits: arithmetic written once, as on arrays, and then run on any number of lanes.

A circuit is data for one kernel, so building one compiles nothing. Equal values are
computed once, products with a known 0 or 1 are folded, and what no output needs is dropped.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from aifsim.circuits.assembly import SHIFT, Instruction, Packed
from aifsim.circuits.kernel import codes
from aifsim.circuits.program import Output, Program
from aifsim.circuits.rows import Operand, Rows
from aifsim.circuits.tape import LINE, Array, aligned

ZERO, ONE = 0, 1  # the two fixed registers
_ALL = slice(None)
_CHAIN = 16  # terms of each part of a long sum
# Functions that give zero when these of their operands all are.
_ZERO_FROM = {
    **dict.fromkeys((codes.DIVIDE, codes.XLOGX), slice(0, 1)),
    **dict.fromkeys((codes.ADD, codes.SUBTRACT), slice(0, 2)),
    codes.WHERE: slice(1, 3),
}


def _broadcast(*arrays: Array) -> Sequence[Array]:
    shape = np.broadcast(*arrays).shape
    return [a if a.shape == shape else np.full(shape, a, a.dtype) for a in arrays]


def _has_zero(array: Array) -> bool:
    return bool(np.count_nonzero(array) < array.size)


def _pairs(left: Array, right: Array | int) -> Array:
    """`np.column_stack`, in a third of its time."""
    pairs = np.empty((len(left), 2), np.int64)
    pairs[:, 0], pairs[:, 1] = left, right
    return pairs


def _packed(code: int, size: int, *parts: Any) -> Packed:
    return code, size, np.concatenate(parts, axis=None, dtype=np.int64, casting="unsafe").tobytes()


class Circuit:
    """Collects instructions. `compile` gives the program that runs them.

    An `unoptimised` one does not look inside small tables: it is quicker to build, slower to run.
    """

    def __init__(self, unoptimised: bool = False) -> None:
        self.unoptimised = unoptimised
        self._instructions: list[Packed] = [(codes.CONSTANT, 2, b"")]
        self._known: dict[Packed, int] = {}
        self._values: dict[tuple[int, ...], dict[bytes, int]] = {}
        self._pool: list[Array] = []
        self._pooled: dict[bytes, int] = {}
        self._pool_size = 0
        self._inputs: list[int] = []

    def instruction(self, code: int, size: int, *parts: Any, merge: bool = True) -> int:
        """Adds a kernel instruction, and returns the number of its first register.

        `code` is its opcode, `size` the number of values that it gives, and `parts` the integers
        that it reads. With `merge`, an equal instruction is reused. The other methods are built on
        this.
        """
        packed, new = _packed(code, size, *parts), len(self._instructions)
        if (index := self._known.setdefault(packed, new) if merge else new) == new:
            self._instructions.append(packed)
        return index << SHIFT

    def emit(self, code: int, size: int, *parts: Any, merge: bool = True) -> Rows:
        """As `instruction` with `code`, `size`, `parts` and `merge`, but returns the values."""
        first = self.instruction(code, size, *parts, merge=merge) if size else 0
        return Rows(self, np.arange(first, first + size))

    def pooled(self, numbers: Array | float) -> int:
        """Adds `numbers` to the constants that all lanes share, and returns their offset."""
        flat = np.asarray(numbers, np.float64).ravel()
        if (key := flat.tobytes()) not in self._pooled:
            gap = -self._pool_size % LINE * (len(flat) >= codes.WIDE**2)
            self._pooled[key] = self._pool_size + gap
            self._pool += [np.zeros(gap), flat]
            self._pool_size += gap + len(flat)
        return self._pooled[key]

    def input(self, *shape: int) -> Rows:
        """The next argument, as values of this `shape`. It has a row for each cell."""
        return self.inputs([math.prod(shape)])[0].reshape(*shape)

    def inputs(self, sizes: Sequence[int]) -> list[Rows]:
        """The next argument, as vectors of these `sizes`. Those that go unused are not read."""
        slot, starts = len(self._inputs), [0, *itertools.accumulate(sizes)]
        self._inputs.append(int(starts[-1]))
        return [
            self.emit(codes.LOAD, size, [slot, start])
            for size, start in zip(sizes, starts, strict=False)
        ]

    def loaded_apart(self, part: Rows) -> Rows:
        """The same values as `part`. If they are from one argument, no more of that is read."""
        if not len(read := part.ids[part.ids > ONE]):
            return part
        first, last = int(read.min()), int(read.max())
        source = Instruction.of(*self._instructions[index := first >> SHIFT])
        if source.code != codes.LOAD or last >> SHIFT != index:
            return part
        slot, start = source.layout.tolist()
        own = self.instruction(codes.LOAD, last - first + 1, [slot, start + first % (1 << SHIFT)])
        return Rows(self, np.where(part.ids > ONE, part.ids - first + own, part.ids))

    def rows(self, operand: Operand) -> Rows:
        """`operand` as values of this circuit. A number or an array becomes constants."""
        if isinstance(operand, Rows):
            return operand
        if isinstance(operand, float) and operand in (0, 1):
            return Rows(self, np.array(int(operand)))
        numbers = np.asarray(operand, np.float64)
        ids = np.array(numbers == 1, np.int64)
        if np.count_nonzero(other := numbers != ids):
            cells = numbers[other]

            def add(new: Array | slice) -> Rows:
                return self.emit(codes.CONSTANT, len(added := cells[new]), self.pooled(added))

            ids[other] = self._shared((codes.CONSTANT,), cells.view("V8").tolist(), add)
        return Rows(self, ids)

    def join(self, parts: Sequence[Operand]) -> Rows:
        """All the values of `parts`, as one vector."""
        ids = [self.rows(part).ids for part in parts]
        return Rows(self, np.concatenate([np.empty(0, np.int64), *ids], axis=None))

    def stack(self, parts: Sequence[Operand]) -> Rows:
        """`parts`, which have one shape, along a new first axis."""
        return Rows(self, np.stack([self.rows(part).ids for part in parts]))

    def map(self, function: int, *operands: Operand, merge: bool = True) -> Rows:
        """The kernel's `function` of each cell of up to three `operands`, which broadcast.

        The operators of `Rows` call this. `merge` is as for `instruction`.
        """
        ids = [self.rows(operand).ids for operand in operands]
        shape = np.broadcast(*ids).shape
        triples = np.zeros((*shape, 3), np.int64)
        for column, operand in enumerate(ids):
            triples[..., column] = operand
        triples = triples.reshape(-1, 3)

        def add(new: Array | slice) -> Rows:
            return self.emit(codes.MAP, len(chosen := triples[new]), function, chosen, merge=merge)

        if function == codes.COPY:  # it exists to give consecutive registers
            return add(_ALL).reshape(*shape)
        result = np.zeros(len(triples), np.int64)
        # What is known to be zero stays so, which spares the work on a table's structural zeros.
        left: Any = _ALL
        if (deciding := _ZERO_FROM.get(function)) and _has_zero(ids[deciding.start]):
            left = triples[:, deciding].any(axis=1)
        triples = triples[left]
        result[left] = self._shared(
            (codes.MAP, function), triples.view("V24").ravel().tolist(), add
        )
        return Rows(self, result.reshape(shape))

    def dot(self, a: Rows, b: Operand, ring: int = codes.PLAIN) -> Rows:
        """Σ `a`·`b` over the last axis, after broadcasting. `ring` says what Σ and · mean."""
        left, right = _broadcast(a.ids, b.ids if isinstance(b, Rows) else np.asarray(b, np.float64))
        shape = left.shape[:-1]
        count = math.prod(shape)
        owners = np.arange(count).repeat(left.shape[-1])
        second = Rows(self, right.ravel()) if isinstance(b, Rows) else right.ravel()
        return self.sums(count, owners, Rows(self, left.ravel()), second, ring).reshape(*shape)

    def sums(
        self, count: int, owners: Array, a: Rows, b: Rows | Array, ring: int = codes.PLAIN
    ) -> Rows:
        """A vector of `count` sums. Term k is `a[k]`·`b[k]`, and belongs to sum `owners[k]`.

        The owners ascend. `ring` says what adding and multiplying mean.
        """
        if ring == codes.LOG_PLUS:
            return self._log_sums(count, owners, a, b)
        pooled, plain = not isinstance(b, Rows), ring <= codes.GUARDED
        left, right = a.ids, b.ids if isinstance(b, Rows) else b.astype(np.float64, copy=False)
        if plain and (_has_zero(left) or _has_zero(right)):
            kept = np.logical_and(left, right)
            owners, left, right = owners[kept], left[kept], right[kept]
        lengths = np.bincount(owners, minlength=count)
        if len(left) > 4 * _CHAIN and lengths.max() > 4 * _CHAIN:
            terms = Rows(self, left), right if pooled else Rows(self, right)
            return self._in_stages(lengths, owners, terms, ring)
        ids, computed = np.zeros(count, np.int64), lengths > (0 if plain else -1)
        if (plain or pooled) and np.count_nonzero(lone := lengths == 1):
            unit = right == plain if pooled else np.minimum(left, right) == ONE
            if np.count_nonzero(alias := unit & lone[owners]):
                ids[owners[alias]] = left[alias] if pooled else np.maximum(left, right)[alias]
                computed[owners[alias]] = False
                left, right = left[~alias], right[~alias]
        if np.count_nonzero(computed):
            ids[computed] = self._new_sums(lengths[computed], left, right, ring, pooled)
        return Rows(self, ids)

    def _log_sums(self, count: int, owners: Array, a: Rows, b: Rows | Array) -> Rows:
        """ln Σ exp(a + b), in steps that a lone lane can take a strip at a time."""
        terms = self.sums(len(owners), np.arange(len(owners)), a, b, codes.MAX_PLUS)
        found = self.sums(count, owners, terms, np.zeros(len(owners)), codes.MAX_PLUS)
        if (several := np.bincount(owners, minlength=count) > 1).any():
            shares = self.map(codes.EXP, terms[own := several[owners]], found[owners[own]])
            totals = self.sums(count, owners[own], shares, np.ones(len(shares)))
            found.ids[several] = (totals[several].log() + found[several]).ids
        return found

    def _in_stages(
        self, lengths: Array, owners: Array, terms: tuple[Rows, Rows | Array], ring: int
    ) -> Rows:
        """Each term waits for the one before it, but the processor can overlap short sums."""
        place = np.arange(len(owners)) - (lengths.cumsum() - lengths)[owners]
        begins = (place == 0) | ((place % _CHAIN == 0) & (lengths[owners] > 4 * _CHAIN))
        parts = self.sums(int(begins.sum()), begins.cumsum() - 1, *terms, ring)
        ones = np.full(len(parts), float(ring <= codes.GUARDED))
        return self.sums(len(lengths), owners[begins], parts, ones, ring)

    def _new_sums(
        self, lengths: Array, left: Array, right: Array, ring: int, pooled: bool
    ) -> Array:
        pairs = _pairs(left, right.view(np.int64))
        packed, ends = pairs.tobytes(), [16 * n for n in itertools.accumulate(lengths.tolist())]
        keys = [packed[start:end] for start, end in zip([0, *ends], ends, strict=False)]

        def add(new: Array | slice) -> Rows:
            terms, own = new if isinstance(new, slice) else new.repeat(lengths), lengths[new]
            chosen, cells = pairs[terms], right[terms]
            if pooled and np.count_nonzero(cells != cells[:1]):
                chosen[:, 1] = np.arange(first := self.pooled(cells), first + len(cells))
            elif pooled:
                chosen[:, 1] = self.pooled(cells[:1])
            layout = [ring, pooled], 2 * own.cumsum(), chosen
            return self.emit(codes.SUMS, len(own), *layout, merge=False)

        return self._shared((codes.SUMS, ring, pooled), keys, add)

    def _shared(
        self, kind: tuple[int, ...], keys: list[bytes], add: Callable[[Array | slice], Rows]
    ) -> Array:
        """The register of each key's value. `add` computes those that it picks, which are new."""
        known = self._values.setdefault(kind, {})
        fresh: dict[bytes, int] = {}
        for row, key in enumerate(keys):
            if key not in known:
                fresh.setdefault(key, row)
        if fresh and len(fresh) == len(keys):
            ids = add(_ALL).ids
            known.update(zip(keys, ids.tolist(), strict=True))
            return ids
        if fresh:
            new = np.zeros(len(keys), bool)
            new[list(fresh.values())] = True
            known.update(zip(fresh, add(new).ids.tolist(), strict=True))
        return np.array([known[key] for key in keys], np.int64)

    def lookup(self, choices: Rows | Array, index: Rows) -> Rows:
        """`choices[index]`, where each lane has its own index. It is clipped to the choices."""
        shape = choices.shape[1:]
        if len(choices) == 1:
            return self.rows(choices[0])
        where = [0, choices.ids] if isinstance(choices, Rows) else [1, self.pooled(choices)]
        size = math.prod(shape)
        return self.emit(codes.LOOKUP, size, index.ids, len(choices), *where).reshape(*shape)

    def repeat(
        self, laps: int, state: Sequence[Operand], body: Callable[..., tuple[Sequence[Rows], Rows]]
    ) -> tuple[list[Rows], Rows]:
        """Applies `body(*state) -> (state, settled)` up to `laps` times, in each lane by itself.

        It returns the last state, and the value of the state's last number after each lap. Loops do
        not nest.
        """
        parts = [self.rows(part) for part in state]
        cuts = np.cumsum([0, *(part.ids.size for part in parts)])
        size = int(cuts[-1])

        def split(vector: Rows) -> list[Rows]:
            spans = zip(parts, cuts, cuts[1:], strict=False)
            return [vector[start:end].reshape(*part.shape) for part, start, end in spans]

        carried = self.map(codes.COPY, self.join([*parts, 1.0, np.zeros(laps)]), merge=False)
        changed, settled = body(*split(carried))
        new = self.join([*changed, settled])
        if np.isin(new.ids, carried.ids).any():  # the state is overwritten row by row
            new = self.map(codes.COPY, new)
        fields = [0, laps, size, carried.ids[0], new.ids[-1]]
        end = self.instruction(codes.LOOP, 1, fields, new.ids[:-1], merge=False)
        # The unused operand makes the copy wait for the loop.
        final = self.map(codes.COPY, carried, Rows(self, np.array(end)), merge=False)
        return split(final), final[size + 1 :]

    def compile(self, *outputs: Rows | Sequence[Rows], integers: Sequence[int] = ()) -> Program:
        """The program that gives `outputs`; those at the positions `integers` as int32.

        A sequence of rows is one output, with the parts one after another. The circuit is not
        changed, so threads may compile it at once.
        """
        shapes, stores = [], []
        for position, output in enumerate(outputs):
            start, parts = 0, [output] if isinstance(output, Rows) else output
            if len(parts) > 1 and all(part.ids.size <= codes.WIDE for part in parts):
                parts = [self.join(parts)]  # only a longer one is copied as a block
            for part in parts:
                ids = part.ids.ravel()
                if len(ids):
                    run = bool(ids[-1] - ids[0] == len(ids) - 1 and (ids[1:] - ids[:-1] == 1).all())
                    fields = [len(self._inputs) + position, start, len(ids), run]
                    stores.append(_packed(codes.STORE, 0, fields, ids[:1] if run else ids))
                start += len(ids)
            shape = output.shape if isinstance(output, Rows) and output.shape else (start,)
            shapes.append(Output(shape, np.int32 if position in integers else np.float64))
        pool = np.concatenate([*self._pool, np.zeros(1)], out=aligned(self._pool_size + 1))
        return Program(self._instructions + stores, pool, self._inputs, shapes)
