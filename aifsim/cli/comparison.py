"""What `run`, `sweep` and `explain` print."""

import json

import numpy as np
import xarray

from aifsim.cli.display import print_table, say
from aifsim.results import tables
from aifsim.results.summary import metric_arrays


def print_run(results: xarray.DataTree) -> None:
    nodes = results.children
    several = any(node.sizes["run"] > 1 for node in nodes.values())
    say(
        f"{results.attrs['source']}: {tables.size_of(results)}"
        + ", mean ± standard error" * several
    )
    for (header, *rows), left in (
        (tables.metric_rows(results), 1),
        (tables.difference_rows(results), 2),
    ):
        if rows:
            say()
            print_table(header, rows, left)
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


def _steps(explanation: xarray.Dataset, policy: int) -> list[str]:
    return ["+".join(map(str, step)) for step in explanation["action"].values[policy]]


def print_explanation(explanation: xarray.Dataset) -> None:
    chosen = zip(explanation["control"].values, explanation["chosen"].values, strict=True)
    say(
        f"Tick {explanation.attrs['tick']} of run {explanation.attrs['run']}: "
        + ", ".join(f"{c} = {a}" for c, a in chosen)
    )
    say()
    terms = [
        name
        for name in ("utility", "information", "novelty", "later")
        if explanation[name].values.any()
    ]
    rows = [
        [
            " → ".join(_steps(explanation, k)),
            *(
                f"{float(explanation[name][k].sum()):.4g}"
                for name in ("probability", "score", *terms)
            ),
        ]
        for k in range(explanation.sizes["policy"])
    ]
    print_table(["policy", "probability", "score", *terms], rows)
    say()
    say("The first of these, by step and source:")
    terms = [name for name in terms if name != "later"]
    rows = [
        [
            str(step + 1),
            action,
            source,
            *(f"{explanation[name].values[0, step, k] + 0.0:.4g}" for name in terms),
        ]
        for step, action in enumerate(_steps(explanation, 0))
        for k, source in enumerate(explanation["source"].values)
    ]
    print_table(["step", "action", "source", *terms], rows, left=3)
