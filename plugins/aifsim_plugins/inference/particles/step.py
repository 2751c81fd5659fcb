"""One particle's step, as a circuit: it moves, and is weighed by the readings.

With x the sampled factors, bₖ the vector of each other factor, and o the readings:

    x'ₙ ~ Bₙ(· | x, u) · gₙ(·) / Zₙ        gₙ: the sensors that read n and earlier draws alone
    b'ₖ = Lₖ · Bₖ(x, u) bₖ / Zₖ            Lₖ: the sensors that read k, at x'
    w'  = w · Πₙ Zₙ · Πₖ Zₖ · the other sensors at x'
"""

import math
from collections.abc import Mapping

import numpy as np

from aifsim import Circuit
from aifsim.toolkit import Model, Program, Ring, Rows, Table, Variable
from aifsim_plugins.inference.mean_field import predicted
from aifsim_plugins.inference.particles.cloud import Layout, Stage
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


def _at(logs: Rows, axes: tuple[Variable, ...], values: Mapping[str, Rows]) -> Rows:
    """`logs` at the `values` of some of its `axes`. The others stay."""
    known = [k for k, axis in enumerate(axes) if axis.name in values]
    free = [k for k in range(len(axes)) if k not in known]
    if not known:
        return logs
    cells = logs.transpose(*known, *free).reshape(-1, *(axes[k].size for k in free))
    return logs.circuit.lookup(cells, case([axes[k] for k in known], values))


def case(variables: list[Variable], values: Mapping[str, Rows]) -> Rows:
    """The number of the combination of `values`, with the last of `variables` changing fastest."""
    strides = [math.prod(v.size for v in variables[k + 1 :]) for k in range(len(variables))]
    indices = [values[variable.name] for variable in variables]
    return indices[0].circuit.dot(indices[0].circuit.join(indices), np.array(strides, float))


def _acted(model: Model, actions: Mapping[str, Rows], uniforms: Rows) -> dict[str, Rows]:
    """`actions`, with any label in place of a missing one."""
    return {
        c.name: (actions[c.name] < 0.0).choose((uniform * float(c.size)).floor(), actions[c.name])
        for c, uniform in zip(model.controls, uniforms, strict=True)
    }


def guesses(model: Model) -> int:
    """The random numbers that stand in for missing actions: the move's, then each sensor's."""
    return len(model.controls) * (1 + sum(bool(t.reads("control")) for t in _sensors(model)))


def compile_step(layout: Layout, stage: Stage, budget: int) -> Program:
    """particles, the cloud's numbers and actions, columns, actions, draws, guesses -> particles

    The draws are a uniform number for each sampled factor. A move to a factor of over `budget`
    values is drawn without regard to the readings.
    """
    model, circuit = layout.model, Circuit()
    weight, old = layout.read(circuit)
    numbers, applied = circuit.input(model.numbers.size), model.indices(circuit, model.controls)
    columns = circuit.inputs([sensor.size for sensor in _sensors(model)])
    actions = model.indices(circuit, model.controls)
    sampled = [factor.name for factor in model.factors if factor.name in layout.sampled]
    draws = dict(zip(sampled, circuit.input(len(sampled)), strict=True))
    spare = circuit.input(guesses(model))
    guessed = iter(spare.reshape(-1, len(model.controls)) if model.controls else [spare])
    before = {name: old[name] for name in sampled} | _acted(model, applied, next(guessed))

    # First what the readings have no say in. `open_` has the vectors that wait for them.
    values, open_ = dict[str, Rows](), dict[str, Rows]()
    for name in sorted(old, key=lambda name: name not in draws):
        table = (model.priors if stage == Stage.START else model.tables)[name]
        size = table.variable.size
        if stage == Stage.SETTLED:
            (values if name in draws else open_)[name] = old[name]
        elif name not in draws:
            open_[name] = _moved(table, old[name], before, numbers)
        elif stage == Stage.START or (size <= budget and table.size * size <= _GUIDED_CELLS):
            open_[name] = table.at(before, numbers)
        else:
            values[name] = table.draw(before, numbers, draws[name])

    # Each piece of a sensor counts with the last of its factors to be settled.
    order = {name: position for position, name in enumerate(open_)}
    pieces: dict[str | None, list[tuple[Rows, tuple[Variable, ...], dict[str, Rows]]]] = {}
    walked = []
    for sensor, column in zip(_sensors(model), columns, strict=True):
        controls = _acted(model, actions, next(guessed)) if sensor.reads("control") else {}
        if not has_small_pieces(sensor):
            walked.append((sensor, column, controls))
            continue
        for piece in sensor.tree.pieces:
            last = max(order.keys() & piece.factors, key=order.__getitem__, default=None)
            logs = circuit.join([column, 0.0])[piece.leaves]
            pieces.setdefault(last, []).append((logs, piece.scope, controls))

    def sensed(name: str | None) -> list[Rows]:
        return [_at(logs, axes, values | controls) for logs, axes, controls in pieces.get(name, ())]

    gains, vectors = [weight, *sensed(None)], {}
    for name, vector in open_.items():
        if logs := sensed(name):
            vector, gain = circuit.stack([vector.log(), *logs]).transpose().sum().softmax()
            gains.append(gain)
        if name in draws:
            values[name] = vector.sample(draws[name])
        else:
            vectors[name] = vector
    for sensor, column, controls in walked:
        gains.append(circuit.lookup(column, sensor.tree.walk(circuit, values | controls)))
    return circuit.compile([circuit.join(gains).sum(), *((values | vectors)[n] for n in old)])


def _moved(table: Table, own: Rows, values: Mapping[str, Rows], numbers: Rows) -> Rows:
    """The next vector of a factor whose present one is `own`, at its other parents' `values`."""
    others = [parent for parent in table.tree.reads if parent.name in values]
    known = {p.name: values[p.name].equals(np.arange(float(p.size))) for p in others}
    vector = predicted(table, known | {table.name: own}, numbers)
    return vector / vector.sum()
