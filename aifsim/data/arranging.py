"""Reads a sheet's rows as ticks, trials and sequences, as [data] says."""

from __future__ import annotations

import functools
import itertools
import typing
import warnings
from collections.abc import Sequence
from typing import TypeAlias

import attrs
import numpy as np

from aifsim.circuits.tape import Array
from aifsim.data.cells import folded
from aifsim.data.columns import Columns, mentioned
from aifsim.data.grouping import Grouping, check_ticks, group_rows, trial_changes
from aifsim.data.imported import imported
from aifsim.data.recording import Recording, is_missing
from aifsim.data.sheet import Data as Data
from aifsim.data.sheet import Sheet
from aifsim.data.weights import read_weights, settled_labels, spread_out
from aifsim.errors import DataError, Notice
from aifsim.model.dynamic import Model
from aifsim.model.gaussian import TimedModel
from aifsim.model.variables import Variable
from aifsim.spec.data import Order, Sources
from aifsim.spec.entries import Entry
from aifsim.spec.scenario import Scenario
from aifsim.wording import suggest

By: TypeAlias = str | Sequence[str] | None


def _order(scenario: Scenario, order: str | None) -> str:
    order, known = order or scenario.data.order, typing.get_args(Order)
    if order not in (None, *known):
        raise DataError(f"{order!r} is not an order. {suggest(order, known)}")
    if scenario.data.ticks or not scenario.model.controls:
        return str(known[0])
    if order is None:
        raise DataError(
            "say how a row is ordered: --order observe-act if it has readings and then the action, "
            "--order act-observe if it has an action and then its outcome. [data] order says the "
            "same. If a row has a cue, an action and an outcome, use [data] ticks. The rows "
            "that `aifsim run --csv` saves take --order observe-act --by run."
        )
    return order


def _variables(group: Sequence[Variable | str]) -> list[Variable]:
    """A Gaussian model has only names, and their values are numbers."""
    return [each if isinstance(each, Variable) else Variable(each, ()) for each in group]


def _layout(scenario: Scenario, names: list[str]) -> list[Sources]:
    """For each tick of a row, where its variables come from."""
    settings, section = scenario.data, scenario.entry["data"]
    for table, known in (
        (settings.columns, [*names, "trial"]),
        *((t, names) for t in settings.ticks),
    ):
        for name in table.keys() - known:
            raise table[name].error(f"this is no control or modality. {suggest(name, known)}")
    own = {name: settings.columns.get(name, Entry(name, section.source)) for name in names}
    tables = settings.ticks or [own]
    return [
        {k: entry for k, entry in table.items() if entry.value is not False} for table in tables
    ]


def open_columns(
    scenario: Scenario,
    data: Data,
    layout: list[Sources],
    variables: list[Variable],
    keys: list[Entry | None],
) -> Columns:
    """The sheet, with the rows that are ticks."""
    settings, by_name = scenario.data, {variable.name: variable for variable in variables}
    sources = [(by_name[name], entry) for table in layout for name, entry in table.items()]
    labelled = [
        (v, entry) for v, entry in sources if v.labels and not isinstance(entry.value, dict)
    ]
    names = mentioned(entry for _, entry in sources)
    numbers = {*names} - {*mentioned(entry for _, entry in labelled)}
    sheet = Sheet(data, names, ["trial", *mentioned([*keys, settings.where])], numbers, settings)
    for variable, entry in (each for each in labelled if each[0].role == "modality"):
        sheet = sheet.changed(
            functools.partial(spread_out, modality=variable, name=str(entry.value))
        )
    holders = {folded(name): variable for name, variable in by_name.items()}
    columns = Columns(sheet, holders | {folded(e.value): variable for variable, e in sources})
    if settings.where:
        columns = attrs.evolve(columns, sheet=sheet.only(columns.holds(settings.where)))
        columns.sheet.refuse_non_data(names, not labelled)
    return columns


