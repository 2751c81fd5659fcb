"""A model as pymdp's A, B, C, D and dependency lists."""

import warnings
from typing import Any

import attrs
import numpy as np

from aifsim.errors import DataError, Notice
from aifsim.model.dynamic import Model
from aifsim.model.table import Table
from aifsim.model.variables import Variable
from aifsim.spec.loading import SpecLike, load

_NO_CHOICE = Variable("", (0,))


def to_arrays(spec: SpecLike, scenario: str | None = None) -> dict[str, Any]:
    """The agent's model as keyword arguments of pymdp's `Agent`, in NumPy arrays.

    pymdp's modalities cannot read a control, so one that does gets an added factor that copies it.
    """
    model: Model = load(spec).scenario(scenario).model
    if model.kind != "dynamic":
        raise DataError(f"pymdp's arrays hold a discrete dynamic model, not a {model.kind} one.")
    if lost := [*model.rewards, *(c.name for c in model.controls if c.name in model.priors)]:
        warnings.warn(
            f"the arrays leave out the rewards and habits of {', '.join(lost)}.",
            Notice,
            stacklevel=2,
        )
    sensors, moves = (
        [model.tables[v.name] for v in group] for group in (model.modalities, model.factors)
    )
    sensed = [c for c in model.controls if any(c in table.parents for table in sensors)]
    moves += [Table.from_dense(control, [control], np.eye(control.size)) for control in sensed]
    position = {table.name: f for f, table in enumerate(moves)}
    # In pymdp every factor depends on itself.
    reads = [[p for p in table.parents if p.role == "factor"] for table in moves]
    for table, group in zip(moves, reads, strict=True):
        if table.variable not in group:
            group.insert(0, attrs.evolve(table.variable, role="factor"))
    acts = [[c for c in model.controls if c in table.parents] for table in moves]
    simple = [c for group in acts for c in group] == list(model.controls) and all(
        len(group) < 2 for group in acts
    )
    totals = {item.table: item.counts.value.sum(axis=1) for item in model.learned}
    # Without action dependencies, every transition has an axis of actions.
    shapes = [
        [*r, *a] if a or not simple else [*r, _NO_CHOICE] for r, a in zip(reads, acts, strict=True)
    ]
    tables: dict[str, list[Any]] = {
        "A": [(t, t.parents) for t in sensors],
        "B": list(zip(moves, shapes, strict=True)),
    }
    arrays: dict[str, Any] = {
        **{
            key: [np.moveaxis(t.over(axes), -1, 0) for t, axes in group]
            for key, group in tables.items()
        },
        "C": [
            np.squeeze(logs.value.T, axis=1) if len(logs.value) == 1 else logs.value.T
            for logs in model.log_preferences.values()
        ],
        "D": [model.priors[f.name].array() for f in model.factors]
        + [np.full(c.size, 1 / c.size) for c in sensed],
        "A_dependencies": [[position[p.name] for p in table.parents] for table in sensors],
        "B_dependencies": [[position[p.name] for p in group] for group in reads],
    }
    if not simple:
        arrays["B_action_dependencies"] = [
            [model.controls.index(c) for c in group] for group in acts
        ]
        arrays["num_controls"] = [control.size for control in model.controls]
    for key, members in tables.items():
        if any(table in totals for table, _ in members):
            arrays[f"p{key}"] = [
                cells * totals[table][table.tree.dense(axes).leaves] if table in totals else None
                for cells, (table, axes) in zip(arrays[key], members, strict=True)
            ]
    return arrays
