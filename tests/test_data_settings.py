"""[data]: a study's files as they were saved, against a likelihood written out by hand."""

import attrs
import numpy as np
import pandas
import pytest
from scipy.special import log_softmax

import aifsim
from aifsim.data.arranging import read_recording
from aifsim.data.recording import for_agents
from aifsim.model.variables import Variable
from aifsim.simulation.replay import read_ticks
from oracles import reversal
from support import FAULTS, SHARED, answer, close, fault, output, spec

FILES = FAULTS / "data"
TRIALS = [(1, 1), (1, 1), (1, -1), (None, None), (2, 1), (2, -1), (1, 1)]
OTHERS = [(2, -1), (1, 1), (1, 1), (2, 1)]
GO_NO_GO = [{"cue": "cue", "keyPressed": "keyPressed"}, {"outcome": "outcome"}]


def model(**data):
    return fault("data/reversal", {"data": {"order": "act-observe"} | data})


def table(trials, **more):
    return pandas.DataFrame(trials, columns=["choice", "outcome"]).assign(**more)


def truth(*blocks):
    return sum(np.nansum(np.log(reversal(trials)["probability"])) for trials in blocks)


def scores(loaded, data, **options):
    return {k: v.log_likelihood for k, v in aifsim.fit(loaded, data, **options).subjects.items()}


def recorded(loaded, data, by=None):
    return read_ticks(loaded.scenario(None), data, by, None)


@pytest.mark.parametrize(
    ("name", "data", "expected"),
    [
        ("numbered", {}, {"7": -4.321111, "8": -4.321111}),
        ("two-people", {}, {"7": -2.393646, "8": -2.393646}),
        ("screens", {"where": "screen == 'pick'"}, {"all": -4.321111}),
        ("not-available", {}, {"all": -1.9497}),
        ("minus-one", {"missing": [-1]}, {"all": -1.9497}),
        ("minus-one", {"missing": {"Choice": [-1.0]}}, {"all": -1.9497}),
        ("missed-first", {}, {"all": -2.1197}),
    ],
)
def test_files_that_were_once_misread(name, data, expected):
    found = scores(model(**data), FILES / f"{name}.csv")
    assert found == pytest.approx(expected, abs=1e-6 if len(expected) > 1 else 5e-5)


def test_missed_responses_are_counted():
    arguments = "replay", FILES / "reversal.toml", FILES / "screens.csv", "--order", "act-observe"
    assert "16 responses were missed" in output(*arguments)
    assert answer(*arguments, "--set", "data.where=screen == 'pick'")["missed"] == 0
    assert recorded(model(), FILES / "missed-first.csv").missed.tolist() == [1, 0, 0, 0]


def test_a_code_is_not_taken_for_the_nearest_label():
    with pytest.raises(aifsim.DataError, match=r"row 3, .* missing = \[-1\]") as caught:
        aifsim.fit(model(), FILES / "minus-one.csv")
    assert "Did you mean" not in str(caught.value)


def test_rows_of_separators_and_summaries():
    with pytest.raises(aifsim.DataError, match=r"row 5: .* empty_rows"):
        aifsim.infer(fault("data/track"), FILES / "outage.csv")
    for rule, rows, speed in (("missing", 10, 10.0), ("skip", 5, 19.8)):
        mean = aifsim.infer(fault("data/track", {"data.empty_rows": rule}), FILES / "outage.csv")
        assert (len(mean["mean"]), round(float(mean["mean"][-1, 1]), 1)) == (rows, speed)
    with pytest.raises(aifsim.DataError, match=r"row 6: .* 'Mean'"):
        aifsim.infer(fault("data/track"), FILES / "summary-rows.csv")
    without = fault("data/track", {"data.where": "day not in ['Mean', 'SD']"})
    close(aifsim.infer(without, FILES / "summary-rows.csv")["mean"][-1], [30, 10], 0.02)


