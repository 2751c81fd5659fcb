"""Writes a model in Cassandra's format."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from aifsim import toolkit
from aifsim.toolkit import Variable
from aifsim_plugins.formats.flattening import NAME, Flat, cells, flattened
from aifsim_plugins.formats.writable import checked, numeral, refusal

HEADER = ("discount", "values", "states", "actions", "observations")
_KEYWORDS = ("uniform", "identity", "reward", "cost", "start", "include", "exclude", "reset")
RESERVED = {*HEADER, *_KEYWORDS, "T", "O", "R"}
TICKS = "# aifsim ticks: "  # the format has no key for the length of a run


def _items(variable: Variable) -> str:
    if variable.labels == tuple(range(variable.size)):
        return str(variable.size)
    for label in variable.labels:
        if not NAME.fullmatch(str(label)) or label in RESERVED:
            raise refusal(f"the label {label!r} of {variable.name}", "Rename it")
    return " ".join(map(str, variable.labels))


def _start_lines(flat: Flat) -> Iterator[str]:
    if flat.reading:
        yield "start: " + " ".join(map(numeral, flat.start.tolist()))
    elif np.count_nonzero(flat.start) == 1:
        yield f"start: {flat.state.labels[flat.start.argmax()]}"
    elif np.ptp(flat.start) > 1e-15:  # an MDP with no start begins anywhere
        name = flat.state.name
        raise refusal(
            f"an MDP that may start in several values of {name}",
            f"Make the `initial` of {name} one label, use .pomdp",
        )


def written(model: toolkit.AnyModel, document: Mapping[str, Any], may_be_mdp: bool) -> str:
    flat = flattened(model := checked(model, document), document, may_be_mdp)
    lines = [
        f"{TICKS}{flat.ticks}",
        f"discount: {numeral(model.timing.discount)}",
        "values: reward",
        f"states: {_items(flat.state)}",
        f"actions: {_items(flat.action)}",
        *([f"observations: {_items(flat.reading)}"] if flat.reading else []),
        *_start_lines(flat),
    ]
    for kind, matrices in (("T", flat.T), ("O", flat.O if flat.reading else [])):
        for a, matrix in enumerate(matrices):
            # Parsers refuse a probability that rounding has left just over 1.
            rows = (f"{kind}: {a} : {s} : {k} {numeral(min(p, 1.0))}" for s, k, p in cells(matrix))
            lines.append("\n".join(rows))
    anything = "* : *" if flat.reading else "*"
    rewards = cells(flat.R) or [(0, 0, 0.0)]  # SARSOP needs one
    lines += (f"R: {a} : {s} : {anything} {numeral(r)}" for a, s, r in rewards)
    return "\n".join(lines) + "\n"
