"""Splits a sheet's rows into subjects, blocks and trials."""

from __future__ import annotations

import collections
import itertools
import re
import warnings
from collections.abc import Collection, Sequence

import attrs
import numpy as np

from aifsim.circuits.tape import Array
from aifsim.data import cells
from aifsim.data.cells import folded
from aifsim.data.columns import Columns, combinations
from aifsim.data.sheet import Sheet
from aifsim.errors import DataError, Notice
from aifsim.spec.entries import Entry
from aifsim.wording import listing

SUBJECT_TITLE = r"(sub|subj|subject|participant)[ _.-]?(id|no|nr|num|number|code)?"
# Names of columns, the likeliest first.
_SUBJECTS = (SUBJECT_TITLE, "id")
_TRIALS = r"trial[ _.-]?(n|no|nr|num|number|index)"
_ONE_SEQUENCE = "If they are one sequence, set [data] columns.trial = false."


@attrs.frozen(eq=False)
class Grouping:
    rows: Array | slice  # the sheet's, with each subject's together
    bounds: Array  # of the sequences, among `rows`
    subjects: dict[str, list[str]]  # each one's sequences
    by: tuple[str, ...]


def _subject_column(sheet: Sheet, variables: Collection[str]) -> str | None:
    """The column that tells people apart, where none is named."""
    for pattern, title in itertools.product(_SUBJECTS, sheet.header):
        if not re.fullmatch(pattern, folded(title)) or folded(title) in variables:
            continue
        (codes, names), (files, _) = map(sheet.distinct, (title, sheet.file_column))
        filled = np.flatnonzero(codes != names.index(""))
        pairs = filled[combinations([codes[filled], files[filled]], len(filled))[1]]
        if pattern == "id" and len(pairs) == len(filled):  # it numbers the rows
            continue
        firsts: dict[int, int] = {}
        for row in pairs.tolist():
            if (first := firsts.setdefault(codes[row], row)) != row:
                raise sheet.error(
                    row,
                    title,
                    f"{names[codes[row]]!r} is also in {sheet.place(first)}. If that is one "
                    f"person, use --by {title}. If not, use --by {sheet.file_column} --by {title}. "
                    "[data] subject says the same.",
                )
        if len(firsts) > 1:
            return title
    return sheet.file_column if len(sheet.files) > 1 else None


def _numbered(names: list[str]) -> list[str]:
    """A name that comes again is followed by its count."""
    counts: collections.Counter[str] = collections.Counter()
    taken = set(names)
    for position, name in enumerate(names):
        counts[name] += 1
        while counts[name] > 1 and names[position] in taken:
            names[position] = f"{name} ({counts[name]})"
            counts[name] += names[position] in taken
        taken.add(names[position])
    return names


def group_rows(columns: Columns, by: Sequence[Entry] | None, block: Entry | None) -> Grouping:
    """A subject's rows need not be adjacent. A change of `block` among them begins a sequence."""
    sheet = columns.sheet
    if by is None:
        found = _subject_column(sheet, columns.variables)
        by = [Entry(found, sheet.source)] if found else []
    if not by and not block:
        return Grouping(slice(None), np.array([0, len(sheet)]), {"": [""]}, ())
    groups = [columns.groups(entry) for entry in by]
    owners, firsts = combinations([codes for codes, _ in groups], len(sheet))
    names = _numbered(["/".join(texts[codes[row]] for codes, texts in groups) for row in firsts])
    rows = np.argsort(owners, kind="stable") if (np.diff(owners) < 0).any() else slice(None)
    owners = owners[rows]
    begins = np.diff(owners, prepend=-1) != 0
    sequences = names
    if block:
        codes, texts = columns.groups(block)
        begins |= np.diff(codes := codes[rows], prepend=-1) != 0
        pairs = zip(owners[begins].tolist(), codes[begins].tolist(), strict=True)
        sequences = _numbered([f"{names[k]}/{texts[code]}".removeprefix("/") for k, code in pairs])
    subjects: dict[str, list[str]] = {name: [] for name in names}
    for owner, sequence in zip(owners[begins].tolist(), sequences, strict=True):
        subjects[names[owner]].append(sequence)
    titles = tuple(columns.column(entry) or "subject" for entry in by)
    return Grouping(rows, np.append(np.flatnonzero(begins), len(sheet)), subjects, titles)


def _steps_back(counts: Array, starts: Array) -> Array:
    """The rows, other than `starts`, at which a count is lower than on the row before."""
    backs = np.flatnonzero(counts[1:] < counts[:-1]) + 1
    return np.asarray(backs[~np.isin(backs, starts)])


def _counts(sheet: Sheet, name: str) -> Array:
    """The numbers in a column; none if there is no such column, or it has other cells."""
    try:
        return sheet.numbers([name])[:, 0]
    except DataError:
        return np.full(len(sheet), np.nan)


def _mend(sheet: Sheet, grouping: Grouping, backs: Array) -> str:
    """Names the columns that change where the count goes back, and seldom elsewhere."""
    telling = []
    for title in (*sheet.header, sheet.file_column):
        try:
            changes = np.flatnonzero(np.diff(sheet.distinct(title)[0][grouping.rows])) + 1
        except DataError:  # two columns have this name, or a file lacks it
            continue
        changes = np.setdiff1d(changes, grouping.bounds)
        if 2 * np.isin(changes, backs).sum() > len(changes):
            telling.append(title)
    which = f"These columns could tell them apart: {listing(telling, 6)}. " * bool(telling)
    return (
        f"The rows may be of several people or blocks. {which}Name the people's column by --by "
        "or [data] subject, and the blocks' by [data] block."
    )


def trial_changes(columns: Columns, grouping: Grouping, trial: Entry | None) -> Array | None:
    """The rows at which `trial` begins a trial, or None if there is no such column."""
    sheet, starts = columns.sheet, grouping.bounds[:-1]

    def place(row: int) -> int:
        return int(np.arange(len(sheet))[grouping.rows][row])

    if trial is None or trial.value is False:
        titles = [title for title in sheet.header if re.fullmatch(_TRIALS, folded(title))]
        for title in titles if trial is None else ():
            if len(backs := _steps_back(_counts(sheet, title)[grouping.rows], starts)):
                cause = f"it goes back. {_mend(sheet, grouping, backs)} {_ONE_SEQUENCE}"
                warnings.warn(str(sheet.error(place(backs[0]), title, cause)), Notice, stacklevel=5)
        return None
    codes, texts = columns.groups(trial)
    codes, counts = codes[grouping.rows], np.array([cells.number(text) for text in texts], float)
    if len(backs := _steps_back(counts[codes], starts)):
        before, now = (texts[code] for code in codes[backs[0] - 1 : backs[0] + 1])
        cause = f"it goes back from {before} to {now}. {_mend(sheet, grouping, backs)}"
        raise sheet.error(place(backs[0]), trial.value, f"{cause} {_ONE_SEQUENCE}")
    begins = np.diff(codes, prepend=-1) != 0
    begins[starts] = True
    return np.flatnonzero(begins)


def check_ticks(sheet: Sheet, rows: Array | slice, starts: Array) -> None:
    """A `tick` column that starts again, as in saved runs, shows rows that belong apart."""
    for tick in _steps_back(_counts(sheet, "tick")[rows], starts)[:1] if "tick" in sheet else ():
        raise sheet.error(
            np.arange(len(sheet))[rows][tick],
            "tick",
            "it goes back within a trial. Split the rows with --by or a `trial` column, and keep "
            "one scenario in a file.",
        )
