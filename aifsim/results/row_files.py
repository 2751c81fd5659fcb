"""Rows as CSV or Parquet. Polars writes both, and turns floats into text faster than pandas."""

from __future__ import annotations

import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np
import pandas
import polars

from aifsim.errors import OutputError
from aifsim.files import replacing

# Some rows, as a column for each heading: an array, a Series or a Categorical, or None if empty.
Block: TypeAlias = Sequence[Any]
_FORMULA = ("=", "+", "-", "@", "\t", "\r")


def _as_text(cell: Any) -> str | None:
    """With a mark on text that a spreadsheet would run as a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA)
    return "'" * is_formula + str(cell) or None


def _series(column: Any, for_csv: bool) -> polars.Series:
    """Labels are converted once each, and not once a row."""
    if column is None:
        return polars.Series([None])
    if column.dtype.kind == "f":
        cells = column.to_numpy(float, na_value=np.nan) if hasattr(column, "to_numpy") else column
        return polars.Series(np.asarray(cells, float), nan_to_null=True)
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iu":
        return polars.Series(np.asarray(column))
    if isinstance(column, pandas.Categorical):
        codes, distinct = column.codes, column.categories.tolist()
    else:
        codes, found = pandas.factorize(column)
        distinct = found.tolist()
    kinds = set(map(type, distinct))
    if for_csv:
        labels = polars.Series([*map(_as_text, distinct), None], dtype=polars.String)
    elif kinds <= {int, float} or kinds in ({bool}, {pandas.Timestamp}):
        labels = polars.Series([*distinct, None], strict=False)
    else:
        labels = polars.Series([*map(str, distinct), None])
    return labels.gather(codes.astype(int) % len(labels))  # a missing one has the code -1


def _frame(block: Block, for_csv: bool) -> polars.DataFrame:
    """Its columns are named by position, since two headings may be the same."""
    series = [_series(column, for_csv) for column in block]
    rows = max((len(column) for column in block if column is not None), default=0)
    whole = (each if len(each) == rows else each.new_from_index(0, rows) for each in series)
    return polars.DataFrame({str(k): each for k, each in enumerate(whole)})


def _write_csv(headings: Sequence[Any], blocks: Iterable[Block], file: IO[bytes]) -> None:
    empty = '""' if len(headings) == 1 else ""  # or the row would be a blank line
    header = polars.DataFrame([[*map(_as_text, headings)]], orient="row")
    header.write_csv(file, include_header=False, null_value=empty)
    for block in blocks:
        _frame(block, True).write_csv(file, include_header=False, null_value=empty)


def write_rows(headings: Sequence[Any], blocks: Iterable[Block], path: str | Path) -> None:
    """As Parquet if `path` ends in .parquet, and otherwise as CSV."""
    with replacing(path) as temporary, temporary.open("wb") as file:
        if Path(path).suffix.lower() != ".parquet":
            _write_csv(headings, blocks, file)
            return
        names = pandas.Index(map(str, headings))
        for name in names[names.duplicated()]:
            raise OutputError(f"{path}: two columns are named {name!r}. Rename one, or use CSV.")
        whole = polars.concat((_frame(block, False) for block in blocks), how="vertical_relaxed")
        whole.columns = list(names)
        whole.write_parquet(content := io.BytesIO())  # a full disk is then an ordinary OSError
        file.write(content.getbuffer())


def _block(frame: pandas.DataFrame) -> Block:
    return [column for _, column in frame.items()]


def write_frame(frame: pandas.DataFrame, path: str | Path) -> None:
    write_rows(list(frame.columns), [_block(frame)], path)


def csv_text(frame: pandas.DataFrame) -> str:
    _write_csv(list(frame.columns), [_block(frame)], content := io.BytesIO())
    return content.getvalue().decode()
