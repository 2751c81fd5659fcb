"""What [data] takes from a sheet: a column by its name, or an expression over columns."""

from __future__ import annotations

import ast
import contextlib
import functools
import math
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from aifsim import limits
from aifsim.circuits.tape import Array
from aifsim.data import cells
from aifsim.data.cells import folded
from aifsim.data.sheet import Sheet, label_index
from aifsim.errors import DataError, Error, Notice
from aifsim.model.readings import LARGEST
from aifsim.model.variables import Variable
from aifsim.spec.entries import Entry
from aifsim.spec.expressions import Expression, Scope, UnsetError
from aifsim.wording import listing, suggest

_UNSET = object()
_PARAMETER_ADVICE = " A parameter in quotes is text, never an expression."


class _Missing(float):
    """A missing cell, where an expression may look at one. It equals '' and its own code."""

    code: object

    def __new__(cls, code: object) -> _Missing:
        cell = super().__new__(cls, math.nan)
        cell.code = code
        return cell

    def __eq__(self, other: object) -> bool:
        return other in ("", self.code)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __bool__(self) -> bool:
        return False

    def __contains__(self, item: object) -> bool:
        return False

    __hash__ = float.__hash__


def _names(node: ast.AST) -> Iterable[str]:
    """Those in an expression, bare or as column['name']."""
    for each in ast.walk(node):
        match each:
            case ast.Name(id=name) if name != "column":
                yield name
            case ast.Subscript(value=ast.Name(id="column"), slice=ast.Constant(value=str(name))):
                yield name


@functools.lru_cache(maxsize=256)
def _tree(text: str) -> ast.AST:
    """It is empty for what is no expression: that may be a column's name."""
    failures = SyntaxError, ValueError, RecursionError, MemoryError
    with contextlib.suppress(*failures), warnings.catch_warnings(action="ignore"):
        return ast.parse(f"({text[: limits.EXPRESSION_LENGTH]}\n)", mode="eval")
    return ast.Pass()


def mentioned(entries: Iterable[Entry | None]) -> list[str]:
    """What may be the names of the columns that `entries` read."""
    given = (entry.value for entry in entries if entry)
    values = (v for each in given for v in (each.values() if isinstance(each, dict) else [each]))
    texts = [value for value in values if isinstance(value, str)]
    return list(dict.fromkeys(name for text in texts for name in (text, *_names(_tree(text)))))


def _compared(tree: ast.AST, name: str) -> list[str]:
    """The strings that the column `name` is compared with."""
    return [
        each.value
        for node in ast.walk(tree)
        if isinstance(node, ast.Compare) and name in _names(node)
        for each in ast.walk(node)
        if isinstance(each, ast.Constant) and isinstance(each.value, str)
    ]


def combinations(columns: Sequence[Array], rows: int) -> tuple[Array, Array]:
    """Each row's index into the distinct rows of `columns`, and the first row that has each."""
    import pandas

    codes = np.zeros(rows, np.int64)
    for column in columns:
        codes = pandas.factorize(codes * (int(column.max(initial=0)) + 1) + column)[0]
    return codes, np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))


