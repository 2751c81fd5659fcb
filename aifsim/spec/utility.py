"""The utility of a number modality: an expression in its reading, and the expectation of that."""

import math
from collections.abc import Callable

import attrs
import numpy as np

from aifsim import limits
from aifsim.circuits.tape import Array
from aifsim.circuits.tracing import Traced
from aifsim.errors import LimitError
from aifsim.model.dynamic import Utility
from aifsim.model.numbers import Numbers, Quantity
from aifsim.model.table import Table
from aifsim.model.variables import Variable
from aifsim.spec.computation import Computation
from aifsim.spec.entries import Entry
from aifsim.spec.formulas import Formula, Frame
from aifsim.spec.operations import replaced

_REACH = 9.0  # standard deviations
_POINTS = 2**18  # over all leaves, at which the utility is first tried
_PARTS, _ROUNDS = 8, 10  # into which a rough stretch is cut, and how often
_OVERHEAD = 200  # the steps that a case costs, and the cases that an expression does, at least
_BOOLE = np.array([7, 32, 12, 32, 7]) / 90
_FOURTH_DIFFERENCE = np.array([1.0, -4, 6, -4, 1])


def normal_expectations(
    function: Callable[[Array, Array], Array], count: int, stretches: int
) -> Array:
    """E f(z) for a standard normal z and each of `count` functions, by adaptive quadrature.

    `function(which, z)` has the (stretch, point) values of those at the positions `which`. It
    starts from so many `stretches`, and cuts up those that have a kink or a jump.
    """
    which, width = np.arange(count).repeat(stretches), 2 * _REACH / stretches
    starts, totals = np.tile(np.arange(stretches) * width - _REACH, count), np.zeros(count)
    for lap in range(_ROUNDS):
        z = starts[:, None] + np.linspace(0, width, 5)
        values = function(which, z)
        weights = np.exp(-0.5 * z * z) * (width / math.sqrt(2 * math.pi))
        shares = np.einsum("sp,sp,p->s", values, weights, _BOOLE)
        if not lap:
            tolerance = 1e-10 * np.bincount(which, np.abs(shares), count)
        errors = np.abs(np.einsum("sp,p->s", values, _FOURTH_DIFFERENCE)) * weights[:, 2]
        rough = (errors > tolerance[which]) & (lap + 1 < _ROUNDS)
        # One that is rough all over, such as a saw, averages out instead.
        rough &= (np.bincount(which, rough, count) <= 4 * stretches)[which]
        totals += np.bincount(which, np.where(rough, 0.0, shares), count)
        if not rough.any():
            break
        which, width = which[rough].repeat(_PARTS), width / _PARTS
        starts = (starts[rough, None] + np.arange(_PARTS) * width).ravel()
    return totals


class _Compiled:
    """The expression in `entry` as a program of a reading of `modality` and what is `fitted`."""

    def __init__(self, entry: Entry, modality: Variable, numbers: Numbers) -> None:
        self.fitted: list[Quantity] = []

        def own(number: Traced) -> Quantity:
            self.fitted.append(numbers.add(number * np.ones(1)))
            return Quantity(np.zeros(()), len(self.fitted) - 1)

        scope, self._computation = entry.scope, Computation()
        named = {k: v for k, v in scope.parameters.items() if k in entry.value}
        parameters = {**scope.parameters, **replaced(named, Traced, own)}
        formula = Formula(entry.value, attrs.evolve(scope, parameters=parameters), entry.error)
        circuit = self._computation.circuit
        reading, given = circuit.input(1)[0], circuit.input(len(self.fitted))

        def read(variable: Variable, ago: int) -> object:
            if variable != modality or ago:
                raise entry.error(
                    f"a utility reads only parameters and {modality.name} itself, as it is now. "
                    "For what depends on the state, add [rewards]."
                )
            return self._computation.reading(modality, reading)

        with formula.evaluated(Frame(self._computation, given, read)) as value:
            utility = self._computation.finite(self._computation.numbers(value))
        self._program, self.steps = self._computation.compile(utility), self._computation.work

    def __call__(self, readings: Array, fitted: Array | None = None) -> Array:
        """`fitted` is (parameter, reading)."""
        inputs = readings.reshape(1, -1), np.empty((0, 1)) if fitted is None else fitted
        values, faults = self._program(*inputs)
        for lane in np.flatnonzero(faults)[:1]:
            error = self._computation.error(inputs, lane)
            raise type(error)(f"{error} That is at the reading {readings.flat[lane]:.6g}.")
        return values.reshape(readings.shape)

    def expected(self, stretches: int, leaves: Array, *fitted: Array) -> Array:
        """(leaf, lane), from (leaf, 2, lane) means and sds, and each fitted number by lane."""
        means, sds, *given = np.broadcast_arrays(leaves[:, 0], leaves[:, 1], *fitted)
        cases = np.stack([means, sds, *given]).reshape(2 + len(given), -1)
        cases, places = np.unique(cases, axis=1, return_inverse=True)

        def of_part(part: Array) -> Array:
            def utility(which: Array, z: Array) -> Array:
                own = part[:, which]
                return self(own[0, :, None] + own[1, :, None] * z, own[2:].repeat(z.shape[1], 1))

            return normal_expectations(utility, part.shape[1], stretches)

        parts = np.array_split(cases, -(-cases.shape[1] * stretches // _POINTS), axis=1)
        return np.concatenate([*map(of_part, parts)])[places.reshape(means.shape)]


def _distinct(entries: list[Entry], sensor: Table, numbers: Numbers) -> dict[str, _Compiled]:
    """By its text, each expression that `entries` have."""
    found, steps = dict[str, _Compiled](), len(entries)
    for entry in entries:
        if not isinstance(entry.value, str):
            raise entry.mismatch(f'an expression in the reading, such as "-abs({sensor.name})"')
        if entry.value not in found:
            found[entry.value] = _Compiled(entry, sensor.variable, numbers)
            steps += found[entry.value].steps + _OVERHEAD
        if steps * max(sensor.size, _OVERHEAD) > limits.UTILITY_STEPS:
            raise entry.error(
                f"the expected utilities take more than the limit of {limits.UTILITY_STEPS:,} "
                f"steps. Use fewer or shorter expressions, or give {sensor.name} fewer cases.",
                LimitError,
            )
    return found


def read_utility(entry: Entry, sensor: Table, numbers: Numbers) -> Utility:
    """`entry` is an expression in the reading of `sensor`, or a list of them with one a tick."""
    entries = entry.items() if isinstance(entry.value, list) and entry.value else [entry]
    distinct = _distinct(entries, sensor, numbers)
    positions = {text: k for k, text in enumerate(distinct)}
    parts, ticks = [*distinct.values()], [positions[each.value] for each in entries]
    varies = sensor.leaves.varies or any(part.fitted for part in parts)
    stretches = 128 if varies else min(max(_POINTS // (sensor.size * len(parts)), 128), 4096)

    def expected(leaves: Array, *fitted: Array) -> list[Array]:
        own = iter(fitted)
        found = (p.expected(stretches, leaves, *(next(own) for _ in p.fitted)) for p in parts)
        return [np.stack(np.broadcast_arrays(*found), axis=1).take(ticks, axis=1)]

    (leaves,) = numbers.derive(expected, [sensor.leaves, *(q for p in parts for q in p.fitted)])
    variable = Variable(sensor.name, tuple(range(len(ticks))), "modality")
    table = attrs.evolve(sensor, variable=variable, leaves=leaves)
    return Utility(table, lambda readings: np.stack([part(readings) for part in parts])[ticks])
