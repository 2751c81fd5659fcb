"""Gymnasium as the world, and specs as Gymnasium environments."""

import numpy as np
import pytest

import aifsim
from support import close, spec

gymnasium = pytest.importorskip("gymnasium")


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


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("CartPole-v1", "not discrete"),
        ("FrozenLake8x8-v1", r"sizes \[64\]"),
        ("os:Env-v0", "cannot name a module"),
        ("Lake", "cannot make"),
    ],
)
def test_an_unsuitable_environment_is_refused(name, message):
    with pytest.raises(aifsim.SpecError, match=message):
        aifsim.run(spec("frozen-lake", {"environment.id": name}))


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
