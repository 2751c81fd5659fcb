"""A value of a spec together with its place, so that every complaint can name it."""

from __future__ import annotations

import functools
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import attrs

from aifsim.circuits.tracing import Traced, fix, passes
from aifsim.errors import Error, SpecError
from aifsim.spec.expressions import Expression, Scope
from aifsim.wording import suggest

_NUMBERS = (int, float, Traced)
_EXPECTED = {dict: "a table", list: "a list", str: "a string", bool: "true or false"}
_KINDS: dict[type, str] = {dict: "a table", list: "a list", type(None): "nothing"}


class Text(str):
    """A string from a file, which remembers the file's folder in case it is a path."""

    folder: Path
    is_path = False
    copy: Path | None = None  # where the file is on a machine that it has travelled to

    @functools.cached_property
    def location(self) -> str:
        """The path on the machine that read it."""
        return str(self.folder / self)

    @property
    def path(self) -> Path:
        return self.copy or Path(self.location)

    def __getstate__(self) -> dict[str, Any]:
        """Another system may be unable to load this one's `Path`, and joins paths its own way."""
        return {"location": self.location, "is_path": self.is_path}


def _step(key: str | int) -> str:
    if isinstance(key, int):
        return f"[{key}]"
    return f".{key}" if re.fullmatch(r"[\w-]+", key) else f'."{key}"'


def key_path(keys: Sequence[str | int]) -> str:
    """As TOML writes it, with [n] for a list's items."""
    return "".join(map(_step, keys)).removeprefix(".")


def describe(value: Any) -> str:
    for kind, words in _KINDS.items():
        if isinstance(value, kind):
            return words
    return str(value).lower() if isinstance(value, bool) else f"{value!r:.60}"


def is_number(value: Any) -> bool:
    """Whether it is a finite number."""
    return isinstance(value, _NUMBERS) and passes(abs(value) < 1e308)


@attrs.frozen(slots=False)  # which makes one in half the time
class Entry:
    """A raw value of a spec, with its place for errors. `value` is None if the key is absent.

    Each method that reads it as some type raises `aifsim.SpecError` if it is not of that type.
    """

    value: Any
    source: str
    keys: tuple[str | int, ...] = ()
    scope: Scope = attrs.Factory(Scope)

    def __bool__(self) -> bool:
        return self.value is not None

    def __getitem__(self, key: str) -> Entry:
        value = None if self.value is None else self._expect(dict).get(key)
        return Entry(value, self.source, (*self.keys, key), self.scope)

    def _children(self, pairs: Iterable[tuple[str | int, Any]]) -> list[Entry]:
        return [Entry(value, self.source, (*self.keys, key), self.scope) for key, value in pairs]

    def within(self, scope: Scope) -> Entry:
        """The same entry, whose expressions may use the names of `scope`."""
        return Entry(self.value, self.source, self.keys, scope)

    def error(self, cause: str, kind: type[Error] = SpecError) -> Error:
        """The error of the class `kind` to raise, which names this place and then `cause`."""
        return kind(": ".join(filter(None, (self.source, key_path(self.keys), cause))))

    def _expect(self, kind: type) -> Any:
        if not isinstance(self.value, kind):
            raise self.mismatch(_EXPECTED[kind])
        return self.value

    def mismatch(self, expected: str) -> Error:
        """The error to raise if the value is missing, or not what the words `expected` say."""
        if self.value is None:
            return self.error(f"this key is missing. Give it {expected}.")
        return self.error(f"expected {expected}, and found {describe(self.value)}.")

    def table(self, known: Collection[str] | None = None) -> dict[str, Entry]:
        """A table's entries; none if it is absent. A key that is not `known` is an error."""
        if self.value is None:
            return {}
        values = self._expect(dict)
        for key in values:
            if known is not None and key not in known:
                raise self[key].error(f"unknown key. {suggest(key, known)}")
        return dict(zip(values, self._children(values.items()), strict=True))

    def items(self) -> list[Entry]:
        """A list's entries."""
        return self._children(enumerate(self._expect(list)))

    def text(self, choices: Collection[str] | None = None) -> str:
        """A string, which must be one of `choices` if they are given."""
        value = str(self._expect(str))
        if choices is not None and value not in choices:
            raise self.error(f"{value!r} is not known. {suggest(value, choices)}")
        return value

    def flag(self) -> bool:
        """True or false."""
        return bool(self._expect(bool))

    def path(self) -> Path:
        """Relative to the file that wrote it, or else to the working folder."""
        if "\0" in self.text():
            raise self.mismatch("a path")
        if not isinstance(self.value, Text):
            return Path(self.text())
        self.value.is_path = True
        return self.value.path

    def expression(self) -> Expression:
        """A string, as an `Expression`."""
        return Expression(self.text(), self.scope, self.error)

    def computed(self) -> Any:
        """The value, or what it comes to if it is an expression over parameters."""
        return self.expression().constant() if isinstance(self.value, str) else self.value

    def number(self) -> Any:
        """A finite number, which is `Traced` if it depends on a free parameter."""
        if not is_number(value := self.computed()) or isinstance(self.value, bool):
            raise attrs.evolve(self, value=value).mismatch("a finite number")
        return value

    def fixed(self, value: Any) -> Any:
        """`value`, which was read here and may not depend on a free parameter."""
        if fix(value):
            raise self.error("this must be the same in every run, so it cannot be fitted.")
        return value

    def fixed_number(self) -> float:
        """A finite number that depends on no free parameter."""
        return float(self.fixed(self.number()))

    def integer(self) -> int:
        """A whole number."""
        value = self.computed()
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if not isinstance(value, int) or isinstance(value, bool):
            raise attrs.evolve(self, value=value).mismatch("a whole number")
        return value
