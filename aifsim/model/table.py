"""A conditional table: a decision tree over the parents, and a row of numbers at each leaf."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import attrs
import numpy as np

from aifsim import limits
from aifsim.circuits.rows import Rows
from aifsim.circuits.tape import Array
from aifsim.circuits.tensors import Dim, Listed, Ring, Tensor
from aifsim.errors import LimitError
from aifsim.model.expectation import Expectation
from aifsim.model.numbers import Quantity
from aifsim.model.readings import Reading, SoftReading, log_density
from aifsim.model.sparse import Sparse, is_sparse, owners, sparse, times, written_out
from aifsim.model.tree import Piece, Tree
from aifsim.model.variables import Variable
from aifsim.wording import amount

if TYPE_CHECKING:
    import xarray


@attrs.frozen(eq=False, slots=False)
class Table:
    """P(variable | parents). A table of rewards has one number a leaf, and one label.

    A leaf of a number modality is the mean and standard deviation of a normal distribution.
    """

    variable: Variable
    parents: tuple[Variable, ...]  # as declared; `tree.reads` are those that matter
    tree: Tree
    leaves: Quantity  # (leaf, value)

    @classmethod
    def from_dense(cls, variable: Variable, parents: Sequence[Variable], cells: Array) -> Table:
        """The table of `variable` given `parents`, from (parents…, value) `cells`."""
        known: dict[bytes, int] = {}
        rows = np.ascontiguousarray(cells, np.float64).reshape(-1, len(variable.columns))
        leaves = np.array([known.setdefault(row.tobytes(), len(known)) for row in rows])
        distinct = Quantity.of(rows[np.unique(leaves, return_index=True)[1]])
        return cls(variable, tuple(parents), Tree.from_dense(parents, leaves), distinct)

    @property
    def name(self) -> str:
        """Its variable's name."""
        return self.variable.name

    @property
    def size(self) -> int:
        """The number of leaves."""
        return self.leaves.shape[0]

    @property
    def width(self) -> int:
        """The numbers that are stored for a leaf, on average."""
        cells = None if self.leaves.varies else self.leaves.stored()
        return -(-cells.nnz // self.size) if is_sparse(cells) else self.leaves.shape[1]

    def reads(self, role: str) -> tuple[str, ...]:
        """The names of the parents that matter and have this `role`."""
        return tuple(parent.name for parent in self.tree.reads if parent.role == role)

    @functools.cached_property
    def is_deterministic(self) -> bool:
        """Whether every case gives one label for sure, whatever is learned or fitted."""
        if self.leaves.varies:
            return False
        return len(cells := self.leaves.positive) == self.size and bool((cells == 1).all())

    @functools.cached_property
    def is_static(self) -> bool:
        """Whether this is the transition of a factor that keeps its value."""
        if self.tree.reads != (self.variable,) or not self.is_deterministic:
            return False
        return bool(self.leaves.stored()[self.tree.dense(self.tree.reads).leaves].diagonal().all())

    def array(self, numbers: Array | None = None) -> Array:
        """Written out: (parents…, value). With a batch's `numbers`, a last axis of lanes too."""
        return self.over(self.parents, numbers)

    def over(self, parents: Sequence[Variable], numbers: Array | None = None) -> Array:
        """As `array(numbers)`, with an axis for each of `parents`, which has all that matter."""
        self._check_size(parents)
        cases = self.tree.dense(parents).leaves
        if numbers is not None and self.leaves.varies:
            return np.asarray(self.leaves.array(numbers)[cases])
        rows = written_out(self.leaves.stored()[cases.ravel()])
        return rows.reshape(*cases.shape, -1, *[1] * (numbers is not None))

    def sparse(self, parents: Sequence[Variable] | None = None) -> Sparse:
        """The cells that are not 0, as a SciPy (case, value) array, before any learning.

        A case is a combination of `parents`, the last changing fastest; they include all that
        matter. Without them there is a row for each leaf, and `tree` says which a case has.
        """
        rows = sparse(self.leaves.stored())
        return rows if parents is None else rows[self.tree.dense(parents).leaves.ravel()]

    def labelled(self) -> xarray.DataArray:
        """Written out with labels, the variable's own axis first. A factor's is NAME_next."""
        import xarray

        own = f"{self.name}_next" if self.variable.role == "factor" else self.name
        coords = {own: list(self.variable.columns)} | {p.name: list(p.labels) for p in self.parents}
        return xarray.DataArray(np.moveaxis(self.array(), -1, 0), coords, list(coords), self.name)

    def _check_size(self, parents: Sequence[Variable]) -> None:
        cells = len(self.variable.columns) * math.prod(parent.size for parent in parents)
        if cells > limits.TABLE_CELLS:
            raise LimitError(
                f"written out, the table of {self.name} has {amount(cells)} numbers, past the "
                f"limit of {limits.TABLE_CELLS:,}"
            )

    # The rest builds circuits. `numbers` is the circuit's input of varying numbers.

    @functools.cached_property
    def expectation(self) -> Expectation:
        """What computes each leaf's probability under independent parents, in a circuit."""
        return Expectation(self.tree, self.size)

    def at(self, values: Mapping[str, Rows], numbers: Rows) -> Rows:
        """In a circuit with the input `numbers`: the row at each lane's `values` of the parents."""
        circuit = numbers.circuit
        return circuit.lookup(self.leaves.read(numbers), self.tree.walk(circuit, values))

    def draw(self, values: Mapping[str, Rows], numbers: Rows, uniform: Rows) -> Rows:
        """In a circuit: the index that `uniform` draws from the row `at(values, numbers)`."""
        if not is_sparse(cells := self.leaves.stored(numbers)):
            return self.at(values, numbers).sample(uniform)
        circuit, lengths = numbers.circuit, np.diff(cells.indptr)
        leaf, drawn = self.tree.walk(circuit, values), []
        # Rows of about one length are padded to it, so that a long one does not widen the rest.
        widths, kinds = np.unique(2 ** np.ceil(np.log2(lengths)).astype(int), return_inverse=True)
        for kind, width in enumerate(widths):
            rows, steps = np.flatnonzero(kinds == kind), np.arange(width)
            inside = steps < lengths[rows, None]
            places = (cells.indptr[rows, None] + steps) * inside
            row = circuit.lookup((kinds == kind).cumsum() - 1.0, leaf)
            step = circuit.lookup(cells.data[places] * inside, row).sample(uniform)
            drawn.append(circuit.lookup(cells.indices[places].ravel() * 1.0, row * width + step))
        return circuit.lookup(circuit.join(drawn), circuit.lookup(kinds * 1.0, leaf))

    def is_graded(self, reading: Reading) -> bool:
        """Whether `reading` is a number or weights, whose likelihood may be of any size."""
        return self.variable.is_number or isinstance(reading, SoftReading)

    def column(self, reading: Reading, numbers: Rows, ring: Ring = Ring.PLAIN) -> Rows:
        """In a circuit with the input `numbers`: each leaf's likelihood of the lane's `reading`.

        That is a label, weights or a number, as `Model.readings` gives it. The likelihood is 1 for
        a missing reading, and a log if `ring` is on logs. Only a log keeps an outlier's digits.
        """
        circuit, cells = numbers.circuit, self.leaves.stored(numbers)
        if isinstance(reading, SoftReading):
            logs = reading.log_likelihood(cells)
            return logs if ring.on_logs else logs.exp()
        if self.variable.is_number:
            logs = log_density(reading, cells)
            return logs if ring.on_logs else logs.exp()
        if is_sparse(cells):
            which = reading.equals(np.arange(float(self.variable.size)))
            seen = (reading < 0.0).choose(1.0, times(cells, which))
            return seen.log() if ring.on_logs else seen
        rows = cells.transpose()
        if isinstance(rows, Rows):
            seen = circuit.lookup(
                circuit.join([np.ones(self.size), rows]).reshape(-1, self.size), reading + 1.0
            )
            return seen.log() if ring.on_logs else seen
        padded = Tensor.of(circuit, np.vstack([np.ones(self.size), rows]), "vl").within(ring)
        return circuit.lookup(np.asarray(padded.cells), reading + 1.0)

    def likelihoods(self, reading: Reading, numbers: Rows, ring: Ring = Ring.PLAIN) -> list[Tensor]:
        """Small tensors over the parents, whose product is the probability of `reading`.

        `numbers` and `ring` are as for `column`.
        """
        # Numbers that vary may become as small as they like, so their products are rescaled.
        varies = self.leaves.varies or self.is_graded(reading)
        shrinkage = -100.0 if varies else math.log(self.leaves.positive.min(initial=1.0))
        return self.spread(self.column(reading, numbers, ring), ring, shrinkage)

    def spread(self, column: Rows, ring: Ring, shrinkage: float = -100.0) -> list[Tensor]:
        """Small tensors over the parents, whose product in `ring` is their leaf's cell of `column`.

        `shrinkage` is the log of the least of those.
        """
        circuit = column.circuit
        column = circuit.join([column, ring.one])
        return [Tensor.of(circuit, column[p.leaves], p.names, shrinkage) for p in self.tree.pieces]

    def tensor(self, numbers: Rows, own: Dim, piece: Piece | None = None) -> Tensor:
        """The table as a tensor over what it reads and an axis called `own`.

        `numbers` is the circuit's input. With `piece`, it is 0 outside that piece's cases.
        """
        circuit, piece = numbers.circuit, piece or self.tree.dense(self.tree.reads)
        if is_sparse(cells := self.leaves.stored(numbers)):
            cases = np.flatnonzero(piece.leaves >= 0)
            cells, shape = cells[piece.leaves.ravel()[cases]], (*piece.leaves.shape, cells.shape[1])
            listed = Listed(cases[owners(cells)] * shape[-1] + cells.indices, cells.data)
            return Tensor(circuit, (*piece.names, own), shape, listed)
        self._check_size(piece.scope)
        rows, nothing = self.leaves.read(numbers), np.zeros((1, self.variable.size))
        padded: Rows | Array
        if isinstance(rows, Rows):
            padded = circuit.join([rows, nothing]).reshape(-1, self.variable.size)
        else:
            padded = np.concatenate([rows, nothing])
        tensor = Tensor.of(circuit, padded[piece.leaves], (*piece.names, own))
        return attrs.evolve(tensor, shrinkage=0.0)  # a conditional table keeps the total mass

    def weights_from(self, joints: Sequence[Rows], action: Mapping[str, int] | None = None) -> Rows:
        """The probability of each leaf, from `joints`: the belief over each piece's scope.

        With `action`, which gives each control's index, the joints are over the factors alone.
        """
        circuit, action = joints[0].circuit, action or {}
        cases = [
            p.leaves[tuple(action.get(name, slice(None)) for name in p.names)]
            for p in self.tree.pieces
        ]
        leaves = np.concatenate(cases, axis=None)
        order = np.argsort(leaves, kind="stable")[np.count_nonzero(leaves < 0) :]
        return circuit.sums(
            self.size, leaves[order], circuit.join(joints)[order], np.ones(len(order))
        )
