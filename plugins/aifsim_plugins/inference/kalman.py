"""The Kalman filter, in Joseph's form."""

import numpy as np

import aifsim
from aifsim import Array, Circuit, Gaussian, LinearModel, Update, Whitening


class Kalman(aifsim.Inference):
    """The exact belief of a linear-Gaussian model.

    Runs that miss the same readings share a covariance.
    """

    kinds = ("gaussian",)
    replayable = True
    noted_rows = 1
    model: LinearModel

    def __init__(self, model: LinearModel, options: aifsim.Plugin.Options) -> None:
        super().__init__(model, options)
        n, q = len(model.states), len(model.readings)
        circuit = Circuit()
        step = model.conditioning(circuit.input(n, n), circuit.input(q))
        self._update_cov = circuit.compile(
            [step.cov], [step.gain], [step.whitening.rotation], step.whitening.variances
        )
        circuit = Circuit()
        mean = circuit.input(n)
        readings = circuit.input(q)
        gain = circuit.input(n, q)
        whitening = Whitening(circuit.input(q, q), circuit.input(q))
        self._update_mean = circuit.compile(
            *model.updated_mean(mean, readings, gain, whitening), whole=[2]
        )
        circuit = Circuit()
        self._predict_cov = circuit.compile([model.predicted_cov(circuit.input(n, n))])
        circuit = Circuit()
        self._predict_mean = circuit.compile(
            model.predicted_mean(circuit.input(n), circuit.input(len(model.controls)))
        )

    def initial(self, numbers: Array) -> Gaussian:
        mean = self.model.initial_mean[:, None].repeat(numbers.shape[1], axis=1)
        return Gaussian(mean, self.model.initial_cov.reshape(-1, 1))

    def update(self, belief: Gaussian, readings: Array, actions: Array, numbers: Array) -> Update:
        missing = np.isnan(readings)
        alike = bool((missing == missing[:, :1]).all())
        cov, *gains = self._update_cov(belief.cov, readings[:, :1] if alike else readings)
        mean, surprise, impossible = self._update_mean(belief.mean, readings, *gains)
        return Update(Gaussian(mean, cov), impossible, {"surprise": surprise})

    def predict(self, belief: Gaussian, actions: Array, numbers: Array) -> Gaussian:
        return Gaussian(
            self._predict_mean(belief.mean, actions)[0], self._predict_cov(belief.cov)[0]
        )

    def marginals(self, belief: Gaussian) -> Gaussian:
        return belief
