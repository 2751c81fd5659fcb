"""Predictive checks: do the fitted agents, left to play the task, choose as the subjects did?"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from aifsim import limits
from aifsim.circuits.tape import Array
from aifsim.data.recording import Recording, is_missing
from aifsim.errors import DataError, LimitError
from aifsim.fitting.estimation import choices_made
from aifsim.fitting.parameters import Free
from aifsim.fitting.people import People, check_task
from aifsim.model.dynamic import Model
from aifsim.roles.interfaces import Progress
from aifsim.spec.scenario import Scenario

if TYPE_CHECKING:
    import xarray

_STEPS, _SITUATIONS = 4, 12  # past these, a trial's choices are pooled over ticks, and over cues
_CELLS = 2**22  # of simulated choices held at once
_FIRST = 2**32  # simulation, so that none repeats the luck of data simulated with the same seed


def check_simulations(scenario: Scenario, simulations: int) -> None:
    if simulations < 2:
        raise DataError(f"a predictive check needs 2 or more simulations, not {simulations}.")
    check_task(scenario)


def _positions(data: Recording) -> Array:
    """(3, tick): each tick's sequence, its trial in the sequence and its place in the trial."""
    ticks, firsts = np.arange(len(data)), [span.start for span in data.sequences.values()]
    sequences, trials = (np.searchsorted(a, ticks, "right") - 1 for a in (firsts, data.starts))
    return np.array([sequences, trials - trials[firsts][sequences], ticks - data.starts[trials]])


class _Curves:
    """Counts choices by situation, control's value and trial, in the layout of `data`.

    A situation is a tick of the trial, with the cues that were read at it. If `data` has no trials,
    each tick counts as one, and there is one situation.
    """

    def __init__(self, model: Model, data: Recording) -> None:
        self.model = model
        _, trials, clocks = _positions(data)
        acted = choices_made(data)
        self.has_trials = bool(trials.any())
        self.length = int((trials if self.has_trials else clocks)[acted].max()) + 1
        self.pools = not self.has_trials or clocks[acted].max() >= _STEPS
        # The task gives labels, which cannot be matched with weights on several.
        is_soft = np.asarray((data.is_read(model) & is_missing(data.readings)).any(axis=0))
        self.cues = [
            k
            for k, modality in enumerate(model.modalities)
            if modality.labels and not (self.pools or model.needs_action[k] or is_soft[k])
        ]
        # The task may give a reading at a tick where the data never has one. It is no cue there.
        self.is_recorded = np.zeros((_STEPS + 1, len(model.modalities)), bool)
        np.logical_or.at(self.is_recorded, clocks.clip(max=_STEPS), ~is_missing(data.readings))
        if len(np.unique(self._situations(data)[acted], axis=0)) > _SITUATIONS:
            self.cues = []
        self.situations = np.unique(self._situations(data)[acted], axis=0)
        self.labels = [(c.name, str(label)) for c in model.controls for label in c.labels]
        self.timing = {} if model.timing.episodic else {"ticks": int(clocks.max()) + 1}
        if self.has_trials:
            self.timing["trials"] = int(trials.max()) + 1

    def _situations(self, data: Recording) -> Array:
        """(tick, 1 + cue)"""
        clocks = _positions(data)[2]
        cues = np.nan_to_num(data.readings[:, self.cues], nan=-1).astype(int)
        cues[~self.is_recorded[:, self.cues][clocks.clip(max=_STEPS)]] = -1
        return np.column_stack([clocks * (not self.pools), cues])

    def count(self, data: Recording) -> tuple[Array, Array]:
        """(sequence, curve, trial): the choices of the curve's value, and all of its control's."""
        sequences, trials, clocks = _positions(data)
        matches = (self._situations(data)[:, None] == self.situations).all(axis=2)
        situations, along = matches.argmax(axis=1), trials if self.has_trials else clocks
        wanted = matches.any(axis=1) & (along < self.length) & (self.has_trials | (trials == 0))
        chosen, made = [], []
        for control, actions in zip(self.model.controls, data.actions.T, strict=True):
            shape = len(data.sequences), len(self.situations), control.size, self.length
            kept = wanted & (actions >= 0)
            cells = [index[kept] for index in (sequences, situations, actions, along)]
            counts = np.bincount(np.ravel_multi_index(cells, shape), minlength=np.prod(shape))
            chosen.append(counts.reshape(shape))
            made.append(np.broadcast_to(chosen[-1].sum(axis=2, keepdims=True), shape))
        flat = len(data.sequences), -1, self.length
        return np.concatenate(chosen, 2).reshape(flat), np.concatenate(made, 2).reshape(flat)

    def responded(self, made: Array) -> Array:
        """Like `made`: whether there was a choice at the curve's tick, whatever the cues were."""
        steps = self.situations[:, 0]
        by_situation = made.reshape(len(made), len(steps), -1)
        return np.asarray((steps[:, None] == steps) @ by_situation > 0).reshape(made.shape)

    def _name(self, situation: Array) -> str:
        """By what sets it apart from the others."""
        same_tick = self.situations[self.situations[:, 0] == situation[0], 1:]
        words = [f"tick {situation[0]}"] * (len(same_tick) < len(self.situations))
        for k, reading, others in zip(self.cues, situation[1:], same_tick.T, strict=True):
            if np.ptp(others):
                modality = self.model.modalities[k]
                words.append(f"{modality.name} = {(*modality.labels, 'missing')[reading]}")
        return ", ".join(words)

    def coordinates(self) -> dict[str, object]:
        curves = [(self._name(each), *label) for each in self.situations for label in self.labels]
        names = [f"{c} = {v}" + f" | {given}" * bool(given) for given, c, v in curves]
        columns = (("curve", list(column)) for column in zip(*curves, strict=True))
        found = dict(zip(("situation", "control", "value"), columns, strict=True))
        return {"curve": names, "trial": np.arange(self.length), **found}


