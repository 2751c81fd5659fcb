"""A reading that depends on a missed action tells which action it was."""

import numpy as np
import pandas
import pytest

import aifsim
from support import INFERENCE, bit, close

HEARD = np.array([[0.9, 0.1], [0.2, 0.8]])  # by action


def door(inference="exact", **changes):
    """The action sets the door. A click tells of the action alone, and so of the door."""
    document = {
        "controls": {"push": bit()},
        "factors": {"door": bit(depends_on=["push"], rules=[{"then": "=push"}], initial=0)},
        "modalities": {"click": bit(depends_on=["push"], table=HEARD)},
        "agent": {"inference": inference},
        "data": {"order": "observe-act"},
    }
    return aifsim.load(document, changes)


def replayed(spec, **columns):
    return aifsim.replay(spec, pandas.DataFrame(columns))["main"]


@pytest.mark.parametrize("inference", [*INFERENCE, {"use": "particles", "count": 20_000}])
def test_the_reading_tells_of_the_move(inference):
    node = replayed(door(inference), push=[None, 0, None, 0], click=[None, 1, 1, None])
    close(node["beliefs/door"][0, :, 1], [0, 8 / 9, 0, 0.5], 0.02 if "use" in inference else 1e-12)


def test_two_readings_are_of_the_same_action():
    spec = door(**{"modalities.thud": bit(depends_on=["push"], table=HEARD)})
    node = replayed(spec, push=[None, 0], click=[None, 1], thud=[None, 1])
    close(node["diagnostics/surprise"][0, 1], -np.log((0.1**2 + 0.8**2) / 2))
    close(node["beliefs/door"][0, 1, 1], 0.64 / 0.65)


@pytest.mark.parametrize("inference", INFERENCE)
def test_counts_go_to_the_likelier_action(inference):
    spec = door(inference, **{"modalities.click.learn": {"counts": 10}})
    node = replayed(spec, push=[None, 0], click=[None, 1])
    close(node["learned/click"][0], 10 * HEARD + [[0, 1 / 9], [0, 8 / 9]])


@pytest.mark.parametrize("inference", [*INFERENCE, "particles"])
def test_readings_that_no_one_action_gives_are_refused(inference):
    sure = bit(depends_on=["push"], table=np.eye(2))
    spec = door(inference, **{"modalities.click": sure, "modalities.thud": sure})
    close(
        replayed(spec, push=[None, 0], click=[None, 1], thud=[None, 1])["beliefs/door"][0, 1],
        [0, 1],
    )
    with pytest.raises(aifsim.ImpossibleError, match=r"tick 1.*(click|thud)"):
        replayed(spec, push=[None, 0], click=[None, 1], thud=[None, 0])


@pytest.mark.parametrize("rare", [0.3, 1e-90])
def test_linked_clusters_weigh_the_actions_as_the_joint_does(rare):
    """Given the action the belief is a chain, so the first step loses nothing."""
    random = np.random.default_rng(0)

    def sensor(*parents):
        chances = rare * random.uniform(0.1, 1, (2, 2, 2))
        return bit(depends_on=[*parents, "push"], table=np.stack([1 - chances, chances], axis=-1))

    moves = {n: random.dirichlet([1, 1], 2) for n in "abc"}
    document = {
        "controls": {"push": bit()},
        "factors": {n: bit(depends_on=["push"], table=table) for n, table in moves.items()},
        "modalities": {"w": sensor("a", "b"), "x": sensor("a", "b"), "y": sensor("b", "c")},
        "data": {"order": "observe-act"},
    }
    linked = {"use": "clustered", "clusters": [["a", "b"], ["b", "c"]]}
    columns = {"push": [None, 0], "w": [None, 1], "x": [None, 1], "y": [None, 1]}
    node = replayed(aifsim.load(document, {"agent.inference": linked}), **columns)
    seen = [document["modalities"][name]["table"][..., 1] for name in "wxy"]
    joint = np.einsum("ua,ub,uc,abu,abu,bcu->abc", *moves.values(), *seen) / 2
    close(node["beliefs/c"][0, 1], joint.sum(axis=(0, 1)) / joint.sum())
    close(node["diagnostics/surprise"][0, 1], -np.log(joint.sum()))


@pytest.mark.parametrize("inference", INFERENCE)
def test_a_subject_does_not_depend_on_the_misses_of_another(inference):
    spec = door(inference, **{"modalities.click.learn": True, "data.subject": "who"})
    own = pandas.DataFrame({"who": "a", "push": [1, None, 0, 1], "click": [None, 1, None, 0]})
    other = own.assign(who="b", push=[None, 1, None, 0], click=[None, 1, 0, 1])
    alone, both = (aifsim.replay(spec, data)["main"] for data in (own, [own, other]))
    for name in ("beliefs/door", "learned/click", "decisions/push"):
        assert (alone[name].values[0] == both[name].values[0]).all()
