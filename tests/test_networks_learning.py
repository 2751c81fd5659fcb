"""A Bayes net's tables from rows, against enumeration, pgmpy and pyAgrum."""

import numpy as np
import pandas
import pytest
from hypothesis import given

import aifsim
from aifsim.networks import expected_counts
from random_networks import RandomNetwork
from support import SPECS, answer, bit, close, output, peer, seeds, spec

pytestmark = pytest.mark.filterwarnings("ignore::aifsim.Notice")
BURGLARY = SPECS / "burglary.toml"


def tables(result):
    return {name: table.array() for name, table in result.spec.model.tables.items()}


def with_gaps(frame, share, seed=0):
    return frame.mask(np.random.default_rng(seed).random(frame.shape) < share)


def stepped(net, current, allowed, smoothing):
    """One step of EM on the whole joint. `allowed` has (row, label) weights for each variable."""
    axes, row = list(range(len(net.names))), len(net.names)
    joint = net.product([(current[name], net.tables[name][1]) for name in net.names])
    operands = [part for k, name in enumerate(net.names) for part in (allowed[name], [row, k])]
    weights = np.einsum(joint, axes, *operands, [*axes, row])
    totals = weights.sum(axis=tuple(axes))
    new = {}
    for name, (start, family) in net.tables.items():
        counts = np.einsum(weights / totals, [*axes, row], family) + smoothing
        sums = counts.sum(axis=-1, keepdims=True)
        new[name] = np.divide(counts, sums, out=np.array(start, float), where=sums > 0)
    return new, np.log(totals).sum()


@pytest.mark.parametrize("by_row", [False, True])
@given(seed=seeds)
def test_steps_equal_those_on_the_whole_joint(by_row, seed):
    net, random = RandomNetwork(seed, generic=seed % 2), np.random.default_rng(seed)
    frame, allowed = aifsim.sample(net.spec, random.choice([12, 150])).astype(object), {}
    parents = {parent for entry in net.entries.values() for parent in entry["depends_on"]}
    for name in net.names:
        allowed[name] = np.eye(net.sizes[name])[frame[name].to_numpy(int)]
        kind = random.choice(["whole", "gaps", "gaps", "soft", "absent"])
        gone = random.random(len(frame)) < 0.4 * (kind != "whole")
        gone[0] = False
        if kind == "soft":
            blur = random.random(allowed[name].shape) * (random.random((len(frame), 1)) < 0.7)
            allowed[name] = 2 * allowed[name] + blur
            soft = np.where(gone[:, None], np.nan, allowed[name])
            frame[[f"{name}={k}" for k in range(net.sizes[name])]] = soft
        frame[name] = frame[name].mask(gone)
        if kind == "soft" or (kind == "absent" and name in parents and seed % 2):
            gone |= kind == "absent"
            del frame[name]
        allowed[name][gone] = 1
    frame["id"], smoothing = range(len(frame)), random.choice([0, 0.5])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(expected_counts, "_CELLS_A_ROW", 0 if by_row else 10**9)
        patch.setattr(expected_counts, "_CELLS_A_TABLE", 0)
        found = aifsim.infer(
            net.spec, frame, "learn", smoothing=smoothing, iterations=3, tolerance=-1
        )
    current = {name: table for name, (table, _) in net.tables.items()}
    for log in found.history:
        last, (current, expected) = current, stepped(net, current, allowed, smoothing)
        close(log, expected)
    for name, cells in tables(found).items():
        close(cells, last[name])
    assert found.log_evidence == found.history[-1]


@pytest.mark.parametrize("smoothing", [0, 2])
def test_complete_rows_equal_pgmpy(smoothing):
    net = RandomNetwork(5, generic=True)
    frame = aifsim.sample(net.spec, 20_000).astype(int)
    model = peer("pgmpy.models").DiscreteBayesianNetwork()
    model.add_nodes_from(net.names)
    model.add_edges_from((p, n) for n in net.names for p in net.entries[n]["depends_on"])
    estimator = peer("pgmpy.parameter_estimator").DiscreteBayesianEstimator(
        prior_type="dirichlet", pseudo_counts=smoothing + 1e-13
    )
    fitted = {table.variable: table for table in estimator.fit(model, frame).parameters_}
    for name, cells in tables(aifsim.infer(net.spec, frame, "learn", smoothing=smoothing)).items():
        theirs = fitted[name]
        family = [*net.entries[name]["depends_on"], name]
        close(cells, theirs.values.transpose([theirs.variables.index(n) for n in family]))


def test_empty_cells_equal_pyagrum(tmp_path):
    pyagrum, data = peer("pyagrum"), tmp_path / "rows.csv"
    changes = {f"variables.{name}.table": [0.25, 0.75] for name in ("burglary", "earthquake")}
    frame = with_gaps(aifsim.sample(spec("burglary", changes), 300), 0.2)
    frame.dropna(how="all").to_csv(data, index=False)
    uniform = {f"variables.{name}.rules": [{"then": "uniform"}] for name in frame}
    spec("burglary", uniform).save(tmp_path / "start.bif")
    start = pyagrum.loadBN(str(tmp_path / "start.bif"))
    learner = pyagrum.BNLearner(str(data), start, [""])
    learner.useSmoothingPrior(1).useEMWithDiffCriterion(1e-12, 0.0).EMsetMaxIter(4)
    theirs = learner.learnParameters(start, False)
    found = aifsim.infer(tmp_path / "start.bif", data, "learn", smoothing=1, iterations=4)
    for name, table in found.spec.model.tables.items():
        axes = [name, *(parent.name for parent in reversed(table.parents))]
        close(table.array(), theirs.cpt(name).reorganize(axes).toarray())


