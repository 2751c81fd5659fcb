"""Metrics of a linear-Gaussian run."""

import functools
from collections.abc import Callable

import numpy as np

import aifsim
from aifsim import Circuit, toolkit
from aifsim.toolkit import Array, Trace


@functools.lru_cache(8)
def _form(size: int, weights: bytes, centre: bytes) -> Callable[..., list[Array]]:
    """Built once, and not for each batch."""
    circuit, matrix = Circuit(), np.frombuffer(weights).reshape(size, size)
    offset = circuit.input(size) - np.frombuffer(centre)
    return circuit.compile(circuit.dot(offset, toolkit.matmul(matrix, offset)))


def _squares(vectors: Array, weights: Array, centre: Array | float = 0.0) -> Array:
    """(x − centre)' · weights · (x − centre), at each tick of each run."""
    if not len(vectors):
        return np.zeros(vectors.shape[1:])
    program = _form(len(vectors), weights.tobytes(), np.asarray(centre).tobytes())
    return program(vectors.reshape(len(vectors), -1))[0].reshape(vectors.shape[1:])


class _GaussianMetric(aifsim.Metric):
    kinds = ("gaussian",)
    automatic = True


class Cost(_GaussianMetric):
    """The total cost of being off target and of the controls used. Lower is better.

    That is the sum over ticks of (x'Qx + u'Ru) / 2, where x is the true state less the target.
    """

    def measure(self, trace: Trace) -> Array | dict[str, Array]:
        if "states" not in trace:
            return {}
        assert isinstance(trace.world, toolkit.LinearModel)
        costs = _squares(trace["states"], trace.world.Q, trace.world.target)
        if "actions" in trace:
            costs += _squares(trace["actions"], trace.world.R)
        return trace.total(costs) / 2


class EstimationError(_GaussianMetric):
    """The root mean square distance from the belief's mean to the true state.

    That is √(the mean over ticks of ‖mean − x‖²), from (state, tick, run) arrays.
    """

    between = ("beliefs/mean", "states")

    def measure(self, trace: Trace) -> Array | dict[str, Array]:
        if not all(name in trace for name in self.between):
            return {}
        gaps = trace[self.between[0]] - trace[self.between[1]]
        return np.asarray(np.sqrt(trace.mean(_squares(gaps, np.eye(len(gaps))))))


class ControlGap(EstimationError):
    """The root mean square distance from the agent's control to the reference's."""

    between = ("actions", "reference/actions")
