"""Expectations over a decision tree whose parents are independent, as circuits."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from aifsim.circuits.circuit import ONE, ZERO, Circuit
from aifsim.circuits.rows import Rows
from aifsim.circuits.tape import Array
from aifsim.circuits.tensors import Ring
from aifsim.model.tree import Tree

_SHORT_RUN = 8  # values; a longer run of them at either end comes from running totals


class _Route(NamedTuple):
    """Some edges of a tree, by the parent that they read and by their level."""

    parents: list[tuple["_Groups", Array, Array]]  # its sets, its edges, and each edge's set
    levels: list[tuple[Array, ...]]  # edges, their sources, the targets, and each edge's target


class Expectation:
    """A tree as edges, each taken for a set of one parent's values.

    Vertices are the nodes and then the leaves. `beliefs` map each parent's name to a vector:
    probabilities, or any other weights.
    """

    def __init__(self, tree: Tree, leaves: int) -> None:
        self._nodes = count = len(tree.nodes)
        self._vertices = count + leaves
        self._root = tree.root if tree.root >= 0 else count + ~tree.root
        groups: dict[str, dict[tuple[int, ...], int]] = {parent.name: {} for parent in tree.reads}
        rank = {name: position for position, name in enumerate(groups)}
        edges, depth = [], [0] * self._vertices
        for index in reversed(range(count)):
            node = tree.nodes[index]
            sets = groups[node.parent.name]
            for target, values in node.branches.items():
                below = target if target >= 0 else count + ~target
                group = sets.setdefault(tuple(values), len(sets))
                edges.append((index, below, rank[node.parent.name], group))
                depth[below] = max(depth[below], depth[index] + 1)
        self._depth = np.array(depth)
        self._above, self._below, self._parent, self._group = (
            np.array(edges, np.int64).reshape(-1, 4).T
        )
        self._groups = [_Groups(p.name, p.size, list(groups[p.name])) for p in tree.reads]
        self._rank = rank
        # Each action and each sweep follows the same edges, so the routes are worked out once.
        self._routes: dict[tuple[bytes, bool], _Route] = {}

    def _route(self, edges: Array, down: bool) -> _Route:
        """Along `edges`, a mask, from the root or from the leaves."""
        if (key := (edges.tobytes(), down)) not in self._routes:
            source, target = (self._above, self._below) if down else (self._below, self._above)
            route, depths = _Route([], []), self._depth[target]
            for rank in sorted({*self._parent[edges].tolist()}):
                chosen = np.flatnonzero(edges & (self._parent == rank))
                route.parents.append((self._groups[rank], chosen, self._group[chosen]))
            for level in sorted({*depths[edges].tolist()}, reverse=not down):
                chosen = np.flatnonzero(edges & (depths == level))
                chosen = chosen[target[chosen].argsort(kind="stable")]
                vertices = np.array(sorted({*target[chosen].tolist()}))
                owners = vertices.searchsorted(target[chosen])
                route.levels.append((chosen, source[chosen], vertices, owners))
            self._routes[key] = route
        return self._routes[key]

    def _spread(
        self, circuit: Circuit, ids: Array, beliefs: Mapping[str, Rows], route: _Route, ring: Ring
    ) -> None:
        """Fills `ids` a level at a time, along `route`."""
        chances = np.zeros(len(self._above), np.int64)
        for groups, edges, sets in route.parents:
            chances[edges] = groups.totals(beliefs[groups.name], ring).ids[sets]
        for edges, sources, vertices, owners in route.levels:
            terms = Rows(circuit, ids[sources]), Rows(circuit, chances[edges])
            ids[vertices] = circuit.sums(len(vertices), owners, *terms, ring).ids

    def _reach(
        self, circuit: Circuit, beliefs: Mapping[str, Rows], edges: Array, ring: Ring
    ) -> Array:
        ids = np.full(self._vertices, ZERO, np.int64)
        ids[self._root] = ONE
        self._spread(circuit, ids, beliefs, self._route(edges, True), ring)
        return ids

    def _worth(self, values: Rows, beliefs: Mapping[str, Rows], edges: Array) -> Array:
        ids = np.concatenate([np.full(self._nodes, ZERO), values.ids])
        self._spread(values.circuit, ids, beliefs, self._route(edges, False), Ring.PLAIN)
        return ids

    def _closure(self, vertices: Array, source: Array, target: Array) -> Array:
        """A mask of the edges that can be followed from `vertices`."""
        seen = np.zeros(self._vertices, bool)
        seen[vertices] = True
        while not seen[target[edges := seen[source]]].all():
            seen[target[edges]] = True
        return np.asarray(edges)

    def weights(
        self, circuit: Circuit, beliefs: Mapping[str, Rows], ring: Ring = Ring.PLAIN
    ) -> Rows:
        """The probability of each leaf."""
        every = np.ones(len(self._above), bool)
        return Rows(circuit, self._reach(circuit, beliefs, every, ring)[self._nodes :])

    def mean(self, values: Rows, beliefs: Mapping[str, Rows]) -> Rows:
        """The expectation of a value at each leaf."""
        every = np.ones(len(self._above), bool)
        return Rows(values.circuit, self._worth(values, beliefs, every))[self._root]

    def slope(self, values: Rows, beliefs: Mapping[str, Rows], parent: str) -> Rows:
        """`mean` given each value of `parent`, leaving out the cases that do not read it."""
        circuit, rank = values.circuit, self._rank[parent]
        edges = np.flatnonzero(self._parent == rank)
        edges = edges[np.argsort(self._group[edges], kind="stable")]
        above, below = self._above[edges], self._below[edges]
        ancestors = self._closure(above, self._below, self._above)
        reach = self._reach(circuit, beliefs, ancestors, Ring.PLAIN)
        worth = self._worth(values, beliefs, self._closure(below, self._above, self._below))
        groups = self._groups[rank]
        terms = Rows(circuit, reach[above]), Rows(circuit, worth[below])
        return groups.share(circuit.sums(groups.count, self._group[edges], *terms))


class _Groups:
    """The sets of one parent's values that edges are taken for."""

    def __init__(self, name: str, size: int, groups: list[tuple[int, ...]]) -> None:
        self.name, self.count, self._size = name, len(groups), size
        self._owners = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
        self._members = np.concatenate(groups)
        self._are_single = len(self._members) == len(groups)
        # "All but one" is common. Its total is a prefix plus a suffix: short, and unlike
        # 1 - p it keeps tiny probabilities.
        owners, terms = [], []
        for index, group in enumerate(groups):
            head = next((k for k, value in enumerate(group) if value != k), len(group))
            rest = group[head:][::-1]
            tail = next((k for k, value in enumerate(rest) if value != size - 1 - k), len(rest))
            parts = list(group)
            if head + tail >= _SHORT_RUN and len(groups) > 2:
                parts = [size + head - 1] * (head > 0) + [2 * size + tail - 1] * (tail > 0)
                parts += group[head : len(group) - tail]
            owners += [index] * len(parts)
            terms += parts
        self._short = np.array(owners), np.array(terms)

    def totals(self, belief: Rows, ring: Ring) -> Rows:
        circuit, (owners, terms) = belief.circuit, self._short
        if self._are_single and not ring.on_logs:
            return belief[self._members]
        if (belief.ids <= ONE).all():
            owners, terms = self._owners, self._members
        elif terms.max() >= self._size:
            belief = circuit.join([belief, belief.cumulative(), belief[::-1].cumulative()])
        return circuit.sums(self.count, owners, belief[terms], np.ones(len(terms)), ring)

    def share(self, amounts: Rows) -> Rows:
        """For each value, the sum of `amounts` over the sets that hold it."""
        order = np.argsort(self._members, kind="stable")
        terms = amounts[self._owners[order]]
        return amounts.circuit.sums(self._size, self._members[order], terms, np.ones(len(order)))