def mixture(prior, rows, signs=5):
    sign = bit(for_each={"k": f"range({signs})"}, depends_on=["kind"], table=rows)
    return aifsim.load({"kind": "network", "variables": {"kind": bit(table=prior), "sign": sign}})


@pytest.mark.parametrize(("prior", "smoothing"), [([0.5, 0.5], 0), ([0.4, 0.6], 0.01)])
def test_a_hidden_variable_is_learned_from_a_symmetric_start(prior, smoothing):
    frame = aifsim.sample(mixture([0.3, 0.7], [[0.9, 0.1], [0.2, 0.8]]), 5000).drop(columns="kind")
    start = mixture(prior, np.full((2, 2), 0.5))
    with pytest.warns(aifsim.Notice, match="no column for 'kind'"):
        found = tables(aifsim.infer(start, frame, "learn", smoothing=smoothing))
    order = found["kind"].argsort()
    close([*found["kind"][order], *found["sign_3"][order, 0]], [0.3, 0.7, 0.9, 0.2], 0.03)


def test_rows_too_unlikely_for_floats():
    net = mixture([0.25, 0.75], [[0.999, 0.001], [0.001, 0.999]], 260)
    frame = pandas.DataFrame([[0] * 130 + [1] * 130, [0] * 260]).add_prefix("sign_")
    found = aifsim.infer(net, frame, "learn", learn="kind", iterations=1)
    close(found.history[0], 130 * np.log(0.000999) + np.log(0.25 * 0.999**260))
    close(tables(found)["kind"], [0.625, 0.375])
    close(tables(found)["sign_7"], net.model.tables["sign_7"].array())


def test_zeros_of_the_start_do_not_rule_out_the_data():
    net = mixture([1, 0], [[1, 0], [0.5, 0.5]], 1)
    frame = pandas.DataFrame({"kind": [0, 0, 1, None, 1], "sign_0": [0, 1, 1, 1, 1]})
    found = aifsim.infer(net, frame, "learn")
    close(found.history[-1], np.log(0.2) + 4 * np.log(0.8) + np.log(1 / 3 * (2 / 3) ** 2), 1e-5)
    with pytest.raises(aifsim.ImpossibleError, match="row 2: this row is impossible"):
        aifsim.infer(net, frame, "learn", learn="sign")


@pytest.mark.parametrize("suffix", ["toml", "bif", "xmlbif", "bif.gz"])
def test_the_command_saves_any_format_and_keeps_unseen_rows(tmp_path, suffix):
    data, out = tmp_path / "rows.csv", tmp_path / f"learned.{suffix}"
    data.write_text(
        "Calls\r\n\r\nBurglary;earthquake;alarm\r\nyes;no;YES\r\n;;\r\nno;no;no\r\nno;no;yes\r\n"
    )
    found = answer("infer", BURGLARY, data, "--task", "learn", "--out", out)
    assert found["tables"]["alarm"]["no"]["no"] == {"yes": 0.5, "no": 0.5}
    close(found["log_evidence"], np.log(1 / 3 * (2 / 3 * 0.5) ** 2))
    model = aifsim.load(out).model
    close(model.tables["alarm"].array()[..., 0], [[0.95, 1], [0.29, 0.5]])
    close(model.tables["john_calls"].array()[:, 0], [0.9, 0.05])


def test_controls_scenarios_and_mapped_columns(tmp_path):
    changes = {
        "variables.test": {"depends_on": ["treat"], "table": np.full((2, 2), 0.5)},
        "data": {"columns": {"disease": "'present' if sick else 'absent'"}, "where": "site != 9"},
    }
    data = tmp_path / "rows.csv"
    rows = "site,sick,treat,test\n1,1,yes,positive\n1,0,yes,?\n9,1,,negative\n2,0,no,negative\n"
    data.write_text(rows)
    found = aifsim.infer(spec("diagnosis", changes), data, "learn", scenario="meningitis")
    close(tables(found)["disease"], [1 / 3, 2 / 3])
    close(tables(found)["test"], np.eye(2), 1e-5)
    close(aifsim.decide(found.spec).utilities, [-40 / 3, -100 / 3])
    with pytest.raises(aifsim.DataError, match="row 4, column treat: a control needs a label"):
        aifsim.infer(spec("diagnosis", changes | {"data.where": False}), data, "learn")


@pytest.mark.parametrize(
    ("rows", "arguments", "message"),
    [
        ("alarm\nyes\nmaybe\n", "", "row 3, column alarm: 'maybe' is not a label"),
        ("a,b\nyes,no\n", "", "no cell has a label"),
        ("alarm=yes,alarm=no\n1,1\n-1,2\n", "", "row 3, column alarm=yes: a weight must be"),
        ("alarm=yes,alarm=no\n0,0\n", "", "row 2, .*no label of alarm has a weight"),
        ("alarm=yes,alarm=not\n1,1\n", "", "column alarm=not: 'not' is not a label"),
        ("alarm\nyes\n", "--smoothing -1", "smoothing is a count"),
        ("alarm\nyes\n", "--smoothing nan", "smoothing is a count"),
        ("alarm\nyes\n", "--learn alram", "no table 'alram'"),
        ("alarm\nyes\n", "--learn john_calls", "bear on no table"),
        ("alarm\nyes\n", "--by site", "no effect on a network"),
        ("alarm\nyes\n", "--task smooth", "has no time"),
        ("alarm\nyes\n", "--set data.order=observe-act", "data.order"),
    ],
)
def test_mistakes_are_named(tmp_path, rows, arguments, message):
    (tmp_path / "rows.csv").write_text(rows)
    with pytest.raises(aifsim.Error, match=message):
        output("infer", BURGLARY, tmp_path / "rows.csv", "--task", "learn", *arguments.split())
