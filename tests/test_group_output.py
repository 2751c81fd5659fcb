"""What a group's fit shows and saves, and how it combines with the other options."""

import contextlib
import html
import json

import attrs
import numpy as np
import pandas
import pytest
import xarray
from scipy.special import expit, logit

import aifsim
from aifsim.cli.fit_output import Findings
from aifsim.fitting.selection import select
from aifsim.fitting.study import Study
from support import DATA, answer, close, output, peer, spec

# P(left) is the logistic of the bias, whatever has happened.
COIN = """format = 1
parameters = { bias = 1, idle = 0 }
controls.arm.values = ["left", "right"]
modalities.outcome = { values = ["win", "loss"], depends_on = ["arm"], table = [[0.8, 0.2], [0.2, 0.8]] }
data = { subject = "who", order = "act-observe" }
agent = { use = "equations", choice = "sample", score = "bias + idle if arm == 'left' else 0" }
run.ticks = 41
"""  # noqa: E501
NUMPY_AGENT = """
import attrs, numpy as np, aifsim

class Coin(aifsim.AgentPlugin):
    @attrs.frozen
    class Options:
        bias: aifsim.Quantity = aifsim.Quantity.option(0.0)

    def start(self, batch):
        return {}

    def step(self, state, readings, actions, batch):
        left = np.ones(batch.lanes) / (1 + np.exp(-self.options.bias.array(batch.numbers)))
        return aifsim.Step({}, np.array([left, 1 - left]))

aifsim_agents = aifsim.hookimpl(lambda: {"coin": Coin})
"""
NAMES, KINDS = ["=1+1", "<b>two</b>", "$3$", *"defgh"], ["well", "<i>ill</i>"] * 4
TERM = "kind=<i>ill</i>"
LEFT = np.random.default_rng(0).random((8, 40)) < np.tile([0.5, 0.9], 4)[:, None]
FIT = "fit", "free.toml", "choices.csv", "--group", "--ess", 100
EFFECT = "--subjects", "people.csv", "--effect", "bias=kind"


@pytest.fixture(scope="module", autouse=True)
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    (folder / "fixed.toml").write_text(COIN)
    (folder / "free.toml").write_text(COIN + 'fit.bias = { range = [-4, 4], prior = "normal:3:1" }')
    (folder / "idle.toml").write_text(COIN + "fit = { idle.range = [-4, 0], group.mean = 0.7 }")
    arms = np.where(LEFT, "left", "right").ravel()
    frame = pandas.DataFrame({"who": np.repeat(NAMES, 40), "arm": arms, "outcome": "win"})
    frame.to_csv(folder / "choices.csv", index=False)
    pandas.DataFrame({"who": NAMES, "kind": KINDS}).to_csv(folder / "people.csv", index=False)
    with contextlib.chdir(folder):
        yield frame


@pytest.fixture(scope="module")
def fit():
    effects = {"bias": "kind"}
    return aifsim.fit(
        "free.toml", "choices.csv", group=True, effects=effects, subjects="people.csv", ess=100
    )


def log_likelihood(left, bias):
    return np.log(expit(np.where(left, 1, -1) * bias))


def test_json_has_the_group_and_repeats_from_a_seed(fit):
    found, tree = answer(*FIT, *EFFECT, "--jobs", 1), fit.to_datatree()
    group, posterior = found["group"]["bias"], tree["posterior"]
    assert list(group) == ["mean", "spread", "effects"] and list(group["effects"]) == [TERM]
    shown = {"mean": group["mean"], "spread": group["spread"], "effect": group["effects"][TERM]}
    for name, summary in shown.items():
        assert list(summary) == ["mean", "sd", "low", "high", "ess", "r_hat"]
        draws = posterior[name].values
        expected = draws.mean(), draws.std(ddof=1), *np.quantile(draws, [0.025, 0.975])
        close([*summary.values()][:4], expected)
        assert summary["ess"] >= 100 and summary["r_hat"] < 1.01
    assert shown["effect"]["low"] > 0
    assert found["log_evidence"] == {"value": fit.group.evidence.log, "se": fit.group.evidence.se}
    own = [found["subjects"][name]["estimates"]["bias"] for name in NAMES]
    close([e["value"] for e in own], posterior["value"].mean(["chain", "draw"])[:, 0])
    close([e["se"] for e in own], posterior["value"].std(["chain", "draw"], ddof=1)[:, 0])
    assert found["free"]["bias"]["prior"] is None
    assert found["group_priors"] == {"mean": 1.5, "effect": 1, "spread": 1}
    assert answer(*FIT, *EFFECT, "--seed", 1)["group"] != found["group"]


