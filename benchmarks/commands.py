"""Every command from start to exit, on a small input and on one ten times the usual size."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from calls import BANDIT, CORRIDOR, ROOMBA, TRACKING, UMBRELLA
from inputs import FREE, SIZES, SMALL, TENFOLD, Inputs
from process import measured
from timing import duration

HEADER = ("Command", "Grows in", "Small", "Tenfold", "Peak memory")
Command = Callable[[Inputs], tuple[object, ...]]
_FREE = [f"--free={name}={low}:{high}" for name, (low, high) in FREE.items()]
_FIT = "fit", BANDIT, "--by=run", "--order=observe-act", *_FREE


def _study(option: str, name: str) -> Command:
    return lambda given: (
        *("run", ROOMBA, "--scenario=main", "--runs", given.count["runs"]),
        *(option, given.folder / name),
    )


def _sweep(given: Inputs) -> tuple[object, ...]:
    ((key, values),) = given.grid.items()
    return "sweep", ROOMBA, "--scenario=main", "--runs=8", f"--vary={key}={str(values)[1:-1]}"


COMMANDS: dict[str, dict[str, Command]] = {
    "rooms": {
        "check": lambda given: ("check", given.apartment),
        "show": lambda given: ("show", given.apartment, "room"),
        "explain": lambda given: ("explain", given.apartment, "--tick=20"),
        "run": lambda given: ("run", given.apartment),
    },
    "runs": {
        "run --out": _study("--out", "out.nc"),
        "run --csv": _study("--csv", "out.csv"),
        "run --csv, Parquet": _study("--csv", "out.parquet"),
        "report": lambda given: ("report", given.result_file, given.folder / "out.html"),
    },
    "variables": {
        "query": lambda given: ("query", given.network_file()),
        "query --mpe": lambda given: ("query", given.network_file(), "--mpe"),
        "query --draw 10000": lambda given: ("query", given.network_file(), "--draw=10000"),
        "query --do": lambda given: ("query", given.network_file(), "--do=v2=low"),
        "query --value-of": lambda given: ("query", given.diagram, "--value-of=v2"),
        "query --method rejection": lambda given: (
            *("query", given.network_file(), "--method=rejection"),
        ),
        "convert": lambda given: ("convert", given.network_file(), given.folder / "out.toml"),
    },
    "states": {
        "solve": lambda given: ("solve", given.maze),
        "convert, pomdpx": lambda given: ("convert", given.pomdpx, given.folder / "out.toml"),
    },
    "levels": {"convert, mat": lambda given: ("convert", given.mat, given.folder / "out.toml")},
    "cases": {
        "infer --task learn, network": lambda given: (
            *("infer", given.wide_network, given.cases, "--task=learn", "--iterations=10"),
        ),
        "infer, weights": lambda given: ("infer", CORRIDOR, given.corridor),
    },
    "rows": {
        "infer": lambda given: ("infer", UMBRELLA, given.days, "--task=smooth"),
        "infer --task learn, numbers": lambda given: (
            *("infer", given.regimes, given.measurements, "--task=learn", "--iterations=10"),
            *("--out", given.folder / "out.toml"),
        ),
        "infer --json": lambda given: ("infer", UMBRELLA, given.days, "--json"),
        "infer --csv, Gaussian": lambda given: (
            *("infer", TRACKING, given.track, "--order=observe-act"),
            *("--csv", given.folder / "out.csv"),
        ),
    },
    "subjects": {"fit": lambda given: (*_FIT, given.choices)},
    "people": {"fit --group": lambda given: (*_FIT, given.group, "--group")},
    "points": {"sweep": _sweep},
}


def rows() -> Iterator[tuple[str, ...]]:
    with tempfile.TemporaryDirectory() as folder:
        sized = [Inputs(Path(tempfile.mkdtemp(dir=folder)), size) for size in (SMALL, TENFOLD)]
        for unit, commands in COMMANDS.items():
            sizes = f"{SIZES[unit][SMALL]:,}, {SIZES[unit][TENFOLD]:,} {unit}"
            for name, command in commands.items():
                (small, _), (large, peak) = (
                    measured("-m", "aifsim", *command(given), repeats=repeats)
                    for given, repeats in zip(sized, (2, 1), strict=True)
                )
                yield f"`{name}`", sizes, duration(small), duration(large), peak
    for name in ("init", "plugins", "--help"):
        seconds, peak = measured("-m", "aifsim", name)
        yield f"`{name}`", "", duration(seconds), "", peak
