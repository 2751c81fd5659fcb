"""`aifsim infer`"""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import aifsim
from aifsim.cli import arguments
from aifsim.cli.arguments import By, Json, OneScenario, Order, Plugins, Sets, SpecPath
from aifsim.cli.display import print_frame, print_json, print_table, progress_bars, say
from aifsim.errors import DataError
from aifsim.wording import number


def _series(result: Any, rows: Any = slice(None)) -> dict[str, Any]:
    model, arrays = result.model, {name: cells[rows] for name, cells in result.arrays.items()}
    if model.kind == "gaussian":
        return {
            "mean": dict(zip(model.states, arrays["mean"].T, strict=True)),
            "cov": arrays["cov"],
        }
    if result.task == "viterbi":
        return {"path": {name: result[name].values[rows] for name in arrays}}
    return {"marginals": _by_label(model, arrays)}


def _by_label(model: Any, arrays: dict[str, Any]) -> dict[str, Any]:
    return {
        name: dict(zip(model.variables[name].labels, cells.T, strict=True))
        for name, cells in arrays.items()
    }


def _inferred_json(result: Any) -> dict[str, Any]:
    import numpy as np

    facts = _series(result) if result.task != "learn" else {"log_likelihoods": result.history}
    if result.task == "stationary":
        return facts | {
            "unique": result.unique,
            "classes": [_by_label(result.model, c) for c in result.classes],
        }
    for key in ("log_evidence", "log_probability"):
        if (value := getattr(result, key)) is not None:
            facts[key] = value
    if result.sequence is not None and result.task != "learn":
        order = np.argsort(result.sequence, kind="stable")
        names, starts = np.unique(result.sequence[order], return_index=True)
        facts["sequences"] = {
            name: _series(result, rows)
            | ({"log_evidence": result.log_evidences[name]} if result.log_evidences else {})
            for name, rows in zip(names.tolist(), np.split(order, starts[1:]), strict=True)
        }
    return facts


def infer(
    spec: SpecPath,
    data: Annotated[Path | None, Argument(metavar="DATA.csv", help="A row a tick.")] = None,
    task: Annotated[
        str, Option(metavar="T", help="filter, smooth, viterbi, predict, stationary or learn.")
    ] = "filter",
    inference: Annotated[
        str | None, Option(metavar="I", help="Filter with this plugin, not exactly.")
    ] = None,
    scenario: OneScenario = None,
    order: Order = None,
    by: By = None,
    steps: Annotated[
        int | None, Option(metavar="N", help="Ticks to predict; 1 by default.")
    ] = None,
    action: Annotated[
        list[str] | None, Option(metavar="NAME=A,B,C", help="Actions to come; the last repeats.")
    ] = None,
    learn: Annotated[
        list[str] | None, Option(metavar="TABLE", help="A table to learn; all by default.")
    ] = None,
    iterations: Annotated[int, Option(metavar="N", help="The most steps of learning.")] = 200,
    out: Annotated[Path | None, Option(metavar="F.toml", help="Save the learned spec.")] = None,
    csv: Annotated[Path | None, Option(metavar="F.csv", help="Save the rows.")] = None,
    sets: Sets = None,
    plugins: Plugins = None,
    as_json: Json = False,
) -> None:
    """Filter, smooth, predict or learn from recorded data."""
    arguments.check_outputs([spec, data], out, csv)
    task = "learn" if learn and task == "filter" else task
    if (task == "learn") != bool(out) or (task == "learn" and csv):
        raise DataError(
            "--task learn writes a spec to --out F.toml. The other tasks write rows to --csv."
        )
    actions = {
        name: text.split(",")
        for name, text in arguments.pairs(action, "--action", "NAME=LABEL").items()
    }
    with progress_bars():
        loaded = arguments.open_spec(spec, sets, plugins)
        if loaded.kind == "gaussian":
            actions = {
                name: [arguments.value_of(item) for item in items]
                for name, items in actions.items()
            }
        options: dict[str, Any] = {
            "scenario": scenario,
            "order": order,
            "by": by,
            "steps": steps,
            "learn": learn,
            "iterations": iterations,
        }
        result = aifsim.infer(
            loaded,
            data,
            task,
            inference=inference and arguments.value_of(inference),
            actions=actions or None,
            **options,
        )
        if out and result.spec:
            result.spec.save(out)
        if csv:
            from aifsim.results.rows import write_frame

            write_frame(result.to_frame(), csv)
    if as_json:
        return print_json(_inferred_json(result))
    if task == "learn":
        return say(
            f"Wrote {out}. In {len(result.history) - 1} steps the log likelihood rose from "
            f"{result.history[0]:.6g} to {result.history[-1]:.6g}."
        )
    if task == "stationary":
        rows = [
            [name, label, number(float(p))]
            for name, cells in _series(result)["marginals"].items()
            for label, p in cells.items()
        ]
        return print_table(["factor", "label", "probability"], rows, left=2)
    frame = result.to_frame()
    frame.index += task == "predict"
    print_frame(frame.rename_axis("ahead" if task == "predict" else "row"))
    return (
        None
        if result.log_evidence is None or data is None
        else say(f"log evidence {result.log_evidence:.6g}")
    )
