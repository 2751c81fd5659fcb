"""The terms of a group's effects, from columns of the data or of a table of subjects."""

from __future__ import annotations

import collections
import contextlib
import re
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
import pandas

from aifsim.data import cells
from aifsim.data.arranging import Data
from aifsim.data.grouping import SUBJECT_TITLE
from aifsim.data.recording import Recording
from aifsim.data.sheet import Sheet
from aifsim.errors import DataError
from aifsim.fitting.group.model import Term
from aifsim.fitting.parameters import Free, name_of
from aifsim.spec.data import DataSettings
from aifsim.wording import listing, suggest

Effects: TypeAlias = Mapping[str, str | Sequence[str]]  # each parameter's column, or columns
_Cell: TypeAlias = tuple[str, float | None]  # its text, and its number if it is one
_Row: TypeAlias = tuple[_Cell, ...]
_FILL = "Fill it in, or leave the subject out with [data] where."


def _key(cell: _Cell) -> float | str:
    """The same for 7 and 007, and for Patient and patient."""
    return cells.folded(cell[0]) if cell[1] is None else cell[1]


def _unprefixed(rows: list[_Row]) -> list[_Row]:
    """Ids such as sub-01 as their numbers, if all have the same prefix."""
    found = [re.fullmatch(r"(\D+)([0-9]+)", row[0][0]) for row in rows]
    prefixes = {
        match and cells.folded(match[1])
        for match, row in zip(found, rows, strict=True)
        if row[0][0]
    }
    if len(prefixes) != 1:
        return rows
    return [
        ((match[2], cells.number(match[2])), *row[1:]) if match else row
        for match, row in zip(found, rows, strict=True)
    ]


def _join(ours: dict[str, _Row], theirs: list[_Row]) -> dict[str, list[int]]:
    """Each subject's rows: those spelt the same, or else the same but for case and zeros.

    Plain numbers also match ids that have a prefix. Two prefixes may mark two groups, so do not.
    """
    if all(row[0][1] is not None for row in ours.values()):
        theirs = _unprefixed(theirs)
    elif all(number is not None or not text for (text, number), *_ in theirs):
        ours = dict(zip(ours, _unprefixed([*ours.values()]), strict=True))

    def loose(row: _Row) -> tuple[float | str, ...]:
        # A float cannot tell long ids apart.
        return tuple(text if abs(n or 0) >= 2**53 else _key((text, n)) for text, n in row)

    rows: dict[object, list[int]] = {}
    for position, row in enumerate(theirs):
        rows.setdefault(loose(row), []).append(position)
    spellings = collections.Counter(map(loose, set(ours.values())))
    return {
        subject: [
            k for k in rows.get(loose(id_), ()) if spellings[loose(id_)] == 1 or theirs[k] == id_
        ]
        for subject, id_ in ours.items()
    }


def _from_data(recording: Recording, column: str) -> dict[str, _Cell]:
    texts = recording.constants(column)
    assert recording.sheet
    known = {text: (number, missing) for text, number, missing in recording.sheet.values(column)[1]}
    for subject in (subject for subject, text in texts.items() if known[text][1]):
        raise DataError(
            f"{recording.place(recording.span(subject).start)}: subject {subject} has no {column}. "
            f"{_FILL}"
        )
    return {subject: (text, known[text][0]) for subject, text in texts.items()}


