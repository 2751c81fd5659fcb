"""The score of one step, which is minus its expected free energy.

score = utility + information + novelty
utility = Σ_m ō_m · ln C_m + expected rewards
information = Σ_m H(ō_m) − E[H(A_m(· | parents))]
"""

import functools
from collections.abc import Callable
from typing import Literal

import attrs
import numpy as np
from attrs.validators import ge, le

import aifsim
from aifsim import Array, Model, Quantity, Rows, Table, Weigh
from aifsim_plugins.planners.sensors import JointSensor

TERMS = ("utility", "information", "novelty")
_ONE = Quantity.of(1.0)
_SANE = [ge(-1e100), le(1e100)]


@attrs.frozen
class ScoreOptions:
    horizon: int = attrs.field(default=1, validator=[ge(1), le(500)])
    precision: Quantity = attrs.field(default=_ONE, validator=[ge(0), le(1e100)])
    utility: Quantity = attrs.field(default=_ONE, validator=_SANE)
    information: Quantity = attrs.field(default=_ONE, validator=_SANE)
    novelty: Quantity = attrs.field(default=_ONE, validator=_SANE)
    sensors: Literal["separate", "joint"] = "separate"
    allowed: aifsim.Entry | None = None
    wander: int = attrs.field(default=0, validator=ge(0))  # a trial's first ticks, acting at random
    wander_allowed: aifsim.Entry | None = None


def allowed_actions(model: Model, allowed: aifsim.Entry | None) -> Array:
    """The indices of the joint actions that an expression over the controls allows."""
    if not allowed:
        return np.arange(model.actions.shape[1])
    indices = np.flatnonzero(aifsim.read_condition(allowed, model.controls).array())
    if not len(indices):
        raise allowed.error("this allows no action. Loosen it.")
    return indices


def at_random(model: Model, allowed: aifsim.Entry | None) -> Array:
    """Equal probabilities for the allowed joint actions."""
    decision, indices = np.zeros(model.actions.shape[1]), allowed_actions(model, allowed)
    decision[indices] = 1 / len(indices)
    return decision


class Scorer:
    """Builds the questions that planners put to an inference plugin.

    A question's context is the trial's clock, and (steps ahead, their discount).
    """

    def __init__(self, model: Model, options: ScoreOptions) -> None:
        self.model, self.options = model, options
        self.allowed = allowed_actions(model, options.allowed)
        self.sensors = [model.tables[modality.name] for modality in model.modalities]
        self.novelty = {
            item.table: item.novelty
            for item in model.learned
            if item.kind in ("likelihood", "transition")
        }
        self.pooled = (
            options.sensors == "joint" and len(self.sensors) > 1 and not options.information.is_zero
        )
        learning = [table for table in self.novelty if table.variable.role == "factor"]
        # A reward that no control affects is earned on arrival, like a reading.
        self.arriving = [
            t for t in model.rewards.values() if all(p.role != "control" for p in t.parents)
        ]
        self.leaving = [t for t in model.rewards.values() if t not in self.arriving] + learning
        self.sources = [table.name for table in (*self.sensors, *self.arriving, *self.leaving)]
        self.sources += ["joint reading"] * self.pooled

    @functools.cached_property
    def joint_sensor(self) -> JointSensor:
        way_out = 'Use fewer modalities, or an open-loop planner with sensors = "separate".'
        return JointSensor(self.sensors, way_out)

    def question(self, detailed: bool = False, readings: bool = False) -> aifsim.Question:
        """The answer is the score times the precision; or, if `detailed`, each term of each source.

        With `readings`, the probability of each joint reading follows.
        """

        def prepare(numbers: Rows) -> Callable[[Weigh, Weigh], Rows]:
            circuit, step = numbers.circuit, _Step(self, numbers)

            def answer(before: Weigh, after: Weigh) -> Rows:
                terms = step.terms(before, after)
                if detailed:
                    parts = [terms * step.weights[:, None]]
                else:
                    parts = [step.score(terms)]
                if readings:
                    parts.append(self.joint_sensor.chances(after(self.joint_sensor.table), numbers))
                return circuit.join(parts)

            return answer

        after = (
            self.sensors
            + self.arriving
            + ([self.joint_sensor.table] if readings or self.pooled else [])
        )
        return aifsim.Question(
            self.model.actions[:, self.allowed], tuple(self.leaving), tuple(after), prepare
        )


