"""Multiply two tables and sum out variables, inside a circuit.

Exact and clustered filtering, learning, smoothing and Bayes-net queries all reduce to `contract`.
"""

from __future__ import annotations

import enum
import functools
import math
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import attrs
import numpy as np

from aifsim import limits
from aifsim.circuits.circuit import ZERO, Circuit
from aifsim.circuits.kernel import codes
from aifsim.circuits.rows import Rows
from aifsim.circuits.tape import Array
from aifsim.errors import LimitError
from aifsim.wording import amount, memory

Dim: TypeAlias = Hashable
Grid: TypeAlias = tuple[tuple[int, ...], ...]  # for each axis: its size, then each operand's step
_LISTED_TERMS = 96  # so few are quicker as listed sums, which also fold and share
_STAGED_CELLS = 2048  # a larger table loses one variable at a time, so marginals share work


class Ring(enum.IntEnum):
    """What multiplying and adding mean."""

    PLAIN = codes.PLAIN
    GUARDED = codes.GUARDED  # a positive result is at least 1e-300
    MAX_PLUS = codes.MAX_PLUS  # on logs; the best case replaces the sum
    LOG_PLUS = codes.LOG_PLUS  # on logs

    @property
    def on_logs(self) -> bool:
        """Whether its tables hold logs."""
        return self >= Ring.MAX_PLUS

    @property
    def one(self) -> float:
        """The probability 1, as this ring writes it."""
        return 0.0 if self.on_logs else 1.0

    def probabilities(self, values: Rows) -> Rows:
        """This ring's `values` as probabilities."""
        return values.exp() if self.on_logs else values

    def quotient(self, a: Rows, b: Rows) -> Rows:
        """a / b in this ring. It is zero where b is."""
        return (b > -math.inf).choose(a - b, -math.inf) if self.on_logs else a / b


class Listed(NamedTuple):
    """The cells of a large table that are not `blank`, which is the zero of its ring."""

    places: Array  # in the flattened table
    values: Rows | Array
    blank: float = 0.0


