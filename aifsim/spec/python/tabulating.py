"""Turns what Python gives for a spec or its overrides into what a TOML file would hold."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from pathlib import Path as Folder
from typing import Any

import numpy as np

from aifsim.spec.documents import is_labelled, plain
from aifsim.spec.layers import Document, Layers, lookup
from aifsim.spec.merging import RIVALS
from aifsim.spec.overlays import TABLED
from aifsim.spec.python import cells
from aifsim.spec.python.functions import check_calls
from aifsim.spec.python.shapes import Path, Place, Shape, Shapes, place_of

_WORLD = ("environment", "model")


def _get(document: Any, path: Path) -> Any:
    return functools.reduce(operator.getitem, path, document)


def _put(document: Document, path: Path, value: Any) -> None:
    for key in path[:-1]:
        document = document[key] if isinstance(key, int) else document.setdefault(key, {})  # type: ignore[index]
    document[path[-1]] = value


def _names(table: Any) -> set[Any]:
    """Of its axes or arguments."""
    if callable(table):
        code = getattr(table, "__code__", None)
        return set(code.co_varnames[: code.co_argcount]) if code else set()
    if not is_labelled(table):
        return set()
    return {*table.dims} if hasattr(table, "dims") else {*table.index.names}


class Tabulating:
    """Copies a spec and its overrides in TOML's types. Tables wait until every label is known.

    `finish` writes them into the copies. `overrides` are earlier ones, as plain documents.
    """

    def __init__(self, overrides: Sequence[Document] = ()) -> None:
        self._documents: list[Document] = []
        self._overrides = list(overrides)
        self._waiting: list[tuple[Document, str, bool, Place]] = []
        self._shapes: dict[tuple[Any, ...], Shapes] = {}
        self._generated: set[Path] = set()  # members' keys that a family's one table has set

    def under(self, document: Document) -> None:
        """Puts a plain document beneath the others."""
        self._documents.insert(0, document)

    def add(self, document: Any, source: str, is_override: bool = False) -> Document:
        places = []

        def waits(path: Path) -> bool:
            places.append(place_of(path))
            return places[-1] is not None

        copy: Document = plain(document, source, Folder.cwd(), waits=waits)
        (self._overrides if is_override else self._documents).append(copy)
        self._waiting += [(copy, source, is_override, place) for place in places if place]
        return copy

    def finish(self) -> None:
        for document, source, _, place in self._waiting:
            layers = self._shapes_in(place.layers, source, None).layers
            if own := _own_parent(place, _get(document, place.path), layers):
                _put(document, (*place.prefix, *place.owner, "depends_on"), [own])
        self._shapes.clear()
        for waiting in self._waiting:
            self._tabulate(*waiting)

    def _shapes_in(self, layers: Sequence[Path], source: str, sections: Path | None) -> Shapes:
        """Inside these `layers`. Of the overrides only these `sections` count, or for None, all."""
        if (key := (*layers, source, sections)) not in self._shapes:
            late = [
                {key: each[key] for key in each if sections is None or key in sections}
                for each in self._overrides
            ]
            stack = self._documents + late
            for keys in layers:
                inside = [lookup(each, keys) for each in stack]
                if keys[0] == "scenarios":  # overrides come after a scenario
                    stack = [*self._documents, *inside, *late]
                elif keys == _WORLD:
                    stack += inside
                else:
                    stack = [{"parameters": Layers(stack).get("parameters") or {}}, *inside]
            self._shapes[key] = Shapes(stack, source)
        return self._shapes[key]

    def _scenarios(self) -> list[Path]:
        return [("scenarios", name) for name in Layers(self._documents).names("scenarios")]

    def _tabulate(self, document: Document, source: str, is_override: bool, place: Place) -> None:
        try:
            table = _get(document, place.path)
        except (KeyError, IndexError, TypeError):
            table = None
        if not (callable(table) or hasattr(table, "ndim")):  # an sd, which went with its mean
            return
        sections = None if is_override else ("parameters",) * callable(table)
        shapes = self._shapes_in(place.layers, source, sections)
        if place.owner and not shapes.declares(place):  # a scenario or an override may do so
            stacks = [place.layers, *((each, *place.layers) for each in self._scenarios())]
            others = (self._shapes_in(layers, source, None) for layers in stacks)
            shapes = next((other for other in others if other.declares(place)), shapes)
        if isinstance(table, np.ndarray) and not shapes.are_known(place):
            _put(document, place.path, plain(table, source, None, place.path))
            return  # reading the spec will say what is wrong, unless an overlay mends it
        self._write(document, place, table, shapes)
        is_whole = place.owner and len(place.field) == 1 and not place.rows
        if callable(table) and is_whole and not (is_override or place.layers):
            for keys in (*self._scenarios(), _WORLD):
                moved = place._replace(layers=(keys,))
                other = self._shapes_in([keys], source, sections)
                if self._is_outdated(moved, shapes, other):
                    self._write(document, moved, table, other)

    def _is_outdated(self, place: Place, before: Shapes, after: Shapes) -> bool:
        """Whether the overlay at `place` changes a table's labels, and gives no other table."""
        said = Layers(self._documents).get(*place.prefix)
        if not (isinstance(said, dict) and said.keys() & {"parameters", *TABLED}):
            return False
        if _sets(lookup(said, place.owner), place.field[0]):
            return False
        old, new = ({k: v.axes for k, v in each.of(place).items()} for each in (before, after))
        return old != new

    def _write(self, document: Document, place: Place, table: Any, shapes: Shapes) -> None:
        owner, depends_on = (*place.prefix, *place.owner), None
        if place.field[0] == "rules":
            depends_on = _get(document, (*owner, *place.field[:2])).get("depends_on", [])
        members = shapes.of(place, depends_on)
        if place.rows and place.rows[-1] in cells.NORMAL:
            whole = place._replace(rows=place.rows[:-1])
            shape = _within(next(iter(shapes.of(whole, depends_on).values())), whole.rows)
            if shape.kind == "normal" and all(
                a.find(place.rows[-1]) is None for a in shape.parents[:1]
            ):
                return self._write(document, whole, _get(document, whole.path), shapes)
        if len(place.owner) == 2 and "" not in members:
            members = self._following(members, place, shapes.layers, document)
        members = {name: _within(shape, place.rows) for name, shape in members.items()}
        for function in filter(callable, table.values() if isinstance(table, dict) else [table]):
            check_calls(function, [*members.values()])
        written = {}
        for name, shape in members.items():
            written[name], shape = cells.written(table, shape)
            if shape.by_tick and shape.parents and shape.parents[0].name == "step":
                _put(document, (*owner, "preference_by"), "step")
        first, *others = written.values()
        keys = {(*place.owner, name, place.field) for name in members}
        if all(other == first for other in others) and self._generated.isdisjoint(keys):
            return _put(document, place.path, first)
        if place.rows or place.field[0] == "rules":
            cause = "this differs among the family's members, as only a whole table can."
            raise shape.error(f"{cause} Give the whole, or use `members`.")
        _put(document, place.path, None)
        del _get(document, place.path[:-1])[place.path[-1]]
        if place.owner[0] == "rewards":  # they have no `members`
            parents = shapes.layers.get(*place.owner, "depends_on")
            rules = [_rule(members[name], parents, value) for name, value in written.items()]
            return _put(document, (*owner, "rules"), rules)
        self._generated |= keys
        for name, value in written.items():
            _put(document, (*owner, "members", name, *place.field), value)
        return None

    def _following(
        self, members: dict[str, Shape], place: Place, layers: Layers, document: Document
    ) -> dict[str, Shape]:
        """A family's members, less the exceptions to this table. Not all can be exceptions."""

        def without(said: Any) -> dict[str, Shape]:
            return {
                name: shape
                for name, shape in members.items()
                if (*place.owner, name, place.field) in self._generated
                or not _sets(lookup(said, ("members", name)), place.field[0])
            }

        own = lookup(document, (*place.prefix, *place.owner))
        return without(layers.get(*place.owner)) or without(own) or members


