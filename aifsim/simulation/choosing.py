"""From an agent's decision to its action: the best one, or a draw."""

import functools
import math
from typing import NoReturn

import numpy as np

from aifsim.circuits.circuit import Circuit
from aifsim.circuits.matrices import matmul
from aifsim.circuits.program import Program
from aifsim.circuits.rows import Rows
from aifsim.circuits.streams import Stream
from aifsim.circuits.tape import Array, halt_if
from aifsim.errors import NoLegalActionError
from aifsim.model.dynamic import Model
from aifsim.model.gaussian import Control, LinearModel
from aifsim.roles.interfaces import Batch, LogOdds
from aifsim.spec.scenario import Choosing

TIE = 1e-12  # probabilities that are this close count as equal
NEVER = -1e200  # the log odds of an action that is possible, but that only a lapse would take


def shared(array: Array) -> Array:
    """What has one lane holds for all runs, and is recorded once."""
    return array[:, 0] if array.shape[1] == 1 else array


@functools.cache
def _narrowing(actions: int, all_legal: bool) -> Program:
    circuit = Circuit()
    logs, allowed = circuit.input(actions), circuit.input(actions)
    kept = allowed.choose(logs, -math.inf)
    # A decision must have some action. One that has only others is refused when it is acted on.
    instead = allowed.choose(0.0, -math.inf) if all_legal else allowed.choose(-math.inf, 0.0)
    return circuit.compile((kept.max() > -math.inf).choose(kept, instead))


def narrowed(logs: Array, batch: Batch, all_legal: bool = False) -> LogOdds:
    """The decision with these (joint action, lane) `logs`, less what `batch` does not allow.

    With `all_legal` the planner can take any of that, and shares it evenly if nothing is left.
    """
    if batch.allowed is None:
        return LogOdds(logs)
    return LogOdds(_narrowing(len(logs), all_legal)(logs, batch.allowed)[0])


class DiscreteChoice:
    """P(a) = (1 − lapse) · softmax(action_precision · ln decision(a)) + lapse / possible actions

    Ties among the best actions are broken at random. A trial's last tick has no action. It
    chooses among the actions of `model`, and `rule` has the spec's keys for that. Its errors name
    the spec `source`.
    """

    def __init__(self, model: Model, rule: Choosing, source: str = "") -> None:
        self._model, self._rule, self._source = model, rule, source
        self._program = functools.cache(self._compile)
        self._offer = functools.cache(self._compile_offer)

    def __call__(self, decision: Array | LogOdds, stream: Stream, batch: Batch) -> dict[str, Array]:
        """The actions, each control's probabilities and, with several controls, the joint ones.

        A batch that records "log_decisions" gets ln P of each joint action, and nothing else.
        """
        if batch.allowed is not None:
            decision = self._offered(decision, batch.allowed, batch)
        in_logs, scoring = isinstance(decision, LogOdds), "log_decisions" in batch.record
        given = decision.values if isinstance(decision, LogOdds) else decision
        program = self._program(in_logs, scoring)
        if scoring:
            return {"log_decisions": program(given, batch.numbers)[0]}
        outputs = program(given, batch.numbers, stream.uniform(1), batch.last)
        return dict(zip(("actions", "decisions", "joint_decisions"), outputs, strict=False))

    def _offered(self, decision: Array | LogOdds, allowed: Array, batch: Batch) -> LogOdds:
        """The decision among the `allowed` actions. If it favours none of them, they are equal."""
        in_logs = isinstance(decision, LogOdds)
        given = decision.values if isinstance(decision, LogOdds) else decision
        logs, stuck = self._offer(in_logs)(given, allowed, batch.last, batch.trial)

        def refuse(lane: int) -> NoReturn:
            cause = "no action on offer is one that the agent can take. Offer another."
            raise NoLegalActionError(self._source, *batch.place(lane), cause)

        halt_if(stuck, refuse)
        return LogOdds(logs)

    def _compile_offer(self, in_logs: bool) -> Program:
        """decision, allowed, last, trial -> its logs among the allowed, whether there are none"""
        circuit = Circuit()
        given, allowed = (circuit.input(self._model.actions.shape[1]) for _ in range(2))
        last, trial = circuit.input(1), circuit.input(1)
        logs = allowed.choose(given if in_logs else given.log().maximum(NEVER), -math.inf)
        none = logs.max().equals(-math.inf)
        evenly = (none + (logs > -math.inf)).choose(0.0, -math.inf)
        acts = (trial < float(self._model.timing.trials)) * last.equals(0.0)
        return circuit.compile((logs.max() > NEVER).choose(logs, evenly), none * acts, integers=[1])

    def _compile(self, in_logs: bool, scoring: bool) -> Program:
        model, rule, circuit = self._model, self._rule, Circuit()
        given, numbers = circuit.input(model.actions.shape[1]), circuit.input(model.numbers.size)
        logs = given if in_logs else given.log().maximum(NEVER)
        possible, lapse = logs > -math.inf, rule.lapse.rows(numbers)
        sharpens = rule.action_precision.varies or rule.action_precision.value != 1
        if sharpens:  # even at a power of 0, what it would never do stays so
            logs = (logs > NEVER).choose(logs * rule.action_precision.rows(numbers), logs)
        at_random = possible / possible.sum() * lapse

        def with_lapses(chances: Rows) -> Rows:
            if rule.lapse.is_zero:
                return chances
            return chances / chances.sum() * (1.0 - lapse) + at_random

        if scoring:
            logs = logs.log_softmax()
            if not rule.lapse.is_zero:
                ways = circuit.stack([logs + (1.0 - lapse).log(), at_random.log()])
                logs = ways.transpose().log_sum_exp()
            return circuit.compile(logs)
        joint = given
        if in_logs or sharpens:
            joint = (logs > NEVER).choose(logs, -math.inf).softmax()[0]
        uniform, last = circuit.input(1), circuit.input(1)
        weights = with_lapses(joint if rule.choice == "sample" else joint > joint.max() - TIE)
        chosen = weights.sample(uniform * weights.sum())
        actions = last.choose(-1.0, circuit.lookup(model.actions.T.astype(float), chosen))
        joint = last.choose(0.0, with_lapses(joint))
        marginals = [
            circuit.sums(
                control.size, np.sort(row), joint[np.argsort(row, kind="stable")], np.ones(len(row))
            )
            for control, row in zip(model.controls, model.actions, strict=True)
        ]
        return circuit.compile(actions, marginals, *[joint] * (len(marginals) > 1), integers=[0])


class GaussianChoice:
    """u = mean, or with `samples` mean + root · a standard normal draw."""

    def __init__(self, model: LinearModel, samples: bool) -> None:
        size, circuit = len(model.controls), Circuit()
        root, self._samples = circuit.input(size, size), samples
        self._cov = circuit.compile([matmul(root, root.transpose())])
        self._draw = circuit.compile(circuit.input(size) + matmul(root, circuit.input(size)))

    def __call__(self, decision: Control, stream: Stream, batch: Batch) -> dict[str, Array]:
        mean, gain, root = decision
        chosen = {"actions": mean, "decisions/mean": mean, "decisions/gain": shared(gain)}
        if root is not None:
            chosen["decisions/cov"] = shared(self._cov(root)[0])
            if self._samples:
                (chosen["actions"],) = self._draw(root, mean, stream.normal(len(mean)))
        return chosen
