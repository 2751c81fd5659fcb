"""A labelled table that knows which of its variables are conditioned on."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from aifsim.circuits.circuit import Circuit
from aifsim.circuits.tape import Array
from aifsim.circuits.tensors import Tensor, contract
from aifsim.display import Block, Grid, abridged, as_text, displayed
from aifsim.errors import DataError, ZeroMassError
from aifsim.model.variables import Label, Variable
from aifsim.wording import listing, suggest

if TYPE_CHECKING:
    import xarray

Seen = dict[str, tuple[Label, bool]]  # a label, and whether it is to the right of the bar


def title(unconditioned: Sequence[str], conditioned: Sequence[str]) -> str:
    """P(X, Y | Z)"""
    if not unconditioned:
        return "1"
    return f"P({', '.join(unconditioned)}{' | ' * bool(conditioned)}{', '.join(conditioned)})"


def _evaluated(tensor: Tensor, names: Sequence[str]) -> Array:
    return tensor.circuit.compile([tensor.rows(names)])()[0][:, 0]


@displayed
class Factor:
    """P(unconditioned | conditioned), or any table of non-negative numbers read that way.

    `table` is a DataArray with labels on every axis, and `conditioned` names the axes to the right
    of the bar. `Factor.of` makes one from lists. Each operation returns a new factor.
    """

    def __init__(self, table: xarray.DataArray, conditioned: Iterable[str] = ()) -> None:
        names = [str(dim) for dim in table.dims]
        conditioned = [conditioned] if isinstance(conditioned, str) else list(conditioned)
        for name in names:
            if name not in table.coords or not table.indexes[name].is_unique:
                raise DataError(f"the axis {name} needs labels, each of them once.")
        self._variables = {
            name: Variable(name, tuple(table[name].values.tolist())) for name in names
        }
        self.conditioned = tuple(self._known(name) for name in conditioned)
        self.unconditioned = tuple(name for name in names if name not in conditioned)
        self.table = table.astype(float).transpose(*self.unconditioned, *self.conditioned)
        if not (np.isfinite(self.table.values) & (self.table.values >= 0)).all():
            raise DataError(f"{self.title}: every entry must be a finite number, 0 or more.")
        # Variables fixed by `reduce`: they have no axis, but keep their place in the title.
        self._seen: Seen = {}
        self._conditions: tuple[str, ...] = ()  # such as do(x=1), for the title

    @classmethod
    def of(
        cls, cells: Any, labels: Mapping[str, Sequence[Label]], conditioned: Iterable[str] = ()
    ) -> Factor:
        """A factor from `cells`: nested lists or an array, with an axis for each key of `labels`.

        `labels` maps each variable to its labels, and `conditioned` names those to the right of the
        bar.
        """
        import xarray

        shape = tuple(len(values) for values in labels.values())
        try:
            array = np.asarray(cells, float)
        except (TypeError, ValueError):
            raise DataError("the cells must be numbers, in lists of equal length.") from None
        if array.shape not in (shape, (np.prod(shape),)):
            raise DataError(
                f"the labels call for the shape {shape}, and the cells have {array.shape}."
            )
        coords = {name: list(values) for name, values in labels.items()}
        return cls(xarray.DataArray(array.reshape(shape), coords, list(coords)), conditioned)

    def _known(self, name: str) -> str:
        if name not in self._variables:
            raise DataError(
                f"the factor has no variable {name!r}. {suggest(name, self._variables)}"
            )
        return name

    def _made(
        self, cells: Array, names: Iterable[Any], seen: Seen, other: Factor | None = None
    ) -> Factor:
        """From `cells` over the variables `names` of this factor, and of any `other`."""
        other = other or self
        variables, left = (
            other._variables | self._variables,
            self.unconditioned + other.unconditioned,
        )
        labels = {name: variables[name].labels for name in names}
        factor = Factor.of(cells, labels, [name for name in labels if name not in left])
        factor._seen = seen
        factor._conditions = tuple(dict.fromkeys(self._conditions + other._conditions))
        return factor

    def _tensor(self, circuit: Circuit) -> Tensor:
        return Tensor.of(circuit, self.table.values, self.table.dims)

    def join(self, other: Factor) -> Factor:
        """The product with `other`. A variable is unconditioned if it is so in either factor."""
        for name in self._variables.keys() & other._variables.keys():
            ours, theirs = self._variables[name].labels, other._variables[name].labels
            if set(ours) != set(theirs):
                raise DataError(
                    f"the labels of {name} differ: {listing(ours)} and {listing(theirs)}."
                )
            if ours != theirs:
                aligned = Factor(other.table.sel({name: list(ours)}), other.conditioned)
                aligned._seen, aligned._conditions = other._seen, other._conditions
                return self.join(aligned)
        for one, two in ((self, other), (other, self)):
            for name, (label, _) in one._seen.items():
                if name in two._variables or two._seen.get(name, (label,))[0] != label:
                    raise DataError(
                        f"only one of the factors is reduced to {name} = {label!r}. Reduce both."
                    )
        left = self.unconditioned + other.unconditioned
        names, circuit = [*dict.fromkeys(left + self.conditioned + other.conditioned)], Circuit()
        product = contract(self._tensor(circuit), other._tensor(circuit), names)
        seen = other._seen | self._seen | {n: s for n, s in other._seen.items() if not s[1]}
        return self._made(_evaluated(product, names), names, seen, other)

    __mul__ = join

    def eliminate(self, *names: str) -> Factor:
        """The factor with the unconditioned variables `names` summed out."""
        for name in names:
            if self._known(name) in self.conditioned:
                raise DataError(
                    f"{name} is conditioned on in {self.title}. Join its own factor first."
                )
        kept = [name for name in self.unconditioned + self.conditioned if name not in names]
        cells = _evaluated(self._tensor(Circuit()).marginal(kept), kept)
        return self._made(cells, kept, self._seen)

    def reduce(self, evidence: Mapping[str, Label] | None = None, /, **labels: Label) -> Factor:
        """The factor with only the rows that agree with `evidence`, which has labels by name.

        `labels` gives more of them as keywords. The observed variables lose their axes.
        """
        indices, seen = {}, dict(self._seen)
        for name, label in {**(evidence or {}), **labels}.items():
            variable = self._variables[self._known(name)]
            if (index := variable.find(label)) is None:
                raise DataError(variable.unknown(label))
            indices[name], seen[name] = index, (variable.labels[index], name in self.conditioned)
        table = self.table.isel(indices, drop=True)
        return self._made(table.values, table.dims, seen)

    def normalise(self) -> Factor:
        """The factor scaled to sum to 1 for each case of its conditioned variables.

        What it was reduced to moves to the right of the bar. A total of 0 raises `ZeroMassError`.
        """
        totals = self.eliminate(*self.unconditioned).table.values
        for case in np.argwhere(np.atleast_1d(totals) == 0):
            labels = [
                f"{n} = {self._variables[n].labels[k]!r}"
                for n, k in zip(self.conditioned, case, strict=False)
            ]
            raise ZeroMassError(
                f"{self.title} is zero throughout{' where ' * bool(labels)}{', '.join(labels)}, "
                "so it cannot be normalised."
            )
        seen = {name: (label, True) for name, (label, _) in self._seen.items()}
        return self._made(self.table.values / totals, self.table.dims, seen)

    def given(self, evidence: Mapping[str, Label], conditions: Iterable[str] = ()) -> Factor:
        """The same table, whose title also names `evidence`: labels that it already reflects.

        `conditions` are more of what it reflects, as text, such as "do(rain=yes)".
        """
        seen = self._seen | {name: (label, True) for name, label in evidence.items()}
        factor = self._made(self.table.values, self.table.dims, seen)
        factor._conditions += tuple(conditions)
        return factor

    def __getitem__(self, case: Mapping[str, Label]) -> float:
        """The entry for a label of every variable."""
        if (table := self.reduce(case).table).ndim:
            raise DataError(f"give a label for {listing(table.dims)} too.")
        return float(table)

    @property
    def title(self) -> str:
        """What the table holds, such as "P(rain | wet=yes)"."""
        left, right = (
            [f"{n}={label}" for n, (label, side) in self._seen.items() if side == s]
            for s in (False, True)
        )
        return title([*self.unconditioned, *left], [*self.conditioned, *right, *self._conditions])

    def _blocks(self) -> list[Block]:
        names = self.conditioned + self.unconditioned
        cases = itertools.product(*(self._variables[name].labels for name in names))
        cells = zip(cases, self.table.transpose(*names).values.flat, strict=True)
        rows = ([*map(str, case), f"{p:.6g}"] for case, p in cells)
        grid = Grid(itertools.chain([[*names, "p"]], rows), len(names), length=self.table.size)
        return [self.title, grid]

    def __repr__(self) -> str:
        return as_text(abridged(self._blocks()))
