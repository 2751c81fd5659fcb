"""What objects show in a notebook and under `print`, and what tables say of themselves."""

import base64
import pickle
import re
from xml.etree import ElementTree

import numpy as np
import pytest
import tomli
import xarray

import aifsim
from aifsim.results import tables
from support import DATA, SPECS, bit, output, spec

ODD = "<b>[red]&$x$"


def cells(shown):
    page = ElementTree.fromstring(shown._repr_html_())
    assert {part.tag for part in page.iter()} <= {
        "div",
        "p",
        "table",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
    }
    return [[cell.text or "" for cell in row] for row in page.iter("tr")]


def words(text):
    return " ".join(str(text).split())


def test_everything_shows_as_a_table_with_its_text_intact():
    x = {"values": [ODD, "b"]}
    pay = {"r": {"depends_on": ["go", "x"], "table": np.eye(2)}}
    net = aifsim.load(
        {
            "kind": "network",
            "controls": {"go": x},
            "variables": {"x": x | {"table": [0.75, 0.25]}},
            "rewards": pay,
        }
    )
    said = {"controls": {"go": x}, "factors": {"x": x}, "rewards": pay, "run": {"discount": 0.5}}
    said |= {"modalities": {"o": bit(depends_on=["x"], table=np.eye(2))}}
    agent = aifsim.Agent(said)
    agent.step({"o": 0})
    shown = [net, net.model, net.model.factor("x"), aifsim.query(net, "x"), aifsim.decide(net)]
    shown += [aifsim.most_probable(net, {"go": "b"}), aifsim.explain(said), agent.explain()]
    shown += [aifsim.infer(said, aifsim.to_frame(aifsim.run(said, ticks=2)), order="observe-act")]
    for each in shown:
        assert any(ODD in cell for row in cells(each) for cell in row), type(each)
        assert ODD in str(each) and "\x1b" not in str(each)
    assert ["x", ODD, "0.75"] in cells(shown[3])
    solution = aifsim.solve(said)
    assert float(cells(solution)[-1][1]) == pytest.approx(2, abs=1e-3)
    assert "optimal value for ever" in str(solution)


def test_print_gives_what_the_command_does(tmp_path):
    burglary, tiger, delta = (SPECS / f"{name}.toml" for name in ("burglary", "tiger", "delta"))
    assert f"{aifsim.query(burglary, 'alarm')}\n" == output("query", burglary, "alarm")
    assert f"{aifsim.explain(tiger, tick=1)}\n" == output("explain", tiger, "--tick", 1)
    assert output("show", tiger) in f"{aifsim.load(tiger)}\n"
    assert ["shallow", "It looks three steps ahead."] in cells(aifsim.load(tiger))
    aifsim.save_csv(aifsim.run(delta, runs=2, ticks=30), data := tmp_path / "rows.csv")
    fit = aifsim.fit(delta, data, by="run", order="observe-act", starts=1)
    assert f"{fit}\n" == output(
        "fit", delta, data, "--by", "run", "--order", "observe-act", "--starts", 1
    )
    assert [row[0] for row in cells(fit)] == ["run", "0", "1"]


def test_large_things_are_cut_short():
    family = bit(for_each={"k": range(100)}, table="uniform")
    net = aifsim.load({"kind": "network", "variables": {"x": family}})
    joint = aifsim.query(net, [f"x_{k}" for k in range(18)], joint=True)
    for shown, rows in ((net, 100), (aifsim.query(net), 200), (joint, 2**18), (joint.joint, 2**18)):
        assert len(cells(shown)) == 65
        assert f"and {rows - 64:,} more rows" in shown._repr_html_() and len(str(shown)) < 30_000


def test_an_explanation_is_still_a_dataset():
    why = aifsim.explain(spec("tiger"))
    assert isinstance(why, xarray.Dataset) and str(pickle.loads(pickle.dumps(why))) == str(why)
    for part in (why.isel(policy=0), why[["utility"]], why.isel(step=0), why.isel(control=0)):
        assert str(part) == repr(part) and "xarray" in part._repr_html_()


def test_descriptions_reach_the_table_the_file_and_the_report(tmp_path):
    changes = {"metrics.dirty.description": ODD, "scenarios.exact.description": f"a\0{ODD}"}
    changes |= {"metrics.away": {"use": "total", "of": "person == 'away'"}, "scenarios.bare": {}}
    spec("roomba", changes).save(path := tmp_path / "odd.toml")
    chosen = "--scenario", "exact", "--scenario", "bare", "--runs", 2, "--ticks", 5
    printed = words(output("run", path, *chosen, "--out", tmp_path / "out.nc"))
    assert f"dirty {ODD}" in printed and f"exact a\\x00{ODD}" in printed
    assert "away The sum over the ticks of person == 'away'." in printed
    assert printed.count("A cleaning robot") == 1 and "tracking The share of ticks" in printed
    aifsim.report(tmp_path / "out.nc", page := tmp_path / "page.html")
    text = page.read_text("utf-8")
    assert "<dt>dirty</dt><dd>&lt;b&gt;" in text and "<dt>exact</dt>" in text and "<b>" not in text
    swept = words(output("sweep", path, *chosen, "--vary", "parameters.misread=0.1,0.2"))
    assert (
        f"dirty {ODD}" in swept
        and "coverage.bedroom" in swept
        and "0.3333 0.3333 0.3333" not in swept
    )
    with pytest.raises(aifsim.SpecError, match=r"metrics\.dirty\.description: expected a string"):
        spec("roomba", {"metrics.dirty.description": 3})


