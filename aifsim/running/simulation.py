"""Runs a scenario: builds its plugins, splits its runs into batches and gathers the results."""

from __future__ import annotations

import concurrent.futures
import threading
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from aifsim import limits
from aifsim.compute.replay import Array, cores
from aifsim.errors import DataError, LimitError
from aifsim.interfaces import Environment, Metric, Plugin
from aifsim.kernels import codes
from aifsim.running.actors import Actor
from aifsim.running.discrete import DiscreteActor
from aifsim.running.gathering import Gathered, is_kept, merge
from aifsim.running.gaussian import GaussianActor
from aifsim.running.scheduler import Scheduler, StoppedError
from aifsim.running.trace import Trace
from aifsim.spec.scenario import Scenario
from aifsim.wording import memory

ACTORS: dict[str, type[Actor]] = {"dynamic": DiscreteActor, "gaussian": GaussianActor}
_BATCH_BYTES = 96 * 2**20
_REPLAYED_LANES = 256  # more would push a tick's arrays out of the cache
_STEPPED_LANES = 8192  # Python's cost for a tick is shared by these


def build_actor(scenario: Scenario, role: str = "agent") -> Actor:
    if scenario.model.kind not in ACTORS:
        raise scenario.entry.error(
            "a network has no time, so it cannot be run. Use `aifsim query`."
        )
    if role not in scenario.built:
        scenario.built[role] = ACTORS[scenario.model.kind](scenario, scenario.roles[role])
    actor: Actor = scenario.built[role]
    return actor


