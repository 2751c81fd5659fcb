"""Recorded data as ticks, with the row that each came from."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping
from typing import Any

import attrs
import numpy as np

from aifsim.circuits.tape import Array
from aifsim.data.sheet import Sheet
from aifsim.errors import DataError
from aifsim.model.dynamic import Model
from aifsim.model.gaussian import TimedModel


def is_missing(cells: Array) -> Array:
    return np.asarray(np.isnan(cells) if cells.dtype.kind == "f" else cells < 0)


def blank(like: Array, ticks: int) -> Array:
    return np.full((ticks, like.shape[1]), math.nan if like.dtype.kind == "f" else -1, like.dtype)


def for_agents(model: TimedModel, data: Recording) -> Array:
    """(tick, row): the readings as `model` lays them out, in which a missing label is always -1."""
    readings = data.readings
    if not isinstance(model, Model) or not model.is_graded or model.is_number.all():
        return readings
    readings = np.where(np.isnan(readings) & ~model.is_number, -1.0, readings)
    absent = {name: np.zeros((len(data), model.variables[name].size)) for name in model.weighted}
    return np.hstack([readings, *(data.weights.get(name, none) for name, none in absent.items())])


@attrs.frozen(eq=False)
class Recording:
    """All sequences, one after another. A tick's action follows its readings."""

    sheet: Sheet | None
    readings: Array  # (tick, modality); floats if any is a number, and then NaN if missing
    actions: Array  # (tick, control)
    starts: Array  # the first tick of each trial
    sequences: dict[str, slice]  # the ticks of each run of an agent: a subject's, or a block's
    ticks_of_rows: Array | None = None  # (row × `ticks_per_row`); None if row and tick are the same
    acts_first: bool = False  # whether a row's action is the one before its readings
    until: Array | None = None  # (tick, 1): 1 where it holds, 0 where not, -1 where none can tell
    # Each subject's sequences, in order of appearance. The name is "" if the data is not split.
    subjects: dict[str, list[str]] = attrs.Factory(
        lambda self: {name: [name] for name in self.sequences}, takes_self=True
    )
    by: tuple[str, ...] = ()  # the columns that told subjects apart
    # If a row is a whole trial, which controls each of its ticks has: (tick of a row, control).
    due: Array | None = None
    # The (tick, label) weights of each modality that has any. They are 0 at a tick with none.
    weights: Mapping[str, Array] = attrs.Factory(dict)

    def __len__(self) -> int:
        return len(self.readings)

    @property
    def ticks_per_row(self) -> int:
        return 1 if self.due is None else len(self.due)

    @property
    def row_ticks(self) -> Array:
        """(row, tick of the row): where each row of the sheet went."""
        ticks = np.arange(len(self)) if self.ticks_of_rows is None else self.ticks_of_rows
        return ticks.reshape(-1, self.ticks_per_row)

    def place(self, tick: int) -> str:
        if self.sheet is None:
            return f"tick {tick}"
        row = int(np.abs(self.row_ticks - tick - 0.1).argmin()) // self.ticks_per_row
        return f"{self.sheet.place(row)} (tick {tick - self.starts[self.starts <= tick][-1]})"

    def is_read(self, model: TimedModel, ticks: Any = slice(None)) -> Array:
        """(tick, modality): which have a reading of any kind at `ticks`."""
        read = ~is_missing(self.readings[ticks])
        for k, modality in enumerate(model.modalities if self.weights else ()):
            if (weights := self.weights.get(getattr(modality, "name", ""))) is not None:
                read[..., k] |= weights[ticks].any(axis=-1)
        return read

    def flags(self, ticks: Array) -> Array:
        column = np.zeros((len(self), 1), np.int32)
        column[ticks] = 1
        return column

    @property
    def ends(self) -> Array:
        """The last tick of each trial."""
        return np.append(self.starts[1:] - 1, len(self) - 1)

    @property
    def applied(self) -> Array:
        """The action that led to each tick."""
        applied = np.roll(self.actions, 1, axis=0)
        applied[self.starts] = blank(applied, 1)
        return applied

    @property
    def missed(self) -> Array:
        """Whether, at each tick, a response was due and none was recorded."""
        missing = is_missing(self.actions)
        if self.due is not None:
            missing[self.row_ticks] &= self.due
        missing[self.ends] = False
        return np.asarray(missing.any(axis=1))

    def only(self, subjects: Iterable[str]) -> Recording:
        """With these subjects alone. Their ticks keep their places."""
        kept = {subject: self.subjects[subject] for subject in subjects}
        sequences = {name: self.sequences[name] for names in kept.values() for name in names}
        return attrs.evolve(self, sequences=sequences, subjects=kept)

    def by_length(self) -> list[list[str]]:
        """The subjects in groups, whose longest sequences are within a factor of two."""
        groups: dict[int, list[str]] = {}
        for subject, names in self.subjects.items():
            longest = max(self.sequences[name].stop - self.sequences[name].start for name in names)
            groups.setdefault(longest.bit_length(), []).append(subject)
        return list(groups.values())

    def span(self, subject: str) -> slice:
        """The ticks of all of a subject's sequences, which lie one after another."""
        names = self.subjects[subject]
        return slice(self.sequences[names[0]].start, self.sequences[names[-1]].stop)

    def constants(self, column: str) -> dict[str, str]:
        """Each subject's text in `column`, which must be the same on all of the subject's rows."""
        if self.sheet is None:
            raise DataError(f"there is no data, and so no column {column!r}.")
        codes, texts = self.sheet.distinct(column)
        rows = np.argsort(firsts := self.row_ticks[:, 0])
        spans = [(span.start, span.stop) for span in map(self.span, self.subjects)]
        bounds, found = np.searchsorted(firsts[rows], spans).tolist(), {}
        for subject, (start, stop) in zip(self.subjects, bounds, strict=True):
            own, who = rows[start:stop], f"subject {subject}" if subject else "the subject"
            found[subject] = text = texts[codes[own[0]]]
            if not text:
                raise self.sheet.error(own[0], column, f"{who} has no value here. Fill it in.")
            for row in own[codes[own] != codes[own[0]]][:1]:
                raise self.sheet.error(
                    row,
                    column,
                    f"{who} has {texts[codes[row]]!r} here, and {text!r} in "
                    f"{self.sheet.place(own[0])}. It must be the same on all of a subject's rows.",
                )
        return found

    def inserted(self, before: Array, opening: bool = False) -> Recording:
        """With a blank tick before each of these.

        At a trial's start it ends the trial before or, if `opening`, begins this one.
        """

        def moved(ticks: Any, is_boundary: bool = True) -> Any:
            side: Any = "left" if opening and is_boundary else "right"
            return ticks + np.searchsorted(before, ticks, side)

        return attrs.evolve(
            self,
            readings=np.insert(self.readings, before, blank(self.readings, 1), axis=0),
            actions=np.insert(self.actions, before, blank(self.actions, 1), axis=0),
            weights={k: np.insert(w, before, 0.0, axis=0) for k, w in self.weights.items()},
            until=None if self.until is None else np.insert(self.until, before, -1, axis=0),
            starts=moved(self.starts),
            sequences={
                name: slice(int(moved(s.start)), int(moved(s.stop)))
                for name, s in self.sequences.items()
            },
            ticks_of_rows=moved(self.row_ticks.ravel(), is_boundary=False),
        )


def require_actions(recording: Recording, model: TimedModel) -> None:
    """Every action that moved the state must be known."""
    if not model.controls:
        return
    names = [getattr(control, "name", control) for control in model.controls]
    missing = is_missing(recording.actions)
    missing[recording.ends] = False
    for tick, column in np.argwhere(missing) if missing.any() else ():
        if isinstance(model, Model):
            sensed = itertools.compress(model.modalities, recording.is_read(model, tick + 1))
            if not any(
                names[column] in model.tables[v.name].reads("control")
                for v in (*model.factors, *sensed)
            ):
                continue
        raise DataError(
            f"{recording.place(tick + recording.acts_first)}: the action {names[column]} is "
            "missing. Fill it in."
        )
