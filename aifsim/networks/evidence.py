"""What a question is given: labels, weights by label, and interventions."""

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from aifsim.circuits.tape import Array
from aifsim.errors import DataError
from aifsim.model.network import Network
from aifsim.model.readings import as_weights
from aifsim.model.variables import Variable

Given = Mapping[str, Any] | None


def _written_weights(variable: Variable, text: str) -> dict[str, float] | None:
    """The weights in "a:0.7,b:0.3", or None if `text` has another form."""
    with_commas = sorted((str(each) for each in variable.labels if "," in str(each)), key=len)
    label = "|".join([*(re.escape(each) + r"\s*" for each in reversed(with_commas)), "[^,]*"])
    item, start = re.compile(rf"\s*+({label}):([^,:]*)(?:,|$)"), 0
    weights: dict[str, float] = {}
    while start < len(text):
        if not (found := item.match(text, start)):
            return None
        name, start = found[1].strip(), found.end()
        if name in weights:
            raise DataError(f"{variable.name} is given two weights for {name!r}. Remove one.")
        try:
            weights[name] = float(found[2])
        except ValueError:
            return None
    # One pair with no label in it is likelier a mistyped label, such as 12:31.
    return (
        weights if len(weights) > 1 or any(variable.find(k) is not None for k in weights) else None
    )


def _reading(variable: Variable, value: Any) -> int | Array:
    """A label's index, or a weight for each label."""
    if (weights := as_weights(value)) is not None:
        return variable.weights(weights)
    if (index := variable.find(value)) is not None:
        return index
    if isinstance(value, str) and (weights := _written_weights(variable, value)):
        return variable.weights(weights)
    form = " Write weights as LABEL:0.7,LABEL:0.3." * (":" in str(value))
    raise DataError(variable.unknown(value) + form)


class Evidence(NamedTuple):
    """Soft evidence is Pearl's virtual evidence: P(x | evidence) ∝ P(x) · Π weights(xᵢ)."""

    labels: dict[str, int]  # indices, with those of the interventions
    weights: dict[str, Array]  # each scaled so that its largest is 1
    log_scale: float  # what that scaling took out
    intervened: tuple[str, ...]


def read_evidence(network: Network, given: Given, do: Given) -> Evidence:
    """Weights that allow just one label count as that label."""
    labels, weights, log_scale = {}, {}, 0.0
    for name, value in (given or {}).items():
        if isinstance(reading := _reading(network.variable(name), value), int):
            labels[name] = reading
            continue
        log_scale += math.log(reading.max())
        if np.count_nonzero(reading) == 1:
            labels[name] = int(reading.argmax())
        elif name in network.controls:
            raise DataError(f"{name} is a control, so it takes one label, and not weights.")
        else:
            weights[name] = reading / reading.max()
    if do:
        settings = read_evidence(network, do, None)
        for name in settings.weights:
            raise DataError(f"an intervention sets {name} to one label, and takes no weights.")
        for name, index in settings.labels.items():
            if name in weights or labels.setdefault(name, index) != index:
                raise DataError(
                    f"an intervention sets {name}, and the evidence says otherwise. Remove one."
                )
    return Evidence(labels, weights, log_scale, tuple(sorted(do or ())))
