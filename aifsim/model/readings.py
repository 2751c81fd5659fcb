"""The likelihood of a reading that is no plain label: weights over the labels, or a number.

    weights w, as a likelihood      L = Σₒ w(o) · A(o | parents)          Pearl's virtual evidence
    weights w, as "expected-log"    L = exp Σₒ w(o) ln A(o | parents)     with w normalised
    a number x                      L = N(x; mean, sd)

Each is worked out in a circuit, as the log of L at each leaf of a table. A missing one gives 0.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from aifsim.circuits.matrices import matmul
from aifsim.circuits.rows import Rows
from aifsim.circuits.tensors import Ring
from aifsim.model.sparse import is_sparse, times, written_out
from aifsim.model.variables import Variable

SoftRule: TypeAlias = Literal["likelihood", "expected-log"]
LARGEST, LEAST_SD = 1e100, 1e-50  # within these, no squared distance in sds overflows
_LEAST_CHANCE = 2.0**-52  # that "expected-log" takes the log of, as in pymdp


class SoftReading(NamedTuple):
    """A reading as weights over the labels, in a circuit."""

    shares: Rows  # the weights over their total, and 0 throughout if the reading is missing
    total: Rows
    rule: SoftRule

    @classmethod
    def of(cls, index: Rows, weights: Rows, rule: SoftRule) -> "SoftReading":
        """From `weights` or, where those are all 0, from a label's `index`."""
        label = index[..., None].equals(np.arange(float(weights.shape[-1])))
        weights = weights.sum()[..., None].choose(weights, label)
        return cls(weights / weights.sum()[..., None], weights.sum(), rule)

    def _mixed(self, cells: Any) -> Rows:
        """Σₒ share(o) · cell, for each of the (leaf, label) `cells`."""
        if is_sparse(cells):
            return times(cells, self.shares)
        return self.shares.circuit.dot(self.shares[..., None, :], cells, Ring.GUARDED)

    def log_likelihood(self, cells: Any) -> Rows:
        """At each leaf, whose probabilities are the (leaf, label) `cells`."""
        logs = self._mixed(cells).log()
        if self.rule == "likelihood":
            return self.total.choose(logs + self.total.log(), 0.0)
        if isinstance(cells := written_out(cells) if is_sparse(cells) else cells, Rows):
            floored: Any = cells.maximum(_LEAST_CHANCE).log()
        else:
            floored = np.log(np.maximum(cells, _LEAST_CHANCE))
        expected = matmul(floored, self.shares[:, None])[:, 0]
        return (self.shares > 0.0).sum().equals(1.0).choose(logs, expected)  # a label, if one-hot

    def posterior(self, cells: Any) -> Rows:
        """(case, label): the probability of each label, given the weights and each case."""
        shares = self.shares[..., None, :]
        if self.rule == "expected-log":
            return shares
        joint: Rows = shares * cells
        return joint / self._mixed(cells)[..., None]


Reading: TypeAlias = Rows | SoftReading  # a label's index, a number, or weights


def as_weights(reading: Any) -> Mapping[Any, Any] | None:
    """A `reading` that is weights by label, as a mapping. It may be a Series or a DataArray."""
    if isinstance(reading, str | int):
        return None
    if isinstance(reading, dict | Mapping):
        return reading
    if getattr(reading, "ndim", 0) != 1:
        return None
    series = reading.to_series() if hasattr(reading, "to_series") else reading
    return series.to_dict() if hasattr(series, "to_dict") else None


def is_read(modality: Variable, reading: Reading) -> Rows:
    """In a circuit: 1 unless the `reading` of `modality` is missing."""
    if isinstance(reading, SoftReading):
        return reading.total > 0.0
    return reading.equals(reading) if modality.is_number else reading > -1.0


def log_density(reading: Rows, leaves: Any) -> Rows:
    """ln N(`reading`; mean, sd) for each of the (leaf, 2) `leaves`."""
    means, sds, present = leaves[:, 0], leaves[:, 1], reading.equals(reading)
    peaks = -(sds.log() if isinstance(sds, Rows) else np.log(sds)) - 0.5 * math.log(2 * math.pi)
    gaps = _combined([present.choose(reading, 0.0), present], [np.ones(len(means)), -means])
    return _combined([gaps * gaps, present], [-0.5 / (sds * sds), peaks])


def _combined(values: Sequence[Rows], factors: Sequence[Any]) -> Rows:
    """Σ value · factor at each leaf. As one sum, it takes one instruction."""
    circuit = values[0].circuit
    stack = circuit.stack if any(isinstance(f, Rows) for f in factors) else np.stack
    terms = circuit.stack([value.broadcast(factors[0].shape) for value in values])
    return circuit.dot(terms.transpose(), stack(factors).transpose())
