"""`aifsim.fit`, `aifsim.recover` and `aifsim.compare`"""

import warnings
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np
import pandas

from aifsim.cluster import Parcel, on_cluster
from aifsim.commands.run import silent
from aifsim.compute.replay import Stream
from aifsim.errors import DataError, Notice
from aifsim.fitting.estimation import SubjectFit, fit_subjects
from aifsim.fitting.likelihood import only, read_choices
from aifsim.fitting.parameters import Free, changes_for, lanes_of, read_free
from aifsim.interfaces import Progress
from aifsim.running.simulation import Simulation
from aifsim.sequences.recording import Data, Recording
from aifsim.spec.loading import Spec, SpecLike, load
from aifsim.spec.overlays import overlay
from aifsim.spec.scenario import read_scenario

_LOCAL_SUBJECTS, _CLUSTER_SUBJECTS = 128, 16  # fitted together


@attrs.frozen(eq=False, repr=False)
class Fit:
    source: str
    free: list[Free]
    subjects: dict[str, SubjectFit]  # one, "all", if the data is not split
    recording: Recording
    truth: pandas.DataFrame | None = None  # the parameters that simulated subjects had

    def to_frame(self) -> pandas.DataFrame:
        """A row a subject."""
        rows = {}
        for name, fit in self.subjects.items():
            row: dict[str, Any] = {}
            for key, estimate in fit.estimates.items():
                row |= {key: estimate.value, f"se({key})": estimate.se}
            scores = {
                key: getattr(fit, key)
                for key in ("log_likelihood", "bic", "log_evidence", "choices")
            }
            rows[name] = row | scores | {"warnings": "; ".join(fit.warnings)}
        return pandas.DataFrame.from_dict(rows, orient="index").rename_axis("subject")

    def choices(self) -> pandas.DataFrame:
        """The probability of each choice that was made, at the estimates."""
        frames = []
        for (name, fit), span in zip(
            self.subjects.items(), self.recording.sequences.values(), strict=True
        ):
            ticks = np.flatnonzero((self.recording.actions[span] >= 0).all(axis=1))
            frames.append(
                pandas.DataFrame(
                    {
                        "subject": name,
                        "choice": np.arange(len(ticks)),
                        "tick": ticks,
                        "probability": fit.probabilities[ticks],
                    }
                )
            )
        return pandas.concat(frames, ignore_index=True)

    def recovery(self) -> dict[str, dict[str, float | None]]:
        """For simulated subjects, how well each parameter came back.

        `coverage` is the share of 95% intervals that hold the truth, among the fits that have one.
        """
        if self.truth is None:
            raise DataError("only simulated subjects have true parameters. Use `aifsim.recover`.")
        frame, summary = self.to_frame(), {}
        for name in self.truth:
            true, found, se = (
                np.asarray(column, float)
                for column in (self.truth[name], frame[name], frame[f"se({name})"])
            )
            errors, sure = found - true, np.isfinite(se)
            summary[str(name)] = {
                "correlation": float(np.corrcoef(true, found)[0, 1]) if np.ptp(found) > 0 else None,
                "bias": float(errors.mean()),
                "rmse": float(np.sqrt((errors**2).mean())),
                "coverage": float((np.abs(errors[sure]) <= 1.96 * se[sure]).mean())
                if sure.any()
                else None,
            }
        return summary

    def __repr__(self) -> str:
        return repr(self.to_frame())


def _fit_part(spec: Spec, scenario: str | None, *arguments: Any) -> dict[str, SubjectFit]:
    return fit_subjects(spec.scenario(scenario), *arguments)


def _fit_all(
    spec: Spec,
    scenario: str | None,
    recording: Recording,
    free: list[Free],
    starts: int,
    jobs: int | None,
    cluster: str | None,
    progress: Progress,
) -> dict[str, SubjectFit]:
    if starts < 1:
        raise DataError(f"starts must be 1 or more, not {starts}.")
    for name, span in recording.sequences.items():
        if not (recording.actions[span] >= 0).all(axis=1).any():
            raise DataError(
                f"{recording.place(span.start)}: {name or 'the data'} has no choices to fit. "
                "Remove those rows."
            )
    # Subjects of like length go together, since a batch is as slow as its longest.
    names = sorted(
        recording.sequences,
        key=lambda name: recording.sequences[name].stop - recording.sequences[name].start,
    )
    size = _CLUSTER_SUBJECTS if cluster else _LOCAL_SUBJECTS
    parts = {
        k: (scenario, only(recording, names[k : k + size]), free, starts)
        for k in range(0, len(names), size)
    }
    if cluster:
        parcel = Parcel.of(spec)
        arriving = on_cluster(
            cluster, _fit_part, {k: (parcel, *part, 1) for k, part in parts.items()}
        )
    else:
        arriving = ((k, _fit_part(spec, *part, jobs)) for k, part in parts.items())
    fits: dict[str, SubjectFit] = {}
    progress("fitting", 0.0)
    for _, part in arriving:
        fits |= part
        progress("fitting", len(fits) / len(names))
    return {name or "all": fits[name] for name in recording.sequences}


