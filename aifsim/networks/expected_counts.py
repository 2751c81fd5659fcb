"""The E step for a Bayes net: how often each cell of each table was used, given rows of data.

    n(parents, x) = Σ_rows P(parents, x | the row's cells)

A family is a variable with its parents. Where a row has all of one, it is counted. The rest is one
variable elimination and its pass back, in a circuit whose lanes are the rows. All tables lie end to
end in one vector, and so do their counts.
"""

import functools
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from aifsim.circuits.circuit import Circuit
from aifsim.circuits.elimination import Elimination
from aifsim.circuits.ordering import find_order
from aifsim.circuits.program import Program
from aifsim.circuits.tape import Array
from aifsim.circuits.tensors import Ring, Tensor, contract
from aifsim.data.cases import Cases
from aifsim.data.columns import combinations
from aifsim.model.network import SAFE_LOG, Network
from aifsim.networks.gaps import clusters

_CELLS_AT_ONCE = 2**17  # of all lanes' counts, so that they stay in the cache
_FEWEST_LANES, _MOST_CELLS = 64, 2**23  # at once, where the tables are large
_CELLS_A_ROW = 50_000  # a plan that is cheaper than this serves all rows
_CELLS_A_TABLE = 5_000  # take as long as a step's share of building a table into a circuit


class _Shape(NamedTuple):
    """All that a circuit depends on. The unknown variables are numbered."""

    sizes: tuple[int, ...]
    scopes: tuple[tuple[int, ...], ...]  # of each table, once its known axes are fixed
    labelled: tuple[int, ...]  # those that some lanes have a label for
    weighted: tuple[int, ...]


def _compiled(shape: _Shape, ring: Ring, brief: bool) -> Program:
    """From tables, labels and weights to ln P(row), and each table's posterior."""
    circuit, sizes = Circuit(unoptimised=brief), shape.sizes
    extents = [[sizes[k] for k in scope] for scope in shape.scopes]
    cells = circuit.inputs(list(map(math.prod, extents)))
    tables = [
        Tensor.of(circuit, rows.reshape(*extent), scope).within(ring)
        for rows, extent, scope in zip(cells, extents, shape.scopes, strict=True)
    ]
    allowed = [
        (index < 0.0).choose(1.0, index.equals(np.arange(float(sizes[k]))))
        for k, index in zip(shape.labelled, circuit.input(len(shape.labelled)), strict=True)
    ] + circuit.inputs([sizes[k] for k in shape.weighted])
    seen = [
        Tensor.of(circuit, rows, [k]).within(ring)
        for k, rows in zip(shape.labelled + shape.weighted, allowed, strict=True)
    ]
    tree = Elimination([*tables, *seen], (), ring)
    total = tree.result.rows()
    scale = Tensor.of(circuit, ring.quotient(circuit.rows(ring.one), total), ())
    shares = [
        ring.probabilities(contract(tree.posterior(t, t.dims), scale, t.dims, ring).rows(t.dims))
        for t in tables
    ]
    return circuit.compile(total if ring.on_logs else total.log(), shares)


class _Lanes(NamedTuple):
    """Sums of one shape. The last axis is the lanes, or 1 where they are all alike."""

    rows: Array  # of the data
    repeats: Array  # how many rows each stands for
    firsts: Array  # (table, lane): where its cells begin, given its known axes
    offsets: Array  # (cell, lane): from there
    labels: Array
    weights: Array

    def part(self, lanes: Array | slice) -> "_Lanes":
        return _Lanes(*(each if each.shape[-1] == 1 else each[..., lanes] for each in self))