class Simulation:
    """With `environment`, `actors` and `ticks`, it replays recorded data through the same loop."""

    def __init__(
        self,
        scenario: Scenario,
        environment: Environment | None = None,
        actors: Mapping[str, Actor] | None = None,
        ticks: int | None = None,
    ) -> None:
        self.scenario, settings = scenario, scenario.settings
        self.actors = actors or {
            role: build_actor(scenario, role) for role in scenario.roles or ["agent"]
        }
        if environment is None and "environment" not in scenario.built:
            scenario.built["environment"] = scenario.environment.build(scenario.world)
        self.environment: Environment = environment or scenario.built["environment"]
        self.metrics: dict[str, dict[str, Metric]] = {
            name: {key: choice.build(scenario.model) for key, choice in family.items()}
            for name, family in ({} if environment else scenario.metrics).items()
        }
        self.ticks = ticks or settings.ticks * settings.trials
        self.plugins: list[Plugin] = [
            self.environment,
            *(p for a in self.actors.values() for p in a.plugins),
        ]
        self.replayed = all(part.can_replay() for part in (self.environment, *self.actors.values()))

    def trace_bytes(self, record: Collection[str] | None = None) -> int:
        """About what one run records: everything, or what `record` keeps."""
        world, agent = self.scenario.world, self.actors["agent"]
        notes = {
            role: sum(p.noted_rows for p in actor.plugins) for role, actor in self.actors.items()
        }
        if "policies" in self.scenario.settings.record and agent.planner:
            notes["agent"] += 3 * agent.planner.facts().get("policies", 0)
        actions = len(world.controls) / 2
        decisions = sum(getattr(c, "size", 1) for c in world.controls)
        rows = {
            "states": len(world.factors) / 2,
            "observations": len(world.modalities) / 2,
            "actions": actions,
            "decisions": decisions,
            "beliefs": max(0, agent.recorded_rows - decisions - actions),
            "diagnostics": notes["agent"],
            "reference": sum(
                a.recorded_rows + notes[r] for r, a in self.actors.items() if a is not agent
            ),
        }
        if record is not None:
            record = {
                *record,
                *(
                    g
                    for extra, g in (("counts", "beliefs"), ("policies", "diagnostics"))
                    if extra in record
                ),
            }
        return int(
            8
            * self.ticks
            * sum(n for group, n in rows.items() if record is None or group in record)
        )

    def lane_bytes(self) -> int:
        working = sum(plugin.footprint for plugin in self.plugins) + 64 * self.scenario.numbers.size
        return self.trace_bytes() + working + 1

    def check_memory(self, runs: int, scenarios: int = 1) -> None:
        kept = (
            scenarios
            * runs
            * (self.trace_bytes(self.scenario.settings.record) + 8 * len(self.metrics))
        )
        if max(kept, self.trace_bytes()) > limits.RECORDED_BYTES:
            mend = 'Use fewer runs or ticks, or keep less, as with run.record = ["metrics"].'
            raise self.scenario.entry["run"].error(
                f"the results would take about {memory(max(kept, self.trace_bytes()))}, past the "
                f"limit of {memory(limits.RECORDED_BYTES)}. "
                + (mend if self.trace_bytes() <= limits.RECORDED_BYTES else "Use fewer ticks."),
                LimitError,
            )

    def plan(self, runs: int, jobs: int | None) -> tuple[int, int]:
        """The lanes of a batch, and the threads, which help only with Python out of the loop."""
        if jobs is not None and jobs < 1:
            raise DataError(f"jobs must be 1 or more, not {jobs}.")
        jobs = jobs or (cores() if self.replayed else 1)
        most = min(
            _REPLAYED_LANES if self.replayed else _STEPPED_LANES, _BATCH_BYTES // self.lane_bytes()
        )
        if self.replayed and self.ticks < 50:  # short runs: share the cost of the first tick
            most = min(
                _STEPPED_LANES,
                _BATCH_BYTES // self.lane_bytes(),
                _REPLAYED_LANES * 50 // self.ticks,
            )
        lanes = max(1, min(most, -(-runs // jobs)))
        if lanes > codes.WIDE:
            lanes = min(-(-lanes // codes.WIDE), most // codes.WIDE) * codes.WIDE
        lanes = self.scenario.settings.batch or lanes
        return lanes, min(jobs, -(-runs // lanes))

    def scheduler(self, runs: Array, ticks: int | None = None) -> Scheduler:
        return Scheduler(self.scenario, self.environment, self.actors, runs, ticks or self.ticks)

    def run(
        self,
        runs: Array,
        record: Collection[str],
        jobs: int | None = None,
        progress: Callable[[float], None] = lambda share: None,
    ) -> Gathered:
        lanes, threads = self.plan(len(runs), jobs)
        gathered = Gathered()
        lock = threading.Lock()
        stop = threading.Event()
        done = 0

        spares: dict[int, dict[str, Array]] = {}

        def work(start: int) -> None:
            batch = runs[start : start + lanes]

            def between(ticks: int) -> None:
                nonlocal done
                if stop.is_set():
                    raise StoppedError
                with lock:
                    done += ticks * len(batch)
                    progress(done / (self.ticks * len(runs)))

            between(0)
            part = self._batch(batch, record, between, spares.setdefault(threading.get_ident(), {}))
            with lock:
                merge(gathered, part, slice(start, start + lanes), len(runs))

        starts = range(0, len(runs), lanes)
        if threads == 1:
            for start in starts:
                work(start)
            return gathered
        with concurrent.futures.ThreadPoolExecutor(threads) as pool:
            try:
                for _ in pool.map(work, starts):
                    pass
            finally:
                stop.set()
        return gathered

    def _batch(
        self,
        runs: Array,
        record: Collection[str],
        between: Callable[[int], None],
        spare: dict[str, Array],
    ) -> Gathered:
        def storage(name: str, shape: tuple[int, ...], dtype: Any) -> Array | None:
            if not (self.metrics or name == "trial" or is_kept(name, record)):
                return None
            # Fresh memory is slow, so a thread's next batch writes over this one's traces.
            if name not in spare or spare[name].shape != shape or shape[2] == 1:
                spare[name] = np.zeros(shape, dtype)
            return spare[name]

        scheduler = Scheduler(
            self.scenario, self.environment, self.actors, runs, self.ticks, storage
        )
        ticks, history = scheduler.run(between), scheduler.history
        if scheduler.timeline.ends_early:
            over = history["trial"][0] >= self.scenario.settings.trials
            over[ticks:] = True
            ticks = int((~over).sum(axis=0).max())
            for array in history.values():
                np.copyto(array, -1 if array.dtype == np.int32 else 0, where=over)
        arrays = {name: array[:, :ticks] for name, array in history.items()}
        seconds = {role: mind.stopwatch.seconds for role, mind in scheduler.minds.items()}
        trace = Trace(
            self.scenario.model, self.scenario.world, arrays, scheduler.world.numbers, seconds
        )
        kept = {name: array for name, array in history.items() if is_kept(name, record)}
        return Gathered(
            kept, scheduler.shared, scheduler.minds["agent"].summary(), self._measure(trace), ticks
        )

    def _measure(self, trace: Trace) -> dict[str, Array]:
        results: dict[str, Array] = {}
        for name, family in self.metrics.items():
            found: dict[str, dict[str, Array]] = {}
            for member, metric in family.items():
                measured = metric.measure(trace)
                for key, values in (
                    measured.items() if isinstance(measured, Mapping) else [("", measured)]
                ):
                    found.setdefault(key, {})[member] = np.asarray(values, np.float64)
            for key, by_member in found.items():
                if "" not in by_member:
                    by_member = {
                        "": np.cumsum(list(by_member.values()), axis=0)[-1] / len(by_member)
                    } | by_member
                results |= {
                    ".".join(filter(None, (name, member, key))): v
                    for member, v in by_member.items()
                }
        return results
