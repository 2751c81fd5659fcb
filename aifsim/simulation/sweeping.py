"""Groups a sweep's points, so that those which differ only in their numbers share one build."""

import functools
import itertools
import threading
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any

import attrs

from aifsim import limits
from aifsim.circuits.tape import Array
from aifsim.errors import LimitError
from aifsim.parallel.portable import PortableSpec
from aifsim.simulation.building import SEED, Build, with_values
from aifsim.simulation.simulator import Simulator
from aifsim.simulation.sizing import METRICS_BYTES
from aifsim.spec.entries import describe
from aifsim.spec.loading import Spec
from aifsim.wording import memory

_FEWEST_POINTS = 3  # that repay the tracing of a spec
_OPERATIONS = 100  # traced for each point, which take less time than its own build


@attrs.define(eq=False)
class Group:
    """Points that differ only in the dotted `keys`, and the builds that they share."""

    names: tuple[str, ...]  # of the scenarios
    keys: tuple[str, ...]
    digest: str | None = None  # under which a cluster's worker may keep it between jobs
    idle: list[Build] = attrs.Factory(list)  # those that a job may use now
    left: int = 0  # the jobs still to run on this machine, after which the builds are let go
    _lock: threading.Lock = attrs.field(factory=threading.Lock, init=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return _kept_group if self.digest else Group, (self.names, self.keys, self.digest)

    def run(
        self, load: Callable[[], Spec], points: Mapping[str, Sequence[Any]], jobs: int | None
    ) -> list[dict[str, Array]]:
        """As `Build.run`. `load` gives the spec at any of the group's points."""
        with self._lock:
            build = self.idle.pop() if self.idle else Build(load(), self.names, self.keys)
            build.build()
            # Threads share circuits. A plugin that runs in Python serves one job at a time.
            replayed = all(each.sizing.replayed for each in build.simulators.values())
            if shared := replayed or bool(build.fixed):
                self.idle.append(build)
        metrics = build.run(points, jobs)
        with self._lock:
            self.left -= 1
            self.idle = self.idle + [build] * (not shared) if self.left else []
        return metrics


@functools.lru_cache(maxsize=2)
def _kept_group(*fields: Any) -> Group:
    return Group(*fields)


def _are_numbers(key: str, values: Sequence[Any]) -> bool:
    if key == SEED:
        return all(type(value) is int and 0 <= value < 2**63 for value in values)
    return all(type(value) in (int, float) and abs(value) < 2**53 for value in values)


class Grid:
    """Every combination of the `varied` values, checked and grouped before any is run.

    `hashes` name the points, with the last key changing fastest. `simulators` are those of the
    first point's scenarios, which `scenario` selects.
    """

    def __init__(
        self, spec: Spec, varied: Mapping[str, Sequence[Any]], scenario: str | Iterable[str] | None
    ) -> None:
        combinations = itertools.product(*varied.values())
        self._points = points = [dict(zip(varied, each, strict=True)) for each in combinations]
        self._free = [key for key, values in varied.items() if _are_numbers(key, values)]
        self._files: dict[str, bytes] = {}
        self._names: list[str] = []
        self._read = functools.lru_cache(1)(lambda k: spec.with_overrides(points[k], self._names))
        self._names += [each.name for each in self._read(0).select(scenario)]
        self.hashes = [""] * len(points)
        self._placed: dict[str, tuple[Group, PortableSpec, list[Any]]] = {}
        self.simulators: dict[str, Simulator] = {}
        self._divide(range(len(points)), frozenset())

    def jobs(self, done: Container[str], fewest: int) -> dict[tuple[str, ...], tuple[Any, ...]]:
        """The work for `run_jobs` on the points that are not `done`, by their hashes.

        A job has as many points as fill a batch, if that leaves the `fewest` jobs.
        """
        alike = defaultdict(list)
        names = {
            key: ", ".join(f"{name} = {describe(value)}" for name, value in point.items())
            for key, point in zip(self.hashes, self._points, strict=True)
        }
        for key, (group, _, values) in self._placed.items():
            if key not in done:
                alike[group, dict(zip(group.keys, values, strict=True)).get(SEED)].append(key)
        left, size = sum(map(len, alike.values())), 1
        for simulator in self.simulators.values():
            runs = simulator.scenario.settings.runs
            size = max(size, simulator.sizing.plan(left * runs, fewest)[0] // runs)
        work = {}
        for (group, _), keys in alike.items():
            for start in range(0, len(keys), size):
                part = tuple(keys[start : start + size])
                points = {names[key]: self._placed[key][2] for key in part}
                work[part] = group.run, self._placed[part[0]][1], points
                group.left += 1
        return work

    def _divide(self, positions: Sequence[int], held: frozenset[str]) -> None:
        """Groups these points by all but the free keys, of which those in `held` count as fixed."""
        points, first = self._points, self._points[positions[0]]
        keys = [
            key
            for key in self._free
            if key not in held and any(points[k][key] != first[key] for k in positions)
        ]
        keys *= len(positions) >= _FEWEST_POINTS
        alike = defaultdict(list)
        for k in positions:
            alike[repr([value for key, value in points[k].items() if key not in keys])].append(k)
        if len(alike) == 1:
            self._add(positions, keys, held)
        else:
            for part in alike.values():
                self._divide(part, held)

    def _add(self, positions: Sequence[int], keys: Sequence[str], held: frozenset[str]) -> None:
        """Adds points that differ only in `keys`, or divides them further."""
        spec, names = self._read(positions[0]), self._names
        runs = sum(spec.scenarios[name].settings.runs for name in names)
        if len(self._points) * runs * METRICS_BYTES > limits.RECORDED_BYTES:
            cause = f"the metrics would take over {memory(limits.RECORDED_BYTES)}"
            raise LimitError(f"{cause}. Use fewer runs or points.")
        build = Build(spec, names, keys, _OPERATIONS * len(positions))
        is_first = not self._placed
        if is_first:  # the others are built as they run, so that few are in memory at once
            build.build()
            self.simulators = self.simulators or build.simulators
        if fixed := build.fixed:
            self._free = [key for key in self._free if key not in fixed]
            self._divide(positions, held)
            return
        portable = PortableSpec.of(spec, self._files)
        # A worker's copies of the spec's files last for one job, and so must a build from them.
        digest = portable.digest(names, keys) if keys and not portable.files else None
        group = Group(tuple(names), tuple(keys), digest, [build] * is_first)
        degenerate = defaultdict(list)
        for k in positions:
            values = [self._points[k][key] for key in keys]
            if causes := build.degenerate(values):
                degenerate[causes].append(k)
            else:
                own = attrs.evolve(portable, overrides=with_values(spec.overrides, keys, values))
                self.hashes[k] = own.digest(names)
                self._placed[self.hashes[k]] = group, portable, values
        for causes, part in degenerate.items():
            self._divide(part, held | causes)
