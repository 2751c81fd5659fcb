"""The scheduler on recorded data, adding up the log probability of each recorded choice."""

import copy
import math

import attrs
import numpy as np

from aifsim.circuits.circuit import Circuit
from aifsim.circuits.native import NativeScan
from aifsim.circuits.program import Program
from aifsim.circuits.tape import Array, Tape, assign
from aifsim.circuits.translation import UntranslatableError
from aifsim.errors import Error
from aifsim.model.dynamic import Model
from aifsim.roles.interfaces import Batch
from aifsim.simulation.agents import BuiltAgent
from aifsim.simulation.choosing import NEVER
from aifsim.simulation.history import History
from aifsim.simulation.scheduler import Scheduler
from aifsim.simulation.simulator import Simulator
from aifsim.simulation.timeline import Timeline
from aifsim.spec.scenario import Scenario

IMPOSSIBLE = -1e12  # the score of a choice that the agent never makes; an optimiser needs a number


def _compile_score(scenario: Scenario) -> Program:
    """ln P of each joint action, the recorded actions, total -> total, the choice's and chance's"""
    model, circuit = scenario.model_as(Model), Circuit()
    logs, taken = circuit.input(model.actions.shape[1]), circuit.input(len(model.controls))
    sizes = [control.size for control in model.controls]
    strides = np.array([math.prod(sizes[k + 1 :]) for k in range(len(sizes))], float)
    score, missed = circuit.lookup(logs, circuit.dot(taken, strides)), (taken < 0.0).max()
    if least := scenario.built(BuiltAgent, "agent").plugin.least_probability:
        score = (score.exp() + least).log()
    score = missed.choose(0.0, (score > NEVER / 2).choose(score, IMPOSSIBLE))
    chance = missed.choose(0.0, -(logs > -math.inf).sum().log())
    return circuit.compile(circuit.input(1) + score, [score, chance])


class _Candidates(Timeline):
    """Each lane is a recorded sequence, under its own `numbers`.

    The agent's run is the sequence's first tick in the recording. So an agent that draws random
    numbers draws the same ones for every candidate, and a tick of a run gives its row.
    """

    def __init__(
        self, simulator: Simulator, sequences: Array, firsts: Array, numbers: Array
    ) -> None:
        super().__init__(simulator.scenario, simulator.environment, firsts)
        self._sequences, self._numbers = sequences, numbers

    def batch(self, role: str) -> Batch:
        batch = super().batch(role)
        runs = self._sequences if role == "environment" else batch.runs
        record = frozenset(["log_decisions"])
        return attrs.evolve(batch, runs=runs, numbers=self._numbers, record=record)


class Scoring(Scheduler):
    """`total` is Σₜ ln P(choiceₜ) in each lane, for the (row, lane) `numbers`.

    `sequences` are the lanes' positions in the recording, and `firsts` their first ticks there.
    A `history` gets "scores": ln P of each tick's choice, and of the same choice made at random.
    """

    def __init__(
        self,
        simulator: Simulator,
        sequences: Array,
        firsts: Array,
        numbers: Array,
        history: History | None = None,
    ) -> None:
        timeline = _Candidates(simulator, sequences, firsts, numbers)
        super().__init__(timeline, simulator.environment, simulator.agents, history)
        self._score = simulator.scenario.built(_compile_score)
        self.agent = self.agents["agent"]
        self.total = np.zeros((1, len(sequences)))

    def act(self, actions: Array) -> None:
        carried_out = self.environment.step(actions, self.world)
        assert carried_out is not None
        total, scores = self._score(self.agent.report["log_decisions"], carried_out, self.total)
        assign(self.total, total)
        self._record({"scores": scores})
        self.timeline.advance(carried_out)

    def native(self, most: float) -> NativeScan:
        """The code for a batch of one lane that has yet to run, in at `most` so many instructions.

        It starts from `first_values`, and its series are those of the world's memory.
        """
        agent, timeline = self.agent, self.timeline
        times = "tick", "clock", "trial", "last", "until", "applied"
        shared = [(array := getattr(timeline, name), array.copy()) for name in times]
        if not self.replays:
            raise UntranslatableError
        try:  # a lane that needs the rare work halts, and is left to the interpreter
            with (tape := Tape(partial=True, widened=True)).recording():
                self.tick()
        except Error:
            raise UntranslatableError from None
        varying = [self.total, agent.batch.numbers, *agent.state.values()]
        if agent.batch.memory or any(array.shape[1:] != (1,) for array in varying):
            raise UntranslatableError
        series = list(self.world.memory.values())
        return NativeScan(tape, varying, shared, series, self.total, most)

    @property
    def state_rows(self) -> int:
        return sum(map(len, self.agent.state.values()))

    def first_values(self, firsts: Array, numbers: Array) -> Array:
        """(row, lane): the total, the `numbers` and the agent's state, before any tick."""
        batch, zeros = copy.copy(self.agent.batch), np.zeros((1, len(firsts)), np.int32)
        batch.runs, batch.numbers, batch.clock, batch.trial = firsts, numbers, zeros, zeros
        state = self.agent.built.plugin.start(batch)
        return np.concatenate([zeros, numbers, *(state[k] for k in self.agent.state)], dtype=float)