class _Step:
    """One step's terms in one circuit. What several actions share is built once."""

    def __init__(self, scorer: Scorer, numbers: Rows) -> None:
        self._scorer, self._numbers, circuit = scorer, numbers, numbers.circuit
        clock, (ahead, discount) = circuit.input(1)[0], circuit.input(2)
        self._time = clock + ahead + 1.0
        timing, options = scorer.model.timing, scorer.options
        scale = discount if timing.discount != 1 else circuit.rows(1.0)
        if timing.trials > 1:
            scale = scale * (self._time < float(timing.ticks))
        given = [getattr(options, term).rows(numbers) for term in TERMS]
        self.weights = circuit.join(given) * scale
        self._scaled = self.weights * options.precision.read(numbers)
        self._known: dict[tuple[Table, bytes], tuple[Rows, Rows, Rows, Rows]] = {}

    def score(self, terms: Rows) -> Rows:
        weights = self._scaled[:, None].broadcast(terms.shape)
        return terms.circuit.dot(terms.reshape(-1), weights.reshape(-1))

    def terms(self, before: Weigh, after: Weigh) -> Rows:
        """(term, source)"""
        scorer, numbers, circuit = self._scorer, self._numbers, self._numbers.circuit
        columns, ambiguities = [], []
        for table in scorer.sensors:
            utility, information, ambiguity, novelty = self._sensed(table, after(table))
            columns.append(circuit.join([utility, 0.0 if scorer.pooled else information, novelty]))
            ambiguities.append(ambiguity)
        for table in scorer.arriving + scorer.leaving:
            if table in scorer.novelty:
                columns.append(
                    circuit.join(
                        [0.0, 0.0, circuit.dot(before(table), scorer.novelty[table].read(numbers))]
                    )
                )
                continue
            values = table.leaves.read(numbers)[:, 0]
            if table in scorer.arriving:
                earned = circuit.dot(after(table), values * scorer.model.timing.discount)
            else:
                earned = circuit.dot(before(table), values)
            columns.append(circuit.join([earned, 0.0, 0.0]))
        if scorer.pooled:
            chances = scorer.joint_sensor.chances(after(scorer.joint_sensor.table), numbers)
            columns.append(
                circuit.join([0.0, -circuit.join([chances.xlogx(), *ambiguities]).sum(), 0.0])
            )
        return circuit.join(columns).reshape(len(columns), 3).transpose()

    def _sensed(self, table: Table, weights: Rows) -> tuple[Rows, Rows, Rows, Rows]:
        if (key := (table, weights.ids.tobytes())) not in self._known:
            numbers, circuit = self._numbers, self._numbers.circuit
            predicted = table.mixture(weights, numbers)
            spreads = self._entropies(table)
            ambiguity = circuit.dot(weights, spreads)
            if isinstance(spreads, Rows):
                information = -circuit.join([predicted.xlogx(), ambiguity]).sum()
            else:
                factors = -np.concatenate([np.ones(len(predicted)), spreads])
                information = circuit.dot(circuit.join([predicted.xlogx(), weights]), factors)
            learned = self._scorer.novelty.get(table)
            novelty = circuit.dot(weights, learned.read(numbers)) if learned else circuit.rows(0.0)
            self._known[key] = self._utility(table, predicted), information, ambiguity, novelty
        return self._known[key]

    def _entropies(self, table: Table) -> Rows | Array:
        rows = table.leaves.read(self._numbers)
        if isinstance(rows, Rows):
            return rows.circuit.dot(rows.xlogx(), -1.0)
        return np.asarray(-(rows * np.log(np.where(rows > 0, rows, 1.0))).sum(axis=1))

    def _utility(self, table: Table, predicted: Rows) -> Rows:
        circuit, logs = (
            predicted.circuit,
            self._scorer.model.log_preferences[table.name].read(self._numbers),
        )
        if isinstance(logs, np.ndarray) and (logs == logs.flat[0]).all():
            return circuit.rows(logs.flat[0])
        return circuit.dot(
            predicted, logs[0] if len(logs) == 1 else circuit.lookup(logs, self._time)
        )
