"""The operations of expressions, on values that are known only once a circuit runs.

A number is then `Traced`, a label is a `Switch`, and a table of numbers is a `Grid`. A circuit
works out both sides of a condition, so what would raise an error is noted as a fault, together with
the lanes that take its branch.
"""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import attrs
import numpy as np

from aifsim import limits
from aifsim.circuits.circuit import ONE, ZERO
from aifsim.circuits.rows import Operand, Rows
from aifsim.circuits.tape import Array
from aifsim.circuits.tracing import Traced, Tracer
from aifsim.errors import Error
from aifsim.model.variables import Variable
from aifsim.spec import operations
from aifsim.spec.entries import describe
from aifsim.spec.operations import FAILURES, FUNCTIONS, RefusalError, explain

_LARGEST = 1e300  # the kernel's exp stops growing a little above this
_CHAINED = 8  # a choice among more values than this is one look-up
_UNDEFINED: Any = object()  # the value in a branch that has a fault
_REDUCTIONS: dict[Any, Callable[[Rows], Rows]] = {
    FUNCTIONS["sum"]: Rows.sum,
    FUNCTIONS["max"]: Rows.max,
    FUNCTIONS["min"]: lambda cells: -(-cells).max(),
}


@attrs.frozen(eq=False)
class Switch:
    """`values[index]`, where each lane has its own index. Of two, any but 0 picks the second."""

    index: Rows
    values: Sequence[Any]

    def is_like(self, other: Any) -> bool:
        """Whether `other` is a switch that picks the same position in every lane."""
        same_size = isinstance(other, Switch) and len(other.values) == len(self.values)
        return bool(same_size and other.index.ids == self.index.ids)

    def leaves(self) -> Iterator[Any]:
        for value in self.values:
            yield from value.leaves() if isinstance(value, Switch) else [value]


@attrs.frozen(eq=False)
class Grid:
    """A table of numbers in a circuit: `cells`, with an axis for the labels of each of `axes`."""

    cells: Rows
    axes: tuple[Variable, ...]
    skipped: int = 0  # the axes that `:` has passed over, which the next index leaves alone


def _grid(cells: Rows, axes: tuple[Variable, ...], tracer: Tracer, skipped: int = 0) -> Any:
    return Grid(cells, axes, skipped) if axes else Traced(tracer, cells, frozenset())


def _leaves(*values: Any) -> list[Any]:
    return [x for v in values for x in (v.leaves() if isinstance(v, Switch) else [v])]


def _axes(values: Sequence[Any]) -> tuple[Variable, ...]:
    return max((v.axes for v in _leaves(*values) if isinstance(v, Grid)), key=len, default=())


def _varies(value: Any) -> bool:
    return isinstance(value, Traced | Grid)


def _is_numeric(value: Any) -> bool:
    return all(
        x is _UNDEFINED or isinstance(x, int | float | Traced | Grid) for x in _leaves(value)
    )


def _named(axes: Sequence[Variable]) -> str:
    return f"a table over {', '.join(axis.name for axis in axes)}" if axes else "one number"


def _position(axis: Variable, label: Any) -> int:
    if (position := axis.find(int(label) if isinstance(label, bool) else label)) is None:
        raise RefusalError(axis.unknown(label))
    return position


