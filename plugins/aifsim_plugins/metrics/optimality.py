"""Metrics of how far an agent is from the optimum, which the planner `point-based` finds."""

import numpy as np

import aifsim
from aifsim.toolkit import Array, Trace


class Regret(aifsim.Metric):
    """The value that a decision loses on average, against the solved policy's choice.

        maxₐ Q(b, a) − Q(b, the action taken)

    b is the belief of a `point-based` reference. An action that the reference is not allowed has no
    value, and its tick is left out.
    """

    automatic = True

    def measure(self, trace: Trace) -> Array | dict[str, Array]:
        if (name := "reference/diagnostics/action_values") not in trace:
            return {}
        sizes = [control.size for control in self.model.controls]
        taken = np.ravel_multi_index(tuple(trace["actions"]), sizes, "clip")
        value = np.take_along_axis(trace[name], taken[None], axis=0)[0]
        counted = (trace["actions"][0] >= 0) & (value > -np.inf)
        losses = np.subtract(trace[name].max(axis=0), value, np.zeros(value.shape), where=counted)
        return trace.mean(losses, counted)


class LowerBound(aifsim.Metric):
    """The best possible discounted_return is at least this, in the solved model."""

    automatic = True
    note = "diagnostics/lower_bound"

    def measure(self, trace: Trace) -> Array | dict[str, Array]:
        found = [
            trace[name][0, 0] for name in (self.note, f"reference/{self.note}") if name in trace
        ]
        return found[0].copy() if found else {}


class UpperBound(LowerBound):
    """No policy's expected discounted_return is more than this, in the solved model."""

    note = "diagnostics/upper_bound"
