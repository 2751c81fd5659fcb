"""CSV files as people save them."""

import sys
import tracemalloc

import numpy as np
import pandas
import pytest
from hypothesis.strategies import integers, lists, permutations, sampled_from

import aifsim
from support import SPECS, close, fuzz, output, spec

LABELS = {"word": ["NA", "None", "true", "séché"], "number": [1, 2, 10], "code": ["01", "1", "x"]}
MODEL = aifsim.load(
    {
        "factors": {"x": {"values": [0, 1]}},
        "modalities": {
            n: {
                "values": v,
                "depends_on": ["x"],
                "table": np.random.default_rng(1).dirichlet(np.ones(len(v)), 2),
            }
            for n, v in LABELS.items()
        },
    }
)
CLEAN = "word,number,code\nNA,1,01\nNone,,1\nséché,10,x\ntrue,2,\n"
EXPECTED = aifsim.infer(
    MODEL,
    pandas.DataFrame(
        {
            "word": ["NA", "None", "séché", "true"],
            "number": [1, None, 10, 2],
            "code": ["01", "1", "x", None],
        }
    ),
)["x"].values


def filtered(tmp_path, content, model=MODEL, name="x"):
    (tmp_path / "data.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return aifsim.infer(model, tmp_path / "data.csv")[name]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        "sep=;\n" + CLEAN.replace(",", ";").replace(";10;", ";10,0;"),
        CLEAN.replace(",", " , ").replace("\n", " \n"),
        CLEAN.upper(),
        CLEAN.replace("é", "e\u0301"),
        "\n\n" + CLEAN.replace("\n", "\n\n  \n") + ",,\n,,\n",
        "".join(f"{k or 'day'},{line}\n,,,\n" for k, line in enumerate(CLEAN.splitlines())),
        CLEAN.replace("None,,", "None,n/a,").replace("2,\n", "2,NULL\n"),
        "time (s, ms);" + CLEAN.replace(",", ";").replace("\n", "\n0,5;")[:-4],
        "My study, day 3\nExported by the word counter\n\n" + CLEAN,
        CLEAN.replace(",1,", ",1.0,").replace(",10,", ",10.0,"),
        "".join(
            ",".join(f'"{cell}"' for cell in line.split(",")) + "\n" for line in CLEAN.splitlines()
        ),
        "".join(f",{line},note,\n" for line in CLEAN.splitlines()),
        CLEAN.replace("2,\n", "2"),
    ],
)
def test_the_result_is_the_clean_files(tmp_path, text):
    close(filtered(tmp_path, text), EXPECTED)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            CLEAN.replace("None", "Nine"),
            "row 3, column word: 'Nine' is not a label of word. Did you mean 'None'",
        ),
        (
            "title\n" + CLEAN.replace(",10,", ",none,"),
            r"row 5, column number: .* missing = \['none'\]",
        ),
        (CLEAN.replace("code", "cdoe"), "no column 'code'. Did you mean 'cdoe'"),
        (CLEAN.replace(",01", ",1.0"), "'1.0' is not a label of code"),
        (CLEAN.replace(",1,", ",1.000,"), "'1.000' is not a label"),
        ("".join(f"{line},{line}\n" for line in CLEAN.splitlines()), "two columns"),
        (CLEAN + "NA,1,x,extra\n", "Expected 3 fields in line 6, saw 4"),
        (CLEAN.encode("latin-1"), "not UTF-8"),
        (CLEAN.encode("utf-16-le"), "not UTF-8"),
        ("word,number,code\n", "no rows"),
        ("", "data.csv"),
    ],
)
def test_or_else_a_message_names_the_cause(tmp_path, content, message):
    with pytest.raises(aifsim.DataError, match=message):
        filtered(tmp_path, content)


def test_in_one_column_an_empty_row_between_others_is_a_missing_reading(tmp_path):
    found = filtered(tmp_path, "Days\n\numbrella\nyes\n\nno\n\n\n", spec("umbrella"), "weather")
    close(found[:2, 0], [9 / 11, 0.3 + 0.4 * 9 / 11])
    assert len(found) == 3


def test_numbers_with_a_decimal_comma(tmp_path):
    model = spec("tracking", {"data.order": "observe-act"})
    close(
        filtered(tmp_path, "range;throttle\n1,5;2\n;−0,25\n3;0", model, "mean"),
        filtered(tmp_path, "range,throttle\n1.5,2\n,-0.25\n3,0", model, "mean").values,
    )
    with pytest.raises(
        aifsim.DataError, match=r"row 2, column range: '1,500' is not a finite number"
    ):
        filtered(tmp_path, 'range,throttle\n"1,500",2', model, "mean")