@attrs.frozen(eq=False)
class Tensor:
    """A table with named axes."""

    circuit: Circuit
    dims: tuple[Dim, ...]
    shape: tuple[int, ...]
    # The first of consecutive registers, any registers, constants, or a few of either.
    cells: int | Rows | Array | Listed
    # The log of the least factor multiplied in since the last rescaling.
    shrinkage: float = 0.0

    @classmethod
    def of(
        cls, circuit: Circuit, values: Rows | Array, dims: Sequence[Dim], shrinkage: float = 0.0
    ) -> Tensor:
        """A tensor of `circuit` with these `values`, whose axes are called `dims`.

        `shrinkage` is the log of the least factor in them; for constants it is worked out.
        """
        if not isinstance(values, Rows):
            least = values.min(where=values > 0, initial=1.0)
            return cls(circuit, tuple(dims), values.shape, values, math.log(least))
        return cls(circuit, tuple(dims), values.shape, values, shrinkage)

    @property
    def constants(self) -> Array | None:
        """Its cells if they are constants, or else None."""
        return self.cells if isinstance(self.cells, np.ndarray) else None

    def written_out(self) -> Tensor:
        """The tensor with every cell, if they are `Listed`."""
        if not isinstance(self.cells, Listed):
            return self
        (places, values, blank), shape = self.cells, _result(self, self, list(self.dims)).shape
        if isinstance(values, Rows):
            ids = np.full(shape, self.circuit.rows(blank).ids)
            ids.flat[places] = values.ids
            return attrs.evolve(self, cells=Rows(self.circuit, ids))
        cells = np.full(shape, blank)
        cells.flat[places] = values
        return attrs.evolve(self, cells=cells)

    @property
    def density(self) -> float:
        """The share of its cells that are stored."""
        return len(self.cells.places) / self.size if isinstance(self.cells, Listed) else 1.0

    @property
    def support(self) -> Array:
        """Which cells of a table of probabilities may be other than zero."""
        if isinstance(self.cells, Listed):
            return self.written_out().support
        if isinstance(self.cells, int):
            return np.ones(self.shape, bool)
        cells = self.cells.ids != ZERO if isinstance(self.cells, Rows) else self.cells != 0
        return np.reshape(cells, self.shape)

    @property
    def size(self) -> int:
        """The number of cells."""
        return math.prod(self.shape)

    @property
    def sizes(self) -> dict[Dim, int]:
        """The length of each axis, by name."""
        return dict(zip(self.dims, self.shape, strict=True))

    def rows(self, dims: Sequence[Dim] | None = None, copy: bool = True) -> Rows:
        """The cells, with axes in the order `dims`. With `copy`, a large table is laid out anew."""
        if isinstance(self.cells, Listed):
            return self.written_out().rows(dims)
        if not isinstance(self.cells, int):
            rows = self.circuit.rows(self.cells).reshape(*self.shape)
        elif copy and dims is not None and tuple(dims) != self.dims and self.size > _STAGED_CELLS:
            return _dense(self, _unit(self.circuit, Ring.PLAIN), list(dims), Ring.PLAIN).rows()
        else:
            ids = np.arange(self.cells, self.cells + self.size)
            rows = Rows(self.circuit, ids.reshape(self.shape))
        return rows if dims is None else rows.transpose(*(self.dims.index(dim) for dim in dims))

    def within(self, ring: Ring) -> Tensor:
        """A table of probabilities as `ring` takes it, and with no claim on rescaling."""
        if not ring.on_logs:
            return attrs.evolve(self, shrinkage=0.0)
        if isinstance(self.cells, Listed):
            places, values, _ = self.cells
            logs = values.log() if isinstance(values, Rows) else np.log(values)
            return attrs.evolve(self, cells=Listed(places, logs, -math.inf), shrinkage=0.0)
        if self.constants is None:
            return Tensor.of(self.circuit, self.rows().log(), self.dims)
        with np.errstate(divide="ignore"):
            return attrs.evolve(self, cells=np.asarray(np.log(self.constants)), shrinkage=0.0)

    def taken(self, dim: Dim, indices: Array) -> Tensor:
        """The tensor with only the positions `indices` along `dim`, if it has that axis."""
        if dim not in self.dims:
            return self
        if isinstance(self.cells, Listed):
            return self.written_out().taken(dim, indices)
        place: Any = (*[slice(None)] * self.dims.index(dim), indices)
        cells = self.rows()[place] if self.constants is None else self.constants[place]
        return attrs.evolve(self, shape=cells.shape, cells=cells)

    def renamed(self, names: Mapping[Dim, Dim]) -> Tensor:
        """The tensor with its axes renamed by the mapping `names`."""
        return attrs.evolve(self, dims=tuple(names.get(dim, dim) for dim in self.dims))

    def marginal(self, keep: Collection[Dim], ring: Ring = Ring.PLAIN) -> Tensor:
        """The tensor with every axis that is not in `keep` summed out, as `ring` sums."""
        tensor = self
        while summed := [dim for dim in tensor.dims if dim not in keep]:
            if tensor.size > _STAGED_CELLS:
                summed = [max(summed, key=tensor.sizes.__getitem__)]
            tensor = contract(tensor, _unit(self.circuit, ring), {*tensor.dims} - {*summed}, ring)
        return tensor

    def normalised(
        self, ring: Ring = Ring.PLAIN, dims: Sequence[Dim] | None = None
    ) -> tuple[Tensor, Rows]:
        """The tensor scaled to a total of 1 in `ring`, and the log of its total before.

        Its axes are in the order `dims`. Zero mass stays zero.
        """
        total = self.marginal((), ring).rows()
        scale = -total.maximum(-1e300) if ring.on_logs else 1.0 / total
        order = list(self.dims if dims is None else dims)
        by = Tensor.of(self.circuit, scale, ())
        listed = isinstance(self.cells, Listed)
        scaled = contract(self, by, order, ring) if listed else _dense(self, by, order, ring)
        return attrs.evolve(scaled, shrinkage=0.0), total if ring.on_logs else total.log()

    def _first_register(self) -> int:
        """Of consecutive registers that hold the cells."""
        circuit, cells = self.circuit, self.cells
        assert not isinstance(cells, Listed)
        if isinstance(cells, np.ndarray):
            return circuit.instruction(codes.CONSTANT, self.size, circuit.pooled(cells))
        if isinstance(cells, Rows):
            in_order = (np.diff(cells.ids.ravel()) == 1).all()
            return int((cells if in_order else circuit.map(codes.COPY, cells)).ids.flat[0])
        return cells

    def _listed(self, present: Array | None = None) -> Tensor:
        """With the cells that are `present`, or else all that it has, as `Listed`."""
        if isinstance(self.cells, Listed):
            return self
        places = np.arange(self.size) if present is None else np.flatnonzero(present)
        values = self.rows() if self.constants is None else self.constants
        return attrs.evolve(self, cells=Listed(places, values.reshape(-1)[places]))

    def _offsets_in(self, dims: Sequence[Dim], steps: Sequence[int]) -> Array:
        """Where each listed cell lies in a table with these `steps` along `dims`."""
        assert isinstance(self.cells, Listed)
        offsets = np.zeros(len(self.cells.places), np.int64)
        for dim, own, step in zip(dims, self._steps(dims), steps, strict=True):
            if own:
                offsets += self.cells.places // own % self.sizes[dim] * step
        return offsets

    def _steps(self, dims: Sequence[Dim]) -> list[int]:
        """How far apart neighbouring cells are along each of `dims`; 0 for an axis it lacks."""
        steps, step = {}, 1
        for dim, size in zip(reversed(self.dims), reversed(self.shape), strict=True):
            steps[dim], step = step, step * size
        return [steps.get(dim, 0) for dim in dims]