def test_subjects_and_blocks(tmp_path):
    parts = [(7, "a", TRIALS), (8, "a", OTHERS), (7, "b", OTHERS), (7, "a", TRIALS[:2])]
    frame = pandas.concat([table(rows, subjID=who, block=block) for who, block, rows in parts])
    frame.to_csv(path := tmp_path / "study.csv", index=False)
    arguments = "fit", FILES / "reversal.toml", path, "--order", "act-observe"
    found = answer(*arguments, "--by", "subjID", "--by", "block")["subjects"]
    assert {name: each["log_likelihood"] for name, each in found.items()} == pytest.approx(
        {"7/a": truth(TRIALS + TRIALS[:2]), "8/a": truth(OTHERS), "7/b": truth(OTHERS)}
    )
    assert scores(model(subject=False), frame) == pytest.approx(
        {"all": truth(TRIALS + 2 * OTHERS + TRIALS[:2])}
    )
    data = recorded(model(block="block"), frame)
    assert data.subjects == {"7": ["7/a", "7/b", "7/a (2)"], "8": ["8/a"]}
    assert data.by == ("subjID",) and list(data.only(["8"]).sequences) == ["8/a"]
    assert scores(model(block="block"), frame) == pytest.approx(
        {"7": truth(TRIALS, OTHERS, TRIALS[:2]), "8": truth(OTHERS)}
    )


def test_a_block_starts_learning_afresh():
    rows = {"arm": ["left", "left", "right"], "outcome": ["win", "loss", "win"]}
    frame = pandas.concat([pandas.DataFrame(rows).assign(run=k) for k in (1, 2)])
    loaded = spec("bandit", {"data": {"block": "run", "order": "act-observe"}})
    (node,) = aifsim.replay(loaded, frame).children.values()
    assert node["block"].values.tolist() == ["1", "2"]
    first, second = node["decisions/arm"].values
    close(second, first, 0)
    assert first[0, 0] == 0.5 < first[2, 0]


def test_several_files(tmp_path):
    paths = [tmp_path / "young.csv.gz", tmp_path / "old.tsv"]
    table(TRIALS, age=20).to_csv(paths[0], index=False)
    table(OTHERS, age=70).rename(columns=str.upper).iloc[:, ::-1].to_csv(paths[1], sep="\t")
    expected = {"young": truth(TRIALS), "old": truth(OTHERS)}
    assert scores(model(), paths) == pytest.approx(expected)
    assert list(scores(model(), [table(TRIALS), paths[1]])) == ["1", "old"]
    assert recorded(model(), paths).constants("age") == {"young": "20", "old": "70"}
    found = answer("infer", FILES / "reversal.toml", paths[1], "--order", "act-observe")
    close(found["marginals"]["good"]["1"], reversal(OTHERS)["belief"])
    for path, trials in zip(paths, (TRIALS, OTHERS), strict=True):
        table(trials, participant="p1").to_csv(path, index=False)
    with pytest.raises(aifsim.DataError, match=r"old.tsv, row 2, .*'p1' is also in .*young"):
        aifsim.fit(model(), paths)
    assert scores(model(), paths, by="participant") == pytest.approx({"p1": truth(TRIALS + OTHERS)})
    assert list(scores(model(subject=["file", "participant"]), paths)) == ["young/p1", "old/p1"]
    with pytest.raises(aifsim.DataError, match="given twice"):
        aifsim.fit(model(), [paths[0], paths[0]])
    table(OTHERS)[["choice"]].to_csv(paths[1], index=False)
    with pytest.raises(aifsim.DataError, match=r"old\.tsv: there is no column 'outcome'"):
        aifsim.fit(model(subject="file"), paths)


def test_a_covariate_is_constant_within_a_subject():
    frame = table(OTHERS, subject=[1, 2, 1, 2], group=list("abab"), rt=[1, 1, 1, 2], gap=None)
    data = recorded(model(), frame)
    assert data.constants("group") == {"1": "a", "2": "b"}
    for column, message in {
        "rt": "row 3, column rt: subject 2 has '2' here, and '1' in the data, row 1",
        "gap": "row 0, column gap: subject 1 has no value",
        "age": "no column 'age'",
    }.items():
        with pytest.raises(aifsim.DataError, match=message):
            data.constants(column)


def test_an_id_that_numbers_rows_is_no_subject():
    assert list(scores(model(), table(OTHERS, id=range(4)))) == ["all"]
    assert list(scores(model(), table(OTHERS, id=[1, 1, 2, 2], sub_id=list("abab")))) == ["a", "b"]