class _SubjectTable:
    """A table with a row for each subject, joined on the columns that tell them apart."""

    def __init__(
        self, source: Data, recording: Recording, wanted: Sequence[str], encoding: str
    ) -> None:
        if isinstance(source, pandas.DataFrame):
            source = source.reset_index([k for k in source.index.names if k and k not in source])
        settings = DataSettings(encoding=encoding)
        self._sheet = sheet = Sheet(source, [], [*recording.by, *wanted], settings=settings)
        self._header = {cells.folded(title) for title in sheet.header}
        shared = [column for column in recording.by if column in self]
        ours = [{name: (name, cells.number(name)) for name in recording.subjects}]
        if len(recording.by) > 1 and shared:
            ours = [_from_data(recording, column) for column in shared]
        ids = {subject: tuple(own[subject] for own in ours) for subject in recording.subjects}
        shared = shared or [self._likeliest(ids, recording.by[0], wanted)]
        self._rows = _join(ids, list(zip(*map(self._cells, shared), strict=True)))
        if absent := [subject for subject, found in self._rows.items() if not found]:
            mend = "Add one, or leave the subject out with [data] where."
            if len(absent) == len(ids):
                mend = (
                    f"It has {listing((text for text, _ in self._cells(shared[0])), 4)}. Spell the "
                    f"ids alike, or name the column that has them {recording.by[0]!r}."
                )
            raise DataError(
                f"{sheet.source}: the column {listing(shared)} has no row for the subject "
                f"{listing(absent)}. {mend}"
            )

    def __contains__(self, column: str) -> bool:
        return cells.folded(column) in self._header

    def _likeliest(self, ids: dict[str, _Row], name: str, wanted: Sequence[str]) -> str:
        """The column with the most of these `ids`, which the data has in the column `name`.

        Ages and ranks can hold small ids by chance, so a column named like a subject's comes
        first, and those `wanted` for effects are left out.
        """
        joins, header = {}, self._sheet.header
        named = [title for title in header if re.fullmatch(SUBJECT_TITLE, cells.folded(title))]
        effects = {*map(cells.folded, wanted)}
        for column in named or [title for title in header if cells.folded(title) not in effects]:
            with contextlib.suppress(DataError):  # what cannot be read holds no ids
                joins[column] = _join(ids, [(cell,) for cell in self._cells(column)])
        whole = [column for column, rows in joins.items() if all(rows.values())]
        if any(joins[column] != joins[whole[0]] for column in whole):
            raise DataError(
                f"{self._sheet.source}: the subjects' ids could be in any of {listing(whole)}. "
                f"Name the right one {name!r}."
            )
        return max(joins, key=lambda column: sum(map(bool, joins[column].values())), default=name)

    def _cells(self, column: str) -> list[_Cell]:
        codes, found = self._sheet.values(column)
        return [("", None) if found[code][2] else found[code][:2] for code in codes]

    def column(self, column: str) -> dict[str, _Cell]:
        """Each subject's cell, in the order of the table."""
        found = self._cells(column)
        for subject, rows in self._rows.items():
            for row in rows:
                if not found[row][0]:
                    raise self._sheet.error(row, column, f"subject {subject} has no value. {_FILL}")
                if _key(found[row]) != _key(first := found[rows[0]]):
                    cause = f"subject {subject} has {found[row][0]!r} here, and {first[0]!r} above."
                    raise self._sheet.error(row, column, f"{cause} Keep one.")
        return {
            s: found[rows[0]] for s, rows in sorted(self._rows.items(), key=lambda pair: pair[1])
        }


def _terms(
    parameter: int, column: str, against: str, found: dict[str, _Cell], subjects: list[str]
) -> list[Term]:
    """Each value is compared with `against`. With none, it is the first text, or the mean."""
    levels = {_key(cell): cell[0] for cell in reversed(found.values())}
    first, *others = dict.fromkeys(map(_key, found.values()))
    if not others:
        raise DataError(
            f"every subject has the {column} {levels[first]!r}, so it has no effect to find."
        )
    keys = [_key(found[subject]) for subject in subjects]
    texts = [levels[key] for key in levels if isinstance(key, str)]
    if against:
        if (first := _key((against, cells.number(against)))) not in levels:
            known = suggest(against, reversed(levels.values()))
            raise DataError(f"no subject has the {column} {against!r}. {known}")
        others = [level for level in dict.fromkeys(map(_key, found.values())) if level != first]
    elif not texts:
        largest = np.abs(np.array(keys)).max()  # so that no square overflows
        if not np.isfinite(largest):
            raise DataError(f"the column {column} has a number that is not finite.")
        numbers = np.array(keys) / largest
        mean, sd = numbers.mean(), numbers.std(ddof=1)
        baseline = f"{column}={round(mean, 12) * largest + 0.0:.4g}"
        return [Term(parameter, column, (numbers - mean) / sd, baseline, float(sd * largest))]
    elif len(texts) < len(levels):
        raise DataError(
            f"the column {column} has numbers, and also the text {texts[0]!r}. Make them all "
            "numbers, or all names of groups."
        )
    names = {level: f"{column}={text}" for level, text in levels.items()}
    return [
        Term(parameter, names[level], np.array([k == level for k in keys], float), names[first])
        for level in others
    ]


