"""Tables, JSON and progress on the terminal."""

from __future__ import annotations

import contextlib
import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from aifsim.display import FRAME_ROWS, Block, Grid, as_text, frame_grid, printable

if TYPE_CHECKING:
    import pandas


def print_blocks(blocks: Iterable[Block]) -> None:
    for block in blocks:
        print(as_text([block]))


def say(text: str = "") -> None:
    print_blocks([text])


def say_missed(count: int) -> None:
    if count:
        say(f"{count:,} {'responses were' if count > 1 else 'response was'} missed.")


def print_json(value: Any) -> None:
    print(json.dumps(value, allow_nan=False, default=lambda item: item.tolist()))


def print_table(
    header: Sequence[object], rows: Iterable[Sequence[object]], left: int = 1, wrap: bool = False
) -> None:
    print_blocks([Grid([header, *rows], left, wrap)])


def print_frame(frame: pandas.DataFrame, most: int = FRAME_ROWS) -> None:
    print_blocks([frame_grid(frame, most)])
    if len(frame) > max(most, FRAME_ROWS):
        say(f"{FRAME_ROWS} of {len(frame):,} rows; --json has them all.")


@contextlib.contextmanager
def progress_bars() -> Iterator[Callable[[str, float], None]]:
    """Progress on standard error: a bar on a terminal, and elsewhere a line every few seconds."""
    if not sys.stderr.isatty():
        yield _Lines()
        return
    from rich import progress
    from rich.console import Console

    name = progress.TextColumn("{task.description}", markup=False)
    columns = progress.SpinnerColumn(), name, progress.BarColumn(), progress.TimeElapsedColumn()
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bars:
        task = bars.add_task("working", total=None)
        yield lambda name, share: bars.update(
            task, description=printable(name), total=1.001, completed=share
        )


class _Lines:
    def __init__(self) -> None:
        self._last = time.monotonic()

    def __call__(self, name: str, share: float) -> None:
        if time.monotonic() - self._last > 5:
            self._last = time.monotonic()
            print(f"{printable(name)}: {share:.0%}", file=sys.stderr, flush=True)
