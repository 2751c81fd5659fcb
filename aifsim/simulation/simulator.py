"""Runs a scenario: builds its plugins, splits its runs into batches and gathers the results."""

from __future__ import annotations

import copy
import threading
from collections.abc import Callable, Collection
from typing import Any

import attrs
import numpy as np

from aifsim.circuits.tape import Array, UntapedError
from aifsim.model.dynamic import Model
from aifsim.parallel.threads import check_wanted, on_threads
from aifsim.roles.interfaces import Environment
from aifsim.simulation.agents import BuiltAgent
from aifsim.simulation.gathering import Gathered, is_kept, merge, padding
from aifsim.simulation.history import History, Storage
from aifsim.simulation.measuring import Measuring
from aifsim.simulation.scheduler import Scheduler
from aifsim.simulation.sizing import Sizing
from aifsim.simulation.timeline import Timeline
from aifsim.simulation.trace import Trace
from aifsim.spec.dynamic import require_tables
from aifsim.spec.scenario import Scenario

_LIKELY_TICKS, _LIKELY_TRIAL_TICKS = 128, 4  # allowed for at first, where trials end early


class _TooWideError(Exception):
    """A batch's runs have gone on for so long that they must be run in smaller batches."""


def _environment(scenario: Scenario) -> Environment:
    if isinstance(scenario.world, Model) and scenario.environment.plugin.name == "model":
        require_tables(scenario.world, scenario.entry, "a simulation")
    return scenario.environment.build(scenario.world)


