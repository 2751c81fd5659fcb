"""Recorded data as an environment, so that an agent lives through it in the usual loop."""

from collections.abc import Collection, Mapping
from typing import Any

import attrs
import numpy as np

from aifsim.circuits.tape import Array, assign, read_at
from aifsim.data.arranging import By, Data, read_recording
from aifsim.data.recording import Recording, blank, for_agents, is_missing
from aifsim.errors import DataError, ImpossibleError, ImpossibleReadingError
from aifsim.filtering.discrete import check_size
from aifsim.filtering.endings import stopped, with_endings
from aifsim.model.dynamic import Model
from aifsim.model.gaussian import TimedModel
from aifsim.roles.interfaces import Batch, Environment, Metric, Outcome
from aifsim.simulation.gathering import Gathered
from aifsim.simulation.simulator import Simulator
from aifsim.spec.configured import Configured
from aifsim.spec.expressions import Expression
from aifsim.spec.overlays import overlay
from aifsim.spec.scenario import Scenario, read_scenario

_LONGEST_HORIZON = 500


class Recorded(Environment):
    """Run r is the sequence `owners[r]`. A shorter one is over early, as if it had all `trials`."""

    replayable = sets_until = True

    def __init__(self, model: TimedModel, data: Recording, trials: int) -> None:
        super().__init__(model, None)
        self.data = data
        starts, stops = np.array([(s.start, s.stop) for s in data.sequences.values()]).T
        self.ticks = int((stops - starts).max())
        several, ragged = _most_trials(data) > 1, bool(np.ptp(stops - starts))
        self.can_end = several or ragged
        self.reads_all = not (self.can_end or is_missing(data.readings).any())
        self.owners = np.arange(len(starts))
        check_size(self.ticks * len(starts), 2 + data.readings.shape[1] + data.actions.shape[1])
        ticks = np.arange(self.ticks)[:, None] + starts

        def side_by_side(series: Array, padding: Array) -> Array:
            """(row, tick, sequence)"""
            lanes: Array = series.T.take(ticks, axis=1, mode="clip")
            lanes[:, ticks >= stops] = padding.T
            return lanes

        self.readings = side_by_side(for_agents(model, data), model.encode({}, "modality").T)
        self.actions = side_by_side(data.actions, blank(data.actions, 1))
        if self.actions.dtype.kind == "f":
            self.actions = np.nan_to_num(self.actions)  # only those that lead nowhere are missing
        self._series = {"readings": self.readings, "actions": self.actions}
        if self.can_end:
            unacted = is_missing(data.actions[data.ends]).all(axis=1)
            ends = data.flags(data.ends if several else data.ends[unacted])
            self._series["ended"] = side_by_side(ends, np.zeros(1))
        if ragged:
            numbers = side_by_side(data.flags(data.starts).cumsum(0, np.int32), np.zeros(1))
            self._series["trial"] = np.where(ticks < stops, numbers - numbers[:, :1], trials)
        # Where the data has no choice, an agent that lacks a reading need not make one.
        unanswered = np.asarray(is_missing(data.actions).any(axis=1))
        unanswered[data.ends] &= not self.can_end
        if unanswered.any():
            flags = data.flags(np.flatnonzero(unanswered))
            self._series["unanswered"] = side_by_side(flags, np.zeros(1))
        if data.until is not None:
            self._series["until"] = side_by_side(data.until, blank(data.until, 1))

    def start(self, batch: Batch) -> None:
        owners = self.owners[batch.runs]
        batch.memory |= {name: cells.take(owners, axis=2) for name, cells in self._series.items()}

    def observe(self, batch: Batch) -> Outcome:
        now = {k: read_at(batch.memory[k], batch.tick) for k in self._series if k != "actions"}
        for name in now.keys() & {"until", "trial", "unanswered"}:
            assign(getattr(batch, name), now[name])
        return Outcome(now["readings"], None, now.get("ended"))

    def step(self, actions: Array, batch: Batch) -> Array:
        return read_at(batch.memory["actions"], batch.tick)


def _most_trials(data: Recording) -> int:
    """Of any one sequence."""
    bounds = [(span.start, span.stop) for span in data.sequences.values()]
    return int(np.diff(np.searchsorted(data.starts, bounds)).max())


def _check_whole_choices(scenario: Scenario, due: Array) -> None:
    for tick in np.flatnonzero(due.any(axis=1) & ~due.all(axis=1)):
        entry = scenario.entry["data"]["ticks"].items()[tick]
        absent = scenario.over_time.controls[due[tick].argmin()]
        raise entry.error(
            f"it lacks {getattr(absent, 'name', absent)}. A choice sets every control, so give all "
            "or none. Choices that are made one after another can share one control."
        )


