"""Registering plugins, and holding them to their contract."""

import os
import re

import pytest

import aifsim
from aifsim.testing import check_plugin
from support import TEMPERED, answer, close, command, spec

NEEDS = {
    "fraction": {"options": {"of": "place == 1"}},
    "mean": {"options": {"of": "place"}},
    "total": {"options": {"of": "place"}},
    "equations": {
        "options": {
            "memory": {"value": {"over": ["move"]}},
            "update": ["error = before(marker) - value[move]", "value[move] += 0.3 * error"],
            "score": "value[move]",
        }
    },
    "scripted": {"options": {"actions": ["left", "right"], "repeat": True}},
    "sophisticated": {"options": {"horizon": 2}},
    "beam": {"options": {"horizon": 3, "width": 2}},
    "mcts": {"options": {"horizon": 3, "simulations": 3}},
    "gymnasium": {"spec": spec("frozen-lake", {"agent.planner.horizon": 1})},
    "pomdp": {
        "spec": spec(
            "tiger",
            {
                "factors.tiger.depends_on": ["action", "tiger"],
                "modalities.growl.depends_on": ["action", "tiger"],
            },
        )
    },
    "pomdpx": {"spec": spec("tiger")},
    "tempered": {"spec": spec("tiger")},
}
NEEDS["mdp"] = NEEDS["pomdp"]


@pytest.mark.parametrize("plugin", aifsim.plugins([TEMPERED]), ids=lambda plugin: plugin.name)
def test_every_registered_plugin_passes_the_checker(plugin):
    assert (
        check_plugin(plugin.role, plugin.name, plugins=[TEMPERED], **NEEDS.get(plugin.name, {}))
        is None
    )


def variant(tmp_path, old, new):
    assert old in TEMPERED.read_text()
    (tmp_path / "variant.py").write_text(TEMPERED.read_text().replace(old, new))
    return [tmp_path / "variant.py"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("np.log(belief)", "np.log(belief, belief)", "changes its inputs in update"),
        ("self.options.power", "(1 + np.random.rand())", "not deterministic"),
        ("self.options.power", "belief.shape[1]", "other answers in another batch"),
        (
            "        return belief\n",
            "        return 2 * belief\n",
            "marginals returned probabilities that are negative or do not sum to 1",
        ),
        ("    @attrs.frozen\n", "    replayable = True\n\n    @attrs.frozen\n", "not replayable"),
    ],
)
def test_the_checker_finds_each_fault(tmp_path, old, new, message):
    with pytest.raises(aifsim.PluginError, match=message):
        check_plugin(
            "inference", "tempered", plugins=variant(tmp_path, old, new), spec=spec("umbrella")
        )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "total = belief.sum(axis=0)",
            "total = {}['key']",
            "inference plugin 'tempered' (variant.py) raised KeyError('key') in update, at line 32",
        ),
        (
            "Update(belief /",
            "Update(np.nan * belief /",
            "'tempered' (variant.py): update returned NaN",
        ),
        (
            "moves).sum(axis=0)",
            "moves).sum(axis=0)[:1]",
            "predict returned the shape (1, 1), not (2, 1)",
        ),
        ("total == 0)", "total == 0, notes={'z': total * np.nan})", "NaN in the note 'z'"),
        ("total == 0)", "belief == 0)", "the shape (2, 1) in `impossible`, not (1, 1)"),
        ("def aifsim_inference", "def aifsim_inferences", "unknown hook 'aifsim_inferences'"),
        ("@aifsim.hookimpl\n", "", "registers nothing"),
        ('{"tempered"', '{"exact"', "both register the inference 'exact'"),
        ("(aifsim.Inference)", "", "must be a subclass of aifsim.Inference"),
        ("import attrs", "import absent", "variant.py: this plugin failed to load"),
    ],
)
def test_a_faulty_plugin_is_named(tmp_path, old, new, message):
    with pytest.raises(aifsim.PluginError, match=re.escape(message)):
        aifsim.run(
            spec("umbrella", {"agent.inference": "tempered"}, plugins=variant(tmp_path, old, new))
        )


