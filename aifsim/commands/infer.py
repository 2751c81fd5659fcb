"""`aifsim.infer`"""

from __future__ import annotations

import functools
import typing
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np

from aifsim.circuits.tape import Array
from aifsim.commands.learn_network import learn_network
from aifsim.data.arranging import By, Data, read_recording
from aifsim.data.recording import Recording, blank, require_actions
from aifsim.errors import DataError, Notice
from aifsim.filtering.baum_welch import baum_welch
from aifsim.filtering.discrete import Exact
from aifsim.filtering.endings import as_inferred, stopped, with_endings
from aifsim.filtering.future import extended, future_actions
from aifsim.filtering.gaussian import Linear
from aifsim.filtering.stationary import stationary
from aifsim.model.dynamic import Model
from aifsim.model.gaussian import LinearModel, TimedModel
from aifsim.results.inferred import Inferred
from aifsim.simulation.replay import Replay
from aifsim.spec.dynamic import require_likelihoods
from aifsim.spec.kinds import KINDS
from aifsim.spec.loading import Spec, SpecLike, load
from aifsim.spec.scenario import Scenario
from aifsim.spec.writing import with_tables
from aifsim.wording import suggest

Task = Literal["filter", "smooth", "viterbi", "predict", "stationary", "learn"]
InferenceChoice = str | Mapping[str, Any]  # a plugin, as a spec names one
_TAKEN_BY = {
    "inference": ("filter", "predict"),
    "steps": ("predict",),
    "actions": ("predict", "stationary"),
    "learn": ("learn",),
}


def _split(model: TimedModel, rows: Array) -> dict[str, Array]:
    if isinstance(model, LinearModel):
        size = len(model.states)
        return {"mean": rows[:, :size], "cov": rows[:, size:].reshape(len(rows), size, size)}
    return {factor.name: rows[:, model.spans[factor.name]] for factor in model.factors}


def _by_sequence(data: Recording, logs: Array) -> dict[str, float]:
    """With only one sequence, `logs` may have just its total."""
    return {name: float(logs[span].sum()) for name, span in data.sequences.items()}


def _by_plugin(
    scenario: Scenario, data: Recording, inference: InferenceChoice, predicts: bool
) -> Array:
    """(tick, row). Sequences of like length go together, since each is padded to the longest."""
    changes = {"agent": {"use": "active-inference", "inference": inference, "planner": False}}
    replay, rows = Replay(scenario, data, changes, filters=True, predicts=predicts), None
    for names in data.by_length():
        part = data.only(names)
        lanes = np.arange(len(part.sequences))
        histories = replay.run(replay.simulator(part), lanes, ["beliefs"]).histories
        parts = [histories[k] for k in ("beliefs", "beliefs/mean", "beliefs/cov") if k in histories]
        if not parts:
            return np.empty((len(data), 0))
        beliefs = np.concatenate([np.broadcast_to(p, (*p.shape[:2], len(lanes))) for p in parts])
        rows = np.empty((len(data), len(beliefs))) if rows is None else rows
        for lane, span in enumerate(part.sequences.values()):
            rows[span] = beliefs[:, : span.stop - span.start, lane].T
    return np.asarray(rows)


def _discrete_passes(scenario: Scenario, holds_endings: bool, *weighted: str) -> Exact:
    model = scenario.model_as(Model).weighing(weighted)
    return Exact((stopped(model) if holds_endings else model).inferred)


def _gaussian_passes(scenario: Scenario) -> Linear:
    return Linear(scenario.model_as(LinearModel))


def _exact(scenario: Scenario, task: str, weighted: Iterable[str] = ()) -> Exact:
    """A discrete model's exact passes, built once."""
    holds_endings = scenario.over_time.timing.ends_early and task in ("predict", "stationary")
    return scenario.built(_discrete_passes, holds_endings, *weighted)


def _settled(exact: Exact, actions: Mapping[str, Any] | None) -> Inferred:
    model = exact.model
    planned = future_actions(model, actions)
    action = planned[0] if len(planned) else np.full(len(model.controls), -1, np.int32)
    for control, index in zip(model.controls, action, strict=True):
        if index < 0 and any(control in model.tables[f.name].tree.reads for f in model.factors):
            raise DataError(
                f"where the chain settles depends on {control.name}. Fix it, as with --action "
                f"{control.name}=LABEL."
            )
    reached, classes = stationary(exact, action[:, None])

    def marginals(joint: Array) -> dict[str, Array]:
        cells = joint.reshape([f.size for f in model.factors])
        axes = set(range(len(model.factors)))
        return {f.name: cells.sum(axis=tuple(axes - {k})) for k, f in enumerate(model.factors)}

    if len(classes) > 1:
        message = (
            f"the stationary distribution is not unique: the chain has {len(classes)} closed "
            "classes."
        )
        warnings.warn(
            f"{message} This one is reached from the initial belief.", Notice, stacklevel=3
        )
    return Inferred(
        model, "stationary", marginals(reached), classes=[marginals(c) for c in classes]
    )


def _check_task(model: TimedModel, task: str, **options: object) -> None:
    tasks = typing.get_args(Task) if isinstance(model, Model) else ("filter", "smooth", "predict")
    if task not in tasks:
        raise DataError(f"{task!r} is not a task for a {model.kind} model. {suggest(task, tasks)}")
    for name, value in options.items():
        if value is not None and task not in _TAKEN_BY[name]:
            others = " and ".join(_TAKEN_BY[name])
            raise DataError(f"`{name}` has no effect on the task {task}. It is for {others}.")


