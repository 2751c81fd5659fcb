"""Metrics of an expression over the true states, the readings and the actions.

A tick counts when every variable that the expression names has a value.
"""

import attrs

import aifsim
from aifsim.toolkit import Array, Trace


class Mean(aifsim.Metric):
    """The mean of an expression over the ticks."""

    words = "The mean over the ticks of {}."

    @attrs.frozen
    class Options:
        of: aifsim.Expression

    def evaluate(self, trace: Trace) -> tuple[Array, Array | None]:
        expression = self.options.of
        for variable, _ in expression.named.values():
            if variable.role == "factor" and "states" not in trace:
                raise expression.error(f"this environment does not report the true {variable.name}")
        return trace.evaluate(expression)

    def describe(self) -> str:
        return self.words.format(" ".join(self.options.of.text.split()))

    def why_empty(self) -> str:
        named = self.options.of.named
        cause = (
            f"no tick of any run has a value for {'all of ' * (len(named) > 1)}{', '.join(named)}."
        )
        for name, (variable, ago) in named.items():
            if variable.role == "control" and not ago and len(named) > 1:
                return (
                    f"{cause} A tick's action follows its readings, so the action that led to "
                    f"them is before({name})."
                )
        return cause

    def measure(self, trace: Trace) -> Array:
        return trace.mean(*self.evaluate(trace))


class Fraction(Mean):
    """The share of ticks at which an expression holds."""

    words = "The share of ticks at which {}."

    def measure(self, trace: Trace) -> Array:
        values, known = self.evaluate(trace)
        holds = values == 1
        if ((values != 0) & ~holds).any():
            raise self.options.of.error(
                'it gives a number, not true or false. Use the metric "mean"'
            )
        return trace.mean(holds, known)


class Total(Mean):
    """The sum of an expression over the ticks."""

    words = "The sum over the ticks of {}."

    def measure(self, trace: Trace) -> Array:
        return trace.total(*self.evaluate(trace))
