"""The one way to change a spec: for `extends`, scenarios, `--set`, sweeps and the world."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import tomli

from aifsim.errors import SpecError
from aifsim.spec.entries import Entry
from aifsim.spec.kinds import DEFAULT_PLUGINS
from aifsim.spec.variables import RIVALS, members, read_parameters

Document: TypeAlias = dict[str, Any]
Keys: TypeAlias = tuple[str, ...]

_TABLED = ("controls", "factors", "modalities", "rewards", "variables")
_WHOLE = ("initial", "preference", "utility", "habit")


def overlay(base: Document, changes: Document) -> Document:
    """`base` with `changes` on top. Neither is altered."""
    merged: Document = _merge(base, changes, (), (changes, base))
    return merged


def is_plugin(keys: Keys) -> bool:
    match keys:
        case ("agent" | "reference", "inference" | "planner") | ("metrics", _) | ("environment",):
            return True
    return False


def as_table(plugin: Any) -> Any:
    return {"use": plugin} if isinstance(plugin, str) else plugin


def _merge(old: Any, new: Any, keys: Keys, roots: Sequence[Document]) -> Any:
    if (keys[:1] == ("scenarios",) and len(keys) == 2) or keys == ("environment", "model"):
        keys = ()  # an overlay of an overlay
        roots = [root for root in (new, old) if isinstance(root, dict)] + list(roots)
    if is_plugin(keys):
        old, new = as_table(old), as_table(new)
    if not (isinstance(old, dict) and isinstance(new, dict)) or _is_distribution(keys, roots):
        return new
    merged = dict(old)
    if is_plugin(keys) and "use" in new and not _is_same_plugin(old, new["use"]):
        merged = {key: old[key] for key in ("model", "for_each") if key in old}
    if (
        keys
        and keys[0] in _TABLED
        and (len(keys) == 2 or (len(keys) == 4 and keys[2] == "members"))
    ):
        for key in new.keys() & RIVALS.keys():
            merged.pop(RIVALS[key], None)
        if "table" in new and any(
            new.get(k, old.get(k)) != old.get(k) for k in ("depends_on", "values")
        ):
            merged.pop("table", None)  # its rows would mean something else
    for key, value in new.items():
        merged[key] = _merge(merged.get(key), value, (*keys, key), roots)
    return merged


def _is_same_plugin(old: Document, name: Any) -> bool:
    return bool(name == old["use"]) if "use" in old else str(name) in DEFAULT_PLUGINS


def _is_distribution(keys: Keys, roots: Sequence[Document]) -> bool:
    if len(keys) < 3 or keys[0] not in _TABLED:
        return (
            keys[:2] == ("environment", "start")
            and len(keys) == 3
            and keys[2] not in ("mean", "cov")
        )
    if keys[2] != "table":
        return keys[2] in _WHOLE or (keys[2] == "members" and len(keys) == 5)
    listed: Any = next(
        (p for root in roots if (p := lookup(root, (*keys[:2], "depends_on"))) is not None), []
    )
    if not isinstance(listed, list):
        return True
    return len(keys) - 3 >= sum(_count(name, roots) for name in listed)


def _count(parent: Any, roots: Sequence[Document]) -> int:
    """How many levels of a table a name in `depends_on` stands for: a family has several."""
    for section in _TABLED:
        for root in roots:
            if family := lookup(root, (section, str(parent), "for_each")):
                tables = [root.get("parameters") for root in reversed(roots)]
                parameters = {
                    k: v for table in tables if isinstance(table, dict) for k, v in table.items()
                }
                scope = read_parameters(Entry({"parameters": parameters}, ""), {})
                return len(members(Entry({"for_each": family}, "", (section, parent), scope)))
    return 1


def lookup(document: Any, keys: Keys) -> Any:
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document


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
