"""Metrics of what the agent chose."""

import numpy as np

import aifsim
from aifsim import Circuit, toolkit
from aifsim.toolkit import Array, Model, Trace


class Agreement(aifsim.Metric):
    """The share of decisions at which the reference would have acted alike.

    The last tick is left out. Two different actions agree if both are among the likeliest of both
    agents.
    """

    automatic = True

    def measure(self, trace: Trace) -> Array | dict[str, Array]:
        if "reference/actions" not in trace or "decisions" not in trace or trace.ticks == 1:
            return {}
        sizes = [control.size for control in self.model.controls]
        name = "joint_decisions" if len(sizes) > 1 else "decisions"
        own, other = (
            np.ravel_multi_index(tuple(trace[key]), sizes, "clip")
            for key in ("actions", "reference/actions")
        )

        shared_tie = np.ones(own.shape, bool)
        for decisions in (trace[name], trace[f"reference/{name}"]):
            chances = np.take_along_axis(decisions, np.array([own, other]), axis=0)
            shared_tie &= (chances > decisions.max(axis=0) - toolkit.TIE).all(axis=0)
        acted = trace["actions"][0] >= 0
        acted[-1] = False
        return trace.mean((own == other) | shared_tie, acted)


class DiscountedReturn(aifsim.Metric):
    """A trial's sum of rewards, in which later ones count less if there is a discount.

    Its mean is Σₜ discount^clock(t) · reward(t) / trials, over all ticks t of a run.
    """

    automatic = True

    def measure(self, trace: Trace) -> Array | dict[str, Array]:
        world = trace.world
        rewards = (
            trace["diagnostics/reward"][0] if "reward" in trace.world_notes else self._earned(trace)
        )
        if rewards is None:
            return {}
        discounts = (world.timing.discount ** np.arange(trace.ticks))[trace.labels("tick")]
        return np.asarray(trace.total(rewards * discounts) / world.timing.trials)

    def _earned(self, trace: Trace) -> Array | None:
        """(tick, run), from the spec's [rewards]."""
        world = trace.world
        assert isinstance(world, Model)
        names = list(
            dict.fromkeys(["tick", *(p.name for t in world.rewards.values() for p in t.parents)])
        )
        if not world.rewards or (
            "states" not in trace and any(t.reads("factor") for t in world.rewards.values())
        ):
            return None
        circuit = Circuit()
        numbers = circuit.input(len(trace.numbers))
        values = {name: circuit.input(1)[0] for name in names}
        program = circuit.compile(circuit.join(world.earned(values, numbers)).sum())
        (rewards,) = program(trace.numbers, *(trace.labels(name).reshape(1, -1) for name in names))
        return rewards.reshape(trace.ticks, trace.lanes)
