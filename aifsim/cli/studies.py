"""Commands that run agents."""

import contextlib
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import aifsim
from aifsim.cli import arguments
from aifsim.cli.arguments import (
    By,
    Cluster,
    Jobs,
    Json,
    OneScenario,
    Order,
    Out,
    Plugins,
    Report,
    Runs,
    Scenarios,
    Seed,
    Sets,
    SpecPath,
    Ticks,
)
from aifsim.cli.display import print_blocks, print_json, progress_bars, say_missed
from aifsim.cli.outputs import show_and_save
from aifsim.errors import DataError


def run(
    spec: SpecPath,
    scenario: Scenarios = None,
    runs: Runs = None,
    ticks: Ticks = None,
    seed: Seed = None,
    jobs: Jobs = None,
    out: Out = None,
    csv: Annotated[
        Path | None, Option(metavar="F.csv|.parquet", help="Save a row for each run and tick.")
    ] = None,
    report: Report = None,
    trained: Annotated[
        Path | None, Option(metavar="F.toml", help="Save what run 0 learned, as a spec.")
    ] = None,
    sets: Sets = None,
    plugins: Plugins = None,
    as_json: Json = False,
) -> None:
    """Run every scenario, or those named, and compare them."""
    arguments.check_outputs([spec], out, csv, trained, report=report)
    with progress_bars() as progress:
        loaded = arguments.open_spec(spec, sets, plugins, runs=runs, ticks=ticks, seed=seed)
        chosen = [
            loaded.scenarios[name]
            for name in scenario or loaded.scenarios
            if name in loaded.scenarios
        ]
        if csv and any(set(each.settings.record) <= {"metrics"} for each in chosen):
            raise DataError("--csv needs rows by tick, and run.record keeps none. Record more.")
        if trained and (len(chosen) != 1 or not getattr(chosen[0].model, "learned", ())):
            raise DataError(
                "--trained needs one scenario, whose agent learns. Name it with --scenario."
            )
        results = aifsim.run(loaded, scenario, jobs=jobs, progress=progress)
    from aifsim.cli.comparison import print_run

    show_and_save(
        lambda: print_json(aifsim.summarise(results)) if as_json else print_run(results),
        (out, lambda path: aifsim.save_results(results, path)),
        (csv, lambda path: aifsim.save_csv(results, path)),
        (trained, lambda path: aifsim.trained(loaded, results).save(path)),
        (report, lambda path: aifsim.report(results, path, spec=loaded)),
    )


def replay(
    spec: SpecPath,
    data: Annotated[list[Path], Argument(metavar="DATA...", help="Recorded readings and actions.")],
    by: By = None,
    order: Order = None,
    scenario: OneScenario = None,
    jobs: Jobs = None,
    out: Out = None,
    csv: Annotated[
        Path | None, Option(metavar="F.csv|.parquet", help="Save a row for each subject and tick.")
    ] = None,
    sets: Sets = None,
    plugins: Plugins = None,
    as_json: Json = False,
) -> None:
    """Take the agent, and any reference, through recorded data."""
    arguments.check_outputs([spec, *data], out, csv)
    with progress_bars():
        loaded = arguments.open_spec(spec, sets, plugins)
        results = aifsim.replay(
            loaded, data, by=by or None, order=order, scenario=scenario, jobs=jobs
        )
    from aifsim.cli.comparison import print_run

    def show() -> None:
        missed = sum(int(node["missed"].sum()) for node in results.children.values())
        if as_json:
            print_json(aifsim.summarise(results) | {"missed": missed})
        else:
            print_run(results)
            say_missed(missed)

    show_and_save(
        show,
        (out, lambda path: aifsim.save_results(results, path)),
        (csv, lambda path: aifsim.save_csv(results, path)),
    )


def explain(
    spec: SpecPath,
    tick: Annotated[int, Option(metavar="N", help="The tick of the decision.")] = 0,
    run: Annotated[int, Option(metavar="N", help="The run of the decision.")] = 0,
    top: Annotated[int, Option(metavar="N", help="How many policies to show.")] = 5,
    scenario: OneScenario = None,
    seed: Seed = None,
    sets: Sets = None,
    plugins: Plugins = None,
    as_json: Json = False,
) -> None:
    """Show the best policies behind one decision, term by term."""
    import numpy as np

    from aifsim.results.explanations import explanation_blocks

    with progress_bars():
        explanation = aifsim.explain(
            arguments.open_spec(spec, sets, plugins, seed=seed),
            scenario,
            tick=tick,
            run=run,
            top=top,
        )
    if as_json:
        print_json(
            explanation.attrs
            | {
                str(name): np.ma.masked_array(array, array.isnull())
                for name, array in explanation.variables.items()
            }
        )
    else:
        print_blocks(explanation_blocks(explanation))


def sweep(
    spec: SpecPath,
    vary: Annotated[
        list[str], Option(metavar="KEY=A,B,C", help="A key and its values; repeatable.")
    ],
    scenario: Scenarios = None,
    runs: Runs = None,
    ticks: Ticks = None,
    seed: Seed = None,
    jobs: Jobs = None,
    cluster: Cluster = None,
    out: Out = None,
    csv: Annotated[
        Path | None, Option(metavar="F.csv|.parquet", help="Save a row for each point and run.")
    ] = None,
    report: Report = None,
    sets: Sets = None,
    plugins: Plugins = None,
    as_json: Json = False,
) -> None:
    """Run a grid over any keys. If it is stopped, the same command resumes."""
    from aifsim.cli.comparison import print_sweep
    from aifsim.commands.sweep import sweeping

    arguments.check_outputs([spec], out, csv, report=report)
    grid = {
        key: arguments.values_of(text)
        for key, text in arguments.pairs(vary, "--vary", "KEY=A,B,C").items()
    }
    with contextlib.ExitStack() as unsaved:
        with progress_bars() as progress:
            loaded = arguments.open_spec(spec, sets, plugins, runs=runs, ticks=ticks, seed=seed)
            results = unsaved.enter_context(
                sweeping(loaded, grid, scenario, out, jobs, cluster, progress)
            )
        show_and_save(
            lambda: print_json(aifsim.summarise(results)) if as_json else print_sweep(results),
            (out, lambda path: aifsim.save_results(results, path)),
            (csv, lambda path: aifsim.save_csv(results, path)),
            (report, lambda path: aifsim.report(results, path, spec=loaded)),
        )


def report(
    results: Annotated[
        Path, Argument(metavar="RESULTS.nc", help="A run or sweep that --out saved.")
    ],
    out: Annotated[Path, Argument(metavar="OUT.html", help="The page to write.")],
    plugins: Plugins = None,
) -> None:
    """Write the report of a saved run or sweep."""
    arguments.check_outputs([results], report=out)
    with progress_bars():
        aifsim.report(results, out, plugins=plugins or ())