def test_the_table_is_on_the_parameters_own_scale(fit, capsys):
    mean, effect, spread = fit.group.figures
    typical = 8 * expit(mean) - 4
    change = 8 * expit(mean + effect) - 4 - typical
    members = 8 * expit(mean + spread * np.random.default_rng(0).normal(size=(1000, len(mean))))
    table = fit.group.to_frame()
    close(table["mean"], [typical.mean(), members.std(axis=0).mean(), change.mean()], 0.002)
    low, high = np.quantile(change, [0.025, 0.975])
    assert TERM in str(fit.group) and str(fit).startswith(str(fit.group))
    assert f">{next(iter(fit.subjects))}<" in fit._repr_html_()
    Findings({"free.toml": fit}).print()
    printed = " ".join(capsys.readouterr().out.split())
    assert f"{TERM} {change.mean():+.1f} {low:+.1f} to {high:+.1f} > 0.99" in printed
    assert f"sample size is {int(min(s.ess for s in fit.group.summaries)):,}," in printed
    assert "at kind=well" in printed and "do not apply" in printed and "normal(3" not in printed


def test_seven_parameters_fit_the_terminal(fit, capsys):
    """One parameter's draws stand for seven, which would take long to sample."""
    names = [*spec("two-step").scenario(None).fit.free]
    free, draws = [attrs.evolve(fit.free[0], name=name) for name in names], fit.group.sample.draws
    draws = draws._replace(figures=draws.figures[[0] * 7 + [1] + [2] * 7])
    model, sample = attrs.evolve(fit.group.model, size=7), fit.group.sample._replace(draws=draws)
    group = attrs.evolve(fit.group, model=model, free=free, sample=sample)
    subjects = {
        f"sub-{k:03}": attrs.evolve(own, estimates=dict.fromkeys(names, own.estimates["bias"]))
        for k, own in enumerate(fit.subjects.values())
    }
    Findings({"": attrs.evolve(fit, free=free, group=group, subjects=subjects)}).print()
    lines = capsys.readouterr().out.splitlines()
    assert len(names) == 7 and max(map(len, lines)) <= 100
    assert sum(line.startswith("sub-000") for line in lines) == 1


def test_models_are_compared_by_their_groups_evidence(fit):
    arguments = *FIT, *EFFECT, "--compare", "idle.toml", "--compare", "fixed.toml"
    found = answer(*arguments, "--report", "study.html", "--simulate", 10)
    table, specs = found["comparison"], found["specs"]
    assert list(table) == ["free.toml", "idle.toml", "fixed.toml"]
    assert specs["idle.toml"]["group"]["idle"]["effects"] == {}
    close(table["free.toml"]["log_evidence"], fit.group.evidence.log)
    close(table["idle.toml"]["log_evidence_se"], specs["idle.toml"]["log_evidence"]["se"])
    close(table["fixed.toml"]["log_evidence"], log_likelihood(LEFT, 1).sum())
    each = np.array([[s["log_evidence"] for s in specs[k]["subjects"].values()] for k in table])
    close([r["expected_frequency"] for r in table.values()], select(each.T).expected_frequency)
    with open("study.html", encoding="utf-8") as file:
        page = file.read()
    for heading in ("Group", "Effects", "Subjects", "Predictive check", "Convergence"):
        assert f"<h2>{heading}: free.toml</h2>" in page
    assert "<td>prior of means</td><td>normal(0, 1.5)</td><td>normal(0, 0.7)</td>" in page
    assert "<i>" not in page and "<b>" not in page and "Effects: idle" not in page
    methods = html.unescape(page.partition("<h2>Methods")[2])
    for words in ("16 chains", "mean normal(0, 0.7)", f"{TERM} on bias (against kind=well)"):
        assert words in methods
    assert "mode of" not in methods and "normal(3" not in page


