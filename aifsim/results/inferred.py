"""What `aifsim.infer` returns."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import pandas
import xarray

from aifsim.circuits.tape import Array
from aifsim.display import Block, displayed, frame_grid
from aifsim.model.gaussian import LinearModel
from aifsim.model.kinds import AnyModel
from aifsim.spec.loading import Spec


@displayed
@attrs.define(eq=False, repr=False, slots=False)
class Inferred(Mapping[str, xarray.DataArray]):
    """What `aifsim.infer` returns: a mapping from each factor to its (tick, label) probabilities.

    A tick is a row of the data, or each of a row's `ticks`. A Gaussian model has `mean` and `cov`
    in place of factors. The task `viterbi` gives a label a tick and `log_probability`, `stationary`
    adds `classes`, and `learn` gives the learned `spec` and its `history`.
    """

    model: AnyModel
    task: str
    arrays: dict[str, Array]  # without labels
    _log_evidence: Callable[[], dict[str, float]] | None = None
    sequence: Array | None = None  # each tick's, if the data is split
    log_probability: float | None = None  # of the path together with the readings
    classes: Sequence[dict[str, Array]] = ()  # a chain's stationary distributions
    spec: Spec | None = None  # with the learned tables
    history: Sequence[float] = ()  # the log likelihood after each step of learning
    by: tuple[str, ...] = ()  # the columns that split the data
    ticks_per_row: int = 1  # more under [data] ticks
    missed: int = 0  # responses that were due and not recorded

    @functools.cached_property
    def log_evidences(self) -> dict[str, float]:
        """ln P(readings | actions) of each sequence, by name; empty if inference is not exact."""
        return self._log_evidence() if self._log_evidence else {}

    @property
    def log_evidence(self) -> float | None:
        """The sum of `log_evidences`, or None if there are none."""
        return sum(self.log_evidences.values()) if self.log_evidences else None

    @property
    def unique(self) -> bool:
        """Whether the stationary distribution is the same from every start."""
        return len(self.classes) == 1

    @property
    def marginals(self) -> dict[str, xarray.DataArray]:
        """The labelled arrays as a plain dict. `path` is the same, for the task `viterbi`."""
        return dict(self)

    path = marginals

    def __getitem__(self, name: str) -> xarray.DataArray:
        cells = self.arrays[name]
        axes: dict[str, Sequence[str | int]]
        if isinstance(self.model, LinearModel):
            axes = dict.fromkeys(("state", "state_other")[: cells.ndim - 1], self.model.states)
        elif self.task == "viterbi":
            labels = self.model.variables[name].labels
            cells = cells if labels == tuple(range(len(labels))) else np.array(labels)[cells]
            axes = {}
        else:
            axes = {name: self.model.variables[name].labels}
        coords: dict[str, Any] = {dim: list(labels) for dim, labels in axes.items()}
        if self.sequence is not None:
            coords["sequence"] = ("tick", self.sequence)
        return xarray.DataArray(
            cells, coords, ["tick"] * (cells.ndim > len(axes)) + list(axes), name
        )

    def __iter__(self) -> Iterator[str]:
        return iter(self.arrays)

    def __len__(self) -> int:
        return len(self.arrays)

    def _blocks(self) -> list[Block]:
        if self.task == "learn":
            frame = pandas.DataFrame({"log likelihood": self.history}).rename_axis("step")
        else:
            frame = self.to_frame().rename_axis(None if self.task == "stationary" else "row")
        return [repr(self), frame_grid(frame)]

    def __repr__(self) -> str:
        return f"<Inferred by {self.task}: {', '.join(self)}>"

    def to_frame(self) -> pandas.DataFrame:
        """A DataFrame with a row for each tick, and a column for each probability or estimate."""
        columns: dict[str, Any] = {} if self.sequence is None else {"sequence": self.sequence}
        if self.ticks_per_row > 1 and self.arrays:
            ticks = np.arange(len(next(iter(self.arrays.values()))))
            columns["row"], columns["tick"] = np.divmod(ticks, self.ticks_per_row)
        if isinstance(self.model, LinearModel):
            for k, name in enumerate(self.model.states):
                columns |= {
                    name: self.arrays["mean"][:, k],
                    f"sd({name})": np.sqrt(np.abs(self.arrays["cov"][:, k, k])),
                }
            return pandas.DataFrame(columns)
        for name, cells in self.arrays.items():
            labels = self.model.variables[name].labels
            if self.task == "viterbi":
                columns[name] = pandas.Categorical.from_codes(cells, pandas.Index(labels))
            else:
                columns |= {
                    f"p({name}={label})": c
                    for label, c in zip(labels, np.atleast_2d(cells).T, strict=True)
                }
        return pandas.DataFrame(columns)