def test_trial_numbers():
    frame = table(2 * OTHERS, trial=[1, 2, 4, 5] * 2, who=list("aaaabbbb"), rt=range(8))
    with pytest.raises(aifsim.DataError, match=r"row 4, .* from 5 to 1.* apart: 'who'\."):
        aifsim.fit(model(), frame)
    close(scores(model(block="who"), frame)["all"], truth(OTHERS, OTHERS))
    close(scores(model(columns={"trial": False}), frame)["all"], truth(OTHERS + OTHERS))
    close(scores(model(columns={"trial": "who"}), frame)["all"], truth(OTHERS, OTHERS))
    with pytest.warns(aifsim.Notice, match="goes back.*'who'"):
        aifsim.fit(model(), frame.rename(columns={"trial": "trialNum"}))
    with pytest.warns(aifsim.Notice, match="row 1, column trial: this number is repeated"):
        aifsim.fit(model(), table(6 * OTHERS, trial=[1, *range(1, 24)]))


KEYS = {1: "f", 2: "j", None: None}
SIDE = "1 if {} == 'f' else 2"


def psychopy(folder):
    rows = ["key_resp.keys,key_resp.rt,trials.thisN,reward,participant,date,", ",,,,007,May 1,"]
    rows += [
        f"{KEYS[c] or 'None'},{'0.41' if c else ''},{k},{o or ''},007,May 1,"
        for k, (c, o) in enumerate(TRIALS)
    ]
    (folder / "007.csv").write_text("\n".join([*rows, ",,,,007,May 1,\n"]), encoding="utf-8-sig")
    columns = {"choice": SIDE.format("column['key_resp.keys']"), "outcome": "reward"}
    return {"where": "column['trials.thisN'] != ''", "missing": "None", "columns": columns}


def jspsych(folder):
    rows = ['"rt","stimulus","response","trial_type","trial_index","task","won"']
    for k, (choice, outcome) in enumerate(TRIALS):
        won = {1: "true", -1: "false", None: "null"}[outcome]
        rows += [
            f'"null","<p class=""big"">\n+, wait</p>","null","html","{2 * k}","",""',
            f'"512","<img>","{KEYS[choice] or "null"}","image","{2 * k + 1}","choice","{won}"',
        ]
    (folder / "data.csv").write_bytes("\r\n".join(rows).encode())
    columns = {"choice": SIDE.format("response"), "outcome": "1 if won else -1"}
    return {"where": "task == 'choice'", "columns": columns}


def eprime(folder):
    rows = [
        "C:\\Study\\reversal-1-1.edat3",
        "ExperimentName\tSubject\tRunning[Trial]\tTrial\tPick.RESP\tWin",
    ]
    rows += [f"reversal\t1\tPractice\t{k}\tF\t1" for k in (1, 2)]
    rows += [
        f"reversal\t1\tMain\t{k + 1}\t{(KEYS[c] or '').upper()}\t{int(o > 0) if c else 'NULL'}"
        for k, (c, o) in enumerate(TRIALS)
    ]
    (folder / "export.txt").write_bytes("\r\n".join(rows).encode("utf-16"))
    columns = {"choice": SIDE.format("column['Pick.RESP']"), "outcome": "2 * win - 1"}
    return {"encoding": "utf-16", "where": "column['Running[Trial]'] == 'Main'", "columns": columns}


def bids(folder):
    for run, trials in enumerate((TRIALS[:4], TRIALS[4:]), 1):
        events = table(trials, onset=4.5, duration=2).convert_dtypes()
        name = f"sub-01_task-reversal_run-{run}_events.tsv"
        events.to_csv(folder / name, sep="\t", index=False, na_rep="n/a")
    return {"subject": "file[:6]"}