def test_a_group_may_be_compared_with_individuals(fit, capsys):
    fits = {"pooled": fit, "apart": aifsim.fit("free.toml", "choices.csv")}
    assert list(aifsim.compare(fits).index) == ["pooled", "apart"]
    Findings(fits).print()
    printed = " ".join(capsys.readouterr().out.split())
    assert "one by one for apart" in printed and "bias -4 to 4 -4 to 4, normal(3, 1)" in printed
    with pytest.raises(aifsim.DataError, match="only a group's fit"):
        fits["apart"].to_datatree()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        *(
            ([*FIT[:3], option, value], f"{option} is for the fit of a group")
            for option, value in {
                "--effect": "bias=kind",
                "--subjects": "people.csv",
                "--ess": 400,
                "--out": "draws.nc",
                "--spread": 0,
            }.items()
        ),
        ([*FIT, "--effect", "bias"], "takes PARAMETER=COLUMN"),
        ([*FIT, "--effect", "bias=kind,"], "takes PARAMETER=COLUMN"),
        ([*FIT, "--ess", 0], "ess must be from 1"),
        ([*FIT, "--starts", 3], "Leave out --starts"),
        ([*FIT, "--prior", "bias=normal:0:1"], "Leave out --prior"),
        ([*FIT, "--effect-size", 1], "Add --recover"),
        ([*FIT, "--out", "absent/draws.nc"], "absent"),
        ([*FIT, *EFFECT, "--csv", "people.csv"], "also reads or writes"),
        (["fit", "fixed.toml", *FIT[2:]], "needs a free parameter"),
        (["fit", "fixed.toml", *FIT[2:], "--compare=free.toml", "--out=a.nc"], "no free parameter"),
        ([*FIT, "--compare=idle.toml", "--effect", "idle=age"], "no column 'age'"),
        ([*FIT, "--compare=idle.toml", "--effect", "idel=who"], "Did you mean 'idle'"),
        ([*FIT, "--compare=fewer.toml"], "not of the same subjects"),
        ([*FIT, "--compare=never.toml"], "never makes this choice"),
        ([*FIT[:2], "--group", "--recover=8", *EFFECT], "Leave out the data, --subjects"),
        ([*FIT[:2], "--group", "--recover=8", "--effect-size=nan"], "size must be from"),
        ([*FIT[:2], "--group", "--recover=2"], "only 2 subjects"),
    ],
)
def test_bad_options_are_refused_before_anything_is_sampled(arguments, message, monkeypatch):
    changes = {"fewer": "data.where = \"who != 'd'\""}
    changes["never"] = (
        'agent = { use = "active-inference", planner = { use = "scripted", actions = ["left"], repeat = true } }'  # noqa: E501
    )
    for name, change in changes.items():
        with open(f"{name}.toml", "w") as file:
            file.write(f'extends = "free.toml"\n{change}')
    monkeypatch.delattr(Study, "as_group")
    with pytest.raises(aifsim.Error, match=message):
        output(*arguments)


def test_chains_that_disagree_give_no_result(monkeypatch, tmp_path):
    monkeypatch.setattr("aifsim.fitting.group.sampling.R_HAT", 1 + 1e-9)
    monkeypatch.setattr("aifsim.fitting.group.sampling._MOST_SWEEPS", 300)
    with pytest.raises(aifsim.ConvergenceError, match=r"free\.toml: the group's chains did not"):
        output(*FIT, "--out", tmp_path / "draws.nc", "--csv", tmp_path / "people.csv")
    assert not [*tmp_path.iterdir()]