class Simulator:
    """Runs a scenario in its own world, or for `ticks` in another `environment`."""

    def __init__(
        self, scenario: Scenario, environment: Environment | None = None, ticks: int | None = None
    ) -> None:
        self.scenario, self.model, settings = scenario, scenario.over_time, scenario.settings
        self.agents = {role: scenario.built(BuiltAgent, role) for role in scenario.roles}
        if environment is None and self.model.controls and not self.agents["agent"].choose:
            raise scenario.entry["agent"].error("it makes no decisions, so it cannot be run.")
        self.environment = environment or scenario.built(_environment)
        self.measure = Measuring(scenario)
        self.ticks = room = ticks or settings.ticks * settings.trials
        if not ticks and (self.environment.can_end or scenario.until):
            room = min(room, max(_LIKELY_TICKS, _LIKELY_TRIAL_TICKS * settings.trials))
        self.sizing = Sizing(scenario, self.environment, self.agents, room)
        self._traces = threading.local()  # what each thread's next points write over

    def with_numbers(self, numbers: Array | None, seed: int | None = None) -> Simulator:
        """The same plugins and circuits, with other (row, lane) `numbers` or another seed.

        Run r has lane r, and a lone lane serves every run. None means the spec's own numbers.
        """
        other = copy.copy(self)
        other.scenario = scenario = copy.copy(self.scenario)
        scenario.numbers = scenario.numbers.with_lanes(numbers)
        if seed is not None:
            scenario.settings = attrs.evolve(scenario.settings, seed=seed)
        return other

    def scheduler(
        self, runs: Array, history: History | None = None, numbers: Array | None = None
    ) -> Scheduler:
        timeline = Timeline(self.scenario, self.environment, runs, numbers=numbers)
        return Scheduler(timeline, self.environment, self.agents, history)

    def run(
        self,
        runs: Array,
        record: Collection[str],
        jobs: int | None = None,
        progress: Callable[[float], None] = lambda share: None,
    ) -> Gathered:
        gathered = self._gather(runs, None, record, jobs, progress)
        self.measure.drop_empty(gathered.metrics)
        return gathered

    def measure_points(self, numbers: Array, jobs: int | None) -> list[dict[str, Array]]:
        """Every run's metrics under each lane of `numbers`. The points share batches."""
        count, points = self.scenario.settings.runs, numbers.shape[1]
        runs = np.tile(np.arange(count), points)
        metrics = self._gather(runs, numbers, (), jobs, lambda share: None).metrics
        found = [
            {name: values[start : start + count] for name, values in metrics.items()}
            for start in range(0, len(runs), count)
        ]
        if any(np.isnan(values).any() for values in metrics.values()):
            for point in found:
                self.measure.drop_empty(point)
        return found

    def _gather(
        self,
        runs: Array,
        numbers: Array | None,
        record: Collection[str],
        jobs: int | None,
        progress: Callable[[float], None],
    ) -> Gathered:
        """The lanes of any `numbers` each serve an equal stretch of `runs`."""
        lanes, threads = self.sizing.plan(len(runs), jobs)
        gathered, lock, done = Gathered(), threading.Lock(), 0
        traces = self._traces if numbers is not None else threading.local()

        def work(start: int, width: int = lanes, partial: bool = True) -> None:
            nonlocal done
            batch, own = runs[start : start + width], 0

            def between(ticks: int) -> None:
                nonlocal done, own
                check_wanted()
                with lock:
                    done, own = done + ticks * len(batch), own + ticks * len(batch)
                    progress(done / (self.ticks * len(runs)))

            def in_results(name: str, shape: tuple[int, ...], dtype: Any) -> Array:
                with lock:
                    whole = gathered.histories.get(name)
                    if whole is None:
                        whole = gathered.histories[name] = np.zeros((*shape[:2], len(runs)), dtype)
                return whole[..., start : start + len(batch)]

            between(0)
            places = np.arange(start, start + len(batch))
            given = None if numbers is None else numbers[:, places * numbers.shape[1] // len(runs)]
            try:
                spare = vars(traces)
                part = self._batch(batch, given, record, between, spare, in_results, partial)
            except (_TooWideError, UntapedError) as error:
                parts = 4 if isinstance(error, _TooWideError) else 1
                with lock:
                    done -= own
            else:
                if part.ticks > self.sizing.ticks:
                    self.sizing.at(part.ticks).check_memory(len(runs))
                with lock:
                    merge(gathered, part, slice(start, start + len(batch)), len(runs))
                return
            spare.clear()
            width = -(-len(batch) // parts)
            for first in range(0, len(batch), width):
                work(start + first, min(width, len(batch) - first), partial=False)

        list(on_threads(work, range(0, len(runs), lanes), threads))
        return gathered

    def _batch(
        self,
        runs: Array,
        numbers: Array | None,
        record: Collection[str],
        between: Callable[[int], None],
        spare: dict[str, Array],
        in_results: Storage,
        partial: bool,
    ) -> Gathered:
        # Where all batches give arrays of one shape, they record straight into the results.
        is_regular = isinstance(self.model, Model) and not (
            self.environment.can_end or self.scenario.until
        )

        def storage(name: str, shape: tuple[int, ...], dtype: Any) -> Array | None:
            if not (self.measure.metrics or name == "trial" or is_kept(name, record)):
                return None
            if is_regular and shape[1:] == (self.ticks, len(runs)) and is_kept(name, record):
                return in_results(name, shape, dtype)
            if shape[1] > self.sizing.ticks:
                if (grown := self.sizing.at(shape[1])).is_too_wide(len(runs)):
                    raise _TooWideError
                grown.check_memory(len(runs))
            # Fresh memory is slow, so a thread's next batch writes over this one's traces.
            # Only a tape is sure to write every tick.
            fits = name in spare and spare[name].shape == shape and shape[2] > 1
            if not (fits and self.sizing.replayed):
                spare[name] = np.zeros(shape, dtype)
            return spare[name]

        history = History(self.sizing.ticks, storage)
        scheduler = self.scheduler(runs, history, numbers)
        ticks, agent = scheduler.run(self.ticks, between, partial), scheduler.agents["agent"]
        for role, built in self.agents.items():
            if built.plugin.episodic:
                prefix = "diagnostics/" if role == "agent" else f"{role}/diagnostics/"
                notes = {
                    name.removeprefix(prefix): array[:, :ticks]
                    for name, array in history.arrays.items()
                    if name.startswith(prefix)
                }
                built.plugin.revise(notes, history.arrays["trial"][0, :ticks])
        if scheduler.timeline.ends_early:
            over = history.arrays["trial"][0, :ticks] >= self.scenario.settings.trials
            ticks = int((~over).sum(axis=0).max())
            for name in history.arrays.keys() - history.shared:
                array = history.arrays[name]
                np.copyto(array[:, :ticks], padding(array), where=over[:ticks])
        arrays = {name: array[:, :ticks] for name, array in history.arrays.items()}
        seconds = {role: each.stopwatch.seconds for role, each in scheduler.agents.items()}
        world, numbers = self.scenario.timed_world, scheduler.world.numbers
        trace = Trace(self.model, world, arrays, numbers, seconds, frozenset(scheduler.world.notes))
        kept = {name: array for name, array in arrays.items() if is_kept(name, record)}
        state = agent.built.plugin.finish(agent.state, agent.batch.applied, agent.batch)
        learned = {"learned": state["counts"]} if agent.built.plugin.learns_tables else {}
        return Gathered(kept, history.shared, learned, self.measure(trace), ticks)
