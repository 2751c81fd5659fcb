"""Recorded data as an environment, so that an agent lives through it in the usual loop."""

import copy
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from aifsim.compute.replay import Array, read_at
from aifsim.errors import DataError, ImpossibleError
from aifsim.interfaces import Batch, Environment, Outcome
from aifsim.running.actors import ImpossibleReadingError
from aifsim.running.simulation import ACTORS, Simulation
from aifsim.sequences.discrete import check_size
from aifsim.sequences.recording import Recording, blank
from aifsim.spec.overlays import overlay
from aifsim.spec.scenario import Scenario, read_scenario

_LONGEST_HORIZON = 500


class Recorded(Environment):
    """Run r is the sequence `owners[r]`. A shorter sequence is padded with blanks."""

    replayable = True

    def __init__(self, model: Any, data: Recording) -> None:
        super().__init__(model, None)
        spans = list(data.sequences.values())
        self.ticks = max(span.stop - span.start for span in spans)
        self.can_end = len(data.starts) > len(spans)
        self.owners = np.arange(len(spans))
        check_size(self.ticks * len(spans), 1 + data.readings.shape[1] + data.actions.shape[1])

        def side_by_side(series: Array, padding: Array) -> Array:
            lanes = np.repeat(padding.T[:, :, None], len(spans), axis=2)
            for lane, span in enumerate(spans):
                lanes[:, : span.stop - span.start, lane] = series[span].T
            return lanes

        self.readings, self.actions = (
            side_by_side(a, blank(a, self.ticks)) for a in (data.readings, data.actions)
        )
        if self.actions.dtype.kind == "f":
            self.actions = np.nan_to_num(self.actions)  # only those that lead nowhere are missing
        self._ends = side_by_side(data.flags(data.ends), np.zeros((self.ticks, 1), np.int32))

    def start(self, batch: Batch) -> None:
        owners = self.owners[batch.runs]
        batch.memory["series"] = [
            a.take(owners, axis=2) for a in (self.readings, self._ends, self.actions)
        ]

    def observe(self, batch: Batch) -> Outcome:
        readings, ends, _ = batch.memory["series"]
        return Outcome(
            read_at(readings, batch.tick), None, read_at(ends, batch.tick) if self.can_end else None
        )

    def step(self, actions: Array, batch: Batch) -> Array:
        return read_at(batch.memory["series"][2], batch.tick)


class Replaying:
    """A scenario's agent, timed by the data and not by [run]. `free` is as in `read_scenario`."""

    def __init__(
        self,
        scenario: Scenario,
        data: Recording,
        changes: Mapping[str, Any],
        only_filters: bool,
        free: Mapping[str, Array] | None = None,
    ) -> None:
        self.data, timing = data, scenario.model.timing
        lengths = data.ends - data.starts + 1
        trials = max(
            int(np.count_nonzero((data.starts >= s.start) & (data.starts < s.stop)))
            for s in data.sequences.values()
        )
        run = {"ticks": int(lengths.max()) + _LONGEST_HORIZON * (trials > 1)}
        if timing.trials > 1 and not only_filters:  # the agent knows when a trial ends
            run["ticks"], trials = timing.ticks, max(trials, 2)
            for trial in np.flatnonzero(lengths > timing.ticks)[:1]:
                raise DataError(
                    f"{data.place(data.starts[trial])}: this trial has {lengths[trial]} ticks, "
                    f"and the spec's have {timing.ticks}. Check --order and the trial column, or "
                    "raise run.ticks."
                )
        if scenario.model.kind == "dynamic":
            run |= {"trials": trials, "discount": timing.discount}
        kept = {
            k: v
            for k, v in scenario.document.items()
            if k not in ("environment", "reference", "metrics", "run")
        }
        self._document = overlay(
            kept | {"run": run | {"seed": scenario.settings.seed}}, dict(changes)
        )
        self._source, self._registry = scenario.entry.source, scenario.registry
        self.scenario = self._read(free)
        self.environment = Recorded(self.scenario.model, data)
        self.actor = ACTORS[scenario.model.kind](
            self.scenario, self.scenario.roles["agent"], only_filters
        )

    def _read(self, free: Mapping[str, Array] | None) -> Scenario:
        return read_scenario("", self._document, self._source, self._registry, free, recorded=True)

    def run(
        self,
        owners: Array,
        record: Collection[str],
        free: Mapping[str, Array] | None = None,
        jobs: int | None = None,
    ) -> dict[str, Array]:
        """(row, tick, lane) histories. New values of `free` rebuild nothing."""
        scenario = self.scenario
        if free:
            scenario = copy.copy(scenario)
            scenario.numbers = self._read(free).numbers
        self.environment.owners = owners
        simulation = Simulation(
            scenario, self.environment, {"agent": self.actor}, self.environment.ticks
        )
        try:
            return simulation.run(np.arange(len(owners)), record, jobs).histories
        except ImpossibleReadingError as error:
            start = list(self.data.sequences.values())[owners[error.run]].start
            raise ImpossibleError(f"{self.data.place(start + error.tick)}: {error.cause}") from None
