"""What `run` and `sweep` print."""

import json

import numpy as np
import xarray

from aifsim.cli.display import print_table, say
from aifsim.results import legends, tables
from aifsim.results.summary import metric_arrays


def _print_legend(heading: str, legend: dict[str, str]) -> None:
    if legend:
        say()
        print_table([heading, "meaning"], legend.items(), wrap=True)


def print_run(results: xarray.DataTree) -> None:
    nodes = results.children
    several = any(node.sizes["run"] > 1 for node in nodes.values())
    say(
        f"{results.attrs['source']}: {tables.size_of(results)}"
        + ", mean ± standard error" * several
    )
    if description := results.attrs.get("description"):
        say(description)
    _print_legend("scenario", legends.of_scenarios(results))
    measured = tables.metric_rows(results)
    for (header, *rows), left in (
        (measured, 1),
        (tables.difference_rows(results), 2),
    ):
        if rows:
            say()
            print_table(header, rows, left)
    _print_legend("row", legends.of_metrics(results, [row[0] for row in measured]))
    for name, metrics in metric_arrays(results).items():
        rose, unsettled = (
            metrics.get(key, np.zeros(1)).mean() for key in ("free_energy_rises", "unconverged")
        )
        if rose or unsettled > 0.5:
            node = nodes[name]
            planned = node.sizes["run"] * node.attrs["ticks"] * node.attrs["trials"]
            total = int((node["trial"] >= 0).sum()) if "trial" in node.data_vars else planned
            say()
            say(
                f"{name}: of {total:,} ticks, the free energy rose at {round(rose * total):,}, "
                f"and the beliefs oscillated or had not settled at {round(unsettled * total):,}."
            )


def print_sweep(results: xarray.DataTree) -> None:
    header, *rows = tables.sweep_rows(results)
    print_table(header, rows, left=1 + len(json.loads(results.attrs["varied"])))
    _print_legend("scenario", legends.of_scenarios(results))
    _print_legend("column", legends.of_metrics(results, header))
