"""What each subject's fitted agent made of the data, beside the user's own rows."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import pandas

from aifsim.circuits.tape import Array
from aifsim.data.recording import Recording
from aifsim.fitting.parameters import Free, changes_for, tracer_for
from aifsim.model.dynamic import Model
from aifsim.model.numbers import NumbersProgram
from aifsim.simulation.replay import Replay
from aifsim.spec.scenario import Scenario

_RECORD = ("beliefs", "decisions", "joint_decisions", "diagnostics")
_SCORES = re.compile(r"diagnostics/(?:term_(.+)|(score))")  # notes with a row for each action


def _owners(recording: Recording, ticks: Array) -> tuple[Array, Array]:
    """The position of each tick's subject, and the first tick of that subject."""
    firsts = np.array([recording.span(subject).start for subject in recording.subjects])
    owners = np.searchsorted(firsts, ticks, "right") - 1
    return owners, firsts[owners]


def _subjects(recording: Recording, ticks: Array) -> Array:
    names = np.array([subject or "all" for subject in recording.subjects], object)
    return np.asarray(names[_owners(recording, ticks)[0]])


def _choice_ticks(recording: Recording) -> Array:
    """(row, tick of the row): where its actions were chosen; -1 if it has none."""
    ticks = recording.row_ticks - recording.acts_first
    return np.where((recording.actions[ticks] >= 0).all(axis=2) & (ticks >= 0), ticks, -1)


