"""Infers an action that the data lacks from the readings that depend on it.

    P(u | o) ∝ P(o | u)        q(s) = Σᵤ P(u | o) · q(s | o, u)

Every joint action u is as likely as any beforehand. What is learned is the same mixture.
"""

import math
from collections.abc import Callable

import numpy as np

from aifsim import Circuit, Inference, Update, toolkit
from aifsim.toolkit import Array, Learner, Model, Program, State

# From a state and actions: the next state, and the surprise, which is infinite if it cannot be.
Attempt = Callable[[State, Array], tuple[State, Array]]


def _compile_choices(model: Model) -> Program:
    """readings, actions -> whether no reading needs a missing action, then each way to fill in"""
    readings = model.readings(circuit := Circuit())
    actions = model.indices(circuit, model.controls)
    needed = [
        toolkit.is_read(modality, readings[modality.name]) * (actions[name] < 0.0)
        for modality in model.modalities
        for name in model.tables[modality.name].reads("control")
    ]
    known, given = circuit.join([0.0, *needed]).max() < 1.0, circuit.join([*actions.values()])
    filled = [known.choose(given, (given < 0.0).choose(u, given)) for u in model.actions.T]
    return circuit.compile(known, *filled, integers=range(1 + len(filled)))


def _compile_shares(model: Model) -> Program:
    """each attempt's actions and surprise -> ln P(u | o), the likeliest actions, the surprise"""
    circuit, filled, logs = Circuit(), [], []
    for _ in model.actions.T:
        filled.append(circuit.input(len(model.controls)))
        logs.append(-circuit.input(1))
    evidence = circuit.join(logs)
    likeliest = (evidence.equals(evidence.max()) * np.arange(float(len(logs)))).max()
    surprise = math.log(len(logs)) - evidence.log_sum_exp()
    chosen = circuit.lookup(circuit.stack(filled), likeliest)
    return circuit.compile(evidence.log_softmax(), chosen, surprise, integers=[1])


class MissedActions:
    """Tries every action in the lanes where a reading depends on one that is missing."""

    def __init__(self, model: Model, inference: Inference, learner: Learner | None) -> None:
        self._inference, self._learner = inference, learner
        self._choices, self._shares = _compile_choices(model), _compile_shares(model)

    def step(
        self,
        state: State,
        readings: Array,
        actions: Array,
        attempt: Attempt,
        advance: Callable[[Array], tuple[State, Update]],
    ) -> tuple[State, Update]:
        """The ordinary step `advance`, with the mixture in those lanes.

        It is taken there with the likeliest action, which gives the notes and any error.
        """
        known, *choices = self._choices(readings, actions)
        actions = toolkit.copied(actions)
        with toolkit.idle_where(known) as needed:
            if needed:
                mixture, likeliest, surprise = self._mixture(state, choices, attempt)
                toolkit.assign(actions, likeliest)
        state, update = advance(actions)
        with toolkit.idle_where(known) as needed:
            pairs = [(state[name], mixed) for name, mixed in mixture.items()] if needed else []
            if needed and "surprise" in update.notes:
                pairs.append((update.notes["surprise"], surprise))
            for own, mixed in pairs:
                toolkit.assign(own, toolkit.selected(known, own, mixed))
        return state, update

    def _mixture(
        self, state: State, choices: list[Array], attempt: Attempt
    ) -> tuple[State, Array, Array]:
        states, given = list[State](), list[Array]()
        for actions in choices:
            own = {name: toolkit.copied(array) for name, array in state.items()}
            after, surprise = attempt(own, actions)
            states.append(after)
            given += actions, surprise
        shares, likeliest, surprise = self._shares(*given)
        mixture = self._learner.mixed(states, shares) if self._learner else {}
        mixture["belief"] = self._inference.mixed([each["belief"] for each in states], shares)
        return mixture, likeliest, surprise
