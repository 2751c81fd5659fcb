"""A group's draws and data as a tree, laid out as ArviZ expects."""

import json
from collections.abc import Sequence

import attrs
import numpy as np
import xarray

from aifsim.circuits.tape import Array
from aifsim.data.recording import Recording
from aifsim.fitting.group.posterior import Group
from aifsim.fitting.holding_out import first_trials
from aifsim.model.dynamic import Model
from aifsim.model.variables import Variable
from aifsim.spec.loading import Spec
from aifsim.spec.provenance import origin
from aifsim.spec.scenario import Scenario

GROUP_FORMAT = 1


def _observed(model: Model, data: Recording, hold_out: float | None) -> xarray.Dataset:
    def labelled(axis: str, variables: Sequence[Variable], cells: Array) -> xarray.DataArray:
        labels = json.dumps({v.name: list(v.labels) for v in variables})
        names = np.array([v.name for v in variables], str)
        return xarray.DataArray(cells, {axis: names}, ("tick", axis), attrs={"labels": labels})

    shown, held_out = first_trials(data, hold_out), np.ones(len(data), bool)
    for span in shown.sequences.values():
        held_out[span] = False
    lengths = [span.stop - span.start for span in map(data.span, data.subjects)]
    weights = {
        f"{name}_weights": xarray.DataArray(
            cells, {f"{name}_value": [*model.variables[name].labels]}, ("tick", f"{name}_value")
        )
        for name, cells in data.weights.items()
    }
    return xarray.Dataset(
        {
            "choices": labelled("control", model.controls, data.actions),
            "readings": labelled("modality", model.modalities, data.readings),
            **weights,
        },
        {"subject": ("tick", np.repeat([*data.subjects], lengths)), "held_out": ("tick", held_out)},
    )


def group_tree(
    group: Group, spec: Spec, scenario: Scenario, data: Recording, hold_out: float | None
) -> xarray.DataTree:
    observed = _observed(scenario.model_as(Model), data, hold_out)
    nodes = group.datasets([*data.subjects]) | {"observed_data": observed}
    facts = origin(spec, scenario.settings.seed) | {
        "scenario": scenario.name or "",
        "group_format_version": GROUP_FORMAT,
        "ranges": json.dumps({p.name: [p.low, p.high] for p in group.free}),
        "priors": json.dumps(attrs.asdict(group.model.priors)),
        "log_evidence": group.evidence.log,
        "log_evidence_se": group.evidence.se,
    }
    return xarray.DataTree.from_dict({"/": xarray.Dataset(attrs=facts), **nodes})
