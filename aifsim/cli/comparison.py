"""What `run`, `sweep` and `explain` print."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from aifsim.cli.display import number, print_table, say, with_error
from aifsim.results.summary import estimate, headlines, metric_arrays, summarise

if TYPE_CHECKING:
    import xarray

_MEMBERS = 6  # a larger family of metrics is shown as one row


def _condensed(metrics: dict[str, Any]) -> dict[str, Any]:
    families: dict[str, list[str]] = {}
    for key in metrics:
        families.setdefault(key.partition(".")[0], []).append(key)
    rows = {}
    for name, keys in families.items():
        members = [key for key in keys if key != name]
        if len(members) <= _MEMBERS:
            rows |= {key: metrics[key] for key in keys}
        elif name in metrics:
            rows[name] = metrics[name]
        else:
            combine, word = (np.max, "largest") if name.startswith("max") else (np.mean, "mean")
            rows[f"{name} ({word} of {len(members)})"] = combine(
                [metrics[key] for key in members], axis=0
            )
    return rows


def _cell(key: str, values: Any) -> str:
    if values is None:
        return ""
    if key in ("runtime", "reference_runtime"):
        return f"{1e6 * values.mean():,.1f} µs"
    summary = estimate(values)
    return with_error(summary["mean"] or 0.0, summary["sem"])


def print_run(results: xarray.DataTree) -> None:
    arrays, nodes = metric_arrays(results), results.children
    shown = {name: _condensed(metrics) for name, metrics in arrays.items()}
    sizes = {(n.sizes["run"], n.attrs["trials"], n.attrs["ticks"]) for n in nodes.values()}
    runs, trials, ticks = min(sizes)
    size = (
        f"{runs:,} run{'s' * (runs > 1)} of "
        + f"{trials:,} trials of " * (trials > 1)
        + f"{ticks:,} ticks"
    )
    say(
        f"{results.attrs['source']}: {size if len(sizes) == 1 else 'runs of several sizes'}"
        + ", mean ± standard error" * (runs > 1)
    )
    say()
    roles = {"inference": "inference", "planner": "planner", "reference_inference": "reference"}
    rows = [
        [title, *(n.attrs.get(key, "") for n in nodes.values())] for key, title in roles.items()
    ]
    keys = dict.fromkeys(
        key for metrics in sorted(shown.values(), key=len, reverse=True) for key in metrics
    )
    rows += [[key, *(_cell(key, metrics.get(key)) for metrics in shown.values())] for key in keys]
    print_table(["", *nodes], [row for row in rows if any(row[1:])])
    _print_differences(results)
    for name, metrics in arrays.items():
        if (
            metrics.get("free_energy_rises", np.zeros(1)).any()
            or metrics.get("unconverged", np.zeros(1)).mean() > 0.5
        ):
            total = nodes[name].sizes["run"] * nodes[name].sizes.get("tick", ticks * trials)
            rose, unsettled = (
                round(metrics[key].mean() * total) for key in ("free_energy_rises", "unconverged")
            )
            say()
            say(
                f"{name}: of {total:,} ticks, the free energy rose at {rose:,}, and the beliefs oscillated or had not settled at {unsettled:,}."
            )


def _print_differences(results: xarray.DataTree) -> None:
    scenarios, rows = summarise(results)["scenarios"], []
    for key in headlines(results):
        found = {
            name: s["differences"][key]
            for name, s in scenarios.items()
            if key in s.get("differences", ())
        }
        if all(d["sem"] is None or abs(d["mean"]) + d["sem"] < 1e-12 for d in found.values()):
            continue
        for name, d in found.items():
            if d["sem"] is not None:
                places = max(0, min(8, 1 - int(np.floor(np.log10(d["sem"] or 1e-3)))))
                mean, low, high = (f"{d[part]:+.{places}f}" for part in ("mean", "low", "high"))
                verdict = (
                    "higher" if d["low"] > 0 else "lower" if d["high"] < 0 else "within chance"
                )
                rows.append([key, name, mean, f"{low} to {high}", verdict])
    if rows:
        say()
        print_table(
            ["", "scenario", f"paired difference from {next(iter(scenarios))}", "95% interval", ""],
            rows,
            left=2,
        )


def print_sweep(results: xarray.DataTree) -> None:
    points = summarise(results)["points"]
    everything = [
        key for scenario in points[0]["scenarios"].values() for key in scenario["metrics"]
    ]
    keys = (
        headlines(results)
        or list(dict.fromkeys(key for key in everything if "runtime" not in key))[:8]
    )
    keys += ["agreement"] * ("agreement" in everything and "agreement" not in keys)
    rows = [
        [
            name,
            *map(number, point["at"].values()),
            *(
                with_error(m["mean"], m["sem"])
                if (m := point["scenarios"][name]["metrics"].get(key))
                else ""
                for key in keys
            ),
        ]
        for name in results.children
        for point in points
    ]
    print_table(["scenario", *points[0]["at"], *keys], rows, left=1 + len(points[0]["at"]))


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
            step + 1,
            action,
            source,
            *(f"{explanation[name].values[0, step, k] + 0.0:.4g}" for name in terms),
        ]
        for step, action in enumerate(_steps(explanation, 0))
        for k, source in enumerate(explanation["source"].values)
    ]
    print_table(["step", "action", "source", *terms], rows, left=3)
