"""One build of a spec's plugins and circuits, run at many points of a sweep."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import aifsim
from aifsim.circuits.circuit import ZERO
from aifsim.circuits.tape import Array
from aifsim.circuits.tracing import Tracer, fix
from aifsim.errors import Error
from aifsim.model.numbers import NumbersProgram
from aifsim.simulation.simulator import Simulator
from aifsim.spec.loading import Override, Spec
from aifsim.spec.overlays import parse_keys

SEED = "run.seed"  # no plugin is built with it
# Constants fold into a circuit, and varying numbers do not. Each costs a run about 4 ps a tick for
# every byte of its plugins' footprint, and a build takes 20 ms or more. This is their ratio.
_MOST_WORK, _LEAST_FOOTPRINT = 6e9, 500


def with_values(
    overrides: Sequence[Override], keys: Sequence[str], values: Sequence[Any]
) -> tuple[Override, ...]:
    """The overrides, with other values for these dotted keys."""
    new = dict(zip(map(parse_keys, keys), values, strict=True))
    return tuple((path, new.get(path, value)) for path, value in overrides)


def _distinct(cells: Array) -> int:
    return len({row.tobytes() for row in np.atleast_1d(cells)})


class Build:
    """The scenarios `names` of a spec, for any values of the dotted `keys`.

    `spec` is one point, with an override for each key. It is read again with those traced. A key
    that turns out to change more than the `numbers` is then in `fixed`. All are, if tracing
    takes more than `budget` operations.
    """

    def __init__(
        self, spec: Spec, names: Sequence[str], keys: Sequence[str], budget: float = math.inf
    ) -> None:
        self._spec, self._names, self._keys = spec, names, keys
        given = [dict(spec.overrides)[parse_keys(key)] for key in keys]
        self._tracer = tracer = Tracer(given, budget)
        self._programs: dict[str, NumbersProgram] = {}
        self._failed = False
        self.simulators: dict[str, Simulator] = {}
        if set(keys) - {SEED}:
            traced = zip(keys, given, tracer.parameters, strict=True)
            try:
                spec = self._read([value if key == SEED else free for key, value, free in traced])
            except Error:  # the plain spec was valid, so a key cannot be traced
                self._failed = True
                return
            for name in names:
                numbers = spec.scenarios[name].numbers
                self._programs[name] = NumbersProgram(numbers, tracer, self._read)
        self._scenarios = {name: spec.scenarios[name] for name in names}

    def _read(self, values: Sequence[Any]) -> Spec:
        spec = self._spec
        overrides = with_values(spec.overrides, self._keys, values)
        return Spec(spec.original, spec.source, spec.registry, overrides, self._names)

    @property
    def fixed(self) -> set[str]:
        """The keys for whose every value the spec must be built, as far as is known yet."""
        found = {self._keys[position] for position in set(self._tracer.fixed)}
        return found or set(self._keys if self._failed else ())

    def degenerate(self, values: Sequence[Any]) -> frozenset[str]:
        """Checks a point, and gives the keys that make one of its numbers 0 or two leaves equal.

        Its own build would then have smaller trees and circuits, and perhaps another algorithm.
        """
        positions: set[int] = set()
        for name, program in self._programs.items():
            numbers = program(np.array(values, np.float64)[:, None])
            for quantity in self._scenarios[name].numbers.quantities:
                if (traced := quantity.traced) is not None:
                    cells, ids = quantity.array(numbers)[..., 0], traced.rows.ids
                    if not cells[ids != ZERO].all() or _distinct(cells) < _distinct(ids):
                        positions |= traced.sources
        return frozenset(self._keys[position] for position in positions)

    def build(self) -> None:
        """Fills in `simulators`, unless a key is known to be fixed."""
        if self.simulators or self.fixed:
            return
        try:
            self.simulators = {name: Simulator(each) for name, each in self._scenarios.items()}
        except Error:
            if not self._keys:
                raise
            self._failed = True
        for simulator in self.simulators.values():
            self._fix_unsuited(simulator)

    def _fix_unsuited(self, simulator: Simulator) -> None:
        scenario, sizing = simulator.scenario, simulator.sizing
        traced = [q.traced for q in scenario.numbers.quantities if q.traced is not None]
        # A point's own build needs fewer quadrature nodes, and so has other last digits.
        fix([q.traced for each in scenario.numbers.derivations for q in each.sources])
        if not sizing.replayed:
            # A search in NumPy breaks ties by the last bit, which only a bare parameter keeps.
            fix([t for t in traced if t.shape or t.rows.ids not in self._tracer.input.ids])
        footprint = _LEAST_FOOTPRINT + sum(plugin.footprint for plugin in sizing.plugins)
        cells = sum(each.rows.ids.size for each in traced)
        if scenario.settings.runs * simulator.ticks * footprint * cells > _MOST_WORK:
            fix(max(traced, key=lambda each: each.rows.ids.size))

    def run(self, points: Mapping[str, Sequence[Any]], jobs: int | None) -> list[dict[str, Array]]:
        """Each run's metrics by "SCENARIO/METRIC", at each of `points`, which share their seed.

        A point has its name for errors, and a value for each key.
        """
        self.build()
        if self._keys and not self.fixed:
            with contextlib.suppress(Error):  # the point's own build words any error
                metrics = self._metrics([*points.values()], jobs)
                if not self.fixed:  # a plugin may first read a number as a constant while it runs
                    return metrics
        if len(points) > 1:
            return [self.run({name: values}, jobs)[0] for name, values in points.items()]
        ((name, values),) = points.items()
        try:
            own = Build(self._read(values), self._names, ()) if self._keys else self
            own.build()
            return own._metrics([()], jobs)
        except Error as error:
            kind = next(each for each in type(error).__mro__ if each.__name__ in dir(aifsim))
            raise kind(f"{error} The sweep's point is {name}.") from error.__cause__

    def _metrics(self, points: Sequence[Sequence[Any]], jobs: int | None) -> list[dict[str, Array]]:
        metrics: list[dict[str, Array]] = [{} for _ in points]
        seed = dict(zip(self._keys, points[0], strict=True)).get(SEED)
        for name, simulator in self.simulators.items():
            if program := self._programs.get(name):
                numbers = program(np.array(points, np.float64).T)
            else:
                numbers = simulator.scenario.numbers.array(np.zeros(len(points), np.int64))
            found = simulator.with_numbers(None, seed).measure_points(numbers, jobs)
            for point, own in zip(metrics, found, strict=True):
                point |= {f"{name}/{key}": each for key, each in own.items()}
        return metrics
