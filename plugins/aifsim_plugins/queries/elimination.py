"""Variable elimination, on the part of the network that matters to the query."""

import attrs
import numpy as np

import aifsim
from aifsim import Answer, Circuit, Elimination, Request, Ring, Tensor


class VariableElimination(aifsim.Query):
    """Prunes what is irrelevant, then sums out a variable at a time."""

    @attrs.frozen
    class Options:
        order: tuple[str, ...] = ()  # these go first; a good order is found for the rest

    def answer(self, request: Request) -> Answer:
        for name in self.options.order:
            self.model.variable(name)
        return aifsim.without_underflow(lambda ring: self._answer(request, ring))

    def eliminate(self, tensors: list[Tensor], keep: tuple[str, ...], ring: Ring) -> Elimination:
        return Elimination(tensors, keep, ring, self.options.order)

    def _answer(self, request: Request, ring: Ring) -> Answer:
        network, evidence = self.model, request.evidence
        hidden = [name for name in request.targets if name not in evidence]
        # One elimination serves all the targets among a target's ancestors. The deepest go first.
        pending = (
            [name for name in reversed(network.order) if name in set(hidden)] if hidden else []
        )
        posteriors = dict[tuple[str, ...], aifsim.Array]()
        steps = []
        log_evidence = None
        while pending or log_evidence is None:
            relevant = network.ancestors([*evidence, *(pending if request.joint else pending[:1])])
            served = [name for name in pending if name in relevant]
            pending = [name for name in pending if name not in relevant]
            circuit = Circuit()
            tensors = network.tensors(circuit, relevant, evidence, ring)
            together = request.joint or len(served) == 1
            keep = tuple(name for name in hidden if name in served) if together else ()
            whole = self.eliminate(tensors, keep, ring)
            if together:
                results = {keep: whole.result}
            else:
                tables = whole.smallest_tables()
                results = {(name,): whole.posterior(tables[name], [name]) for name in served}
            total = whole.result.marginal((), ring).rows()
            outputs = [
                aifsim.probabilities(tensor, scope, ring) for scope, tensor in results.items()
            ]
            total, *arrays = circuit.compile(total if ring.on_logs else total.log(), *outputs)()  # type: ignore[assignment]
            log_evidence = float(np.asarray(total)[0, 0])
            posteriors |= {
                scope: array[..., 0] for scope, array in zip(results, arrays, strict=True)
            }
            if request.explain:
                steps += network.narrate(whole, tensors, relevant, evidence)
            if log_evidence == -np.inf:
                break
        return Answer(posteriors, log_evidence, steps=steps)
