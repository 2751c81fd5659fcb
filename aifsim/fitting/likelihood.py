"""The probability of recorded choices, with subjects and candidate parameters as lanes."""

import contextlib
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import attrs
import numpy as np

from aifsim.circuits.native import BLOCK, NativeScan
from aifsim.circuits.tape import Array, UntapedError
from aifsim.circuits.translation import UntranslatableError
from aifsim.data.arranging import By, Data
from aifsim.data.recording import Recording
from aifsim.errors import ImpossibleError, ImpossibleReadingError
from aifsim.fitting.parameters import Free, changes_for, tracer_for, values_of
from aifsim.model.dynamic import Model
from aifsim.model.numbers import NumbersProgram
from aifsim.parallel.threads import check_wanted, on_threads, thread_count
from aifsim.simulation.history import History
from aifsim.simulation.replay import Replay, read_ticks
from aifsim.simulation.scoring import Scoring
from aifsim.spec.scenario import Scenario

# In ticks of one lane: what the interpreter does while LLVM compiles `_INSTRUCTIONS`, and while a
# call is set up.
_WORTH_COMPILING, _CALL = 2_000_000, 20_000
_INSTRUCTIONS, _MOST_INSTRUCTIONS = 3000, 64_000  # a longer tick gains little
_SLOW_TICK = 2.5e-7  # seconds. A tick that takes longer counts as several
_PART_CELLS, _PART_TICKS = 2**18, 2**22  # of one call of native code
_WORTH_THREADS = 0.005  # seconds of a call


def read_choices(scenario: Scenario, data: Data, by: By, order: str | None) -> Recording:
    model = scenario.model
    if not isinstance(model, Model) or not model.controls:
        raise scenario.entry.error(
            "fitting needs a dynamic model with controls, whose choices it explains."
        )
    return read_ticks(scenario, data, by, order)


class _Runs(NamedTuple):
    """A run for each sequence of each lane's subject, in blocks that share a sequence."""

    lanes: Array  # (block, BLOCK): whose run each is; a block's spare runs repeat its last
    sequences: Array  # of each block
    real: Array  # the flat positions of the runs that are not spare


class _Native(NamedTuple):
    scan: NativeScan
    series: Array  # (tick, row)
    spans: Array  # of the series, for each sequence
    taped: Scoring


@attrs.define(eq=False)
class Effort:
    """The work that the likelihoods of one model have done so far, in ticks of one lane."""

    ticks: int = 0


