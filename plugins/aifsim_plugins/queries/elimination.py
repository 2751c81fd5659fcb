"""Variable elimination, on the part of the network that matters to the query."""

import attrs
import numpy as np

import aifsim
from aifsim import Answer, Circuit, toolkit
from aifsim.toolkit import Elimination, Request, Ring, Tensor

_CHEAP = 10**7  # cells of a junction tree


class VariableElimination(aifsim.Query):
    """Prunes what is irrelevant, then sums out a variable at a time.

        P(targets | evidence) ∝ Σ_others Πᵢ P(xᵢ | parentsᵢ),  with the evidence held fixed

    Only the ancestors of the targets and the evidence take part, since the rest sum to 1. To
    eliminate a variable, the tables that have it are multiplied and it is summed out: the
    sum-product algorithm. Each table has an axis for each of its unobserved variables.
    """

    @attrs.frozen
    class Options:
        order: tuple[str, ...] = ()  # these go first; a good order is found for the rest

    def answer(self, request: Request) -> Answer:
        for name in self.options.order:
            self.model.variable(name)
        return toolkit.without_underflow(lambda ring: self._answer(request, ring))

    def eliminate(self, tensors: list[Tensor], keep: tuple[str, ...], ring: Ring) -> Elimination:
        return Elimination(tensors, keep, ring, self.options.order)

    def _next(
        self, request: Request, pending: list[str]
    ) -> tuple[dict[str, None], dict[str, None]]:
        """The variables of the next elimination, and the targets that it answers.

        It takes the deepest target and those above it; or all, if that is cheap. Steps that are
        explained lead to one target at a time.
        """
        network, explains = self.model, request.explain and not request.joint
        at_once = request.joint or (len(pending) > 8 and not explains and network.cost < _CHEAP)
        relevant = network.ancestors([*request.evidence, *(pending if at_once else pending[:1])])
        for name in network.controls.keys() & request.evidence.keys():  # its table would be 1
            relevant.pop(name)
        served = pending[:1] if explains else [name for name in pending if name in relevant]
        return relevant, dict.fromkeys(served)

    def _answer(self, request: Request, ring: Ring) -> Answer:
        network, evidence = self.model, request.evidence
        hidden = request.hidden
        wanted = set(hidden)
        pending = [name for name in reversed(network.order) if name in wanted]
        posteriors = dict[tuple[str, ...], toolkit.Array]()
        steps = []
        log_evidence = None
        while pending or log_evidence is None:
            relevant, served = self._next(request, pending)
            pending = [name for name in pending if name not in served]
            circuit = Circuit(unoptimised=True)
            tensors = network.tensors(circuit, relevant, evidence, ring)
            together = request.joint or len(served) <= 1
            keep = tuple(name for name in hidden if name in served) if together else ()
            whole = self.eliminate(tensors, keep, ring)
            if together:
                results = {keep: whole.result}
            else:
                tables = whole.smallest_tables()
                results = {(name,): whole.posterior(tables[name], [name]) for name in served}
            total = whole.result.marginal((), ring).rows()
            log_total, cells = circuit.compile(
                total if ring.on_logs else total.log(), toolkit.probabilities(results, ring)
            )()
            log_evidence = float(log_total[0, 0])
            ends = np.cumsum([tensor.size for tensor in results.values()])
            posteriors |= zip(results, np.split(cells[:, 0], ends), strict=False)
            if request.explain:
                steps += [
                    *toolkit.narrate(network, whole, tensors, relevant, evidence),
                    "normalise",
                ]
            if log_evidence == -np.inf:
                break
        return Answer(posteriors, log_evidence, steps=steps)