def check_tree(tree):
    """Its parts agree with each other, by the model's own formula."""
    assert set(tree.children) == {"posterior", "log_likelihood", "observed_data", "constant_data"}
    assert tree.attrs["group_format_version"] == 1 and "equations" in tree.attrs["spec"]
    assert json.loads(tree.attrs["ranges"]) == {"bias": [-4, 4]}
    assert tree["posterior"]["effect"].dims == ("chain", "draw", "term")
    assert tree["posterior"]["term"].values.tolist() == [f"bias: {TERM}"]
    close(tree["constant_data"]["x"], [[0, 1] * 4])
    choices = tree["observed_data"]["choices"]
    assert json.loads(choices.attrs["labels"]) == {"arm": ["left", "right"]}
    choices = choices.sel(control="arm")
    for name, left in zip(NAMES, LEFT, strict=True):
        own = choices.values[(choices["subject"] == name) & (choices >= 0)]
        assert np.array_equal(own == 0, left)
        bias = tree["posterior"]["value"].sel(subject=name).values
        expected = log_likelihood(left, bias).sum(axis=-1)
        close(tree["log_likelihood"]["choices"].sel(subject=name), expected, 1e-6)


def test_the_draws_are_saved_for_arviz(fit):
    output(*FIT, *EFFECT, "--out", "draws.nc")
    check_tree(tree := xarray.load_datatree("draws.nc", engine="h5netcdf"))
    assert tree["posterior"].equals(fit.to_datatree()["posterior"])
    sizes = peer("arviz_stats.base").array_stats.ess(tree["posterior"]["mean"].values[..., 0])
    close(sizes, fit.group.summaries[0].ess)
    for refused in ("draws.nc", tree):
        with pytest.raises(aifsim.DataError, match="a group's posterior draws"):
            aifsim.report(refused, "draws.html")


def test_a_stored_posterior_opens_whole():
    check_tree(xarray.load_datatree(DATA / "stored/group-format-1.nc", engine="h5netcdf"))


def test_the_predictive_check_draws_from_the_posterior(fit):
    """Given the draw, a group's count of left choices is a sum of binomials."""
    chances = expit(fit.group.values()[0])
    within = (40 * chances * (1 - chances)).sum(axis=0).mean()
    between = (40 * chances).sum(axis=0).var()
    check = fit.simulate(2000).sel(curve="arm = left")
    counts = check["simulated_chosen"].sum("trial")
    assert between > 0.5 * within
    assert counts.var() == pytest.approx(within + between, rel=0.15)
    close(check["subject_predicted"].mean("trial"), chances.mean(axis=1), 0.015)


def test_simulations_do_not_depend_on_their_batches(fit, monkeypatch):
    whole = fit.simulate(10)
    monkeypatch.setattr("aifsim.fitting.predictive._CELLS", 3 * 8 * 80)
    assert whole.equals(fit.simulate(10))


def test_blocks_misses_and_held_out_trials_reach_every_output(study):
    data = study.assign(part=np.tile(np.repeat([1, 2], 20), 8))[:-20]
    data.loc[[3, 49], ["arm", "outcome"]] = None
    data.to_csv("blocks.csv", index=False)
    outputs = "--csv=each.csv", "--choices=made.csv", "--regressors=rows.csv", "--out=held.nc"
    options = "--set", "data.block=part", "--hold-out", 0.25, "--simulate", 300
    found = answer("fit", "free.toml", "blocks.csv", *FIT[3:], *EFFECT, *options, *outputs)
    each, rows = pandas.read_csv("each.csv"), pandas.read_csv("rows.csv")
    assert each["missed"].tolist() == [1, 1] + [0] * 6
    assert each["held_out_choices"].tolist() == [10] * 7 + [5]
    logs = log_likelihood(data["arm"] == "left", each["bias"].repeat(40).to_numpy()[:-20])
    logs[[3, 49]] = 0
    close(np.log(rows["probability"].fillna(1)), logs, 1e-6)
    close(np.log(pandas.read_csv("made.csv")["probability"]).sum(), logs.sum(), 1e-6)
    close(each["held_out_log_likelihood"][:7], logs[:280].reshape(7, 40)[:, 30:].sum(axis=1), 1e-6)
    curves = [own["arm = left"]["predicted"] for own in found["predictive"]["subjects"].values()]
    close(np.nanmean(np.array(curves, float), axis=1), expit(each["bias"]), 0.04)
    seen = xarray.load_datatree("held.nc", engine="h5netcdf")["observed_data"]
    assert (seen["held_out"] & (seen["choices"] >= 0)).sum() == 75


