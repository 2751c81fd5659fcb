"""Rows of recorded data, arranged as ticks."""

from __future__ import annotations

import itertools
import math
import os
import typing
from typing import TYPE_CHECKING, Any, TypeAlias

import attrs
import numpy as np

from aifsim.compute.replay import Array
from aifsim.errors import DataError
from aifsim.spec.scenario import Order, Scenario
from aifsim.tabular import Sheet
from aifsim.wording import suggest

if TYPE_CHECKING:
    import pandas

Data: TypeAlias = "str | os.PathLike[str] | pandas.DataFrame"


def is_missing(cells: Array) -> Array:
    return np.asarray(np.isnan(cells) if cells.dtype.kind == "f" else cells < 0)


def blank(like: Array, ticks: int) -> Array:
    return np.full((ticks, like.shape[1]), math.nan if like.dtype.kind == "f" else -1, like.dtype)


@attrs.frozen(eq=False)
class Recording:
    """All sequences, one after another. A tick's action follows its readings."""

    sheet: Sheet | None
    readings: Array  # (tick, modality)
    actions: Array  # (tick, control)
    starts: Array  # the first tick of each trial
    sequences: dict[str, slice]  # the ticks of each; its name is "" if the data is not split
    ticks_of_rows: Array | None = None  # None if row and tick are the same
    acts_first: bool = False  # whether a row's action is the one before its readings

    def __len__(self) -> int:
        return len(self.readings)

    def by_row(self, series: Array) -> Array:
        return series if self.ticks_of_rows is None else series[self.ticks_of_rows]

    def place(self, tick: int) -> str:
        if self.sheet is None:
            return f"tick {tick}"
        row = (
            tick
            if self.ticks_of_rows is None
            else int(np.abs(self.ticks_of_rows - tick - 0.1).argmin())
        )
        return f"{self.sheet.place(row)} (tick {tick - self.starts[self.starts <= tick][-1]})"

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

    def inserted(self, before: Array) -> Recording:
        """With a blank tick before each of these. At a trial's start it joins the last trial."""

        def moved(ticks: Any) -> Any:
            return ticks + np.searchsorted(before, ticks, "right")

        rows = np.arange(len(self)) if self.ticks_of_rows is None else self.ticks_of_rows
        return attrs.evolve(
            self,
            readings=np.insert(self.readings, before, blank(self.readings, 1), axis=0),
            actions=np.insert(self.actions, before, blank(self.actions, 1), axis=0),
            starts=moved(self.starts),
            sequences={
                name: slice(int(moved(s.start)), int(moved(s.stop)))
                for name, s in self.sequences.items()
            },
            ticks_of_rows=moved(rows),
        )


def _order(scenario: Scenario, order: str | None) -> str:
    order, known = order or scenario.order, typing.get_args(Order)
    if order is None and scenario.model.controls:
        raise DataError(
            "say how a row is ordered: --order observe-act if it has readings and then the action, "
            "--order act-observe if it has an action and then its outcome. [data] order says the "
            "same."
        )
    if order not in (None, *known):
        raise DataError(f"{order!r} is not an order. {suggest(order, known)}")
    return order if order and scenario.model.controls else known[0]


def _cells(sheet: Sheet, variables: tuple[Any, ...], discrete: bool) -> Array:
    if not discrete:
        return sheet.numbers(variables)
    columns = [sheet.labels(variable) for variable in variables]
    return (
        columns[0][:, None]
        if len(columns) == 1
        else np.array(columns, np.int32).reshape(-1, len(sheet)).T
    )


def _keys(sheet: Sheet, name: str) -> tuple[Array, list[str]]:
    codes, names = sheet.groups(name)
    for row in np.flatnonzero(codes == names.index(""))[:1]:
        raise sheet.error(row, name, "the cell is empty. Fill it in on every row.")
    return codes, names


def read_recording(
    scenario: Scenario,
    data: Data,
    by: str | None,
    order: str | None,
    trial_ticks: int | None = None,
) -> Recording:
    """With `trial_ticks`, data that has no `trial` column is cut into trials of that length."""
    model, discrete = scenario.model, scenario.model.kind == "dynamic"
    acts_first = _order(scenario, order) == "act-observe"
    names = [
        getattr(variable, "name", variable) for variable in (*model.modalities, *model.controls)
    ]
    sheet = Sheet(data, [*names, "trial", *[by or "trial"]])
    readings, actions = (
        _cells(sheet, group, discrete) for group in (model.modalities, model.controls)
    )
    rows, starts, labels = None, np.zeros(1, np.int64), [""]
    if by is not None:
        codes, labels = _keys(sheet, by)
        rows = np.argsort(codes, kind="stable")
        readings, actions = readings[rows], actions[rows]
        starts = np.flatnonzero(np.diff(codes[rows], prepend=-1))
        labels = [labels[code] for code in codes[rows[starts]]]
    bounds = np.append(starts, len(sheet))
    if "trial" in sheet:
        trials = _keys(sheet, "trial")[0][slice(None) if rows is None else rows]
        starts = np.union1d(starts, np.flatnonzero(np.diff(trials)) + 1)
    elif trial_ticks:
        length = max(1, trial_ticks - acts_first)
        starts = np.concatenate([np.arange(*pair, length) for pair in itertools.pairwise(bounds)])
    ticks = None if rows is None else np.argsort(rows)
    if acts_first:
        # The state before a trial's first action is a tick of its own, with no readings. A first
        # row that has readings but no action is that tick.
        opening = is_missing(actions[starts]).all(axis=1) & ~is_missing(readings[starts]).all(
            axis=1
        )
        hidden = starts[~opening]
        ticks = np.arange(len(sheet)) if ticks is None else ticks
        ticks = ticks + np.searchsorted(hidden, ticks, "right")
        readings = np.insert(readings, hidden, blank(readings, 1), axis=0)
        actions = np.roll(np.insert(actions, hidden, blank(actions, 1), axis=0), -1, axis=0)
        starts, bounds = (points + np.searchsorted(hidden, points) for points in (starts, bounds))
    spans = {
        name: slice(int(a), int(b)) for name, a, b in zip(labels, bounds, bounds[1:], strict=False)
    }
    recording = Recording(sheet, readings, actions, starts, spans, ticks, acts_first)
    if discrete:
        for trial, column in np.argwhere((readings[starts] >= 0) & model.needs_action)[:1]:
            raise DataError(
                f"{recording.place(starts[trial])}: {names[column]} depends on the action before "
                "it, and there is none. "
                + (
                    "Fill it in."
                    if acts_first
                    else "Leave the cell empty, or use --order act-observe."
                )
            )
    return recording


def require_actions(recording: Recording, model: Any) -> None:
    """Every action that moved the state must be known."""
    if not model.controls:
        return
    names = [getattr(control, "name", control) for control in model.controls]
    missing = is_missing(recording.actions)
    missing[recording.ends] = False
    for tick, column in np.argwhere(missing) if missing.any() else ():
        if model.kind == "dynamic":
            sensed = (
                m
                for m, cell in zip(model.modalities, recording.readings[tick + 1], strict=True)
                if cell >= 0
            )
            if not any(
                names[column] in model.tables[v.name].reads("control")
                for v in (*model.factors, *sensed)
            ):
                continue
        raise DataError(
            f"{recording.place(tick + recording.acts_first)}: the action {names[column]} is "
            "missing. Fill it in."
        )
