"""The prediction step: p(s') = Σₛ Πₙ Bₙ(s'ₙ | s, u) · q(s).

Transitions go in one at a time, and large ones in pieces.
"""

import functools
import itertools
import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from aifsim.circuits.elimination import Elimination
from aifsim.circuits.rows import Rows
from aifsim.circuits.tape import Array
from aifsim.circuits.tensors import Ring, Tensor, contract, outer
from aifsim.filtering.forest import Belief, Scope
from aifsim.model.table import Table
from aifsim.model.tree import Piece

_WHOLE_CELLS = 2**12  # a transition with more cases is applied piece by piece
_WIDE_ROWS = 64  # cells, from which a matrix is multiplied in panels


class _Patch(NamedTuple):
    """The cells of a table that may not be zero."""

    places: dict[Hashable, Array]  # by axis, each cell's position
    cells: Rows


def next_axis(factor: str) -> Hashable:
    """The name of the axis of a factor's value at the next tick."""
    return factor, "next"


def _pieces(table: Table) -> Sequence[Piece]:
    reads = table.tree.reads
    whole = math.prod(parent.size for parent in reads) <= _WHOLE_CELLS
    return [table.tree.dense(reads)] if whole else table.tree.pieces


def _used(mask: Array, axis: int) -> Array:
    return np.flatnonzero(np.moveaxis(mask, axis, 0).reshape(mask.shape[axis], -1).any(axis=1))


def _narrowed(tensors: list[Tensor], summed: Sequence[str]) -> list[Tensor]:
    """Without the values of `summed` factors at which a constant table is all zeros.

    A piece of a transition often holds for just one value of a factor.
    """
    for tensor in list(tensors):
        for axis, dim in enumerate(tensor.dims) if tensor.constants is not None else ():
            used = _used(tensor.support, axis) if dim in summed else ()
            if 0 < 2 * len(used) <= tensor.shape[axis]:
                summed = [other for other in summed if other != dim]
                tensors = [each.taken(dim, np.asarray(used)) for each in tensors]
    return tensors


def _dwarfs(parts: Sequence[Tensor], weights: Sequence[Tensor]) -> bool:
    """Whether a transition is a dense matrix, far larger than the product of its `weights`.

    If the action goes into the belief first, one run then reads the rows of that action alone.
    """
    cells = parts[0].constants if len(parts) == 1 else None
    if cells is None or cells.size < _WIDE_ROWS * math.prod(each.size for each in weights):
        return False
    return bool(2 * np.count_nonzero(cells) > cells.size)


def _added(terms: Sequence[Tensor], dims: Sequence[Hashable], ring: Ring) -> Tensor:
    if len(terms) == 1:
        return terms[0]
    circuit = terms[0].circuit
    sizes = {dim: size for term in terms for dim, size in term.sizes.items()}
    shape = [sizes[dim] for dim in dims]
    spread = []
    for term in terms:
        rows = term.rows([dim for dim in dims if dim in term.dims])
        spread.append(rows.reshape(*(term.sizes.get(dim, 1) for dim in dims)).broadcast(shape))
    stacked = circuit.stack(spread).reshape(len(terms), -1).transpose()
    total = circuit.dot(stacked, ring.one, ring if ring.on_logs else Ring.PLAIN)
    return Tensor.of(circuit, total.reshape(*shape), dims)