def fit(
    spec: SpecLike,
    data: Data,
    free: Mapping[str, Any] | None = None,
    *,
    by: str | None = None,
    order: str | None = None,
    priors: Mapping[str, Any] | None = None,
    scenario: str | None = None,
    starts: int = 4,
    jobs: int | None = None,
    cluster: str | None = None,
    progress: Progress = silent,
) -> Fit:
    """Maximises the likelihood of each subject's choices, times any priors.

    `free` maps a parameter, or a dotted key, to (low, high). `priors` map one to a tuple such as
    ("normal", 0, 1). With nothing free it scores the spec as it stands.
    """
    spec = load(spec)
    chosen = spec.scenario(scenario)
    recording = read_choices(chosen, data, by, order)
    parameters = read_free(chosen, free or {}, priors or {})
    if chosen.roles["agent"].choice != "sample":
        message = (
            "this agent always takes its best action, so it is fitted as if it had choice = "
            '"sample".'
        )
        warnings.warn(message, Notice, stacklevel=2)
    fits = _fit_all(spec, scenario, recording, parameters, starts, jobs, cluster, progress)
    return Fit(spec.source, parameters, fits, recording)


def recover(
    spec: SpecLike,
    subjects: int,
    free: Mapping[str, Any],
    *,
    priors: Mapping[str, Any] | None = None,
    scenario: str | None = None,
    starts: int = 4,
    jobs: int | None = None,
    cluster: str | None = None,
    progress: Progress = silent,
) -> Fit:
    """Fits simulated subjects, whose parameters are drawn from the priors."""
    spec = load(spec)
    chosen = spec.scenario(scenario)
    parameters = read_free(chosen, free, priors or {})
    if (
        subjects < 2
        or not parameters
        or chosen.model.kind != "dynamic"
        or not chosen.model.controls
    ):
        raise DataError(
            "recovery needs 2 or more subjects, a free parameter, and a dynamic model with "
            "controls."
        )
    Simulation(chosen).check_memory(subjects)
    runs = np.arange(subjects)
    levels = Stream(chosen.settings.seed, "recovery", runs).uniform(len(parameters))
    values = lanes_of(
        parameters,
        np.column_stack([p.quantile(row) for p, row in zip(parameters, levels, strict=True)]),
    )
    document = {
        key: v
        for key, v in overlay(chosen.document, changes_for(parameters)).items()
        if key not in ("reference", "metrics")
    }
    simulated = read_scenario(chosen.name, document, chosen.entry.source, spec.registry, values)
    gathered = Simulation(simulated).run(runs, ["observations", "actions"], jobs)
    histories, model = gathered.histories, chosen.model
    trials = (
        histories["trial"][0].T
        if "trial" in histories
        else np.zeros((subjects, gathered.ticks), int)
    )
    columns = {"subject": runs.repeat(trials.shape[1]), "trial": trials.ravel()}
    for key, variables in (("observations", model.modalities), ("actions", model.controls)):
        for variable, rows in zip(variables, histories.get(key, ()), strict=True):
            columns[variable.name] = pandas.Categorical.from_codes(
                rows.T.ravel(), pandas.Index(variable.labels)
            )
    frame = pandas.DataFrame(columns)
    recording = read_choices(chosen, frame[frame["trial"] >= 0], "subject", "observe-act")
    fits = _fit_all(spec, scenario, recording, parameters, starts, jobs, cluster, progress)
    truth = pandas.DataFrame({p.name: values[p.variable] for p in parameters}, list(fits))
    return Fit(spec.source, parameters, fits, recording, truth)


def compare(fits: Mapping[str, Fit]) -> pandas.DataFrame:
    """Fits of the same data by several specs, summed over subjects, the best evidence first."""
    frames = {name: fit.to_frame() for name, fit in fits.items()}
    first = next(iter(frames.values()))
    if any(not frame["choices"].equals(first["choices"]) for frame in frames.values()):
        raise DataError(
            "these fits are not of the same subjects and choices, so they cannot be compared."
        )
    table = pandas.DataFrame(
        {name: f[["log_likelihood", "bic", "log_evidence"]].sum() for name, f in frames.items()}
    ).T
    table.insert(0, "free", [len(fit.free) for fit in fits.values()])
    table["log_bayes_factor"] = table["log_evidence"] - table["log_evidence"].max()
    winners = pandas.DataFrame(
        {name: frame["log_evidence"] for name, frame in frames.items()}
    ).idxmax(axis=1)
    table["subjects_best"] = [int((winners == name).sum()) for name in frames]
    return table.rename_axis("spec").sort_values("log_evidence", ascending=False)
