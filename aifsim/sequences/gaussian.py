"""Filtering and smoothing (Rauch, Tung and Striebel) of a linear-Gaussian model."""

import functools

import numpy as np

from aifsim.compute.circuit import Circuit, Rows
from aifsim.compute.matrices import Whitening, matmul, symmetric
from aifsim.compute.program import Program
from aifsim.compute.replay import Array
from aifsim.errors import ImpossibleError
from aifsim.model.gaussian import IMPOSSIBLE, LinearModel
from aifsim.sequences.discrete import Passed, check_size
from aifsim.sequences.recording import Recording
from aifsim.sequences.scan import scan


class Linear:
    """A belief is a row: the mean, then the covariance."""

    def __init__(self, model: LinearModel) -> None:
        self.model, self._size = model, len(model.states)
        self._initial = np.append(model.initial_mean, model.initial_cov)

    def _belief(self, circuit: Circuit) -> tuple[Rows, Rows]:
        mean, cov = circuit.inputs([self._size, self._size**2])
        return mean, cov.reshape(self._size, self._size)

    def _action(self, circuit: Circuit) -> tuple[Rows, Rows]:
        """The control, and whether this is a trial's last tick, at which it may be missing."""
        control = circuit.input(len(self.model.controls))
        return control.equals(control).choose(control, 0.0), circuit.input(1)[0]

    @functools.cached_property
    def _forward(self) -> Program:
        model, circuit = self.model, Circuit()
        (mean, cov), readings = self._belief(circuit), circuit.input(len(model.readings))
        control, last = self._action(circuit)
        step = model.conditioning(cov, readings)
        mean, surprise, impossible = model.updated_mean(mean, readings, step.gain, step.whitening)
        following = circuit.join(
            [model.predicted_mean(mean, control), model.predicted_cov(step.cov)]
        )
        log_evidence = impossible.choose(-np.inf, -surprise)
        return circuit.compile(
            last.choose(self._initial, following), log_evidence, [mean, step.cov]
        )

    @functools.cached_property
    def _backward(self) -> Program:
        model, circuit = self.model, Circuit()
        (later_mean, later_cov), (mean, cov) = self._belief(circuit), self._belief(circuit)
        control, last = self._action(circuit)
        gain = Whitening.of(model.predicted_cov(cov)).solve(matmul(model.A, cov)).transpose()
        shrink = np.eye(self._size) - matmul(gain, model.A)
        # As in Joseph's form, a sum of covariances.
        spread = matmul(shrink, cov, shrink.transpose()) + matmul(
            gain, later_cov + model.process_cov, gain.transpose()
        )
        moved = mean + matmul(gain, later_mean - model.predicted_mean(mean, control))
        belief = last.choose(circuit.join([mean, cov]), circuit.join([moved, symmetric(spread)]))
        return circuit.compile(belief, belief)

    def _agree(self, a: Array, b: Array) -> Array:
        size = self._size
        deviations = np.sqrt(np.abs(b[size :: size + 1]))
        scale = np.concatenate(
            [
                deviations + np.abs(b[:size]) / 10,
                (deviations * deviations[:, None]).reshape(size**2, b.shape[1]),
            ]
        )
        return np.asarray(np.abs(a - b) <= 1e-12 * scale)

    def filter(self, data: Recording) -> Passed:
        check_size(len(data), 2 * len(self._initial))
        logs, beliefs = np.empty((len(data), 1)), np.empty((len(data), len(self._initial)))
        inputs = [data.readings, data.actions, data.flags(data.ends)]
        scan(self._forward, self._initial, self._initial, self._agree, inputs, [logs, beliefs])
        for tick in np.flatnonzero(~np.isfinite(logs[:, 0]))[:1]:
            raise ImpossibleError(f"{data.place(tick)}: {IMPOSSIBLE}")
        return Passed(logs[:, 0], beliefs)

    def smooth(self, data: Recording) -> Passed:
        logs, filtered, _ = self.filter(data)
        beliefs, inputs = np.empty_like(filtered), [filtered, data.actions, data.flags(data.ends)]
        scan(
            self._backward, filtered[-1], filtered[-1], self._agree, inputs, [beliefs], reverse=True
        )
        return Passed(logs, beliefs)
