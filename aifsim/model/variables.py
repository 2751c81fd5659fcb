"""Named, labelled variables."""

import functools
from collections.abc import Mapping
from numbers import Real
from typing import Any, Literal, TypeAlias

import attrs
import numpy as np

from aifsim.circuits.tape import Array
from aifsim.errors import DataError
from aifsim.wording import suggest

Label: TypeAlias = str | int
Role: TypeAlias = Literal["control", "factor", "modality", "variable", "clock"]


def plain(reading: object) -> object:
    """A NumPy scalar, or an array of one cell, as Python's own. A float32 cannot hold a limit."""
    is_cell = isinstance(reading, np.generic | np.ndarray) and reading.size == 1
    return reading.item() if is_cell else reading  # type: ignore[attr-defined]


@attrs.frozen(slots=False, cache_hash=True)
class Variable:
    """A variable, with its `name`, its `labels` in order, and its `role` in the model."""

    name: str
    labels: tuple[Label, ...]
    role: Role = "variable"

    @property
    def is_number(self) -> bool:
        """Whether it is a modality whose readings are numbers. It then has no labels."""
        return not self.labels

    @property
    def size(self) -> int:
        """The number of labels."""
        return len(self.labels)

    @property
    def columns(self) -> tuple[Label, ...]:
        """What a row of its table gives: each label's probability, or a number's mean and sd."""
        return self.labels or ("mean", "sd")

    @functools.cached_property
    def _by_text(self) -> dict[str, int]:
        return {str(label): index for index, label in enumerate(self.labels)}

    def find(self, label: object) -> int | None:
        """The index of `label`, or None. An integer label may be given as text, or as 1.0 for 1."""
        if isinstance(label, float) and label.is_integer():
            label = int(label)
        return self._by_text.get(str(label))

    def weights(self, given: Mapping[Any, Any]) -> Array:
        """A soft reading's weights, `given` by label, in the labels' order. The rest have 0."""
        weights = [0.0] * len(self.labels)
        for label, weight in given.items():
            if (index := self.find(label)) is None:
                raise DataError(self.unknown(label))
            weight = plain(weight)
            if not isinstance(weight, float | Real) or not 0 <= weight <= 1e300:  # type: ignore[operator]
                raise DataError(
                    f"the weight of {self.name} = {label!r} is {weight!r:.60}. Make it a finite "
                    "number, 0 or more."
                )
            weights[index] += float(weight)
        if not any(weights):
            raise DataError(
                f"no label of {self.name} has a weight over 0. Give one, or leave {self.name} out."
            )
        return np.array(weights)

    def ruled_out(self, index: float) -> str:
        """The message that refuses the label at `index` as impossible; for -1, the weights."""
        what = f"every label of {self.name} that has a weight"
        what = f"the reading {self.name} = {self.labels[int(index)]!r}" if index >= 0 else what
        return (
            f"the model rules out {what}, given what came before. Check the reading, or give it "
            "some probability in the model."
        )

    def unknown(self, label: object) -> str:
        """The message that refuses `label` as none of this variable's."""
        return f"{label!r} is not a label of {self.name}. {suggest(label, self.labels)}"