class Prediction:
    """A belief a tick later. `actions` has weights for some controls; any other stays an axis."""

    def __init__(
        self, belief: Belief, numbers: Rows, actions: Mapping[str, Tensor], ring: Ring
    ) -> None:
        self._belief, self._numbers, self._actions, self._ring = belief, numbers, actions, ring
        self._model = belief.forest.model
        self._pieces = functools.cache(_pieces)
        self._tensor = functools.cache(lambda t, piece: t.tensor(numbers, next_axis(t.name), piece))
        self._patch, self._settled = functools.cache(self._averaged), functools.cache(self._settle)

    def over(self, scope: Scope) -> Tensor:
        """The next belief over these factors."""
        model = self._model
        moving = [model.tables[name] for name in scope if not model.tables[name].is_static]
        static = [name for name in scope if model.tables[name].is_static]
        reads = {name for table in moving for name in table.reads("control")} - {*self._actions}
        later = {next_axis(table.name): table.name for table in moving}
        keep = [*later, *static, *(c.name for c in model.controls if c.name in reads)]
        terms, settled = [], bool(self._belief.forest.groups)
        for parts in itertools.product(*(self._parts(table, moving, static) for table in moving)):
            dims = dict.fromkeys([*static, *(dim for part in parts for dim in part.dims)])
            factors = [dim for dim in dims if self._is_factor(dim)]
            chosen = [tensor for name, tensor in self._actions.items() if name in dims]
            beliefs = self._belief.covering(factors, self._ring)  # type: ignore[arg-type]
            if chosen and len(beliefs) == 1 and _dwarfs(parts, [*chosen, *beliefs]):
                beliefs, chosen = [outer([*chosen, *beliefs], self._ring)], []
            tensors = [*beliefs, *parts, *chosen]
            if not settled and any(len(table.tree.scopes) > 1 for table in moving):
                tensors = _narrowed(tensors, [str(dim) for dim in factors if dim not in keep])
            if self._ring.on_logs and not settled:  # only now, since narrowing looks for zeros
                span = slice(len(beliefs), len(beliefs) + len(parts))
                tensors[span] = [part.within(self._ring) for part in tensors[span]]
            terms.append(Elimination(tensors, keep, self._ring).result)
        return _added(terms, keep, self._ring).renamed(later)

    def _is_factor(self, dim: Hashable) -> bool:
        return isinstance(dim, str) and self._model.variables[dim].role == "factor"

    def _parts(self, table: Table, moving: Sequence[Table], static: Sequence[str]) -> list[Tensor]:
        """Tensors that add up to a transition, as far as the other tables can tell.

        Where a robot's move reads the door ahead, each door's cluster would need every piece. So
        the factors that no other table needs are averaged out, once for all the clusters.
        """
        pieces, others = self._pieces(table), [other for other in moving if other is not table]
        forest = self._belief.forest
        if forest.groups:
            return self._settled(table)
        if len(pieces) == 1 or len(forest.parents) < 2 or any(self._pieces(t)[1:] for t in others):
            return [self._tensor(table, piece) for piece in pieces]
        needed = {*static, *(name for other in others for name in other.reads("factor"))}
        parts, patches = [], []
        for piece in pieces:
            if spare := set(piece.factors) - needed:
                given = forest.boundary(spare, needed) | needed.intersection(piece.factors)
                patches.append(self._patch(table, piece, tuple(sorted(given))))
            else:
                parts.append(self._tensor(table, piece))
        return parts + ([self._joined(table, patches)] if patches else [])

    def _settle(self, table: Table) -> list[Tensor]:
        """A transition's parts in the ring, at the certain factors' values and any known action.

        Those would otherwise tie all the transitions into one large product.
        """
        alike: dict[frozenset[Hashable], list[Tensor]] = {}
        for piece in self._pieces(table):
            tensor = self._belief.settled(self._tensor(table, piece).within(self._ring), self._ring)
            for name in [str(dim) for dim in tensor.dims if dim in self._actions]:
                tensor = contract(tensor, self._actions[name], {*tensor.dims} - {name}, self._ring)
            alike.setdefault(frozenset(tensor.dims), []).append(tensor)
        return [_added(terms, terms[0].dims, self._ring) for terms in alike.values()]

    def _averaged(self, table: Table, piece: Piece, given: Scope) -> _Patch:
        """A piece's expectation over its factors outside `given`, for each case of those."""
        used = {name: _used(piece.leaves >= 0, axis) for axis, name in enumerate(piece.names)}
        narrow = Piece(piece.scope, piece.leaves[np.ix_(*used.values())])
        tensor = table.tensor(self._numbers, next_axis(table.name), narrow)
        taken: dict[Hashable, Array] = {**used, next_axis(table.name): _used(tensor.support, -1)}  # type: ignore[dict-item]
        tensor = tensor.taken(next_axis(table.name), taken[next_axis(table.name)])

        def cut(belief: Tensor) -> Tensor:
            return functools.reduce(lambda part, name: part.taken(name, used[name]), used, belief)

        weights = list(map(cut, self._belief.covering(sorted({*piece.factors, *given}))))
        if given:
            total = cut(self._belief.over(given))
            weights.append(Tensor.of(total.circuit, 1.0 / total.rows(), total.dims))
        own = [dim for dim in tensor.dims if dim in given or not self._is_factor(dim)]
        dims = [*(name for name in given if name not in own), *own]
        mean = Elimination([*weights, tensor], dims, self._ring).result.rows(dims, copy=False)
        spare = tuple(axis for axis, dim in enumerate(tensor.dims) if dim not in own)
        places = np.nonzero(np.broadcast_to(tensor.support.any(axis=spare), mean.shape))
        positions = zip(dims, places, strict=True)
        return _Patch({d: taken[d][at] if d in taken else at for d, at in positions}, mean[places])

    def _joined(self, table: Table, patches: Collection[_Patch]) -> Tensor:
        variables, circuit = self._model.variables, self._numbers.circuit
        dims = list(dict.fromkeys(dim for patch in patches for dim in patch.places))
        shape = [
            variables[dim].size if isinstance(dim, str) else table.variable.size for dim in dims
        ]
        grid, owners, cells = np.arange(math.prod(shape)).reshape(shape), [], []
        for patch in patches:
            axes = [dims.index(dim) for dim in patch.places]
            # A patch holds alike along the axes that it lacks.
            covered = np.moveaxis(grid, axes, range(len(axes)))[tuple(patch.places.values())]
            owners.append(covered.ravel())
            cells.append(patch.cells[:, None].broadcast((len(covered), covered[0].size)))
        order = np.argsort(targets := np.concatenate(owners), kind="stable")
        terms = circuit.join(cells)[order]
        total = circuit.sums(grid.size, targets[order], terms, np.ones(len(order)))
        return Tensor.of(circuit, total.reshape(*shape), dims)
