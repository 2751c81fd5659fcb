"""Where in a spec a table may be given from Python, and which axes it has there."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import attrs
import numpy as np

from aifsim.errors import Error, SpecError
from aifsim.model.variables import Label, Variable
from aifsim.spec import dynamic, network
from aifsim.spec.entries import Entry
from aifsim.spec.expressions import where
from aifsim.spec.layers import Document, Layers
from aifsim.spec.merging import label_key
from aifsim.spec.overlays import TABLED, overlay
from aifsim.spec.variables import (
    declare,
    members,
    read_labels,
    read_parameters,
    read_parents,
    read_references,
)

Path: TypeAlias = tuple[Any, ...]  # keys of tables, and positions in lists
# What one case gives. Scores are a number for each label, and a normal is a mean and an sd.
Kind: TypeAlias = Literal["distribution", "scores", "normal", "number"]

_DECLARING = ("values", "type", "for_each", "depends_on")
_MATRICES = {
    ("system", "A"): ("state", "state"),
    ("system", "B"): ("state", "control"),
    ("system", "C"): ("reading", "state"),
    ("system", "process_cov"): ("state", "state"),
    ("system", "observation_cov"): ("reading", "reading"),
    ("system", "initial", "mean"): ("state",),
    ("system", "initial", "cov"): ("state", "state"),
    ("cost", "Q"): ("state", "state"),
    ("cost", "R"): ("control", "control"),
    ("cost", "target"): ("state",),
    ("environment", "start", "cov"): ("state", "state"),
}


class Place(NamedTuple):
    """A path to a table, in its parts."""

    layers: tuple[Path, ...]  # the overlays and inner specs that it lies in, the outermost first
    owner: Path  # the variable, family, member or reward. A Gaussian matrix has none
    field: Path
    rows: Path  # the labels of the first parents, if it is only a part of the table

    @property
    def prefix(self) -> Path:
        return sum(self.layers, ())

    @property
    def path(self) -> Path:
        return *self.prefix, *self.owner, *self.field, *self.rows


def place_of(path: Path, layers: tuple[Path, ...] = ()) -> Place | None:
    """None where a spec has no table."""
    match path:
        case ("scenarios", _, *rest) | ("environment", "model", *rest):
            return place_of(tuple(rest), (*layers, path[:2]))
        case ("agent" | "reference", "lower", "spec", *rest):
            return place_of(tuple(rest), (*layers, path[:3]))
        case (section, _, *rest) if section in TABLED:
            cut = 4 if rest[:1] == ["members"] else 2
        case _:
            return Place(layers, (), path, ()) if path in _MATRICES else None
    match path[cut:]:
        case ("table", *rest) | ("rules", int(), "table", *rest) | ("learn", "counts", *rest):
            return Place(layers, path[:cut], path[cut : len(path) - len(rest)], tuple(rest))
        case ("initial" | "habit" | "preference" | "utility",) | ("learn", "rate"):
            return Place(layers, path[:cut], path[cut:], ())
    return None


@attrs.frozen
class Axis:
    """A variable, and the names that an axis or an argument may have to stand for it."""

    variable: Variable
    names: tuple[str, ...]  # the first is the usual one

    @property
    def name(self) -> str:
        return self.names[0]

    def find(self, label: Any) -> int | None:
        """The index of `label`. True and False also stand for 1 and 0, as in an expression."""
        label = label.item() if isinstance(label, np.generic) else label
        index = self.variable.find(label)
        if index is None and isinstance(label, bool):
            return self.variable.find(int(label))
        return index


@attrs.frozen
class Shape:
    """What a table is laid out by, for one variable or one member of a family."""

    entry: Entry  # for its place in errors, and its family's indices
    kind: Kind
    parents: tuple[Axis, ...]
    own: Axis | None  # none if a case is one number
    given: Mapping[str, Label] = attrs.Factory(dict)  # the parents that the place itself fixes
    by_tick: bool = False  # whether it may have a row for each tick

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(axis.variable.size for axis in self.parents)

    @property
    def axes(self) -> tuple[Axis, ...]:
        return (*self.parents, self.own) if self.own else self.parents

    @property
    def is_matrix(self) -> bool:
        """Whether it is one of a Gaussian model's."""
        return self.kind == "scores" and bool(self.parents) and not self.by_tick

    @property
    def indices(self) -> Mapping[str, Label]:
        return self.entry.scope.indices

    def within(self, index: int) -> Shape:
        """Of the part for one label of the first parent."""
        first, *others = self.parents
        given = {**self.given, first.name: first.variable.labels[index]}
        return attrs.evolve(self, parents=tuple(others), given=given)

    def at(self, case: Sequence[Any]) -> str:
        """The words for a `case`, which has an index along each of the first axes."""
        labels = {a.name: a.variable.labels[k] for a, k in zip(self.axes, case, strict=False)}
        return where({**self.indices, **self.given, **labels})

    def certain(self, label: Any, place: str) -> Any:
        """The distribution that is sure of `label`, which the words `place` say where to find."""
        own = self.axes[-1]
        if (index := own.find(label)) is not None:
            return {label_key(str(own.variable.labels[index])): 1}
        if isinstance(label, list | dict) or label == "uniform" or str(label).startswith("="):
            return label
        raise self.error(f"{place}, {own.variable.unknown(label)}")

    def error(self, cause: str, kind: type[Error] = SpecError) -> Error:
        return self.entry.error(cause, kind)


