"""The active-inference regulator and classical LQR, for linear-Gaussian models.

Both plan in the state (x − target, 1), whose constant carries the drift of a target that the
system does not rest at. docs/gaussian.md has the equations.
"""

import math

import attrs
import numpy as np
from attrs.validators import ge, gt, le

import aifsim
from aifsim import (
    Array,
    Batch,
    Circuit,
    Conditioning,
    Control,
    Gaussian,
    LinearModel,
    Rows,
    Whitening,
    matmul,
)

_HORIZON = [ge(1), le(100_000)]


class _Backward:
    """The recursion over the horizon, which does not depend on the data. λ = 0 gives LQR's."""

    def __init__(self, model: LinearModel, horizon: int, strength: float) -> None:
        self.A, self.Q, self.noise = (
            np.pad(matrix, (0, 1)) for matrix in (model.A, model.Q, model.process_cov)
        )
        self.A[:, -1] = [*(model.A @ model.target - model.target), 1.0]
        self.B = np.pad(model.B, ((0, 1), (0, 0)))
        A, B, self.now, self.log_determinants = self.A, self.B, self.Q, 0.0
        for _ in range(horizon):
            self.next = self.now
            softening = np.eye(len(A)) + strength * self.next @ self.noise
            softened = np.linalg.solve(softening, self.next)
            curvature = model.R + B.T @ softened @ B
            self.gain = np.linalg.solve(curvature, B.T @ softened @ A)
            closed = A - B @ self.gain
            now = self.Q + closed.T @ softened @ closed + self.gain.T @ model.R @ self.gain
            self.now = (now + now.T) / 2
            self.log_determinants += (
                np.linalg.slogdet(softening)[1] + np.linalg.slogdet(curvature)[1]
            )
            if not np.abs(now).max() < 1e140:
                raise aifsim.SpecError(
                    "the cost to go grows past 1e140 within the horizon: the controls cannot "
                    "steady this system. Check system.B, or shorten the horizon."
                )


def _offset(model: LinearModel, circuit: Circuit) -> Rows:
    """Adds an input for the mean, and returns it as the planning state."""
    return circuit.join([circuit.input(len(model.states)) - model.target, 1.0])


class Lqr(aifsim.Planner):
    """The finite-horizon linear-quadratic regulator. With the Kalman filter it is LQG."""

    kinds = ("gaussian",)
    replayable = True

    @attrs.frozen
    class Options:
        horizon: int = attrs.field(default=1, validator=_HORIZON)

    def __init__(self, model: LinearModel, options: Options, inference: aifsim.Inference) -> None:
        super().__init__(model, options, inference)
        gain, circuit = _Backward(model, options.horizon, 0.0).gain, Circuit()
        self._gain = gain[:, :-1].reshape(-1, 1).copy()
        self._control = circuit.compile(matmul(-gain, _offset(model, circuit)))

    def plan(self, belief: Gaussian, batch: Batch) -> Control:
        return Control(self._control(self.inference.marginals(belief).mean)[0], self._gain)


class FreeEnergy(aifsim.Planner):
    """The posterior over the next control, under the goal prior exp(−λ·cost)."""

    kinds = ("gaussian",)
    replayable = True
    noted_rows = 1

    @attrs.frozen
    class Options:
        horizon: int = attrs.field(default=1, validator=_HORIZON)
        lambda_: float = attrs.field(default=1.0, validator=[gt(0), le(1e30)])
        # Whether the free energy counts the goal prior's normaliser, which needs a definite Q.
        normalised: bool | None = None

    def __init__(self, model: LinearModel, options: Options, inference: aifsim.Inference) -> None:
        super().__init__(model, options, inference)
        strength, circuit = options.lambda_, Circuit()
        plan = _Backward(model, options.horizon, strength)
        n = len(model.states)
        p = len(model.controls)
        cov = Rows(circuit, np.pad(circuit.input(n, n).ids, (0, 1)))
        identity = np.eye(n + 1)

        def soften(cost: Array, spread: Rows) -> tuple[Array, Whitening]:
            """L and a symmetric Y, where (I + λ·cost·spread)⁻¹·cost = L·Y⁻¹·L'."""
            root = aifsim.square_root(cost)
            return root, Whitening.of(matmul(strength * root.T, spread, root) + identity)

        # The cost of the present state acts on the belief as a reading of zero would.
        charged = Conditioning.of(cov, aifsim.square_root(strength * plan.Q).T, identity)
        root, inner = soften(plan.next, matmul(plan.A, charged.cov, plan.A.T) + plan.noise)
        pull = matmul(plan.B.T @ root, inner.solve(root.T))
        curvature = Whitening.of(matmul(pull, plan.B) + model.R)
        gain = curvature.solve(matmul(pull, plan.A, charged.shrink))
        spread = (
            curvature.rotation.transpose() * ((curvature.variances * strength).log() * -0.5).exp()
        )
        root, whole = soften(plan.now, cov)
        weights = (
            matmul(whole.rotation, root.T)
            * ((whole.variances / strength).log() * -0.5).exp()[:, None]
        )
        constant = whole.log_determinant() * 0.5 + self._constant(plan)
        self._gains = circuit.compile([gain[:, :n]], [spread], [gain], [weights], constant)

        circuit = Circuit()
        offset = _offset(model, circuit)
        gain = circuit.input(p, n + 1)
        weights = circuit.input(n + 1, n + 1)
        white = matmul(weights, offset)
        self._control = circuit.compile(
            -matmul(gain, offset), circuit.dot(white, white) * 0.5 + circuit.input(1)
        )

    def _constant(self, plan: _Backward) -> float:
        """The part of the future free energy that no belief changes."""
        model, steps, strength = self.model, self.options.horizon, self.options.lambda_
        unit = math.log(strength / (2 * math.pi))
        constant = (plan.log_determinants + steps * len(model.controls) * unit) / 2
        definite = aifsim.is_definite(model.Q)
        if self.options.normalised and not definite:
            raise aifsim.SpecError(
                "planner.normalised: the goal prior has no normaliser, since cost.Q is singular. "
                "Remove the option."
            )
        if definite and self.options.normalised is not False:
            for count, cost in ((steps + 1, model.Q), (steps, model.R)):
                constant -= count * (len(cost) * unit + np.linalg.slogdet(cost)[1]) / 2
        return float(constant)

    def plan(self, belief: Gaussian, batch: Batch) -> Control:
        mean, cov = self.inference.marginals(belief)
        gain, root, *shared = self._gains(cov)
        control, batch.notes["free_energy_future"] = self._control(mean, *shared)
        return Control(control, gain, root)
