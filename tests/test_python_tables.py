"""Tables given as arrays, DataArrays, DataFrames, Series and functions."""

import copy
import itertools
import pickle
from fractions import Fraction

import numpy as np
import pandas
import pytest
import xarray
from scipy import sparse

import aifsim
from support import SPECS, bit, close, spec

X, GO, SEEN = ["a", "b", "c"], ["stay", "move"], ["low", "high"]
B = np.random.default_rng(0).dirichlet(np.ones(3), (3, 2))  # (x, go, x_next)
LABELLED = xarray.DataArray(B, {"x": X, "go": GO, "x_next": X})
LONG = LABELLED.to_series()
WIDE = LONG.unstack("x_next")


def document(table=B, **more):
    factor = {"values": X, "depends_on": ["x", "go"], "table": table}
    return {"controls": {"go": {"values": GO}}, "factors": {"x": factor}} | more


def sensor(**said):
    return document(
        modalities={"o": {"values": SEEN, "depends_on": ["x"], "table": [[0.5] * 2] * 3} | said}
    )


def row(x, go):
    return B[X.index(x), GO.index(go)]


def saved(loaded, tmp_path):
    loaded.save(tmp_path / "saved.toml")
    return aifsim.load(tmp_path / "saved.toml")


FORMS = {
    "array": B,
    "tuples": tuple(tuple(map(tuple, part)) for part in B),
    "transposed and shuffled": LABELLED.transpose("x_next", "go", "x").isel(
        x=[2, 0, 1], x_next=[1, 0, 2]
    ),
    "named axes alone": xarray.DataArray(B.T, dims=["x_next", "go", "x"]),
    "wide": WIDE.iloc[::-1, ::-1],
    "wide, levels swapped": WIDE.swaplevel(),
    "wide, unnamed": WIDE.rename_axis(index=[None, None], columns=None).swaplevel(),
    "wide, parents in columns": WIDE.reset_index(),
    "own labels down the side": WIDE.T,
    "series": LONG.sample(frac=1, random_state=0),
    "long": LONG.rename("p").reset_index().sample(frac=1, random_state=0),
    "long, categorical": LONG.rename("p").reset_index().astype({"x": "category", "p": "Float64"}),
    "xarray's frame": LABELLED.rename("x").to_dataframe(),
    "vectors": row,
    "by name": lambda go, x: row(x, go),
    "by position": lambda state, action: list(row(state, action)),
    "keywords": lambda **case: tuple(row(**case)),
    "dicts": lambda x, go: dict(zip(X[1:], row(x, go)[1:], strict=True)) | {"a": "rest"},
    "series by case": lambda x, go: WIDE.loc[x, go][::-1],
    "probabilities": lambda x_next, x, go: row(x, go)[X.index(x_next)],
    "parts": {
        "a": B[0],
        "b": LABELLED.sel(x="b"),
        "c": {"stay": WIDE.loc["c", "stay"], "move": row},
    },
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_model_and_file(form, tmp_path):
    loaded = aifsim.load(document(FORMS[form]))
    overridden = aifsim.load(
        aifsim.load(document(np.ones((3, 2, 3)) / 3)), {"factors.x.table": FORMS[form]}
    )
    for each in (loaded, saved(loaded, tmp_path), pickle.loads(pickle.dumps(loaded)), overridden):
        close(each.model.tables["x"].array(), B, 1e-15)


@pytest.mark.parametrize("name", ["roomba", "t-maze", "iowa", "burglary", "diagnosis", "tiger"])
@pytest.mark.parametrize("shown", [False, True])
def test_a_models_own_tables_load_back(name, shown):
    loaded = spec(name)
    model, changed = loaded.model, copy.deepcopy(loaded.base.document)
    families = {v.name: family for family, vs in getattr(model, "families", {}).items() for v in vs}
    for key, table in {**model.tables, **model.rewards}.items():
        owner = families.get(key, key)
        said = next(
            s[owner]
            for k, s in changed.items()
            if k not in ("metrics", "parameters") and isinstance(s, dict) and owner in s
        )
        if key in families:
            said = said.setdefault("members", {}).setdefault(key.removeprefix(f"{owner}_"), {})
        said.pop("rules", None)
        labelled = table.labelled().isel({key: 0} if key in model.rewards else {})
        said["table"] = aifsim.show(loaded, key) if shown else labelled
        if key in getattr(model, "priors", ()):
            said["initial"] = aifsim.show(loaded, f"{key}.initial") if shown else model.initial[key]
        if key in getattr(model, "log_preferences", ()):
            said.pop("utility", None)
            said["preference"] = (
                aifsim.show(loaded, f"{key}.preference") if shown else model.preference[key]
            )
    again = aifsim.load(changed).model
    for group in ("tables", "rewards", "priors"):
        for key, table in getattr(model, group, {}).items():
            close(getattr(again, group)[key].array(), table.array(), 1e-12)
    for key in getattr(model, "log_preferences", ()):
        close(again.preference[key], model.preference[key], 1e-12)


def test_labels_stand_for_certainty_even_if_they_look_like_syntax(tmp_path):
    labels = ["uniform", "*", "=x"]
    following = dict(zip(labels, np.roll(labels, -1), strict=True))
    for table in (
        following.get,
        pandas.Series(following),
        np.roll(labels, -1),
        pandas.DataFrame({"x": labels, "x_next": following.values()}),
    ):
        loaded = aifsim.load(
            {"factors": {"x": {"values": labels, "depends_on": ["x"], "table": table}}}
        )
        close(saved(loaded, tmp_path).model.tables["x"].array(), np.roll(np.eye(3), 1, axis=1))
    flip = aifsim.load({"factors": {"x": bit(table=lambda x: x == 0)}})
    close(flip.model.transition["x"], [[0, 1], [1, 0]])


def test_a_list_of_transitions_may_leave_out_the_impossible():
    edges = pandas.DataFrame({"x": [0, 0, 1], "x_next": [0, 1, 0], "p": [0.3, 0.7, 1.0]})
    model = aifsim.load({"factors": {"x": bit(depends_on=["x"], table=edges)}}).model
    close(model.tables["x"].array(), [[0.3, 0.7], [1, 0]])


def test_vectors_rewards_and_counts(tmp_path):
    by_step = xarray.DataArray([[0.0, 1], [2, 0]], {"o": SEEN[::-1], "step": [0, 1]})
    said = sensor(
        utility=by_step,
        learn={"counts": lambda x: X.index(x) + 1, "rate": pandas.Series({"high": 2, "low": 3})},
    )
    said["factors"]["x"]["initial"] = pandas.Series({"c": 0.5, "a": 0.2, "b": 0.3})
    said["controls"]["go"]["habit"] = lambda go: 0.75 if go == "stay" else 0.25
    pay = pandas.DataFrame(B[..., 0], X, GO)
    forms = (
        pay,
        pay.T,
        pay.stack(),
        pay.values,
        lambda go, x: pay.loc[x, go],
        LONG.xs("a", level=2).reset_index(),
    )
    said["rewards"] = {
        f"r{k}": {"depends_on": ["x", "go"], "table": t} for k, t in enumerate(forms)
    }
    model = saved(aifsim.load(said), tmp_path).model
    close(model.initial["x"], [0.2, 0.3, 0.5])
    close(model.priors["go"].array(), [0.75, 0.25])
    close(np.diff(np.log(model.preference["o"].transpose("step", "o")))[:, 0], [-2, 1])
    close(model.learned[0].counts.value.sum(axis=1), [1, 2, 3])
    close(model.learned[0].rate.value.ravel(), [3, 2])
    for table in model.rewards.values():
        close(table.array()[..., 0], pay)


MEANS, SDS = np.array([1.0, 2.0, 4.0]), np.array([0.5, 0.6, 0.7])
NORMALS = pandas.DataFrame({"sd": SDS, "mean": MEANS}, X)


@pytest.mark.parametrize(
    "table",
    [
        np.c_[MEANS, SDS],
        NORMALS,
        NORMALS.rename_axis("x").to_xarray(),
        NORMALS.rename_axis("x").reset_index(),
        {"mean": MEANS, "sd": NORMALS["sd"][::-1]},
        {"sd": list(SDS), "mean": lambda x: 2 ** X.index(x)},
        lambda x: NORMALS.loc[x],
        lambda x: (MEANS[X.index(x)], SDS[X.index(x)]),
    ],
)
def test_means_and_sds(table, tmp_path):
    reading = {"type": "number", "depends_on": ["x"], "table": table}
    loaded = aifsim.load(
        document(modalities={"o": reading}, agent={"use": "equations", "score": "0"})
    )
    close(saved(loaded, tmp_path).model.tables["o"].array(), np.c_[MEANS, SDS])
    one = aifsim.load(loaded, {"modalities.o.table": {"mean": MEANS, "sd": np.float32(0.5)}})
    close(one.model.tables["o"].array(), np.c_[MEANS, [0.5] * 3])


def test_gaussian_matrices(tmp_path):
    model = spec("tracking").model
    keys = {"initial_mean": "system.initial.mean", "initial_cov": "system.initial.cov"}
    keys |= {name: f"cost.{name}" for name in ("Q", "R", "target")}
    forms = (
        lambda m: m.T.isel({m.dims[0]: slice(None, None, -1)}),
        lambda m: m.to_pandas().iloc[::-1],
        lambda m: (
            pandas.DataFrame(m.values, *map(list, m.indexes.values())).iloc[::-1]
            if m.ndim == 2
            else m.values
        ),
        lambda m: (lambda i, j: m.loc[i, j]) if m.ndim == 2 else (lambda i: m.loc[i]),
    )
    for form in forms:
        changes = {keys.get(k, f"system.{k}"): form(2 * m) for k, m in model.matrices.items()}
        again = saved(spec("tracking", changes), tmp_path).model
        for name, matrix in model.matrices.items():
            close(again.matrices[name], 2 * matrix)
    forward = model.matrices["A"].rename(state="state_next", state_other="state").T
    close(spec("tracking", {"system.A": forward}).model.A, model.A)


def test_a_familys_function_reads_its_index(tmp_path):
    soiling = spec("roomba").base.document["parameters"]["soiling"]

    def dirt(dirt, room, r):
        if dirt == "dirty":
            return {"clean": 0.8, "dirty": 0.2} if room == r else "dirty"
        return "clean" if room == r else {"dirty": soiling[r], "clean": "rest"}

    def pickup(room, dirt):
        return [0.1, 0.9] if dirt[room] == "dirty" else [0.95, 0.05]

    changes = {"extends": SPECS / "roomba.toml", "factors": {"dirt": {"table": dirt}}}
    loaded = saved(aifsim.load(changes, {"modalities.pickup.table": pickup}), tmp_path)
    for name, table in spec("roomba").model.tables.items():
        close(loaded.model.tables[name].array(), table.array(), 1e-15)
    # Each member now has its own table, and a change to the family must still reach them.
    for change in ({"rules": [{"then": "dirty"}]}, {"table": lambda: "dirty"}):
        later = aifsim.load(loaded, {"factors.dirt": change}).model
        assert all(later.transition[f"dirt_{r}"][1].min() == 1 for r in soiling)


def test_a_familys_index_may_be_an_axis_and_exceptions_stay():
    first = xarray.DataArray([[0.1, 0.9], [0.2, 0.8], [0.3, 0.7]], {"k": [0, 1, 2], "x": [0, 1]})
    family = bit(for_each={"k": range(3)}, initial=first, members={2: {"initial": 0}})
    prize = {"for_each": {"k": range(3)}, "depends_on": ["x[k]"], "table": lambda x, k: x * k}
    model = aifsim.load({"factors": {"x": family}, "rewards": {"prize": prize}}).model
    close([model.initial[f"x_{k}"][0] for k in range(3)], [0.1, 0.2, 1])
    close([model.rewards[f"prize_{k}"].array()[1, 0] for k in range(3)], [0, 1, 2])


def test_scenarios_worlds_and_overrides_have_their_own_labels(tmp_path):
    said = {
        "parameters": {"n": np.int64(2)},
        "factors": {
            "x": {"values": "range(n)", "depends_on": ("x",), "table": lambda x: max(x - 1, 0)}
        },
        "environment": {"model": {"factors": {"x": {"initial": lambda: 1}}}},
        "scenarios": {
            "large": {"parameters": {"n": 4}},
            "still": {"parameters": {"n": 3}, "factors": {"x": {"table": np.eye(3)}}},
        },
    }
    before = copy.deepcopy(said["scenarios"]["large"])
    loaded = saved(aifsim.load(said), tmp_path)
    assert said["scenarios"]["large"] == before
    close(loaded.scenarios["large"].model.tables["x"].array(), np.eye(4)[[0, 0, 1, 2]])
    close(loaded.scenarios["large"].world.initial["x"], [0, 1, 0, 0])
    close(loaded.scenarios["still"].model.tables["x"].array(), np.eye(3))
    del said["scenarios"]
    assert aifsim.load(said, {"parameters.n": 5}).model.transition["x"].shape == (5, 5)


def test_a_function_may_name_a_parameter_and_a_rule_may_have_a_table():
    said = sensor(table=lambda x: {"low": "noise", "high": "rest"}) | {"parameters": {"noise": 0.2}}
    close(aifsim.load(aifsim.load(said), {"parameters.noise": 0.4}).model.likelihood["o"][0], 0.4)
    rules = [
        {"when": "go == 'stay'", "then": "=x"},
        {"depends_on": ["x"], "table": LABELLED.sel(go="move").T},
    ]
    close(
        aifsim.load(said, {"factors.x.rules": rules}).model.tables["x"].array(),
        np.stack([np.eye(3), B[:, 1]], 1),
    )


def test_tables_can_be_swept_and_set_on_a_live_agent():
    said = sensor() | {
        "metrics": {"last": {"use": "fraction", "of": "x == 'c'"}},
        "run": {"ticks": 5},
    }
    said["factors"]["x"]["initial"] = "a"
    found = aifsim.sweep(said, {"factors.x.table": [lambda x: x, lambda: "c"]}, jobs=1)
    close(found["main/metrics/last"].values.ravel(), [0, 0.8])
    agent = aifsim.Agent(said)
    agent.set({"factors.x.table": LABELLED.T})
    close(agent.model.tables["x"].array(), B)


def test_numpy_and_pandas_values_are_plain_numbers_and_lists():
    parameters = {
        "p": np.float32(0.5),
        "f": Fraction(1, 4),
        "on": np.True_,
        "k": np.arange(2),
        "by": pandas.Series({"a": 1}),
    }
    factors = {
        "x": {"values": pandas.Index(X)},
        "y": {"values": pandas.Series(X, X).unique()},
        "z": {"values": LABELLED["x"]},
        "w": {"values": dict.fromkeys(X).keys()},
    }
    found = aifsim.load(
        {"parameters": parameters, "factors": factors, "run": {"ticks": np.int8(3)}}
    )
    assert found.original["parameters"] == {
        "p": 0.5,
        "f": 0.25,
        "on": True,
        "k": [0, 1],
        "by": {"a": 1},
    }
    assert all(list(factor.labels) == X for factor in found.model.factors)


def with_cell(value):
    cells = B.copy()
    cells[1, 0, 2] = value
    return cells


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (B[:2], r"shape \(2, 2, 3\), and the axes \(x, go, x_next\) need \(3, 2, 3\)"),
        (B.transpose(2, 0, 1), "Put its axes in that order"),
        (B.T, "so it may be x_next. Put that axis last"),
        (with_cell(np.nan), "where x = 'b', go = 'stay', x_next = 'c' is NaN"),
        (with_cell(-1), "where x = 'b', go = 'stay', x_next = 'c' is -1"),
        (with_cell(2), "sum to 2.* where x = 'b', go = 'stay'"),
        (np.ma.masked_invalid(with_cell(np.nan)), "x = 'b', go = 'stay', x_next = 'c' is empty"),
        (B + 0j, "complex"),
        (LABELLED.rename(go="goo"), "axis 'goo'.*Did you mean 'go'"),
        (LABELLED.isel(go=0), "no axis for go"),
        (LABELLED.isel(x_next=0), "no axis for x_next"),
        (LABELLED.isel(x=[0, 1]), "where x = 'c'.* is missing"),
        (LABELLED.isel(x=[0, 1, 1, 2]), "where x = 'b'.* is given twice"),
        (LABELLED.assign_coords(x=["a", "b", "d"]), "along x, 'd' is not a label of x"),
        (xarray.DataArray(B[:2], dims=LABELLED.dims), "along x, it has 2 places and no labels"),
        (WIDE.iloc[:, :2], "x_next = 'c' is missing"),
        (WIDE.rename(columns={"c": "see"}), "'see' is not a label of x"),
        (WIDE.where(B[1, 0, 2] != WIDE), "x = 'b', go = 'stay', x_next = 'c' is empty or NaN"),
        (LONG.drop(("b", "move")), "where x = 'b', go = 'move' is missing"),
        (LONG.rename_axis([None] * 3), "ambiguous: it may be any of 'x', 'x_next'"),
        (LONG.reset_index().assign(note=1), "axes, and the table has only"),
        (lambda x, go: 1 / (x != "b") and x, "ZeroDivisionError where x = 'b', go = 'stay'"),
        (lambda x, go: None, "returned None where x = 'a', go = 'stay'"),
        (lambda x, go: 0.5, "returned 0.5 where x = 'a'"),
        (lambda x, go: "d", "where x = 'a', go = 'stay', 'd' is not a label"),
        (lambda x, go: {"d": 1}, "where x = 'a', go = 'stay', 'd' is not a label"),
        (lambda x, go: [1, 0], r"returned \[1, 0\] where x = 'a'"),
        (lambda x, go: [1, 0, np.nan], "returned nan where x = 'a'"),
        (lambda x, go: {"a": 0.5}, r"a\.stay: the probabilities sum to 0.5"),
        (lambda go, state: state, "Name each argument after a parent"),
        (lambda x, go, extra: x, "returned 'a' where .* since it takes x_next"),
        (sparse.csr_array(B[0]), "Give a NumPy array, a DataArray or a DataFrame"),
        (lambda state: state, "Name each argument after a parent"),
    ],
)
def test_a_mistake_names_its_place_and_case(table, message):
    with pytest.raises(aifsim.SpecError, match=rf"^spec: factors\.x\.table.*{message}"):
        aifsim.load(document(table))
    with pytest.raises(aifsim.SpecError, match=rf"scenarios?.odd.*factors\.x\.table.*{message}"):
        aifsim.load(document(scenarios={"odd": {"factors": {"x": {"table": table}}}}))


def test_what_is_too_large_is_refused_before_any_work():
    calls = itertools.count()
    said = {"factors": {"x": bit(for_each={"k": range(30)})}}
    for table, limit in (
        (lambda *x: next(calls), "250,000"),
        (np.broadcast_to(0.5, [2] * 31), "33,554,432"),
    ):
        said["modalities"] = {"o": bit(depends_on=["x"], table=table)}
        with pytest.raises(aifsim.LimitError, match=f"modalities.o.table.*limit of {limit}"):
            aifsim.load(said)
    assert next(calls) == 0


def test_a_function_is_refused_where_there_is_no_table():
    with pytest.raises(aifsim.SpecError, match=r"run\.ticks: a spec has no use for function"):
        aifsim.load(document(run={"ticks": lambda: 3}))
