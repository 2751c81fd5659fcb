"""A spec: a document, its overrides and its scenarios."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from aifsim.display import Block, Grid, displayed
from aifsim.errors import Error, Notice, SpecError
from aifsim.model.describing import structure_grid
from aifsim.roles.registry import Registry, registry
from aifsim.spec.documents import on_top, parent_of, read_document, to_toml
from aifsim.spec.entries import Entry, key_path
from aifsim.spec.known_models import KnownModels
from aifsim.spec.options import option_fields
from aifsim.spec.overlays import (
    NOT_OPTIONS,
    TABLED,
    Document,
    Keys,
    as_table,
    is_plugin,
    lookup,
    nested,
    overlay,
    parse_keys,
)
from aifsim.spec.python.tabulating import Tabulating
from aifsim.spec.restating import with_scenarios
from aifsim.spec.scenario import Scenario, kind_of, read_scenario, role_entry
from aifsim.spec.variables import check_name
from aifsim.wording import suggest

Override: TypeAlias = tuple[Keys, Any]
Overrides: TypeAlias = Mapping[str, Any] | Sequence[tuple[str, Any]]
_RERUN = (("run", "runs"), ("run", "seed"))  # no plugin is built with these


@displayed
class Spec:
    """A checked spec, which never changes. `aifsim.load` makes one, and is the way to do so.

    `document` has its tables, `source` is its name in errors, and `plugins` is the registry that it
    chooses from. `overrides` are (keys, value) pairs to apply. Every scenario, or each in `only`,
    is read at once and kept by name in `scenarios`. `known` has the models of a spec that it is
    made from, and `reruns` has its scenarios if only the runs and the seed are changed.
    """

    def __init__(
        self,
        document: Document,
        source: str,
        plugins: Registry,
        overrides: Sequence[Override] = (),
        only: Sequence[str] = (),
        known: KnownModels | None = None,
        reruns: Mapping[str, Scenario] | None = None,
    ) -> None:
        self.source, self.registry, self._known = source, plugins, KnownModels(known)
        self.original, self.overrides, self._only = document, tuple(overrides), tuple(only)
        for keys, value in overrides:
            if keys[0] == "scenarios":
                document = overlay(document, nested(keys, value), source)
        self._late = [override for override in overrides if override[0][0] != "scenarios"]
        self._base = {key: value for key, value in document.items() if key != "scenarios"}
        self._overlays: dict[str, Document] = {}
        for name, entry in Entry(document, source)["scenarios"].table().items():
            check_name(name, entry)
            for key in entry.table().keys() & {"format", "kind", "extends", "scenarios"}:
                raise entry[key].error("a scenario cannot change this. Move it to the top.")
            self._overlays[name] = entry.value
        documents = {
            name: overlay(self._base, changes, self._place(name))
            for name, changes in self._overlays.items()
        }
        documents = documents or {"main": self._base}
        taken = {name: self._applicable(name, each, self._late) for name, each in documents.items()}
        # An option that no scenario has ever taken is kept, so that reading it gives the error.
        unused = [
            override
            for count, override in enumerate(self._late, 1)
            if not any(override in applicable for applicable in taken.values())
            and not any(
                override in self._applicable(name, each, self._late[:count])
                for name, each in documents.items()
            )
        ]
        self._documents = {
            name: self._apply(name, each, taken[name] + unused) for name, each in documents.items()
        }
        self.scenarios = {
            name: reruns[name].rerun(self._documents[name])
            if reruns and name in reruns
            else self._read(name, self._documents[name])
            for name in only or documents
        }
        self._check_new_parameters(self._documents.values())

    def _check_new_parameters(self, documents: Collection[Document]) -> None:
        """An override that adds a parameter which nothing reads is a typing mistake."""
        known = [p for s in (self._base, *self._overlays.values()) for p in s.get("parameters", ())]
        for keys, _ in self._late:
            if keys[0] == "parameters" and len(keys) > 1 and keys[1] not in known:
                text = str([{**document, "parameters": ""} for document in documents])
                if not re.search(rf"\b{re.escape(keys[1])}\b(?!': )", text):
                    cause = f"nothing reads this parameter. {suggest(keys[1], known)}"
                    raise SpecError(f"{self.source}: {key_path(keys[:2])}: {cause}")

    def _read(self, name: str, document: Document) -> Scenario:
        try:
            return read_scenario(
                name, document, self._place(name), self.registry, known=self._known
            )
        except RecursionError:
            raise SpecError(f"{self.source}: the spec nests too deeply to be read.") from None

    def _place(self, name: str) -> str:
        return f"{self.source}, scenario {name}" if name in self._overlays else self.source

    def _apply(self, name: str, document: Document, overrides: Iterable[Override]) -> Document:
        for keys, value in overrides:
            if keys[-2:-1] == ("utility",) and keys[0] == "modalities" and keys[-1] != "*":
                said = lookup(document, keys[:2]), lookup(document, keys[:-2])  # family, member
                liked = lookup(said[1], ("preference",)) or lookup(said[0], ("preference",))
                if liked not in (None, "uniform") and not lookup(said[1], ("utility",)):
                    raise SpecError(
                        f"{self._place(name)}: {key_path(keys)}: this would erase the `preference` "
                        "of the other labels, which is on another scale. Set the whole utility."
                    )
            document = overlay(document, nested(keys, value), self._place(name))
        return document

    def _applicable(
        self, name: str, document: Document, overrides: list[Override]
    ) -> list[Override]:
        """The overrides, less the options of plugins that this document does not use.

        An option outlasts a later override that only names the plugin.
        """
        if not any(_option_positions(keys) for keys, _ in overrides):
            return overrides
        of_plugins = [override for override in overrides if override[0][0] not in TABLED]
        spec = Entry(self._apply(name, document, of_plugins), self.source)

        def takes(keys: Keys, cut: int) -> bool:
            role = "agent" if keys[cut - 1] == "reference" else keys[cut - 1]
            top = spec[role] if role == "environment" else role_entry(spec, keys[0])
            named = lookup(as_table(lookup(top.value, keys[1:cut])), ("use",))
            plugin: Any = self.registry.plugins[role].get(
                str(named or kind_of(spec).defaults.get(role))
            )
            return not plugin or keys[cut] in option_fields(plugin.factory.Options)

        def applies(keys: Keys) -> bool:
            return all(takes(keys, cut) for cut in _option_positions(keys))

        kept = [override for override in overrides if applies(override[0])]
        dropped = [o for o in kept if _option_positions(o[0]) and lookup(spec.value, o[0]) is None]
        return kept + dropped

    @functools.cached_property
    def base(self) -> Scenario:
        """The spec with its overrides, but under no scenario."""
        if not self._overlays:
            return self.scenarios["main"]
        overrides = self._applicable("", self._base, self._late)
        return self._read("", self._apply("", self._base, overrides))

    @property
    def model(self) -> Any:
        """The agent's model, under no scenario."""
        return self.base.model

    @property
    def kind(self) -> str:
        """The kind of model: "dynamic", "gaussian" or "network"."""
        return str(next(iter(self.scenarios.values())).model.kind)

    @property
    def description(self) -> str:
        """What the spec says of itself, under no scenario."""
        changes = [override for override in self._late if override[0] == ("description",)]
        return str(self._apply("", self._base, changes).get("description", ""))

    def scenario(self, name: str | None = None) -> Scenario:
        """The scenario called `name`; with no name, the spec under no scenario."""
        if name is None:
            return self.base
        if name not in self.scenarios:
            raise SpecError(
                f"{self.source}: there is no scenario {name!r}. {suggest(name, self.scenarios)}"
            )
        for keys, _ in self._late:
            if keys != ("description",) and _sets(self._overlays.get(name, {}), keys):
                message = f"{key_path(keys)} overrides the value that the scenario {name!r} sets."
                warnings.warn(message, Notice, stacklevel=2)
        return self.scenarios[name]

    def select(self, names: str | Iterable[str] | None) -> list[Scenario]:
        """A list of the scenarios called `names`, which is one name or several; for None, all."""
        names = [names] if isinstance(names, str) else names
        return [self.scenario(name) for name in dict.fromkeys(names or self.scenarios)]

    def parsed(self, overrides: Overrides) -> list[Override]:
        """Further `overrides` as (keys, value) pairs, with each value as a file would hold it."""
        tabulating = Tabulating([nested(*override) for override in self.overrides])
        tabulating.under(self.original)
        return _parse(overrides, tabulating)

    def with_overrides(self, overrides: Overrides, only: Sequence[str] = ()) -> Spec:
        """This spec with further `overrides`, which map dotted keys to values.

        If `only` names some scenarios, a new spec reads only those.
        """
        if not overrides:
            return self
        new = self.parsed(overrides)
        # A parameter that is set again and again, as a live agent's goal is, is kept once.
        again = {k for k, v in new if k[0] == "parameters" and not isinstance(v, dict)}
        changes = [o for o in self.overrides if o[0] not in again] + new
        reruns = self.scenarios if all(keys in _RERUN for keys, _ in new) else None
        return Spec(self.original, self.source, self.registry, changes, only, self._known, reruns)

    @property
    def resolved(self) -> Document:
        """One document that means the same, with no `extends` and no overrides."""
        if not self._overlays:
            return self.base.document
        base = self._base
        for override in self._applicable("", base, self._late):
            with contextlib.suppress(SpecError):  # it may have a meaning only in the scenarios
                base = self._apply("", base, [override])
        overridden = {keys[0] for keys, _ in self._late}
        return with_scenarios(base, self._overlays, self._documents, overridden)

    def to_toml(self) -> str:
        """The text of one TOML file that means the same, with no `extends` and no overrides."""
        return to_toml(self.resolved)

    def save(self, path: str | Path) -> None:
        """Writes the spec to `path`, in the format of its extension."""
        from aifsim.spec.saving import save

        save(self, Path(path))

    def __reduce__(self) -> tuple[Any, ...]:
        return Spec, (self.original, self.source, self.registry, self.overrides, self._only)

    def __deepcopy__(self, memo: object) -> Spec:
        return self  # it never changes

    def _blocks(self) -> Iterator[Block]:
        yield from filter(None, (repr(self), self.description))
        try:
            model = self.model
        except Error:  # only its scenarios make it whole
            model = next(iter(self.scenarios.values())).model
        yield structure_grid(model.structure())
        own = [[name, each.description] for name, each in self.scenarios.items()]
        if own := [row for row in own if row[1] != self.description]:
            yield from ("", Grid([["scenario", "description"], *own], wrap=True))

    def __repr__(self) -> str:
        return f"<Spec {self.source}: {self.kind}, scenarios {', '.join(self.scenarios)}>"


