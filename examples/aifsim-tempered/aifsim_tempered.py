"""An inference plugin in plain NumPy: a filter that trusts its readings too much or too little."""

import attrs
import numpy as np

import aifsim


class Tempered(aifsim.Inference):
    """Bayes' rule for a model with one factor, with the likelihood raised to a power."""

    takes_any_reading = True

    @attrs.frozen
    class Options:
        power: float = attrs.field(default=0.5, validator=attrs.validators.gt(0))

    def __init__(self, model, options):
        super().__init__(model, options)
        if len(model.factors) != 1:
            raise aifsim.SpecError("tempered inference needs a model with one factor.")
        (self.factor,) = model.factors

    def initial(self, numbers):
        return self.model.priors[self.factor.name].array(numbers) * np.ones(numbers.shape[1])

    def update(self, belief, readings, actions, numbers):
        logs = self.model.log_likelihoods(readings, actions, numbers, [self.factor])
        with np.errstate(divide="ignore"):
            logs = np.log(belief) + self.options.power * sum(logs.values())
        belief = np.exp(logs - logs.max(axis=0).clip(-1e300))
        total = belief.sum(axis=0)
        return aifsim.Update(belief / np.where(total > 0, total, 1), impossible=total == 0)

    def predict(self, belief, actions, numbers):  # a missing action, -1, is all alike
        parents = [*self.model.controls, self.factor]
        moves = self.model.tables[self.factor.name].over(parents, numbers)
        for control, action in zip(self.model.controls, actions, strict=True):
            weights = np.where(action < 0, 1 / control.size, np.eye(control.size)[:, action])
            moves = np.einsum("a...l,al->...l", moves, weights)
        return (belief[:, None] * moves).sum(axis=0)

    def marginals(self, belief):
        return belief


@aifsim.hookimpl
def aifsim_inference():
    return {"tempered": Tempered}
