"""Each bundled agent does what it is known for."""

import numpy as np
import pytest

import aifsim
from support import SPECS, answer, spec, within_error


def means(results, metric):
    return {name: float(node["metrics"][metric].mean()) for name, node in results.children.items()}


@pytest.mark.parametrize("name", aifsim.examples())
def test_every_example_checks_and_shows(name):
    assert (
        answer("check", SPECS / f"{name}.toml", "--set", "description=any")["kind"]
        == spec(name).kind
    )
    assert len(aifsim.show(spec(name), aifsim.show(spec(name)).index[-1]))


def test_the_rat_visits_the_cue_first_only_if_it_values_information():
    results = aifsim.run(spec("t-maze"))
    first, rewarded = means(results, "cue_first"), means(results, "rewarded")
    assert first["curious"] == pytest.approx(1) and rewarded["curious"] > 0.87
    assert first["incurious"] == 0 and rewarded["incurious"] < 0.6
    assert first["learning"] < 0.5 and rewarded["learning"] > 0.87


def test_forgetting_speeds_up_reversal():
    results = aifsim.run(spec("bandit"))
    right = {
        name: node["decisions/arm"].values[:, ::2, 1].mean(axis=0)
        for name, node in results.children.items()
    }
    assert right["forgetting"][99] < 0.25 and right["remembering"][99] < 0.25
    assert (
        np.argmax(right["forgetting"][100:] > 0.5) < 20
        and right["remembering"][100:150].max() < 0.5
    )


def test_the_tiger():
    results = aifsim.run(spec("tiger", {"run.record": []}), runs=6000)
    within_error(results["deep/metrics/discounted_return"], 19.37)
    within_error(results["shallow/metrics/discounted_return"], 16.26)
    assert means(results, "discounted_return")["open-loop"] < -19


def test_beam_search_reaches_a_goal_twenty_moves_away():
    results = aifsim.run(spec("gridworld"), runs=3)
    assert means(results, "moves")["beam"] == 20 and means(results, "arrived") == {
        "beam": 1,
        "short-sighted": 0,
    }


def test_the_curious_hunter_eats_more_often_than_the_wanderer():
    results = aifsim.run(spec("treasure-hunt"), runs=40)

    def sureness(node):
        ends = (node["trial"].values >= 0).sum(axis=1) - 1
        assert (node["observations/door"].values[np.arange(40), ends] == 1).all()
        return node["beliefs/food_side"].values[np.arange(40), ends].max(axis=1)

    # How sure it is as it enters is its chance of a meal, with less noise than the meals have.
    assert sureness(results["curious"]).mean() > sureness(results["wanderer"]).mean() + 0.04
    assert means(results, "moves")["curious"] <= means(results, "moves")["wanderer"]
