"""A model as pymdp's A, B, C, D and dependency lists."""

import functools
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from aifsim import limits
from aifsim.bridges.pymdp_axes import FIXED_COUNTS
from aifsim.circuits.tape import Array
from aifsim.errors import DataError, LimitError
from aifsim.model.dynamic import Model
from aifsim.model.table import Table
from aifsim.model.variables import Variable
from aifsim.spec.dynamic import require_labels, require_tables
from aifsim.spec.loading import SpecLike, load

_NO_CHOICE = Variable("", (0,))


def _check(model: Model, planner: Any, horizon: int) -> None:
    """Refuses all at once what would be left out, and would change the agent's actions."""
    lost = {}  # each with its way out
    if model.until:
        lost["`until`"] = "set run.until = false"
    if model.timing.discount != 1:
        lost["a discount"] = "set run.discount = 1"
    if model.timing.trials > 1 and horizon > 1:
        lost["trials, whose ends cut plans short"] = "set run.trials = 1"
    if model.rewards:
        lost[f"the rewards {', '.join(model.rewards)}"] = "write them as a modality's `utility`"
    if getattr(planner, "allowed", None):
        lost["agent.planner.allowed"] = "remove it, and give pymdp its own `policies`"
    if not (model.factors or model.needs_action.any()):
        lost["a model with no factor"] = "add one"
    for name, logs in model.log_preferences.items():
        # No plan scores a trial's first tick.
        if name not in model.preferred_by_step and (logs.value[1:] != logs.value[-1]).any():
            lost[f"the preferences of {name} by the trial's tick"] = (
                'give one preference, or set preference_by = "step"'
            )
    for item in model.learned:
        name = item.table.name
        if item.kind == "initial":
            lost[f"the learning of {name}'s initial belief"] = "set its learn_initial = false"
        elif item.kind == "habit":
            lost[f"the learning of {name}'s habit"] = "set its learn = false"
        elif item.forgetting.value != 0:
            lost[f"the forgetting of {name}"] = "set its learn.forgetting = 0"
        elif (item.rate.value != 1).any():
            lost[f"the learning rate of {name}"] = "set its learn.rate = 1, and use pymdp's own"
        elif item.kind == "transition" and item.table.variable not in item.table.parents:
            lost[f"the learning of {name}, which does not depend on itself"] = "make it do so"
        elif not item.table.parents:
            lost[f"the learning of {name}, which depends on nothing"] = "give it a factor"
    if lost:
        causes = "; nor ".join(f"{what} ({mend})" for what, mend in lost.items())
        raise DataError(f"pymdp's arrays cannot hold {causes}.")


def _policy_prior(model: Model, horizon: int) -> Array:
    """E: the habits of the first action, which changes slowest among pymdp's policies."""
    actions = model.actions.shape[1]
    if actions**horizon > limits.TABLE_CELLS:
        raise LimitError(
            f"as pymdp's E, the habits are past the limit of {limits.TABLE_CELLS:,} numbers. Lower "
            "agent.planner.horizon."
        )
    habits = [
        model.priors[c.name].array() if c.name in model.priors else np.full(c.size, 1 / c.size)
        for c in model.controls
    ]
    later = actions ** (horizon - 1)
    return np.repeat(functools.reduce(np.multiply.outer, habits).ravel() / later, later)


def to_arrays(spec: SpecLike, scenario: str | None = None) -> dict[str, Any]:
    """The agent's model in `spec` as keyword arguments of pymdp's `Agent`, in NumPy arrays.

    `scenario` names one of the spec's. pymdp's modalities cannot read a control, so one that does
    gets an added factor that copies it. Habits are E, for policies as long as the planner's
    horizon. What the arrays cannot hold is refused.
    """
    chosen = load(spec).scenario(scenario)
    model = chosen.model
    if not isinstance(model, Model):
        raise DataError(f"pymdp's arrays hold a discrete dynamic model, not a {model.kind} one.")
    require_labels(model, chosen.entry, "pymdp")
    require_tables(model, chosen.entry, "pymdp")
    planner = getattr(chosen.roles["agent"].parts.get("planner"), "options", None)
    _check(model, planner, horizon := getattr(planner, "horizon", 1))
    sensors, moves = (
        [model.tables[v.name] for v in group] for group in (model.modalities, model.factors)
    )
    sensed = [c for c in model.controls if any(c in table.parents for table in sensors)]
    moves += [Table.from_dense(control, [control], np.eye(control.size)) for control in sensed]
    position = {table.name: f for f, table in enumerate(moves)}
    # In pymdp every factor depends on itself, and every modality on some factor.
    states = [attrs.evolve(table.variable, role="factor") for table in moves]
    senses = [table.parents or states[:1] for table in sensors]
    reads = [[p for p in table.parents if p.role == "factor"] for table in moves]
    reads = [r if own in r else [own, *r] for own, r in zip(states, reads, strict=True)]
    acts = [[c for c in model.controls if c in table.parents] for table in moves]
    simple = [c for group in acts for c in group] == list(model.controls) and all(
        len(group) < 2 for group in acts
    )
    # Without action dependencies, every transition has an axis of actions.
    shapes = [
        [*r, *a] if a or not simple else [*r, _NO_CHOICE] for r, a in zip(reads, acts, strict=True)
    ]
    tables: dict[str, list[tuple[Table, Sequence[Variable]]]] = {
        "A": list(zip(sensors, senses, strict=True)),
        "B": list(zip(moves, shapes, strict=True)),
    }
    arrays: dict[str, Any] = {
        **{
            key: [np.moveaxis(t.over(axes), -1, 0) for t, axes in group]
            for key, group in tables.items()
        },
        "C": [
            np.array(logs.value if name in model.preferred_by_step else logs.value[-1])
            for name, logs in model.log_preferences.items()
        ],
        "D": [model.priors[f.name].array() for f in model.factors]
        + [np.full(c.size, 1 / c.size) for c in sensed],
        "A_dependencies": [[position[p.name] for p in group] for group in senses],
        "B_dependencies": [[position[p.name] for p in group] for group in reads],
    }
    if not simple:
        arrays["B_action_dependencies"] = [
            [model.controls.index(c) for c in group] for group in acts
        ]
        arrays["num_controls"] = [control.size for control in model.controls]
    if any(control.name in model.priors for control in model.controls):
        arrays["E"] = _policy_prior(model, horizon)
    totals = {item.table: item.counts.value.sum(axis=1) for item in model.learned}
    for key, members in tables.items():
        if any(table in totals for table, _ in members):
            arrays[f"p{key}"] = [
                cells * (totals[t][t.tree.dense(axes).leaves] if t in totals else FIXED_COUNTS)
                for cells, (t, axes) in zip(arrays[key], members, strict=True)
            ]
    return arrays
