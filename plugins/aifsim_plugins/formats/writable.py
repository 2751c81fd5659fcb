"""What the formats for POMDPs can hold of a spec: how it starts, and what must be refused."""

from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

import aifsim
from aifsim import toolkit
from aifsim.toolkit import Array, Model, Table, Variable


def refusal(what: str, mend: str) -> aifsim.Error:
    return aifsim.DataError(f"this format cannot hold {what}. {mend}, or use .toml.")


def _section(document: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    section = document.get(key, {})
    return {"use": section} if isinstance(section, str) else section


def checked(model: toolkit.AnyModel, document: Mapping[str, Any]) -> Model:
    """Refuses what would be left out, and would change the return."""
    if not (isinstance(model, Model) and model.controls and model.factors):
        raise aifsim.DataError(
            "this format holds a discrete model over time, with at least one control and one "
            "factor. Use .toml."
        )
    if model.untabled or model.is_number.any():
        raise aifsim.DataError("this format holds a modality with labels and a table. Use .toml.")
    for item in model.learned:
        key = "learn_initial" if item.kind == "initial" else "learn"
        raise refusal(f"the learning of {item.table.name}", f"Set its `{key}` to false")
    for control in (control for control in model.controls if control.name in model.priors):
        raise refusal(f"the habit of {control.name}", "Remove it")
    for name in (name for name, logs in model.log_preferences.items() if np.ptp(logs.value)):
        raise refusal(f"the preferences of {name}", "Write them as [rewards]")
    for clock in model.until.reads("clock") if model.until else ():
        raise refusal(f"an `until` that reads `{clock}`", "Add --set run.until=false")
    environment = _section(document, "environment")
    if environment.get("model"):
        raise refusal("a world that differs from the agent's model", "Remove environment.model")
    if (world := environment.get("use", "model")) != "model":
        raise refusal(f"the environment {world!r}", "Add --set environment=model")
    if "allowed" in _section(_section(document, "agent"), "planner"):
        raise refusal("agent.planner.allowed", "Remove it, and give illegal actions a cost")
    return model


def certain_values(table: Table) -> Array:
    """By leaf: the one value that is possible, or else -1."""
    rows = table.sparse()
    first = np.append(rows.indices, -1)[rows.indptr[:-1]]
    return np.where(np.diff(rows.indptr) == 1, first, -1)


def seen_factors(model: Model) -> dict[Variable, Variable]:
    """Each factor that is seen exactly from the first tick on, and the modality that shows it."""
    seen: dict[Variable, Variable] = {}
    for modality, needs_action in zip(model.modalities, model.needs_action, strict=True):
        table = model.tables[modality.name]
        reads = table.tree.reads or table.parents
        if not needs_action and len(reads) == 1 and reads[0].size == modality.size:
            leaves = table.tree.dense(reads).leaves
            if (certain_values(table)[leaves] == np.arange(modality.size)).all():
                seen.setdefault(reads[0], modality)
    return seen


def starts(model: Model, document: Mapping[str, Any]) -> dict[Variable, Array]:
    """Each factor's first value in the world. Unless it is seen, the agent must expect the same."""
    beliefs = {factor: model.priors[factor.name].array() for factor in model.factors}
    if not _section(document, "environment").get("start"):
        return beliefs
    needed = ("parameters", "controls", "factors", "modalities", "environment")
    spec = aifsim.load({key: document[key] for key in needed if key in document})
    entries, world = spec.base.entry["environment"]["start"].table(), dict(beliefs)
    for name in sorted(entries, key=lambda name: name not in model.families):
        for factor in toolkit.read_references(attrs.evolve(entries[name], value=name)):
            if factor not in world:
                raise entries[name].error("only a factor has a first value.")
            world[factor] = toolkit.read_distribution(entries[name], factor)[:, 0]
    seen = seen_factors(model)
    for factor, start in world.items():
        if not (factor in seen or np.allclose(start, beliefs[factor], rtol=1e-12, atol=0)):
            raise refusal(
                "an environment.start that differs from the agent's belief",
                f"Make it the `initial` of {factor.name}",
            )
    return world


def numeral(number: float) -> str:
    """Every digit, and no exponent."""
    text = repr(number)
    return np.format_float_positional(number, trim="0") if "e" in text else text
