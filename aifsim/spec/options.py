"""Reads a table of a spec into an attrs class, by the types of its fields."""

import functools
import types
import typing
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, Literal, NewType, TypeVar

import attrs
import numpy as np

from aifsim.circuits.tracing import Traced, fix, identity
from aifsim.errors import PluginError
from aifsim.model.numbers import Numbers, Quantity
from aifsim.spec.configured import Configured
from aifsim.spec.entries import Entry
from aifsim.spec.expressions import Expression
from aifsim.spec.operations import replaced

Options = TypeVar("Options")
# The type of an option that is an `Entry` in which each fitted or swept number, or parameter, is a
# `Quantity`. A `Formula` reads those from a batch's numbers.
Varying = NewType("Varying", Entry)
_READERS: dict[Any, Callable[[Entry], Any]] = {
    bool: Entry.flag,
    int: Entry.integer,
    float: Entry.fixed_number,
    str: Entry.text,
    Path: Entry.path,
    Expression: Entry.expression,
    Entry: lambda entry: entry,
    Any: lambda entry: entry.value,
}


@functools.cache
def option_fields(options: type) -> dict[str, Any]:
    """Fields by their keys. `lambda_` is the key `lambda`."""
    resolved = attrs.resolve_types(options)
    return {field.name.removesuffix("_"): field for field in attrs.fields(resolved)}


@functools.cache
def plugin_role(kind: Any) -> type | None:
    """The base class in an option's type, if that is `Configured[base]`."""
    kinds = (
        each for each in (kind, *typing.get_args(kind)) if typing.get_origin(each) is Configured
    )
    return next((typing.get_args(each)[0] for each in kinds), None)


def read_options(
    options: type[Options],
    entry: Entry,
    numbers: Numbers,
    besides: Collection[str] = (),
    plugins: Callable[[type, Entry], Any] | None = None,
) -> Options:
    """`besides` are keys of the same table that someone else reads.

    `plugins` reads an option that is itself a plugin, given the base class of its role.
    """
    fields = option_fields(options)  # type: ignore[arg-type]
    given = entry.table([*fields, *besides])
    values = {}
    for key, field in fields.items():
        if plugins and (role := plugin_role(field.type)):
            optional = type(None) in typing.get_args(field.type) and entry[key].value is False
            values[field.alias] = None if optional else plugins(role, entry[key])
        elif field.type is Varying:
            values[field.alias] = _varying(entry[key], numbers)
        elif given.get(key) or field.default is attrs.NOTHING:
            if plugins and field.type is not Quantity:
                fix(entry[key].value)  # the plugin may be given it raw
            values[field.alias] = value = _read(field.type or Any, entry[key], numbers)
            try:
                if field.validator:
                    field.validator(None, field, value)
            except (ValueError, TypeError) as error:
                cause = str(error.args[0]).removeprefix(f"'{field.name}' ")
                raise entry[key].error(f"it {cause.replace(': ', ', but is ')}.") from None
        elif field.type is Quantity and isinstance(field.default, int | float):
            values[field.alias] = Quantity.of(field.default)
    try:
        return options(**values)
    except ValueError as error:
        raise entry.error(str(error)) from None


def _varying(entry: Entry, numbers: Numbers) -> Entry:
    def quantity(number: Traced) -> Quantity:
        known = (each for each in numbers.quantities if identity(each.traced) == identity(number))
        return next(known, None) or numbers.add(number[None])

    value, parameters = replaced([entry.value, dict(entry.scope.parameters)], Traced, quantity)
    return attrs.evolve(entry, value=value, scope=attrs.evolve(entry.scope, parameters=parameters))


def _read(kind: Any, entry: Entry, numbers: Numbers) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if kind in _READERS:
        return _READERS[kind](entry)
    if kind is Quantity:
        value = float(entry.value) if isinstance(entry.value, bool) else entry.number()
        return numbers.add(value * np.ones(1))
    if origin is Literal:
        return entry.text(arguments)
    if origin in (types.UnionType, typing.Union) and arguments[1:] == (type(None),):
        return _read(arguments[0], entry, numbers)
    if origin in (list, tuple):
        items = entry.items() if isinstance(entry.value, list) else [entry]
        return origin(_read(arguments[0], item, numbers) for item in items)
    if origin is dict:
        return {key: _read(arguments[1], item, numbers) for key, item in entry.table().items()}
    raise entry.error(f"a plugin's option cannot have the type {kind}.", PluginError)