def _unit(circuit: Circuit, ring: Ring) -> Tensor:
    return Tensor(circuit, (), (), np.array(ring.one))


def contract(a: Tensor, b: Tensor, keep: Collection[Dim], ring: Ring = Ring.PLAIN) -> Tensor:
    """The product of `a` and `b` in `ring`, with every axis that is not in `keep` summed out."""
    if isinstance(a.cells, Listed) or isinstance(b.cells, Listed):
        a, b = sorted((a, b), key=lambda t: isinstance(t.cells, Listed))
        kept = math.prod(size for dim, size in b.sizes.items() if dim in keep)
        if isinstance(a.cells, Listed) or kept > max(8 * b.density * b.size, _STAGED_CELLS):
            return _joined(a._listed(), b, keep, ring)
        return _sparse(a, b, keep, ring)
    a, b = sorted((a, b), key=lambda t: (t.constants is None, t.size), reverse=True)
    for one, other in ((a, b), (b, a)) if not ring.on_logs else ():
        listed = isinstance(one.cells, Rows) and one.size > _STAGED_CELLS
        if listed and 8 * np.count_nonzero(support := one.support) <= one.size:
            return _sparse(other, one._listed(support), keep, ring)
    if isinstance(b.cells, np.ndarray):
        present = b.cells > -math.inf if ring.on_logs else b.cells != 0
        if 2 * np.count_nonzero(present) <= b.size:
            return _sparse(a, b._listed(present), keep, ring)
        # Summed axes go in the order of the sum. Kept ones go last, where a strip is contiguous.
        ranks = [
            len(a.dims) if d in keep else a.dims.index(d) if d in a.dims else -1 for d in b.dims
        ]
        axes = sorted(range(len(b.dims)), key=ranks.__getitem__)
        dims, cells = tuple(b.dims[axis] for axis in axes), b.cells.transpose(axes)
        b = attrs.evolve(b, dims=dims, shape=cells.shape, cells=cells)
        if dims and dims[-1] in keep and dims[-1] not in a.dims and _suits_panels(b, keep):
            return _in_panels(a, b, keep, ring)
    large, small = (a, b) if a.size >= b.size else (b, a)
    order = [dim for dim in small.dims if dim not in large.dims] + list(large.dims)
    return _dense(a, b, _best_run_last([dim for dim in order if dim in keep], a, b), ring)