DAYS = "day,umbrella\n1,yes\n2,\n3,no\n4,yes\n"
WEEK = "day,umbrella\nMon,\nTue,yes\nWed,no\nThu,\n"
TRACK = "t;range;throttle\n0;980;1\n1;1250;0\n2;995;2\n"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("umbrella", DAYS + "Total,\n", "row 6: this looks like units, a total or a note"),
        ("umbrella", DAYS + "\nChecked twice\nand signed\n", "row 8: this looks like"),
        ("umbrella", DAYS.replace("\n", "\n(days),\n", 1), "row 2: this looks like"),
        ("umbrella", WEEK + "Total,\n", "row 6: this looks like"),
        ("umbrella", WEEK + "Source: the porch,\n", "row 6: this looks like"),
        ("umbrella", "umbrella,mm\n,(rain)\nyes,3\nno,0\n", "row 2: this looks like"),
        ("tracking", TRACK + "\nSumme;3225;3\n", "row 6: this looks like"),
        ("tracking", TRACK + ";3225;3\n", "row 5: this looks like"),
        ("tracking", TRACK.replace("1250", "1.250"), "row 3, .* may be in the thousands"),
        ("tracking", TRACK.replace("1250", "1,250").replace(";", "\t"), "in the thousands"),
        ("tracking", TRACK.replace("980", "9,5").replace("995", "1.250,5"), "row 4, .*'1.250,5'"),
        ("tracking", TRACK.replace("0;1", ",5;1").replace("995", "9.5"), "another decimal mark"),
        ("tracking", "range,throttle\n1,inf\n", "row 2, column throttle: .* not a finite"),
        ("tracking", "range,throttle\n1,5,2\n", "Write a decimal comma as a point"),
        ("umbrella", "Umbrella,umbrella \nyes,no\n", "two columns match"),
        ("umbrella", 'note,umbrella\n"a,yes\nb,no\nc",no\n', "row 2: a quote mark"),
        ("umbrella", "trial,umbrella\n1,yes\n1.0,no\n", "'1.0' and '1' may be one trial or two"),
        ("umbrella", "trial,umbrella\ns1,yes\nS1,no\n", "row 3, .* may be one trial or two"),
        ("umbrella", "tick,umbrella\n0,yes\n1,no\n0,no\n", "row 4, column tick: it goes back"),
    ],
)
def test_what_could_be_misread_is_refused(tmp_path, name, content, message):
    with pytest.raises(aifsim.DataError, match=message):
        filtered(tmp_path, content, spec(name, {"data.order": "observe-act"}))


@pytest.mark.parametrize(
    ("content", "readings"),
    [
        ("day,umbrella\n,no\n2,yes\n3,no\nlast,no\n", ["no", "yes", "no", "no"]),
        ("kind,umbrella\nmean-reverting,no\nflat,yes\nsum of two,no\n", ["no", "yes", "no"]),
        ("kind,umbrella\nmax,no\nmin,yes\nmax,no\nmin,no\n", ["no", "yes", "no", "no"]),
        (WEEK, [None, "yes", "no", None]),
        ("Umbrella\n" + DAYS, ["yes", None, "no", "yes"]),
        ("t,umbrella,note\n1,,asleep\n2,yes,\n3,,gone home\n", [None, "yes", None]),
        ('umbrella,note\nyes,"wet\nfeet"\nno,\nno,\n', ["yes", "no", "no"]),
        ("rt,umbrella\n0.5,yes\n0.7,no\n0.4,no\nNA,yes\n", ["yes", "no", "no", "yes"]),
    ],
)
def test_unusual_rows_of_data_are_kept(tmp_path, content, readings):
    expected = aifsim.infer(spec("umbrella"), pandas.DataFrame({"umbrella": readings}))["weather"]
    close(filtered(tmp_path, content, spec("umbrella"), "weather"), expected)


def test_saved_scenarios_are_not_run_together(tmp_path):
    model = spec("bandit", {"parameters.trials": 1, "run.runs": 2, "run.ticks": 5})
    aifsim.save_csv(aifsim.run(model), tmp_path / "both.csv")
    with pytest.raises(aifsim.DataError, match=r"row 12, column tick: .* one scenario"):
        aifsim.infer(model, tmp_path / "both.csv", by="run", order="observe-act")


