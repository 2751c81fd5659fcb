"""The terms of a group's effects, from data and from tables of subjects as people save them."""

import numpy as np
import pandas
import pytest

import aifsim
from aifsim.fitting.group.covariates import read_terms
from aifsim.fitting.likelihood import read_choices
from aifsim.fitting.parameters import read_free
from support import close, spec

IDS, AGES = ["7", "8", "9", "10", "11", "12"], np.array([20, 30, 25, 41.5, 60, 33])
KINDS = ["control", "patient", "relative", "patient", "control", "control"]
PEOPLE = pandas.DataFrame({"id": IDS, "kind": KINDS, "age": AGES})
EFFECTS = {"precision": "age", "rate": ["kind"]}
STANDARD = (AGES - AGES.mean()) / AGES.std(ddof=1)
DESIGN = {
    (0, "kind=patient"): [0, 1, 0, 1, 0, 0],
    (0, "kind=relative"): [0, 0, 1, 0, 0, 0],
    (1, "age"): STANDARD,
}


def choices(people):
    """Later subjects have more rows, which must not weigh on a column's mean."""
    rows = people.loc[people.index.repeat(np.arange(len(people)) + 2)]
    return rows.assign(choice=1, outcome=1).reset_index(drop=True)


BARE = choices(PEOPLE[["id"]])


def terms(data, subjects=None, effects=EFFECTS, by="id"):
    scenario = spec("delta").scenario(None)
    recording = read_choices(scenario, data, by, None)
    return read_terms(recording, read_free(scenario, {}, {}), effects, subjects)


def check(found, expected=DESIGN):
    assert [(term.parameter, term.name) for term in found] == list(expected)
    close([term.values for term in found], [*expected.values()])


def test_columns_of_the_data_become_a_design_matrix():
    check(found := terms(choices(PEOPLE)))
    assert [term.baseline for term in found] == ["kind=control", "kind=control", "age=34.92"]
    close(found[2].sd, AGES.std(ddof=1))


TABLES = {
    "plain": PEOPLE,
    "zeros": PEOPLE.assign(id=[name.zfill(3) for name in IDS]),
    "floats": PEOPLE.assign(id=np.array(IDS, float)),
    "case": PEOPLE.assign(kind=[*KINDS[:3], " Patient", "CONTROL", "control"]).rename(
        columns=str.upper
    ),
    "order": PEOPLE.iloc[[4, 3, 2, 5, 1, 0], ::-1],
    "extra": pandas.concat([pandas.DataFrame({"id": ["99", "3"], "kind": "pilot"}), PEOPLE]),
    "repeated": pandas.concat([PEOPLE, PEOPLE[:2]]),
    "unused gaps": PEOPLE.assign(notes=[None] * 5 + ["late"]),
    "prefixed": PEOPLE.assign(id=[f"sub-{name:0>3}" for name in IDS]),
    "beside other numbers": PEOPLE.assign(
        id=[f"sub-{name}" for name in IDS], seat=IDS[::-1]
    ).rename(columns={"id": "participant_id"}),
    "another name": PEOPLE.rename(columns={"id": "code"}).assign(site=1).iloc[:, ::-1],
}


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
@pytest.mark.parametrize("form", ["frame", "csv", "semicolons", "xlsx"])
def test_a_table_of_subjects_is_read_as_it_was_saved(table, form, tmp_path):
    path = tmp_path / ("people.xlsx" if form == "xlsx" else "people.csv")
    if form == "xlsx":
        pytest.importorskip("openpyxl")
        table.to_excel(path, index=False)
    else:
        european = {"sep": ";", "decimal": ",", "encoding": "utf-8-sig"}
        table.to_csv(path, index=False, **(european if form == "semicolons" else {}))
    check(terms(BARE, table if form == "frame" else path))


def test_a_frame_may_have_the_ids_as_its_index():
    check(terms(BARE, PEOPLE.set_index("id")))


def test_text_is_compared_with_the_first_value_in_the_table():
    found = terms(BARE, PEOPLE.iloc[[1, 0, 2, 3, 4, 5]], {"rate": "kind"})
    check(found, {(0, "kind=control"): [1, 0, 0, 0, 1, 1], (0, "kind=relative"): np.eye(6)[2]})


@pytest.mark.parametrize(
    "ids",
    [["1.1", "1.10", "1e1", "10", "a", "b"], [str(2**60 + k) for k in range(6)]],
    ids=["alike", "long"],
)
def test_ids_that_look_alike_stay_apart(ids):
    people = PEOPLE.assign(id=ids)
    check(terms(choices(people[["id"]]), people))
    with pytest.raises(aifsim.DataError, match=f"no row for the subject '{ids[1]}'"):
        terms(choices(people[["id"]]), people.drop(1))


def test_the_data_may_have_the_prefix():
    check(terms(choices(PEOPLE[["id"]].assign(id=[f"P{name}" for name in IDS])), PEOPLE))


