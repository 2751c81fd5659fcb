"""Solves the model once, and then acts by the solution."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import attrs
import numpy as np
from attrs.validators import ge, gt, le, optional

import aifsim
from aifsim import toolkit
from aifsim.toolkit import TERMS, Array, Batch, LegalActions, LogOdds, Model, log_sum

if TYPE_CHECKING:
    import xarray


class PointBased(aifsim.Planner):
    """Point-based value iteration, with a lower and an upper bound on the optimal value.

        Q(b, a) = reward(b, a) + discount · Σₒ P(o | b, a) · V(b·a·o)
        P(a)    = softmax(precision · Q(b, a))

    V is the solution's lower bound, after `horizon` − 1 more such steps. The reward includes the
    expected log preferences, and no information gain.
    """

    takes_any_reading = True
    trusted = True
    reads_novelty = False
    note_axes: ClassVar[Mapping[str, str]] = {"action_values": "joint_action"}

    @attrs.frozen
    class Options:
        gap: float = attrs.field(default=1e-3, validator=ge(0))
        seconds: float | None = attrs.field(default=None, validator=optional(gt(0)))
        horizon: int = attrs.field(default=1, validator=[ge(1), le(100)])
        policy: Path | None = None
        precision: aifsim.Quantity = aifsim.Quantity.option(1.0, 0)
        allowed: aifsim.Entry | None = None

    def __init__(self, model: Model, options: Options, inference: aifsim.Inference) -> None:
        super().__init__(model, options, inference)
        self._values = toolkit.PointBasedValues(
            model,
            inference,
            options.allowed,
            options.gap,
            options.seconds,
            options.policy,
            options.horizon,
        )
        # The bounds are those of the return only if rewards are all that is sought.
        self._bounds_return = bool(model.rewards) and not self._values.process.preferences
        self._legal = LegalActions(model, inference, options.allowed)
        self.restricts = self._legal.varies
        self.noted_rows = model.actions.shape[1] + 2

    def facts(self) -> dict[str, int]:
        return self._values.facts()

    def legal(self, belief: Array, readings: Array, batch: Batch) -> Array:
        return self._legal(belief, readings, batch)

    def _terms(self, belief: Array, batch: Batch) -> Array:
        """(2, joint action, lane): each action's reward (-inf if illegal), and what follows."""
        terms = np.zeros((2, self.model.actions.shape[1], batch.lanes))
        acting = np.flatnonzero((batch.last[0] == 0) & (batch.trial[0] < self.model.timing.trials))
        terms[..., acting] = self._values.terms(belief.take(acting, axis=1), batch.clock[0, acting])
        if batch.allowed is not None:
            terms[0] = np.where(batch.allowed, terms[0], -np.inf)
        return terms

    def _logits(self, values: Array, batch: Batch) -> Array:
        precision = self.options.precision.array(batch.numbers)
        return np.asarray(np.multiply(values, precision, values.copy(), where=values > -np.inf))

    def plan(self, belief: Array, batch: Batch) -> LogOdds:
        batch.notes["action_values"] = values = self._terms(belief, batch).sum(axis=0)
        if self._bounds_return:
            for name, bound in zip(
                ("lower_bound", "upper_bound"), self._values.bounds(), strict=True
            ):
                batch.notes[name] = np.full((1, batch.lanes), bound)
        return LogOdds(self._logits(values, batch))

    def terms(self, belief: Array, batch: Batch) -> dict[str, Array]:
        values = self._terms(belief, batch).sum(axis=0)
        utility = np.where(values > -np.inf, values, 0.0)
        return {name: utility * (name == "utility") for name in TERMS}

    def explain(self, belief: Array, batch: Batch, top: int, chosen: int) -> xarray.Dataset:
        import xarray

        rewards, later = self._terms(belief, batch)[..., 0]
        logits = self._logits((rewards + later)[:, None], batch)[:, 0]
        ranked = np.argsort(-logits, kind="stable")
        shown = ranked[
            ((np.arange(len(ranked)) < top) | (ranked == chosen)) & (logits[ranked] > -np.inf)
        ]
        labels = [list(self.model.decode(self.model.actions[:, [k]]).values()) for k in shown]
        by_source, utility = ("policy", "step", "source"), rewards[shown, None, None]
        return xarray.Dataset(
            {
                "action": (("policy", "step", "control"), np.array(labels, object)[:, None]),
                "probability": ("policy", np.exp(logits - log_sum(logits))[shown]),
                "score": ("policy", (rewards + later)[shown]),
                "later": ("policy", later[shown]),
                "reached": (("policy", "step"), np.ones((len(shown), 1))),
                **{name: (by_source, utility * (name == "utility") + 0.0) for name in TERMS},
            },
            {
                "policy": np.arange(len(shown)),
                "step": [0],
                "control": [control.name for control in self.model.controls],
                "source": ["all"],
            },
        )
