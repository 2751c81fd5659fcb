"""What a stack of overlays says of names and labels, before it has been merged or checked."""

import functools
from collections.abc import Sequence
from typing import Any, TypeAlias

import attrs

from aifsim.errors import Error
from aifsim.spec.entries import Entry
from aifsim.spec.merging import Labels, Layout
from aifsim.spec.variables import axes_of, declare, members, read_labels, read_parameters

Document: TypeAlias = dict[str, Any]
Keys: TypeAlias = tuple[str, ...]

DECLARING = ("controls", "factors", "modalities", "variables")


def lookup(document: Any, keys: Keys) -> Any:
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def union(old: Any, new: Any) -> Any:
    """Tables merge key by key, whatever they mean."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return old if new is None else new
    return old | {key: union(old.get(key), value) for key, value in new.items()}


@attrs.frozen
class Layers:
    """Documents, of which a later one lies on top of an earlier."""

    documents: Sequence[Any]

    def get(self, *keys: str) -> Any:
        return functools.reduce(union, (lookup(each, keys) for each in self.documents), None)

    def names(self, *keys: str) -> list[str]:
        """The keys of a table."""
        tables = [lookup(each, keys) for each in self.documents]
        return list(dict.fromkeys(k for table in tables if isinstance(table, dict) for k in table))

    def plugin(self, keys: Keys) -> Any:
        """The name of the plugin at these keys; None if it is the default."""
        for each in reversed(self.documents):
            found = lookup(each, keys)
            if name := found if isinstance(found, str) else lookup(found, ("use",)):
                return name
        return None

    def _entry(self, value: Any) -> Entry:
        scope = read_parameters(Entry({"parameters": self.get("parameters")}, ""))
        return Entry(value, "", (), scope)

    def states(self) -> Labels:
        """Of a Gaussian model."""
        try:
            return tuple(map(str, read_labels(self._entry(self.get("system", "states")))))
        except Error:
            return None

    def members(self, keys: Keys) -> set[str]:
        """The names of a family's members; none if they cannot be told."""
        try:
            return {*map("_".join, members(self._entry({"for_each": self.get(*keys, "for_each")})))}
        except Error:
            return set()

    def layout(self, keys: Keys) -> Layout:
        """Of a variable, a reward or a family; or of a member, at SECTION.NAME.members.MEMBER."""
        said = {
            key: union(self.get(*keys[:2], key), self.get(*keys, key))
            for key in ("values", "depends_on", "for_each")
        }
        return Layout(said["values"], said["depends_on"], lambda: self._axes(said, keys[3:]))

    def _axes(self, said: Document, member: Keys) -> list[Labels]:
        parents = said["depends_on"] if isinstance(said["depends_on"], list) else []
        try:
            spec = self._entry(self._declarations(str(parents)))
            scope = declare(spec, dict.fromkeys(DECLARING, ("variable", ())))[1]
            found = [
                axes_of(entry)
                for key, entry in members(Entry(said, "", (), scope)).items()
                if member in ((), ("_".join(key),))
            ]
        except Error:  # reading the spec will say so, unless a later overlay mends it
            found = []
        if len({*map(len, found)}) != 1:
            return [None] * (len(parents) + 1)
        return [axis[0] if len(set(axis)) == 1 else None for axis in zip(*found, strict=True)]

    def _declarations(self, text: str) -> Document:
        """The labels alone of each variable or family whose name is in `text`."""
        found: Document = {section: {} for section in DECLARING}
        for section in DECLARING:
            for name in filter(text.__contains__, self.names(section)):
                entry = {key: self.get(section, name, key) for key in ("values", "for_each")}
                for member in self.names(section, name, "members"):
                    if values := self.get(section, name, "members", member, "values"):
                        entry.setdefault("members", {})[member] = {"values": values}
                found[section][name] = entry
        return found