@pytest.mark.parametrize("planner", ["exhaustive", "beam", "sophisticated", "mcts"])
def test_a_numpy_plugin_works_with_every_planner(planner):
    def decisions(inference):
        changes = {
            "agent": {"inference": inference, "planner": {"use": planner, "horizon": 2}},
            "run.ticks": 6,
            "run.runs": 3,
            "scenarios.deep.run.seed": 1,
        }
        return aifsim.run(spec("tiger", changes, plugins=[TEMPERED]), "deep")[
            "deep/decisions/action"
        ].values

    close(decisions({"use": "tempered", "power": 1}), decisions("exact"))
    assert len(TEMPERED.read_text().splitlines()) < 50


def install(folder, name, point, source):
    (folder / f"{name}-1.dist-info").mkdir()
    (folder / f"{name}-1.dist-info/METADATA").write_text(f"Name: {name}\nVersion: 1\n")
    (folder / f"{name}-1.dist-info/entry_points.txt").write_text(f"[aifsim]\n{point} = {name}\n")
    (folder / f"{name}.py").write_text(source)
    return command("plugins", env=os.environ | {"PYTHONPATH": str(folder)})


def test_entry_points(tmp_path):
    install(tmp_path, "good", "mine", TEMPERED.read_text())
    listed = install(tmp_path, "broken", "other", "import absent")
    assert (
        listed.returncode == 0
        and "power=0.5" in listed.stdout
        and "'other' of broken 1 failed to load" in listed.stderr
    )
    clash = install(tmp_path, "twin", "mine", TEMPERED.read_text())
    assert clash.returncode == 2 and "entry point named 'mine'" in clash.stderr


def test_plugins_lists_origins_and_options():
    found = answer("plugins", "--plugin", TEMPERED)
    assert (
        found["inference"]["tempered"]["origin"] == TEMPERED.name
        and found["planner"]["free-energy"]["options"]["lambda"] == 1
    )


OTHER_ROLES = """
from aifsim import toolkit
import attrs, numpy as np, aifsim

class Still(aifsim.Planner):
    kinds = ("gaussian",)
    def plan(self, belief, batch):
        return toolkit.Control(np.zeros((2, batch.lanes)), np.zeros((3, 1)))

class Guess(aifsim.Query):
    def answer(self, request):
        return aifsim.Answer({(name,): np.full(2, np.nan) for name in request.targets}, 0.0)

class Biased(aifsim.Planner):
    @attrs.frozen
    class Options:
        left: aifsim.Quantity = 0.8
    def plan(self, belief, batch):
        left = self.options.left.array(batch.numbers) * np.ones(batch.lanes)
        return np.array([left, 1 - left])

aifsim_planners = aifsim.hookimpl(lambda: {"still": Still, "biased": Biased})
aifsim_queries = aifsim.hookimpl(lambda: {"guess": Guess})
"""


@pytest.fixture
def others(tmp_path):
    (tmp_path / "others.py").write_text(OTHER_ROLES)
    return [tmp_path / "others.py"]


def test_gaussian_and_query_plugins_are_held_to_their_contracts(others):
    with pytest.raises(aifsim.PluginError, match=r"'still' .* \(2, 200\) in the mean, not \(1, "):
        aifsim.run(spec("tracking", {"agent.planner": "still"}, plugins=others))
    with pytest.raises(aifsim.PluginError, match=r"'guess' .* answer returned NaN"):
        aifsim.query(spec("burglary", plugins=others), "alarm", method="guess")


def test_a_plain_default_of_a_quantity_is_a_quantity(others):
    agent = aifsim.Agent(spec("bandit", {"agent.planner": "biased"}, plugins=others))
    agent.step()
    close(agent.decisions["arm"], [0.8, 0.2])
