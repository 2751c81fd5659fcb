"""Time spent in inference and planning. A batch's time is shared equally among its runs."""

import numpy as np

import aifsim
from aifsim.toolkit import Array, Trace


class Runtime(aifsim.Metric):
    """The time that the agent takes for one tick of one run."""

    kinds = ("dynamic", "gaussian")
    automatic = True
    repeatable = False
    role = "agent"

    def measure(self, trace: Trace) -> Array | dict[str, Array]:
        if self.role not in trace.seconds:
            return {}
        return np.full(trace.lanes, trace.seconds[self.role] / (trace.lanes * trace.ticks))


class ReferenceRuntime(Runtime):
    """The time that the reference takes for one tick of one run."""

    role = "reference"