def _share(part: Array, whole: Array) -> Array:
    return np.asarray(np.divide(part, whole, out=np.full(np.shape(part), np.nan), where=whole > 0))


def simulate(
    scenario: Scenario,
    free: list[Free],
    draws: Array,
    data: Recording,
    simulations: int,
    jobs: int | None,
    progress: Progress,
) -> xarray.Dataset:
    """Plays each sequence of `data` again, with (parameter, subject, draw) `draws` of its values.

    The simulations are spread evenly over the draws.
    A simulated choice counts only on a trial where its subject chose, so that both curves average
    over the same people. `Fit.simulate` describes the result.
    """
    import xarray

    check_simulations(scenario, simulations)
    curves, count = _Curves(scenario.model_as(Model), data), len(data.sequences)
    cells = len(curves.situations) * len(curves.labels) * curves.length
    if cells * max(simulations, count) > limits.TABLE_CELLS:
        raise LimitError(
            f"{simulations:,} simulations of {count:,} subjects' or blocks' curves, which have "
            f"{cells:,} points, are past the limit of {limits.TABLE_CELLS:,} numbers. Use fewer."
        )
    blocks = [len(names) for names in data.subjects.values()]
    owners = np.arange(len(blocks)).repeat(blocks)
    people = People(scenario, free, draws[:, owners, 0], curves.timing, same_task=True)
    chosen, made = curves.count(data)
    responded = curves.responded(made)
    by_simulation, by_sequence = [], np.zeros((2, *made.shape))
    numbers = people.simulator.scenario.numbers.size
    step = max(1, _CELLS // (count * max(cells, people.simulator.ticks, numbers)))
    for start in range(0, simulations, step):
        progress("simulating", start / simulations)
        stop = min(start + step, simulations)
        runs = np.arange(start * count, stop * count) + _FIRST * count
        if draws.shape[2] > 1:
            some = np.arange(start, stop)[:, None] * draws.shape[2] // simulations
            people.become(draws[:, owners, some].reshape(len(free), -1), runs[0])
        counted = np.reshape(curves.count(people.play(runs, jobs)), (2, -1, *made.shape))
        counted *= responded
        by_simulation.append(counted.sum(axis=2))
        by_sequence += counted.sum(axis=1)
    simulated_chosen, simulated_made = np.concatenate(by_simulation, axis=1)
    if not simulated_made.any():
        raise scenario.entry.error(
            "its task never gives the cues that the subjects had when they chose, so there is "
            "nothing to compare. Check its world against [data].",
            DataError,
        )
    firsts = np.cumsum([0, *blocks[:-1]])
    own, played = (np.add.reduceat(a, firsts, axis=1) for a in ([chosen, made], by_sequence))
    group, each = ("curve", "trial"), ("subject", "curve", "trial")
    counts = xarray.Dataset(
        {
            "chosen": (group, chosen.sum(axis=0)),
            "choices": (group, made.sum(axis=0)),
            "simulated_chosen": (("simulation", *group), simulated_chosen),
            "simulated_choices": (("simulation", *group), simulated_made),
            "subject_observed": (each, _share(*own)),
            "subject_predicted": (each, _share(*played)),
        },
        curves.coordinates() | {"subject": [name or "all" for name in data.subjects]},
    )
    # A value that neither side ever chose there, or that both always did, was not a choice.
    both = np.vstack([chosen, simulated_chosen]), np.vstack([made, simulated_made])
    is_open = both[0].any(axis=(0, 2)) & (both[0] < both[1]).any(axis=(0, 2))
    counts = counts.isel(curve=is_open if is_open.any() else made.any(axis=(0, 2)))
    return counts.merge(in_bins(counts, 1).drop_vars("last"))


def in_bins(check: xarray.Dataset, width: int) -> xarray.Dataset:
    """The group's curves over stretches of `width` trials, each from `trial` to `last`.

    `observed` is the subjects' share of choices. `predicted` is the mean of that share over the
    simulations, 95% of which lie from `low` to `high`.
    """
    import xarray

    firsts = np.arange(0, check.sizes["trial"], width)
    chosen, made, simulated_chosen, simulated_made = (
        np.add.reduceat(check[name].values, firsts, axis=-1)
        for name in ("chosen", "choices", "simulated_chosen", "simulated_choices")
    )
    simulated, reached = _share(simulated_chosen, simulated_made), simulated_made.any(axis=0)
    predicted, low, high = np.full((3, *chosen.shape), np.nan)
    predicted[reached] = np.nanmean(simulated[:, reached], axis=0)
    low[reached], high[reached] = np.nanquantile(simulated[:, reached], [0.025, 0.975], axis=0)
    curves = {"observed": _share(chosen, made), "predicted": predicted, "low": low, "high": high}
    lasts = np.minimum(firsts + width, check.sizes["trial"]) - 1
    return xarray.Dataset(
        {name: (("curve", "trial"), values) for name, values in curves.items()},
        {"curve": check["curve"], "trial": firsts, "last": ("trial", lasts)},
    )


def distinct_curves(check: xarray.Dataset) -> xarray.Dataset:
    """Without the first curve of a choice between two values, which mirrors the second."""
    choices = check["curve"].to_dataframe().groupby(["situation", "control"])["value"]
    return check.isel(curve=((choices.transform("size") != 2) | (choices.cumcount() == 1)).values)
