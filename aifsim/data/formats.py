"""Opens a data file by its suffix: delimited text, which may be gzipped, Excel or Parquet."""

from __future__ import annotations

import glob
import gzip
import io
import os
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from aifsim import limits
from aifsim.errors import DataError, Error, LimitError, needs_extra
from aifsim.files import read_past
from aifsim.wording import memory

if TYPE_CHECKING:
    import pandas


def _check_size(path: Path, size: int) -> None:
    if size > limits.DATA_BYTES:
        raise LimitError(f"{path}: the data is past the limit of {memory(limits.DATA_BYTES)}.")


def _text(path: Path, encoding: str) -> str:
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        if file.seekable():  # this measures what is compressed without holding it
            _check_size(path, file.seek(limits.DATA_BYTES) + len(file.read(1)))
            file.seek(0)
        with io.TextIOWrapper(file, encoding) as decoded:
            text = "".join(read_past(decoded, limits.DATA_BYTES))
    _check_size(path, len(text))
    if "\0" in text:
        raise UnicodeError
    return text.removeprefix("\ufeff")


def _excel(path: Path) -> str:
    """The first sheet as text, since it may have a title and empty rows as a CSV file does."""
    import openpyxl  # noqa: F401  (pandas' own error does not name what is absent)
    import pandas

    with zipfile.ZipFile(path) as archive:
        _check_size(path, sum(member.file_size for member in archive.infolist()))
    cells = pandas.read_excel(path, header=None, dtype=object, na_filter=False, engine="openpyxl")
    return cells.to_csv(sep="\t", header=False, index=False, lineterminator="\n")


def _parquet(path: Path) -> pandas.DataFrame:
    import pandas
    from pyarrow import parquet

    facts = parquet.read_metadata(path)
    stored = sum(facts.row_group(k).total_byte_size for k in range(facts.num_row_groups))
    _check_size(path, max(stored, 8 * facts.num_rows * facts.num_columns))
    frame = pandas.read_parquet(path)
    frame = frame.reset_index(drop=not any(frame.index.names))
    return frame.set_axis(frame.index + 1)


def sources_of(data: Any) -> list[Any]:
    """`data` as a list. A path with * that names no file gives those that match, in order."""
    sources = []
    for source in data if isinstance(data, list | tuple) else [data]:
        path = os.fspath(source) if isinstance(source, str | Path) else ""
        found = sorted(glob.glob(path)) if "*" in path and not os.path.exists(path) else []
        sources += found or [source]
    return sources


def file_name(path: Path) -> str:
    """Without its suffix, which .csv.gz is."""
    return (path.with_suffix("") if path.suffix.lower() == ".gz" else path).stem


def load_file(path: Path, encoding: str) -> str | pandas.DataFrame:
    suffix = path.suffix.lower()
    if os.path.isdir(path):
        raise DataError(f"{path}: this is a folder. Give its files, as in {path / '*.csv'}.")
    if suffix in (".xls", ".ods", ".mat", ".sav", ".edat2", ".edat3", ".psydat", ".json", ".zip"):
        raise DataError(f"{path}: {suffix} is not read. Save it as .csv, .xlsx or .parquet.")
    try:
        if suffix == ".xlsx":
            return _excel(path)
        return _parquet(path) if suffix == ".parquet" else _text(path, encoding)
    except ImportError as error:
        extra = "excel" if suffix == ".xlsx" else "parquet"
        raise needs_extra(extra, f"reading {path}", error) from None
    except UnicodeError:
        raise DataError(
            f'{path}: this is not {encoding.upper()} text. Save it as "CSV UTF-8", or name its '
            'encoding, as in [data] encoding = "utf-16" or "cp1252".'
        ) from None
    except (Error, MemoryError):
        raise
    except Exception as error:  # each library has errors of its own for a damaged file
        cause = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise DataError(f"{path}: cannot read this file: {cause}. Check the path.") from None
