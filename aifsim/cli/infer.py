"""`aifsim infer`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import aifsim
from aifsim.cli import arguments
from aifsim.cli.arguments import By, DataPaths, Json, OneScenario, Order, Plugins, Sets, SpecPath
from aifsim.cli.display import print_frame, print_json, print_table, progress_bars, say, say_missed
from aifsim.cli.learned_network import print_tables, tables_json
from aifsim.cli.outputs import save_rows, show_and_save
from aifsim.errors import DataError
from aifsim.wording import counted, number

if TYPE_CHECKING:
    from aifsim.model.dynamic import Model


def _series(result: Any, rows: Any = slice(None)) -> dict[str, Any]:
    from aifsim.model.gaussian import LinearModel

    model, arrays = result.model, {name: cells[rows] for name, cells in result.arrays.items()}
    if isinstance(model, LinearModel):
        return {
            "mean": dict(zip(model.states, arrays["mean"].T, strict=True)),
            "cov": arrays["cov"],
        }
    if result.task == "viterbi":
        return {"path": {name: result[name].values[rows] for name in arrays}}
    return {"marginals": _by_label(model, arrays)}


def _by_label(model: "Model", arrays: dict[str, Any]) -> dict[str, Any]:
    return {
        name: dict(zip(model.variables[name].labels, cells.T, strict=True))
        for name, cells in arrays.items()
    }


def _inferred_json(result: Any) -> dict[str, Any]:
    import numpy as np

    facts = _series(result) if result.task != "learn" else {"log_likelihoods": result.history}
    if result.model.kind == "network":
        facts["tables"] = tables_json(result.spec.model)
    if result.task == "stationary":
        return facts | {
            "unique": result.unique,
            "classes": [_by_label(result.model, c) for c in result.classes],
        }
    if result.missed:
        facts["missed"] = result.missed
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


def _print_inferred(result: Any) -> None:
    if result.task == "stationary":
        marginals = _by_label(result.model, result.arrays).items()
        rows = [
            [n, label, number(float(p))] for n, cells in marginals for label, p in cells.items()
        ]
        print_table(["factor", "label", "probability"], rows, left=2)
    else:
        frame, ahead = result.to_frame(), result.task == "predict"
        frame.index += ahead
        frame = frame.rename(columns={"sequence": "/".join(result.by) or "sequence"})
        if result.ticks_per_row > 1:
            print_frame(frame.set_index(["row", "tick"]))
        else:
            print_frame(frame.rename_axis("ahead" if ahead else "row"))


def _show(result: Any, has_data: bool, saved: bool) -> None:
    if result.task == "learn":
        if not saved:
            print_tables(result.spec.model)
        first, *later = result.history
        rise = f"from {first:.6g} to {result.history[-1]:.6g}"
        way = "rose" if result.history[-1] > first else "went"  # smoothing may lower it
        say(f"In {counted(len(later), 'step')} the log likelihood {way} {rise}.")
    else:
        _print_inferred(result)
        if has_data and result.log_evidence is not None:
            say(f"log evidence {result.log_evidence:.6g}")
        say_missed(result.missed)


def _actions(given: list[str] | None, kind: str) -> dict[str, list[Any]]:
    read = arguments.value_of if kind == "gaussian" else str
    listed = arguments.pairs(given, "--action", "NAME=LABEL")
    return {name: list(map(read, text.split(","))) for name, text in listed.items()}


def infer(
    spec: SpecPath,
    data: DataPaths = None,
    task: Annotated[
        str, Option(metavar="T", help="filter, smooth, viterbi, predict, stationary or learn.")
    ] = "filter",
    inference: Annotated[
        str | None, Option(metavar="I", help="Filter with this inference method; exact by default.")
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
    smoothing: Annotated[
        float, Option(metavar="N", help="Added to each count of a network's tables.")
    ] = 0.0,
    iterations: Annotated[int, Option(metavar="N", help="The most iterations of learning.")] = 200,
    out: Annotated[Path | None, Option(metavar="F.toml", help="Save the learned spec.")] = None,
    csv: Annotated[Path | None, Option(metavar="F.csv|.parquet", help="Save the rows.")] = None,
    sets: Sets = None,
    plugins: Plugins = None,
    as_json: Json = False,
) -> None:
    """Filter, smooth, predict or learn from recorded data."""
    arguments.check_outputs([spec, *(data or ())], out, csv)
    task = "learn" if learn and task == "filter" else task
    with progress_bars():
        loaded = arguments.open_spec(spec, sets, plugins)
        if (csv or not (out or loaded.kind == "network")) if task == "learn" else out:
            raise DataError(
                "--task learn writes a spec to --out F.toml. The other tasks write rows to --csv."
            )
        result = aifsim.infer(
            loaded,
            data or None,
            task,
            inference=inference and arguments.value_of(inference),
            scenario=scenario,
            order=order,
            by=by or None,
            steps=steps,
            actions=_actions(action, loaded.kind) or None,
            learn=learn,
            smoothing=smoothing,
            iterations=iterations,
        )
    show_and_save(
        lambda: (
            print_json(_inferred_json(result)) if as_json else _show(result, bool(data), bool(out))
        ),
        (out, lambda path: result.spec.save(path) if result.spec else None),
        (csv, lambda path: save_rows(result.to_frame(), path)),
    )
