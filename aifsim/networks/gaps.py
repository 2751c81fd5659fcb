"""Which of a row's empty cells must be summed over together."""

import itertools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from aifsim.circuits.tape import Array


def clusters(
    empty: Mapping[str, Array], families: Iterable[Sequence[str]]
) -> list[tuple[list[str], Array]]:
    """Each set of variables that is empty in some rows and joined by `families`, with those rows.

    `empty` has a flag a row for each variable. The sets are the connected components of a graph
    with a node for each empty cell, and an edge between two that share a row and a family.
    """
    if not empty:
        return []
    from scipy import sparse
    from scipy.sparse import csgraph

    names, flags = list(empty), np.array(list(empty.values()))
    number = {name: k for k, name in enumerate(names)}
    variables, rows = np.nonzero(flags)
    nodes = flags.cumsum().reshape(flags.shape) - 1
    pairs = {
        pair
        for family in families
        for pair in itertools.combinations(sorted(number[m] for m in family if m in number), 2)
    }
    edges = np.hstack(
        [np.empty((2, 0), int), *(nodes[[a, b]][:, flags[a] & flags[b]] for a, b in pairs)]
    )
    graph = sparse.coo_array((np.ones(edges.shape[1], bool), tuple(edges)), (len(rows),) * 2)
    count, owners = csgraph.connected_components(graph, directed=False)
    order = np.argsort(owners, kind="stable")
    bounds = np.searchsorted(owners[order], np.arange(count + 1))
    # Components of the same variables are found by the sum of a random 64-bit key for each.
    keys = np.random.default_rng(0).integers(0, 2**64, len(names), np.uint64)
    sums = np.add.reduceat(keys[variables[order]], bounds[:-1])
    by_sum = np.argsort(sums, kind="stable")
    found = []
    for alike in np.split(by_sum, np.unique(sums[by_sum], return_index=True)[1][1:]):
        members = variables[order[bounds[alike[0]] : bounds[alike[0] + 1]]]
        found.append(([names[k] for k in members], rows[order[bounds[alike]]]))
    return found