def _without_absent(scenario: Scenario, layout: list[Sources], sheet: Sheet) -> list[Sources]:
    """Data need not have an agent's inner readings, or else need not have what those stand for."""
    optional = set(getattr(scenario.model, "inner", ()))
    if any(k in optional and (e.keys or k in sheet) for table in layout for k, e in table.items()):
        agent: typing.Any = scenario.roles["agent"].agent
        optional |= {*agent.plugin.factory.inferred_readings(agent.options)}
    return [
        {k: entry for k, entry in table.items() if k not in optional or entry.keys or k in sheet}
        for table in layout
    ]


def _cells(
    columns: Columns, layout: list[Sources], variables: list[Variable], rows: Array | slice
) -> tuple[Array, dict[str, Array]]:
    """(tick, variable) cells, and the (tick, label) weights of each variable that has any.

    The cells are floats if any is a number, and a missing label is then NaN too.
    """
    floats = any(variable.is_number for variable in variables)
    shape = len(columns.sheet), len(layout), len(variables)
    cells = np.empty(shape, float if floats else np.int32)
    weights: dict[str, Array] = {}
    for (tick, table), (k, variable) in itertools.product(enumerate(layout), enumerate(variables)):
        if not (entry := table.get(variable.name)):
            cells[:, tick, k] = np.nan if floats else -1
            continue
        if (given := read_weights(columns, variable, entry)) is not None:
            own = weights.setdefault(variable.name, np.zeros((*shape[:2], variable.size)))
            own[:, tick], read = given[rows], settled_labels(columns, variable, entry, given)
        else:
            if not entry.keys:  # nothing maps it, so it must have a column of its own
                columns.require(variable.name)
            read = columns.read(variable, entry)
        read = read[rows]
        if shape[1:] == (1, 1) and not weights:  # a long series of one variable needs no copy
            return read[:, None], {}
        cells[:, tick, k] = np.where(read < 0, np.nan, read) if floats and variable.labels else read
    ticks = shape[0] * shape[1]
    return cells.reshape(ticks, shape[2]), {k: w.reshape(ticks, -1) for k, w in weights.items()}


def _trial_starts(
    scenario: Scenario, columns: Columns, grouping: Grouping, trial_rows: int | None
) -> Array:
    """The rows that begin trials."""
    sheet, firsts, rows = columns.sheet, grouping.bounds[:-1], len(columns.sheet)
    own = Entry("trial", sheet.source) if "trial" in sheet else None
    starts = trial_changes(columns, grouping, scenario.data.columns.get("trial", own))
    if scenario.data.ticks:
        return np.arange(rows)
    if starts is None:
        if trial_rows is None:
            return firsts
        within = np.arange(rows) - firsts.repeat(np.diff(grouping.bounds))
        return np.flatnonzero(within % trial_rows == 0)
    if scenario.over_time.timing.trials == 1:
        if len(starts) == rows:  # it only numbers the rows
            return firsts
        if len(starts) - len(firsts) > 0.9 * (rows - len(firsts)):
            row = np.arange(rows)[grouping.rows][np.setdiff1d(np.arange(rows), starts)[0]]
            message = (
                "this number is repeated, so the column is taken to mark trials, and the belief is "
                "reset at nearly every row. If it only counts rows, set [data] columns.trial = "
                "false."
            )
            warnings.warn(str(sheet.error(row, "trial", message)), Notice, stacklevel=4)
    return starts


def _acting_first(data: Recording, model: TimedModel) -> Recording:
    """Moves each row's action to the tick before.

    The state before a trial's first action is a tick of its own, with no readings. A first row
    that has no action is that tick if it has readings, and none of them is an action's outcome.
    """
    unacted, read = is_missing(data.actions[data.starts]), data.is_read(model, data.starts)
    opens = unacted.all(axis=1) & read.any(axis=1)
    if isinstance(model, Model):
        opens &= ~(read & model.needs_action).any(axis=1)
    longer = data.inserted(data.starts[~opens], opening=True)
    return attrs.evolve(longer, actions=np.roll(longer.actions, -1, axis=0), acts_first=True)


def _cues(model: Model) -> Array:
    """Which modalities no action can affect."""
    affected = {control.name for control in model.controls}
    while more := {
        name
        for name in model.variables
        if name not in affected and any(parent.name in affected for parent in model.parents(name))
    }:
        affected |= more
    return np.array([modality.name not in affected for modality in model.modalities], bool)


