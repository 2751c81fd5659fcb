"""The baseline that does not plan."""

import attrs

import aifsim
from aifsim.toolkit import Array, Batch, LegalActions, LogOdds, Model, at_random, narrowed


class Random(aifsim.Planner):
    """Takes every legal action equally often."""

    takes_any_reading = True
    replayable = trusted = True

    @attrs.frozen
    class Options:
        allowed: aifsim.Entry | None = None

    def __init__(self, model: Model, options: Options, inference: aifsim.Inference) -> None:
        super().__init__(model, options, inference)
        circuit = aifsim.Circuit()
        circuit.input(1)  # for its number of lanes
        self._decision = circuit.compile(circuit.rows(at_random(model, options.allowed)).log())
        self._legal = LegalActions(model, inference, options.allowed)
        self.restricts = self._legal.varies

    def legal(self, belief: Array, readings: Array, batch: Batch) -> Array:
        return self._legal(belief, readings, batch)

    def plan(self, belief: Array, batch: Batch) -> LogOdds:
        return narrowed(self._decision(batch.clock)[0], batch)
