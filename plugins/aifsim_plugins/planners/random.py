"""The baseline that does not plan."""

import attrs
import numpy as np

import aifsim
from aifsim import Array, Batch, Model
from aifsim_plugins.planners.scoring import allowed_actions


class Random(aifsim.Planner):
    """Takes every allowed action equally often."""

    replayable = True

    @attrs.frozen
    class Options:
        allowed: aifsim.Entry | None = None

    def __init__(self, model: Model, options: Options, inference: aifsim.Inference) -> None:
        super().__init__(model, options, inference)
        self._decision = np.zeros((model.actions.shape[1], 1))
        allowed = allowed_actions(model, options.allowed)
        self._decision[allowed] = 1 / len(allowed)

    def plan(self, belief: Array, batch: Batch) -> Array:
        return self._decision.repeat(batch.lanes, axis=1)
