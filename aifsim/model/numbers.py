"""Numbers that may differ from lane to lane, because they are learned, fitted or swept."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

import attrs
import numpy as np

from aifsim.circuits.circuit import ONE, ZERO
from aifsim.circuits.rows import Rows
from aifsim.circuits.tape import Array
from aifsim.circuits.tracing import Traced, Tracer, fix, passes
from aifsim.model.sparse import Sparse, SparseRows, is_sparse, written_out

Cells: TypeAlias = Any  # an Array, a Traced one if it reads a free parameter, or SparseRows


@attrs.frozen(eq=False, repr=False)
class Quantity:
    """An array of numbers, such as a table's leaves or a plugin's option.

    One that is learned, fitted or swept varies: it then lives in rows of a batch's `numbers`,
    from `offset` on. `array(numbers)` and `read(numbers)` give it in either case.

    A large constant one that is mostly zeros is kept sparse. `stored` gives it so, and all else
    writes it out.
    """

    _value: Any  # an Array, or a Sparse
    offset: int | None = None
    zeros: Array | bool = False  # the cells of one that varies which are 0 in every lane
    traced: Traced | None = None  # its cells as a function of the free parameters, if it is one
    ones: Array | bool = False  # as `zeros`

    @classmethod
    def of(cls, values: Array | Sparse | float) -> Quantity:
        """A quantity that always has these `values`."""
        return cls(values if is_sparse(values) else np.asarray(values, np.float64))

    @property
    def varies(self) -> bool:
        """Whether it is learned or fitted, and so lives in a batch's `numbers`."""
        return self.offset is not None

    @property
    def size(self) -> int:
        """The number of its values in one lane."""
        return math.prod(self.shape)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of its values in one lane."""
        return tuple(self._value.shape)

    @property
    def value(self) -> Array:
        """The numbers before any learning, for one example of any free parameters.

        A sweep builds again for each value of a parameter that is read this way.
        """
        return written_out(self.stored())

    def stored(self, numbers: Rows | None = None) -> Any:
        """As `read(numbers)`, or else as `value`; but a SciPy CSR array if it is kept sparse."""
        if numbers is not None and self.varies:
            return self.read(numbers)
        fix(self.traced)
        return self._value

    @property
    def positive(self) -> Array:
        """Those of `value` that are over 0, as a vector."""
        cells = stored.data if is_sparse(stored := self.stored()) else stored
        return np.asarray(cells[cells > 0])

    @property
    def is_zero(self) -> bool:
        """Whether it is 0 throughout, and stays so."""
        return not self.varies and not self.value.any()

    @property
    def always_zero(self) -> Array:
        """Whether each cell is 0, and stays so in every lane."""
        return np.broadcast_to(self.zeros, self.shape) if self.varies else self._value == 0

    @property
    def span(self) -> slice:
        """Its rows of a batch's `numbers`, if it varies."""
        start = self.offset or 0
        return slice(start, start + self._value.size)

    def read(self, numbers: Rows) -> Rows | Array:
        """Its values from a circuit's input `numbers`; a constant array if it never varies."""
        if not self.varies:
            return self.value
        ids = numbers.ids[self.span].reshape(self.shape)
        ids = np.where(self.zeros, ZERO, np.where(self.ones, ONE, ids))
        return numbers.circuit.loaded_apart(Rows(numbers.circuit, ids))

    def rows(self, numbers: Rows) -> Rows:
        """Its values from a circuit's input `numbers`, as `Rows` even if it never varies."""
        return numbers.circuit.rows(self.read(numbers))

    def array(self, numbers: Array) -> Array:
        """Its values from a batch's `numbers`, with lanes last. It has one if it never varies."""
        if not self.varies:
            return self.value[..., None]
        return numbers[self.span].reshape(*self.shape, -1)

    # These let attrs' validators bound an option.
    def __ge__(self, bound: float) -> bool:
        return passes((self._value if self.traced is None else self.traced) >= bound)

    def __le__(self, bound: float) -> bool:
        return passes((self._value if self.traced is None else self.traced) <= bound)

    @staticmethod
    def option(default: float, low: float = -1e100, high: float = 1e100) -> Any:
        """An attrs field for an option that may be fitted: `default`, within `low` and `high`."""
        bounds: list[Any] = [attrs.validators.ge(low), attrs.validators.le(high)]
        return attrs.field(default=Quantity.of(default), validator=bounds)

    def __repr__(self) -> str:
        return str(self._value if is_sparse(self._value) else self._value.squeeze())