def _option_positions(keys: Keys) -> list[int]:
    """Where these keys name an option of an environment, an agent or one of an agent's plugins."""
    cuts = range(1, min(3, len(keys))) if keys[0] != "metrics" else ()
    return [k for k in cuts if is_plugin(keys[:k]) and keys[k] not in ("use", *NOT_OPTIONS)]


def _sets(changes: Any, keys: Keys) -> bool:
    if any(isinstance(lookup(changes, keys[:cut]), list) for cut in range(len(keys))):
        return True  # a list sets every label
    found = lookup(changes, keys)
    return found is not None or (keys[-1] == "use" and isinstance(lookup(changes, keys[:-1]), str))


def _by_option(keys: Keys, value: Any) -> list[Override]:
    """Splits a table of a plugin's options, so that each can be skipped where it does not apply."""
    above = is_plugin(keys) and keys[0] != "metrics"
    if not (above and isinstance(value, dict) and value and "use" not in value):
        return [(keys, value)]
    return [part for key, item in value.items() for part in _by_option((*keys, key), item)]


def _parse(overrides: Overrides, tabulating: Tabulating) -> list[Override]:
    """`tabulating` has the spec that they lie on, and finishes its tables too."""
    changes = []
    for key, value in overrides.items() if isinstance(overrides, Mapping) else overrides:
        if (keys := parse_keys(key))[0] in ("extends", "format"):
            raise SpecError(f"overrides: {keys[0]} can be set only in the spec itself.")
        changes.append((keys, tabulating.add(nested(keys, value), "overrides", is_override=True)))
    tabulating.finish()
    return [part for keys, change in changes for part in _by_option(*_override(keys, change))]


