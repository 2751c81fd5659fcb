"""CSV and Parquet files of rows."""

import csv

import numpy as np
import pandas
import pytest

import aifsim
from aifsim.results.row_files import write_frame
from support import SPECS, close, output, spec


def cells(path):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def test_any_float_reads_back_exactly(tmp_path):
    numbers = np.random.default_rng(0).integers(0, 2**64, 5000, np.uint64).view(float)
    numbers = np.r_[numbers[np.isfinite(numbers)], 0.0, -0.0, 5e-324, np.inf, -np.inf, 1e-5, 1e22]
    write_frame(pandas.DataFrame({"x": numbers}), tmp_path / "x.csv")
    found = np.array([float(cell) for (cell,) in cells(tmp_path / "x.csv")[1:]])
    assert found.tobytes() == numbers.tobytes()


def test_each_kind_of_cell(tmp_path):
    frame = pandas.DataFrame(
        {
            "=text": ['a,"b"\nc', " =1", ""],
            "mixed": [-1, "-1", None],
            "number": [1.0, np.nan, -2.5],
            "count": pandas.array([1, None, -3], "Int64"),
            "flag": [True, False, True],
            "label": pandas.Categorical(["@é", None, "b"]),
            "nothing": None,
        }
    )
    write_frame(frame, tmp_path / "x.csv")
    assert cells(tmp_path / "x.csv") == [
        ["'=text", "mixed", "number", "count", "flag", "label", "nothing"],
        ['a,"b"\nc', "-1", "1.0", "1", "True", "'@é", ""],
        ["' =1", "'-1", "", "", "False", "", ""],
        ["", "", "-2.5", "-3", "True", "b", ""],
    ]
    write_frame(frame, tmp_path / "x.parquet")
    found = pandas.read_parquet(tmp_path / "x.parquet")
    assert found["=text"].tolist() == frame["=text"].tolist() and found["flag"].dtype == bool
    assert found.isna().equals(frame.isna())


def test_odd_frames(tmp_path):
    write_frame(pandas.DataFrame({"x": [np.nan, 1.0]}), path := tmp_path / "x.csv")
    assert cells(path) == [["x"], [""], ["1.0"]]
    write_frame(pandas.DataFrame({"x": [], "y": np.array([], object)}), path)
    assert cells(path) == [["x", "y"]]
    write_frame(twice := pandas.DataFrame([[1, 2]], columns=["x", "x"]), path)
    assert cells(path) == [["x", "x"], ["1", "2"]]
    with pytest.raises(aifsim.OutputError, match="two columns are named 'x'"):
        write_frame(twice, tmp_path / "x.parquet")


@pytest.mark.parametrize("name", ["roomba", "gridworld", "regulator", "iowa"])
def test_files_have_the_rows_of_the_frame(name, tmp_path):
    results = aifsim.run(spec(name), runs=2, ticks=15)
    frame = aifsim.to_frame(results)
    frame.to_csv(tmp_path / "pandas.csv", index=False)
    for suffix in ("csv", "parquet"):
        aifsim.save_csv(results, tmp_path / f"rows.{suffix}")
    wanted, found = (
        pandas.read_csv(tmp_path / f"{file}.csv", engine="pyarrow") for file in ("pandas", "rows")
    )
    pandas.testing.assert_frame_equal(found, wanted, check_exact=True)
    found = pandas.read_parquet(tmp_path / "rows.parquet")
    pandas.testing.assert_frame_equal(found, wanted, check_exact=True, check_dtype=False)


def test_every_command_that_saves_rows_takes_parquet(tmp_path):
    path = {name: tmp_path / f"{name}.parquet" for name in "abcdefg"}
    delta, umbrella = SPECS / "delta.toml", SPECS / "umbrella.toml"
    output("run", umbrella, "--ticks", 9, "--csv", path["a"])
    output("infer", umbrella, path["a"], "--csv", path["b"])
    output("replay", umbrella, path["a"], "--csv", path["c"])
    output("sweep", umbrella, "--vary", "run.seed=1,2", "--csv", path["d"])
    saved = "--csv", path["e"], "--choices", path["f"], "--regressors", path["g"]
    output("fit", delta, "--recover", 2, "--starts", 1, *saved)
    found = {name: pandas.read_parquet(each) for name, each in path.items()}
    for name in "bc":
        close(found[name].filter(like="p("), found["a"].filter(like="p("))
    assert len(found["d"]) == len(found["e"]) == 2
    close(found["f"]["probability"], found["g"]["probability"].dropna())
