"""The reasons for one decision, as the command line, `print`, notebooks and reports show them."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray

from aifsim.display import Block, Grid, abridged, as_html, as_text
from aifsim.results.summary import terms_of

_OPTIONS = 6  # actions whose probabilities are printed
_CELLS = 40  # of an agent's scores, or of one of its arrays


class Explained(xarray.Dataset):  # type: ignore[no-untyped-call]
    """What `explain` returns: a Dataset that shows itself as the command's tables."""

    __slots__ = ()

    @classmethod
    def of(cls, why: xarray.Dataset) -> xarray.Dataset:
        return cls(why.data_vars, why.coords, why.attrs)

    def _blocks(self) -> list[Block]:
        """None, if a selection has taken away some of what they need."""
        try:
            return list(abridged(explanation_blocks(self)))
        except (LookupError, TypeError, ValueError):
            return []

    def __str__(self) -> str:
        return as_text(self._blocks()) or repr(self)

    def _repr_html_(self) -> str:
        return as_html(blocks) if (blocks := self._blocks()) else super()._repr_html_()


def _joined(labels: Any) -> str:
    return "+".join(map(str, labels))


def action_taken(explanation: xarray.Dataset) -> str:
    chosen = zip(explanation["control"].values, explanation["chosen"].values, strict=True)
    return ", ".join(f"{control} = {label}" for control, label in chosen)


def likeliest(explanation: xarray.Dataset, most: int) -> dict[int, bool]:
    """The likeliest actions and the one taken, by their places in `options`; and which that is."""
    is_taken = (explanation["options"].values == explanation["chosen"].values).all(axis=1)
    order = np.argsort(-explanation["decision"].values, kind="stable")
    return {k: bool(is_taken[k]) for rank, k in enumerate(order) if rank < most or is_taken[k]}


def action_rows(explanation: xarray.Dataset, most: int = _OPTIONS) -> list[list[str]]:
    columns = {"probability": explanation["decision"].values}
    if "score" in explanation and "policy" not in explanation.dims:
        columns = {"score": explanation["score"].values} | columns
    options = explanation["options"].values
    return [
        ["action", *columns, ""],
        *(
            [_joined(options[k]), *(f"{c[k]:.4g}" for c in columns.values()), "taken" * taken]
            for k, taken in likeliest(explanation, most).items()
        ),
    ]


def explanation_blocks(explanation: xarray.Dataset) -> Iterator[Block]:
    facts = explanation.attrs
    when = f"Tick {facts['tick']} of run {facts['run']}" if "run" in facts else "The action taken"
    yield f"{when}: {action_taken(explanation)}"
    if "score" in explanation and "policy" not in explanation.dims:
        yield from ("", Grid(action_rows(explanation, _CELLS)))
    else:
        shares = ", ".join(f"{row[0]} {row[1]}" for row in action_rows(explanation)[1:])
        yield f"Each action's probability, over all policies that begin with it: {shares}"
    if rule := [f"{k} = {facts[k]:.4g}" for k in ("action_precision", "lapse") if k in facts]:
        yield f"The actions' probabilities are those after {' and '.join(rule)}."
    if "policy" in explanation.dims:
        yield from _policies(explanation)
        return
    for kind in ("memory", "note"):
        named = [str(name) for name in explanation.data_vars if str(name).startswith(f"{kind}_")]
        if rows := [[name.partition("_")[2], _listed(explanation[name])] for name in named]:
            yield from ("", Grid([[kind, "value"], *rows], wrap=True))


def _listed(array: xarray.DataArray) -> str:
    """Its first numbers, each after its labels if it has any."""
    cells = ["missing" if np.isnan(x) else f"{x:.4g}" for x in array.values.ravel()[:_CELLS]]
    if array.indexes:
        labels = itertools.product(*array.indexes.values())
        cells = [f"{_joined(key)}: {cell}" for key, cell in zip(labels, cells, strict=False)]
    return ", ".join(cells + ["…"] * (array.size > _CELLS))


def _term(value: float, name: str) -> str:
    """Information is a difference of entropies, so where there is none, rounding is left."""
    return "0" if name == "information" and abs(value) < 1e-13 else f"{value + 0.0:.4g}"


def _policies(explanation: xarray.Dataset) -> Iterator[Block]:
    terms = terms_of(explanation)
    policies = [list(map(_joined, steps)) for steps in explanation["action"].values]
    columns = "probability", "score", *terms
    rows = [
        [" → ".join(steps), *(_term(explanation[name].values[k].sum(), name) for name in columns)]
        for k, steps in enumerate(policies)
    ]
    yield from ("", Grid([["policy", *columns], *rows]))
    taken = _joined(explanation["chosen"].values)
    best = next((k for k, steps in enumerate(policies) if steps[0] == taken), 0)
    terms = [name for name in terms if name != "later"]
    reached = explanation["reached"].values[best] if "reached" in explanation else [1.0]
    rows = [
        [str(step + 1), action, source]
        + [_term(explanation[name].values[best, step, k], name) for name in terms]
        for step, action in enumerate(policies[best])
        for k, source in enumerate(explanation["source"].values)
    ]
    yield from ("", f"The best that begins with {policies[best][0]}, by step and source:")
    yield Grid([["step", "action", "source", *terms], *rows], left=3)
    if min(reached) < 1 - 1e-12:
        chances = ", ".join(f"{chance:.4g}" for chance in reached)
        yield f"The chance that the trial reaches each step: {chances}"