def _override(keys: Keys, change: Any) -> Override:
    """With fewer keys, if writing a table has also set something beside it."""
    for cut, key in enumerate(keys):
        if [*change] != [key]:
            return keys[:cut], change
        change = change[key]
    return keys, change


SpecLike: TypeAlias = Spec | str | os.PathLike[str] | Mapping[str, Any]


def load(
    source: SpecLike,
    overrides: Overrides | None = None,
    plugins: Iterable[str | Path] = (),
) -> Spec:
    """Reads and checks a spec, and returns a `Spec`.

    `source` is a TOML file, a file in an imported format, a dict, or a `Spec`. `overrides` maps
    dotted keys to values, or lists such pairs. `plugins` are Python files, which are run. In a dict
    or an override, a table may be an array, a DataArray, a DataFrame, a Series or a function of its
    parents' labels, as docs/python.md describes.
    """
    if isinstance(source, Spec):
        if plugins := list(plugins):
            found = registry([*source.registry.files, *plugins])
            source = Spec(source.original, source.source, found, source.overrides)
        return source.with_overrides(overrides or {})
    found, tabulating = registry(plugins), Tabulating()
    if not isinstance(source, Mapping):
        tabulating.under(document := read_document(Path(source), found))
        return Spec(document, os.fspath(source), found, _parse(overrides or {}, tabulating))
    document = tabulating.add({"format": 1, **source}, "spec")
    tabulating.under(parent := parent_of(document, "spec", found))
    changes = _parse(overrides or {}, tabulating)
    return Spec(on_top(parent, document, "spec"), "spec", found, changes)
