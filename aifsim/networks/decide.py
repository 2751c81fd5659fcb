"""`aifsim.decide`"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from aifsim import limits
from aifsim.display import Block, displayed
from aifsim.errors import DataError, LimitError
from aifsim.model.network import Request
from aifsim.model.variables import Label
from aifsim.networks.methods import Given, Inquiry, Method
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


def decide(
    network: SpecLike, given: Given = None, *, method: Method = None, scenario: str | None = None
) -> Decision:
    """The action of maximum expected utility in a decision network, or influence diagram.

        EU(action) = Σ_rewards Σ_parents P(parents | evidence, action) · reward(parents)

    `network` is a spec, under `scenario` if one is named. `given` maps variables to their observed
    labels, and may fix some controls. `method` is as for `query`. The result has the best `action`
    as labels by control, its `utility`, and `utilities` with an axis for each control.
    """
    import xarray

    inquiry = Inquiry(network, scenario, given)
    model, evidence = inquiry.network, inquiry.evidence
    controls = [model.variables[name] for name in model.controls if name not in evidence]
    if not (controls and model.rewards):
        raise inquiry.scenario.entry.error(
            "a decision needs [controls.NAME] left to choose, and [rewards.NAME]."
        )
    names = [control.name for control in controls]
    for name in names:
        if unknown := [p.name for p in model.controls[name] if p.name not in evidence]:
            raise DataError(f"{name} is chosen once {listing(unknown)} is known. Give it a label.")
    if later := [seen for seen in evidence if not model.ancestors([seen]).keys().isdisjoint(names)]:
        raise DataError(
            f"{listing(later)} follows from the action, so it cannot be evidence for choosing it."
        )
    if math.prod(control.size for control in controls) > limits.ACTIONS:
        raise LimitError(
            f"the controls have more than the limit of {limits.ACTIONS:,} joint actions."
        )
    utilities = np.zeros([control.size for control in controls])
    for action in itertools.product(*(range(control.size) for control in controls)):
        known = evidence | dict(zip(names, action, strict=True))
        for table in model.rewards.values():
            reads = table.tree.reads
            request = Request(tuple(p.name for p in reads), known, joint=True)
            chances = inquiry.whole_joint(request, inquiry.ask(request, method)[0].posteriors)
            utilities[action] += (chances * table.over(reads)[..., 0]).sum()
    best = np.unravel_index(utilities.argmax(), utilities.shape)
    chosen = {c.name: c.labels[k] for c, k in zip(controls, best, strict=True)}
    labels = {c.name: list(c.labels) for c in controls}
    labelled = xarray.DataArray(utilities, labels, names, "utility")
    return Decision(chosen, float(utilities.max()), labelled)
