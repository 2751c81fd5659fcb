"""One particle's step, as a circuit: it moves, and is weighed by the readings.

With x the sampled factors, bₖ the vector of each other factor, and o the readings:

    x'ₙ ~ Bₙ(· | x, u) · gₙ(·) / Zₙ        gₙ: the sensors that read n and earlier draws alone
    b'ₖ = Lₖ · Bₖ(x, u) bₖ / Zₖ            Lₖ: the sensors that read k, at x'
    w'  = w · Πₙ Zₙ · Πₖ Zₖ · the other sensors at x'
"""

import collections
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from aifsim import Circuit
from aifsim.toolkit import Model, Program, Ring, Rows, Table
from aifsim_plugins.inference.mean_field import predicted
from aifsim_plugins.inference.particles.cloud import Layout, Stage, is_prior, trace
from aifsim_plugins.inference.particles.sampled import has_small_pieces

_GUIDED_CELLS = 2**22  # a larger table is not written out to guide a draw


def _sensors(model: Model) -> list[Table]:
    return [model.tables[modality.name] for modality in model.modalities]


def compile_columns(model: Model) -> Program:
    """numbers, readings -> the log likelihood at each leaf of each sensor, less a scale; the scale

    A run's particles share them. Beside an outlier's log density, a weight would be rounded away.
    """
    numbers = (circuit := Circuit()).input(model.numbers.size)
    readings = model.readings(circuit)
    columns = [t.column(readings[t.name], numbers, Ring.LOG_PLUS) for t in _sensors(model)]
    scales = [column.max().maximum(-1e300) for column in columns]
    scaled = [column - scale for column, scale in zip(columns, scales, strict=True)]
    return circuit.compile([circuit.join(scaled)], [circuit.join(scales).sum()])


def case(names: Sequence[str], sizes: Sequence[int], values: Mapping[str, Rows]) -> Rows:
    """The number of the combination of the named `values`, the last changing fastest."""
    strides = np.array([math.prod(sizes[k + 1 :]) for k in range(len(sizes))], float)
    circuit = values[names[0]].circuit
    return circuit.dot(circuit.join([values[name] for name in names]), strides)


class _Piece(NamedTuple):
    """A part of a sensor's log likelihood, with an axis for each of the parents `names`."""

    logs: Rows
    names: tuple[str, ...]
    controls: Mapping[str, Rows]

    def at(self, values: Mapping[str, Rows]) -> Rows:
        """At the controls, and the factors that have `values`. Any other keeps its axis."""
        values = {**values, **self.controls}
        known = [axis for axis, name in enumerate(self.names) if name in values]
        if not known:
            return self.logs
        logs = self.logs.transpose(*known, *(k for k in range(len(self.names)) if k not in known))
        index = case([self.names[axis] for axis in known], logs.shape[: len(known)], values)
        return logs.circuit.lookup(logs.reshape(-1, *logs.shape[len(known) :]), index)


def _acted(model: Model, actions: Mapping[str, Rows], uniforms: Rows) -> dict[str, Rows]:
    """`actions`, with any label in place of a missing one."""
    guessed = {c.name: (uniforms[k] * float(c.size)).floor() for k, c in enumerate(model.controls)}
    return {name: (index < 0.0).choose(guessed[name], index) for name, index in actions.items()}


def _moved(table: Table, own: Rows, values: Mapping[str, Rows], numbers: Rows) -> Rows:
    """The next vector of a factor whose present one is `own`, at its other parents' `values`."""
    others = [parent for parent in table.tree.reads if parent.name in values]
    known = {p.name: values[p.name].equals(np.arange(float(p.size))) for p in others}
    vector = predicted(table, known | {table.name: own}, numbers)
    return vector / vector.sum()


def compile_step(layout: Layout, stage: Stage, budget: int) -> Program:
    """particles, the cloud's numbers and actions, columns, actions, draws, guesses -> particles

    The draws are a uniform number for each sampled factor, and the guesses one for each control. A
    move to a factor of over `budget` values is drawn without regard to the readings.
    """
    model, circuit = layout.model, Circuit()
    weight, old = layout.read(circuit)
    numbers, applied = circuit.input(model.numbers.size), model.indices(circuit, model.controls)
    columns = circuit.inputs([sensor.size for sensor in _sensors(model)])
    actions = model.indices(circuit, model.controls)
    sampled = [factor.name for factor in model.factors if factor.name in layout.sampled]
    draws = dict(zip(sampled, circuit.input(len(sampled)), strict=True))
    guesses = circuit.input(len(model.controls))
    before = {name: old[name] for name in sampled} | _acted(model, applied, guesses)

    # First what the readings have no say in. The `priors` wait for them, the sampled ones first.
    values, priors = dict[str, Rows](), dict[str, Rows]()
    for name in (*sampled, *sorted(layout.vectors)):
        table = (model.priors if stage == Stage.START else model.tables)[name]
        size = table.variable.size
        if stage == Stage.SETTLED:
            (values if name in draws else priors)[name] = old[name]
        elif name not in draws:
            priors[name] = _moved(table, old[name], before, numbers)
        elif stage == Stage.START or (size <= budget and table.size * size <= _GUIDED_CELLS):
            priors[name] = table.at(before, numbers)
        else:
            values[name] = table.draw(before, numbers, draws[name])

    # A piece of a sensor counts with the last of its factors that waits.
    order = {name: position for position, name in enumerate(priors)}
    pieces, walked = collections.defaultdict(list), []
    controls = _acted(model, actions, guesses)
    for sensor, column in zip(_sensors(model), columns, strict=True):
        if not has_small_pieces(sensor):
            walked.append((sensor, column))
            continue
        for piece in sensor.tree.pieces:
            last = max(order.keys() & piece.factors, key=order.__getitem__, default=None)
            logs = circuit.join([column, 0.0])[piece.leaves]
            pieces[last].append(_Piece(logs, piece.names, controls))

    gains, new = [weight, *(each.at(values) for each in pieces[None])], dict(old)
    for name, vector in priors.items():
        if sensed := [each.at(values) for each in pieces[name]]:
            vector, gain = circuit.stack([vector.log(), *sensed]).transpose().sum().softmax()
            gains.append(gain)
        if name in draws:
            values[name] = vector.sample(draws[name])
        else:
            new[name] = vector
    for sensor, column in walked:
        gains.append(circuit.lookup(column, sensor.tree.walk(circuit, values | controls)))
    for name, table in layout.traced.items():
        if stage == Stage.START and is_prior(model, table):
            new[trace(name)] = values[table.name] + 1.0
        elif stage == Stage.MOVE and not is_prior(model, table):
            new[trace(name)] = table.tree.walk(circuit, before) + 1.0
    return circuit.compile([circuit.join(gains).sum(), *(new | values).values()])
