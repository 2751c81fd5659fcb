"""Hands over finished work, so that one thing going wrong loses nothing else."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from aifsim.cli.display import progress_bars
from aifsim.errors import Error, OutputError

if TYPE_CHECKING:
    import pandas


def save_rows(frame: "pandas.DataFrame", path: Path) -> None:
    from aifsim.results.row_files import write_frame  # Polars is slow to import

    write_frame(frame, path)


def show_and_save(
    show: Callable[[], object], *outputs: tuple[Path | None, Callable[[Path], object]]
) -> None:
    """Prints first, and then saves each output that has a path. Failures are raised at the end."""
    failures: list[BaseException] = []
    try:
        show()
        sys.stdout.flush()
    except Exception as error:  # the reader of a pipe may have left
        failures.append(error)
    for path, save in outputs:
        if path:
            try:
                with progress_bars() as progress:
                    progress(f"saving {path}", 0.0)
                    save(path)
            except Exception as error:
                failures.append(error)
    # That a file was not saved must be said, whatever else failed.
    errors = [failure for failure in failures if isinstance(failure, Error)]
    if errors and len(failures) > 1:
        others = [repr(e) for e in failures if not isinstance(e, Error | BrokenPipeError)]
        raise OutputError(" ".join([*map(str, errors), *others]))
    if failures:
        raise failures[-1]
