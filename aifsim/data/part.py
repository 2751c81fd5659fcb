"""One file or DataFrame of a sheet: its columns by name, and its cells as text or numbers."""

from __future__ import annotations

import functools
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import pandas

from aifsim.circuits.tape import Array
from aifsim.data import cells
from aifsim.data.cells import folded, stem
from aifsim.data.formats import load_file
from aifsim.data.imported import Imported
from aifsim.data.non_data_rows import non_data_row
from aifsim.data.reading import read_table
from aifsim.errors import DataError
from aifsim.wording import listing, suggest

_COMPARED = 30  # rows from each end, among which one may stand out


def as_text(cell: object) -> str:
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell).strip()


@attrs.frozen(eq=False, slots=False)
class Part:
    source: str
    frame: pandas.DataFrame  # its index is the rows' numbers as the user sees them
    names: Collection[str]  # of the columns that must be there
    keys: Collection[str] = ()  # of those that may be
    separator: str = ","
    text: bytes | None = None  # of a file that was saved as text
    blank: Collection[str] = ()  # columns that it may lack, and that then read as empty

    @classmethod
    def read(
        cls,
        data: Any,
        title: str,
        names: Collection[str],
        keys: Collection[str],
        numbers: Collection[str],
        encoding: str,
    ) -> Part:
        """`title` is what messages call a DataFrame. Of `names`, `numbers` hold numbers."""
        if isinstance(data, Imported):
            title, data = data.path, data.frame
        elif isinstance(data, str | os.PathLike):
            title, data = os.fspath(data), load_file(Path(data), encoding)
            if isinstance(data, str):
                # Text is slow to make, so pandas may read the other columns as numbers.
                labelled, text = {*map(folded, {*names} - {*numbers} | {*keys})}, data.encode()
                frame, separator = read_table(
                    title, text, {*names, *keys}, lambda column: folded(column) in labelled
                )
                return cls(title, frame, names, keys, separator, text)
        if not isinstance(data, pandas.DataFrame):
            kind = type(data).__name__
            raise DataError(f"data must be a path, a DataFrame or a list of them, not {kind}.")
        return cls(title, data, names)

    def __len__(self) -> int:
        return len(self.frame)

    @functools.cached_property
    def header(self) -> list[str]:
        return [str(title).strip() for title in self.frame.columns]

    @property
    def is_text(self) -> bool:
        return self.text is not None

    @functools.cached_property
    def _verbatim(self) -> pandas.DataFrame:
        """With every cell as it was written, so that 007 is not 7."""
        if self.text is None or all(kind == np.dtype(object) for kind in self.frame.dtypes):
            return self.frame
        frame, _ = read_table(self.source, self.text, {*self.names, *self.keys}, lambda _: True)
        return frame.loc[self.frame.index]

    @functools.cached_property
    def _by_folded_title(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for position, title in enumerate(self.header):
            found.setdefault(folded(title), []).append(position)
        return found

    def positions(self, name: str) -> list[int]:
        """Where two names differ only in case, each column is the one that it spells exactly."""
        found = self._by_folded_title.get(folded(name), [])
        if name not in self.names:
            return [k for k in found if self.header[k] == name] or found
        return [k for k in found if self.header[k] == name or self.header[k] not in self.names]

    @functools.cached_property
    def _by_folded_stem(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for position, title in enumerate(self.header):
            if "=" in title:
                found.setdefault(folded(stem(title)), []).append(position)
        return found

    def weight_positions(self, name: str) -> list[int]:
        """Of the columns NAME=LABEL."""
        return self._by_folded_stem.get(folded(name), [])

    def _holding(self, names: Collection[str]) -> list[int]:
        """The positions of the columns `names`, and of those with the weights of their labels."""
        return [k for name in names for k in self.positions(name) + self.weight_positions(name)]

    def column(self, name: str) -> Any:
        positions = self.positions(name)
        if not positions and name in self.blank:
            return pandas.Series(np.nan, self.frame.index)
        if not positions:
            near = suggest(name, filter(None, self.header))
            mend = near if near.startswith("Did") else f"The columns are {listing(self.header)}."
            raise DataError(f"{self.source}: there is no column {name!r}. {mend}")
        if len(positions) > 1:
            twins = listing(self.header[position] for position in positions)
            raise DataError(f"{self.source}: two columns match {name!r}: {twins}. Rename one.")
        return self.frame.iloc[:, positions[0]]

    def place(self, row: int) -> str:
        return f"{self.source}, row {self.frame.index[row]}"

    def error(self, row: int, name: str, cause: str) -> DataError:
        return DataError(f"{self.place(row)}, column {name}: {cause}")

    def only(self, kept: Array) -> Part:
        return self if kept.all() else attrs.evolve(self, frame=self.frame[kept])

    def distinct(self, name: str) -> tuple[Array, list[str]]:
        """Each row's index into the column's cells, as text. The last of those is "", for empty."""
        column = self.column(name)
        if self.is_text and column.dtype.kind != "O" and self.positions(name):
            column = self._verbatim.iloc[:, self.positions(name)[0]]
        try:
            codes, found = column.factorize()
        except TypeError:  # a DataFrame may hold lists
            codes, found = column.map(str, na_action="ignore").factorize()
        codes = np.where(codes < 0, len(found), codes) if codes.min(initial=0) < 0 else codes
        return codes, [*map(as_text, found.tolist()), ""]

    def numbers(self, name: str, codes: Array, texts: list[str]) -> list[float | None]:
        """The number that each of the `texts` of a column is, if it is one."""
        numbers = [cells.number(text, self.separator) for text in texts]
        if self.separator == ",":
            return numbers
        written = [text for text, number in zip(texts, numbers, strict=True) if number is not None]
        if doubt := cells.doubtful(written, self.separator):
            row = int(np.argmax(codes == texts.index(doubt[0])))
            raise self.error(row, name, f"{doubt[0]!r} {doubt[1]}")
        return numbers

    def with_empty_rows(self, rule: str | None, variables: Collection[str]) -> Part:
        """With its empty rows skipped, or kept as ticks at which everything is missing."""
        if rule == "missing" or not (rule or self.is_text) or not len(self):
            return self
        rows = np.arange(len(self))
        for _, column in self.frame.items():
            rows = rows[column.iloc[rows].isna().to_numpy()]
        kept = np.ones(len(self), bool)
        kept[rows] = False
        before_last = np.logical_or.accumulate(kept[::-1])[::-1]
        titled = {position for position, title in enumerate(self.header) if title}
        if not rule and len(titled) == 1:  # there an empty row is how a missing reading is saved
            return self.only(before_last)
        if not rule and titled <= {*self._holding(variables)}:
            for row in rows[before_last[rows] & (rows > kept.argmax())][:1]:
                raise DataError(
                    f"{self.place(row)}: this row has only separators. Say whether such rows are "
                    'ticks with nothing recorded, by [data] empty_rows = "missing" or "skip".'
                )
        return self.only(kept)

    def refuse_non_data(self, names: Collection[str], numeric: bool) -> None:
        """`names` are the columns that hold readings and actions."""
        used = self._holding(names)
        if not (self.is_text and used and len(self) > 2):
            return
        rows = sorted({*range(len(self))[:_COMPARED], *range(len(self))[-_COMPARED:]})
        ends = self.frame.iloc[rows].to_numpy(object, na_value="").tolist()
        found = non_data_row([[folded(cell) for cell in row] for row in ends], used, numeric)
        if found is not None:
            raise DataError(
                f"{self.place(rows[found])}: this looks like units, a total or a note, and not "
                f"like the other rows: {listing(filter(None, ends[found]), 4)}. Remove it, or "
                "leave it out by [data] where. If it is data, number the rows in a first column."
            )

    def typed(self) -> pandas.DataFrame:
        """Its rows for the user, in which a column of text that is all numbers is numbers."""
        frame = self._verbatim.copy()
        for position in range(frame.shape[1]) if self.is_text else ():
            codes, found = frame.iloc[:, position].factorize()
            texts = pandas.Series([*found, ""], dtype=str).str.strip()
            texts = texts.mask(texts.str.casefold().isin(cells.NOT_AVAILABLE), "")
            texts = texts.str.replace(",", ".") if self.separator != "," else texts
            # An id such as 007, or one too long for a float, stays text.
            if texts.str.fullmatch(r"(-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][-+]?[0-9]+)?)?").all():
                numbers = texts.mask(texts == "", "nan").to_numpy(object).astype(float)[codes]
                whole = "Int64" if np.isnan(numbers).any() else "int64"
                kind: Any = "float64" if texts.str.contains("[.eE]").any() else whole
                frame.isetitem(position, pandas.Series(numbers).astype(kind).array)
        return frame
