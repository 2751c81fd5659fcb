"""Decision trees: which distribution a table gives for each case of its parents.

Equal subtrees are shared, and a node exists only where its parent matters.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence

import attrs
import numpy as np

from aifsim import limits
from aifsim.circuits.circuit import Circuit
from aifsim.circuits.kernel import codes
from aifsim.circuits.rows import Rows
from aifsim.circuits.tape import Array
from aifsim.errors import LimitError
from aifsim.model.variables import Variable
from aifsim.wording import amount, listing


@attrs.frozen(cache_hash=True)
class Node:
    """Tests a parent. A target is a node's index, or ~k for leaf k."""

    parent: Variable
    targets: tuple[int, ...]

    @property
    def branches(self) -> dict[int, list[int]]:
        """The values that lead to each target."""
        branches: dict[int, list[int]] = {}
        for value, target in enumerate(self.targets):
            branches.setdefault(target, []).append(value)
        return branches


@attrs.frozen(eq=False)
class Piece:
    """The cases that read only `scope`: the leaf of each, or -1 where another piece has it."""

    scope: tuple[Variable, ...]
    leaves: Array

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the parents in its scope."""
        return tuple(parent.name for parent in self.scope)

    @property
    def factors(self) -> tuple[str, ...]:
        """The names of the factors in its scope."""
        return tuple(parent.name for parent in self.scope if parent.role == "factor")


class TreeBuilder:
    """Builds a tree from its leaves up, and shares equal subtrees."""

    def __init__(self) -> None:
        self._nodes: dict[Node, int] = {}

    def node(self, parent: Variable, targets: Sequence[int]) -> int:
        """The target that tests `parent`, and has one of `targets` for each of its labels."""
        if all(target == targets[0] for target in targets):
            return targets[0]
        return self._nodes.setdefault(Node(parent, tuple(targets)), len(self._nodes))

    def tree(self, root: int) -> Tree:
        """The tree that begins at the target `root`."""
        return Tree(tuple(self._nodes), root)


@attrs.frozen(eq=False, slots=False)
class Tree:
    """A decision tree over a table's parents, which leads each case to a leaf."""

    nodes: tuple[Node, ...]  # a node comes after those below it
    root: int

    @classmethod
    def from_dense(cls, parents: Sequence[Variable], leaves: Array) -> Tree:
        """The tree for `leaves`: each case's leaf, with an axis for each of `parents`."""
        builder, targets = TreeBuilder(), ~leaves.ravel()
        for parent in reversed(parents):
            cases = targets.reshape(-1, parent.size).tolist()
            targets = np.array([builder.node(parent, case) for case in cases])
        return builder.tree(int(targets[0]))

    @classmethod
    def product(cls, trees: Sequence[Tree], most: int) -> tuple[Tree, Array] | None:
        """A tree that tells apart all that any of `trees` does, and its (leaf, tree) leaves.

        None if it would take more than about `most` leaves.
        """
        builder = TreeBuilder()
        leaves = dict[tuple[int, ...], int]()
        cases = itertools.count()

        def branch(targets: tuple[int, ...], case: dict[Variable, int]) -> int:
            followed = []
            for tree, target in zip(trees, targets, strict=True):
                while target >= 0 and (node := tree.nodes[target]).parent in case:
                    target = node.targets[case[node.parent]]
                followed.append(target)
            if len(leaves) > most or next(cases) > limits.LEAVES:
                raise OverflowError
            for tree, target in zip(trees, followed, strict=True):
                if target >= 0:
                    parent = tree.nodes[target].parent
                    below = [
                        branch(tuple(followed), case | {parent: v}) for v in range(parent.size)
                    ]
                    return builder.node(parent, below)
            return ~leaves.setdefault(tuple(~target for target in followed), len(leaves))

        try:
            root = branch(tuple(tree.root for tree in trees), {})
        except OverflowError:
            return None
        return builder.tree(root), np.array(list(leaves), np.int64)

    @property
    def key(self) -> Hashable:
        """Equal for trees that are built alike."""
        return self.nodes, self.root

    def relabelled(self, leaves: Sequence[int]) -> Tree:
        """The tree with `leaves[k]` in place of each leaf k. Needless tests are dropped."""
        return self._rebuilt(leaves.__getitem__, {})

    def _rebuilt(self, leaf: Callable[[int], int], case: Mapping[Variable, int]) -> Tree:
        builder = TreeBuilder()

        @functools.cache
        def below(target: int) -> int:
            if target < 0:
                return ~leaf(~target)
            node = self.nodes[target]
            if node.parent in case:
                return below(node.targets[case[node.parent]])
            return builder.node(node.parent, [below(each) for each in node.targets])

        return builder.tree(below(self.root))

    def split(self, parents: Sequence[Variable]) -> tuple[Tree, list[Tree]]:
        """A tree over `parents` alone, and for each of its leaves the tree that is left to test."""
        builder = TreeBuilder()
        rests: dict[Hashable, tuple[int, Tree]] = {}
        known: dict[Hashable, int] = {}

        def branch(tree: Tree) -> int:
            parent = next((each for each in parents if each in tree.reads), None)
            if parent is None:
                return ~rests.setdefault(tree.key, (len(rests), tree))[0]
            if tree.key not in known:
                # Values that every test sends the same way leave the same tree.
                ways = list(
                    zip(*(n.targets for n in tree.nodes if n.parent == parent), strict=True)
                )
                examples = {way: value for value, way in enumerate(ways)}
                below = {w: branch(tree._rebuilt(int, {parent: v})) for w, v in examples.items()}
                known[tree.key] = builder.node(parent, [below[way] for way in ways])
            return known[tree.key]

        root = branch(self)
        return builder.tree(root), [tree for _, tree in rests.values()]

    @functools.cached_property
    def reads(self) -> tuple[Variable, ...]:
        """The parents that matter, those nearest the root first."""
        return tuple(dict.fromkeys(node.parent for node in reversed(self.nodes)))

    @functools.cached_property
    def scopes(self) -> tuple[frozenset[Variable], ...]:
        """The largest sets of parents that one case reads together."""
        below: list[set[frozenset[Variable]]] = []
        for node in self.nodes:
            inner = {scope for t in set(node.targets) if t >= 0 for scope in below[t]}
            below.append({scope | {node.parent} for scope in inner or {frozenset()}})
        rank = {parent: position for position, parent in enumerate(self.reads)}
        found = below[self.root] if self.root >= 0 else {frozenset()}
        largest: list[frozenset[Variable]] = []
        for scope in sorted(
            found, key=lambda scope: (-len(scope), sorted(map(rank.__getitem__, scope)))
        ):
            if not any(scope <= other for other in largest):
                largest.append(scope)
        return tuple(largest)

    @functools.cached_property
    def pieces(self) -> tuple[Piece, ...]:
        """The table as small dense arrays, one for each of `scopes`. Each case is in just one."""
        return tuple(
            self._piece([parent for parent in self.reads if parent in scope], self.scopes[:index])
            for index, scope in enumerate(self.scopes)
        )

    def dense(self, parents: Sequence[Variable]) -> Piece:
        """The leaf of every case of `parents`, which include all that the tree reads."""
        return self._piece(parents, ())

    def _piece(self, scope: Sequence[Variable], taken: Sequence[frozenset[Variable]]) -> Piece:
        shape = tuple(parent.size for parent in scope)
        if (cells := math.prod(shape)) > limits.TABLE_CELLS or len(shape) > 60:
            raise LimitError(
                f"a table over {listing(parent.name for parent in scope)} has {amount(cells)} "
                f"cases, past the limit of {limits.TABLE_CELLS:,}"
            )
        axes = {parent: axis for axis, parent in enumerate(scope)}
        known: dict[tuple[int, tuple[int, ...]], Array] = {}

        def fill(target: int, rivals: tuple[int, ...]) -> Array:
            """`rivals` are the earlier scopes that hold everything tested so far."""
            node = self.nodes[target]
            if (target, rivals) not in known and node.parent in axes:
                axis = axes[node.parent]
                left = tuple(rival for rival in rivals if node.parent in taken[rival])
                direct = np.array([-1 if left or t >= 0 else ~t for t in node.targets], np.int32)
                inner = {v: fill(t, left) for v, t in enumerate(node.targets) if t >= 0}
                line = direct.reshape([-1 if other == axis else 1 for other in range(len(shape))])
                extent = np.broadcast_shapes(line.shape, *{part.shape for part in inner.values()})
                known[target, rivals] = cases = np.broadcast_to(line, extent).copy()
                for value, part in inner.items():
                    cases[(slice(None),) * axis + (slice(value, value + 1),)] = part
            return known.get((target, rivals), np.full((1,) * len(shape), -1, np.int32))

        leaves = fill(self.root, tuple(range(len(taken)))) if self.root >= 0 else ~self.root
        return Piece(tuple(scope), np.broadcast_to(leaves, shape))

    def walk(self, circuit: Circuit, values: Mapping[str, Rows]) -> Rows:
        """In `circuit`, each lane's leaf, from the `values` that have each parent's index."""
        leaves = 1 + max((~t for node in self.nodes for t in node.targets), default=~self.root)
        starts = np.cumsum([leaves, *(1 + node.parent.size for node in self.nodes)]).tolist()
        layout = [leaves, starts[self.root] if self.root >= 0 else ~self.root]
        for node in self.nodes:
            layout.append(int(values[node.parent.name].ids))
            layout += [starts[target] if target >= 0 else ~target for target in node.targets]
        return circuit.emit(codes.WALK, 1, layout)[0]
