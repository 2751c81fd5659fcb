"""[data]: how a study's files are laid out."""

import typing
from collections.abc import Mapping
from typing import Literal, TypeAlias

import attrs

from aifsim import limits
from aifsim.errors import LimitError
from aifsim.spec.entries import Entry

Order = Literal["observe-act", "act-observe"]
EmptyRows = Literal["skip", "missing"]
# By a variable's name: a column's name or an expression over columns, or false for none.
Sources: TypeAlias = Mapping[str, Entry]


@attrs.frozen
class DataSettings:
    """Expressions stay as entries, since only the data can tell which names are columns."""

    subject: tuple[Entry, ...] | None = None  # None leaves it to the columns' names
    where: Entry | None = None
    missing: Mapping[str, tuple[str, ...]] = attrs.Factory(dict)  # by column; "" is every column
    columns: Sources = attrs.Factory(dict)
    ticks: tuple[Sources, ...] = ()
    block: Entry | None = None
    empty_rows: str | None = None
    encoding: str = "utf-8"
    order: str | None = None


def _items(entry: Entry) -> list[Entry]:
    if isinstance(entry.value, list) and len(entry.value) > limits.DATA_ITEMS:
        cause = f"{len(entry.value):,} items are past the limit of {limits.DATA_ITEMS:,}."
        raise entry.error(cause, LimitError)
    return entry.items()


def _listed(entry: Entry) -> list[Entry]:
    return _items(entry) if isinstance(entry.value, list) else [entry]


def _text(entry: Entry) -> Entry:
    entry.text()
    return entry


def _scalar(entry: Entry, expected: str) -> str:
    if not isinstance(entry.value, str | int | float):
        raise entry.mismatch(expected)
    return str(entry.value)


def _codes(entry: Entry) -> tuple[str, ...]:
    return tuple(_scalar(item, "a string or a number") for item in _listed(entry))


def _sources(table: Entry) -> Sources:
    for entry in (sources := table.table()).values():
        for each in entry.table().values() if isinstance(entry.value, dict) else [entry]:
            _scalar(each, "a column's name or an expression")
    return sources


def _encoding(entry: Entry) -> str:
    try:
        "".encode(entry.text())
    except (LookupError, ValueError):
        raise entry.mismatch('an encoding, such as "utf-16" or "cp1252"') from None
    return entry.text()


def read_data_settings(section: Entry) -> DataSettings:
    readers: dict[str, typing.Callable[[Entry], typing.Any]] = {
        "subject": lambda entry: tuple(map(_text, _listed(entry))),
        "where": _text,
        "missing": lambda entry: (
            {column: _codes(codes) for column, codes in entry.table().items()}
            if isinstance(entry.value, dict)
            else {"": _codes(entry)}
        ),
        "columns": _sources,
        "ticks": lambda entry: tuple(map(_sources, _items(entry))),
        "block": _text,
        "empty_rows": lambda entry: entry.text(typing.get_args(EmptyRows)),
        "encoding": _encoding,
        "order": lambda entry: entry.text(typing.get_args(Order)),
    }
    # `false` takes a key back in an overlay. No subject at all is not the default, though.
    entries = section.table(readers)
    values = {key: readers[key](e) for key, e in entries.items() if e.value is not False}
    if section["subject"].value is False:
        values["subject"] = ()
    settings = DataSettings(**values)
    for name in settings.columns.keys() - {"trial"} if settings.ticks else ():
        raise settings.columns[name].error(
            "with `ticks`, give this in the tick that it belongs to."
        )
    return settings
