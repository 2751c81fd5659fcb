"""Writing rows, against pandas, which is given them as a finished DataFrame."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import pandas

import aifsim
from timing import SPECS, Row, best_of


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "ours.csv"), Path(folder, "theirs.csv")
        for name, runs in (("roomba", 100), ("regulator", 500)):
            results = aifsim.run(SPECS / f"{name}.toml", runs=runs)
            frame = aifsim.to_frame(results)
            yield Row(
                f"`save_csv`, {name}: {len(frame):,} rows of {frame.shape[1]} columns",
                best_of(lambda r=results: aifsim.save_csv(r, ours)),
                best_of(lambda f=frame: f.to_csv(theirs, index=False)),
                "pandas",
            )
            found, wanted = (
                pandas.read_csv(path, float_precision="round_trip", low_memory=False)
                for path in (ours, theirs)
            )
            assert found.equals(wanted)
            seconds = best_of(lambda r=results: aifsim.save_csv(r, ours.with_suffix(".parquet")))
            yield Row("The same as Parquet", seconds)
