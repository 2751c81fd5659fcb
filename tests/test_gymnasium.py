"""Gymnasium as the world, and specs as Gymnasium environments."""

import gymnasium
import numpy as np
import pytest

import aifsim
from support import close, command, spec


def test_the_agent_crosses_the_real_frozen_lake():
    loaded = spec("frozen-lake")
    lake = gymnasium.make("FrozenLake-v1").unwrapped
    for (cell, move), row in zip(
        np.ndindex(16, 4), loaded.model.tables["cell"].array().reshape(64, 16), strict=True
    ):
        close(
            row,
            np.bincount([o[1] for o in lake.P[cell][move]], [o[0] for o in lake.P[cell][move]], 16),
        )
    results = aifsim.run(loaded, runs=40)["main"]
    assert results["metrics/discounted_return"].mean() > 0.55  # acting at random wins 1 time in 70
    assert np.array_equal(
        results["metrics/discounted_return"], (results["observations/position"] == 15).any("tick")
    )


def test_a_tuple_of_discrete_spaces():
    sizes = {"hand": 32, "dealer": 11, "ace": 2}
    document = {
        "controls": {"hit": {"values": [0, 1]}},
        "modalities": {n: {"values": f"range({k})", "table": "uniform"} for n, k in sizes.items()},
    }
    results = aifsim.run(
        document
        | {
            "environment": {"use": "gymnasium", "id": "Blackjack-v1"},
            "run": {"trials": 20, "ticks": 12},
        }
    )["main"]
    assert results["trial"].max() == 19 and results["observations/hand"].min() >= 4


def test_each_cell_of_a_box_is_a_number():
    """Pushing the way that the pole turns keeps it up. At random it falls in about 22 steps."""
    noise = {"type": "number", "rules": [{"then": {"mean": 0, "sd": 1}}]}
    spin = {"depends_on": ["turning"], "rules": [{"then": {"mean": "turning", "sd": 0.1}}]}
    document = {
        "controls": {"push": {"values": [-1, 1]}},
        "factors": {"turning": {"values": [-1, 1], "table": "uniform"}},
        "modalities": {"x": noise, "speed": noise, "angle": noise, "spin": noise | spin},
        "rewards": {
            "r": {"depends_on": ["push", "turning"], "rules": [{"then": "push * turning"}]}
        },
        "environment": {"use": "gymnasium", "id": "CartPole-v1"},
        "run": {"ticks": 60, "trials": 2},
    }
    results = aifsim.run(document)["main"]
    spins, pushes = results["observations/spin"].values[0], results["actions/push"].values[0]
    assert len(spins) == 120 and np.array_equal((spins > 0)[pushes >= 0], pushes[pushes >= 0])


def test_a_number_is_a_box_and_its_utility_the_reward():
    document = spec("corridor", {"modalities.distance.utility": "-abs(distance - 5)"}).resolved
    world = aifsim.to_gymnasium({key: part for key, part in document.items() if key != "rewards"})
    world.reset(seed=0)
    seen, reward, *_ = world.step(2)
    assert seen in world.observation_space and seen["distance"].shape == (1,)
    assert reward == pytest.approx(-abs(seen["distance"][0] - 5) - np.log(2))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("CartPole-v1", r'sizes \[0, 0, 0, 0\].*type = "number"'),
        ("Pendulum-v1", "actions .* not discrete"),
        ("FrozenLake8x8-v1", r"sizes \[64\]"),
        ("os:Env-v0", "cannot name a module"),
        ("Nowhere", "cannot make"),
    ],
)
def test_an_unsuitable_environment_is_refused(name, message):
    with pytest.raises(aifsim.SpecError, match=message):
        aifsim.run(spec("frozen-lake", {"environment.id": name}))


ECHO = """
import copy
import gymnasium
import numpy as np
from gymnasium.spaces import Dict, Discrete, MultiDiscrete, Tuple

def two():
    return Discrete(2)

SPACES = {
    "flat": lambda: Dict({"z": two(), "a": Discrete(2, start=5)}),
    "nested": lambda: Dict({"z": Dict({"x": two()}), "a": Dict({"x": two(), "y": two()})}),
    "arrays": lambda: Dict({"z": MultiDiscrete([2, 2]), "z_lock": two()}),
    "mixed": lambda: Tuple([two(), Dict({"z": two(), "a": two()}), two()]),
    "sizes": lambda: Dict({"z": two(), "a": Discrete(3)}),
}
FIRST = {
    "flat": {"z": 1, "a": 5},
    "nested": {"z": {"x": 1}, "a": {"x": 0, "y": 0}},
    "arrays": {"z": np.array([1, 0]), "z_lock": 0},
    "mixed": (0, {"z": 0, "a": 0}, 1),
    "sizes": {"z": 1, "a": 0},
}

class Echo(gymnasium.Env):
    # One part is 1: either in the observation, or in the action that pays.
    def __init__(self, shape, acting=False):
        self.space, self.first, self.acting = SPACES[shape](), FIRST[shape], acting
        spaces = self.space, two()
        self.observation_space, self.action_space = spaces[::-1] if acting else spaces

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return 0 if self.acting else copy.deepcopy(self.first), {}

    def step(self, action):
        paid = self.acting and gymnasium.spaces.flatten(self.space, action).tolist() == (
            gymnasium.spaces.flatten(self.space, self.first).tolist()
        )
        return self.reset()[0], float(paid), False, False, {}

gymnasium.register("Echo-v0", entry_point=Echo)
"""


