"""Each policy's G, the negative expected free energy, from the beliefs under it."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

import aifsim
from aifsim.toolkit import Rows, Table, Tensor, Variable, contract, refuse_size
from aifsim_plugins.agents.spm.tables import POLICY, TIME, controls_of, names, novelty, product
from aifsim_plugins.agents.spm.trial import Trial

_FLOOR = math.exp(-16)  # information has its own
_BOTH, _OUTCOME = (TIME, POLICY), 2
SMALLER = "Use fewer states, policies or ticks, or the default agent."


class Valuing:
    """`terms` are (time, policy), by their kind and source. They are 0 outside times t to S."""

    def __init__(self, trial: Trial) -> None:
        self._trial, self._tables, self._circuit = trial, trial.tables, trial.circuit
        self._model, self._shape = trial.scheme.model, trial.state["q", ""].shape
        tables, terms = self._tables, {("information", "joint"): self._information()}
        for modality in trial.scheme.modalities:
            expected = self._expected(tables.likelihood(modality), modality.name)
            liked = tables.log_preference(modality)[:, None]
            terms["utility", modality.name] = self._circuit.dot(expected, liked)
            if (counts := tables.learned("a", modality)) is not None:
                # The outcome and the state are taken to be independent.
                weights = tables.over_states(modality, novelty(counts))
                gain = self._expected(weights, modality.name)
                terms["novelty", modality.name] = self._circuit.dot(expected, gain)
        for name, table in self._model.rewards.items():
            terms["utility", name] = self._reward(table)
        counted = (trial.within * (1.0 - trial.past))[:, None]
        self.terms = {key: cells * counted for key, cells in terms.items()}
        for factor in self._model.factors:
            if (counts := tables.learned("b", factor)) is not None:
                self.terms["novelty", factor.name] = self._b_novelty(factor, counts)
            if (counts := tables.learned("d", factor)) is not None:
                first = trial.state["x", factor.name][0]
                gain = self._circuit.dot(first, novelty(counts, masked=False))
                # With no counts at all, each policy gains the same 1e15, which would drown G.
                gain = counts.sum().choose(gain, 0.0)
                self.terms["novelty", f"{factor.name}_initial"] = trial.now[:, None] * gain

    def total(self) -> Rows:
        """G, by policy."""
        cells = self._circuit.stack([*self.terms.values()])
        return cells.reshape(-1, self._shape[1]).transpose().sum()

    def _expected(self, table: Tensor, *own: Any) -> Rows:
        """(time, policy, `own` axes): the mean of `table` under the beliefs."""
        beliefs = [self._trial.belief(f) for f in self._model.factors if f.name in table.dims]
        ones = Tensor.of(self._circuit, np.ones(self._shape), _BOTH)
        return product(table, beliefs or [ones], (*_BOTH, *own))

    def _joint_sensor(self) -> Any:
        """P(joint outcome | joint state), as (outcome, state), without impossible outcomes."""
        factors = self._model.factors
        joint: Any = np.ones((1, self._model.joint_states))
        for modality in self._trial.scheme.modalities:
            size = len(joint) * modality.size * joint.shape[1]
            refuse_size(size, "likelihoods of joint outcomes", aifsim.limits.SPM_TERMS, SMALLER)
            table = self._tables.likelihood(modality)
            cases = np.indices([f.size for f in factors]).reshape(len(factors), -1)
            index = tuple(cases[names(factors).index(str(dim))] for dim in table.dims[:-1])
            cells: Any = table.rows() if table.constants is None else table.constants
            by_state = cells[index].reshape(-1, modality.size).transpose()
            joint = (joint[:, None] * by_state).reshape(-1, joint.shape[1])
            joint = joint[Tensor.of(self._circuit, joint, "os").support.any(axis=1)]
        return joint

    def _information(self) -> Rows:
        """H[outcome] − E H[outcome | state], over the states that are likelier than e⁻¹⁶."""
        circuit, sensor, factors = self._circuit, self._joint_sensor(), self._model.factors
        possible = Tensor.of(circuit, sensor, (_OUTCOME, "state"))
        size = math.prod(self._shape) * int(possible.support.sum())
        refuse_size(size, "terms of information", aifsim.limits.SPM_TERMS, SMALLER)
        beliefs = map(self._trial.belief, factors)
        joint = functools.reduce(lambda a, b: contract(a, b, (*a.dims, *b.dims)), beliefs)
        states = joint.rows((*_BOTH, *names(factors))).reshape(*self._shape, -1)
        kept = (states > _FLOOR).choose(states, 0.0)
        outcomes = product(
            possible, [Tensor.of(circuit, kept, (*_BOTH, "state"))], (*_BOTH, _OUTCOME)
        )
        if isinstance(sensor, Rows):
            negentropy = circuit.dot(sensor.transpose(), sensor.log(_FLOOR).transpose())
        else:
            negentropy = (sensor * np.log(sensor + _FLOOR)).sum(axis=0)
        return circuit.dot(kept, negentropy) - circuit.dot(outcomes, outcomes.log(_FLOOR))

    def _by_arrival(self, steps: Rows) -> Rows:
        """What each (step, policy) yields, at the time that it leads to, if it is still to come."""
        trial = self._trial
        ahead = (trial.continues * (1.0 - trial.past))[:-1, None]
        return self._circuit.join([np.zeros(self._shape[1]), steps * ahead]).reshape(*self._shape)

    def _b_novelty(self, factor: Variable, counts: Rows) -> Rows:
        """SPM takes a policy's number for its action, and swaps next and previous."""
        circuit, trial, (ticks, policies) = self._circuit, self._trial, self._shape
        if not trial.scheme.variant.b_novelty or ticks == 1:
            return circuit.rows(np.zeros(self._shape))
        weights = self._tables.by_action(factor, novelty(counts))
        order = np.arange(policies)
        weights = weights[order % len(weights)] * (order < len(weights))[:, None, None]
        x = trial.state["x", factor.name]
        return self._by_arrival(circuit.dot(circuit.dot(weights, x[:-1, :, None]), x[1:]))

    def _reward(self, table: Table) -> Rows:
        """SPM has no rewards. They count as utilities, at the ticks that other agents give them."""
        circuit, tables, controls = self._circuit, self._tables, controls_of(table)
        factors = [parent for parent in table.parents if parent.role == "factor"]
        cells = tables.written_out(table, table.leaves.rows(tables.numbers), (*controls, *factors))
        cells = cells.reshape(-1, *(factor.size for factor in factors))
        by_action = self._expected(Tensor.of(circuit, cells, (_OUTCOME, *names(factors))), _OUTCOME)
        if not controls:
            return self._by_arrival(by_action[1:, :, 0])
        weights = self._trial.under(controls, circuit.rows(np.eye(len(cells))))
        return self._by_arrival(circuit.dot(by_action[:-1], weights))
