"""Kernel calls, and tapes that replay them.

Each call here runs at once. While a `Tape` is recording, the call and its arrays are also
kept, so that the same work can be repeated on the same memory with no Python in between.
Arrays are float64 or int32, with lanes on the last, contiguous axis.
"""

import contextlib
import ctypes
import functools
import os
import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from aifsim.circuits.kernel import codes
from aifsim.circuits.pending import pending, watching
from aifsim.errors import Error

Array: TypeAlias = NDArray[Any]


class _Thread(threading.local):
    def __init__(self) -> None:
        self.recording: Tape | None = None
        self.scratch, self.scratch_address = np.empty(0), 0


LINE = 8  # numbers in a cache line
_thread = _Thread()
_loading = threading.Lock()
_NO_COUNTER = np.zeros(64, np.int32)[32:33]  # alone on its cache line: every thread reads it
_KERNEL_TYPES = np.dtype(np.float64), np.dtype(np.int32)
_KEPT_SCRATCH = 2**25  # cells; a larger workspace is given back after its call


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def address(array: Array) -> int:
    """Of its first cell, or 0 if it has none."""
    if not array.size:
        return 0
    try:  # three times as fast as NumPy's own way
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type]
    except (TypeError, ValueError):  # it is read-only or strided
        return array.ctypes.data


