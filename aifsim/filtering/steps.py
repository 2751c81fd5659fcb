"""One tick of exact inference on a discrete model, forwards or backwards, as a program."""

import math
from collections.abc import Sequence
from typing import cast

import attrs
import numpy as np

from aifsim import limits
from aifsim.circuits.circuit import Circuit
from aifsim.circuits.elimination import Elimination
from aifsim.circuits.program import Program
from aifsim.circuits.rows import Rows
from aifsim.circuits.tensors import Dim, Listed, Ring, Tensor, contract
from aifsim.errors import LimitError
from aifsim.filtering.expected_counts import (
    TICK,
    counted_reading,
    counted_shape,
    expected_counts,
    expected_moments,
)
from aifsim.filtering.forest import Forest
from aifsim.filtering.forward import Actions, ForwardStep, with_actions
from aifsim.filtering.prediction import next_axis
from aifsim.filtering.underflow import has_lost_digits
from aifsim.model.dynamic import Model
from aifsim.model.numbers import Quantity
from aifsim.model.table import Table
from aifsim.wording import amount, memory


def _fixed(table: Table) -> Table:
    """As it is before any learning."""
    return attrs.evolve(table, leaves=Quantity.of(table.leaves.stored()))


class Steps:
    """Builds one program for `scan`, in one ring, from the tables as they are before learning.

    A belief or a message has a row for each joint state, the last factor changing fastest. Each
    method's first line lists the program's inputs and outputs, of which the first is carried from
    tick to tick. `applied` are the actions that led to a tick, and `actions` those that follow it.
    With `resets` the data has several trials, whose ticks are flagged by `first` or `last`.
    """

    def __init__(self, model: Model, ring: Ring) -> None:
        if (states := model.joint_states) > limits.JOINT_STATES:
            raise LimitError(
                f"exact inference would keep {amount(states)} joint states ({memory(8 * states)} "
                f"a copy), past the limit of {limits.JOINT_STATES:,}. Filter with --inference "
                "clustered, mean-field or particles."
            )
        self.model, self.ring, self.circuit = model, ring, Circuit()
        self.names = tuple(factor.name for factor in model.factors)
        self._later: dict[Dim, Dim] = {name: next_axis(name) for name in self.names}
        self._tables = {name: _fixed(table) for name, table in model.tables.items()}
        priors = {name: _fixed(table) for name, table in model.priors.items()}
        fixed = attrs.evolve(model, tables=self._tables, priors=priors)
        self._nothing, self._forest = self.circuit.join([]), Forest(fixed, [self.names])
        self._step = ForwardStep(fixed, self._nothing, ring)

    def _joint(self, rows: Rows | None = None) -> Tensor:
        rows = self.circuit.input(self.model.joint_states) if rows is None else rows
        return Tensor.of(self.circuit, rows.reshape(*self._forest.shape(self.names)), self.names)

    def _product(self, tensors: Sequence[Tensor], keep: Sequence[Dim], actions: Actions) -> Tensor:
        plain = [attrs.evolve(each, shrinkage=0.0) for each in with_actions(tensors, actions, keep)]
        return Elimination(plain, keep, self.ring).result

    def _transitions(self) -> list[Tensor]:
        return [
            self._tables[n].tensor(self._nothing, self._later[n]).within(self.ring)
            for n in self.names
        ]

    def _marginals(self, joint: Tensor) -> list[Rows]:
        ring = self.ring
        return [ring.probabilities(joint.marginal([name], ring).rows()) for name in self.names]

    def initial(self) -> Program:
        """nothing -> the prior of a trial's first tick"""
        return self.circuit.compile(self._step.initial(self._forest).rows())

    def forward(self, resets: bool, joints: bool, marginals: bool) -> Program:
        """prior, readings, applied, actions, last -> next prior, joint, marginals, log evidence

        It conditions and then predicts. The filtered joint and its marginals are given if asked
        for. In `Ring.MAX_PLUS` this is the forward step of Viterbi's algorithm.

        A posterior may have cells too small for a float, which does no harm while the next prior
        has none. Where it has, the log evidence in `Ring.GUARDED` is NaN.
        """
        step, prior = self._step, self._forest.read(self.circuit)
        readings = self.model.readings(self.circuit)
        applied, actions = step.read_actions(), step.read_actions()
        last = self.circuit.input(int(resets))
        likelihoods, log_scale = step.likelihoods(readings, applied)
        posterior, log_evidence = step.conditioned(prior, likelihoods)
        (following,) = step.predicted(posterior, actions).rows()
        if self.ring == Ring.GUARDED:
            lost = has_lost_digits(following.reshape(-1), -log_evidence)
            log_evidence = lost.choose(math.nan, log_evidence)
        log_evidence = log_evidence if log_scale is None else log_evidence + log_scale
        if resets:
            following = last[0].choose(step.initial(self._forest).rows()[0], following)
        outputs = posterior.rows() * joints, self._marginals(posterior.joints[0]) * marginals
        return self.circuit.compile([following], *outputs, log_evidence)

    def backward(self, resets: bool, counting: bool = False) -> Program:
        """message, filtered, the one before, readings, applied, first -> message, marginals

        The backward message is β(s) = Σ B(s' | s, u) · A(o' | s') · β(s'), summed over s', and the
        smoothed belief is proportional to the filtered one times β.

        Only `counting` needs the joint before. In place of the marginals it gives the smoothed
        joint as probabilities, and `ahead`, where P(s, s') = before(s) · B(s' | s) · ahead(s').
        """
        model, circuit, ring = self.model, self.circuit, self.ring
        message, filtered = circuit.input(model.joint_states), self._joint()
        before = circuit.input(model.joint_states * counting)
        readings = model.readings(circuit)
        applied = self._step.read_actions()
        first = circuit.input(int(resets or counting))
        smoothed, log_total = contract(filtered, self._joint(message), self.names, ring).normalised(
            ring, self.names
        )
        # Scaled by the filtered belief, a message cannot underflow where it matters.
        ratio = (
            (log_total > -math.inf).choose(message - log_total, 0.0)
            if ring.on_logs
            else smoothed.rows() / filtered.rows()
        )
        likelihoods = self._step.likelihoods(readings, applied).tensors
        ahead = self._product([self._joint(ratio), *likelihoods], self.names, {}).renamed(
            self._later
        )
        earlier = self._product(
            [ahead, *self._transitions(), *self._ones()], self.names, applied
        ).rows(self.names)
        outputs: list[Sequence[Rows]] = [self._marginals(smoothed)]
        if counting:
            total = circuit.dot(before, earlier.reshape(-1), ring)
            total = first[0].choose(-math.inf if ring.on_logs else 0.0, total)
            scaled = ring.quotient(ahead.rows(list(self._later.values())), total)
            outputs = [[ring.probabilities(smoothed.rows())], [scaled]]
        if resets:
            earlier = first[0].choose(self.ring.one, earlier)
        return circuit.compile([earlier], *outputs)

    def counts(self, counted: Sequence[Table], ticks: int) -> Program:
        """counts, before, smoothed, ahead, readings, applied, first -> the counts with these ticks'

        They are those of each cell of `counted`. Each other input has so many `ticks`, one after
        another, so that summing over them is a matrix product.
        """
        model, circuit, ring = self.model, self.circuit, self.ring
        counts = circuit.inputs([math.prod(counted_shape(table)) for table in counted])
        before, smoothed, ahead = (
            Tensor.of(
                circuit, circuit.input(ticks, *self._forest.shape(self.names)), (TICK, *self.names)
            )
            for _ in range(3)
        )
        readings = model.readings(circuit, ticks)
        indices = circuit.input(ticks, len(model.controls))
        applied = {
            c.name: Tensor.of(circuit, indices[:, [k]].one_hot(c.size), [TICK, c.name])
            for k, c in enumerate(model.controls)
        }
        first = Tensor.of(circuit, circuit.input(ticks), [TICK])
        for index, table in enumerate(counted):
            if table.variable.is_number:
                gain = expected_moments(table, smoothed, applied, cast(Rows, readings[table.name]))
            elif table.variable.role == "modality":
                seen = counted_reading(_fixed(table), readings[table.name], self._nothing)
                gain = expected_counts(table, [smoothed], applied, Ring.PLAIN, seen)
            elif table is model.priors[table.name]:
                opening = [smoothed.renamed(self._later), first]
                gain = expected_counts(table, opening, applied, Ring.PLAIN)
            else:
                pairs = [before, ahead.renamed(self._later), *self._transitions()]
                gain = expected_counts(
                    table, pairs, {k: a.within(ring) for k, a in applied.items()}, ring
                )
            # As a contraction, a large sum is quick to build.
            both = Tensor.of(circuit, circuit.stack([counts[index], gain.reshape(-1)]), "ac")
            counts[index] = both.marginal("c").rows()
        return circuit.compile(counts)

    def _ones(self) -> list[Tensor]:
        """An axis for each factor that no transition reads, so that a message has them all."""
        read = {name for factor in self.names for name in self._tables[factor].reads("factor")}
        unread = [factor for factor in self.model.factors if factor.name not in read]
        return [Tensor.of(self.circuit, np.full(f.size, self.ring.one), [f.name]) for f in unread]

    def trace_back(self, resets: bool) -> Program:
        """next values (-1 for none), best scores, actions, first -> these values, twice

        Viterbi's backward step: the state s with the greatest score(s) + ln B(s' | s, u), given the
        path's next state s'. Values are each factor's index.
        """
        model, circuit = self.model, self.circuit
        following, best = circuit.input(len(self.names)), self._joint()
        actions, first = self._step.read_actions(), circuit.input(int(resets))
        rows = []
        for tensor, value in zip(self._transitions(), following, strict=True):
            if isinstance(tensor.cells, Listed):
                label = value.equals(np.arange(float(tensor.shape[-1]))).log()
                label_as = Tensor.of(circuit, label, tensor.dims[-1:])
                row = contract(tensor, label_as, tensor.dims[:-1], self.ring)
                rows.append(Tensor.of(circuit, (value < 0.0).choose(0.0, row.rows()), row.dims))
                continue
            cells = np.moveaxis(np.asarray(tensor.cells), -1, 0)
            choices = np.concatenate([np.zeros((1, *cells.shape[1:])), cells])
            rows.append(Tensor.of(circuit, circuit.lookup(choices, value + 1.0), tensor.dims[:-1]))
        scores = self._product([best, *rows], self.names, actions).rows(self.names).reshape(-1)
        case = scores.equals(scores.max()).sample(circuit.rows(0.0))
        shape = [factor.size for factor in model.factors]
        values = (
            circuit.lookup(np.indices(shape, float).reshape(len(shape), -1).T, case)
            if len(shape) > 1
            else case[None]
        )
        return circuit.compile(
            first[0].choose(-1.0, values) if resets else values, values, integers=[1]
        )