def read_ticks(scenario: Scenario, data: Data, by: By, order: str | None) -> Recording:
    """Data as an agent lives through it, in which every action leads to a further tick."""
    model = scenario.over_time
    timing = model.timing
    recording = read_recording(
        scenario, data, by, order, timing.ticks if timing.trials > 1 else None
    )
    # A trial's last tick has no action, so a choice on its last row is followed by one more.
    if recording.due is not None:
        _check_whole_choices(scenario, recording.due)
        recording = recording.inserted(recording.ends + 1) if recording.due[-1].any() else recording
    elif len(recording.starts) > len(recording.sequences) or timing.episodic:
        acted = ~is_missing(recording.actions[recording.ends]).all(axis=1)
        recording = recording.inserted(recording.ends[acted] + 1)
    return with_endings(model, recording) if isinstance(model, Model) else recording


def _timing(scenario: Scenario, data: Recording, filters: bool) -> tuple[int, int]:
    """The ticks of a trial and the number of trials that the agent is told of."""
    timing, lengths, trials = (
        scenario.over_time.timing,
        data.ends - data.starts + 1,
        _most_trials(data),
    )
    if data.due is not None and not filters:  # each row is a trial, whatever [run] says
        return int(lengths.max()), max(trials, 2)
    if filters or not timing.episodic:  # no plan may meet the end, and the last tick may act
        return int(lengths.max()) + (_LONGEST_HORIZON if trials > 1 else 1), trials
    for trial in np.flatnonzero(lengths > timing.ticks)[:1]:
        raise DataError(
            f"{data.place(data.starts[trial])}: this trial has {lengths[trial]} ticks, and the "
            f"spec's have {timing.ticks}. Check --order and the trial column, or raise run.ticks."
        )
    return timing.ticks, max(trials, 2)


def _reads_states(metric: Configured[Metric]) -> bool:
    options = attrs.astuple(metric.options, recurse=False)
    named = (v for each in options if isinstance(each, Expression) for v, _ in each.named.values())
    return any(variable.role == "factor" for variable in named)


class Replay:
    """A scenario's agent on recorded data, and so timed by the data and not by [run].

    `changes` overlay the spec. With `watched` the reference and the metrics that need no true
    states come too. With `filters` nothing is learned, and with `predicts` a state that ends the
    trial stays as it is.
    """

    def __init__(
        self,
        scenario: Scenario,
        data: Recording,
        changes: Mapping[str, Any] | None = None,
        *,
        watched: bool = False,
        filters: bool = False,
        predicts: bool = False,
    ) -> None:
        model, source = scenario.over_time, scenario.entry.source
        ticks, trials = _timing(scenario, data, filters)
        run: dict[str, Any] = {"ticks": ticks, "seed": scenario.settings.seed}
        if isinstance(model, Model):
            run |= {"trials": trials, "discount": model.timing.discount}
        dropped = ["environment", "metrics", *["reference"] * (not watched)]
        document = {k: v for k, v in scenario.document.items() if k not in dropped}
        if watched:
            run["record"] = list(scenario.settings.record)
            document["metrics"] = {
                name: entry
                for name, entry in scenario.document.get("metrics", {}).items()
                if not any(map(_reads_states, scenario.metrics[name].values()))
            }
        document = overlay(document | {"run": run}, dict(changes or {}), source)
        own = read_scenario("", document, source, scenario.registry, model)
        self.scenario = own = own.weighing(data.weights)
        own.settings = attrs.evolve(own.settings, trials=trials)  # a Gaussian spec has none
        if filters and isinstance(own.model, Model):
            own.model = attrs.evolve(stopped(own.model) if predicts else own.model, learned=())

    def simulator(self, data: Recording) -> Simulator:
        """For these of the sequences."""
        recorded = Recorded(self.scenario.over_time, data, self.scenario.settings.trials)
        missed = np.asarray(is_missing(data.actions).any(axis=1))
        missed[data.ends] = False
        scenario = self.scenario
        if missed.any() and isinstance(model := scenario.model, Model):
            outcomes = data.is_read(model, np.flatnonzero(missed) + 1) & model.needs_action
            scenario = scenario.built(Scenario.for_any_belief, bool(outcomes.any()))
        simulator = Simulator(scenario, recorded, recorded.ticks)
        agents = simulator.agents.values()
        if missed.any() and not all(agent.plugin.allows_missed_responses() for agent in agents):
            raise DataError(
                f"{data.place(int(missed.argmax()))}: a response is missing, and this agent's "
                "inference does not take the action -1 as every action alike."
            )
        return simulator

    def run(
        self,
        simulator: Simulator,
        owners: Array,
        record: Collection[str],
        jobs: int | None = None,
    ) -> Gathered:
        """A run for each of `owners`, which are sequences' positions. It keeps `record`."""
        recorded = simulator.environment
        assert isinstance(recorded, Recorded)
        recorded.owners = owners
        try:
            return simulator.run(np.arange(len(owners)), record, jobs)
        except ImpossibleReadingError as error:
            data = recorded.data
            start = list(data.sequences.values())[owners[error.run]].start
            raise ImpossibleError(f"{data.place(start + error.tick)}: {error.cause}") from None
