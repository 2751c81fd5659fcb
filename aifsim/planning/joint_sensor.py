"""All the modalities as one sensor, whose reading is the combination of theirs."""

import functools
import math
from typing import Any

import numpy as np

from aifsim.circuits.rows import Rows
from aifsim.circuits.tape import Array
from aifsim.errors import LimitError
from aifsim.model.dynamic import Model
from aifsim.model.ending import GOES_ON
from aifsim.model.numbers import Quantity
from aifsim.model.outcomes import Outcomes
from aifsim.model.sparse import LEAST_CELLS, is_sparse, outer, owners, suits
from aifsim.model.table import Table
from aifsim.model.tree import Tree
from aifsim.model.variables import Variable
from aifsim.wording import amount

_CELLS = 2**22  # leaves times joint readings


class JointSensor:
    """P(o₁, …, oₘ | parents) = Πₘ Aₘ(oₘ | parents), as one table.

    `readings` is (modality, joint reading): each modality's label in each combination. `way_out`
    ends the error if there are too many.
    """

    def __init__(self, model: Model, way_out: str) -> None:
        self._tables = tables = list(map(model.as_labels, model.modalities))
        self._ending = model.ending
        trees = [table.tree for table in tables] + (model.ending.conditions if model.ending else [])
        sizes = [table.variable.size for table in tables]
        self.size = math.prod(sizes)
        fixed = not any(table.leaves.varies for table in tables)
        # About how many joint readings a leaf can give.
        width = math.prod(len(t.leaves.positive) // t.size for t in tables) if fixed else self.size
        found = Tree.product(trees, _CELLS // width) if self.size <= _CELLS else None
        cells = stored = math.inf if found is None else len(found[1]) * self.size
        if found and fixed and cells > LEAST_CELLS:
            widths = [np.diff(t.sparse().indptr)[found[1][:, k]] for k, t in enumerate(tables)]
            stored = np.prod(widths, axis=0, dtype=float).sum()
        self._is_sparse = fixed and suits(stored, cells)
        if found is None or (stored if self._is_sparse else cells) > _CELLS:
            raise LimitError(
                f"the modalities have {amount(self.size)} joint readings, which with their "
                f"parents' cases is past the limit of {_CELLS:,} numbers. {way_out}"
            )
        tree, self._parts = found
        # Only the leaves' chances are asked of this table; `outcomes` supplies the numbers.
        self.table = Table(
            Variable("readings", (0,)),
            tree.reads,
            tree,
            Quantity.of(np.ones((len(self._parts), 1))),
        )
        self.readings: Array = np.indices(sizes, np.int32).reshape(len(sizes), self.size)

    def outcomes(self, numbers: Rows) -> Outcomes:
        """The probability of each joint reading at each leaf."""
        if self._is_sparse:
            parts = (t.sparse()[self._parts[:, k]] for k, t in enumerate(self._tables))
            return Outcomes(self.table, functools.reduce(outer, parts))
        rows = [
            table.leaves.read(numbers)[self._parts[:, k]] for k, table in enumerate(self._tables)
        ]

        def dense(a: Any, b: Any) -> Any:
            return (a[:, :, None] * b[:, None, :]).reshape(len(self._parts), -1)

        cells = functools.reduce(dense, rows, np.ones((len(self._parts), 1)))
        return Outcomes(self.table, cells)

    def going_on(self, outcomes: Outcomes) -> list[Outcomes]:
        """For each phase of `until`, those probabilities with 0 where the trial ends."""
        if not (ending := self._ending):
            return [outcomes]
        goes_on, phases = self._parts[:, len(self._tables) :] == GOES_ON, []
        for phase in range(len(ending.phases)):
            conditions = ending.conditions_at(self.readings, phase)
            if is_sparse(cells := outcomes.values):
                cells = cells.copy()
                cells.data *= goes_on[owners(cells), conditions[cells.indices]]
            else:
                cells = cells * goes_on[:, conditions]
            phases.append(Outcomes(self.table, cells))
        return phases