class ExpectedCounts:
    """Counts for the tables `names` of `network`, from `cases`. `spans` has each table's place."""

    def __init__(self, network: Network, names: Collection[str], cases: Cases) -> None:
        tops = {name: cells.max(axis=0) for name, cells in cases.weights.items()}
        self._log_scale = sum(float(np.log(top).sum()) for top in tops.values())
        self._cases = cases._replace(weights={n: cases.weights[n] / tops[n] for n in tops})
        self._sizes = {name: variable.size for name, variable in network.variables.items()}
        self._families = {n: (*(p.name for p in network.parents(n)), n) for n in names}
        self._steps, self.spans, end = {}, {}, 0
        self._users: dict[str, list[str]] = {}
        for name, family in self._families.items():
            sizes = [self._sizes[member] for member in family]
            self._steps[name] = {m: math.prod(sizes[k + 1 :]) for k, m in enumerate(family)}
            self.spans[name] = slice(end, end := end + math.prod(sizes))
            for member in family:
                self._users.setdefault(member, []).append(name)
        self._compiled = functools.cache(_compiled)
        self._counted = dict[str, Array]()  # rows whose family needs no sum; by default, all
        self._sums = list(self._plan())
        self._known = np.concatenate(
            [
                np.bincount(self._known_cells(name)[1], minlength=span.stop - span.start)
                for name, span in self.spans.items()
            ]
        ).astype(float)

    @property
    def is_complete(self) -> bool:
        """Whether the counts are the same under any tables."""
        return not self._sums

    def _cells(self, name: str, rows: Array | slice, unknown: Collection[str] = ()) -> Array:
        """Each row's cell of the table `name`, with the first label of what is `unknown`."""
        steps = self._steps[name].items()
        terms = (self._cases.labels[m][rows] * step for m, step in steps if m not in unknown)
        return np.atleast_1d(sum(terms))

    def _known_cells(self, name: str) -> tuple[Array | slice, Array]:
        rows = self._counted.get(name, slice(None))
        return rows, self._cells(name, rows)

    def _touching(self, unknown: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(name for member in unknown for name in self._users[member]))

    def _plan(self) -> Iterator[tuple[_Shape, _Lanes]]:
        """Variables with empty cells are summed together where a family joins them."""
        empty = {name: self._cases.labels[name] < 0 for name in self._users}
        anywhere = {name: np.ones(1, bool) for name, flags in empty.items() if flags.any()}
        alike: dict[_Shape, list[_Lanes]] = {}
        for group, _ in clusters(anywhere, self._families.values()):
            for unknown, rows in self._divided({name: empty[name] for name in group}):
                shape, lanes = self._lanes(unknown, rows)
                alike.setdefault(shape, []).append(lanes)
        for shape, found in alike.items():
            yield shape, found[0] if len(found) == 1 else _joined(found)

    def _divided(self, empty: dict[str, Array]) -> list[tuple[list[str], Array]]:
        """The variables to sum together, with their rows: all of `empty`, or each row's own.

        One sum over all needs one circuit. But a row's labels may cut a costly sum into small ones.
        """
        names, flags = self._touching(empty), functools.reduce(np.logical_or, empty.values())
        scopes = [[member for member in self._families[name] if member in empty] for name in names]
        cost = find_order(scopes, {name: self._sizes[name] for name in empty}, rule=2).cost
        if cost >= _CELLS_A_ROW:
            parts = clusters(empty, scopes)
            tables = sum(len(self._touching(unknown)) for unknown, _ in parts)
            if tables * _CELLS_A_TABLE < cost * int(flags.sum()):
                for name, scope in zip(names, scopes, strict=True):
                    self._counted[name] = ~np.any([empty[member] for member in scope], axis=0)
                return parts
        self._counted |= dict.fromkeys(names, ~flags)
        return [(list(empty), np.flatnonzero(flags))]

    def _lanes(self, unknown: Sequence[str], rows: Array) -> tuple[_Shape, _Lanes]:
        (_, labels, weights), names = self._cases, self._touching(unknown)
        number = {name: k for k, name in enumerate(unknown)}
        repeats, weighted = np.ones(len(rows)), [name for name in unknown if name in weights]
        if len(rows) > _FEWEST_LANES and not weighted:
            read = dict.fromkeys(member for name in names for member in self._families[name])
            codes, firsts = combinations([labels[name][rows] + 1 for name in read], len(rows))
            rows, repeats = rows[firsts], np.bincount(codes).astype(float)
        labelled = [name for name in unknown if labels[name][rows].max() >= 0]
        scopes = [[m for m in self._families[name] if m in number] for name in names]
        shape = _Shape(
            tuple(self._sizes[name] for name in unknown),
            tuple(tuple(map(number.__getitem__, scope)) for scope in scopes),
            *(tuple(map(number.__getitem__, group)) for group in (labelled, weighted)),
        )
        starts = [self.spans[name].start + self._cells(name, rows, number) for name in names]
        offsets = [
            functools.reduce(np.add.outer, (np.arange(self._sizes[m]) * steps[m] for m in scope))
            for steps, scope in zip(map(self._steps.__getitem__, names), scopes, strict=True)
        ]
        return shape, _Lanes(
            rows,
            repeats,
            np.array(np.broadcast_arrays(*starts)),
            np.concatenate(offsets, axis=None)[:, None],
            np.array([labels[name][rows] for name in labelled], np.int32).reshape(-1, len(rows)),
            np.concatenate([np.empty((0, len(rows))), *(weights[n][:, rows] for n in weighted)]),
        )

    def _add(
        self, shape: _Shape, lanes: _Lanes, tables: Array, counts: Array, ring: Ring, brief: bool
    ) -> Array:
        """Adds to `counts`, and returns each lane's log probability."""
        lengths = [math.prod(shape.sizes[k] for k in scope) for scope in shape.scopes]
        places = lanes.firsts.repeat(lengths, axis=0) + lanes.offsets
        logs, shares = self._compiled(shape, ring, brief)(
            tables[places], lanes.labels, lanes.weights
        )
        logs, repeats = logs[0], lanes.repeats
        if not ring.on_logs and (small := logs < SAFE_LOG).any():
            logs[small] = self._add(shape, lanes.part(small), tables, counts, Ring.LOG_PLUS, brief)
            shares[:, small] = 0
        shares = shares @ repeats if places.shape[1] == 1 else shares * repeats
        np.add.at(counts, places.ravel(), shares.ravel())
        return np.asarray(logs)

    def __call__(self, tables: Array) -> tuple[float, Array, int | None]:
        """Under `tables`: the log likelihood, the counts, and a row that is impossible, if any."""
        counts, used = self._known.copy(), self._known > 0
        if not tables[used].all():
            return -math.inf, counts, self._ruled_out(tables)
        total = self._log_scale + float(counts[used] @ np.log(tables[used]))
        for shape, lanes in self._sums:
            step = max(_CELLS_AT_ONCE // len(lanes.offsets) // _FEWEST_LANES, 1) * _FEWEST_LANES
            step = min(step, max(_MOST_CELLS // len(lanes.offsets), 1))
            brief = len(lanes.rows) < 16 * _FEWEST_LANES
            for start in range(0, len(lanes.rows), step):
                part = lanes.part(slice(start, start + step))
                logs = self._add(shape, part, tables, counts, Ring.PLAIN, brief)
                if (total := total + float(logs @ part.repeats)) == -math.inf:
                    return total, counts, int(part.rows[logs.argmin()])
        return total, counts, None

    def _ruled_out(self, tables: Array) -> int:
        """The first row that uses a cell of 0, in a family that it has all of."""
        found = []
        for name, span in self.spans.items():
            rows, cells = self._known_cells(name)
            found.append(np.arange(len(self._cases.sheet))[rows][tables[span][cells] == 0])
        return int(np.concatenate(found).min())


def _joined(parts: list[_Lanes]) -> _Lanes:
    """The lanes of all `parts`, side by side."""
    full = (
        [np.broadcast_to(cells, (*cells.shape[:-1], len(part.rows))) for cells in part]
        for part in parts
    )
    return _Lanes(*(np.concatenate(field, axis=-1) for field in zip(*full, strict=True)))