def choices(recording: Recording, probabilities: Sequence[Array]) -> pandas.DataFrame:
    """A row for each choice, from each subject's `probabilities` by tick, and the user's row.

    A column of the user's whose name is taken becomes `data.NAME`.
    """
    chosen_at = _choice_ticks(recording).ravel()
    cells = np.flatnonzero(chosen_at >= 0)
    cells = cells[np.argsort(chosen_at[cells])]
    ticks = chosen_at[cells]
    _, firsts = _owners(recording, ticks)
    frame = pandas.DataFrame(
        {
            "subject": _subjects(recording, ticks),
            "choice": np.arange(len(ticks)) - np.searchsorted(ticks, firsts),
            "tick": ticks - firsts,
            "probability": np.concatenate(probabilities)[ticks],
        }
    )
    if (sheet := recording.sheet) is None:
        return frame
    own = sheet.to_frame().iloc[sheet.kept].iloc[cells // recording.ticks_per_row]
    frame["row"] = own.index.to_flat_index()
    own = own.drop(columns="subject", errors="ignore") if recording.by == ("subject",) else own
    own = own.rename(columns={name: f"data.{name}" for name in frame.columns})
    return pandas.concat([frame, own.reset_index(drop=True)], axis=1)


def _replayed(
    scenario: Scenario, recording: Recording, free: list[Free], values: Array, jobs: int | None
) -> Iterator[tuple[Array, dict[str, Array]]]:
    """Some ticks, and the (tick, row) histories at those. Subjects are lanes of one build."""

    def read(values: Sequence[Any]) -> Replay:
        return Replay(scenario, recording, changes_for(free, values))

    tracer = tracer_for(free)
    replay = read(tracer.parameters)
    own = replay.scenario
    record: Any = (*_RECORD, *["terms"] * ("planner" in own.roles["agent"].parts))
    own.settings = attrs.evolve(own.settings, record=record)
    numbers = NumbersProgram(own.numbers, tracer, read)(values)
    numbers = np.broadcast_to(numbers, (len(numbers), len(recording.subjects)))
    for subjects in recording.by_length():
        part = recording.only(subjects)
        starts, stops = np.array([(span.start, span.stop) for span in part.sequences.values()]).T
        simulator = replay.simulator(part)
        simulator = simulator.with_numbers(numbers.take(_owners(recording, starts)[0], axis=1))
        simulator.sizing.check_memory(len(starts))
        histories = replay.run(simulator, np.arange(len(starts)), _RECORD, jobs).histories
        lanes, within = np.nonzero(np.arange((stops - starts).max()) < (stops - starts)[:, None])
        found = {name: h[:, within, lanes % h.shape[2]].T for name, h in histories.items()}
        yield starts[lanes] + within, found


def _columns(
    model: Model, recording: Recording, histories: Mapping[str, Array]
) -> Iterator[tuple[str, Array, Array]]:
    """Each added column's name, its values by tick, and its (row, tick of the row) ticks."""
    chosen_at, read_at = _choice_ticks(recording), recording.row_ticks
    sizes = [control.size for control in model.controls]
    taken = (
        np.arange(len(recording)),
        np.ravel_multi_index(tuple(recording.actions.T), sizes, "clip"),
    )
    yield "probability", histories.get("joint_decisions", histories["decisions"])[taken], chosen_at
    scores = [
        name
        for name, cells in histories.items()
        if _SCORES.fullmatch(name) and cells.shape[1] == model.actions.shape[1]
    ]
    for name in scores:
        yield _SCORES.sub(r"\1\2", name), histories[name][taken], chosen_at
    for factor in model.factors if "beliefs" in histories else ():
        marginals = histories["beliefs"][:, model.spans[factor.name]]
        for label, belief in zip(factor.labels, marginals.T, strict=True):
            if recording.acts_first:  # the belief that the row's choice was made on
                before = np.where(np.isin(read_at, recording.starts), -1, read_at - 1)
                yield f"before(p({factor.name}={label}))", belief, before
            yield f"p({factor.name}={label})", belief, read_at
    unread = np.asarray(~recording.is_read(model).any(axis=1))
    for name, cells in histories.items():
        if name == "diagnostics/surprise":
            yield "surprise", cells[:, 0], np.where(unread[read_at], -1, read_at)
        elif name.startswith("diagnostics/") and name not in scores:
            for k, column in enumerate(cells.T):
                yield name + f"[{k}]" * (cells.shape[1] > 1), column, read_at


def _as_rows(model: Model, recording: Recording) -> pandas.DataFrame:
    """Simulated subjects have no file, so their rows are made from their labels."""
    ticks = recording.row_ticks[:, 0]
    frame = {"subject": _subjects(recording, ticks), "tick": ticks - _owners(recording, ticks)[1]}
    for variables, cells in (
        (model.modalities, recording.readings[ticks]),
        (model.controls, recording.actions[ticks - recording.acts_first]),
    ):
        for variable, column in zip(variables, cells.T, strict=True):
            frame[variable.name] = column
            if variable.labels:
                codes = np.nan_to_num(column, nan=-1).astype(int)
                frame[variable.name] = np.array([*variable.labels, None], object)[codes]
    return pandas.DataFrame(frame)


def regressors(
    scenario: Scenario,
    recording: Recording,
    free: list[Free],
    values: Array,
    jobs: int | None = None,
) -> pandas.DataFrame:
    """The user's rows, with what the agent computed on each at the (parameter, subject) `values`.

    A column that has values at several of a row's `ticks` becomes NAME@TICK for each, and one whose
    name is taken becomes `model.NAME`. A row that `where` left out gets no values.
    """
    model, histories = scenario.model_as(Model), dict[str, Array]()
    for ticks, found in _replayed(scenario, recording, free, values, jobs):
        for name, cells in found.items():
            if name not in histories:
                histories[name] = np.full((len(recording), cells.shape[1]), np.nan)
            histories[name][ticks] = cells
    sheet, added = recording.sheet, {}
    rows = _as_rows(model, recording) if sheet is None else sheet.to_frame()
    for name, by_tick, ticks in _columns(model, recording, histories):
        cells = np.full((len(rows), recording.ticks_per_row), np.nan)
        cells[sheet.kept if sheet else slice(None)] = np.append(by_tick, np.nan)[ticks]
        filled = np.flatnonzero(~np.isnan(cells).all(axis=0))
        for tick in filled if len(filled) else [0]:
            title = name + f"@{tick}" * (len(filled) > 1)
            added["model." * (title in rows) + title] = cells[:, tick]
    if sheet and sheet.is_text:
        rows = rows.reset_index(drop=True)
    frame = pandas.concat([rows.reset_index(drop=True), pandas.DataFrame(added)], axis=1)
    return frame.set_axis(rows.index)