class Derivation(NamedTuple):
    """Quantities that NumPy works out from others. Each array has lanes last."""

    function: Callable[..., Sequence[Array]]
    sources: Sequence[Quantity]
    results: Sequence[Quantity]


class Numbers:
    """Collects a scenario's varying quantities as they are read, and lays them out in rows."""

    def __init__(self) -> None:
        self.size = 0
        self.quantities: list[Quantity] = []
        self._lanes: Array | None = None
        self.derivations: list[Derivation] = []
        self._reserved: dict[Hashable, Quantity] = {}

    def add(self, cells: Cells, learned: bool = False) -> Quantity:
        """`cells` end in an axis of one lane. They vary if they are traced or `learned`."""
        if isinstance(cells, SparseRows):
            return Quantity(cells.matrix())
        cells = cells[..., 0]
        if isinstance(cells, Traced):
            tracer = cells.tracer
            (example,) = tracer.circuit.compile([cells.rows])(tracer.example)
            zeros = np.asarray(cells.rows.ids == ZERO)
            quantity = Quantity(example.reshape(cells.shape), self.size, zeros, cells)
        elif learned:  # learning keeps a table's zeros, and fills in what starts as all zeros
            quantity = Quantity(cells, self.size, (cells == 0) & cells.any())
        else:
            return Quantity(cells)
        return self._claimed(quantity)

    def derive(
        self, function: Callable[..., Sequence[Array]], sources: Sequence[Quantity]
    ) -> list[Quantity]:
        """What `function` gives for the arrays of `sources`. They vary if any of those does."""
        examples = [cells[..., 0] for cells in function(*(q._value[..., None] for q in sources))]
        if not any(source.varies for source in sources):
            return list(map(Quantity.of, examples))
        results = [self._claimed(Quantity(cells, self.size)) for cells in examples]
        self.derivations.append(Derivation(function, sources, results))
        return results

    def reserve(self, key: Hashable, cells: Array) -> Quantity:
        """As `add` for learned `cells`, but only once, however often a model is copied."""
        if key not in self._reserved:
            self._reserved[key] = self.add(cells, learned=True)
        return self._reserved[key]

    def _claimed(self, quantity: Quantity) -> Quantity:
        self.quantities.append(quantity)
        self.size = quantity.span.stop
        return quantity

    def with_lanes(self, lanes: Array | None) -> Numbers:
        """With these (row, lane) values, or else those that were read. Run r has lane r."""
        numbers = copy.copy(self)
        numbers._lanes = lanes
        return numbers

    def array(self, runs: Array) -> Array:
        """(row, lane): the `numbers` with which a batch of these runs starts."""
        lanes = self._lanes
        if lanes is None:
            lanes = np.concatenate([[], *(q._value for q in self.quantities)], axis=None)[:, None]
        return np.asarray(lanes.take(runs % lanes.shape[1], axis=1))


class NumbersProgram:
    """The free parameters' values -> a scenario's `numbers`, as one compiled circuit.

    `numbers` were collected in reading a spec with the parameters of `tracer`. The circuit makes
    the same checks as that reading, but can only flag a lane. `read(values)` then reads the spec
    with the lane's plain values, and so raises the error that names the place and the cause.
    """

    def __init__(
        self, numbers: Numbers, tracer: Tracer, read: Callable[[list[float]], object]
    ) -> None:
        circuit, self._read, self._derivations = tracer.circuit, read, numbers.derivations
        cells = [q._value if q.traced is None else q.traced.rows for q in numbers.quantities]
        checks = Rows(circuit, np.unique(circuit.join([1.0, *tracer.checks]).ids))
        self.program = circuit.compile([circuit.join(cells)], checks.equals(0.0).max())

    def __call__(self, values: Array) -> Array:
        """(parameter, lane) -> (row, lane)"""
        numbers, flagged = self.program(values)
        for lane in np.flatnonzero(flagged):
            self._read(values[:, lane].tolist())
        for function, sources, results in self._derivations:
            found = function(*(source.array(numbers) for source in sources))
            for quantity, cells in zip(results, found, strict=True):
                numbers[quantity.span] = cells.reshape(quantity.size, -1)
        return numbers
