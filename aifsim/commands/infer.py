"""`aifsim.infer`"""

from __future__ import annotations

import typing
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np

from aifsim.compute.replay import Array
from aifsim.errors import DataError, Notice
from aifsim.results.inferred import Inferred
from aifsim.sequences.arranging import Data, read_recording
from aifsim.sequences.baum_welch import baum_welch
from aifsim.sequences.discrete import Exact, check_size
from aifsim.sequences.gaussian import Linear
from aifsim.sequences.recording import Recording, blank, is_missing, require_actions
from aifsim.sequences.replaying import Replaying
from aifsim.sequences.stationary import stationary
from aifsim.spec.loading import Spec, SpecLike, load
from aifsim.spec.scenario import Scenario
from aifsim.spec.writing import with_tables
from aifsim.wording import suggest

Task = Literal["filter", "smooth", "viterbi", "predict", "stationary", "learn"]


def _split(model: Any, rows: Array) -> dict[str, Array]:
    if model.kind == "gaussian":
        size = len(model.states)
        return {"mean": rows[:, :size], "cov": rows[:, size:].reshape(len(rows), size, size)}
    return {factor.name: rows[:, model.spans[factor.name]] for factor in model.factors}


def _by_sequence(data: Recording, logs: Array) -> dict[str, float]:
    return {name: float(logs[span].sum()) for name, span in data.sequences.items()}


def _future_actions(model: Any, actions: Any) -> Array:
    """(step, control), from labels by name; a label may be a list, with one for each step."""
    lists = {
        name: given if isinstance(given, list | tuple) else [given]
        for name, given in (actions or {}).items()
    }
    steps = max(map(len, lists.values()), default=0)
    rows = [
        model.encode({n: v[min(k, len(v) - 1)] for n, v in lists.items() if v}, "control")[:, 0]
        for k in range(steps)
    ]
    return np.array(rows).reshape(steps, len(model.controls))


def _extended(model: Any, data: Recording, steps: int, actions: Any) -> tuple[Recording, Array]:
    """With `steps` blank ticks after each sequence, and where those are."""
    if steps < 1:
        raise DataError(f"steps must be 1 or more, not {steps}.")
    check_size(steps * len(data.sequences), 8 + len(model.controls) + len(model.modalities))
    longer = data.inserted(np.repeat([span.stop for span in data.sequences.values()], steps))
    planned = _future_actions(model, actions)
    for span in longer.sequences.values():
        ahead = longer.actions[span.stop - steps - 1 : span.stop - 1]
        ahead = ahead[int(not is_missing(ahead[0]).any()) :]  # the last row may have its action
        if len(planned):
            ahead[:] = planned[np.minimum(np.arange(len(ahead)), len(planned) - 1)]
    try:
        require_actions(longer, model)
    except DataError:
        require_actions(data, model)
        raise DataError(
            "predicting needs the actions to come. Give each control's, as with --action "
            "NAME=LABEL."
        ) from None
    return longer, np.concatenate(
        [np.arange(span.stop - steps, span.stop) for span in longer.sequences.values()]
    )


def _approximately(scenario: Scenario, data: Recording, inference: Any) -> Array:
    replaying = Replaying(scenario, data, {"agent": {"inference": inference}}, only_filters=True)
    histories = replaying.run(np.arange(len(data.sequences)), ["beliefs"])
    lanes = len(data.sequences)
    parts = [
        histories[key] for key in ("beliefs", "beliefs/mean", "beliefs/cov") if key in histories
    ]
    beliefs = np.concatenate(
        [
            np.broadcast_to(part, (*part.shape[:2], lanes))
            for part in parts or [np.empty((0, len(data), 1))]
        ]
    )
    return np.concatenate(
        [beliefs[:, : s.stop - s.start, lane].T for lane, s in enumerate(data.sequences.values())]
    )


def _settled(exact: Exact, actions: Any) -> Inferred:
    model = exact.model
    action = np.vstack([_future_actions(model, actions), np.full(len(model.controls), -1)])[
        0
    ].astype(np.int32)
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


