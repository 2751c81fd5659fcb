"""`aifsim.decide`, and the value of information."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from aifsim import limits
from aifsim.circuits.tape import Array
from aifsim.display import Block, displayed
from aifsim.errors import DataError, LimitError
from aifsim.model.network import Request
from aifsim.model.variables import Label, Variable
from aifsim.networks.evidence import Given
from aifsim.networks.methods import Inquiry, Method
from aifsim.spec.loading import SpecLike
from aifsim.wording import listing

if TYPE_CHECKING:
    import xarray


@displayed
class Decision(NamedTuple):
    action: dict[str, Label]
    utility: float
    utilities: xarray.DataArray  # the expected reward of every action

    def _blocks(self) -> Iterable[Block]:
        from aifsim.networks.blocks import decision_blocks

        return decision_blocks(self)


def _open_controls(inquiry: Inquiry, valued: Collection[str] = ()) -> list[Variable]:
    """The controls that are left to choose. Those may wait for the variables `valued`."""
    model, seen = inquiry.network, [*inquiry.evidence, *inquiry.weights]
    names = [name for name in model.controls if name not in seen]
    if not (names and model.rewards):
        raise inquiry.scenario.entry.error(
            "a decision needs [controls.NAME] left to choose, and [rewards.NAME]."
        )
    for name in names:
        if unknown := [p.name for p in model.controls[name] if p.name not in (*seen, *valued)]:
            raise DataError(f"{name} is chosen once {listing(unknown)} is known. Give it a label.")
    for name in (*seen, *valued):
        if name in names:
            raise DataError(f"{name} is the action itself, and not something to see before it.")
        if not model.ancestors([name]).keys().isdisjoint(names):
            raise DataError(
                f"{name!r} follows from the action, so it cannot be evidence for choosing it."
            )
    controls = [model.variables[name] for name in names]
    if math.prod(control.size for control in controls) > limits.ACTIONS:
        raise LimitError(
            f"the controls have more than the limit of {limits.ACTIONS:,} joint actions."
        )
    return controls


def _utilities(
    inquiry: Inquiry, controls: list[Variable], method: Method, *split: Variable
) -> Array:
    """(controls…, split…): P(split | evidence) · EU(action | split, evidence)."""
    names = [control.name for control in controls]
    utilities = np.zeros([variable.size for variable in (*controls, *split)])
    for action in itertools.product(*(range(control.size) for control in controls)):
        known = inquiry.evidence | dict(zip(names, action, strict=True))
        for table in inquiry.network.rewards.values():
            reads = tuple(dict.fromkeys((*split, *table.tree.reads)))
            request = Request(tuple(p.name for p in reads), known, joint=True)
            chances = inquiry.whole_joint(request, inquiry.ask(request, method)[0].posteriors)
            others = tuple(range(len(split), len(reads)))
            utilities[action] += (chances * table.over(reads)[..., 0]).sum(axis=others)
    return utilities


def values_of_information(
    inquiry: Inquiry, names: Collection[str], method: Method
) -> dict[str, float]:
    """The value of perfect information (VPI) about each of `names`, by itself.

    VPI(X) = Σₓ P(x | evidence) · maxₐ EU(a | x, evidence) − maxₐ EU(a | evidence)
    """
    model, controls = inquiry.network, _open_controls(inquiry, names)
    rewarded = [parent.name for table in model.rewards.values() for parent in table.tree.reads]
    values = dict.fromkeys(names, 0.0)
    for name in names:
        if not inquiry.separated([name], rewarded, [*inquiry.evidence, *model.controls]):
            variable = model.variables[name]
            shares = _utilities(inquiry, controls, method, variable).reshape(-1, variable.size)
            # As the least expected regret it is a sum of terms that rounding cannot make negative.
            values[name] = float((shares.max(axis=0) - shares).sum(axis=1).min())
    return values


def decide(
    network: SpecLike,
    given: Given = None,
    *,
    do: Given = None,
    method: Method = None,
    scenario: str | None = None,
) -> Decision:
    """The action of maximum expected utility in a decision network, or influence diagram.

        EU(action) = Σ_rewards Σ_parents P(parents | evidence, action) · reward(parents)

    `network` is a spec, under `scenario` if one is named. `given`, `do` and `method` are as for
    `query`, and the first two may fix some controls. The result has the best `action` as labels by
    control, its `utility`, and `utilities` with an axis for each control.
    """
    import xarray

    inquiry = Inquiry(network, scenario, given, do)
    controls = _open_controls(inquiry)
    utilities = _utilities(inquiry, controls, method)
    best = np.unravel_index(utilities.argmax(), utilities.shape)
    chosen = {c.name: c.labels[k] for c, k in zip(controls, best, strict=True)}
    labels = {c.name: list(c.labels) for c in controls}
    labelled = xarray.DataArray(utilities, labels, list(labels), "utility")
    return Decision(chosen, float(utilities.max()), labelled)
