"""A trial's tables A to E inside a circuit, from the spec and the counts so far."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from aifsim.toolkit import Rows, Table, Tensor, Variable, contract, digamma_gap
from aifsim_plugins.agents.spm.scheme import Scheme

TIME, POLICY = 0, 1  # axes of tensors, whose others are named after variables
FLOOR = 1e-16


def lg(values: Rows) -> Rows:
    return values.log(FLOOR)


def softmax(logits: Rows, bounded: bool = False) -> Rows:
    """Over the last axis. `bounded` logits can neither overflow nor all underflow."""
    weights = (logits if bounded else logits - logits.max()[..., None]).exp()
    return weights * (1.0 / weights.sum())[..., None]


def normalised(cells: Any) -> Any:
    """Over the last axis, where all zeros become uniform. Constants stay constants."""
    if isinstance(cells, Rows):
        total = cells.sum()[..., None]
        return total.choose(cells / total, 1 / cells.shape[-1])
    total = cells.sum(-1, keepdims=True)
    return np.where(total > 0, cells / np.where(total > 0, total, 1), 1 / cells.shape[-1])


def novelty(counts: Rows, masked: bool = True) -> Rows:
    """W(n) = ½(1/n − 1/Σn), over the last axis."""
    raised = counts + FLOOR
    weights = (1.0 / raised - (1.0 / raised.sum())[..., None]) * 0.5
    return weights * (counts > 0.0) if masked else weights


def product(first: Tensor, others: Iterable[Tensor], keep: Sequence[Any]) -> Rows:
    """The product, summed over each axis that is not in `keep` as soon as nothing else has it."""
    others = list(others)
    for position, other in enumerate(others):
        later = (dim for tensor in others[position + 1 :] for dim in tensor.dims)
        first = contract(first, other, {*keep, *later})
    return first.marginal(keep).rows(keep)


def names(variables: Iterable[Variable]) -> list[str]:
    return [variable.name for variable in variables]


def controls_of(table: Table) -> list[Variable]:
    return [parent for parent in table.parents if parent.role == "control"]


class Tables:
    """`numbers` is the circuit's input, and it adds one for the counts.

    `given` has initial beliefs that come from a level above. Counts override them, as in SPM.
    """

    def __init__(self, scheme: Scheme, numbers: Rows, given: Sequence[Variable] = ()) -> None:
        self.scheme, self.model = scheme, scheme.model
        self.circuit, self.numbers = numbers.circuit, numbers
        sizes = [math.prod(item.shape) for item in scheme.counts.values()]
        self.counts: dict[str, Rows] = {}
        for (name, item), cells in zip(
            scheme.counts.items(), self.circuit.inputs(sizes), strict=True
        ):
            support = Tensor.of(self.circuit, self.first_counts(name), "rv").support
            self.counts[name] = cells.reshape(*item.shape) * (support | (item.kind == "e"))
        self._names = {(item.kind, item.of): name for name, item in scheme.counts.items()}
        from_above = self.circuit.inputs([factor.size for factor in given])
        self._given: Mapping[str, Rows] = dict(zip(names(given), from_above, strict=True))

    def first_counts(self, name: str) -> Rows:
        item = self.scheme.counts[name]
        return self._by_tick(item.prior.counts.rows(self.numbers), item.shape[0])

    def _by_tick(self, rows: Rows, ticks: int) -> Rows:
        return rows[np.minimum(np.arange(ticks), len(rows) - 1)]

    def learned(self, kind: str, variable: Variable | None) -> Rows | None:
        name = self._names.get((kind, variable.name if variable else None))
        return None if name is None else self.counts[name]

    def written_out(self, table: Table, leaves: Any, parents: Sequence[Variable]) -> Any:
        """(parents…, value), from a row for each of the table's leaves."""
        return leaves[table.tree.dense(tuple(parents)).leaves]

    def _mean(self, kind: str, table: Table) -> Any:
        if (counts := self.learned(kind, table.variable)) is None:
            return table.leaves.read(self.numbers)
        prior, totals = self.scheme.counts[self._names[kind, table.name]].prior, counts.sum()
        # Only a row that can be empty allows for that, so the others' known zeros stay known.
        may_vanish = self.scheme.variant.forgets_towards == "zero" or prior.counts.varies
        empty = totals.equals(0.0) * np.all(prior.counts.always_zero | may_vanish, axis=-1)
        means = counts / totals[..., None]
        filled = means + empty[..., None] * (1 / table.variable.size)
        return Rows(self.circuit, np.where(empty.ids[..., None], filled.ids, means.ids))

    def over_states(self, modality: Variable, leaves: Any) -> Tensor:
        table = self.model.tables[modality.name]
        cells = self.written_out(table, leaves, table.parents)
        return Tensor.of(self.circuit, cells, names((*table.parents, modality)))

    def likelihood(self, modality: Variable) -> Tensor:
        """A, over the modality's parents and itself."""
        return self.over_states(modality, self._mean("a", self.model.tables[modality.name]))

    def by_action(self, factor: Variable, leaves: Any) -> Any:
        """(the factor's own action, previous, next)"""
        table = self.model.tables[factor.name]
        cells = self.written_out(table, leaves, (*controls_of(table), factor))
        return cells.reshape(-1, factor.size, factor.size)

    def transitions(self, factor: Variable) -> tuple[Rows, Rows]:
        """B→ as (action, next, previous), and B← as (action, previous, next).

        B← normalises the raw counts, so a state that is often visited weighs more.
        """
        table, counts = self.model.tables[factor.name], self.learned("b", factor)
        forward = self.by_action(factor, self._mean("b", table))
        raw = forward if counts is None else self.by_action(factor, counts)
        backward = normalised(raw.transpose(0, 2, 1))
        rows = self.circuit.rows
        return rows(forward).transpose(0, 2, 1), rows(backward).transpose(0, 2, 1)

    def log_preference(self, modality: Variable) -> Rows:
        """C, as (time, value)."""
        if (counts := self.learned("c", modality)) is None:
            logs = self.model.log_preferences[modality.name].rows(self.numbers)
            return self._by_tick(lg(logs.exp()), self.scheme.ticks)
        raised = counts + 1 / 32
        return lg(softmax(digamma_gap(raised) + raised.log() - 1.0 / raised))

    def initial(self, factor: Variable) -> Rows:
        """D"""
        if factor.name in self._given and self.learned("d", factor) is None:
            return self.circuit.rows(normalised(self._given[factor.name]))
        return self.circuit.rows(self._mean("d", self.model.priors[factor.name]))[0]

    def habit(self) -> Rows:
        """E: the habit over policies, times each control's habit for a policy's first action."""
        counts, firsts = self.learned("e", None), self.scheme.policies.actions[:1].ravel()
        habit = self.scheme.habit.rows(self.numbers) if counts is None else counts[0]
        for control, row in zip(self.model.controls, self.model.actions, strict=True):
            if (table := self.model.priors.get(control.name)) and len(firsts):
                habit = habit * self._mean("e", table)[0][row[firsts]]
        return self.circuit.rows(normalised(habit))