def _refuse_order(data: Recording, model: Model, tick: int, is_cue: Array) -> None:
    """A row that has a cue and an outcome fits neither order."""
    read = data.is_read(model, tick)
    cues, outcomes = (
        [m for m, chosen in zip(model.modalities, read & flags, strict=True) if chosen]
        for flags in (is_cue, ~is_cue)
    )
    if cues and outcomes:
        first, second = (
            ", ".join(f'{variable.name} = "{variable.name}"' for variable in group)
            for group in ([*cues, *model.controls], outcomes)
        )
        raise DataError(
            f"{data.place(tick)}: this row has the cue {cues[0].name} and the outcome "
            f"{outcomes[0].name}, so it fits neither order. Say what comes before the action and "
            f"what after, as in [data] ticks = [{{ {first} }}, {{ {second} }}]."
        )


def _check_order(data: Recording, model: Model) -> None:
    read = data.is_read(model, data.starts)
    for trial, column in np.argwhere(read & model.needs_action)[:1]:
        mend = "In [data] ticks, move it to the tick after that action."
        if data.due is None:
            _refuse_order(data, model, data.starts[trial], ~model.needs_action)
            mend = "Leave the cell empty, or use --order act-observe."
        raise DataError(
            f"{data.place(data.starts[trial])}: {model.modalities[column].name} depends on the "
            f"action before it, and there is none. {mend}"
        )
    # Where a row is a whole trial, its cue would come only after the trial's one choice.
    if data.acts_first and len(data.starts) == len(data.row_ticks) > len(data.sequences):
        cues, read = _cues(model), data.is_read(model)
        for tick in np.flatnonzero((read & cues).any(axis=1) & (read & ~cues).any(axis=1))[:1]:
            _refuse_order(data, model, tick, cues)


def read_recording(
    scenario: Scenario, data: Data, by: By, order: str | None, trial_ticks: int | None = None
) -> Recording:
    """`by` and `order` take the place of [data]'s `subject` and `order`.

    With `trial_ticks`, data that has no `trial` column is cut into trials of that length.
    """
    if files := imported(scenario, data):  # what [data] says of a table's layout is not about them
        own = attrs.evolve(scenario.data, columns={}, ticks=(), missing={})
        scenario, data, order = attrs.evolve(scenario, data=own), files, "observe-act"
    model, settings = scenario.over_time, scenario.data
    acts_first = _order(scenario, order) == "act-observe"
    modalities, controls = _variables(model.modalities), _variables(model.controls)
    layout = _layout(scenario, [variable.name for variable in modalities + controls])
    subject = settings.subject
    if by is not None:
        subject = tuple(Entry(str(name), "--by") for name in ([by] if isinstance(by, str) else by))
    keys = [*(subject or ()), settings.block, settings.columns.get("trial")]
    columns = open_columns(scenario, data, layout, modalities + controls, keys)
    layout = _without_absent(scenario, layout, columns.sheet)
    grouping = group_rows(columns, subject, settings.block)
    rows, width = grouping.rows, len(layout)
    readings, weights = _cells(columns, layout, modalities, rows)
    actions, _ = _cells(columns, layout, controls, rows)
    trial_rows = trial_ticks and max(1, trial_ticks - acts_first)
    starts = _trial_starts(scenario, columns, grouping, trial_rows)
    check_ticks(columns.sheet, rows, starts)
    spans = itertools.starmap(slice, itertools.pairwise((grouping.bounds * width).tolist()))
    due = np.array([[control.name in table for control in controls] for table in layout], bool)
    recording = Recording(
        columns.sheet,
        readings,
        actions if isinstance(model, Model) else actions.astype(float, copy=False),
        starts * width,
        dict(zip(itertools.chain(*grouping.subjects.values()), spans, strict=True)),
        None
        if isinstance(rows, slice)
        else (np.argsort(rows)[:, None] * width + np.arange(width)).ravel(),
        subjects=grouping.subjects,
        by=grouping.by,
        due=due if settings.ticks else None,
        weights=weights,
    )
    recording = _acting_first(recording, model) if acts_first else recording
    if isinstance(model, Model):
        _check_order(recording, model)
    return recording