class Likelihood:
    """ln L = Σₜ ln P(choiceₜ | the readings and actions so far, the free parameters).

    The spec is read and built once. A lane is one of `subjects`, given by position, with a row of
    `shares`, which are (lane, parameter) shares of the parameters' ranges. Once the `effort` has
    taken as long as compiling would, the tick becomes native code, which gives the same numbers.
    """

    def __init__(
        self,
        scenario: Scenario,
        recording: Recording,
        free: list[Free],
        jobs: int | None,
        subjects: Sequence[str] | None = None,
        effort: Effort | None = None,
    ) -> None:
        self.free, self._jobs = free, jobs

        def read(values: Sequence[Any]) -> Replay:
            return Replay(scenario, recording, changes_for(free, values))

        tracer = tracer_for(free)
        replay = read(tracer.parameters)
        self._numbers = NumbersProgram(replay.scenario.numbers, tracer, read)
        # A range that reaches past what the spec allows is refused before any work.
        self._example = self.numbers(np.outer([0.5, 0, 1], np.ones(len(free))))[:, :1]
        self.recording = own = recording.only(subjects or recording.subjects)
        self._simulator = replay.simulator(own)
        plugins = self._simulator.agents["agent"].plugins
        self.smooth = all(plugin.smooth for plugin in plugins)
        if not all(plugin.trusted for plugin in plugins):
            for position in sorted(tracer.fixed)[:1]:
                raise scenario.entry["agent"].error(
                    f"{free[position].name} cannot be fitted, since a plugin reads what it sets as "
                    "a constant. The plugin must read it from a batch's `numbers`."
                )
        self._firsts, stops = np.array([(s.start, s.stop) for s in own.sequences.values()]).T
        self._lengths = stops - self._firsts
        self._counts = np.array([len(names) for names in own.subjects.values()])
        self._effort, self._compiling = effort or Effort(), threading.Lock()
        self._native: _Native | None = None
        self._tried = 0.0  # how many instructions the last translation was allowed
        self._tick_seconds = 0.0  # in native code. A tick of one agent costs a thousand of another

    def numbers(self, shares: Array) -> Array:
        """(row, lane), from (lane, parameter) shares."""
        return self._numbers(values_of(self.free, shares))

    def __call__(self, subjects: Array, shares: Array) -> Array:
        """Each lane's log likelihood."""
        return self.of(subjects)(shares)

    def of(self, subjects: Array) -> Callable[[Array], Array]:
        """The function from `shares` to log likelihoods, for lanes that are these subjects."""
        runs = self._runs(subjects)
        owners = runs.lanes.ravel()[runs.real]
        work = int(self._lengths[runs.sequences].sum()) * BLOCK

        def evaluate(shares: Array) -> Array:
            self._effort.ticks += work + _CALL
            native = self._native_if_worth_it()
            totals, left = (
                self._natively(native, runs, shares, work)
                if native
                else (np.zeros(len(owners)), np.arange(len(owners)))
            )
            if len(left):
                sequences = runs.sequences[runs.real[left] // BLOCK]
                start = time.perf_counter()
                totals[left] = self._interpreted(sequences, shares[owners[left]])
                taken = int((time.perf_counter() - start) / _SLOW_TICK)
                self._effort.ticks += max(taken - work, 0)
            return np.bincount(owners, totals, len(subjects))

        return evaluate

    def scores(self, shares: Array) -> list[Array]:
        """For each subject at a row of `shares`: the (2, tick) ln P of each choice, and chance's.

        Both are 0 where no choice was made.
        """
        parts: list[Array] = []
        numbers = self.numbers(shares.repeat(self._counts, axis=0))
        for chunk in self._chunks(len(self._firsts))[0]:
            lengths = self._lengths[chunk]
            history = History(int(lengths.max()), _scores_alone)
            self._scored(np.arange(len(self._firsts))[chunk], numbers[:, chunk], history)
            parts += (history.arrays["scores"][:, :n, k] for k, n in enumerate(lengths))
        ends = self._counts.cumsum()
        return [np.hstack(parts[end - n : end]) for n, end in zip(self._counts, ends, strict=True)]

    def _runs(self, subjects: Array) -> _Runs:
        counts = self._counts[subjects]
        lanes = np.arange(len(subjects)).repeat(counts)
        offsets = (self._counts.cumsum() - self._counts)[subjects] - (counts.cumsum() - counts)
        sequences = offsets[lanes] + np.arange(len(lanes))
        lanes, sizes = lanes[np.argsort(sequences, kind="stable")], np.bincount(sequences)
        blocks = -(-sizes // BLOCK)
        spare = blocks * BLOCK - sizes
        real = np.arange(len(lanes)) + (spare.cumsum() - spare).repeat(sizes)
        repeats = np.diff(real, append=BLOCK * blocks.sum())
        return _Runs(
            lanes.repeat(repeats).reshape(-1, BLOCK), np.arange(len(sizes)).repeat(blocks), real
        )

    def _chunks(self, runs: int) -> tuple[list[slice], int]:
        """The interpreter's batches, and its threads."""
        size, threads = self._simulator.sizing.plan(runs, self._jobs)
        return [slice(start, start + size) for start in range(0, runs, size)], threads

    def _scoring(self, sequences: Array, numbers: Array, history: History | None = None) -> Scoring:
        numbers = np.ascontiguousarray(numbers)
        return Scoring(self._simulator, sequences, self._firsts[sequences], numbers, history)

    def _scored(
        self, sequences: Array, numbers: Array, history: History | None = None, partial: bool = True
    ) -> Array:
        scoring = self._scoring(sequences, numbers, history)
        try:
            scoring.run(int(self._lengths[sequences].max()), lambda ticks: check_wanted(), partial)
        except UntapedError:
            return self._scored(sequences, numbers, history, partial=False)
        except ImpossibleReadingError as error:
            place = self.recording.place(error.run + error.tick)
            raise ImpossibleError(f"{place}: {error.cause}") from None
        return np.asarray(scoring.total[0])

    def _interpreted(self, sequences: Array, shares: Array) -> Array:
        def part(chunk: slice) -> Array:
            return self._scored(sequences[chunk], self.numbers(shares[chunk]))

        parts = on_threads(part, *self._chunks(len(sequences)))
        return np.concatenate([totals for _, totals in parts])

    def _native_if_worth_it(self) -> _Native | None:
        """A tick that is still too long for the effort is tried again when that has doubled."""
        with self._compiling:
            most = min(_INSTRUCTIONS * self._effort.ticks / _WORTH_COMPILING, _MOST_INSTRUCTIONS)
            if self._native is None and most >= max(2 * self._tried, _INSTRUCTIONS):
                self._tried = most
                with contextlib.suppress(UntranslatableError):
                    self._native = self._compiled(most)
            return self._native

    def _compiled(self, most: float) -> _Native:
        taped = self._scoring(np.zeros(1, int), self._example)
        scan = taped.native(most)
        world = attrs.evolve(taped.world, runs=np.arange(len(self._firsts)), memory={})
        taped.environment.start(world)
        cells = np.concatenate(list(world.memory.values()), dtype=np.float64).T
        starts = np.arange(len(cells)) * cells.shape[1]
        spans = np.column_stack([starts, starts + self._lengths]).astype(np.int64)
        return _Native(scan, np.ascontiguousarray(cells), spans, taped)

    def _natively(
        self, native: _Native, runs: _Runs, shares: Array, work: int
    ) -> tuple[Array, Array]:
        """The totals, and which runs halted: for an error to word, or for rare work to do."""
        scan, series, spans, taped = native

        def part(blocks: slice) -> tuple[Array, Array]:
            check_wanted()
            sequences = runs.sequences[blocks]
            numbers = self.numbers(shares[runs.lanes[blocks].ravel()])
            varying = taped.first_values(self._firsts[sequences].repeat(BLOCK), numbers)
            start, found = time.thread_time(), scan(varying, series, spans[sequences])
            ticks = self._lengths[sequences].sum() * BLOCK
            self._tick_seconds = (time.thread_time() - start) / ticks
            return found

        count, rows = len(runs.sequences), len(self._example) + taped.state_rows
        parts = max(work // _PART_TICKS, count * BLOCK * rows // _PART_CELLS) + 1
        is_long = parts > 1 or work * self._tick_seconds > _WORTH_THREADS
        threads = min(thread_count(self._jobs), count) if is_long else 1
        size = -(-count // max(parts, threads))
        chunks = [slice(start, start + size) for start in range(0, count, size)]
        totals, halted = np.hstack([done for _, done in on_threads(part, chunks, threads)])
        return totals[runs.real], np.flatnonzero(halted[runs.real])


def _scores_alone(name: str, shape: tuple[int, ...], dtype: Any) -> Array | None:
    return np.zeros(shape, dtype) if name == "scores" else None
