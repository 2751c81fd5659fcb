"""Reports and figures."""

import base64
import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib import image

import aifsim
from support import SPECS, TEMPERED, close, output, spec

HOSTILE = "<script>alert(1)<.script> $\\x{$ & 屋"


def headings(path):
    return [heading.split(":")[0] for heading in re.findall("<h2>(.*?)</h2>", path.read_text())]


def test_the_roomba_report_shows_in_a_browser(tmp_path):
    output("run", SPECS / "roomba.toml", "--runs", 5, "--out", tmp_path / "study.nc")
    output("report", tmp_path / "study.nc", page := tmp_path / "study.html")
    assert headings(page) == [
        "Model",
        "Scenarios",
        "Distance to the reference",
        "Convergence",
        "What happened",
        "What the agent believed",
        "Why it acted",
        "Spec",
    ]
    assert (
        not re.search(r'(src|href)="(?!data:)', page.read_text())
        and page.read_text().count("<img") == 7
    )
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    flags = (
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
        "--disable-component-update --disable-sync --window-size=960,5400"
    )
    sandbox = ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    subprocess.run(
        [
            browser,
            *flags.split(),
            *sandbox,
            f"--user-data-dir={tmp_path / 'profile'}",
            f"--screenshot={tmp_path / 'shot.png'}",
            page.as_uri(),
        ],
        check=True,
        capture_output=True,
        timeout=120,
    )
    pixels = image.imread(tmp_path / "shot.png")[..., :3]
    coloured = np.ptp(pixels, axis=2) > 0.3
    assert all(part.mean() > 0.001 for part in np.array_split(coloured[600:], 3))


def test_every_label_is_escaped(tmp_path):
    sensor = {
        "values": [HOSTILE, "_b"],
        "depends_on": [HOSTILE],
        "table": [[0.7, 0.3], [0.2, 0.8]],
        "utility": [1, 0],
    }
    document = {
        "controls": {f"go{HOSTILE}": {"values": [HOSTILE, "b"]}},
        "factors": {HOSTILE: {"values": [HOSTILE, "b"]}},
        "modalities": {f"see{HOSTILE}": sensor},
    }
    document |= {
        "scenarios": {HOSTILE: {}, "_plain": {}},
        "metrics": {HOSTILE: {"use": "mean", "of": "tick"}},
        "reference": {},
        "run": {"runs": 2, "ticks": 3, "trials": 2},
    }
    aifsim.report(aifsim.run(document), page := tmp_path / "page.html")
    assert "<script" not in page.read_text() and "Not shown" not in page.read_text()
    figures = re.findall('base64,(.*?)"', page.read_text())
    assert len(figures) == page.read_text().count("<img") > 0
    for data in figures:
        assert not [
            e
            for e in ElementTree.fromstring(base64.b64decode(data)).iter()
            if e.tag.endswith("script")
        ]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("run regulator --runs 9", "Regulation"),
        ("run bandit --runs 3", "Learning"),
        ("run gridworld --runs 2", "Why it acted"),
        ("run weather", "What happened"),
        ("run tiger --runs 1 --set run.record=[]", "Scenarios"),
        ("sweep umbrella --vary run.seed=1,2 --vary agent.inference=exact,mean-field", "Sweep"),
        ("fit bandit --recover 3 --free precision=1:5", "Recovery"),
    ],
)
def test_sections_appear_where_they_apply(tmp_path, arguments, expected):
    verb, name, *rest = arguments.split()
    output(verb, SPECS / f"{name}.toml", *rest, "--report", tmp_path / "page.html")
    assert expected in headings(tmp_path / "page.html")


@pytest.mark.parametrize(
    "changes",
    [
        {"parameters.n": 100, "run.ticks": 20, "agent.planner.horizon": 1},
        {"parameters.n": 3, "run.ticks": 100_000, "reference": {}},
    ],
)
def test_a_large_run_makes_a_small_page(tmp_path, changes):
    aifsim.report(
        aifsim.run(loaded := spec("apartment", changes)),
        page := tmp_path / "page.html",
        spec=loaded,
    )
    assert "What the agent believed" in headings(page) and page.stat().st_size < 2_000_000


def test_results_of_an_absent_plugin_still_get_a_report(tmp_path):
    aifsim.report(
        aifsim.run(
            spec("tiger", {"agent.inference": "tempered"}, plugins=[TEMPERED]),
            "shallow",
            runs=2,
            ticks=4,
        ),
        tmp_path / "page.html",
    )
    assert headings(tmp_path / "page.html") == [
        "Model",
        "Scenarios",
        "What happened",
        "What the agent believed",
        "Spec",
    ]


def test_figures_hold_the_results_numbers():
    results = aifsim.run(spec("roomba"), "main", runs=4, ticks=30)
    axes = aifsim.plot.beliefs(results, run=2, names=["person"]).axes[0]
    close(axes.images[0].get_array(), results["main/beliefs/person"][2].values.T)
    close(axes.lines[0].get_ydata(), results["main/states/person"][2].values)
    summed = sum(
        float(v.mean())
        for k, v in results["main/metrics"].data_vars.items()
        if k.startswith("distance.")
    )
    close(aifsim.plot.distance(results).axes[0].lines[0].get_ydata().mean(), summed)
    with pytest.raises(aifsim.DataError, match="not of a gaussian model"):
        aifsim.plot.regulator(results)
    assert len(aifsim.plot.graph(spec("burglary")).axes[0].texts) == 5 + 4
    assert (
        len(aifsim.plot.graph(spec("treasure-map")).axes[0].collections[0].get_offsets()) == 4 + 32
    )
