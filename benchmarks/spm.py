"""The hint task under SPM's scheme, against the tests' NumPy version of it."""

import sys
import time
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
from scipy import special, stats

import aifsim
from aifsim.fitting.likelihood import Likelihood, read_choices
from aifsim.fitting.parameters import read_free
from timing import ROOT, Row

sys.path.append(str(ROOT / "tests"))
import spm_cases
import spm_oracle

OCTAVE = 5.5  # seconds for one likelihood by SPM itself, as recorded under Octave 7.3
FREE = {"alpha": (0, 32), "win": (0, 8), "loss": (0, 4), "eta": (0, 1)}
PEOPLE, LANES, PLANTED = 50, 256, 1.5


def _processor_time(work: Callable[[], Any]) -> float:
    times = []
    for _ in range(4):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def _likelihoods() -> Iterator[Row]:
    spec = aifsim.load(spm_cases.hint_spec())
    frame, scenario = aifsim.to_frame(aifsim.run(spec)), spec.scenario(None)
    given = spm_cases.hint_task(), "tutorial", spm_cases.hint_trials(frame)
    numpy = _processor_time(lambda: spm_oracle.log_likelihood(*given))
    free = read_free(scenario, FREE, {})
    likelihood = Likelihood(scenario, read_choices(scenario, frame, None, None), free, 1)
    point, points = np.array([[1, 0.5, 0.25, 0.5]]), np.random.default_rng(0).random((LANES, 4))
    alone, batch = (likelihood.of(np.zeros(lanes, int)) for lanes in (1, LANES))
    assert abs(alone(point)[0] - spm_oracle.log_likelihood(*given)) < 1e-6

    def row(work: str, seconds: float) -> Row:
        return Row(
            work, seconds, numpy, "NumPy", f"{OCTAVE / seconds:,.0f}× Octave's recorded time"
        )

    with mock.patch("aifsim.fitting.likelihood._WORTH_COMPILING", np.inf):
        yield row("One likelihood of 32 trials", _processor_time(lambda: alone(point)))
        yield row(f"Each of {LANES} in a batch", _processor_time(lambda: batch(points)) / LANES)
    with mock.patch("aifsim.fitting.likelihood._WORTH_COMPILING", 1):
        yield row("The same in a fit's native code", _processor_time(lambda: batch(points)) / LANES)


def people() -> tuple[pd.DataFrame, pd.DataFrame]:
    """Their choices, and their true parameters. The second half value a win more."""
    random, spec = np.random.default_rng(0), aifsim.load(spm_cases.hint_spec())
    truth = pd.DataFrame({"subject": range(PEOPLE), "group": np.arange(PEOPLE) * 2 // PEOPLE})
    truth["win"] = random.normal(3 + PLANTED * truth["group"], 0.5)
    for name, centre in {"alpha": 4, "loss": 1, "eta": 0.5}.items():
        truth[name] = centre * random.lognormal(0, 0.25, PEOPLE)
    frames = []
    for subject, values in enumerate(truth[list(FREE)].to_dict("records")):
        own = {f"parameters.{k}": v for k, v in values.items()} | {"run.seed": subject}
        frames.append(aifsim.to_frame(aifsim.run(spec.with_overrides(own))).assign(subject=subject))
    return pd.concat(frames), truth


def _fit(data: pd.DataFrame, truth: pd.DataFrame) -> Row:
    start, used = time.perf_counter(), time.process_time()
    fit = aifsim.fit(spm_cases.hint_spec(), data, FREE, by="subject")
    seconds, used = time.perf_counter() - start, time.process_time() - used
    wins = fit.to_frame()["win"].to_numpy()
    first, second = (wins[truth["group"] == group] for group in (0, 1))
    low, high = stats.ttest_ind(second, first, equal_var=False).confidence_interval()
    note = (
        f"Over all threads, and {seconds:.0f} s by the clock. The groups' wins differ by "
        f"{PLANTED}, and their fits by {second.mean() - first.mean():.2f} ({low:.2f} to {high:.2f})"
    )
    return Row(f"Fitting {len(FREE)} parameters to each of {PEOPLE} people", used, note=note)


def _group(data: pd.DataFrame, truth: pd.DataFrame) -> Row:
    data = data.assign(half=data["subject"].map(truth["group"].map({0: "first", 1: "second"})))
    start, used = time.perf_counter(), time.process_time()
    fit = aifsim.fit(
        spm_cases.hint_spec(), data, FREE, by="subject", group=True, effects={"win": "half"}
    )
    seconds, used = time.perf_counter() - start, time.process_time() - used
    effect = fit.group.summary()["win"]["effects"]["half=second"]
    first, second = special.logit(truth["win"] / FREE["win"][1]).groupby(truth["group"]).mean()
    note = (
        f"{seconds:.0f} s by the clock. The logits of the wins differ by {second - first:.2f}, "
        f"and the effect is {effect.mean:.2f} ({effect.low:.2f} to {effect.high:.2f})"
    )
    return Row("The same people as one group", used, note=note)


def rows() -> Iterator[Row]:
    yield from _likelihoods()
    data, truth = people()
    yield _fit(data, truth)
    yield _group(data, truth)
