"""A table of data, from files or DataFrames, with errors that name the row and column."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import attrs
import numpy as np

from aifsim.circuits.tape import Array
from aifsim.data import cells
from aifsim.data.cells import folded
from aifsim.data.formats import file_name, sources_of
from aifsim.errors import DataError
from aifsim.model.variables import Variable
from aifsim.spec.data import DataSettings
from aifsim.wording import counted, listing

if TYPE_CHECKING:
    import pandas

    from aifsim.data.part import Part

Source: TypeAlias = "str | os.PathLike[str] | pandas.DataFrame"
Data: TypeAlias = "Source | Sequence[Source]"


def label_index(variable: Variable, text: str, separator: str = ",") -> int | None:
    """The label that a cell spells, whatever its letter case."""
    if (index := variable.find(text)) is not None:
        return index
    labels = list(enumerate(variable.labels))
    matches = [k for k, label in labels if folded(label) == folded(text)]
    # 1.0 is how a spreadsheet saves 1. But 1.000 may be a thousand.
    number = cells.number(text, separator)
    if not matches and number is not None and text[-4:-3] not in (".", ","):
        matches = [k for k, label in labels if cells.number(str(label)) == number]
    return matches[0] if len(matches) == 1 else None


def _file_names(sources: Sequence[Source]) -> list[str]:
    """A DataFrame's name is its place in the list. Files of one name keep their folders."""
    paths = [Path(each) if isinstance(each, str | os.PathLike) else None for each in sources]
    seen: set[Path] = set()
    for path in filter(None, paths):
        if path.resolve() in seen:
            raise DataError(f"{path}: this file is given twice.")
        seen.add(path.resolve())
    spellings: list[Callable[[Path], object]] = [
        file_name,
        lambda path: (path.parent / file_name(path)).as_posix(),
        str,
    ]
    named = ([str(spell(p) if p else k + 1) for k, p in enumerate(paths)] for spell in spellings)
    return max(named, key=lambda names: len(set(names)))