def test_an_agent_in_plain_numpy_has_the_same_posterior(tmp_path):
    (plugin := tmp_path / "coin.py").write_text(NUMPY_AGENT)
    agent = {"agent": {"use": "coin", "bias": "bias", "choice": "sample"}}
    mine, frame = aifsim.load("free.toml", agent, [plugin]), pandas.read_csv("choices.csv")
    short = frame.groupby("who").head(4)
    fits = [aifsim.fit(each, short, group=True, ess=100) for each in (mine, "free.toml")]
    close(fits[0].estimates(), fits[1].estimates(), 0.1)
    close(*(each.totals()["log_evidence"] for each in fits), 0.2)
    close(*(each.simulate(200)["predicted"] for each in fits), 0.05)


def test_a_planted_effect_comes_back():
    arguments = "--recover", 60, "--group", "--effect", "bias=kind", "--ess", 100
    found = answer("fit", "free.toml", *arguments, "--effect-size", -0.8, "--spread", 0.1)
    truth, group = found["group_truth"]["bias"], found["group"]["bias"]
    assert truth["effects"] == {"kind=second": -0.8} and truth["spread"] == 0.1
    close(truth["mean"], logit(5 / 8))
    logits = logit([(s["truth"]["bias"] + 4) / 8 for s in found["subjects"].values()])
    residuals = logits - truth["mean"] + 0.8 * (np.arange(60) % 2)
    close([residuals.mean(), residuals.std()], [0, 0.1], 0.04)
    effect = group["effects"]["kind=second"]
    assert abs(effect["mean"] + 0.8) < 3 * effect["sd"] < 0.3


def test_groups_of_several_models_are_recovered(tmp_path, capsys):
    specs = {"free": aifsim.load("free.toml", {"parameters.bias": 2}), "idle": "idle.toml"}
    found = aifsim.recover_models(specs, 10, group=True, ess=100)
    assert found.confusion().loc["free", "free"] > 0.8
    factors = found.log_bayes_factors()
    assert factors.loc["free", "free"] == 0 and factors.loc["free", "idle"] < -10
    assert found.fits["free"]["idle"].group.truth is None
    # Its own value, 0, is at a bound.
    table = found.own["idle"].group.to_frame()["truth"]
    close(table["idle", "typical", ""], -0.4, 1e-6)
    close(table["idle", "effect", "group=second"], 4 * expit(logit(0.9) + 1) - 3.6, 1e-6)
    Findings(found.own, found).print()
    printed = capsys.readouterr().out
    assert "truth" in printed and f"{factors.loc['free', 'idle']:.2f}" in printed
    aifsim.report(found, page := tmp_path / "recovery.html")
    assert "spreads of 0.5, and effects of 1 in half" in page.read_text(encoding="utf-8")


def test_a_dotted_key_is_planted_at_the_specs_value():
    coin = aifsim.load("fixed.toml", {"agent.lapse": 0.2})
    free = {"agent.lapse": (0, 1), "agent.action_precision": (0, 4)}
    found = aifsim.recover(coin, 4, free, group=True, effects={}, ess=50)
    close(found.group.to_frame()["truth"].xs("typical", level="figure"), [0.2, 2], 1e-6)