def _declarations(tables: Any) -> Any:
    """Of a section's variables or a family's members, what gives them labels and parents."""

    def declared(said: Any) -> Any:
        if not isinstance(said, dict):
            return said
        own = {"members": _declarations(said["members"])} if "members" in said else {}
        return {key: said[key] for key in _DECLARING if key in said} | own

    if not isinstance(tables, dict):
        return tables
    return {name: declared(said) for name, said in tables.items()}


class Shapes:
    """The shapes of the tables in `documents`, of which a later one lies on top of an earlier.

    Only declarations are merged, since the tables are not yet in a form that can be.
    """

    def __init__(self, documents: Sequence[Any], source: str) -> None:
        self.layers = Layers([each for each in documents if isinstance(each, dict)])
        self._source = source

    @functools.cached_property
    def _spec(self) -> Entry:
        document: Document = {}
        for layer in self.layers.documents:
            said = {key: _declarations(layer[key]) for key in TABLED if key in layer}
            said |= {key: layer[key] for key in ("parameters", "kind") if key in layer}
            document = overlay(document, said, self._source)
        spec = Entry(document, self._source)
        return spec.within(read_parameters(spec))

    @functools.cached_property
    def _declared(self) -> dict[Path, dict[str, tuple[Variable | None, Entry]]]:
        """By the keys of a variable, family or reward, and then by member."""
        is_network = self._spec["kind"].value == "network"
        declared, scope = declare(self._spec, (network if is_network else dynamic).SECTIONS)
        found: dict[Path, dict[str, tuple[Variable | None, Entry]]] = {}
        for item in declared.values():
            member = "_".join(map(str, item.entry.scope.indices.values()))
            found.setdefault(item.entry.keys, {})[member] = item.variable, item.entry
        for entry in self._spec.within(scope)["rewards"].table().values():
            found[entry.keys] = {"_".join(k): (None, each) for k, each in members(entry).items()}
        return found

    def declares(self, place: Place) -> bool:
        """Whether anything gives the labels of the variable at `place`."""
        keys = ("depends_on",) if place.owner[:1] == ("rewards",) else ("values", "type")
        return any(self.layers.get(*place.owner[:2], key) is not None for key in keys)

    def are_known(self, place: Place) -> bool:
        try:
            return bool(self.of(place))
        except Error:
            return False

    def of(self, place: Place, depends_on: Any = None) -> dict[str, Shape]:
        """By member; a lone variable's is "". A rule has a `depends_on` of its own."""
        path = place.path
        if not place.owner:
            return {"": self._matrix(Entry(None, self._source, path), _MATRICES[place.field])}
        if (family := self._declared.get(place.owner[:2])) is None:
            raise self._spec[place.owner[0]].error("this kind of spec has no such section.")
        for member in place.owner[3:]:
            Entry({member: {}}, self._source, place.owner[:3]).table(family)
            family = {member: family[member]}
        shapes = {}
        for member, (variable, said) in family.items():
            if depends_on is not None:
                said = attrs.evolve(said, value={"depends_on": depends_on})
            entry = Entry(None, self._source, path, said.scope)
            shapes[member] = _shape(entry, place.field, variable, said)
        return shapes

    def _matrix(self, entry: Entry, kinds: tuple[str, ...]) -> Shape:
        def axis(kind: str, *names: str) -> Axis:
            keys = "system", f"{kind}s"
            said = Entry(self.layers.get(*keys), self._source, keys, self._spec.scope)
            labels = () if kind != "state" and not said.value else read_labels(said)
            return Axis(Variable(f"{kind}s", tuple(map(str, labels))), (*names, f"{kind}_value"))

        *rows, column = kinds
        own = f"{column}_other" if column in rows else column
        return Shape(
            entry, "scores", tuple(axis(row, row, f"{row}_next") for row in rows), axis(column, own)
        )


def _parents(said: Entry) -> Iterator[Axis]:
    """A member that is listed alone may also go by its family's name, or by how it is listed."""
    parents = read_parents(said)
    items = said["depends_on"].items() if parents else []
    alone = {found[0]: item.value for item in items if len(found := read_references(item)) == 1}
    families = [text.partition("[")[0].strip() for text in alone.values()]
    for parent in parents:
        text = alone.get(parent, parent.name)
        family = text.partition("[")[0].strip()
        names = parent.name, text, *[family] * (families.count(family) == 1), f"{parent.name}_value"
        yield Axis(parent, tuple(dict.fromkeys(map(str, names))))


def _shape(entry: Entry, field: Path, variable: Variable | None, said: Entry) -> Shape:
    is_table = field[-1] in ("table", "counts")
    parents = tuple(_parents(said)) if is_table else ()
    if variable is None:
        return Shape(entry, "number", parents, None)
    plain = tuple(dict.fromkeys((variable.name, str(said.keys[1]), f"{variable.name}_value")))
    later = tuple(f"{name}_next" for name in plain[:-1]) if variable.role == "factor" else ()
    if field[-1] == "counts":  # a factor with no parents depends on itself
        return Shape(entry, "number", parents or (Axis(variable, plain),) * bool(later), None)
    if variable.is_number:
        if not is_table:
            raise entry.error(
                f"{variable.name} is a number, and has no labels. Give an expression."
            )
        return Shape(entry, "normal", parents, Axis(Variable(plain[0], variable.columns), plain))
    own = Axis(variable, (later or plain) if is_table else (*plain, *later))
    kind: Kind = "scores" if field[-1] in ("utility", "rate") else "distribution"
    return Shape(entry, kind, parents, own, by_tick=field[-1] in ("preference", "utility"))
