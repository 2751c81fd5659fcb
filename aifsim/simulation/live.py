"""One run of an agent, whose world is the caller."""

from collections.abc import Callable, Mapping

import numpy as np

from aifsim.circuits.tape import Array, Tape
from aifsim.errors import DataError, ImpossibleEndingError
from aifsim.model.dynamic import Model
from aifsim.model.ending import ENDS, GOES_ON, UNKNOWN
from aifsim.roles.interfaces import Batch, Environment, Outcome
from aifsim.simulation.agents import BuiltAgent
from aifsim.simulation.scheduler import Scheduler
from aifsim.simulation.timeline import Timeline
from aifsim.spec.scenario import Scenario


class _Caller(Environment):
    """Its arrays are filled in before each step."""

    replayable = sets_until = reads_all = True  # one lane cannot part from others

    def __init__(self, scenario: Scenario) -> None:
        super().__init__(model := scenario.over_time, None)
        self.can_end = isinstance(model, Model)
        self.readings, self.ended = model.encode({}, "modality"), np.zeros((1, 1), np.int32)
        self.allowed: Array | None = None  # until the caller first offers actions

    def start(self, batch: Batch) -> None:
        pass

    def observe(self, batch: Batch) -> Outcome:
        batch.allowed = self.allowed
        return Outcome(self.readings, None, self.ended)

    def step(self, actions: Array, batch: Batch) -> None:
        pass


class LiveRun:
    """Takes the two halves of each tick as the caller's readings and actions come in."""

    def __init__(self, scenario: Scenario, run: int) -> None:
        self.scenario, self.run, self.model = scenario, run, scenario.over_time
        self._world = _Caller(scenario)
        self.timeline = Timeline(scenario, self._world, np.array([run]), endless=True)
        agents = {"agent": scenario.built(BuiltAgent, "agent")}
        self._scheduler = Scheduler(self.timeline, self._world, agents)
        self.agent = self._scheduler.agents["agent"]
        self.actions = self.model.encode({}, "control")  # to carry out after the last decision
        # Whether that has yet to be done; and whether there has been a step since any `reset`.
        self.flags = np.zeros(2, bool)
        self._tapes: dict[str, Tape] = {}
        self._restricts = any(getattr(p, "restricts", False) for p in self.agent.built.plugins)

    def _call(self, half: str, method: Callable[[], object]) -> None:
        # An agent may have learned something before it raised, or before it found no action.
        state, replays = self.agent.state, self._scheduler.replays
        may_stop_late = not replays or self._restricts or self._world.allowed is not None
        before = {name: array.copy() for name, array in state.items()} if may_stop_late else {}
        try:
            if half in self._tapes:
                self._tapes[half].run()
            elif replays:
                with (tape := Tape()).recording():
                    method()
                self._tapes[half] = tape
            else:
                method()
        except BaseException:
            self.agent.state = state if replays else before
            for name in before if replays else ():  # a tape works on the same memory
                state[name][...] = before[name]
            raise

    def offer(self, allowed: Array | None) -> None:
        """Sets the (joint action, 1) mask of the next step. None offers every action."""
        world = self._world
        if world.allowed is not None:
            world.allowed[...] = 1.0 if allowed is None else allowed
        elif allowed is not None:  # the tick gains a step, and so is taped again
            world.allowed = self.agent.batch.allowed = allowed.copy()
            self._tapes.clear()

    def step(self, readings: Array, applied: Array | None, last: bool, until: bool | None) -> None:
        """Takes a column of readings, after the `applied` actions or else those that it chose."""
        timeline, timing = self.timeline, self.model.timing
        if self.flags[0]:
            self._call("act", lambda: self._scheduler.act(self.actions))
            self.flags[0] = False
        if applied is not None:
            timeline.applied[...] = applied
        clock = int(timeline.clock[0, 0])
        if not clock:
            self.model.check_first_readings(readings)
        self._world.readings[...] = readings
        out_of_time = timing.episodic and clock >= timing.ticks - 1
        outcomes = self._outcomes(last, until, out_of_time)
        for outcome in outcomes:
            timeline.until[...] = outcome
            self._world.ended[...] = last or out_of_time or outcome == ENDS
            try:
                self._call("decide", self._scheduler.perceive_and_decide)
                break
            except ImpossibleEndingError:
                if outcome == outcomes[-1]:
                    raise
        self.actions[...], self.flags[...] = self.agent.actions, True

    def _outcomes(self, last: bool, until: bool | None, out_of_time: bool) -> list[int]:
        """What may be said of `until` at this tick. The first that the model allows is taken."""
        timeline = self.timeline
        if not (isinstance(self.model, Model) and self.model.ending):
            if until is not None:
                raise DataError("the spec has no run.until. End a trial with last=True.")
            return [GOES_ON]
        if until is not None:
            return [ENDS if until else GOES_ON]
        if last:
            return [UNKNOWN] if out_of_time else [ENDS, UNKNOWN]
        given = self._world.readings, timeline.clock, timeline.trial, timeline.until
        return [ENDS] if self.model.ending.evidence(*given)[2].any() else [GOES_ON, ENDS]

    def reset(self) -> None:
        self.timeline.last[...], self.actions[...], self.flags[1] = 1, -1, False
        if not self.flags[0] and self.timeline.clock.any():  # the last step raised
            self.flags[0] = True

    def arrays(self) -> dict[str, Array]:
        """All that a later step depends on, apart from the agent's `batch.memory`."""
        agent, timeline = self.agent, self.timeline
        times = ("tick", "clock", "trial", "last", "until", "applied")
        return {
            "actions": self.actions,
            "flags": self.flags,
            **({} if self._world.allowed is None else {"allowed": self._world.allowed}),
            **{
                f"weighted/{name}": np.ones(1, bool) for name in getattr(self.model, "weighted", ())
            },
            "streams/planner": agent.batch.stream.drawn,
            "streams/choice": agent.choosing.drawn,
            **{f"timeline/{name}": getattr(timeline, name) for name in times},
            **{f"state/{name}": array for name, array in agent.state.items()},
            **{f"report/{name}": array for name, array in agent.report.items()},
        }

    def restore(self, arrays: Mapping[str, Array]) -> None:
        """Takes on the `arrays` of another run, before this one's first step."""
        if "allowed" in arrays and isinstance(self.model, Model):
            self.offer(np.ones((self.model.actions.shape[1], 1)))
        own = self.arrays()
        for key in (key for key in own.keys() - arrays.keys() if not key.startswith("weighted/")):
            raise DataError(f"its {key} is missing.")
        for key, array in arrays.items():
            group, _, name = key.partition("/")
            if key in own and (own[key].shape, own[key].dtype) != (array.shape, array.dtype):
                raise DataError(f"its {key} does not fit the spec.")
            if group in ("state", "report"):
                getattr(self.agent, group)[name] = np.array(array)
            elif key in own:
                own[key][...] = array
