"""Data in a model file, which that file's `Format` plugin lays out as ticks."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs

from aifsim.data.formats import sources_of
from aifsim.errors import DataError, SpecError
from aifsim.model.dynamic import Model
from aifsim.roles.guard import blame
from aifsim.spec.documents import file_content, format_of
from aifsim.spec.scenario import Scenario

if TYPE_CHECKING:
    import pandas


@attrs.frozen(eq=False)
class Imported:
    """A file's rows. It also stands for the file's path, which names a subject."""

    path: str
    frame: pandas.DataFrame

    def __fspath__(self) -> str:
        return self.path


def _read(scenario: Scenario, source: Any) -> Imported | None:
    import pandas

    path = Path(source) if isinstance(source, str | os.PathLike) else None
    if not path or not (plugin := format_of(path, scenario.registry)):
        return None
    if not isinstance(scenario.model, Model):
        raise DataError(f"{path}: such a file is not data for a {scenario.model.kind} model.")
    try:
        content = file_content(path)
        with blame(plugin, "read_data"):
            frame = pandas.DataFrame(
                plugin.factory().read_data(content, path, scenario.model), dtype=object
            )
    except SpecError as error:
        raise DataError(str(error)) from None
    return Imported(os.fspath(source), frame.set_axis(frame.index + 1))


def imported(scenario: Scenario, data: Any) -> list[Imported]:
    """The files of `data`, if a format reads them; otherwise none."""
    sources = sources_of(data)
    found = [each for source in sources if (each := _read(scenario, source))]
    if 0 < len(found) < len(sources):
        raise DataError(
            f"{found[0].path}: this file has a layout of its own, so it cannot be read together "
            "with tables. Give files of one kind."
        )
    return found
