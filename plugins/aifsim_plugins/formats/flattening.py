"""A model as a plain POMDP with one state, action and reading, in which returns are the same.

In a plain POMDP every tick has an action, a reading follows each action, and nothing ends.
"""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

import aifsim
from aifsim import toolkit
from aifsim.toolkit import Array, Model, Table, Variable
from aifsim_plugins.formats.writable import refusal, seen_factors, starts

if TYPE_CHECKING:
    from scipy.sparse import csr_array

NAME = re.compile("[A-Za-z][A-Za-z0-9_-]*")
_Values = Mapping[Variable, Any]  # each variable's index, or an array of them


@attrs.frozen(eq=False)
class Flat:
    action: Variable
    state: Variable
    reading: Variable | None  # None if the state is seen
    start: Array
    T: list[csr_array]  # for each action: (state, next state)
    O: list[csr_array]  # for each action: (next state, reading)  # noqa: E741
    R: Array  # (action, state)
    final: Array  # (state): the part of R that needs no action, and so is earned at a last tick
    ticks: int


def _check_size(what: str, count: float) -> None:
    if count > aifsim.limits.TABLE_CELLS:
        raise aifsim.LimitError(
            f"with all its factors as one state, the model has {toolkit.amount(int(count))} "
            f"{what}, past the limit of {aifsim.limits.TABLE_CELLS:,}. Use .toml."
        )


def _matrix(cells: Any, shape: tuple[int, int] | None = None) -> csr_array:
    from scipy.sparse import csr_array

    return csr_array(cells, shape=shape)


def _moved(rows: Array, columns: Array, shape: tuple[int, int], weights: Any = 1.0) -> csr_array:
    """The matrix that has `weights` at (`rows`, `columns`)."""
    return _matrix((np.ones(len(rows)) * weights, (rows, columns)), shape)


def _values(variables: Sequence[Variable], cases: Array) -> dict[Variable, Array]:
    """The indices that each joint case stands for. The last variable changes fastest."""
    values = {}
    for variable in reversed(variables):
        cases, values[variable] = np.divmod(cases, variable.size)
    return values


def _joint(name: str, variables: Sequence[Variable], cases: Array) -> Variable:
    """A label for each of `cases`, such as `left-x3`. They are numbered if that gives no names."""
    if len(variables) == 1:
        return variables[0]
    values = _values(variables, cases)
    parts = [
        np.array([f"{v.name * isinstance(label, int)}{label}" for label in v.labels], object)[
            values[v]
        ]
        for v in variables
    ]
    labels = tuple(map("-".join, zip(*parts, strict=True)))
    named = len(set(labels)) == len(cases) and all(map(NAME.fullmatch, labels))
    return Variable(name, labels if named else tuple(range(len(cases))))


def _leaves(table: Table, values: _Values, shape: tuple[int, ...]) -> Array:
    reads = table.tree.reads
    leaves = table.tree.dense(reads).leaves[tuple(values[parent] for parent in reads)]
    return np.broadcast_to(leaves, shape)


def _product(tables: Sequence[Table | int], values: _Values, shape: tuple[int, int]) -> csr_array:
    """(action × state, joint value): the product of `tables`, where it is not 0.

    A number in place of a table is the size of a variable that keeps its first label.
    """
    count = math.prod(shape)
    rows, columns, chances, width = np.arange(count), np.zeros(count, int), np.ones(count), 1
    for table in tables:
        size = table if isinstance(table, int) else table.variable.size
        if (width := width * size) >= 2**62:
            _check_size("joint readings", width)
        if isinstance(table, int):
            columns = columns * size
            continue
        own, leaves = table.sparse(), _leaves(table, values, shape).ravel()[rows]
        _check_size("probabilities", np.diff(own.indptr)[leaves].sum())
        part = own[leaves].tocoo()
        rows, chances = rows[part.row], chances[part.row] * part.data
        columns = columns[part.row] * size + part.col
    return _moved(rows, columns, (count, width), chances)


