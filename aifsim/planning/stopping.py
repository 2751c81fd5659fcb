"""Looking ahead where `until` can end the trial.

A node of the search is the belief given that the trial is still going, and then a tally: the
chance of that, and the expected log preferences of the readings at which it ended otherwise.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from aifsim.circuits.circuit import Circuit
from aifsim.circuits.rows import Rows
from aifsim.circuits.tape import Array, stacked
from aifsim.model.dynamic import Model
from aifsim.model.ending import ENDS, GOES_ON, EndChances
from aifsim.model.numbers import Quantity
from aifsim.model.outcomes import Outcomes
from aifsim.model.table import Table
from aifsim.roles.forecast import Expect, Forecaster, Question
from aifsim.roles.interfaces import Inference


def moment(model: Model, circuit: Circuit) -> tuple[Rows, Rows, Rows, Rows]:
    """Adds a question's context: the tick that is reached, the trial, the step, its discount."""
    clock, (step, discount) = circuit.input(1 + reads_trial(model)), circuit.input(2)
    return clock[0] + step + 1.0, clock[-1], step, discount


def reads_trial(model: Model) -> bool:
    return bool(model.until and "trial" in model.until.reads("clock"))


class Endings:
    """The tables over which a step weighs the end of a trial."""

    def __init__(self, model: Model, preferred: list[Table]) -> None:
        """`preferred` are the sensors whose readings are not all liked the same."""
        assert model.ending
        self.model, self.ending = model, model.ending
        self._chances = self.ending.chances
        self._joint = {sensor.name: EndChances(self.ending, sensor) for sensor in preferred}
        self.tables = [each.table for each in (self._chances, *self._joint.values())]
        # Each sensor has a row of the tally for each row of its preferences.
        self.sizes = {name: model.scored[name][1].shape[0] for name in self._joint}

    def prepare(
        self, numbers: Rows, phase: Rows
    ) -> Callable[[Expect], tuple[Rows, Rows, dict[str, Rows]]]:
        """Gives P(the trial goes on), P(it ends), and by sensor E[it ends · ln C(reading)]."""
        circuit = numbers.circuit

        def read(quantity: Quantity) -> Any:
            return quantity.stored(numbers)

        def parts(phase: int) -> list[Outcomes]:
            chances = self._chances
            found = [Outcomes(chances.table, chances.of(k, phase, read)) for k in (GOES_ON, ENDS)]
            for name, joint in self._joint.items():
                logs = read(self.model.scored[name][1])
                found.append(Outcomes(joint.table, joint.of(ENDS, phase, read, logs)))
            return found

        by_phase = [parts(k) for k in range(len(self.ending.phases))]

        def expected(after: Expect) -> tuple[Rows, Rows, dict[str, Rows]]:
            goes_on, ends, *logs = (
                circuit.lookup(circuit.stack(list(map(after, choices))), phase)
                for choices in zip(*by_phase, strict=True)
            )
            return goes_on[0], ends[0], dict(zip(self._joint, logs, strict=True))

        return expected


class Stopping(Forecaster):
    """Wraps a forecaster whose question reads a node's tally, and ends with the child's."""

    def __init__(
        self,
        inner: Forecaster,
        question: Question,
        inference: Inference,
        endings: Endings,
    ) -> None:
        self._inner, self._actions = inner, question.actions
        self._update = (inner.update or inference.update) if question.given else None
        self._start = np.eye(1 + sum(endings.sizes.values()), 1)
        self.rows = inner.rows and inner.rows + len(self._start)
        model, circuit = endings.model, Circuit()
        actions = circuit.input(len(model.controls))
        numbers = circuit.input(model.numbers.size)
        phase = endings.ending.phase(*moment(model, circuit)[:2])
        self._given = circuit.compile(
            *endings.ending.going_on(phase, numbers),
            actions,
            integers=[2] if model.is_graded else [0, 2],
        )

    def root(self, belief: Array) -> Array:
        return stacked(self._inner.root(belief), self._start.repeat(belief.shape[1], axis=1))

    def reached(self, nodes: Array) -> Array:
        """The chance that the trial is still going at each node."""
        return np.asarray(nodes[-len(self._start)])

    def expand(
        self, nodes: Array, numbers: Array, *context: Array, grow: bool = True
    ) -> tuple[Array, Array]:
        size = len(self._start)
        beliefs, tally = nodes[:-size], nodes[-size:]
        answers, children = self._inner.expand(beliefs, numbers, *context, tally, grow=grow)
        if not grow:
            return answers[:-size], nodes[:, :0]
        if self._update:  # where the trial has surely ended, the belief has no weight
            taken = self._actions.repeat(nodes.shape[1], axis=1)
            readings, numbers, actions = self._given(taken, numbers, *context)
            children = self._update(children, readings, actions, numbers).belief
        return answers[:-size], stacked(children, answers[-size:].reshape(size, -1))