def aligned(cells: int) -> Array:
    """Zeros that begin on a cache line."""
    block = np.zeros(cells + LINE)
    return block[-address(block) // 8 % LINE :][:cells]


@functools.cache
def _kernel_address() -> int:
    from aifsim.circuits.kernel.loading import kernel_address

    return kernel_address()


@functools.cache
def kernel(brief: bool = False) -> Callable[..., int]:
    """The compiled kernel. The first call on a machine compiles it, which takes seconds.

    It lets other threads run, unless the call is so `brief` that the handover would cost more.
    """
    prototype = ctypes.PYFUNCTYPE if brief else ctypes.CFUNCTYPE
    with _loading:
        return prototype(ctypes.c_int64, ctypes.c_char_p, *[ctypes.c_int64] * 4)(_kernel_address())


def _execute(steps: bytes, cells: int, times: int, brief: bool = False) -> int:
    if _thread.scratch.size < cells:
        _thread.scratch = aligned(cells)
        _thread.scratch_address = address(_thread.scratch)
    halted = kernel(brief)(steps, len(steps) // 8, _thread.scratch_address, cells, times)
    if cells > _KEPT_SCRATCH:
        _thread.scratch = np.empty(0)
    return halted


class UntapedError(Error):
    """Rare work that was left off a `partial` tape is needed. Start again, on a whole one."""


class Tape:
    """A recorded sequence of kernel calls. A `partial` one may leave rare work out.

    A `widened` one is of a lone lane, and will become native code for many.
    """

    def __init__(self, partial: bool = False, widened: bool = False) -> None:
        self.partial, self.widened = partial, widened
        self.steps: list[int] = []
        self._packed = b""
        self._alive: list[object] = []
        self._handlers: dict[int, Callable[[], None]] = {}
        self._cells = 0
        self.assigned: list[Array] = []  # the targets of its moves

    @contextlib.contextmanager
    def recording(self, on: bool = True) -> Iterator[None]:
        """Keeps this thread's kernel calls or, with `on` false, lets no tape keep them."""
        outer, _thread.recording = _thread.recording, self if on else None
        try:
            yield
        finally:
            _thread.recording = outer
            self._packed = struct.pack(f"{len(self.steps)}q", *self.steps)

    def run(self, times: int = 1) -> None:
        halted = _execute(self._packed, self._cells, times)
        if halted >= 0:
            self._handlers[halted]()

    @property
    def nbytes(self) -> int:
        """The memory that the calls work on."""
        owners = (item for item in self._alive if isinstance(item, np.ndarray))
        sizes = {id(array): array.nbytes for array in owners if array.base is None}
        return sum(sizes.values()) + 8 * self._cells


def current_tape() -> Tape | None:
    """The tape that this thread is recording for replay, or None."""
    return _thread.recording


def launch(
    code: int, fields: list[int], alive: Sequence[object], cells: int = 0, brief: bool = True
) -> None:
    """Runs one step. `alive` is what its addresses point into."""
    step = [code, len(fields) + 2, *fields]
    if (tape := _thread.recording) is not None:
        tape.steps += step
        tape._alive += alive
        tape._cells = max(tape._cells, cells)
    _execute(struct.pack(f"{len(step)}q", *step), cells, 1, brief)


def in_lanes(array: Array) -> Array:
    """`array` as kernels read it; itself if it already is."""
    fits = array.dtype in _KERNEL_TYPES
    if fits and (array.shape[-1] == 1 or array.strides[-1] == array.itemsize or not array.size):
        return array
    if _thread.recording is not None:
        raise TypeError("a replayed array must be float64 or int32, with contiguous lanes")
    return np.ascontiguousarray(array, np.float64 if array.dtype.kind == "f" else np.int32)


def _move(target: Array, source: Array, counter: Array) -> None:
    """Both are (row, count, lane), with any strides. A count axis of 1 serves every count."""
    if source.dtype != target.dtype:
        source = in_lanes(source)
    if (
        source.dtype != target.dtype
        or source.shape[::2] != target.shape[::2]
        or target.itemsize not in (4, 8)
    ):
        raise TypeError(f"{source.dtype}{source.shape} does not fit {target.dtype}{target.shape}")
    if target.size:
        (rows, _, lanes), size = target.shape, target.itemsize
        strides = [
            (a.strides[0], a.strides[1] * (a.shape[1] > 1), a.strides[2] if lanes > 1 else size)
            for a in (target, source)
        ]
        if all(row == lanes * size and lane == size for row, _, lane in strides):
            rows, lanes = 1, rows * lanes
        fields = [address(counter), max(target.shape[1], source.shape[1]), rows, lanes, size]
        fields += [address(target), *strides[0], address(source), *strides[1]]
        if _thread.recording is not None:
            _thread.recording.assigned.append(target)
        launch(codes.MOVE, fields, (target, source, counter))


def assign(target: Array, source: Array) -> None:
    """`target[...] = source`, for (row, lane) arrays of one shape, in a form that is replayed."""
    _move(target[:, None], source[:, None], _NO_COUNTER)


def write_at(history: Array, counter: Array, source: Array) -> None:
    """history[:, counter] = source"""
    _move(history, source[:, None], counter)


def read_at(history: Array, counter: Array) -> Array:
    """A (row, lane) copy of `history[:, counter]`, in a form that is replayed.

    `history` is (row, count, lane), and `counter` an int32 array of one number, such as the tick.
    """
    target = np.zeros(history.shape[::2], history.dtype)
    _move(target[:, None], history, counter)
    return pending([target])[0]


def copied(array: Array) -> Array:
    """A copy of `array`, in a form that a tape repeats."""
    target = np.empty(array.shape, array.dtype)
    if array.size:
        assign(target.reshape(len(array), -1), array.reshape(len(array), -1))
    return target


def stacked(upper: Array, lower: Array) -> Array:
    """`np.vstack`, in a form that a tape repeats."""
    target = np.empty((len(upper) + len(lower), lower.shape[1]))
    assign(target[: len(upper)], upper)
    assign(target[len(upper) :], lower)
    return target


def count(counter: Array) -> None:
    """counter += 1, for an int32 array of one number."""
    launch(codes.COUNT, [address(counter)], (counter,))


def halt_if(flags: Array | None, refuse: Callable[[int], None]) -> None:
    """Calls `refuse(lane)`, which raises, as soon as any of the (1, lane) int32 `flags` is set.

    It does so at replayed ticks too. With None for the flags it does nothing.
    """
    if flags is None:
        return
    row, tape = np.asarray(flags)[0], _thread.recording

    def handler() -> None:
        with watching(False), Tape().recording(False):
            refuse(int(np.flatnonzero(row)[0]))

    if tape is not None:
        tape._handlers[len(tape.steps)] = handler
        launch(codes.HALT, [address(row), row.size], (row,))
    if np.count_nonzero(row):
        handler()


@contextlib.contextmanager
def idle_where(flags: Array) -> Iterator[bool]:
    """Marks work that a replayed tick skips when the int32 `flags` are set in every lane.

    It yields whether the work is needed now, as it always is to make a tape.
    """
    if (tape := _thread.recording) is None:
        yield int(np.count_nonzero(flags)) < flags.size
        return
    launch(codes.SKIP, [address(flags), flags.size, 0], (flags,))
    end = len(tape.steps) - 1
    yield True
    tape.steps[end] = len(tape.steps)


class Stopwatch:
    """Adds up the time spent inside `with` blocks, replayed or not."""

    def __init__(self) -> None:
        self._elapsed = np.zeros(1, np.int64)

    def __enter__(self) -> None:
        launch(codes.STOPWATCH, [address(self._elapsed), -1], (self._elapsed,))

    def __exit__(self, *error: object) -> None:
        launch(codes.STOPWATCH, [address(self._elapsed), 1], (self._elapsed,))

    @property
    def seconds(self) -> float:
        return float(self._elapsed[0]) / 1e9