@pytest.mark.parametrize("export", [psychopy, jspsych, eprime, bids])
def test_exports(tmp_path, export):
    loaded = model(**export(tmp_path))
    found = aifsim.fit(loaded, sorted(tmp_path.iterdir()))
    (subject,) = found.subjects.values()
    close(subject.log_likelihood, truth(TRIALS))
    assert found.recording.missed.sum() == 1
    rows = found.regressors()
    close(np.log(rows["probability"]).sum(), truth(TRIALS))
    assert export is not psychopy or rows["participant"].tolist() == ["007"] * 9


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("rt > 0.2", [0, 3]),
        ("not rt > 0.2", [1, 2]),
        ("rt != -1", [0, 1, 3]),
        ("kind != 'practice'", [1, 2, 3]),
        ("kind", [0, 2, 3]),
        ("'a' in kind and rt * 1000 > precision", [0, 3]),
        ("outcome == -1", [0]),
        ("kind != 'never'", [0, 1, 2, 3]),
    ],
)
def test_where_with_missing_cells(where, kept):
    frame = table(OTHERS, rt=[0.5, None, -1, 0.3], kind=["Practice", None, "main", "main"])
    data = recorded(model(where=where, missing=[-1]), frame)
    assert np.arange(4)[data.sheet.kept].tolist() == kept


def test_an_expression_is_missing_only_if_it_needs_a_missing_cell():
    frame = table(OTHERS, key=["space", None, "space", None], a=[1, 1, 0, 0], b=[None, 1, None, 2])
    for source, expected in {
        "1 if key == 'space' else 2": [0, -1, 0, -1],
        "2 if key == '' else 1": [0, 1, 0, 1],
        "2 if a else b": [1, 1, -1, 1],
        "1 if a else ''": [0, 0, -1, -1],
        2: [1, 1, 1, 1],
    }.items():
        assert (
            recorded(model(columns={"choice": source}), frame).actions[:4, 0].tolist() == expected
        )


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"columns": {"choise": "a"}}, "columns.choise: .* Did you mean 'choice'"),
        ({"columns": {"choice": "resp.key"}}, "no column 'resp.key'. Did you mean 'resp.keys'"),
        ({"columns": {"choice": "resp.keys + 1"}}, r"column\['a.b'\]"),
        ({"columns": {"choice": "outcome + 1"}}, "row 0: .* 0 is not a label of choice"),
        ({"columns": {"choice": "1 if kind > 0 else 2"}}, r"row 0: .* \[data\] missing"),
        ({"columns": {"choice": "__import__('os')"}}, "no function"),
        ({"where": "kind == 'test'"}, "holds on no row .* kind has 'main'"),
        ({"where": "knd == 'main'"}, "Did you mean 'kind'"),
        ({"block": "run number"}, "no column 'run number'"),
        ({"missing": {"chioce": [0]}}, "no column 'chioce'"),
        ({"missing": [[1]]}, "a string or a number"),
        ({"encoding": "utf-17"}, "expected an encoding"),
        ({"subjects": "a"}, "Did you mean 'subject'"),
        ({"ticks": [{"choice": "choice", "outcome": "outcome"}]}, "move it to the tick after"),
        ({"ticks": [{}], "columns": {"choice": "a"}}, "in the tick that it belongs to"),
    ],
)
def test_mistakes_are_named(data, message):
    with pytest.raises(aifsim.Error, match=message):
        aifsim.fit(model(**data), table(OTHERS, kind="main", **{"resp.keys": 1}))


@pytest.mark.parametrize(
    "data", [{"where": "kind != 'mian'"}, {"columns": {"choice": "1 if kind == 'mian' else 2"}}]
)
def test_a_string_that_no_cell_has_is_pointed_out(data):
    with pytest.warns(aifsim.Notice, match="no cell of kind is 'mian'. Did you mean 'main'"):
        recorded(model(**data), table(OTHERS, kind="main"))


def test_a_row_that_is_a_whole_trial():
    frame = pandas.DataFrame(
        {"cue": [1, 1, 2], "keyPressed": [1, 1, None], "outcome": [1, 0, None]}
    )
    for order in ("act-observe", "observe-act"):
        with pytest.raises(aifsim.DataError, match=r"neither order.* ticks = \[\{ cue ="):
            aifsim.fit(fault("data/go-no-go"), frame, order=order)
    long = {"cue": [1, None, 1, None], "keyPressed": [1, None] * 2, "outcome": [None, 1, None, 0]}
    expected = scores(fault("data/go-no-go"), pandas.DataFrame(long), order="observe-act")
    assert expected["all"] > 2 * np.log(0.5)
    for run in ({}, {"trials": 1, "ticks": 50}):
        loaded = fault("data/go-no-go", {"data.ticks": GO_NO_GO, "run": run})
        assert scores(loaded, frame) == pytest.approx(expected)
        assert recorded(loaded, frame).missed.tolist() == [0, 0, 0, 0, 1, 0]
    beliefs = aifsim.infer(loaded, frame).to_frame()
    assert beliefs[["row", "tick", "p(stim=2)"]].values[-2:].tolist() == [[2, 0, 1], [2, 1, 1]]


