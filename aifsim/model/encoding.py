"""How a discrete model's readings and actions lie in the rows of an array."""

import functools
import itertools
from collections.abc import Iterable, Mapping
from numbers import Real

import numpy as np

from aifsim.circuits.circuit import Circuit
from aifsim.circuits.rows import Rows
from aifsim.circuits.tape import Array
from aifsim.errors import DataError
from aifsim.model.readings import LARGEST, Reading, SoftReading, SoftRule, as_weights
from aifsim.model.variables import Label, Variable, plain
from aifsim.wording import suggest


class UnweightedError(DataError):
    """A reading is weights, and its modality is not among the model's `weighted`."""

    def __init__(self, message: str, modality: str) -> None:
        super().__init__(message)
        self.modality = modality


def _number(name: str, reading: object) -> float:
    reading = plain(reading)
    if not isinstance(reading, float | Real) or not abs(reading) <= LARGEST:  # type: ignore[operator]
        mend = " For a missing reading, give None." * (
            isinstance(reading, Real) and reading != reading
        )
        raise DataError(f"{name} takes a finite number, not {reading!r:.60}.{mend}")
    return float(reading)


def _index(variable: Variable, given: object, takes_weights: bool) -> int:
    """The index of a label that a program has `given`. A flag is 0 or 1, or false or true."""
    index = variable.find(given)
    if index is None:
        given = plain(given)
        flag = (int(given), str(given).lower()) if isinstance(given, bool) else ()
        index = next((k for k in map(variable.find, (given, *flag)) if k is not None), None)
    if index is None:
        message = variable.unknown(given)
        if takes_weights and isinstance(given, float | list | tuple | np.ndarray):
            example = dict(zip(variable.labels, (0.7, 0.3), strict=False))
            message += f" Give a classifier's scores by label, as in {example}."
        raise DataError(message)
    return index


def spans(variables: Iterable[Variable]) -> dict[str, slice]:
    """By name, the slice of each of `variables` when vectors over their labels are stacked."""
    variables = list(variables)
    ends = itertools.accumulate(variable.size for variable in variables)
    return {v.name: slice(end - v.size, end) for v, end in zip(variables, ends, strict=True)}


class Encoding:
    """The part of a model that turns labels, weights and numbers into arrays, and back.

    Each control or modality has a row. The weights of the `weighted` modalities follow those.
    """

    controls: tuple[Variable, ...]
    factors: tuple[Variable, ...]
    modalities: tuple[Variable, ...]
    soft: Mapping[str, SoftRule]
    weighted: tuple[str, ...]

    @functools.cached_property
    def variables(self) -> dict[str, Variable]:
        """Every control, factor and modality, by name."""
        return {v.name: v for v in (*self.controls, *self.factors, *self.modalities)}

    @functools.cached_property
    def is_number(self) -> Array:
        """Which modalities are numbers."""
        return np.array([modality.is_number for modality in self.modalities], bool)

    @functools.cached_property
    def is_graded(self) -> bool:
        """Whether a reading may be a number or weights. All readings are then float64."""
        return bool(self.weighted or self.is_number.any())

    @functools.cached_property
    def weight_spans(self) -> dict[str, slice]:
        """The rows of each `weighted` modality's weights, which follow the modalities' own."""
        first, own = len(self.modalities), spans(self.variables[name] for name in self.weighted)
        return {name: slice(first + rows.start, first + rows.stop) for name, rows in own.items()}

    @functools.cached_property
    def no_readings(self) -> Array:
        """(row, 1): all missing, which is -1 for a label, NaN for a number and 0 for a weight."""
        weights = np.zeros(sum(self.variables[name].size for name in self.weighted))
        column = np.append(np.where(self.is_number, np.nan, -1), weights)[:, None]
        return column if self.is_graded else column.astype(np.int32)

    def is_read(self, readings: Array) -> Array:
        """(…, modality): which of the (…, row) `readings` are not missing."""
        own = readings[..., : len(self.modalities)]
        read = np.where(self.is_number, ~np.isnan(own), own >= 0)
        for name, rows in self.weight_spans.items():
            read[..., self._rows["modality"][name]] |= readings[..., rows].any(axis=-1)
        return read

    def up_to(self, readings: Array, count: int) -> Array:
        """The (…, row) `readings` of the first `count` modalities, with the others missing."""
        own = [self._rows["modality"][n] for n in self.weighted for _ in self.variables[n].labels]
        owners = np.append(np.arange(len(self.modalities)), own)
        return np.where(owners < count, readings, self.no_readings[:, 0])

    @functools.cached_property
    def _rows(self) -> dict[str, dict[str, int]]:
        groups = {"modality": self.modalities, "control": self.controls}
        return {role: {v.name: row for row, v in enumerate(vs)} for role, vs in groups.items()}

    def encode(self, labels: Mapping[str, object], role: str) -> Array:
        """`labels` by name as a (row, 1) array of indices. One that is left out is -1.

        `role` is "modality" or "control", and says which variables they are of. A number stays as
        it is, and is NaN if it is left out. A `weighted` modality may have weights by label. Its
        own row then has a label only if no other has any weight.
        """
        rows, is_reading = self._rows[role], role == "modality"
        column = self.no_readings.copy() if is_reading else np.full((len(rows), 1), -1, np.int32)
        if not isinstance(labels, dict | Mapping):
            example = {name: (*self.variables[name].labels, 0.5)[0] for name in [*rows][:1]}
            raise DataError(f"give labels by name, as in {example}.")
        for name, label in labels.items():
            if name not in rows:
                raise DataError(f"there is no {role} {name!r}. {suggest(name, rows)}")
            if label is None and is_reading:
                continue
            if not (variable := self.variables[name]).labels:
                column[rows[name], 0] = _number(name, label)
            elif is_reading and (weights := as_weights(label)) is not None:
                cells = variable.weights(weights)
                if name not in self.weighted:
                    raise UnweightedError(f"{name} cannot take weights here. Give one label.", name)
                column[self.weight_spans[name], 0] = cells
                if np.count_nonzero(cells) == 1:
                    column[rows[name], 0] = cells.argmax()
            else:
                column[rows[name], 0] = _index(variable, label, takes_weights=is_reading)
        return column

    def decode(self, actions: Array) -> dict[str, Label]:
        """The (control, 1) indices `actions` as labels by name."""
        return {
            c.name: c.labels[index]
            for c, (index,) in zip(self.controls, actions.tolist(), strict=True)
        }

    def indices(self, circuit: Circuit, variables: tuple[Variable, ...]) -> dict[str, Rows]:
        """Adds an input to `circuit`, and returns the index of each of `variables` by name."""
        rows = circuit.input(len(variables))
        return {variable.name: row for variable, row in zip(variables, rows, strict=True)}

    def readings(self, circuit: Circuit, *ticks: int) -> dict[str, Reading]:
        """Adds an input of readings to `circuit`, and returns each one, for `Table.column`.

        With a number of `ticks`, the input has so many, one after another, along a first axis.
        """
        rows = circuit.input(*ticks, len(self.no_readings)).transpose()
        found: dict[str, Reading] = {m.name: rows[k] for k, m in enumerate(self.modalities)}
        for name, span in self.weight_spans.items():
            index, rule = rows[self._rows["modality"][name]], self.soft.get(name, "likelihood")
            found[name] = SoftReading.of(index, rows[span].transpose(), rule)
        return found