def outer(tensors: Sequence[Tensor], ring: Ring) -> Tensor:
    """The product in `ring` of `tensors` that share no axis, with the axes in their order."""
    dims = [dim for tensor in tensors for dim in tensor.dims]
    product = functools.reduce(lambda a, b: contract(a, b, dims, ring), tensors)
    return Tensor.of(product.circuit, product.rows(dims), dims)


def _suits_panels(matrix: Tensor, keep: Collection[Dim]) -> bool:
    summed = math.prod(size for dim, size in matrix.sizes.items() if dim not in keep)
    return min(summed, matrix.shape[-1]) >= 4 * codes.WIDE


def _in_panels(a: Tensor, matrix: Tensor, keep: Collection[Dim], ring: Ring) -> Tensor:
    """Stores a large constant so that each strip's sum reads straight through memory."""
    *others, last = matrix.dims
    padding = [(0, 0)] * len(others) + [(0, -matrix.shape[-1] % codes.WIDE)]
    cells = np.pad(np.asarray(matrix.cells), padding, "edge")
    cells = cells.reshape(*matrix.shape[:-1], -1, codes.WIDE)
    dims = [*others, (last, "panel"), (last, "strip")]
    # Kept axes, the panel, summed axes, the strip.
    ranks = [*(int(dim not in keep) for dim in others), 0, 2]
    order = sorted(range(len(dims)), key=ranks.__getitem__)
    cells = cells.transpose(order)
    packed = attrs.evolve(
        matrix, dims=tuple(dims[k] for k in order), shape=cells.shape, cells=cells
    )
    kept = [dim for dim in dict.fromkeys([*a.dims, *others]) if dim in keep]
    product = _dense(a, packed, [*kept, *dims[-2:]], ring)
    rows = product.rows().reshape(*product.shape[:-2], -1)[..., : matrix.shape[-1]]
    return attrs.evolve(product, dims=(*kept, last), shape=rows.shape, cells=rows)


def _grid(dims: Sequence[Dim], *operands: Tensor) -> Grid:
    sizes = {dim: size for t in operands for dim, size in zip(t.dims, t.shape, strict=True)}
    return tuple(zip((sizes[d] for d in dims), *(t._steps(dims) for t in operands), strict=True))


def _runs(grid: Iterable[tuple[int, ...]]) -> list[tuple[tuple[int, ...], list[int]]]:
    """Merges neighbouring axes, each (size, *steps), that every operand walks as one.

    With each merged axis come the positions of those that it stands for.
    """
    runs: list[tuple[tuple[int, ...], list[int]]] = []
    for position, (size, *steps) in enumerate(grid):
        if runs and all(
            outer == size * step for outer, step in zip(runs[-1][0][1:], steps, strict=True)
        ):
            runs[-1] = (runs[-1][0][0] * size, *steps), [*runs[-1][1], position]
        else:
            runs.append(((size, *steps), [position]))
    return runs or [((1, 0, 0, 0), [])]


def _merit(axis: tuple[int, ...]) -> float:
    """How well one lane runs along an axis: it wants many cells, next to each other."""
    return min(axis[0], 2 * codes.WIDE) / (
        1 + sum((step > 1) + 6 * (step > 256) for step in axis[1:])
    )


