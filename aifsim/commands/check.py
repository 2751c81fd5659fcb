"""`aifsim.check`"""

import contextlib
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import attrs
import numpy as np

from aifsim.circuits.tape import cores, kernel
from aifsim.deadline import within
from aifsim.errors import DataError, LimitError
from aifsim.model.dynamic import Model
from aifsim.model.gaussian import LinearModel
from aifsim.model.kinds import AnyModel
from aifsim.model.network import Network
from aifsim.parallel.threads import StoppedError
from aifsim.simulation.agents import BuiltAgent
from aifsim.simulation.history import History
from aifsim.simulation.simulator import Simulator
from aifsim.simulation.sizing import METRICS_BYTES
from aifsim.solving.rehearsal import rehearsal
from aifsim.spec.kinds import KINDS
from aifsim.spec.loading import Spec, SpecLike, load
from aifsim.spec.scenario import Scenario

SECONDS = 2.0
_PATIENCE = 1.75  # so that a busy machine comes to the same verdict later, but within 5 s
_BRIEF_SECONDS = 0.05  # so little is spent even when a scenario's share of the time is over
_WIDER, _MOST_TICKS = 16, 2000  # each batch that is tried against the last; the ticks of one
_PROCESS_BYTES = 200 * 10**6  # Python and the libraries
# A replayed tick always takes the same time. A search grows as beliefs spread.
_REPLAYED_SECONDS, _STEPPED_SECONDS = 0.05, 1.0
_RECORDING_SECONDS = 1e-9  # for each byte of a trace: storing it, and the metrics over it


def _sizes(model: AnyModel) -> dict[str, Any]:
    if isinstance(model, LinearModel):
        axes = {"controls": model.controls, "factors": model.states, "modalities": model.readings}
        return {name: dict.fromkeys(names, 1) for name, names in axes.items()}
    if isinstance(model, Network):
        sizes = {name: variable.size for name, variable in model.variables.items()}
        return {
            "controls": {name: sizes[name] for name in model.controls},
            "variables": {name: sizes[name] for name in model.tables},
            "junction_tree_cells": model.cost,
        }
    groups = {"controls": model.controls, "factors": model.factors, "modalities": model.modalities}
    by_group = {name: {v.name: v.size for v in group} for name, group in groups.items()}
    return by_group | {"joint_states": model.joint_states}


class _Pace(NamedTuple):
    """What a batch of so many `lanes` was seen to take."""

    lanes: int
    first: float  # seconds for its first tick
    later: float  # and for each later one
    working_bytes: int
    ticks: int

    def widened(self, lanes: int, fewer: "_Pace | None") -> "_Pace":
        """For more `lanes`, along the line from a batch of `fewer`, or else in proportion."""
        each = self.later / self.lanes
        if fewer:
            slope = (self.later - fewer.later) / (self.lanes - fewer.lanes)
            each = min(each, max(slope, 0.0))
        more = each * (lanes - self.lanes)
        working = self.working_bytes * lanes // self.lanes
        return _Pace(lanes, self.first + more, self.later + more, working, self.ticks)


def _measured(simulation: Simulator, lanes: int, seconds: float, most: int) -> _Pace:
    """Runs a batch for about `seconds` after its first tick, and for at `most` so many ticks."""
    scenario, environment = simulation.scenario, simulation.environment
    default = KINDS[scenario.model.kind].defaults["environment"]
    if scenario.environment.plugin.name != default:  # checking must not act on the outside world
        environment = scenario.choose(
            "environment", attrs.evolve(scenario.entry, value=None), default
        ).build(scenario.world)
    start, marks = time.perf_counter(), list[float]()
    ticks = min(simulation.ticks, most)
    scheduler = Simulator(scenario, environment).scheduler(np.arange(lanes), History(ticks))
    enough = min(seconds, _REPLAYED_SECONDS if simulation.sizing.replayed else _STEPPED_SECONDS)

    def between(ticks: int) -> None:
        marks.append(time.perf_counter())
        if marks[-1] - marks[0] > enough or marks[0] - start > max(seconds, _BRIEF_SECONDS):
            raise StoppedError

    with contextlib.suppress(StoppedError), rehearsal():
        scheduler.run(ticks, between)
    done = int(scheduler.timeline.tick[0, 0])
    first, later = marks[0] - start, done - 1
    working = scheduler.tape.nbytes or lanes * simulation.sizing.working_bytes()
    pace = (marks[-1] - marks[0]) / later if later else first
    ticks = done if scheduler.timeline.finished else simulation.ticks
    return _Pace(lanes, first, pace, working, ticks)


