"""The one way to change a spec: for `extends`, scenarios, `--set`, sweeps and the world."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import attrs
import tomli

from aifsim.errors import SpecError
from aifsim.spec.entries import Entry
from aifsim.spec.kinds import DEFAULT_PLUGINS, KINDS
from aifsim.spec.layers import DECLARING, Layers
from aifsim.spec.layers import Document as Document
from aifsim.spec.layers import Keys as Keys
from aifsim.spec.layers import lookup as lookup
from aifsim.spec.merging import RIVALS, by_label, merge_variable

TABLED = (*DECLARING, "rewards")
_DEFAULT_AGENT = KINDS["dynamic"].defaults["agent"]

# Keys beside a plugin's options, which hold whatever plugin is named.
NOT_OPTIONS = ("model", "choice", "lapse", "action_precision")


def overlay(base: Document, changes: Document, source: str = "") -> Document:
    """`base` with `changes` on top. Neither is altered. Errors name `source`."""
    merger = _Merger(Layers([base]), Layers([base, changes]), whole=True)
    merged: Document = merger.merge(base, Entry(changes, source), ())
    return merged


def is_plugin(keys: Keys) -> bool:
    match keys:
        case ("agent" | "reference", "inference" | "planner") | ("metrics", _):
            return True
        case ("agent" | "reference" | "environment",):
            return True
    return False


def as_table(plugin: Any) -> Any:
    return {"use": plugin} if isinstance(plugin, str) else plugin


@attrs.frozen
class _Merger:
    """The layers are the spec without the changes and with them."""

    before: Layers
    after: Layers
    whole: bool  # false where what is changed is itself an overlay

    def merge(self, old: Any, new: Entry, keys: Keys) -> Any:
        """`keys` start from the innermost overlay, and the entry's own from the top."""
        if is_plugin(keys):
            old, new = as_table(old), attrs.evolve(new, value=as_table(new.value))
        if old is None or not isinstance(new.value, dict):
            return new.value
        match keys:
            case ("agent" | "reference", "lower", "spec"):  # a whole spec
                if not isinstance(old, dict):
                    return {"extends": old} | new.value
                whole = self.whole and "extends" not in old
                return _Merger(Layers([old]), Layers([old, new.value]), whole).merge(old, new, ())
            case ("agent" | "reference", "habit"):  # a distribution
                return new.value
            case ("scenarios", _) | ("environment", "model"):
                return self._within(keys).merge(old, new, ())
            case (section, _) | (section, _, "members", _) if section in TABLED:
                return self._variable(old, new, keys) if isinstance(old, dict) else new.value
            case ("cost", "target") | ("system", "initial", "mean"):
                return self._vector(old, new)
            case ("environment", "start") if self.after.get("kind") == "gaussian":
                return self._first_state(old, new)
            case ("environment", "start", _):  # a distribution
                return new.value
        merged = by_label(old, new, None, None)
        if is_plugin(keys) and new["use"] and not self._is_in_use(new["use"].value, keys):
            policies = merged.get("policies")
            merged = {key: merged[key] for key in (*NOT_OPTIONS, "for_each") if key in merged}
            # Listed policies are the task's rules, so the default agent plays by them too.
            if policies and new["use"].value == _DEFAULT_AGENT and not new["planner"]:
                merged["planner"] = {"policies": policies}
        for key, entry in new.table().items():
            merged[key] = self.merge(merged.get(key), entry, (*keys, key))
        return merged

    def _within(self, keys: Keys) -> _Merger:
        """For an overlay of the overlay at these keys. Both will lie on the changed spec."""
        before, after = (
            Layers([*self.after.documents, *(lookup(each, keys) for each in layers.documents)])
            for layers in (self.before, self.after)
        )
        return _Merger(before, after, whole=False)

    def _is_in_use(self, name: Any, keys: Keys) -> bool:
        named = self.before.plugin(keys)
        if named is None and keys[0] == "reference":
            named = self.before.plugin(("agent", *keys[1:]))
        if named is not None:
            return bool(name == named)
        return name == keys[1] if keys[0] == "metrics" else str(name) in DEFAULT_PLUGINS

    def _variable(self, old: Document, new: Entry, keys: Keys) -> Document:
        before, after = self.before.layout(keys), self.after.layout(keys)
        whole = self.whole and len(keys) == 2
        merged = merge_variable(old, new, before, after, whole=whole, plain=keys[0] == "rewards")
        if hidden := self._hidden(old, new, keys):
            changes = attrs.evolve(new, value=dict.fromkeys(old["members"], hidden))
            old = old | {"members": self.merge(old["members"], changes, (*keys, "members"))}
            merged["members"] = old["members"]
        for key in ("for_each", "members"):
            if new[key]:
                merged[key] = self.merge(old.get(key), new[key], (*keys, key))
        return merged

    def _hidden(self, old: Document, new: Entry, keys: Keys) -> Document:
        """The changes to a family that would reach no member, since each has its own table."""
        own = old.get("members")
        if not (isinstance(own, dict) and own and self.before.members(keys) == own.keys()):
            return {}

        def replaces(said: Any, key: str) -> bool:
            value = lookup(said, (key,))
            if key == "table" and isinstance(value, dict):  # some rows may be the family's
                first = self.before.layout(keys).axes[0]
                return first is not None and value.keys() >= set(first)
            return value is not None

        return {
            key: new[key].value
            for key in ("table", "rules", "initial", "habit", "preference", "utility")
            if new[key]
            and all(replaces(s, key) or replaces(s, RIVALS.get(key, key)) for s in own.values())
        }

    def _vector(self, old: Any, new: Entry) -> Any:
        if not isinstance(new.value, dict):
            return new.value
        return by_label(old, new, self.before.states(), self.after.states()) | new.value

    def _first_state(self, old: Any, new: Entry) -> Any:
        """Either may be a vector, or { mean, cov }."""
        parts = {"mean", "cov"} - set(self.after.states() or ())
        was_spread = isinstance(old, dict) and parts & old.keys()
        if not (was_spread or parts & new.value.keys()):
            return self._vector(old, new)
        old = old if was_spread else {"mean": old}
        if not parts & new.value.keys():
            return old | {"mean": self._vector(old.get("mean"), new)}
        mean = {"mean": self._vector(old.get("mean"), new["mean"])} if new["mean"] else {}
        return old | new.value | mean


def nested(keys: Keys, value: Any) -> Document:
    for key in reversed(keys[1:]):
        value = {key: value}
    return {keys[0]: value}


def parse_keys(text: str) -> Keys:
    """A dotted key, as TOML reads it."""
    if '"' not in text and "'" not in text:
        keys = tuple(key.strip() for key in text.split("."))
        if all(keys):
            return keys
    try:
        found, level = [], tomli.loads(f"{text} = 0")
        while isinstance(level, Mapping):
            ((key, level),) = level.items()
            found.append(key)
    except (ValueError, RecursionError):
        raise SpecError(f"{text!r} is not a key. Write it like agent.planner.horizon.") from None
    return tuple(found)


def parse_value(text: str) -> Any:
    """A TOML value, or else the text itself."""
    try:
        return tomli.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        return text.strip()