@functools.lru_cache(maxsize=4096)
def _axes(grid: Grid) -> tuple[tuple[int, ...], list[int], list[tuple[int, ...]]]:
    """The merged axis that is best to run along, the positions it stands for, and the others."""
    runs = _runs(grid)
    inner, positions = runs.pop(max(reversed(range(len(runs))), key=lambda k: _merit(runs[k][0])))
    return inner, positions, [axis for axis, _ in runs]


def _best_run_last(dims: list[Dim], *operands: Tensor) -> list[Dim]:
    """An order for a result's axes in which it, too, is contiguous along the best axis."""
    if len(dims) < 2:
        return dims
    best = _axes(_grid(dims, *operands))[1]
    return [dim for k, dim in enumerate(dims) if k not in best] + [dims[k] for k in best]


def _offsets(grid: Iterable[tuple[int, ...]], operands: int) -> Array:
    """(cell, operand): where each cell of a grid lies in each operand."""
    offsets = np.zeros((1, operands), np.int64)
    for size, *steps in grid:
        offsets = (offsets[:, None] + np.arange(size)[:, None] * steps).reshape(-1, operands)
    return offsets


def _result(a: Tensor, b: Tensor, dims: list[Dim]) -> Tensor:
    sizes = a.sizes | b.sizes
    shape = tuple(sizes[dim] for dim in dims)
    if (cells := math.prod(shape)) > limits.WORKING_CELLS // 2:
        raise LimitError(f"this needs a table of {amount(cells)} numbers ({memory(8 * cells)})")
    return Tensor(a.circuit, tuple(dims), shape, 0, a.shrinkage + b.shrinkage)


def _dense(a: Tensor, b: Tensor, dims: list[Dim], ring: Ring) -> Tensor:
    """One sum, repeated at every cell of the result."""
    out, sizes = _result(a, b, dims), a.sizes | b.sizes
    summed = [dim for dim in sizes if dim not in dims]
    pairs = _offsets(_grid(summed, a, b), 2)
    second = b if b.constants is None else b.constants
    return _emit(out, a, second, ring, _grid(dims, out, a, b), 0, np.array([len(pairs)]), pairs)


def _strides(dims: Sequence[Dim], sizes: Mapping[Dim, int]) -> list[int]:
    return [math.prod(sizes[dim] for dim in dims[k + 1 :]) for k in range(len(dims))]


def _joined(a: Tensor, b: Tensor, keep: Collection[Dim], ring: Ring) -> Tensor:
    """The product of two listed tables, as a listed one if it is mostly zeros."""
    assert isinstance(a.cells, Listed)
    assert isinstance(b.cells, Listed)
    circuit, sizes = a.circuit, a.sizes | b.sizes
    shared, dims = [dim for dim in a.dims if dim in b.dims], [dim for dim in sizes if dim in keep]
    keys, wanted = (each._offsets_in(shared, _strides(shared, sizes)) for each in (a, b))
    order = np.argsort(keys, kind="stable")
    firsts = np.searchsorted(keys[order], wanted)
    counts = np.searchsorted(keys[order], wanted, "right") - firsts
    if (terms := int(counts.sum())) > limits.TABLE_CELLS:
        raise LimitError(f"this needs a table of {amount(terms)} numbers ({memory(8 * terms)})")
    right = np.arange(len(counts)).repeat(counts)
    left = order[np.arange(terms) + (firsts - counts.cumsum() + counts)[right]]
    steps = _strides(dims, sizes)
    beyond = [0 if dim in shared else step for dim, step in zip(dims, steps, strict=True)]
    targets = a._offsets_in(dims, steps)[left] + b._offsets_in(dims, beyond)[right]
    order = np.argsort(targets, kind="stable")
    places, owners = np.unique(targets[order], return_inverse=True)
    pair = a.cells.values[left[order]], b.cells.values[right[order]]
    first, second = sorted(pair, key=lambda values: not isinstance(values, Rows))
    values = circuit.sums(len(places), owners, circuit.rows(first), second, ring)
    cells = Listed(places, values, -math.inf if ring.on_logs else 0.0)
    shape = tuple(sizes[dim] for dim in dims)
    out = Tensor(circuit, tuple(dims), shape, cells, a.shrinkage + b.shrinkage)
    return out if out.size > max(8 * len(places), _STAGED_CELLS) else out.written_out()