def test_a_colon_names_the_baseline():
    others = {(0, "kind=control"): [1, 0, 0, 0, 1, 1], (0, "kind=relative"): np.eye(6)[2]}
    check(found := terms(BARE, PEOPLE, {"rate": "kind:Patient"}), others)
    assert found[0].baseline == "kind=patient"
    coded = PEOPLE.assign(kind=[1, 2, 3, 2, 1, 1])
    others = {(0, "kind=1"): [1, 0, 0, 0, 1, 1], (0, "kind=3"): np.eye(6)[2]}
    check(terms(choices(coded), None, {"rate": "kind:2"}), others)
    asked = PEOPLE.rename(columns={"age": "Q1: age"})
    check(terms(BARE, asked, {"rate": "Q1: age"}), {(0, "Q1: age"): STANDARD})


def test_files_are_groups_or_subjects(tmp_path):
    def saved(parts):
        for name, part in parts.items():
            part.to_csv(tmp_path / f"{name}.csv", index=False)
        return [tmp_path / f"{name}.csv" for name in parts]

    paths = saved({"well": choices(PEOPLE[:3]), "ill": choices(PEOPLE[:3])})
    effects = {"rate": "file", "precision": "age"}
    ages = np.tile(AGES[:3], 2)
    expected = {(0, "file=ill"): [0, 0, 0, 1, 1, 1], (1, "age"): (ages - 25) / ages.std(ddof=1)}
    check(terms(paths, PEOPLE, effects, ["file", "id"]), expected)
    paths = saved({f"S{name}": BARE[["choice", "outcome"]] for name in IDS})
    check(terms(paths, PEOPLE.assign(id=[f"s{name}" for name in IDS]), by=None))


@pytest.mark.parametrize(
    ("table", "effects", "message"),
    [
        (PEOPLE.drop(2), EFFECTS, "column 'id' has no row for the subject '9'"),
        (PEOPLE.drop(2).rename(columns={"id": "code"}), EFFECTS, "'code' has no row .* '9'"),
        (
            PEOPLE.rename(columns={"id": "code"}).assign(seat=IDS[::-1]),
            EFFECTS,
            "'code', 'seat'.* Name the right one 'id'",
        ),
        (PEOPLE.assign(age=[1, 2, None, 4, 5, 6]), EFFECTS, "row 2, column age: subject 9 has no"),
        (PEOPLE.assign(kind=[*KINDS[:5], "NA"]), EFFECTS, "column kind: subject 12 has no value"),
        (PEOPLE.assign(age=[1, 2, "?", 4, 5, 6]), EFFECTS, r"numbers, and also the text '\?'"),
        (PEOPLE.assign(age=["1e999", *"23456"]), EFFECTS, "not finite"),
        (PEOPLE.assign(age=30), EFFECTS, "every subject has the age '30'"),
        (pandas.concat([PEOPLE, PEOPLE[:1].assign(age=9)]), EFFECTS, "subject 7 has '9' here"),
        (PEOPLE.assign(born=2020 - AGES), {"rate": ["age", "kind", "born"]}, "'age', 'born' are"),
        (PEOPLE.assign(ill=[0, 1, 0, 1, 0, 0]), {"rate": ["kind", "ill"]}, "collinear"),
        (PEOPLE.assign(name=list("abcdef")), {"rate": "name"}, "only 6 subjects"),
        (PEOPLE, {"rate": "kind:contrl"}, "no subject has the kind 'contrl'. Did you mean"),
        (PEOPLE.assign(id=["c7", "p8", "c9", "p10", "c11", "c12"]), EFFECTS, "It has 'c7', 'p8'"),
        (PEOPLE.drop(columns="id").assign(age=IDS), {"rate": "age"}, "'kind' has no row"),
        (
            PEOPLE.drop(columns="id").assign(subject=list("abcdef"), seat=IDS),
            EFFECTS,
            "'subject' has no row",
        ),
        (PEOPLE, {"rate": "ages"}, "no column 'ages'. Did you mean 'age'"),
        (PEOPLE, {"rat": "age"}, "rat has an effect, but is not free. Did you mean 'rate'"),
        (PEOPLE, {"rate": 3}, "takes a column's name"),
    ],
)
def test_bad_tables_and_effects_are_refused(table, effects, message):
    with pytest.raises(aifsim.DataError, match=message):
        aifsim.fit(spec("delta"), BARE, by="id", group=True, effects=effects, subjects=table)


def test_a_covariate_may_not_vary_within_a_subject():
    data = choices(PEOPLE)
    data.loc[3, "age"] = 31
    with pytest.raises(aifsim.DataError, match="row 3, column age: subject 8 has '31' here"):
        aifsim.fit(spec("delta"), data, by="id", group=True, effects=EFFECTS)


@pytest.mark.parametrize("data", [BARE[:2], BARE.drop(columns="id")])
def test_a_single_subject_is_no_group(data):
    with pytest.raises(aifsim.DataError, match="a single subject"):
        aifsim.fit(spec("delta"), data, group=True)