def infer(
    spec: SpecLike,
    data: Data | None = None,
    task: str = "filter",
    *,
    inference: str | Mapping[str, Any] | None = None,
    scenario: str | None = None,
    order: str | None = None,
    by: str | None = None,
    steps: int | None = None,
    actions: Mapping[str, Any] | None = None,
    learn: str | Iterable[str] | None = None,
    iterations: int = 200,
    tolerance: float = 1e-6,
) -> Inferred:
    """Inference on recorded data: exact, unless `inference` names a plugin to filter with.

    `predict` gives the `steps` ticks after the data, under `actions`. `learn` names the tables
    for Baum-Welch, by default all.
    """
    chosen = load(spec).scenario(scenario)
    model = chosen.model
    if model.kind == "network":
        raise chosen.entry.error("a network has no time. Use `aifsim query`.")
    tasks = typing.get_args(Task) if model.kind == "dynamic" else ("filter", "smooth", "predict")
    if task not in tasks:
        raise DataError(f"{task!r} is not a task for a {model.kind} model. {suggest(task, tasks)}")
    if inference == {"dynamic": "exact", "gaussian": "kalman"}[model.kind]:
        inference = None
    uses = {
        "inference": (inference, "filter predict"),
        "steps": (steps, "predict"),
        "actions": (actions, "predict stationary"),
        "learn": (learn, "learn"),
    }
    for name, (value, wanted) in uses.items():
        if value is not None and task not in wanted.split():
            raise DataError(
                f"`{name}` has no effect on the task {task}. It is for "
                f"{wanted.replace(' ', ' and ')}."
            )
    if "exact" not in chosen.built:
        chosen.built["exact"] = Exact(model) if model.kind == "dynamic" else Linear(model)
    exact = chosen.built["exact"]
    if task == "stationary":
        return _settled(exact, actions)
    if data is not None:
        recording = read_recording(chosen, data, by, order)
    elif task == "predict":
        readings, applied = (blank(model.encode({}, role).T, 1) for role in ("modality", "control"))
        recording = Recording(None, readings, applied, np.zeros(1, int), {"": slice(0, 1)})
    else:
        raise DataError(f"the task {task} needs data. Give a CSV file.")
    pick = recording.by_row
    if task == "predict":
        recording, future = _extended(model, recording, 1 if steps is None else steps, actions)
        pick = lambda series: series[future]  # noqa: E731
    require_actions(recording, model)
    result = Inferred(model, task, {})
    if by is not None:
        result.sequence = pick(
            np.repeat(
                list(recording.sequences), [s.stop - s.start for s in recording.sequences.values()]
            )
        )
    if task == "learn":
        names = [learn] if isinstance(learn, str) else learn or ()
        tables, result.history, settled = baum_welch(model, recording, names, iterations, tolerance)
        if not settled:
            warnings.warn(
                f"learning had not settled after {iterations} iterations.", Notice, stacklevel=2
            )
        document = with_tables(chosen, {name: table.array() for name, table in tables.items()})
        result.spec = Spec(document, chosen.entry.source, chosen.registry)
        result._log_evidence = lambda: _by_sequence(
            recording, Exact(result.spec.model).filter(recording).log_evidence
        )
    elif task == "viterbi":
        logs, path, _ = exact.likeliest(recording)
        result.arrays = {
            factor.name: column for factor, column in zip(model.factors, pick(path).T, strict=True)
        }
        result.log_probability = float(logs.sum())
        result._log_evidence = lambda: _by_sequence(recording, exact.filter(recording).log_evidence)
    elif inference is not None:
        result.arrays = _split(model, pick(_approximately(chosen, recording, inference)))
    else:
        logs, rows, _ = exact.smooth(recording) if task == "smooth" else exact.filter(recording)
        result.arrays = _split(model, pick(rows))
        totals = _by_sequence(recording, logs)
        result._log_evidence = lambda: totals
    return result