class _Estimate:
    """A scenario's figures, which get better for as long as `measure` may run."""

    def __init__(self, simulation: Simulator, building: float) -> None:
        self._simulation, self._building = simulation, building
        self._runs = runs = simulation.scenario.settings.runs
        lanes, self._threads = simulation.sizing.plan(runs, None)
        self._lanes, self._batches = min(lanes, runs), -(-runs // lanes)
        self.pace: _Pace | None = None

    def measure(self, seconds: float) -> None:
        """Tries ever wider batches, up to a real one if that fits in about `seconds`."""
        simulation, end, lanes, fewer = self._simulation, time.perf_counter() + seconds, 1, None
        while True:
            is_real, left = lanes == self._lanes, max(end - time.perf_counter(), 0.0)
            pace = _measured(simulation, lanes, left / 2, _MOST_TICKS if is_real else 2)
            self.pace = pace.widened(self._lanes, fewer)
            if not fewer and not is_real:  # later batches find their programs compiled
                self._building += max(pace.first - pace.later, 0.0)
            lanes = min(lanes * _WIDER, self._lanes)
            needed = pace.widened(lanes, fewer).later if fewer else pace.later
            if is_real or 2 * needed > max(end - time.perf_counter(), _BRIEF_SECONDS):
                return
            fewer = pace

    def figures(self) -> dict[str, Any]:
        """With no pace, the time is only that of building."""
        simulation, lanes, batches = self._simulation, self._lanes, self._batches
        unknown = _Pace(lanes, 0, 0, lanes * simulation.sizing.working_bytes(), simulation.ticks)
        _, first, pace, working, ticks = self.pace or unknown
        settings, agent = simulation.scenario.settings, simulation.agents["agent"]
        sizing = simulation.sizing.at(ticks)
        batch = pace * (ticks - 1) + lanes * sizing.trace_bytes() * _RECORDING_SECONDS
        repeated = min(first, pace + 0.002)  # the first batch also compiles programs
        rounds = -(-batches // min(self._threads, cores()))
        traces = lanes * sizing.trace_bytes() * (1 + (batches > 1))
        solving = max(each.facts().get("solving_seconds", 0) for each in simulation.agents.values())
        return {
            **agent.names,
            **agent.facts(),
            "runs": self._runs,
            "ticks": simulation.ticks,
            "seconds": self._building + solving + first + rounds * (repeated + batch),
            "recorded_bytes": self._runs * (sizing.trace_bytes(settings.record) + METRICS_BYTES),
            "working_bytes": self._threads * (working + traces),
        }


def check(
    spec: SpecLike, scenario: str | list[str] | None = None, *, seconds: float = SECONDS
) -> dict[str, Any]:
    """Validates `spec`, and returns a dict of its sizes and of what running it would take.

    `scenario` is one name or several; by default, all. The dict has the model's `kind` and its
    variables' sizes. For a model over time it also has `estimated_seconds`, `estimated_bytes`,
    `policies`, and such figures for each of `scenarios`. The time comes from running each scenario
    for a moment, in the spec's own model of the world. If that lacks a modality's table, there are
    no such figures, and `without_tables` names it.

    It works for about `seconds` at most. `unbuilt` then lists the scenarios that it had no time to
    build, which may still be refused, and `untimed` those that it could not run for a tick. The
    estimates leave that work out. If it cannot even read the spec, it raises `aifsim.LimitError`.
    """
    return check_loaded(lambda: load(spec), scenario, seconds)


def check_loaded(
    read: Callable[[], Spec], scenario: str | list[str] | None, seconds: float
) -> dict[str, Any]:
    """As `check`, with the time that `read` takes counted in."""
    if not seconds > 0:
        raise DataError(f"seconds must be more than 0, not {seconds}.")
    facts, estimates, unbuilt = dict[str, Any](), dict[str, _Estimate](), list[str]()

    def build() -> None:
        spec = read()
        chosen: list[Scenario] = spec.select(scenario)
        sizes = _sizes(chosen[0].model if scenario else spec.model)
        unbuilt.extend(each.name for each in chosen if not isinstance(spec.model, Network))
        facts.update(kind=spec.kind, **sizes)
        for each in chosen if unbuilt else ():
            start = time.perf_counter()
            if isinstance(each.world, Model) and each.world.untabled:
                for role in each.roles:
                    each.built(BuiltAgent, role)
                facts["without_tables"] = list(each.world.untabled)
            else:
                simulation = Simulator(each)
                simulation.sizing.check_memory(each.settings.runs * len(chosen))
                estimates[each.name] = _Estimate(simulation, time.perf_counter() - start)
            unbuilt.remove(each.name)

    used, began = time.process_time(), time.perf_counter()
    within(seconds, build, _PATIENCE)
    if not facts:
        raise LimitError(
            f"reading this spec takes over {seconds:g} s, so it has not been checked. Allow more "
            "time with --seconds."
        )
    facts |= {"unbuilt": list(unbuilt)} if unbuilt else {}
    if not (built := dict(estimates)):
        return facts
    spent = max(time.process_time() - used, (time.perf_counter() - began) / _PATIENCE)
    left = max(seconds - spent, seconds / 10)
    kernel()  # whose one compilation is not counted
    end = time.perf_counter() + left

    def measure() -> None:
        for done, estimate in enumerate(built.values()):
            estimate.measure(0.8 * (end - time.perf_counter()) / (len(built) - done))

    within(left, measure)
    if untimed := [name for name, estimate in built.items() if not estimate.pace]:
        facts["untimed"] = untimed
    scenarios = {name: estimate.figures() for name, estimate in built.items()}
    rows = scenarios.values()
    return facts | {
        "policies": max(row.get("policies", 0) for row in rows),
        "estimated_seconds": sum(row["seconds"] for row in rows),
        "estimated_bytes": _PROCESS_BYTES
        + sum(row["recorded_bytes"] for row in rows)
        + max(row["working_bytes"] for row in rows),
        "scenarios": scenarios,
    }