@attrs.frozen
class Columns:
    """Reads entries of [data] on a sheet. An expression runs once for each case in the data."""

    sheet: Sheet
    variables: Mapping[str, Variable]  # by the folded name of the column that holds their labels

    def _expression(self, entry: Entry) -> Expression:
        text = str(entry.value)
        titles = [*self.sheet.header, self.sheet.file_column]
        titles += [name for name in _names(_tree(text)) if name in self.sheet]
        # As with a clock, comparing with a value that never occurs is no mistake.
        columns = {title: Variable(title, ("",), "clock") for title in titles}
        parameters = {k: v for k, v in entry.scope.parameters.items() if k not in columns}
        family: dict[tuple[str, ...], Variable] = {
            (title,): variable for title, variable in columns.items()
        }
        try:
            return Expression(text, Scope(parameters, columns, {"column": family}), entry.error)
        except Error as error:
            is_expression = " " in text and isinstance(_tree(text), ast.Expression)
            if re.fullmatch(r"[\w. ]+", text) and not is_expression:
                self.sheet.distinct(text)  # this says that there is no such column
            mend = " Write a column with a dot in its name as column['a.b']."
            raise DataError(f"{error}{mend * ('Attribute' in str(error))}") from None

    def _cells(self, name: str, tree: ast.AST, sees_missing: bool) -> tuple[Array, list[Any]]:
        """A cell is a string that it is compared with, whatever its case; or a number or a flag."""
        strings, variable = _compared(tree, name), self.variables.get(folded(name))
        words = {"true": True, "false": False} | {folded(string): string for string in strings}

        def value(text: str, number: float | None, is_missing: bool) -> Any:
            cell: Any = text
            if text not in strings and number is None:
                cell = words.get(folded(text), text)
            elif text not in strings and number is not None:
                cell = int(number) if number.is_integer() else number
            if not is_missing or (text and variable and label_index(variable, text) is not None):
                return cell
            return _Missing(cell) if sees_missing or cell in strings or "" in strings else _UNSET

        codes, found = self.sheet.values(name)
        seen = "\n".join(folded(text) for text, *_ in found) if strings else ""
        if strings and not any(folded(string) in seen for string in strings):
            # It is nearly always a slip, except in a filter for rows that these files lack.
            near = suggest(strings[0], (text for text, *_ in found if text))
            if not sees_missing or near.startswith("Did"):
                message = f"{self.sheet.source}: no cell of {name} is {strings[0]!r}. {near}"
                warnings.warn(message, Notice, stacklevel=2)
        return codes, [value(*cell) for cell in found]

    def _evaluated(self, entry: Entry, sees_missing: bool = False) -> tuple[Array, list[Any]]:
        """Each row's index into the results. One that needs a missing cell is ""."""
        expression, tree = self._expression(entry), _tree(str(entry.value))
        read = {name: self._cells(name, tree, sees_missing) for name in expression.named}
        codes, firsts = combinations([codes for codes, _ in read.values()], len(self.sheet))
        cases = [[found[code] for code in own[firsts].tolist()] for own, found in read.values()]
        results = []
        for row, *case in zip(firsts.tolist(), *cases, strict=True):
            expression.renew()
            try:
                result = expression(
                    {k: v for k, v in zip(read, case, strict=True) if v is not _UNSET}
                )
            except UnsetError as unset:
                if unset.variable.name not in read:
                    raise entry.error("write out each column's name, as in column['a'].") from None
                result = ""
            except Error as error:
                mend = " If that text means that there is none, add it to [data] missing."
                cause = str(error).removesuffix(_PARAMETER_ADVICE)
                mend *= cause != str(error)
                raise DataError(f"{self.sheet.place(row)}: {cause}{mend}") from None
            results.append("" if result != result else result)
        return codes, results

    def column(self, entry: Entry) -> str | None:
        """The column that `entry` is the name of, if it is one."""
        return entry.value if isinstance(entry.value, str) and entry.value in self.sheet else None

    def require(self, name: str) -> None:
        """Refuses data that has no column for the variable `name`."""
        try:
            if name not in self.sheet:
                self.sheet.distinct(name)
        except DataError as error:
            mend = f'If it has another name, give that: [data] columns.{name} = "NAME".'
            raise DataError(f"{error} {mend}") from None

    def holds(self, entry: Entry) -> Array:
        """Whether the condition `entry` holds, by row."""
        codes, results = self._evaluated(entry, sees_missing=True)
        kept = np.array(list(map(bool, results)))[codes]
        if not kept.any():
            found = "".join(
                f" {name} has {listing(filter(None, self.sheet.distinct(name)[1]), 6)}."
                for name in self._expression(entry).named
            )
            raise entry.error(f"this holds on no row of {self.sheet.source}.{found}", DataError)
        return np.asarray(kept)

    def read(self, variable: Variable, entry: Entry) -> Array:
        """By row, the index of a label of `variable` or -1; or, if it has none, a number or NaN."""
        if (name := self.column(entry)) is not None:
            if variable.labels:
                return self.sheet.labels(variable, name)
            return self.sheet.numbers([name], _largest(variable))[:, 0]
        codes, results = self._evaluated(entry)
        read = list(map(_label if variable.labels else _number, [variable] * len(results), results))
        if None in read:
            code = read.index(None)
            cause = f"{results[code]!r} is not a finite number."
            cause = variable.unknown(results[code]) if variable.labels else cause
            place = self.sheet.place(int(np.argmax(codes == code)))
            raise DataError(f"{place}: {entry.error(cause)}")
        return np.asarray(np.array(read, np.int32 if variable.labels else float)[codes])

    def groups(self, entry: Entry) -> tuple[Array, list[str]]:
        """Each row's group as an index, and the groups' names. Every row must have one."""
        import pandas

        name = str(entry.value)
        if self.column(entry) is None:
            codes, results = self._evaluated(entry)
            merged, distinct = pandas.factorize(np.array([*map(str, results)], object))
            codes, names = merged[codes], distinct.tolist()
        else:
            codes, names = self.sheet.distinct(name)
        for row in np.flatnonzero(codes == names.index(""))[:1] if "" in names else ():
            raise self.sheet.error(
                row, name, "the cell is empty. Fill it in, or leave the row out by [data] where."
            )
        spelt: dict[str, str] = {}
        for code, text in enumerate(names):
            whole = re.fullmatch(r"0*([0-9]+)(?:[.,]0+)?", text)  # 1, 01 and 1.0 are alike
            if (twin := spelt.setdefault(whole[1] if whole else folded(text), text)) != text:
                cause = f"{text!r} and {twin!r} may be one {name} or two."
                row = int(np.argmax(codes == code))
                raise self.sheet.error(row, name, f"{cause} Make them alike, or unlike.")
        return codes, names


def _label(variable: Variable, result: Any) -> int | None:
    for spelling in (result, int(result)) if isinstance(result, bool) else (result,):
        if (index := label_index(variable, str(spelling))) is not None:
            return index
    return -1 if folded(result) in cells.NOT_AVAILABLE else None


def _largest(variable: Variable) -> float:
    return LARGEST if variable.role == "modality" else 1e308


def _number(variable: Variable, result: Any) -> float | None:
    if isinstance(result, int | float):
        return float(result) if abs(result) <= _largest(variable) else None
    return math.nan if result == "" else None
