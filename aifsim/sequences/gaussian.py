"""Filtering and smoothing (Rauch, Tung and Striebel) of a linear-Gaussian model."""

import functools

import numpy as np

from aifsim.compute.circuit import Circuit
from aifsim.compute.matrices import Whitening, matmul, symmetric
from aifsim.compute.program import Program
from aifsim.compute.replay import Array
from aifsim.compute.rows import Rows
from aifsim.errors import ImpossibleError
from aifsim.model.gaussian import IMPOSSIBLE, LinearModel
from aifsim.sequences.discrete import Passed, check_size
from aifsim.sequences.recording import Recording
from aifsim.sequences.scan import scan

_SETTLING = (128, 1024)  # ticks within which covariances may stop changing
_ROUNDING = 1e-12


def _means_agree(deviations: Array, a: Array, b: Array) -> Array:
    return np.asarray(np.abs(a - b) <= _ROUNDING * (deviations + np.abs(b) / 10))


class Linear:
    """A belief is a row: the mean, then the covariance.

    Covariances do not depend on the readings' values. In one long trial with none missing they
    usually settle, and from then on only the means are worked out.
    """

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

    def _smoothing_gain(self, cov: Rows) -> Rows:
        predicted = Whitening.of(self.model.predicted_cov(cov))
        return predicted.solve(matmul(self.model.A, cov)).transpose()

    def _smoothed_mean(self, mean: Rows, control: Rows, later: Rows, gain: Rows | Array) -> Rows:
        return mean + matmul(gain, later - self.model.predicted_mean(mean, control))

    @functools.cached_property
    def _forward(self) -> Program:
        model, circuit = self.model, Circuit()
        mean, cov = self._belief(circuit)
        readings = circuit.input(len(model.readings))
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
        later_mean, later_cov = self._belief(circuit)
        mean, cov = self._belief(circuit)
        control, last = self._action(circuit)
        gain = self._smoothing_gain(cov)
        shrink = np.eye(self._size) - matmul(gain, model.A)
        # As in Joseph's form, a sum of covariances.
        spread = matmul(shrink, cov, shrink.transpose()) + matmul(
            gain, later_cov + model.process_cov, gain.transpose()
        )
        moved = self._smoothed_mean(mean, control, later_mean, gain)
        belief = last.choose(circuit.join([mean, cov]), circuit.join([moved, symmetric(spread)]))
        return circuit.compile(belief, belief)

    def _deviations(self, beliefs: Array) -> Array:
        return np.asarray(np.sqrt(np.abs(beliefs[self._size :: self._size + 1])))

    def _covariances_agree(self, a: Array, b: Array, tolerance: float) -> Array:
        size, deviations = self._size, self._deviations(b)
        scale = (deviations * deviations[:, None]).reshape(size**2, b.shape[1])
        return np.asarray(np.abs(a[size:] - b[size:]) <= tolerance * scale)

    def _agree(self, a: Array, b: Array) -> Array:
        means = _means_agree(self._deviations(b), a[: self._size], b[: self._size])
        return np.concatenate([means, self._covariances_agree(a, b, _ROUNDING)])

    @functools.cached_property
    def _forward_gains(self) -> Program:
        model, circuit = self.model, Circuit()
        cov = self._belief(circuit)[1]
        readings = circuit.rows(np.zeros(len(model.readings)))
        step = model.conditioning(model.predicted_cov(cov), readings)
        return circuit.compile(step.gain, *step.whitening)

    @functools.cached_property
    def _backward_gain(self) -> Program:
        circuit = Circuit()
        return circuit.compile(self._smoothing_gain(self._belief(circuit)[1]))

    def _settled_forward(self, belief: Array) -> Program:
        model, circuit, count = self.model, Circuit(), len(self.model.readings)
        mean, readings, control = (
            circuit.input(size) for size in (self._size, count, len(model.controls))
        )
        gain, rotation, variances = (circuit.rows(a) for a in self._forward_gains(belief[:, None]))
        mean, surprise, impossible = model.updated_mean(
            model.predicted_mean(mean, control),
            readings,
            gain.reshape(self._size, count),
            Whitening(rotation.reshape(count, count), variances.reshape(count)),
        )
        return circuit.compile(mean, impossible.choose(-np.inf, -surprise), mean)

    def _settled_backward(self, belief: Array) -> Program:
        circuit, size = Circuit(), self._size
        later, mean, control = (circuit.input(n) for n in (size, size, len(self.model.controls)))
        gain = self._backward_gain(belief[:, None])[0].reshape(size, size)
        smoothed = self._smoothed_mean(mean, control, later, gain)
        return circuit.compile(smoothed, smoothed)

    def _has_settled(self, beliefs: Array) -> bool:
        """Whether the last covariance is that of the tick before, and of half-way."""
        earlier, last = beliefs[[-2, len(beliefs) // 2]].T, beliefs[-1:].T
        with np.errstate(invalid="ignore", over="ignore"):
            return bool(self._covariances_agree(earlier, last, 1e-13).all())

    def _carry(
        self, program: Program, belief: Array, inputs: list[Array], *outputs: Array, reverse: bool
    ) -> None:
        """Scans the means on from a settled belief. The last of the outputs takes whole beliefs."""
        size, (*others, beliefs) = self._size, outputs
        start, means = belief[:size], np.empty((len(beliefs), size))
        agree = functools.partial(_means_agree, self._deviations(belief)[:, None])
        scan(program, start, start, agree, inputs, [*others, means], reverse)
        beliefs[:, :size], beliefs[:, size:] = means, belief[size:]

    def _filter(self, data: Recording) -> tuple[Array, Array, int]:
        """Log evidence, beliefs, and the tick from which the covariance is settled, if any."""
        ticks, start = len(data), self._initial
        check_size(ticks, 2 * len(start))
        logs, beliefs = np.empty((ticks, 1)), np.empty((ticks, len(start)))
        inputs = [data.readings, data.actions, data.flags(data.ends)]
        regular = len(data.starts) == 1 and not np.isnan(data.readings).any()
        for head in [*(head for head in _SETTLING if regular and 32 * head <= ticks), ticks]:
            given, found = [a[:head] for a in inputs], [logs[:head], beliefs[:head]]
            scan(self._forward, start, start, self._agree, given, found)
            if head < ticks and self._has_settled(beliefs[:head]):
                last, rest = beliefs[head - 1], [data.readings[head:], data.actions[head - 1 : -1]]
                program = self._settled_forward(last)
                self._carry(program, last, rest, logs[head:], beliefs[head:], reverse=False)
                break
        for tick in np.flatnonzero(~np.isfinite(logs[:, 0]))[:1]:
            raise ImpossibleError(f"{data.place(tick)}: {IMPOSSIBLE}")
        return logs[:, 0], beliefs, head

    def filter(self, data: Recording) -> Passed:
        return Passed(*self._filter(data)[:2])

    def smooth(self, data: Recording) -> Passed:
        logs, beliefs, head = self._filter(data)
        inputs = [beliefs, data.actions, data.flags(data.ends)]

        def smoothed(part: slice, later: Array) -> Array:
            given, found = [a[part] for a in inputs], np.empty_like(beliefs[part])
            scan(self._backward, later, later, self._agree, given, [found], reverse=True)
            return found

        if head < len(data):
            tail = smoothed(slice(-head, None), beliefs[-1])
            if self._has_settled(tail[::-1]):
                program = self._settled_backward(beliefs[head])
                middle = slice(head, -head)
                rest = [beliefs[middle, : self._size], data.actions[middle]]
                self._carry(program, tail[0], rest, beliefs[middle], reverse=True)
                beliefs[:head], beliefs[-head:] = smoothed(slice(head), beliefs[head]), tail
                return Passed(logs, beliefs)
        return Passed(logs, smoothed(slice(None), beliefs[-1]))
