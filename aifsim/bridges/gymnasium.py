"""A spec's world as a Gymnasium environment."""

import itertools
from typing import Any, ClassVar

import numpy as np

from aifsim.circuits.circuit import Circuit
from aifsim.circuits.tape import Array
from aifsim.errors import DataError, needs_extra
from aifsim.model.dynamic import Model
from aifsim.model.network import Network
from aifsim.planning.legality import Legality
from aifsim.roles.interfaces import Outcome
from aifsim.simulation.scheduler import Scheduler
from aifsim.simulation.timeline import Timeline
from aifsim.spec.dynamic import require_tables
from aifsim.spec.entries import Entry
from aifsim.spec.loading import SpecLike, load
from aifsim.spec.scenario import Scenario

try:
    import gymnasium
    from gymnasium import spaces
except ImportError as error:
    raise needs_extra("gymnasium", "to_gymnasium", error) from None


class _Discrete:
    """One variable is a Discrete space, and several are a Dict. -1 is a missing reading.

    A number modality is a Box of one. If it can be missing, the Box has a second cell, which is 1
    with a reading and 0 without.
    """

    def __init__(self, world: Any) -> None:
        self.world = world
        self._gaps = gaps = world.needs_action | np.array(
            [m.name in world.inner for m in world.modalities], bool
        )
        readings = {
            m.name: spaces.Box(
                *np.array([[-np.inf, 0], [np.inf, 1]])[:, : 1 + gap], dtype=np.float64
            )
            if m.is_number
            else spaces.Discrete(m.size + gap, start=-gap)
            for m, gap in zip(world.modalities, map(int, gaps), strict=True)
        }
        circuit = Circuit()
        values = world.indices(circuit, world.factors) | world.indices(circuit, world.controls)
        values |= zip(("tick", "trial"), circuit.input(2), strict=True)
        self._earned = circuit.compile(*world.earned(values, circuit.join([])))
        self.observation_space = self._space(readings)
        self.action_space = self._space(
            {control.name: spaces.Discrete(control.size) for control in world.controls}
        )

    @staticmethod
    def _space(parts: dict[str, Any]) -> Any:
        return (
            spaces.Dict(list(parts.items()))
            if len(parts) > 1
            else next(iter(parts.values()), spaces.Discrete(1))
        )

    def observation(self, readings: Array) -> Any:
        values = {
            m.name: np.array([np.nan_to_num(cell), ~np.isnan(cell)][: 1 + gap])
            if m.is_number
            else np.int64(cell)
            for m, cell, gap in zip(self.world.modalities, readings[:, 0], self._gaps, strict=True)
        }
        return values if len(values) > 1 else next(iter(values.values()), np.int64(0))

    def actions(self, action: Any) -> Array:
        if not self.action_space.contains(action):
            raise DataError(f"{action!r} is not in the action space {self.action_space}.")
        controls = self.world.controls
        return np.array(
            [action[c.name] if len(controls) > 1 else action for c in controls], np.int32
        ).reshape(-1, 1)

    def preference(self, readings: Array, ticks: range) -> float:
        """The log preference of the same readings at each of `ticks`, discounted to the first."""
        world, total = self.world, 0.0
        read = zip(world.modalities, readings, strict=True)
        for modality, cell in itertools.compress(read, world.is_read(readings[:, 0])):
            name, by_step = modality.name, modality.name in world.preferred_by_step
            if name in world.utilities:
                scores = world.utilities[name].of(cell)[:, 0]
            else:
                scores = (
                    world.log_preferences[name].value[:, int(cell[0])] if modality.labels else [0.0]
                )
            for step, tick in enumerate(ticks):
                row = min(step if by_step else tick, len(scores) - 1)
                total += scores[row] * world.timing.discount**step
        return float(total)

    def reward(
        self, before: Outcome, actions: Array, after: Outcome, ticks: range, trial: int
    ) -> float:
        """The spec's rewards; with none, the log preference of the readings over `ticks`."""
        if not self.world.rewards:
            return self.preference(after.readings, ticks)
        unknown = np.zeros((len(self.world.factors), 1), np.int32)
        (_, for_action), (on_arrival, _) = (
            self._earned(
                unknown if at.states is None else at.states, actions, np.array([[t], [trial]])
            )
            for at, t in ((before, max(ticks.start - 1, 0)), (after, ticks.start))
        )
        return float(for_action[0, 0] + on_arrival[0, 0])


class _Continuous:
    def __init__(self, world: Any) -> None:
        self.world = world
        self.observation_space, self.action_space = (
            spaces.Box(-np.inf, np.inf, (len(names),), np.float64)
            for names in (world.readings, world.controls)
        )

    def observation(self, readings: Array) -> Any:
        return readings[:, 0].copy()

    def actions(self, action: Any) -> Array:
        column = np.array(action, np.float64).reshape(-1, 1)
        if len(column) != len(self.world.controls) or not np.isfinite(column).all():
            raise DataError(
                f"an action is {len(self.world.controls)} finite numbers, not {action!r}."
            )
        return column

    def reward(
        self, before: Outcome, actions: Array, after: Outcome, ticks: range, trial: int
    ) -> float:
        """Minus the tick's cost."""
        offset, control = np.ravel(before.states) - self.world.target, actions[:, 0]  # type: ignore[arg-type]
        return float(-(offset @ self.world.Q @ offset + control @ self.world.R @ control) / 2)


