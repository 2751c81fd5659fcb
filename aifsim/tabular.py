"""Tables of data, from a CSV file or a DataFrame, with errors that name the row and column."""

from __future__ import annotations

import csv
import io
import os
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from aifsim import limits
from aifsim.compute.replay import Array
from aifsim.errors import DataError, LimitError
from aifsim.model.variables import Variable
from aifsim.wording import listing, memory, suggest

if TYPE_CHECKING:
    import pandas

_SEPARATORS = ",;\t|"
_HEADER_LINES = 20  # searched for the header, below any title


def _folded(text: object) -> str:
    """Without case, spaces, or the apostrophe that keeps a cell text in a spreadsheet."""
    return unicodedata.normalize("NFKC", str(text)).strip().removeprefix("'").casefold()


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


class Sheet:
    """`names` are the columns that the caller wants. The header is the line that has most of them.

    Names and labels match whatever their letter case and surrounding spaces, where that is
    unambiguous. Only an empty cell is missing: NA and None are labels like any other.
    """

    def __init__(
        self, source: str | os.PathLike[str] | pandas.DataFrame, names: Iterable[str]
    ) -> None:
        import pandas

        self._decimal = "."
        self._lines: Array | None = None
        if isinstance(source, pandas.DataFrame):
            self.source, self._frame = "the data", source
            self._header = [str(name) for name in source.columns]
        elif isinstance(source, str | os.PathLike):
            self.source = os.fspath(source)
            self._read(Path(source), {_folded(name) for name in names})
        else:
            raise DataError(
                f"data must be a path or a pandas DataFrame, not {type(source).__name__}."
            )
        if not len(self):
            raise DataError(f"{self.source}: there are no rows of data.")

    def _read(self, path: Path, wanted: set[str]) -> None:
        import pandas

        try:
            if path.stat().st_size > limits.DATA_BYTES:
                raise LimitError(
                    f"{path}: the file is past the limit of {memory(limits.DATA_BYTES)}."
                )
            with path.open(encoding="utf-8-sig") as file:
                text = file.read(limits.DATA_BYTES)
            if "\0" in text:
                raise UnicodeError
            lines = text.split("\n", _HEADER_LINES)[:_HEADER_LINES]
            found = [
                (len(wanted.intersection(map(_folded, cells))), -line, len(cells), separator, cells)
                for line, content in enumerate(lines)
                for separator in _SEPARATORS
                if (
                    cells := next(
                        csv.reader([content], delimiter=separator, skipinitialspace=True), []
                    )
                )
            ]
            _, line, _, separator, self._header = max(
                found, key=lambda f: f[:3], default=(0, 0, 0, ",", [""])
            )
            frame = pandas.read_csv(
                io.StringIO(text.split("\n", -line)[-1]),
                sep=separator,
                header=None,
                dtype=str,
                keep_default_na=False,
                skip_blank_lines=False,
                skipinitialspace=True,
            ).iloc[1:]
        except OSError as error:
            raise DataError(
                f"{path}: cannot read this file: {error.strerror}. Check the path."
            ) from None
        except UnicodeError:
            raise DataError(f'{path}: this is not UTF-8 text. Save it as "CSV UTF-8".') from None
        except (ValueError, csv.Error) as error:
            cause = str(error).strip().removeprefix("Error tokenizing data. C error: ")
            below = f" (counting from the header, line {1 - line})" if found and line else ""
            raise DataError(f"{path}: this is not a table: {cause}{below}.") from None
        empty = np.ones(len(frame), bool)
        for _, column in frame.items():
            empty[empty] = column[empty].fillna("").str.strip().eq("").to_numpy()
        if sum(bool(name.strip()) for name in self._header) == 1:
            # With one column, an empty row between others is a missing reading.
            empty &= np.logical_and.accumulate(empty[::-1])[::-1]
        self._frame, self._lines = frame[~empty], np.flatnonzero(~empty) + 2 - line
        self._decimal = "," if separator != "," else "."

    def __len__(self) -> int:
        return len(self._frame)

    def __contains__(self, name: str) -> bool:
        return bool(self._positions(name))

    def _positions(self, name: str) -> list[int]:
        exact = [k for k, title in enumerate(self._header) if title.strip() == name]
        return exact or [
            k for k, title in enumerate(self._header) if _folded(title) == _folded(name)
        ]

    def place(self, row: int) -> str:
        """A row as the user sees it: its line in the file, or its index in the DataFrame."""
        return (
            f"{self.source}, row "
            f"{self._frame.index[row] if self._lines is None else self._lines[row]}"
        )

    def error(self, row: int, name: str, cause: str) -> DataError:
        return DataError(f"{self.place(row)}, column {name}: {cause}")

    def _column(self, name: str) -> Any:
        positions = self._positions(name)
        if not positions:
            near = suggest(name, [title for title in self._header if title.strip()])
            mend = near if near.startswith("Did") else f"The columns are {listing(self._header)}."
            raise DataError(f"{self.source}: there is no column {name!r}. {mend}")
        if len(positions) > 1:
            raise DataError(
                f"{self.source}: two columns are called {name!r}. Rename or remove one."
            )
        return self._frame.iloc[:, positions[0]]

    def groups(self, name: str) -> tuple[Array, list[str]]:
        """Each row's code, and the distinct cells as text. An empty cell is ""."""
        codes, cells = self._column(name).factorize()
        texts = [
            str(int(c)) if isinstance(c, float) and c.is_integer() else str(c).strip()
            for c in cells
        ]
        distinct = {text: code for code, text in enumerate(dict.fromkeys([*texts, ""]))}
        return np.array([*(distinct[text] for text in texts), distinct[""]])[codes], list(distinct)

    def labels(self, variable: Variable) -> Array:
        """Each row's index into the variable's labels; -1 where the cell is empty."""
        column = self._column(variable.name)
        if (
            column.dtype.kind in "iu"
            and variable.labels == tuple(range(variable.size))
            and (isinstance(column.dtype, np.dtype) or not column.hasnans)
        ):
            numbers = np.asarray(column.to_numpy(), np.int64)
            if numbers.view(np.uint64).max() < variable.size:  # a negative one is huge there
                return numbers.astype(np.int32)
        codes, cells = self.groups(variable.name)
        indices = [-1 if not cell else self._match(cell, variable) for cell in cells]
        for code, index in enumerate(indices):
            if index is None:
                mend = " Leave the cell empty for a missing reading." * (
                    _folded(cells[code]) in ("na", "nan", "n/a", "null", "none")
                )
                raise self.error(
                    int(np.argmax(codes == code)),
                    variable.name,
                    variable.unknown(cells[code]) + mend,
                )
        return np.array(indices, np.int32)[codes]

    def _match(self, cell: str, variable: Variable) -> int | None:
        if (index := variable.find(cell)) is not None:
            return index
        matches = [k for k, label in enumerate(variable.labels) if _folded(label) == _folded(cell)]
        # 1.0 is how a spreadsheet saves 1. But 1.000 may be a thousand.
        digits = cell.replace(self._decimal, ".")
        if (
            not matches
            and (number := _number(digits)) is not None
            and len(digits.partition(".")[2]) != 3
        ):
            matches = [
                k for k, label in enumerate(variable.labels) if _number(str(label)) == number
            ]
        return matches[0] if len(matches) == 1 else None

    def numbers(self, names: Sequence[str]) -> Array:
        """(row, name) floats; NaN where the cell is empty."""
        import pandas

        table = np.empty((len(self), len(names)))
        for position, name in enumerate(names):
            column = self._column(name)
            if column.dtype.kind in "fiub":
                table[:, position] = column.to_numpy(float, na_value=np.nan)
                wrong = np.isinf(table[:, position])
            else:
                text = column.astype("string").fillna("").str.strip()
                commas, points = (text.str.contains(mark, regex=False).any() for mark in ",.")
                if self._decimal == "," and commas and not points:
                    text = text.str.replace(",", ".")
                empty = text.eq("").to_numpy(bool)
                valid = np.isfinite(
                    pandas.to_numeric(text, errors="coerce").to_numpy(float, na_value=np.nan)
                )
                # Python's own parser gives the nearest float, which pandas' does not promise.
                table[:, position] = text.where(valid, "nan").to_numpy(object).astype(float)
                wrong = ~empty & ~valid
            if wrong.any():
                row = int(np.argmax(wrong))
                cause = (
                    f"{column.iloc[row]!r} is not a finite number. Write it like 1234.5, or leave "
                    "the cell empty."
                )
                raise self.error(row, name, cause)
        return table
