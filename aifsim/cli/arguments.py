"""Arguments that several commands take."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import aifsim
from aifsim.errors import DataError, OutputError
from aifsim.files import check_writable

SpecPath = Annotated[
    str,
    Argument(
        metavar="SPEC", help="A TOML spec, or a .bif, .xmlbif, .pomdp, .mdp, .pomdpx or .mat file."
    ),
]
Sets = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        help="Override a key of the spec, such as run.runs=10; repeatable.",
    ),
]
Plugins = Annotated[
    list[Path] | None, Option("--plugin", metavar="FILE", help="Load a Python plugin.")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
OneScenario = Annotated[str | None, Option("--scenario", metavar="NAME", help="Use this scenario.")]
Scenarios = Annotated[
    list[str] | None, Option("--scenario", metavar="NAME", help="Only this scenario; repeatable.")
]
Runs = Annotated[int | None, Option(metavar="N", help="Runs of each scenario.")]
Ticks = Annotated[int | None, Option(metavar="N", help="Ticks in each trial.")]
Seed = Annotated[int | None, Option(metavar="N", help="The random seed.")]
Jobs = Annotated[int | None, Option(metavar="N", help="Threads; by default one for each core.")]
Out = Annotated[Path | None, Option(metavar="F.nc", help="Save the results as netCDF.")]
Report = Annotated[Path | None, Option("--report", metavar="F.html", help="Write a report.")]
Cluster = Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler.")]
Order = Annotated[
    str | None,
    Option(
        "--order",
        metavar="ORDER",
        help="observe-act if a row's action follows its readings, or else act-observe.",
    ),
]
By = Annotated[
    list[str] | None,
    Option(metavar="COLUMN", help="A column that identifies subjects; repeatable."),
]
DataPaths = Annotated[
    list[Path] | None,
    Argument(metavar="DATA...", help="Files: .csv, .tsv, .txt, .csv.gz, .xlsx, .parquet or .mat."),
]


def _pair(item: str, option: str, form: str) -> tuple[str, str]:
    key, equals, value = (part.strip() for part in item.partition("="))
    if not (key and equals):
        raise DataError(f"{option} takes {form}, not {item!r}.")
    return key, value


def pairs(items: Iterable[str] | None, option: str, form: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for item in items or ():
        key, value = _pair(item, option, form)
        if found.setdefault(key, value) != value:
            raise DataError(f"{option} gives {key} two values. Remove one.")
    return found


def lists(items: Iterable[str] | None, option: str, form: str) -> dict[str, list[str]]:
    """KEY=A,B, where a key that is given again gains more."""
    found: dict[str, list[str]] = {}
    for item in items or ():
        key, value = _pair(item, option, form)
        if not all(names := [name.strip() for name in value.split(",")]):
            raise DataError(f"{option} takes {form}, not {item!r}.")
        found.setdefault(key, []).extend(names)
    return found


def value_of(text: str) -> Any:
    from aifsim.spec.overlays import parse_value

    return parse_value(text)


def values_of(text: str) -> list[Any]:
    """A,B,C"""
    listed = value_of(f"[{text}]")
    return listed if isinstance(listed, list) else [value_of(item) for item in text.split(",")]


def open_spec(
    path: str, sets: list[str] | None, plugins: list[Path] | None, **settings: int | None
) -> aifsim.Spec:
    overrides: list[tuple[str, Any]] = []
    for item in sets or ():
        key, text = _pair(item, "--set", "KEY=VALUE")
        if not isinstance(value := value_of(text), dict):  # a table adds to what was set before
            overrides = [earlier for earlier in overrides if earlier[0] != key]
        overrides.append((key, value))
    overrides += [(f"run.{key}", value) for key, value in settings.items() if value is not None]
    return aifsim.load(path, overrides, plugins or ())


def check_outputs(
    inputs: Iterable[str | Path | None], *outputs: Path | None, report: Path | None = None
) -> None:
    """Before the work: each can be written, and would replace no input or other output."""
    from aifsim.data.formats import sources_of

    taken = {Path(path).resolve() for path in sources_of([*filter(None, inputs)])}
    for path in filter(None, (*outputs, report)):
        if path.resolve() in taken:
            raise OutputError(f"{path}: this command also reads or writes that file. Name another.")
        check_writable(path)
        taken.add(path.resolve())
    if report:
        aifsim.report  # noqa: B018  (importing it finds a missing extra)