def columns_of(given: str | Sequence[str]) -> list[str]:
    columns = list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(column, str) and column for column in columns):
        raise DataError(f"an effect takes a column's name, or a list of them, not {given!r}.")
    return list(map(str, columns))


def column_and_baseline(given: str) -> tuple[str, str]:
    """The parts of COLUMN or COLUMN:VALUE."""
    column, _, baseline = given.rpartition(":") if ":" in given else (given, "", "")
    return column.strip(), baseline.strip()


def columns_by_parameter(free: list[Free], effects: Effects) -> dict[int, list[str]]:
    """The columns of `effects`, by their parameters' positions in `free`."""
    names, found = [parameter.name for parameter in free], dict[int, list[str]]()
    for key, given in effects.items():
        if (name := name_of(key)) not in names:
            raise DataError(f"{name} has an effect, but is not free. {suggest(name, names)}")
        found.setdefault(names.index(name), []).extend(columns_of(given))
    return dict(sorted(found.items()))


def check_rank(name: str, terms: list[Term], subjects: int) -> None:
    design = np.column_stack([np.ones(subjects), *(term.values for term in terms)])
    if len(terms) + 1 >= subjects:
        raise DataError(
            f"{name} has a mean and {len(terms)} effects, but there are only {subjects} subjects. "
            "Give it fewer. A column of text has an effect for each of its values but the first."
        )
    _, sizes, directions = np.linalg.svd(design, full_matrices=False)
    if sizes[-1] < 1e-6 * sizes[0]:
        tied = [
            t.name for t, part in zip(terms, directions[-1, 1:], strict=True) if abs(part) > 1e-4
        ]
        raise DataError(
            f"the effects on {name} cannot be told apart, since {listing(tied)} are collinear: one "
            "follows from the others. Leave one column out."
        )


def read_terms(
    recording: Recording,
    free: list[Free],
    effects: Effects,
    subjects: Data | None,
    encoding: str = DataSettings().encoding,
) -> tuple[Term, ...]:
    """A column is looked for in the table of `subjects`, and then in the data.

    COLUMN:VALUE names the value that the column's others are compared with.
    """
    columns, names = columns_by_parameter(free, effects), list(recording.subjects)
    split = {given: column_and_baseline(given) for own in columns.values() for given in own}
    wanted = [*split, *(column for column, _ in split.values())]
    table = None if subjects is None else _SubjectTable(subjects, recording, wanted, encoding)
    for given in split:  # a column's own name may have a colon
        if any(given in each for each in (table, recording.sheet) if each is not None):
            split[given] = given, ""
    found = {}
    for column, _ in split.values():
        sheet = recording.sheet
        in_data = sheet is not None and (column in sheet or column == sheet.file_column)
        listed = table is not None and (column in table or not in_data)
        found[column] = table.column(column) if table and listed else _from_data(recording, column)
    terms = []
    for parameter, own in columns.items():
        some = [
            term
            for column, against in (split[given] for given in own)
            for term in _terms(parameter, column, against, found[column], names)
        ]
        check_rank(free[parameter].name, some, len(names))
        terms += some
    return tuple(terms)
