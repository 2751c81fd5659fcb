"""Mean-field inference: one vector a factor, found by coordinate descent on the free energy.

q_n(j) ∝ p_n(j) · exp(Σ_m E[ln A_m(o_m | parents) | s_n = j])
F = Σ_n KL(q_n ‖ p_n) − Σ_m E[ln A_m(o_m | parents)]
"""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import ClassVar

import attrs
import numpy as np
from attrs.validators import ge, le

import aifsim
from aifsim import Circuit, Update, toolkit
from aifsim.toolkit import Array, Model, Outcomes, Program, Ring, Rows, Table

_LOG_FLOOR = math.log(1e-16)  # for a likelihood's zeros that other parents might avoid
_SETTLED = 1e-8  # what counts as converged when there is no early stop


class MeanField(aifsim.Inference):
    """One vector a factor, updated in turn. Its free energy never rises."""

    replayable = trusted = takes_any_reading = weighs_evidence = True
    in_turn = True
    note_axes: ClassVar[Mapping[str, str]] = {"free_energy": "sweep"}
    model: Model

    @attrs.frozen
    class Options:
        iterations: int = attrs.field(default=10, validator=[ge(1), le(10_000)])
        tolerance: float = attrs.field(default=1e-8, validator=ge(0))

    def __init__(self, model: Model, options: Options) -> None:
        super().__init__(model, options)
        self.noted_rows = options.iterations + 1
        self.footprint = 32 * sum(factor.size for factor in model.factors)
        circuit = Circuit()
        numbers = circuit.input(model.numbers.size)
        self._initial = circuit.compile(
            [model.priors[f.name].leaves.rows(numbers) for f in model.factors]
        )
        self._update = self._compile_update()
        beliefs, numbers = self._inputs(circuit := Circuit())
        beliefs |= model.one_hot(model.indices(circuit, model.controls))
        moved = [predicted(model.tables[f.name], beliefs, numbers) for f in model.factors]
        # Unchecked, the rounding in each total would compound through the products.
        self._predict = circuit.compile([vector / vector.sum() for vector in moved])

    def _inputs(self, circuit: Circuit) -> tuple[dict[str, Rows], Rows]:
        return self.model.vectors(circuit), circuit.input(self.model.numbers.size)

    def initial(self, numbers: Array) -> Array:
        return self._initial(numbers)[0]

    def update(self, belief: Array, readings: Array, actions: Array, numbers: Array) -> Update:
        belief, impossible, energy, sweeps, converged = self._update(
            belief, numbers, actions, readings
        )
        return Update(
            belief, impossible, {"free_energy": energy, "sweeps": sweeps, "converged": converged}
        )

    def predict(self, belief: Array, actions: Array, numbers: Array) -> Array:
        return self._predict(belief, numbers, actions)[0]

    def marginals(self, belief: Array) -> Array:
        return belief

    def surprise(self, update: Update) -> Array:
        return update.notes["free_energy"][-1:]

    def mixed(self, beliefs: Sequence[Array], log_shares: Array) -> Array:
        return toolkit.mixture(beliefs, log_shares)

    def adopt(self, belief: Array, other: aifsim.Inference) -> Array:
        return np.asarray(other.marginals(belief))

    def _compile_update(self) -> Program:
        model, circuit = self.model, Circuit()
        priors, numbers = self._inputs(circuit)
        controls = model.one_hot(model.indices(circuit, model.controls))
        readings = model.readings(circuit)
        columns = {
            model.tables[n]: model.tables[n].column(r, numbers, Ring.LOG_PLUS)
            for n, r in readings.items()
        }
        # Beside an outlier's log density, the log of a prior would be lost in the rounding.
        scales = {t: column.max() for t, column in columns.items() if t.variable.is_number}
        columns |= {table: columns[table] - scale for table, scale in scales.items()}
        with_zeros = {
            t: column > -math.inf
            for t, column in columns.items()
            if t not in scales and (t.leaves.varies or len(t.leaves.positive) < t.leaves.size)
        }
        logs = columns | {
            table: allows.choose(columns[table], _LOG_FLOOR) for table, allows in with_zeros.items()
        }
        log_priors, possible = _supported(priors, controls, with_zeros, circuit)
        sensors: dict[str, list[Table]] = {name: [] for name in priors}
        for table in logs:
            for name in table.reads("factor"):
                sensors[name].append(table)
        sensed = [name for name in priors if sensors[name]]

        def sweep(*state: Rows) -> tuple[Sequence[Rows], Rows]:
            old = dict(zip(sensed, state, strict=False))
            new = old | controls
            source = new if self.in_turn else dict(new)
            messages, normalisers = [], []
            for name in sensed:
                slopes = [
                    table.expectation.slope(logs[table], source, name) for table in sensors[name]
                ]
                messages.append(circuit.stack(slopes).transpose().sum())
                new[name], normaliser = (messages[-1] + log_priors[name]).softmax()
                normalisers.append(normaliser)
            after = circuit.join([new[name] for name in sensed])
            # KL(q ‖ p) = q·message − ln Z, since ln q = ln p + message − ln Z.
            fits = [table.expectation.mean(values, new) for table, values in logs.items()]
            fits += scales.values()
            energy = (
                circuit.dot(after, circuit.join(messages)) - circuit.join(normalisers + fits).sum()
            )
            change = circuit.join([0.0, after.gap(circuit.join(list(old.values())))]).max()
            state = (*(new[name] for name in sensed), state[-3] + 1.0, change, energy)
            return state, change < self.options.tolerance

        start = [
            priors[n] if self.in_turn else np.full(len(priors[n]), 1 / len(priors[n]))
            for n in sensed
        ]
        final, energies = circuit.repeat(self.options.iterations, [*start, 0.0, 0.0, 0.0], sweep)
        *vectors, sweeps, change, _ = final
        beliefs = priors | dict(zip(sensed, vectors, strict=True))
        converged = change < (self.options.tolerance or _SETTLED)
        return circuit.compile(
            list(beliefs.values()), 1.0 - possible, energies, sweeps, converged, integers=[1, 3, 4]
        )

    def forecaster(self, question: toolkit.Question) -> toolkit.Forecaster:
        if not self.keeps(MeanField, "predict", "marginals", "joint"):
            return super().forecaster(question)
        model = self.model
        beliefs, numbers = self._inputs(circuit := Circuit())
        moves = {name: _outcomes(model.tables[name], numbers) for name in beliefs}
        steered = [name for name in beliefs if model.tables[name].reads("control")]
        known: dict[tuple[object, ...], Rows] = {}

        def expect(vectors: Mapping[str, Rows], outcomes: Outcomes) -> Rows:
            """What no control touches is the same object for every action, and is built once."""
            table = outcomes.table
            parents = tuple(id(vectors[parent.name]) for parent in table.tree.reads)

            def weights() -> Rows:
                if (table, parents) not in known:
                    known[table, parents] = table.expectation.weights(circuit, vectors)
                return known[table, parents]

            if (outcomes, parents) not in known:
                known[outcomes, parents] = outcomes.under(vectors, weights, steered)
            return known[outcomes, parents]

        earlier = functools.cache(lambda outcomes: outcomes.through(moves))

        def expect_after(
            before: Mapping[str, Rows], after: Mapping[str, Rows], outcomes: Outcomes
        ) -> Rows:
            direct = earlier(outcomes)
            return expect(before, direct) if direct else expect(after, outcomes)

        choices = {
            control.name: list(circuit.rows(np.eye(control.size))) for control in model.controls
        }
        steps = []
        for action in question.actions.T:
            controls = {
                name: choices[name][index] for name, index in zip(choices, action, strict=True)
            }
            before = beliefs | controls
            child = {name: expect(before, outcomes) for name, outcomes in moves.items()}
            steps.append(
                (
                    list(child.values()),
                    functools.partial(expect, before),
                    functools.partial(expect_after, before, child | controls),
                )
            )
        return toolkit.CircuitForecaster(question, numbers, steps)


