"""What the scenarios and metrics of some results mean. Older results may not say."""

import json
from collections.abc import Iterable

import xarray

_ROLES = {
    "inference": "How the agent updates its beliefs from its readings.",
    "planner": "How it chooses an action.",
    "reference": "The inference of a second agent, which only watches, as a yardstick.",
}


def of_scenarios(results: xarray.DataTree) -> dict[str, str]:
    """Those that have a description of their own."""
    said = {name: node.attrs.get("description") for name, node in results.children.items()}
    return {
        name: text
        for name, text in said.items()
        if text and text != results.attrs.get("description")
    }


def of_metrics(results: xarray.DataTree, shown: Iterable[str]) -> dict[str, str]:
    """For the rows or columns that are `shown`. Scenarios may say different things."""
    said: dict[str, dict[str, list[str]]] = {}
    for scenario, node in results.children.items():
        for name, text in json.loads(node.attrs.get("metric_descriptions", "{}")).items():
            said.setdefault(name, {}).setdefault(text, []).append(scenario)
    legend = {}
    for name in (name if name in said else name.partition(".")[0] for name in shown):
        texts = said.get(name, {_ROLES.get(name, ""): []})
        legend[name] = " ".join(
            f"In {', '.join(scenarios)}: " * (len(texts) > 1) + text
            for text, scenarios in texts.items()
        )
    return {name: text for name, text in legend.items() if text}
