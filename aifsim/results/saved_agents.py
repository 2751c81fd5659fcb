"""A live agent as a file: NumPy's zip of arrays, with the spec as TOML. Nothing is pickled."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import tomli

from aifsim.archives import archive, write_archive
from aifsim.errors import OutputError
from aifsim.parallel.portable import texts_in
from aifsim.simulation.live import LiveRun
from aifsim.spec.documents import to_toml
from aifsim.spec.loading import load
from aifsim.spec.operations import replaced

FORMAT = 1


def _ways(live: LiveRun, folder: Path) -> dict[str, str]:
    """The way from `folder` to each file that the spec reads, such as a solved policy."""
    ways = {}
    for path in (text.path for text in texts_in(live.scenario.document) if text.is_path):
        ways[str(path)] = path.name
        with contextlib.suppress(ValueError):  # on Windows there is none between two drives
            ways[str(path)] = Path(os.path.relpath(path, folder)).as_posix()
    return ways


def _found(old: str, way: str, folder: Path) -> str:
    """Where a file is now: it has moved with the agent's `folder`, or stayed, or lies in it."""
    places = os.path.abspath(folder / way), old
    beside = folder.absolute() / PureWindowsPath(old).name  # which knows both separators
    return next(filter(os.path.isfile, places), str(beside))


def write_agent(live: LiveRun, path: str | Path) -> None:
    arrays: dict[str, Any] = live.arrays()
    facts = {"format": FORMAT, "run": live.run, "spec": to_toml(live.scenario.document)}
    plain = {}
    for name, value in live.agent.batch.memory.items():
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            arrays[f"memory/{name}"] = value
        elif isinstance(value, bool | int | float | str | None):
            plain[name] = value
        else:
            raise OutputError(
                f"{path}: a plugin keeps a {type(value).__name__} in batch.memory[{name!r}], which "
                "a file cannot hold without code. Keep an array there, or use pickle."
            )
    write_archive(path, facts | {"memory": plain, "files": _ways(live, Path(path).parent)}, arrays)


def read_agent(path: str | Path, plugins: Iterable[str | Path]) -> dict[str, Any]:
    """As `Agent.__getstate__` gives it."""
    with archive(path, "agent", "`Agent.save`", FORMAT) as (facts, arrays):
        document, run, kept = tomli.loads(facts["spec"]), int(facts["run"]), dict(facts["memory"])
        ways = dict(facts.get("files", {}))
        files = {old: _found(old, way, Path(path).parent) for old, way in ways.items()}
    kept |= {k.removeprefix("memory/"): a for k, a in arrays.items() if k.startswith("memory/")}
    spec = load(replaced(document, str, lambda text: files.get(text, text)), plugins=plugins)
    return {"spec": spec, "scenario": None, "run": run, "arrays": arrays, "memory": kept}
