"""A belief kept as joints over clusters of factors that form a junction forest."""

import functools
import itertools
import math
from collections.abc import Collection, Hashable, Mapping, Sequence

import numpy as np

from aifsim import Circuit, Elimination, Model, Ring, Rows, Table, Tensor, contract

Scope = tuple[str, ...]
_WHOLE_CELLS = 2**12  # a transition with more cases is applied piece by piece


class Forest:
    """The clusters and their links. With `linked` false they are unrelated marginals."""

    def __init__(self, model: Model, clusters: Sequence[Scope], linked: bool = True) -> None:
        self.model, self.clusters = model, list(clusters)
        self.sizes = [math.prod(self.shape(cluster)) for cluster in clusters]
        self._holding: dict[str, list[int]] = {}
        for index in sorted(range(len(clusters)), key=self.sizes.__getitem__):
            for name in clusters[index]:
                self._holding.setdefault(name, []).append(index)
        self.parents: dict[int, int | None] = self._link() if linked else {}

    def shape(self, scope: Scope) -> tuple[int, ...]:
        return tuple(self.model.variables[name].size for name in scope)

    def _link(self) -> dict[int, int | None]:
        """A spanning forest with the largest overlaps, by Prim's method. Parents come first."""
        parents: dict[int, int | None] = {}
        best: dict[int, tuple[int, int | None]] = dict.fromkeys(
            range(len(self.clusters)), (0, None)
        )
        while best:
            index = max(best, key=lambda other: best[other][0])
            parents[index], members = best.pop(index)[1], set(self.clusters[index])
            for other in {other for name in members for other in self._holding[name]} & best.keys():
                if (overlap := len(members.intersection(self.clusters[other]))) > best[other][0]:
                    best[other] = overlap, index
        return parents

    def holder(self, scope: Collection[Hashable]) -> int | None:
        """The smallest cluster that has all of `scope`."""
        if not scope:
            return min(range(len(self.sizes)), key=self.sizes.__getitem__)
        candidates = min((self._holding[str(name)] for name in scope), key=len)
        return next((k for k in candidates if set(scope) <= set(self.clusters[k])), None)

    def read(self, circuit: Circuit) -> "Belief":
        """Adds an input with the clusters' joints, one after another."""
        parts = zip(circuit.inputs(self.sizes), self.clusters, strict=True)
        return Belief(
            self, [Tensor.of(circuit, rows.reshape(*self.shape(c)), c) for rows, c in parts]
        )


class Belief:
    """A forest's joints in a circuit."""

    def __init__(self, forest: Forest, joints: Sequence[Tensor]) -> None:
        self.forest, self.joints = forest, list(joints)
        self._parts = functools.cache(_parts)
        self._conditionals: dict[int, Tensor] = {}

    def rows(self) -> list[Rows]:
        return [joint.rows(c) for joint, c in zip(self.joints, self.forest.clusters, strict=True)]

    def conditional(self, index: int) -> Tensor:
        """A cluster given its parent. The product of these is the whole belief."""
        joint, parent = self.joints[index], self.forest.parents[index]
        if parent is None:
            return joint
        if index not in self._conditionals:
            shared = joint.marginal(self.forest.clusters[parent])
            inverse = Tensor.of(joint.circuit, 1.0 / shared.rows(), shared.dims)
            self._conditionals[index] = contract(joint, inverse, joint.dims)
        return self._conditionals[index]

    def covering(self, scope: Collection[str]) -> list[Tensor]:
        """Tables whose product, with other factors summed out, is the belief over `scope`."""
        forest = self.forest
        if (holder := forest.holder(scope)) is not None:
            return [self.joints[holder].marginal(scope)]
        needed = {forest.holder([name]) for name in scope}
        below: dict[int | None, set[int]] = {}
        for index in needed:
            while index is not None and index not in below.setdefault(forest.parents[index], set()):
                below[forest.parents[index]].add(index)
                index = forest.parents[index]
        tensors = []
        for top in sorted(below[None]):
            while top not in needed and len(below[top]) == 1:
                (top,) = below[top]
            tensors.append(self.joints[top])
            pending = sorted(below.get(top, ()))
            while pending:
                tensors.append(self.conditional(index := pending.pop()))
                pending += sorted(below.get(index, ()))
        return tensors

    def over(self, scope: Scope) -> Tensor:
        tensors = self.covering(scope)
        return (
            tensors[0]
            if len(tensors) == 1 and set(tensors[0].dims) <= set(scope)
            else Elimination(tensors, scope).result
        )

    def predicted(
        self, scope: Scope, numbers: Rows, actions: Mapping[str, Tensor], ring: Ring
    ) -> Tensor:
        """The next belief over `scope`. A control that is not in `actions` stays as an axis.

        Transitions are applied one at a time; the joint-by-joint matrix is never built.
        """
        model = self.forest.model
        moving = [model.tables[name] for name in scope if not model.tables[name].is_static]
        later: dict[Hashable, Hashable] = {(table.name, "next"): table.name for table in moving}
        static = [name for name in scope if model.tables[name].is_static]
        reads = [name for table in moving for name in table.reads("control")]
        free = [
            control.name
            for control in model.controls
            if control.name in reads and control.name not in actions
        ]
        keep = [*later, *static, *free]
        terms = []
        for parts in itertools.product(*(self._parts(table, numbers) for table in moving)):
            dims = dict.fromkeys([*static, *(dim for part in parts for dim in part.dims)])
            factors = [
                dim
                for dim in dims
                if isinstance(dim, str) and model.variables[dim].role == "factor"
            ]
            chosen = [tensor for name, tensor in actions.items() if name in dims]
            tensors = [*self.covering(factors), *parts, *chosen]
            if any(len(table.tree.scopes) > 1 for table in moving):
                tensors = _narrowed(tensors, [dim for dim in factors if dim not in keep])
            terms.append(Elimination(tensors, keep, ring).result)
        if len(terms) > 1:
            sizes = {dim: size for term in terms for dim, size in term.sizes.items()}
            spread = [
                term.rows([d for d in keep if d in term.dims]).reshape(
                    *(term.sizes.get(d, 1) for d in keep)
                )
                for term in terms
            ]
            shape = [sizes[dim] for dim in keep]
            total = (
                numbers.circuit.stack([rows.broadcast(shape).reshape(-1) for rows in spread])
                .transpose()
                .sum()
            )
            terms = [Tensor.of(numbers.circuit, total.reshape(*shape), keep)]
        return terms[0].renamed(later)


def _narrowed(tensors: list[Tensor], summed: Sequence[str]) -> list[Tensor]:
    """Without the values of `summed` factors at which a constant table is all zeros.

    A piece of a transition often holds for just one value of a factor.
    """
    for tensor in list(tensors):
        for axis, dim in enumerate(tensor.dims) if tensor.constants is not None else ():
            used = (
                np.moveaxis(np.asarray(tensor.cells), axis, 0)
                .reshape(tensor.shape[axis], -1)
                .any(axis=1)
            )
            if dim in summed and used.any() and 2 * used.sum() <= used.size:
                summed = [other for other in summed if other != dim]
                tensors = [each.taken(dim, np.flatnonzero(used)) for each in tensors]
    return tensors


def _parts(table: Table, numbers: Rows) -> list[Tensor]:
    """Tensors that add up to a transition."""
    own = (table.name, "next")
    if math.prod(parent.size for parent in table.tree.reads) <= _WHOLE_CELLS:
        return [table.tensor(numbers, own)]
    return [table.tensor(numbers, own, piece) for piece in table.tree.pieces]
