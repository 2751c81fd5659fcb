"""The tables that the statements of a .pomdp file add up to. Only cells that are set are kept."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import aifsim
from aifsim import toolkit
from aifsim.toolkit import Array, Variable
from aifsim_plugins.formats.rows import Row, Written, normalised, written_row

if TYPE_CHECKING:
    from scipy.sparse import csr_array

EVERY = -1  # the index `*`
Refusal = Callable[[str, type[aifsim.Error]], Exception]
_COMPARED = 16  # cells of a row that is looked for among the earlier ones, at most
_LINK_CELLS = 8  # a cell that is set by itself takes the room of so many


class Probabilities:
    """T or O: a row over `variable` for each action and state. Later statements override.

    A row is kept as its history, which rows share for as long as only wildcards have set them.
    That is a whole row, or else (the history before, a column, its numeral).
    """

    def __init__(
        self, name: str, action: Variable, state: Variable, variable: Variable, refusal: Refusal
    ) -> None:
        self.name, self.parents, self.variable = name, (action, state), variable
        self._states, self._refusal, self._work = state.size, refusal, 0
        self._histories: list[Any] = [{}] * (action.size * state.size)
        self.rows: list[Row] = []  # after `finish`
        self.leaves = np.zeros(0, int)  # by action and state: the index among them

    def charge(self, cells: int) -> None:
        self._work += cells
        if self._work > aifsim.limits.TABLE_CELLS:
            cause = f"{self.name} is past the limit of {aifsim.limits.TABLE_CELLS:,} numbers set"
            raise self._refusal(cause, aifsim.LimitError)

    def _cases(self, action: int, state: int) -> range:
        cases = range(len(self._histories))
        if action != EVERY:
            cases = cases[action * self._states : (action + 1) * self._states]
        return cases if state == EVERY else cases[state :: self._states]

    def set_row(self, action: int, state: int, row: Written) -> None:
        cases = self._cases(action, state)
        self.charge(len(cases) // _LINK_CELLS)
        self._histories[cases.start : cases.stop : cases.step] = [row] * len(cases)

    def set_cell(self, action: int, state: int, column: int, numeral: str) -> None:
        histories = self._histories
        if action != EVERY != state:
            case = action * self._states + state
            histories[case] = histories[case], column, numeral
            return
        cases = self._cases(action, state)
        part = slice(cases.start, cases.stop, cases.step)
        keys = list(map(id, before := histories[part]))
        distinct = dict(zip(keys, before, strict=True))
        self.charge(len(cases) + _LINK_CELLS * len(distinct))
        longer = {key: (history, column, numeral) for key, history in distinct.items()}
        histories[part] = map(longer.__getitem__, keys)

    def finish(self) -> None:
        """Makes each row sum to 1, or refuses it."""
        histories, leaves = self._histories, []
        by_history, by_cells = dict[int, int](), dict[Hashable, int]()
        for case, history in enumerate(histories):
            if id(history) not in by_history:
                whole, later = history, []
                while isinstance(whole, tuple):
                    later.append(whole[1:])
                    whole = whole[0]
                self.charge(len(whole) + len(later))
                cells = whole | dict(reversed(later))
                key = tuple(cells.items()) if len(cells) <= _COMPARED else case
                by_history[id(history)] = by_cells.setdefault(key, len(self.rows))
                if by_cells[key] == len(self.rows):
                    self.rows.append(normalised(cells, functools.partial(self._wrong, case)))
            leaves.append(by_history[id(history)])
            histories[case] = None  # which frees its numerals
        self.leaves = np.array(leaves)

    def _wrong(self, case: int, cause: str) -> Exception:
        pairs = zip(self.parents, divmod(case, self._states), strict=True)
        given = ", ".join(f"{parent.name} = {parent.labels[k]!r}" for parent, k in pairs)
        cause = f"the probabilities of {self.name} given {given} {cause}"
        return self._refusal(cause, aifsim.SpecError)

    def entry(self) -> dict[str, Any]:
        """As a spec says it."""
        rows = [written_row(row, self.variable) for row in self.rows]
        cases = [rows[leaf] for leaf in self.leaves.tolist()]
        return {"values": list(self.variable.labels), **nested(cases, *self.parents)}

    def matrix(self) -> csr_array:
        """(leaf, value)"""
        from scipy.sparse import csr_array

        numbers = [number for row in self.rows for number in row.values()]
        columns = [column for row in self.rows for column in row]
        ends = np.cumsum([0, *map(len, self.rows)])
        return csr_array((numbers, columns, ends), (len(self.rows), self.variable.size))


def nested(cases: Sequence[Any], action: Variable, state: Variable) -> dict[str, Any]:
    """`depends_on` and `table`, from what each action and state gives."""
    states, size = list(map(str, state.labels)), state.size
    table = {
        str(label): dict(zip(states, cases[k * size : (k + 1) * size], strict=True))
        for k, label in enumerate(action.labels)
    }
    return {"depends_on": [action.name, state.name], "table": table}


class Rewards:
    """R, as its statements. It is looked up only at the steps that can happen."""

    def __init__(self, sizes: Sequence[int], refusal: Refusal) -> None:
        self._sizes, self._refusal = sizes, refusal  # of the action, state, next state and reading
        self._places: list[int] = []
        self._numbers: list[float] = []

    def set(self, indices: Sequence[int], numbers: Sequence[float]) -> None:
        """There is a number for each combination of the axes that `indices` leaves out."""
        for rest in itertools.product(*map(range, self._sizes[len(indices) :])):
            self._places += (*indices, *rest)
        self._numbers += numbers

    def _latest(self, places: Array, steps: Sequence[Array]) -> Array:
        """The number that the last statement to cover each of `steps` gives it, or else 0."""
        latest = np.full(len(steps[0]), -1)
        patterns = (places != EVERY) @ 2 ** np.arange(places.shape[1])
        for pattern in np.unique(patterns):
            own = np.flatnonzero(patterns == pattern)[::-1]
            given, asked = np.zeros(len(own), np.int64), np.zeros(len(latest), np.int64)
            for axis in np.flatnonzero(places[own[0]] != EVERY).tolist():
                given = given * self._sizes[axis] + places[own, axis]
                asked = asked * self._sizes[axis] + steps[axis]
            keys, first = np.unique(given, return_index=True)
            found = np.minimum(np.searchsorted(keys, asked), len(keys) - 1)
            np.maximum(latest, own[first][found], out=latest, where=keys[found] == asked)
        return np.append(self._numbers, 0.0).take(latest)

    def expected(self, tables: Sequence[Probabilities]) -> Array:
        """By action and state: Σ T·O·R. `tables` are T and O, which count only if R reads them."""
        places = np.array(self._places, np.int64).reshape(-1, len(self._sizes))
        count, states = math.prod(self._sizes[:2]), self._sizes[1]
        steps, chances = [*np.divmod(np.arange(count), states)], np.ones(count)
        while len(steps) < len(self._sizes) and (places[:, len(steps) :] != EVERY).any():
            table = tables[len(steps) - 2]
            rows, leaves = table.matrix(), table.leaves[steps[0] * states + steps[-1]]
            if (cells := np.diff(rows.indptr)[leaves].sum()) > aifsim.limits.TABLE_CELLS:
                cause = (
                    f"R is averaged over {toolkit.amount(cells)} steps, past the limit of "
                    f"{aifsim.limits.TABLE_CELLS:,}. Give it by action and state alone"
                )
                raise self._refusal(cause, aifsim.LimitError)
            drawn = rows[leaves].tocoo()
            steps = [*(axis[drawn.row].astype(np.int32) for axis in steps), drawn.col]
            chances = chances[drawn.row] * drawn.data
        cases = steps[0] * states + steps[1]
        return np.bincount(cases, chances * self._latest(places, steps), count)
