"""Writes scenarios as overlays again, after overrides have been put on top of each."""

from collections.abc import Collection, Mapping
from typing import Any

from aifsim.spec.overlays import TABLED, Document, Keys, as_table, is_plugin, lookup, overlay

_LABELLING = ("parameters", "system", *TABLED)


def with_scenarios(
    base: Document,
    written: Mapping[str, Document],
    wanted: Mapping[str, Document],
    overridden: Collection[str],
) -> Document:
    """`base` with a scenario that gives each of the `wanted` documents.

    A scenario stays as it was `written`, but for the `overridden` sections. If those can hold
    labels, it is restated in full, since what a list means depends on them.
    """
    everything = any(section in _LABELLING for section in overridden)

    def scenario(name: str) -> Document:
        document = wanted[name]
        stale = {key: document[key] for key in document if everything or key in overridden}
        kept = {key: value for key, value in written[name].items() if key not in stale}
        return {**kept, **_restated(base, stale, written[name], ())}

    for name in written if overridden else ():
        base = _without_extras(base, overlay(base, scenario(name)), wanted[name], ())
    return base | {"scenarios": {name: scenario(name) for name in written}}


def _restated(base: Any, wanted: Any, written: Any, keys: Keys) -> Any:
    """The values in `wanted` that differ from the base's, or that the scenario named."""
    depth = 3 if keys and keys[0] in TABLED else 2
    if len(keys) == depth or is_plugin(keys) or not isinstance(base, dict):
        return wanted
    return {
        key: _restated(base.get(key), value, lookup(written, (key,)), (*keys, key))
        for key, value in wanted.items()
        if value != base.get(key) or lookup(written, (key,)) is not None
    }


def _without_extras(base: Any, found: Any, wanted: Any, keys: Keys) -> Any:
    """An overlay cannot take a key away. So one that a scenario must not have leaves the base.

    That is an option which the scenario dropped with its plugin or its `learn`, before an override
    brought that back.
    """
    if found is wanted:
        return base
    if is_plugin(keys):
        wanted = as_table(wanted)
    elif wanted is True:  # `learn`, with no options
        wanted = {}
    if not all(isinstance(each, dict) for each in (base, found, wanted)):
        return base
    return {
        key: _without_extras(value, found.get(key), wanted.get(key), (*keys, key))
        for key, value in base.items()
        if key in wanted or key not in found
    }