@pytest.mark.parametrize("suffix", [".csv.gz", ".tsv.gz", ".xlsx", ".parquet"])
def test_other_formats(tmp_path, monkeypatch, suffix):
    path = tmp_path / f"data{suffix}"
    frame = pandas.DataFrame(
        {
            "word": ["NA", "None", "séché", "true"],
            "number": [1, None, 10, 2],
            "code": ["01", "1", "x", None],
            "padding": "x" * 3000,
        }
    )
    if suffix == ".xlsx":
        frame.to_excel(path, index=False, startrow=2, startcol=1)
    elif suffix == ".parquet":
        frame.assign(padding=[c * 3000 for c in "abcd"]).to_parquet(path)
    else:
        frame.to_csv(path, index=False, sep="\t" if "tsv" in suffix else ",")
    close(aifsim.infer(MODEL, path)["x"], EXPECTED)
    with monkeypatch.context() as patch, pytest.raises(aifsim.LimitError, match="past the limit"):
        patch.setattr(aifsim.limits, "DATA_BYTES", path.stat().st_size + 1)
        aifsim.infer(MODEL, path)
    path.write_bytes(path.read_bytes()[:60])
    with pytest.raises(aifsim.DataError, match="cannot read this file"):
        aifsim.infer(MODEL, path)


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [("a.xlsx", "openpyxl", "excel"), ("a.parquet", "pyarrow", "parquet")],
)
def test_a_format_names_its_extra(monkeypatch, name, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(aifsim.DataError, match=rf"needs {module}.*\[{extra}\]"):
        aifsim.infer(MODEL, name)


CELLS = ["", " ", "yes", "1", "1.250", "0,5", "1e999", '"', "Total", "True", "9" * 30, "²", "\n"]


@pytest.mark.parametrize(
    ("name", "good"),
    [
        ("umbrella", {"umbrella": ["yes", "no"]}),
        ("tracking", {"range": [-2, 0, 7], "throttle": [1, 3]}),
    ],
)
def test_a_sound_file_is_read_rightly_and_a_damaged_one_read_or_refused(tmp_path, name, good):
    model, path = spec(name, {"data.order": "observe-act"}), tmp_path / "any.csv"

    def inferred(rows, separator):
        path.write_text("\n".join(separator.join(map(str, row)) for row in rows), encoding="utf-8")
        return aifsim.infer(model, path).arrays

    def attempt(draw):
        others = draw(lists(sampled_from(["t", "", "tick", "trial"]), max_size=2, unique=True))
        header, separator = draw(permutations([*good, *others])), draw(sampled_from(",;\t"))
        rows = [
            [
                draw(sampled_from(good.get(title, [1 if title == "trial" else k])))
                for title in header
            ]
            for k in range(draw(integers(1, 5)))
        ]
        try:
            found = inferred([header, *rows], separator)
        except (aifsim.Error, aifsim.Notice) as error:
            pytest.fail(f"a sound file is refused: {error}")
        frame = pandas.DataFrame(rows, columns=header)[list(good)]
        for key, cells in aifsim.infer(model, frame).arrays.items():
            close(found[key], cells, 0)
        for _ in range(draw(integers(1, 3))):
            row, at = rows[draw(integers(0, len(rows) - 1))], draw(integers(0, len(header)))
            row[at : at + draw(integers(0, 2))] = draw(lists(sampled_from(CELLS), max_size=2))
        found = inferred([header, *rows], draw(sampled_from([separator, "|"])))
        assert all(cells.size and np.isfinite(cells).all() for cells in found.values())

    fuzz(attempt, 4)


def test_a_pattern_gives_its_files_and_an_odd_one_is_blamed(tmp_path):
    for name, rows in (("b", 2), ("a", 3)):
        (tmp_path / f"{name}.csv").write_text("arm,outcome\n" + "left,win\n" * rows)
    pattern = tmp_path / "*.csv"

    def fitted(data):
        return aifsim.fit(spec("bandit"), data, order="act-observe")

    assert [(k, s.choices) for k, s in fitted(pattern).subjects.items()] == [("a", 3), ("b", 2)]
    with pytest.raises(aifsim.OutputError, match="also reads"):
        output("fit", SPECS / "bandit.toml", pattern, "--csv", tmp_path / "a.csv")
    with pytest.raises(aifsim.DataError, match=r"is a folder.*\*\.csv"):
        fitted(tmp_path)
    (tmp_path / "c.csv").write_text("arm,consent\nleft,yes\n")
    with pytest.raises(aifsim.DataError, match=r"c\.csv: .*'outcome', which is in 2 other files"):
        fitted(pattern)


def test_a_small_file_takes_little_memory(tmp_path):
    (path := tmp_path / "days.csv").write_text("umbrella\nyes\nno\n")
    aifsim.infer(spec("umbrella"), path)  # imports come first
    tracemalloc.start()
    try:
        aifsim.infer(spec("umbrella"), path)
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()