@pytest.fixture
def echo(tmp_path):
    (tmp_path / "echo.py").write_text(ECHO)

    def load(shape, names, marked=None):
        """With `marked`, the names are controls, and the agent sets only that one."""
        parts = {name: {"values": list(range(3 if name == "three" else 2))} for name in names}
        other = {"other": {"values": [0, 1]}}
        controls, modalities = (parts, other) if marked else (other, parts)
        actions = {name: [int(name == marked)] for name in controls}
        arguments = {"shape": shape, "acting": bool(marked)}
        document = {
            "controls": controls,
            "modalities": {
                name: entry | {"table": "uniform"} for name, entry in modalities.items()
            },
            "environment": {"use": "gymnasium", "id": "Echo-v0", "arguments": arguments},
            "agent": {"planner": {"use": "scripted", "actions": actions, "repeat": True}},
            "run": {"ticks": 3},
        }
        return aifsim.load(document, plugins=[tmp_path / "echo.py"])

    return load


@pytest.mark.parametrize(
    ("shape", "names", "marked"),
    [
        ("flat", "z a", "z"),
        ("flat", "a z", "z"),
        ("flat", "last a", "last"),
        ("nested", "z_x a_y a_x", "z_x"),
        ("nested", "y x a_x", "x"),
        ("arrays", "z_lock z_1 z_0", "z_0"),
        ("arrays", "z_1 z_lock z_2", "z_1"),
        ("mixed", "z one two a", "two"),
        ("sizes", "small three", "small"),
        ("sizes", "three small", "small"),
    ],
)
def test_the_parts_of_a_dict_are_matched_by_name(echo, shape, names, marked):
    seen = aifsim.run(echo(shape, names.split()))["main/observations"]
    assert [name for name in names.split() if seen[name].any()] == [marked]
    assert aifsim.run(echo(shape, names.split(), marked))["main/metrics/discounted_return"] == 2


@pytest.mark.parametrize(
    ("shape", "names", "message"),
    [
        ("flat", "p q", r"parts \['a', 'z'\], and nothing says which of the modalities"),
        ("nested", "x y other_x", r"parts \['a_x', 'z_x'\]"),
        ("sizes", "a three", "names and sizes {'a': 3, 'z': 2}"),
        ("flat", "a", "names and sizes"),
    ],
)
def test_parts_that_cannot_be_told_apart_are_refused(echo, shape, names, message):
    with pytest.raises(aifsim.SpecError, match=message):
        aifsim.run(echo(shape, names.split()))


def test_a_file_that_only_registers_an_environment_serves_a_sweep(echo):
    grid = {"agent.planner.actions.z": [[0], [1]], "run.runs": [6], "run.batch": [2]}
    returns = aifsim.sweep(echo("flat", "za", "z"), grid, jobs=2)["main/metrics/discounted_return"]
    close(returns.squeeze(), [[0] * 6, [2] * 6])


def test_a_file_may_import_the_package_that_registers(tmp_path, monkeypatch):
    (tmp_path / "my_worlds.py").write_text(ECHO.replace("Echo-v0", "Packaged-v0"))
    (tmp_path / "plugin.py").write_text("import my_worlds")
    monkeypatch.syspath_prepend(tmp_path)
    __import__("my_worlds")
    assert aifsim.plugins([tmp_path / "plugin.py"]) == aifsim.plugins()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import gymnasium", "registers nothing. Mark its hooks"),
        (ECHO.replace("Echo-v0", "Other-v0") + "def aifsim_metrics(): ...", "Mark aifsim_metrics"),
    ],
    ids=["idle", "unmarked"],
)
def test_a_file_that_fails_to_register_is_still_refused(tmp_path, source, message):
    (tmp_path / "plugin.py").write_text(source)
    done = command("plugins", "--plugin", tmp_path / "plugin.py")
    assert done.returncode and message in done.stderr


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "name", [name for name in aifsim.examples() if spec(name).kind != "network"]
)
def test_every_spec_passes_check_env(name):
    from gymnasium.utils.env_checker import check_env

    environment = aifsim.to_gymnasium(spec(name))
    check_env(environment, skip_render_check=True)
    assert environment.observation_space.contains(environment.reset(seed=1)[0])


def test_rewards_and_endings():
    tiger = aifsim.to_gymnasium(spec("tiger", {"run.ticks": 3, "environment.start.tiger": "left"}))
    assert tiger.reset(seed=0)[0] == -1
    assert [tiger.step(action)[1:4] for action in (0, 2)] == [(-1, False, False), (10, False, True)]
    grid = aifsim.to_gymnasium(spec("gridworld"))
    grid.reset(seed=0)
    assert [grid.step(move)[2] for move in [0, 1] * 10] == [False] * 19 + [True]
