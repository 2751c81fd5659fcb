"""How an iterative inference plugin fared, from the notes that it makes."""

import abc

import numpy as np

import aifsim
from aifsim.toolkit import Array, Trace


class _FromNote(aifsim.Metric):
    automatic = True
    note: str

    @abc.abstractmethod
    def by_tick(self, rows: Array) -> Array: ...

    def measure(self, trace: Trace) -> Array | dict[str, Array]:
        key = f"diagnostics/{self.note}"
        return trace.mean(self.by_tick(trace[key])) if key in trace and "beliefs" in trace else {}


class Iterations(_FromNote):
    """The mean number of sweeps that one update of the beliefs takes."""

    note = "sweeps"

    def by_tick(self, rows: Array) -> Array:
        return np.asarray(rows[0])


class Unconverged(_FromNote):
    """The share of ticks at which the beliefs had not settled."""

    note = "converged"

    def by_tick(self, rows: Array) -> Array:
        return np.asarray(rows[0] == 0)


class FreeEnergyRises(_FromNote):
    """The share of ticks at which a sweep made the beliefs fit worse.

    That is, it raised the variational free energy by over 1e-10.
    """

    note = "free_energy"

    def by_tick(self, rows: Array) -> Array:
        rose = np.zeros(rows.shape[1:], bool)
        for sweep in range(1, len(rows)):
            rose |= rows[sweep] - rows[sweep - 1] > 1e-10
        return rose
