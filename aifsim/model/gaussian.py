"""A linear-Gaussian model, and the steps of the Kalman filter as circuits.

x' = A x + B u + w,  w ~ N(0, process_cov);    y = C x + v,  v ~ N(0, observation_cov)
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import attrs
import numpy as np

from aifsim.compute.matrices import Whitening, matmul, symmetric
from aifsim.compute.replay import Array
from aifsim.compute.rows import Rows
from aifsim.errors import DataError
from aifsim.model.describing import Displayed
from aifsim.model.dynamic import Timing
from aifsim.wording import suggest

if TYPE_CHECKING:
    import xarray

_LARGEST = 1e140  # its square must still be a float
IMPOSSIBLE = (
    "the readings contradict a part of the model that has no noise, or the numbers have grown "
    "past 1e140. Add noise, or check that the controls can steady the system."
)


class Gaussian(NamedTuple):
    """A belief. Its covariance has one lane for as long as it is the same in every run."""

    mean: Array  # (state, lane)
    cov: Array  # (state·state, lane)


class Control(NamedTuple):
    """A planner's decision: a Gaussian over the control. The last two may have one lane."""

    mean: Array  # (control, lane)
    gain: Array  # (control·state, lane)
    root: Array | None = None  # (control·control, lane): root · root' is the covariance


class Conditioning(NamedTuple):
    """What a linear reading does to a Gaussian. None of it depends on the reading's value."""

    gain: Rows
    shrink: Rows  # I − gain·C
    cov: Rows
    whitening: Whitening  # of the reading's covariance

    @classmethod
    def of(cls, cov: Rows, sensor: Rows | Array, noise: Rows | Array) -> Conditioning:
        seen = matmul(sensor, cov)
        whitening = Whitening.of(symmetric(matmul(seen, sensor.transpose()) + noise))
        gain = whitening.solve(seen).transpose()
        shrink = np.eye(len(cov)) - matmul(gain, sensor)
        # Joseph's form is a sum of two covariances, so rounding cannot make it indefinite.
        joseph = matmul(shrink, cov, shrink.transpose()) + matmul(gain, noise, gain.transpose())
        return cls(gain, shrink, symmetric(joseph), whitening)


@attrs.frozen(eq=False, repr=False)
class LinearModel(Displayed):
    kind: ClassVar[str] = "gaussian"

    states: tuple[str, ...]
    controls: tuple[str, ...]
    readings: tuple[str, ...]
    A: Array
    B: Array
    C: Array
    process_cov: Array
    observation_cov: Array
    initial_mean: Array
    initial_cov: Array
    Q: Array
    R: Array
    target: Array
    timing: Timing

    @property
    def factors(self) -> tuple[str, ...]:
        return self.states

    @property
    def modalities(self) -> tuple[str, ...]:
        return self.readings

    @property
    def matrices(self) -> dict[str, xarray.DataArray]:
        """Every matrix and vector, with labels."""
        import xarray

        x, u, y = "state", "control", "reading"
        labels = {x: self.states, u: self.controls, y: self.readings}
        axes = {
            "A": (x, x),
            "B": (x, u),
            "C": (y, x),
            "process_cov": (x, x),
            "observation_cov": (y, y),
        }
        axes |= {"initial_cov": (x, x), "Q": (x, x), "R": (u, u)}
        labelled = {}
        for name, kinds in (axes | {"initial_mean": (x,), "target": (x,)}).items():
            dims = [kind + "_other" * (kind in kinds[:k]) for k, kind in enumerate(kinds)]
            coords = {dim: list(labels[kind]) for dim, kind in zip(dims, kinds, strict=True)}
            labelled[name] = xarray.DataArray(getattr(self, name), coords, dims, name)
        return labelled

    def interface_difference(self, other: LinearModel) -> str | None:
        same = all(
            getattr(self, name) == getattr(other, name)
            for name in ("states", "controls", "readings")
        )
        return None if same else "it changes the states, controls or readings."

    def encode(self, numbers: Mapping[str, Any], role: str) -> Array:
        """Numbers by name as a column. A missing reading is NaN."""
        names = self.readings if role == "modality" else self.controls
        column = np.full((len(names), 1), math.nan if role == "modality" else 0.0)
        if not isinstance(numbers, Mapping):
            raise DataError(f"give numbers by name, as in {dict.fromkeys(names[:1], 0.5)}.")
        for name, number in numbers.items():
            if name not in names:
                raise DataError(
                    f"there is no {'reading' if role == 'modality' else role} {name!r}. "
                    f"{suggest(name, names)}"
                )
            missing = role == "modality" and (number is None or number != number)
            if not missing and not (
                isinstance(number, int | float | np.number) and math.isfinite(number)
            ):
                raise DataError(f"{name} must be a finite number, not {number!r}.")
            column[names.index(name)] = math.nan if missing else number
        return column

    def decode(self, actions: Array) -> dict[str, float]:
        return dict(zip(self.controls, actions[:, 0].tolist(), strict=True))

    def check_first_readings(self, readings: Array) -> None:
        """Any reading may come first."""

    def __repr__(self) -> str:
        return (
            f"<LinearModel: {len(self.states)} states, {len(self.controls)} controls, "
            f"{len(self.readings)} readings>"
        )

    # The filter's steps. Covariances are apart from means so that many runs can share them.

    def predicted_mean(self, mean: Rows, control: Rows) -> Rows:
        return matmul(np.hstack([self.A, self.B]), mean.circuit.join([mean, control]))

    def predicted_cov(self, cov: Rows) -> Rows:
        return symmetric(matmul(self.A, cov, self.A.T) + self.process_cov)

    def conditioning(self, cov: Rows, readings: Rows) -> Conditioning:
        """A missing reading, NaN, becomes one of nothing with no noise, which tells nothing."""
        seen = readings.equals(readings)
        return Conditioning.of(
            cov, seen[:, None] * self.C, seen[:, None] * seen * self.observation_cov
        )

    def updated_mean(
        self, mean: Rows, readings: Rows, gain: Rows, whitening: Whitening
    ) -> tuple[Rows, Rows, Rows]:
        """The new mean, the surprise, and whether the readings are impossible or out of range."""
        circuit, seen = mean.circuit, readings.equals(readings)
        error = seen.choose(readings - matmul(self.C, mean), 0.0)
        mean = mean + matmul(gain, error)
        white, variances = matmul(whitening.rotation, error), whitening.variances
        surprise = (
            circuit.dot(white / variances, white) + whitening.log_determinant(2 * math.pi)
        ) * 0.5
        size = circuit.join([1.0, seen.choose(readings, 0.0).gap(0.0), mean.gap(0.0)]).sum()
        # Only an error in a direction with no variance, to within rounding, can be impossible.
        spread = (variances.sum().log() * 0.5).exp()
        stray = variances.choose(0.0, white.gap(0.0)).sum()
        return (
            mean,
            surprise,
            1.0
            - (stray < (size + spread * 100.0) * 1e-7)
            * (size + (surprise.gap(0.0) + variances.sum()) * 1e-150 < _LARGEST),
        )