class Computation:
    """Builds a `circuit` from the values of formulas, and keeps the faults that it may meet."""

    def __init__(self) -> None:
        self._tracer = Tracer([])
        self.circuit = self._tracer.circuit
        self.fail: Callable[[str], Error] = Error  # names the formula that is being worked out
        self._path: list[Callable[[Rows], Rows]] = []  # each narrows the lanes of the one before
        # A flag or, with no cause, a number that must be finite; the cause; and its `fail`.
        self._faults: list[tuple[Rows, str | None, Callable[[str], Error]]] = []
        self.work = 0

    def compile(self, *outputs: Rows | Sequence[Rows]) -> Callable[..., list[Array]]:
        """A function of the circuit's inputs, which gives `outputs` and then a flag of faults."""
        flags = [rows for rows, cause, _ in self._faults if cause]
        numbers = [rows for rows, cause, _ in self._faults if not cause]
        # One sum is cheaper to check than each number, and is not finite if any of them is not.
        finite = self._total(numbers).gap(0.0) < _LARGEST
        faulty = self.choose(finite, self._total(flags), 1.0)
        program = self.circuit.compile(*outputs, faulty, integers=[len(outputs)])
        return functools.partial(program, np.empty((0, 1)))

    def error(self, inputs: Sequence[Array], lane: int) -> Error:
        """The error for the first fault in a flagged `lane` of `inputs`."""
        program = self.circuit.compile([rows for rows, _, _ in self._faults])
        columns = (np.asarray(array)[:, [lane % array.shape[1]]] for array in inputs)
        found = program(np.empty((0, 1)), *columns)[0][:, 0]
        return next(
            fail(cause or explain(OverflowError()))
            for value, (_, cause, fail) in zip(found, self._faults, strict=True)
            if (value if cause else not abs(value) < _LARGEST / (2 * len(found)))
        )

    def _total(self, parts: Sequence[Rows]) -> Rows:
        return Rows(self.circuit, np.unique(self.circuit.join(parts).ids)).sum()

    def choose(self, test: Rows, then: Operand, otherwise: Operand) -> Rows:
        """As `test.choose(then, otherwise)`, but with no work for what is known already."""
        then, otherwise = self.circuit.rows(then), self.circuit.rows(otherwise)
        ids = np.where(test.ids == ZERO, otherwise.ids, test.choose(then, otherwise).ids)
        known = (test.ids == ONE) | (then.ids == otherwise.ids)
        return Rows(self.circuit, np.where(known, then.ids, ids))

    @property
    def active(self) -> Rows:
        """1 in the lanes that take the present branch, and 0 in the others."""
        return functools.reduce(lambda on, narrow: narrow(on), self._path, self.circuit.rows(1.0))

    @contextlib.contextmanager
    def _narrowed(self, narrow: Callable[[Rows], Rows]) -> Iterator[None]:
        self._path.append(functools.cache(narrow))
        try:
            yield
        finally:
            self._path.pop()

    def where(self, flag: Rows) -> contextlib.AbstractContextManager[None]:
        """Within this, a fault counts only in the lanes where `flag` is 1 and not 0."""
        return self._narrowed(lambda on: on * flag)

    def require(self, holds: Rows, cause: str) -> None:
        """Notes the fault `cause` for the lanes of this branch in which any of `holds` is 0."""
        fault = self.choose(holds, 0.0, self.active).reshape(-1).sum()
        if fault.ids != ZERO:
            self._faults.append((fault, cause, self.fail))

    def finite(self, numbers: Rows) -> Rows:
        """Notes a fault where `numbers` overflow in this branch. It gives them, or 0 outside it."""
        numbers = self.choose(self.active, numbers, 0.0)
        self._faults.append((numbers.reshape(-1).sum(), None, self.fail))
        return numbers

    def value(self, cells: Rows, axes: tuple[Variable, ...] = ()) -> Any:
        """The numbers `cells` as a value, which is a table if they have `axes`."""
        return _grid(cells, axes, self._tracer)

    def reading(self, variable: Variable, cell: Rows) -> Any:
        """The value of `variable`, from a `cell` that holds its label's index or its number."""
        return self.value(cell) if variable.is_number else Switch(cell, variable.labels)

    def numbers(self, value: Any, axes: tuple[Variable, ...] = ()) -> Rows:
        """A `value` as numbers that broadcast over `axes`. Anything else is refused."""
        if isinstance(value, Switch):
            return self._selected(value, axes)
        if isinstance(value, Grid):
            return self._aligned(value, axes)
        if not _is_numeric(value):
            raise RefusalError(f"it gives {describe(value)}, not a number")
        if isinstance(value, Traced):
            return value.rows
        return self.circuit.rows(0.0 if value is _UNDEFINED else float(value))

    def recorded(self, value: Any) -> Rows | None:
        """All the numbers of a `value`; None if it has text or a list."""
        axes = _axes([value])
        shape = [axis.size for axis in axes]
        return self.numbers(value, axes).broadcast(shape) if _is_numeric(value) else None

    def _aligned(self, grid: Grid, axes: tuple[Variable, ...]) -> Rows:
        """Axes are matched by name or else, from the last, by their labels."""
        if len(set(axes)) == len(axes) and len(set(axes) & set(grid.axes)) == len(grid.axes):
            order = np.argsort([axes.index(axis) for axis in grid.axes]).tolist()
            shape = (axis.size if axis in grid.axes else 1 for axis in axes)
            return grid.cells.transpose(*order).reshape(*shape)
        if [a.labels for a in axes[-len(grid.axes) :]] != [a.labels for a in grid.axes]:
            raise RefusalError(
                f"it has {_named(grid.axes)} where it needs {_named(axes)}. Add an index, or use "
                "max, min or sum"
            )
        return grid.cells

    def _selected(self, switch: Switch, axes: tuple[Variable, ...]) -> Rows:
        index, values = switch.index, switch.values
        if len(values) > 2 and all(isinstance(value, int | float) for value in values):
            numbers = np.array(values, np.float64)
            if np.array_equal(numbers, np.arange(len(values))):
                return index
            return self.circuit.lookup(numbers, index)
        parts = [self.numbers(value, axes) for value in values]
        self.charge(sum(1 + part.ids.size / 16 for part in parts))
        if len(parts) > _CHAINED:
            shape = np.broadcast_shapes(*(part.shape for part in parts))
            return self.circuit.lookup(
                self.circuit.stack([p.broadcast(shape) for p in parts]), index
            )
        chosen = parts[0]
        for k, part in enumerate(parts[1:], 1):
            chosen = self.choose(index if len(parts) == 2 else index.equals(float(k)), part, chosen)
        return chosen

    def _merged(self, value: Any) -> Any:
        """A switch among numbers or tables, as one."""
        if not isinstance(value, Switch):
            return value
        axes = _axes([value])
        skipped = max(getattr(leaf, "skipped", 0) for leaf in value.leaves())
        cells = self.numbers(value, axes).broadcast([axis.size for axis in axes])
        return _grid(cells, axes, self._tracer, skipped)

    def charge(self, work: float) -> None:
        """Counts `work` towards the limit on the circuit's size."""
        self.work += int(work)
        if self.work > limits.EQUATION_STEPS:
            raise RefusalError(f"it takes more than the limit of {limits.EQUATION_STEPS:,} steps")

    def _each(self, index: Rows, branches: Sequence[Callable[[], Any]], strict: bool) -> Any:
        """The value of the branch that `index` picks, each worked out for its own lanes.

        A mistake in one is a fault of those lanes. It is raised at once if all have one, or if
        `strict`, unless it is arithmetic, which other parameters might mend.
        """

        def narrow(k: int, on: Rows) -> Rows:
            if len(branches) == 2:
                return self.choose(index, on, 0.0) if k else self.choose(index, 0.0, on)
            return on * index.equals(float(k))

        values, mistakes = [], 0
        for k, branch in enumerate(branches):
            self.charge(1)
            with self._narrowed(functools.partial(narrow, k)):
                try:
                    values.append(branch())
                except FAILURES as error:
                    self.charge(0)
                    if strict or (mistakes := mistakes + 1) == len(branches):
                        raise
                    values.append(self._undefined(error))
        switch = Switch(index, values)
        varies = any(map(_varies, switch.leaves()))
        return self._merged(switch) if varies and _is_numeric(switch) else switch

    def _undefined(self, error: Exception) -> Any:
        self.require(self.circuit.rows(0.0), explain(error))
        return _UNDEFINED

    def truth(self, value: Any) -> Rows:
        """1 where the condition `value` holds, and 0 elsewhere."""
        return self.choose(self._test(value), 1.0, 0.0)

    def _test(self, value: Any) -> Rows:
        return self.numbers(value if _is_numeric(value) else self.apply(bool, value))

    def branch(self, test: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        """`then() if test else otherwise()`"""
        if isinstance(test, Switch | Traced | Grid):
            return self._each(self._test(test), [otherwise, then], strict=True)
        return test if test is _UNDEFINED else (then if test else otherwise)()

    def either(self, flag: Rows, then: Any, otherwise: Any) -> Any:
        """The value `then` where `flag` is set, and `otherwise` elsewhere."""
        return self._each(flag, [lambda: otherwise, lambda: then], strict=True)

    def apply(self, function: Callable[..., Any], *values: Any) -> Any:
        """One of the language's operations, `function`, on any `values`."""
        if any(value is _UNDEFINED for value in values):
            return _UNDEFINED
        if function is operations.index and isinstance(values[1], Traced | Grid):
            values = values[0], self._matched(*values)
        switches = [value for value in values if isinstance(value, Switch)]
        if not switches:
            return self._on_numbers(function, values)
        # Labels stay labels for as long as they can, since that work is done here and only once.
        first = switches[0]
        alone = all(map(first.is_like, switches)) and not any(map(_varies, _leaves(*values)))
        if alone or function is operations.index or not all(map(_is_numeric, switches)):
            picked = (
                [value.values[k] if first.is_like(value) else value for value in values]
                for k in range(len(first.values))
            )
            branches = [functools.partial(self.apply, function, *each) for each in picked]
            return self._each(first.index, branches, strict=False)
        return self._on_numbers(function, [*map(self._merged, values)])

    def _on_numbers(self, function: Callable[..., Any], values: Sequence[Any]) -> Any:
        first = values[0] if values else None
        varies = any(_varies(x) for v in values for x in (v if isinstance(v, list) else [v]))
        builds_list = function in operations.ON_LISTS and not any(map(_varies, values))
        if not varies or builds_list or function is operations.listed:
            try:
                result = function(*values)
            except (ArithmeticError, ValueError) as error:
                return self._undefined(error)
            self.charge(len(result) / 8 if isinstance(result, operations.SEQUENCES) else 0)
            return result
        if function is operations.index:
            return self._indexed(*values) if isinstance(first, Grid) else function(*values)
        self.charge(4 + sum(v.cells.ids.size for v in values if isinstance(v, Grid)) / 16)
        if function is operator.not_:
            return self.apply(operator.eq, first, 0)
        if function in (operations.contains, operations.lacks):
            if not isinstance(values[1], list):
                raise RefusalError("a number that changes can be looked for only in a list")
            matches = [self.apply(operator.eq, first, item) for item in values[1]]
            count = functools.reduce(functools.partial(self.apply, operator.add), matches, 0)
            return self.apply(
                operator.eq if function is operations.lacks else operator.gt, count, 0
            )
        if len(values) == 1 and function in _REDUCTIONS and isinstance(first, Grid):
            return self.value(_REDUCTIONS[function](first.cells.reshape(-1)))
        if len(values) == 1 and function is len and isinstance(first, Grid | list):
            return len(first.cells if isinstance(first, Grid) else first)
        if len(values) == 1 and function in _REDUCTIONS and isinstance(first, list):
            pairwise = operator.add if function is FUNCTIONS["sum"] else function
            return functools.reduce(functools.partial(self.apply, pairwise), first)
        return self._arithmetic(function, values)

    def _arithmetic(self, function: Callable[..., Any], values: Sequence[Any]) -> Any:
        for value in values:
            if not _is_numeric(value):
                raise RefusalError(f"it mixes numbers with {describe(value)}")
        if function in (slice, FUNCTIONS["range"]):
            raise RefusalError("the bounds of a range or a slice cannot be numbers that change")
        if len(values) == 1 and (function is len or function in _REDUCTIONS):
            raise RefusalError("it needs a table or a list, and has one number")
        axes, checks = _axes(values), self._tracer.checks
        operands = [
            self.value(self._aligned(v, axes)) if isinstance(v, Grid) else v for v in values
        ]
        cells = self.numbers(function(*operands)).broadcast([axis.size for axis in axes])
        while checks:
            holds, cause = checks.pop(), operations.UNDEFINED[function]
            if cause is not operations.BY_ZERO or _varies(values[1]) or not values[1]:
                self.require(holds, cause)
        if function in operations.MAY_OVERFLOW:
            self.finite(cells)
        return self.value(cells, axes)

    def _matched(self, container: Any, key: Any) -> Any:
        """A number that is used as an index, as a switch among the whole numbers that fit."""
        number, labels = self.numbers(key), dict[int, None]()
        for each in _leaves(container):
            if isinstance(each, Grid):
                each = each.axes[min(each.skipped, len(each.axes) - 1)].labels
            elif not isinstance(each, dict):
                each = range(-len(each), len(each)) if isinstance(each, list | str) else ()
            labels |= {int(k): None for k in each if str(k).removeprefix("-").isdecimal()}
        if not labels:
            raise RefusalError("a number cannot be the index here")
        matches = number.equals(np.array([*labels], np.float64))
        self.require(matches.sum(), "an index is a number that the table or list does not have")
        return Switch(self.circuit.dot(matches, np.arange(float(len(labels)))), [*labels])

    def _indexed(self, grid: Grid, key: Any) -> Any:
        axes, at = grid.axes, grid.skipped
        if at == len(axes):
            raise RefusalError(f"there are too many indices for {_named(axes)}")
        if key == slice(None):
            return Grid(grid.cells, axes, at + 1)
        cells = grid.cells[(slice(None),) * at + (_position(axes[at], key),)]
        return _grid(cells, axes[:at] + axes[at + 1 :], self._tracer, at)

    def assigned(self, table: Any, keys: Sequence[Any], value: Any) -> Any:
        """A `table`, or one number, after `table[keys] = value` in the lanes of this branch."""
        axes, mask = _axes([table]), self.active
        if len(keys) > len(axes):
            raise RefusalError(f"there are too many indices for {_named(axes)}")
        self.charge(4 + self.numbers(table, axes).ids.size / 16)
        left_out = [k >= len(keys) or isinstance(keys[k], slice) for k in range(len(axes))]
        for k, key in enumerate(keys):
            if not left_out[k]:
                shape = [axis.size if j == k else 1 for j, axis in enumerate(axes)]
                mask = mask * self._one_hot(axes[k], key).reshape(*shape)
            elif key != slice(None):
                raise RefusalError("the only slice of a table is `:`")
        rest = tuple(axis for axis, whole in zip(axes, left_out, strict=True) if whole)
        self.finite(new := self.numbers(value, rest))
        shape = [axis.size if whole else 1 for axis, whole in zip(axes, left_out, strict=True)]
        new = new.broadcast([axis.size for axis in rest]).reshape(*shape)
        return self.value(self.choose(mask, new, self.numbers(table, axes)), axes)

    def _one_hot(self, axis: Variable, key: Any) -> Rows:
        positions = Grid(self.circuit.rows(np.zeros(axis.size)), (axis,))
        key = self._matched(positions, key) if _varies(key) else key
        position = self.apply(functools.partial(_position, axis), key)
        if isinstance(position, int):
            return self.circuit.rows(np.arange(axis.size) == position)
        return self.numbers(position).equals(np.arange(float(axis.size)))