def _sparse(a: Tensor, b: Tensor, keep: Collection[Dim], ring: Ring) -> Tensor:
    """A sum for each kept cell of `b`, over its listed cells only."""
    assert isinstance(b.cells, Listed)
    kept = [dim for dim in b.dims if dim in keep]
    free = _best_run_last([dim for dim in a.dims if dim not in b.dims and dim in keep], a)
    summed = [dim for dim in a.dims if dim not in b.dims and dim not in keep]
    out, owners = _result(a, b, kept + free), b._offsets_in(kept, _strides(kept, b.sizes))
    order = np.argsort(owners, kind="stable")
    cells, within = b.cells.values[order], b._offsets_in(a.dims, a._steps(a.dims))[order]
    values = Tensor.of(b.circuit, cells, [()]) if isinstance(cells, Rows) else cells
    beside = _offsets(_grid(summed, a), 1)[:, 0]
    pairs = np.column_stack(
        [(within[:, None] + beside).ravel(), np.repeat(np.arange(len(within)), len(beside))]
    )
    rows = math.prod(out.shape[: len(kept)])
    ends = np.bincount(owners, minlength=rows).cumsum() * len(beside)
    grid = tuple((*axis, 0) for axis in _grid(free, out, a))
    return _emit(out, a, values, ring, grid, out.size // rows, ends, pairs)


@functools.lru_cache(maxsize=256)
def _terms(grid: Grid, row_step: int, ends: tuple[int, ...], pairs: bytes) -> Array:
    """Each term's cell of out, a and b, as three rows in the order of the first."""
    rows = np.repeat(np.arange(len(ends)), np.diff(ends, prepend=0)) * row_step
    within = np.column_stack([rows, np.frombuffer(pairs, np.int64).reshape(-1, 2)])
    cells = (_offsets(grid, 3)[:, None] + within).reshape(-1, 3)
    return np.ascontiguousarray(cells[np.argsort(cells[:, 0], kind="stable")].T)


def _emit(
    out: Tensor,
    a: Tensor,
    b: Tensor | Array,
    ring: Ring,
    grid: Grid,
    row_step: int,
    ends: Array,
    pairs: Array,
) -> Tensor:
    """The operands of `grid` are out, a and b."""
    inner, _, others = _axes(grid)
    circuit, terms = out.circuit, len(pairs) * math.prod(axis[0] for axis in grid)
    listed = _LISTED_TERMS if inner[0] >= codes.WIDE // 2 else 16 * _LISTED_TERMS
    if terms <= listed and not circuit.unoptimised:
        owners, left, right = _terms(grid, row_step, tuple(ends.tolist()), pairs.tobytes())
        second = (b.rows() if isinstance(b, Tensor) else b).reshape(-1)[right]
        sums = circuit.sums(out.size, owners, a.rows().reshape(-1)[left], second, ring)
        return attrs.evolve(out, cells=sums.reshape(*out.shape))
    pooled, outer = not isinstance(b, Tensor), _offsets(others, 3)
    if ring == Ring.LOG_PLUS and np.diff(ends, prepend=0).max() <= 1:
        ring = Ring.MAX_PLUS  # a lone term needs no exp or log
    head = [
        a._first_register(),
        b._first_register() if isinstance(b, Tensor) else circuit.pooled(b),
        len(ends),
        row_step,
    ]
    parts = [*head, *inner, len(outer)], outer, [ring, pooled], 2 * ends, pairs
    return attrs.evolve(out, cells=circuit.instruction(codes.CONTRACT, out.size, *parts))