def _nothing(model: TimedModel) -> Recording:
    """Tick 0, with no readings."""
    readings, actions = (blank(model.encode({}, role).T, 1) for role in ("modality", "control"))
    return Recording(None, readings, actions, np.zeros(1, int), {"": slice(0, 1)})


def _learned(
    scenario: Scenario, data: Recording, names: Iterable[str], iterations: int, tolerance: float
) -> Inferred:
    model, seed = scenario.model_as(Model).weighing(data.weights), scenario.settings.seed
    data = as_inferred(model, data)
    ascent = baum_welch(model, data, names, iterations, tolerance, seed)
    if not ascent.settled:
        message = f"learning had not settled after {iterations} iterations."
        warnings.warn(message, Notice, stacklevel=3)
    document = with_tables(scenario, {name: t.array() for name, t in ascent.tables.items()})
    spec = Spec(document, scenario.entry.source, scenario.registry)
    evidence = functools.partial(_evidence, Exact(spec.model.weighing(data.weights).inferred), data)
    return Inferred(model, "learn", {}, evidence, spec=spec, history=ascent.history)


def _evidence(exact: Exact, data: Recording) -> dict[str, float]:
    return _by_sequence(data, exact.filter(data).log_evidence)


def _series(
    scenario: Scenario,
    data: Recording,
    task: str,
    inference: InferenceChoice | None,
    ticks: Array | slice,
) -> Inferred:
    model = scenario.over_time
    if inference is not None:
        rows = _by_plugin(scenario, data, inference, task == "predict" and isinstance(model, Model))
        return Inferred(model, task, _split(model, rows[ticks]))
    exact: Exact | Linear
    if isinstance(model, Model):
        exact = _exact(scenario, task, data.weights)
        data = as_inferred(model.weighing(data.weights), data)
    else:
        exact = scenario.built(_gaussian_passes)
    if task == "viterbi" and isinstance(exact, Exact):
        logs, path = exact.likeliest(data)
        arrays = dict(
            zip((factor.name for factor in exact.model.factors), path[ticks].T, strict=True)
        )
        evidence = functools.partial(_evidence, exact, data)
        return Inferred(model, task, arrays, evidence, log_probability=float(logs.sum()))
    logs, rows = exact.smooth(data) if task == "smooth" else exact.filter(data)
    return Inferred(model, task, _split(model, rows[ticks]), _by_sequence(data, logs).copy)


def infer(
    spec: SpecLike,
    data: Data | None = None,
    task: str = "filter",
    *,
    inference: str | Mapping[str, Any] | None = None,
    scenario: str | None = None,
    order: str | None = None,
    by: By = None,
    steps: int | None = None,
    actions: Mapping[str, Any] | None = None,
    learn: str | Iterable[str] | None = None,
    smoothing: float = 0.0,
    iterations: int = 200,
    tolerance: float = 1e-6,
) -> Inferred:
    """Infers the hidden states of `spec`: exactly, unless `inference` names a filtering plugin.

    `data` is a file, a DataFrame or a list of them, read as the spec's [data] says. `task` is
    "filter", "smooth", "viterbi", "predict", "stationary" or "learn". `scenario` chooses one of the
    spec's. `order` says whether a row's action follows its readings ("observe-act") or leads to
    them ("act-observe"), and the column or columns `by` split the rows into sequences.

    `predict` gives the `steps` ticks after the data, under `actions`, which are labels or lists of
    them by control. `learn` names the tables for Baum-Welch, by default all. That stops after
    `iterations`, or once one gains less than `tolerance` in log likelihood.

    For a Bayes net the only task is "learn". Each row of the data is one case, and empty cells are
    handled by expectation-maximisation. `smoothing` is added to every count of the tables.
    """
    chosen = load(spec).scenario(scenario)
    if not isinstance(model := chosen.model, Model | LinearModel):
        idle = {
            "inference": inference,
            "order": order,
            "by": by,
            "steps": steps,
            "actions": actions,
        }
        return learn_network(chosen, data, task, learn, smoothing, iterations, tolerance, **idle)
    if smoothing:
        raise DataError("`smoothing` adds counts to a network's tables, and this is no network.")
    if isinstance(model, Model):
        require_likelihoods(model, chosen.entry, "inference")
    # The default plugin is the forward step of the passes here, which can do every task.
    if inference == KINDS[model.kind].defaults["inference"]:
        inference = None
    _check_task(model, task, inference=inference, steps=steps, actions=actions, learn=learn)
    if task == "stationary":
        return _settled(_exact(chosen, task), actions)
    if data is None and task != "predict":
        raise DataError(f"the task {task} needs data. Give a CSV file.")
    recording = _nothing(model) if data is None else read_recording(chosen, data, by, order)
    if isinstance(model, Model):
        recording = with_endings(model, recording)
    shown, missed = recording.ticks_of_rows, int(np.count_nonzero(recording.missed))
    if task == "predict":
        recording, shown = extended(model, recording, 1 if steps is None else steps, actions)
    require_actions(recording, model)
    if task == "learn":
        return _learned(
            chosen,
            recording,
            [learn] if isinstance(learn, str) else learn or (),
            iterations,
            tolerance,
        )
    ticks = slice(None) if shown is None else shown
    result = _series(chosen, recording, task, inference, ticks)
    result.missed, result.by = missed, recording.by
    result.ticks_per_row = 1 if task == "predict" else recording.ticks_per_row
    if list(recording.sequences) != [""]:
        lengths = [span.stop - span.start for span in recording.sequences.values()]
        result.sequence = np.repeat(list(recording.sequences), lengths)[ticks]
    return result