class ParallelMeanField(MeanField):
    """pymdp's schedule: all factors at once, from uniform. It can oscillate."""

    in_turn = False

    @attrs.frozen
    class Options(MeanField.Options):
        iterations: int = attrs.field(default=16, validator=[ge(1), le(10_000)])
        tolerance: float = attrs.field(default=0.0, validator=ge(0))


def _outcomes(table: Table, numbers: Rows) -> Outcomes:
    return Outcomes(table, table.leaves.stored(numbers))


def predicted(table: Table, beliefs: Mapping[str, Rows], numbers: Rows) -> Rows:
    """A factor's next vector, from its transition and the vectors of its independent parents."""
    return _outcomes(table, numbers).expected(numbers.circuit, beliefs, Ring.GUARDED)


def _supported(
    priors: dict[str, Rows],
    controls: dict[str, Rows],
    with_zeros: Mapping[Table, Rows],
    circuit: Circuit,
) -> tuple[dict[str, Rows], Rows]:
    """Log priors, -inf where no case allows the value; and whether the readings are possible.

    `with_zeros` has, for each table with zeros, which leaves allow the reading.
    Cases are counted, not weighed, so no belief is too small to matter.
    """
    support = {name: prior > 0.0 for name, prior in priors.items()} | controls
    narrowed = dict(support)
    for table, allows in with_zeros.items():
        for name in table.reads("factor"):
            size = len(priors[name])
            bypassing = table.expectation.mean(
                allows, narrowed | {name: circuit.rows(np.zeros(size))}
            )
            narrowed[name] = narrowed[name] * (
                table.expectation.slope(allows, narrowed, name) + bypassing > 0.0
            )
    checks = [table.expectation.mean(allows, narrowed) for table, allows in with_zeros.items()]
    checks += [narrowed[name].sum() for name in priors if narrowed[name] is not support[name]]
    logs = {
        name: (p if narrowed[name] is support[name] else p * narrowed[name]).log()
        for name, p in priors.items()
    }
    if not checks:
        return logs, circuit.rows(1.0)
    failed = circuit.join([0.0, circuit.join(checks).equals(0.0)]).max()
    return logs, failed.equals(0.0)