def _grown(flat: Flat, sources: Array, names: list[str]) -> Flat:
    """With added states, which nothing leads to. Each begins as a copy of its source."""
    state = flat.state
    labels: dict[Any, None] = dict.fromkeys(state.labels)
    for name in names:
        while name in labels:
            name += "_"
        labels[name] = None
    numbered = state.labels == tuple(range(state.size))
    rows = np.concatenate([np.arange(state.size), sources])
    widened = _moved(rows[: state.size], rows[: state.size], (state.size, len(rows)))
    return attrs.evolve(
        flat,
        state=attrs.evolve(state, labels=tuple(range(len(rows)) if numbered else labels)),
        start=np.pad(flat.start, (0, len(names))),
        T=[moves[rows] @ widened for moves in flat.T],
        O=[senses[rows] for senses in flat.O],
        R=flat.R[:, rows],
        final=flat.final[rows],
    )


def _with_rows(matrices: list[csr_array], rows: Array, cells: Any) -> list[csr_array]:
    """With `cells` in place of `rows`, in each matrix."""
    size = matrices[0].shape[0]
    others = np.setdiff1d(np.arange(size), rows)
    added = _moved(rows, np.arange(len(rows)), (size, len(rows))) @ _matrix(cells)
    return [_moved(others, others, (size, size)) @ matrix + added for matrix in matrices]


def _with_opening(flat: Flat, first: Array, senses: csr_array, discount: float) -> Flat:
    """Adds a step before the first, whose only effect is to give the first tick's readings.

    It leads to copies of the `first` states, which give `senses`. Every reward then comes a tick
    later, and so is divided by the discount.
    """
    if discount == 0:
        raise refusal("a reading before the first action, with a discount of 0", "Raise it")
    count, chances = flat.state.size, flat.start[first]
    names = [*(f"{flat.state.labels[k]}-opening" for k in first), "unseen"]
    flat = _grown(flat, np.append(first, 0), names)
    size, copies = flat.state.size, count + np.arange(len(first))
    opening = np.arange(size) == size - 1
    return attrs.evolve(
        flat,
        start=opening.astype(float),
        T=_with_rows(flat.T, np.array([size - 1]), _moved(0 * copies, copies, (1, size), chances)),
        O=_with_rows(flat.O, copies, senses),
        R=flat.R * ~opening / discount,
        final=flat.final * ~opening / discount,
        ticks=flat.ticks + 1,
    )


def _with_ending(flat: Flat, ends: Array, at_first: bool) -> Flat:
    """Adds a state that nothing leaves, which follows a trial's last tick and earns nothing.

    `ends` (state, reading) is where the trial ends, and `at_first` whether it can at the first
    tick. A state in which the trial ends only at times gets a copy for those times.
    """
    count = flat.state.size
    possible = sum(flat.O[1:], flat.O[0]).tocoo()
    ending = np.broadcast_to(ends, possible.shape)[possible.row, possible.col]
    may_end, may_last = (np.bincount(possible.row, e, count) > 0 for e in (ending, ~ending))
    always = may_end & ~may_last & (at_first | (flat.start == 0))
    split = np.flatnonzero(may_end & ~always)
    names = [*(f"{flat.state.labels[k]}-last" for k in split), "ended"]
    flat = _grown(flat, np.append(split, 0), names)
    size, copies = flat.state.size, count + np.arange(len(split))
    whole, moves, senses = np.setdiff1d(np.arange(size), split), [], []
    for T, O in zip(flat.T, flat.O, strict=True):  # noqa: E741
        arrivals, own = _moved(whole, whole, (size, size)), O[split]
        for states, readings in ((split, ~ends[split]), (copies, ends[split])):
            joint = _matrix(own.multiply(readings))
            chance = joint.sum(axis=1)
            arrivals = arrivals + _moved(split, states, (size, size), chance)
            # A state that is never reached keeps its readings, since each row must sum to 1.
            scale = np.divide(1, chance, out=np.zeros(len(split)), where=chance > 0)[:, None]
            (O,) = _with_rows([O], states, joint.multiply(scale) + own.multiply(scale == 0))  # noqa: E741
        moves.append(T @ arrivals)
        senses.append(O)
    last = np.concatenate([np.flatnonzero(always), copies, [size - 1]])
    leaving = _moved(np.arange(len(last)), np.full(len(last), size - 1), (len(last), size))
    final, rewards = np.append(flat.final[:-1], 0), flat.R.copy()
    rewards[:, last] = final[last]
    return attrs.evolve(flat, T=_with_rows(moves, last, leaving), O=senses, R=rewards, final=final)