class Sheet:
    """The data in `source`: a file, a DataFrame, or a list of them, one after another.

    `names` are the columns that the caller wants, and a header is the line that has most of them.
    `keys` are optional columns. `numeric` is those of `names` that hold numbers, or true for all.
    `settings` are a spec's [data], for its `encoding`, `empty_rows` and `missing`. Names and labels
    match whatever their letter case and surrounding spaces, where that is unambiguous. Errors name
    the row and column. The added column `file` has each file's name.
    """

    def __init__(
        self,
        source: Data,
        names: Iterable[str],
        keys: Iterable[str] = (),
        numeric: bool | Collection[str] = False,
        settings: DataSettings | None = None,
    ) -> None:
        from aifsim.data.part import Part

        names, settings = list(names), settings or DataSettings()
        sources = sources_of(source)
        if not sources:
            raise DataError("the list of data is empty. Give at least one file.")
        keys, parts = list(keys), []
        numbers = names * numeric if isinstance(numeric, bool) else numeric
        for k, each in enumerate(sources):
            title = f"table {k + 1} of the data" if len(sources) > 1 else "the data"
            part = Part.read(each, title, names, keys, numbers, settings.encoding)
            parts.append(part.with_empty_rows(settings.empty_rows, names))
            if not len(parts[-1]):
                raise DataError(f"{part.source}: there are no rows of data.")
        self._parts = self._whole = parts
        self.source = parts[0].source + f" and {len(parts) - 1} more" * (len(parts) > 1)
        self.files = _file_names(sources)
        self.file_column = "data_file" if any(p.positions("file") for p in parts) else "file"
        self.kept: Array | slice = slice(None)  # its rows among those of `to_frame`
        self._missing = {folded(column): codes for column, codes in settings.missing.items()}
        for column in filter(None, settings.missing):
            parts[0].column(column)
        if not settings.where:
            self.refuse_non_data(names, {*names} <= {*numbers})

    def refuse_non_data(self, names: Sequence[str], numeric: bool) -> None:
        """Refuses units, totals and notes, by the columns `names`, which may be `numeric`."""
        for part in self._parts:
            part.refuse_non_data(names, numeric)

    def __len__(self) -> int:
        return sum(map(len, self._parts))

    def __contains__(self, name: str) -> bool:
        return name == self.file_column or any(part.positions(name) for part in self._parts)

    @property
    def header(self) -> list[str]:
        """The names of the files' columns."""
        titles = {folded(title): title for part in self._parts[::-1] for title in part.header}
        return list(filter(None, titles.values()))

    def weight_titles(self, name: str) -> list[str]:
        """Those of the columns with the weights of the labels of `name`, as in NAME=LABEL."""
        titles = (p.header[k] for p in self._parts for k in p.weight_positions(name))
        return list({folded(title): title for title in titles}.values())

    @property
    def is_text(self) -> bool:
        """Whether its rows are numbered by their lines, and have no index of the user's."""
        return all(part.is_text for part in self._whole)

    @property
    def _bounds(self) -> Array:
        return np.cumsum([0, *map(len, self._parts)])

    def place(self, row: int) -> str:
        """The position `row` as the user sees it: a line of a file, or a DataFrame's index."""
        position = int(np.searchsorted(self._bounds, row, "right")) - 1
        return self._parts[position].place(row - self._bounds[position])

    def error(self, row: int, name: str, cause: str) -> DataError:
        """The error to raise about the cell at `row` of the column `name`, which states `cause`."""
        return DataError(f"{self.place(row)}, column {name}: {cause}")

    def only(self, kept: Array) -> Sheet:
        """A copy with the rows at which `kept` is true."""
        fewer, masks = copy.copy(self), np.split(kept, self._bounds[1:-1])
        fewer._parts = [part.only(mask) for part, mask in zip(self._parts, masks, strict=True)]
        fewer.kept = np.arange(sum(map(len, self._whole)))[self.kept][kept]
        return fewer

    def changed(self, change: Callable[[Part], Part]) -> Sheet:
        """A copy in which each file or DataFrame has had the `change`, which keeps its rows."""
        other = copy.copy(self)
        other._parts = list(map(change, self._parts))
        return other

    def without_cells(self) -> Sheet:
        """A copy that can only name rows. Cells may hold anything, and need not travel."""
        import pandas

        def emptied(part: Part) -> Part:
            index = part.frame.index
            index = index if index.dtype.kind in "iu" else pandas.Index(list(map(str, index)))
            return attrs.evolve(part, frame=pandas.DataFrame(index=index), text=None)

        bare = copy.copy(self)
        bare._parts = bare._whole = list(map(emptied, self._parts))
        return bare

    def to_frame(self) -> pandas.DataFrame:
        """The user's rows and columns, even those that `only` left out, by their row numbers."""
        import pandas

        frames = [part.typed() for part in self._whole]
        if len(frames) == 1 and not self._whole[0].is_text:
            return frames[0]
        spelt = {folded(title): title for title in self.header}
        for k, part in enumerate(self._whole):
            titles = [spelt.get(folded(t), t) if len(frames) > 1 else t for t in part.header]
            repeats = pandas.Series(titles).groupby(titles).cumcount()
            titles = [f"{t}.{n}" if n else t for t, n in zip(titles, repeats, strict=True)]
            used = frames[k].notna().any().to_numpy() | np.array(list(map(bool, part.header)))
            frames[k] = frames[k].set_axis(titles, axis=1).loc[:, used]
        whole = pandas.concat(frames)
        if len(frames) > 1:
            whole.insert(0, self.file_column, np.repeat(self.files, list(map(len, frames))))
        return whole

    def _refuse_odd_file(self, name: str) -> None:
        """Where only some files lack a column, the fault is theirs and not the spec's."""
        lacking = [p for p in self._parts if len(p) and not (p.positions(name) or name in p.blank)]
        if lacking and (others := sum(bool(part.positions(name)) for part in self._parts)):
            raise DataError(
                f"{lacking[0].source}: there is no column {name!r}, which is in "
                f"{counted(others, 'other file')}. If this session stopped early, leave the file "
                f"out. Its columns are {listing(filter(None, lacking[0].header))}."
            )

    def _cells(self, name: str) -> Iterable[tuple[Part, Array, list[str]]]:
        self._refuse_odd_file(name)
        for part, file in zip(self._parts, self.files, strict=True):
            if name == self.file_column:
                yield part, np.zeros(len(part), int), [file]
            elif len(part):
                yield part, *part.distinct(name)

    def distinct(self, name: str) -> tuple[Array, list[str]]:
        """Each row's index into the different cells of the column `name`, and those as text."""
        known: dict[str, int] = {}
        codes = [
            np.array([known.setdefault(text, len(known)) for text in texts])[own]
            for _, own, texts in self._cells(name)
        ]
        return np.concatenate(codes), list(known)

    def _is_missing(self, name: str) -> tuple[Callable[[str, float | None], bool], list[float]]:
        """Whether a cell of a column, by its text and number, means "none"; and those numbers."""
        codes = {*map(folded, (*self._missing.get("", ()), *self._missing.get(folded(name), ())))}
        numbers = [number for number in map(cells.number, codes) if number is not None]
        codes |= {*cells.NOT_AVAILABLE}
        return lambda text, n: folded(text) in codes if n is None else n in numbers, numbers

    def values(self, name: str) -> tuple[Array, list[tuple[str, float | None, bool]]]:
        """Each row's index into the cells of the column `name`: (text, number, is it missing)."""
        (is_missing, _), codes, found = self._is_missing(name), [], list[Any]()
        for part, own, texts in self._cells(name):
            codes.append(own + len(found))
            numbers = [None] if name == self.file_column else part.numbers(name, own, texts)
            found += zip(texts, numbers, map(is_missing, texts, numbers), strict=True)
        return np.concatenate(codes), found

    def labels(self, variable: Variable, column: str | None = None) -> Array:
        """Each row's index into the labels of `variable`, or -1 for a missing cell.

        They are in `column`, which by default has the variable's name.
        """
        name = column or variable.name
        if len(self._parts) == 1 and name != self.file_column:
            given = self._parts[0].column(name)
            is_plain = isinstance(given.dtype, np.dtype) and given.dtype.kind in "iu"
            if is_plain and variable.labels == tuple(range(variable.size)):
                numbers = np.asarray(given.to_numpy(), np.int64)
                if numbers.view(np.uint64).max() < variable.size:  # a negative one is huge there
                    return numbers.astype(np.int32)
        (is_missing, _), found = self._is_missing(name), []
        for part, codes, texts in self._cells(name):
            indices = []
            for code, text in enumerate(texts):
                index = label_index(variable, text, part.separator) if text else -1
                if index is None and not is_missing(text, cells.number(text, part.separator)):
                    raise part.error(int(np.argmax(codes == code)), name, _unknown(variable, text))
                indices.append(-1 if index is None else index)
            found.append(np.array(indices, np.int32)[codes])
        return found[0] if len(found) == 1 else np.concatenate(found)

    def numbers(self, names: Sequence[str], largest: float = 1e308) -> Array:
        """The columns `names` as (row, name) floats within ±`largest`; NaN where one is missing."""
        table = np.empty((len(self), len(names)))
        for values, name in zip(table.T, names, strict=True):
            self._refuse_odd_file(name)
            columns = [part.column(name) for part in self._parts if len(part)]
            if all(column.dtype.kind in "fiub" for column in columns):
                np.concatenate([c.to_numpy(float, na_value=np.nan) for c in columns], out=values)
                for code in self._is_missing(name)[1]:
                    values[values == code] = np.nan
            else:
                codes, found = self.values(name)
                numbers = [np.nan if none else np.inf if n is None else n for _, n, none in found]
                values[...] = np.array(numbers)[codes]
            if _exceeds(values, largest):
                row, (codes, texts) = int(np.argmax(np.abs(values) > largest)), self.distinct(name)
                text = texts[codes[row]]
                cause = f"{text!r} is not a finite number. Write it like 1234.5."
                if np.isfinite(values[row]):
                    cause = f"{values[row]:g} is past the limit of ±{largest:g}."
                raise self.error(row, name, f"{cause} {_advice(text)}")
        return table


def _exceeds(values: Array, largest: float) -> bool:
    """Whether any is past ±`largest`. One quick sum of squares usually shows that none is."""
    length = np.sqrt(np.einsum("i,i", values, values))  # BLAS would leave its threads spinning
    return not length <= largest and bool((np.abs(values) > largest).any())


def _advice(text: str) -> str:
    code = repr(text) if cells.number(text) is None else text
    return f"If it means that there is none, add it to [data] missing = [{code}]."


def _unknown(variable: Variable, text: str) -> str:
    """The label nearest to a code such as -1 would turn a miss into a choice."""
    if cells.number(text) is None:
        return f"{variable.unknown(text)} {_advice(text)}"
    labels = listing(variable.labels)
    return f"{text!r} is not a label of {variable.name}, which has {labels}. {_advice(text)}"