def test_results_with_no_descriptions_still_get_a_report(tmp_path):
    aifsim.report(DATA / "stored/results.nc", page := tmp_path / "page.html")
    assert "<h2>Scenarios</h2>" in page.read_text("utf-8")


def test_every_shipped_spec_scenario_and_metric_is_described():
    for name, description in aifsim.examples().items():
        said = tomli.loads((SPECS / f"{name}.toml").read_text("utf-8"))
        parts = [*said.get("scenarios", {}).values(), *said.get("metrics", {}).values()]
        assert description and all("description" in part for part in parts), name


@pytest.mark.parametrize("runs", [1, 3])
@pytest.mark.parametrize("size", [3, 8])
def test_a_mean_that_cannot_vary_is_not_printed(runs, size):
    metrics = {
        name: {"use": use, "for_each": {"k": range(size)}, "of": of}
        for name, use, of in [
            ("share", "fraction", "x == k"),
            ("elsewhere", "total", "x != k"),
            ("above", "fraction", "x > k"),
        ]
    }
    said = {"factors": {"x": {"values": range(size), "table": "uniform"}}, "metrics": metrics}
    rows = tables.metric_rows(aifsim.run(said, runs=runs, ticks=50))
    found = dict(rows)
    assert found["share"] == found["elsewhere"] == "" and found["above"]
    below = rows[[row[0] for row in rows].index("share") + 1]
    assert below[0].strip() == ("0" if size == 3 else "(least)") and below[1]


@pytest.mark.parametrize("scale", [1e-7, 1e-3, 1, 1e4])
@pytest.mark.parametrize("margin", [1e-4, -1e-4])
def test_an_intervals_ends_show_its_verdict(scale, margin):
    results = aifsim.run(spec("weather", {"scenarios": {"a": {}, "b": {}}}), runs=2, ticks=2)
    results["a/metrics/sunny"].values[:] = 0
    half = np.tan(0.475 * np.pi)  # Student's, for two values that lie 2 apart
    results["b/metrics/sunny"].values[:] = scale * (half + margin + np.array([-1, 1]))
    *_, interval, verdict = tables.difference_rows(results)[1]
    assert float(interval.split()[0]) == pytest.approx(scale * margin, rel=0.05)
    assert verdict == ("higher" if margin > 0 else "within chance") and "0.0000" not in interval


def test_the_report_marks_the_action_that_the_run_took(tmp_path):
    moves = {"go": {"values": list("abcdefghij")}}
    said = {"controls": moves, "factors": {"x": bit()}, "agent": {"lapse": 0.9}}
    said["rewards"] = {"r": {"depends_on": ["go"], "table": np.arange(10.0)}}
    results = aifsim.run(said, ticks=6)
    for label in "aj":
        results["main/actions/go"].values[0, 5] = "abcdefghij".index(label)
        aifsim.report(results, page := tmp_path / "page.html")
        text = page.read_text("utf-8")
        assert re.findall(r"<td>(\w)</td><td>[^<]*</td><td>taken", text) == [label]
        figure = base64.b64decode(re.findall('base64,(.*?)"', text)[-1]).decode()
        assert f"taken was go = {label}." in text and set(
            re.findall(r"(\w) \(taken\)", figure)
        ) == {label}


def test_weights_and_numbers_reach_the_rows_and_the_report(tmp_path):
    corridor = spec("corridor")
    results = aifsim.replay(corridor, SPECS / "corridor.csv", scenario="main")
    aifsim.save_csv(results, rows := tmp_path / "rows.csv")
    again = aifsim.replay(corridor, rows, scenario="main")
    assert again["main/beliefs/place"].equals(results["main/beliefs/place"])
    agent = aifsim.Agent(corridor)
    for distance, door in [(12.9, 0.15), (10.2, 0.95), (11.4, 0.3), (None, 0.05), (7.6, None)]:
        readings = {"distance": distance, "beside": door and {"door": door, "wall": 1 - door}}
        agent.step(readings, applied=None if distance == 12.9 else {"move": "forward"})
    aifsim.report(results, page := tmp_path / "page.html")
    stay = agent.decisions["move"].sel(move_value="stay").item()
    assert f"<td>stay</td><td>{stay:.4g}</td><td>taken" in page.read_text("utf-8")
