"""A belief kept as joints over clusters of factors that form a junction forest."""

import math
from collections.abc import Collection, Hashable, Sequence

from aifsim.circuits.circuit import Circuit
from aifsim.circuits.elimination import Elimination
from aifsim.circuits.rows import Rows
from aifsim.circuits.tensors import Ring, Tensor, contract
from aifsim.model.dynamic import Model

Scope = tuple[str, ...]


class Forest:
    """The clusters of `model`'s factors over which a belief is kept, linked as a junction forest.

    Each of `clusters` names its factors. One cluster of them all is the exact joint. With `linked`
    false the clusters are unrelated marginals.

    With `groups`, the belief is known to be the product of those groups' joints, and each cluster
    lies within one of them. The `certain` factors are then sure of one value.
    """

    def __init__(
        self,
        model: Model,
        clusters: Sequence[Scope],
        linked: bool = True,
        groups: Sequence[Scope] = (),
        certain: frozenset[str] = frozenset(),
    ) -> None:
        self.model, self.clusters = model, list(clusters)
        self.groups, self.certain = list(groups), certain
        self._group_of = {name: index for index, group in enumerate(groups) for name in group}
        self.sizes = [math.prod(self.shape(cluster)) for cluster in clusters]
        self._holding: dict[str, list[int]] = {}
        for index in sorted(range(len(clusters)), key=self.sizes.__getitem__):
            for name in clusters[index]:
                self._holding.setdefault(name, []).append(index)
        self.parents: dict[int, int | None] = self._link() if linked and not groups else {}

    def shape(self, scope: Scope) -> tuple[int, ...]:
        """The sizes of the factors in `scope`."""
        return tuple(self.model.variables[name].size for name in scope)

    def split(self, scope: Collection[str]) -> list[Scope]:
        """`scope` in parts that are independent, each in its order."""
        parts: dict[int, list[str]] = {}
        for name in scope:
            parts.setdefault(self._group_of.get(name, 0), []).append(name)
        return [tuple(part) for part in parts.values()]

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

    @property
    def is_projected(self) -> bool:
        """Whether a belief on it is only the projection of a joint onto several clusters."""
        return len(self.clusters) > 1 and not self.groups

    def holder(self, scope: Collection[Hashable]) -> int | None:
        """The smallest cluster that has all of `scope`."""
        if not scope:
            return min(range(len(self.sizes)), key=self.sizes.__getitem__)
        candidates = min((self._holding[str(name)] for name in scope), key=len)
        return next((k for k in candidates if set(scope) <= set(self.clusters[k])), None)

    def boundary(self, names: Collection[str], known: Collection[str]) -> set[str]:
        """Those of `known` on which `names` still depend, once the others are known too."""
        reached, pending = set(names), list(names)
        while pending:
            for index in self._holding[pending.pop()]:
                pending += (n for n in self.clusters[index] if n not in reached and n not in known)
                reached.update(self.clusters[index])
        return reached.intersection(known)

    def read(self, circuit: Circuit) -> "Belief":
        """Adds an input to `circuit` with the clusters' joints, one after another."""
        parts = zip(circuit.inputs(self.sizes), self.clusters, strict=True)
        return Belief(
            self, [Tensor.of(circuit, rows.reshape(*self.shape(c)), c) for rows, c in parts]
        )


class Belief:
    """A forest's joints in a circuit, each with an axis for each of its cluster's factors."""

    def __init__(self, forest: Forest, joints: Sequence[Tensor]) -> None:
        self.forest, self.joints = forest, list(joints)
        self._conditionals: dict[int, Tensor] = {}

    def rows(self) -> list[Rows]:
        return [joint.rows(c) for joint, c in zip(self.joints, self.forest.clusters, strict=True)]

    def parts(self) -> list["Belief"]:
        """The beliefs that are conditioned apart: itself, or each of its unrelated marginals."""
        if self.forest.parents or self.forest.groups:
            return [self]
        pairs = zip(self.forest.clusters, self.joints, strict=True)
        return [Belief(Forest(self.forest.model, [cluster]), [joint]) for cluster, joint in pairs]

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

    def settled(self, tensor: Tensor, ring: Ring) -> Tensor:
        """`tensor` at the values of the certain factors, and so without their axes."""
        for name in [dim for dim in tensor.dims if dim in self.forest.certain]:
            (value,) = self.covering([str(name)], ring)
            tensor = contract(tensor, value, set(tensor.dims) - {name}, ring)
        return tensor

    def covering(self, scope: Collection[str], ring: Ring = Ring.PLAIN) -> list[Tensor]:
        """Tables whose product, with other factors summed out, is the belief over `scope`."""
        forest = self.forest
        if forest.groups and not scope:
            return [Tensor.of(circuit := self.joints[0].circuit, circuit.rows(ring.one), ())]
        if len(parts := forest.split(scope)) > 1:
            return [tensor for part in parts for tensor in self.covering(part, ring)]
        if (holder := forest.holder(scope)) is not None:
            return [self.joints[holder].marginal(scope, ring if ring.on_logs else Ring.PLAIN)]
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
        """The marginal over these factors together."""
        tensors, ring = self.covering(scope), Ring.GUARDED if self.forest.groups else Ring.PLAIN
        return (
            tensors[0]
            if len(tensors) == 1 and set(tensors[0].dims) <= set(scope)
            else Elimination(tensors, scope, ring).result
        )
