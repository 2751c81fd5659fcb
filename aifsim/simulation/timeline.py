"""Where each run is in time. Trials may end early, so every lane has its own clock."""

import numpy as np

from aifsim.circuits.circuit import Circuit
from aifsim.circuits.program import Program
from aifsim.circuits.streams import Stream
from aifsim.circuits.tape import Array, assign, count
from aifsim.model.dynamic import Model
from aifsim.roles.interfaces import Batch, Environment, Outcome
from aifsim.spec.scenario import Scenario


def _compile_ending(scenario: Scenario, reads_until: bool, endless: bool) -> Program:
    """clock, trial, ended, readings[, states] -> last, whether `until` holds, the readings

    A run that has had all its trials waits for the others. Its agents get no evidence meanwhile.
    """
    circuit, world, settings = Circuit(), scenario.world, scenario.settings
    clock, trial, ended = (circuit.input(1)[0] for _ in range(3))
    missing = scenario.over_time.encode({}, "modality")[:, 0]
    readings = circuit.input(len(missing))
    last, holds = ended if endless else ended.maximum(clock > settings.ticks - 2.0), ended * 0.0
    if reads_until and scenario.until and isinstance(world, Model):
        known = {"tick": clock, "trial": trial.minimum(settings.trials - 1.0)}
        known |= world.indices(circuit, world.factors)
        known |= zip((modality.name for modality in world.modalities), readings, strict=False)
        # A condition on a missing reading does not hold.
        read = circuit.join([1.0, *(known[v.name] for v in scenario.until.tree.reads)])
        holds = scenario.until.at(known, circuit.join([]))[0] * ((read < 0.0).max() < 1.0)
        last = last.maximum(holds)
    waits = trial > settings.trials - 1.0
    outputs = last, waits.choose(-1.0, holds), waits.choose(missing, readings)
    return circuit.compile(*outputs, integers=[0, 1] if missing.dtype.kind == "f" else [0, 1, 2])


def _compile_advance(scenario: Scenario, endless: bool) -> Program:
    """clock, trial, last -> the next clock and trial"""
    circuit = Circuit()
    clock, trial, last = (circuit.input(1) for _ in range(3))
    trial = (trial + last).minimum(scenario.settings.trials - 1.0) if endless else trial + last
    return circuit.compile(last.choose(0.0, clock + 1.0), trial, integers=[0, 1])


class Timeline:
    """The arrays that every `Batch` shares. An `endless` one has no last tick or trial.

    `numbers` has a lane for each of `runs`, in place of the scenario's.
    """

    def __init__(
        self,
        scenario: Scenario,
        environment: Environment,
        runs: Array,
        endless: bool = False,
        seed: int | None = None,
        numbers: Array | None = None,
    ) -> None:
        self._own_numbers = numbers
        self._scenario, self._runs, self._endless = scenario, runs, endless
        self._seed = scenario.settings.seed if seed is None else seed
        model = scenario.over_time
        self._reads_until = scenario.until is not None and not environment.sets_until
        self._alike = environment.reads_all or not environment.can_replay()
        self.ends_early = environment.can_end or self._reads_until
        self.episodic = self.ends_early or model.timing.episodic
        self.tick = np.zeros((1, 1), np.int32)
        rows = np.zeros((6, 1, len(runs)), np.int32)
        self.clock, self.trial, self.last, self.until, self._unanswered, self._never = rows
        self.applied = model.encode({}, "control").repeat(len(runs), axis=1)
        self._advance = scenario.built(_compile_advance, endless)

    def batch(self, role: str) -> Batch:
        scenario, runs = self._scenario, self._runs
        times = self.tick, self.clock, self.trial, self.last, self.until, self._unanswered
        stream, record = Stream(self._seed, role, runs), frozenset(scenario.settings.record)
        numbers = (
            scenario.numbers.array(runs) if self._own_numbers is None else self._own_numbers.copy()
        )
        return Batch(runs, numbers, *times, self.applied, stream, record, self._alike)

    def mark_endings(self, outcome: Outcome) -> Array:
        """Sets `last` and `until`, and returns the readings that the agents get."""
        if not self.episodic:
            return outcome.readings
        scenario, ended = self._scenario, self._never if outcome.ended is None else outcome.ended
        inputs = [self.clock, self.trial, ended, outcome.readings]
        if self._reads_until and scenario.until:
            if outcome.states is None and scenario.until.reads("factor"):
                cause = "this environment does not report its states. Use readings alone."
                raise scenario.entry["run"]["until"].error(cause)
            unknown = np.zeros((len(scenario.timed_world.factors), 1), np.int32)
            inputs.append(unknown if outcome.states is None else outcome.states)
        ending = scenario.built(_compile_ending, self._reads_until, self._endless)
        last, holds, readings = ending(*inputs)
        assign(self.last, last)
        if self._reads_until:
            assign(self.until, holds)
        return readings if isinstance(scenario.model, Model) else outcome.readings

    def advance(self, actions: Array) -> None:
        """To the next tick, which `actions` lead to."""
        assign(self.applied, actions)
        clock, trial = self._advance(self.clock, self.trial, self.last)
        assign(self.clock, clock)
        if self.episodic:
            assign(self.trial, trial)
        count(self.tick)

    @property
    def finished(self) -> bool:
        return bool((self.trial >= self._scenario.settings.trials).all())