def test_a_last_tick_may_have_a_choice_and_others_none():
    loaded = fault("data/go-no-go", {"data.ticks": [{"cue": "cue"}, {"keyPressed": "key"}]})
    data = recorded(loaded, pandas.DataFrame({"cue": [1, 2], "key": [None, 1]}))
    assert data.actions[:, 0].tolist() == [-1, -1, -1, -1, 1, -1]
    assert data.missed.tolist() == [0, 1, 0, 0, 0, 0]


def test_numbers_beside_labels():
    scenario = model(columns={"gain": "cents / 100"}, missing={"cents": [999]}).scenario(None)
    labelled = scenario.model
    modalities = (*labelled.modalities, Variable("gain", (), "modality"))
    tables = {**labelled.tables, "gain": labelled.tables["outcome"]}
    mixed = attrs.evolve(
        scenario, model=attrs.evolve(labelled, modalities=modalities, tables=tables)
    )
    data = read_recording(mixed, table([(1, -1), (2, None)], cents=[999, -100]), None, None)
    nan = np.nan
    np.testing.assert_array_equal(data.readings, [[nan, nan], [1, nan], [nan, -1]])
    given = for_agents(mixed.model, data)
    np.testing.assert_array_equal(given, [[-1, nan], [1, nan], [-1, -1]])


public = pytest.mark.skipif(not (SHARED / "choices").exists(), reason="no public data")


@public
def test_public_go_no_go():
    loaded = fault("data/go-no-go", {"data.ticks": GO_NO_GO})
    found = scores(loaded, SHARED / "choices/gng_exampleData.txt")
    close(sum(found.values()), -964.828150, 1e-6)


@public
def test_public_two_step():
    ticks = [
        {"state": "'start'", "choice": "level1_choice"},
        {"state": "'A' if level2_choice < 3 else 'B'", "choice": "(level2_choice - 1) % 2 + 1"},
        {"reward": "reward"},
    ]
    document = {
        "controls": {"choice": {"values": [1, 2], "habit": [0.7, 0.3]}},
        "modalities": {
            "state": {"values": ["start", "A", "B"], "table": "uniform"},
            "reward": {"values": [0, 1], "table": "uniform"},
        },
        "agent": {"choice": "sample"},
        "data": {"ticks": ticks},
    }
    found = aifsim.fit(document, SHARED / "choices/ts_exampleData.txt").regressors()
    own = pandas.read_csv(SHARED / "choices/ts_exampleData.txt", sep="\t")
    pandas.testing.assert_frame_equal(found[own.columns], own)
    close(found["probability@0"], np.where(own["level1_choice"] == 1, 0.7, 0.3))
    close(found["probability@1"], np.where(own["level2_choice"] % 2, 0.7, 0.3))


@public
def test_public_iowa():
    paths = [
        SHARED / f"choices/IGTdata_{g}.txt" for g in ("healthy_control", "amphetamine", "heroin")
    ]
    outcome = {"values": ["win", "loss"], "depends_on": ["deck"], "rules": [{"then": "uniform"}]}
    habit = np.array([0.1, 0.2, 0.3, 0.4])
    document = {
        "controls": {"deck": {"values": [1, 2, 3, 4], "habit": habit}},
        "modalities": {"outcome": outcome},
        "agent": {"choice": "sample"},
        "data": {
            "order": "act-observe",
            "columns": {"outcome": "'win' if gain + loss > 0 else 'loss'"},
        },
    }
    found = aifsim.fit(document, paths)
    own = pandas.concat(pandas.read_csv(path, sep="\t") for path in paths)
    total = sum(each.log_likelihood for each in found.subjects.values())
    close(total, log_softmax(np.log(habit))[own["deck"] - 1].sum(), 1e-6)
    assert (found.recording.readings == 0).sum() == (own["gain"] + own["loss"] > 0).sum()
    groups = list(found.recording.constants("file").values())
    assert len(groups) == 129 and groups.count("IGTdata_healthy_control") == 48