class SpecEnvironment(gymnasium.Env[Any, Any]):
    """An episode is a trial: `until` terminates it, and `ticks` truncates it."""

    metadata: ClassVar[dict[str, Any]] = {"render_modes": []}  # type: ignore[misc]

    def __init__(self, scenario: Scenario) -> None:
        if isinstance(scenario.world, Model):
            require_tables(scenario.world, scenario.entry, "to_gymnasium")
        self._scenario, self._world = scenario, scenario.environment.build(scenario.world)
        self._codec: Any = (_Discrete if isinstance(scenario.model, Model) else _Continuous)(
            scenario.world
        )
        self.observation_space = self._codec.observation_space
        self.action_space = self._codec.action_space
        self._episode: tuple[Scheduler, Outcome] | None = None
        planner = scenario.roles["agent"].parts.get("planner")
        allowed = planner and getattr(planner.options, "allowed", None)
        self._legality = None
        if isinstance(allowed, Entry) and isinstance(scenario.model, Model):
            self._legality = Legality(scenario.model, allowed)

    def _info(self, outcome: Outcome) -> dict[str, Any]:
        """The mask of what the planner's `allowed` allows in the true state, if it has one."""
        if not self._legality:
            return {}
        model, world = self._scenario.model_as(Model), self._codec.world
        case = dict(zip((m.name for m in model.modalities), outcome.readings[:, 0], strict=True))
        for factor, (index,) in zip(
            world.factors, () if outcome.states is None else outcome.states, strict=False
        ):
            own = model.variables.get(factor.name)
            if own and (found := own.find(factor.labels[index])) is not None:
                case[factor.name] = found
        legal = self._legality.in_case(case).astype(np.int8)
        return {"action_mask": legal.reshape([control.size for control in model.controls])}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """`options={"trial": k}` picks the trial, for a world that changes with it."""
        super().reset(seed=seed)
        scenario, seed = self._scenario, int(self.np_random.integers(2**62))
        # The tick limit is applied here, so that the timeline reports only true endings.
        timeline = Timeline(scenario, self._world, np.zeros(1, np.int64), True, seed)
        timeline.trial[...] = min((options or {}).get("trial", 0), scenario.settings.trials - 1)
        outcome = self._observe(Scheduler(timeline, self._world, {}))
        return self._codec.observation(outcome.readings), self._info(outcome)

    def _observe(self, scheduler: Scheduler) -> Outcome:
        readings, states, _ = scheduler.perceive_and_decide()  # which the world writes over
        outcome = Outcome(readings.copy(), None if states is None else states.copy())
        self._episode = scheduler, outcome
        return outcome

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._episode is None:
            raise DataError("call `reset` before `step`.")
        (scheduler, before), actions = self._episode, self._codec.actions(action)
        timeline = scheduler.timeline
        tick, ticks = int(timeline.clock[0, 0]), self._scenario.settings.ticks
        if timeline.last[0, 0]:  # as it may be at the reset, which Gymnasium has no way to say
            unpaid = not tick and not getattr(self._scenario.world, "rewards", ())
            rest = self._codec.preference(before.readings, range(1, ticks)) if unpaid else 0.0
            return self._codec.observation(before.readings), rest, True, False, self._info(before)
        scheduler.act(actions)
        # Past the limit the clock stands still, since the world's tables may end there.
        timeline.clock[...] = arrival = min(tick + 1, ticks - 1)
        after = self._observe(scheduler)
        # Log preferences are negative, so an ending that stopped them would be a prize in itself.
        scored = range(arrival, ticks if timeline.until[0, 0] else arrival + 1)
        earned = scheduler.world.notes.get("reward")
        reward = (
            self._codec.reward(before, actions, after, scored, int(timeline.trial[0, 0]))
            if earned is None
            else float(earned[0, 0])
        )
        # The agent knows when one of several trials ends, so that is an ending and not a cut.
        out_of_time, known = tick + 2 >= ticks, self._scenario.settings.trials > 1 or ticks <= 2
        ended = bool(timeline.last[0, 0]) or (out_of_time and known)
        cut = out_of_time and not known
        return self._codec.observation(after.readings), reward, ended, cut, self._info(after)


def to_gymnasium(spec: SpecLike, scenario: str | None = None) -> SpecEnvironment:
    """The world of a dynamic or Gaussian `spec` as a `gymnasium.Env`, whose episode is a trial.

    `scenario` names one of the spec's. If the planner has `allowed`, `info` has an "action_mask",
    with an axis for each control.
    """
    chosen = load(spec).scenario(scenario)
    if isinstance(chosen.model, Network):
        raise chosen.entry.error("a network has no time, so it is no environment.")
    return SpecEnvironment(chosen)