def _sets(said: Any, key: str) -> bool:
    return isinstance(said, dict) and bool(said.keys() & {key, RIVALS.get(key)})


def _within(shape: Shape, rows: Path) -> Shape:
    """Of the part of a table that lies under these labels, or positions, of its first parents."""
    for key in rows:
        if not shape.parents:
            raise shape.error("the table is nested deeper than its `depends_on`.")
        parent = shape.parents[0].variable
        index = key if isinstance(key, int) else parent.find(key)
        if index is None or index >= parent.size:
            raise shape.error(parent.unknown(key))
        shape = shape.within(index)
    return shape


def _own_parent(place: Place, table: Any, layers: Layers) -> str | None:
    """A factor that lists no parents depends on itself, if its table names it as one."""
    if place.owner[:1] != ("factors",) or place.field != ("table",) or place.rows:
        return None
    if any(layers.get(*place.owner[:cut], "depends_on") is not None for cut in (2, 4)):
        return None
    family, indices = place.owner[1], layers.names(*place.owner[:2], "for_each")
    is_table = callable(table) or table.ndim > 1
    if not (is_table and _names(table) & {family, "_".join(place.owner[1::2])}):
        return None
    return f"{family}[{', '.join(indices)}]" if indices else str(family)


def _rule(member: Shape, parents: Any, table: Any) -> Document:
    when = " and ".join(f"{index} == {label!r}" for index, label in member.indices.items())
    return {"when": when} | (
        {"depends_on": parents, "table": table} if parents else {"then": table}
    )