def _paid_ahead(flat: Flat, discount: float) -> Flat:
    """Pays each state's own reward with the action that leads to it, so the last tick earns none.

    No action leads to the first state, so one with a reward gets a copy that pays it.
    """
    final, count = flat.final, flat.state.size
    first = np.flatnonzero((flat.start > 0) & (final != 0))
    rewards = flat.R - final + discount * np.array([moves @ final for moves in flat.T])
    paid = attrs.evolve(flat, R=rewards, final=0 * final, ticks=max(1, flat.ticks - 1))
    paid = _grown(paid, first, [f"{flat.state.labels[k]}-first" for k in first])
    paid.R[:, count:] += final[first]
    paid.start[count:], paid.start[first] = flat.start[first], 0
    return paid


def flattened(model: Model, document: Mapping[str, Any], may_be_mdp: bool) -> Flat:
    """If it `may_be_mdp`, a reading that is the state itself is left out."""
    shape = actions, count = model.actions.shape[1], model.joint_states
    _check_size("pairs of a state and an action", actions * count)
    states = _values(model.factors, np.arange(count))
    values = states | _values(model.controls, np.arange(actions)[:, None])
    start = functools.reduce(np.kron, starts(model, document).values())
    first, until, discount = np.flatnonzero(start), model.until, model.timing.discount
    sizes = {len(model.factors), len(model.modalities), len(seen_factors(model))}
    is_mdp = may_be_mdp and sizes == {1}
    sensors = [model.tables[modality.name] for modality in model.modalities]
    moves = _product([model.tables[factor.name] for factor in model.factors], values, shape)
    senses = _product(sensors, values, shape)
    early = [t.variable.size if n else t for t, n in zip(sensors, model.needs_action, strict=True)]
    opening = _product(early, {v: index[first] for v, index in states.items()}, (1, len(first)))
    # Of several modalities' joint readings, only those that can occur get a label.
    readings: Array = np.union1d(senses.indices, opening.indices)
    readings = np.arange(senses.shape[1]) if len(sensors) == 1 else readings
    senses, opening = (
        _matrix(
            (m.data, np.searchsorted(readings, m.indices), m.indptr), (m.shape[0], len(readings))
        )
        for m in (senses, opening)
    )

    def total(tables: Sequence[Table]) -> Array:
        parts = (table.leaves.value[_leaves(table, values, shape), 0] for table in tables)
        return sum(parts, np.zeros(shape))

    flat = Flat(
        _joint("action", model.controls, np.arange(actions)),
        _joint("state", model.factors, np.arange(count)),
        None if is_mdp else _joint("observation", model.modalities, readings),
        start,
        [moves[a * count : (a + 1) * count] for a in range(actions)],
        [senses[a * count : (a + 1) * count] for a in range(actions)],
        total(list(model.rewards.values())),
        total(model.arrival_rewards)[0],
        model.timing.ticks,
    )
    ends, read = np.zeros((count, 1), bool), until.reads("modality") if until else ()
    if until:
        cases = {factor: index[:, None] for factor, index in states.items()}
        cases |= _values(model.modalities, np.arange(count)[:, None] if is_mdp else readings)
        width = len(readings) if read and not is_mdp else 1
        _check_size("pairs of a state and a reading", count * width)
        ends = (until.leaves.value[:, 0] > 0)[_leaves(until, cases, (count, width))]
    late = {m.name for m in itertools.compress(model.modalities, model.needs_action)}
    at_first = late.isdisjoint(read)
    tells = abs(opening - opening[0 * first]).sum() > 0
    if not is_mdp and (tells or (read and at_first and opening.multiply(ends[first]).sum() > 0)):
        flat = _with_opening(flat, first, opening, discount)
        ends = np.vstack([ends, ends[first] & at_first, np.zeros_like(ends[:1])])
    if ends.any():
        flat = _with_ending(flat, ends, at_first and (is_mdp or not read))
    # Where trials end, the last tick has no action.
    if model.timing.episodic and (flat.final != flat.R).any():
        flat = _paid_ahead(flat, discount)
    return flat


def cells(matrix: Any) -> list[tuple[int, int, float]]:
    """The row, column and number of each cell that is not 0, in order."""
    matrix = _matrix(matrix).sorted_indices().tocoo()
    parts = (part[matrix.data != 0].tolist() for part in (matrix.row, matrix.col, matrix.data))
    return list(zip(*parts, strict=True))
