"""The kinds of model, and what a spec of each may say."""

from collections.abc import Callable, Mapping
from typing import Any

import attrs

from aifsim.model.dynamic import Timing
from aifsim.model.numbers import Numbers
from aifsim.spec import dynamic, gaussian, network
from aifsim.spec.entries import Entry
from aifsim.spec.expressions import Scope

_RUNNING = ("run", "environment", "agent", "reference", "metrics", "data")


@attrs.frozen
class Kind:
    model_sections: tuple[str, ...]
    other_sections: tuple[str, ...]
    read: Callable[[Entry, Timing, Numbers, bool], tuple[Any, Scope]]
    # The plugin of each role that is used where none is named.
    defaults: Mapping[str, str]


KINDS = {
    "dynamic": Kind(
        ("parameters", *dynamic.SECTIONS, "rewards"),
        (*_RUNNING, "fit"),
        dynamic.read_model,
        {
            "agent": "active-inference",
            "inference": "exact",
            "planner": "exhaustive",
            "environment": "model",
        },
    ),
    "gaussian": Kind(
        ("parameters", "system", "cost"),
        _RUNNING,
        gaussian.read_model,
        {
            "agent": "active-inference",
            "inference": "kalman",
            "planner": "free-energy",
            "environment": "linear",
        },
    ),
    "network": Kind(
        ("parameters", *network.SECTIONS, "rewards"), ("data",), network.read_model, {}
    ),
}
DEFAULT_PLUGINS = {name for kind in KINDS.values() for name in kind.defaults.values()}
