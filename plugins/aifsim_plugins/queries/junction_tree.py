"""All marginals from one pass up a junction tree and one down, planned once for the network."""

import functools
from collections.abc import Iterable

import numpy as np

import aifsim
from aifsim import Answer, Circuit, toolkit
from aifsim.toolkit import Elimination, Network, Program, Request, Ring, Rows, Tensor

Scope = tuple[str, ...]
_LARGE = 300  # variables; from here the plan would take seconds to polish
_BACK = "pass messages back down these joins, and normalise each posterior"


class JunctionTree(aifsim.Query):
    """Every marginal at once. The plan is reused, whatever the evidence.

    This is belief propagation in Shenoy and Shafer's form, with no division. The joins of one
    variable elimination are a binary junction tree. With ψ a node's table:

        message(i → j) = Σ ψᵢ · Π message(k → i) over the neighbours k ≠ j
        P(x, evidence) = Σ ψᵢ · Π message(k → i) over all neighbours k, at a node i that has x

    The first sum is over the variables that j lacks, and the second over all but x. Labels that
    are impossible under any evidence are left out of every table.
    """

    trusted = True  # its answer is a program's, and checking it would take longer
    takes_weights = True

    def __init__(self, model: Network, options: toolkit.Plugin.Options) -> None:
        super().__init__(model, options)
        self._plan = functools.cache(self._planned)
        self._spans = toolkit.spans(model.variables.values())
        self._size = sum(variable.size for variable in model.variables.values())

    def _pruned(self, tensor: Tensor) -> Tensor:
        for name, size in tensor.sizes.items():
            if len(kept := self.model.possible[str(name)]) < size:
                tensor = tensor.taken(name, kept)
        return tensor

    def _restored(self, cells: Rows, scopes: Iterable[Scope]) -> Rows:
        """`cells`, which are pruned tables over `scopes`, with a zero for each case left out."""
        masks = []
        for scope in scopes:
            masks.append(np.zeros([self.model.variables[name].size for name in scope], bool))
            masks[-1][np.ix_(*map(self.model.possible.__getitem__, scope))] = True
        kept = np.concatenate(masks, axis=None)
        return cells.circuit.join([0.0, cells])[kept.cumsum() * kept]

    def _planned(self, ring: Ring, joint: Scope, explain: bool) -> tuple[Program, list[str]]:
        network, circuit = self.model, Circuit(unoptimised=len(self.model.variables) > _LARGE)
        # Evidence is an input: for each variable, a weight for each of its labels.
        allowed = circuit.inputs([variable.size for variable in network.variables.values()])
        indicators = [
            Tensor.of(circuit, rows, [name]).within(ring)
            for rows, name in zip(allowed, network.variables, strict=True)
        ]
        tensors = [*map(self._pruned, network.tensors(circuit, network.variables, {}, ring))]
        tree = Elimination([*tensors, *map(self._pruned, indicators)], joint, ring)
        tables = tree.smallest_tables()
        results = {joint: tree.result}
        if not joint:
            results = {(name,): tree.posterior(tables[name], [name]) for name in network.variables}
        outputs = self._restored(toolkit.probabilities(results, ring), results)
        total = tree.result.marginal((), ring).rows()
        steps = (
            [*toolkit.narrate(network, tree, tensors, network.variables, {}), _BACK]
            if explain
            else []
        )
        return circuit.compile(total if ring.on_logs else total.log(), outputs), steps

    def answer(self, request: Request) -> Answer:
        allowed = np.ones((self._size, 1))
        for name, index in request.evidence.items():
            allowed[self._spans[name]] = 0
            allowed[self._spans[name].start + index] = 1
        for name, weights in request.weights.items():
            allowed[self._spans[name], 0] = weights
        hidden = request.hidden
        joint = hidden if request.joint else ()

        def attempt(ring: Ring) -> Answer:
            program, steps = self._plan(ring, joint, request.explain)
            total, cells = program(allowed)
            cells = cells[:, 0]
            posteriors: dict[Scope, toolkit.Array] = (
                {joint: cells} if joint else {(name,): cells[self._spans[name]] for name in hidden}
            )
            return Answer(posteriors, float(total[0, 0]), steps=steps)

        return toolkit.without_underflow(attempt)
