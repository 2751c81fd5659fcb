"""How the agent's marginals compare with the truth and with the reference's.

Beliefs are (value, tick, run). q is the agent's marginal of a factor, and p the reference's.
"""

import functools

import numpy as np

import aifsim
from aifsim import Circuit, toolkit
from aifsim.toolkit import Array, Model, Program, Trace


class Tracking(aifsim.Metric):
    """The share of ticks at which the agent's best guess of a hidden factor is right.

    A tie for the most probable value is shared.
    """

    automatic = True

    def measure(self, trace: Trace) -> dict[str, Array]:
        assert isinstance(trace.world, Model)
        results = {}
        for factor in self.model.factors if "states" in trace and "beliefs" in trace else ():
            true = trace.world.variables.get(factor.name)
            if true is not None and true.role == "factor":
                truth = trace.labels(factor.name)
                if true.labels != factor.labels:
                    found = [factor.find(label) for label in true.labels]
                    truth = np.array([-1 if k is None else k for k in found], np.int32)[truth]
                given = trace.beliefs(factor.name), truth[None]
                results[factor.name] = trace.mean(_over_ticks(_credit(factor.size), *given))
        return results


def _over_ticks(program: Program, *beliefs: Array) -> Array:
    """Runs a program with every tick of every run as a lane."""
    (output,) = program(*(belief.reshape(len(belief), -1) for belief in beliefs))
    return output.reshape(beliefs[0].shape[1:])


@functools.cache
def _credit(size: int) -> Program:
    """The program from a belief and the true value to 1/k if it is among k likeliest, else 0."""
    circuit = Circuit()
    belief, truth = circuit.input(size), circuit.input(1)[0]
    best = belief > belief.max() - toolkit.TIE
    return circuit.compile(circuit.lookup(circuit.join([0.0, best]), truth + 1.0) / best.sum())


@functools.cache
def _comparison(size: int, entropy: bool) -> Program:
    """The program from q and p to their total variation, or with `entropy` to H(q) − H(p)."""
    circuit = Circuit()
    agent, reference = circuit.input(size), circuit.input(size)
    if entropy:
        return circuit.compile(reference.xlogx().sum() - agent.xlogx().sum())
    return circuit.compile(circuit.dot(agent.gap(reference), 0.5))


class Distance(aifsim.Metric):
    """How far its beliefs are from the reference's: 0 if the same, and at most 1.

    It is the mean total variation between their marginals. At each tick that is Σ |q − p| / 2,
    over the factor's values.
    """

    automatic = True
    entropy = False

    def summarise(self, trace: Trace, values: Array) -> Array:
        return trace.mean(values)

    def measure(self, trace: Trace) -> dict[str, Array]:
        results, both = {}, "beliefs" in trace and "reference/beliefs" in trace
        for factor in self.model.factors if both else ():
            pair = trace.beliefs(factor.name), trace.beliefs(factor.name, reference=True)
            values = _over_ticks(_comparison(factor.size, self.entropy), *pair)
            results[factor.name] = self.summarise(trace, values)
        return results


class MaxDistance(Distance):
    """The largest distance from the reference's beliefs at any tick of a run."""

    def summarise(self, trace: Trace, values: Array) -> Array:
        return np.asarray(values.max(axis=0))


class EntropyGap(Distance):
    """Its uncertainty less the reference's, in nats. Below 0 is overconfident.

    It is the mean over ticks of H(q) − H(p) in nats, where H(q) = −Σ q ln q.
    """

    entropy = True
