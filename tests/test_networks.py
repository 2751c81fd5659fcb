"""Bayes-net queries: textbook answers, enumeration, and public networks."""

import itertools
import json

import numpy as np
import pytest
from hypothesis import given, settings

import aifsim
from random_networks import EXACT, SAMPLERS, RandomNetwork
from support import SHARED, SPECS, answer, bit, close, output, seeds, spec

CALLS = {"john_calls": "yes", "mary_calls": "yes"}


@given(seeds)
def test_exact_methods_equal_the_joint_whatever_the_order(seed):
    net = RandomNetwork(seed)
    for method in (*EXACT, None, {"use": "elimination", "order": net.order}):
        found = aifsim.query(net.spec, given=net.given, method=method)
        close(found.log_evidence, np.log(net.weights.sum()))
        for name in net.names:
            close(found[name], net.posterior(name))
        pair = aifsim.query(
            net.spec, net.order[:2], net.given, method=method, joint=True, explain=True
        )
        close(pair.joint.table, net.posterior(*net.order[:2]))


@given(seeds)
def test_the_most_probable_explanation(seed):
    net = RandomNetwork(seed)
    best = aifsim.most_probable(net.spec, net.given)
    case = tuple((best.labels | net.given)[name] for name in net.names)
    close([net.weights[case], best.probability * net.weights.sum()], net.weights.max())


@given(seeds)
def test_variables_are_d_separated_exactly_when_random_tables_leave_them_independent(seed):
    net = RandomNetwork(seed, generic=True)
    for one, other in itertools.combinations(net.names, 2):
        gaps = net.posterior(one, other) - np.outer(net.posterior(one), net.posterior(other))
        assert aifsim.d_separated(net.spec, one, other, net.given) == (abs(gaps).max() < 1e-14)


def test_a_collider_opens_when_its_descendant_is_seen():
    net = spec("burglary")
    assert aifsim.d_separated(net, "burglary", "earthquake") and not aifsim.d_separated(
        net, "burglary", "earthquake", "john_calls"
    )
    assert aifsim.d_separated(net, "john_calls", "mary_calls", "alarm") and not aifsim.d_separated(
        net, "john_calls", "mary_calls"
    )


@pytest.mark.parametrize("method", SAMPLERS)
@settings(max_examples=10)
@given(seed=seeds)
def test_samplers_are_right_within_their_errors(method, seed):
    net, options = RandomNetwork(seed), {"use": method, "samples": 20_000, "seed": 3}
    found = aifsim.query(net.spec, given=net.given, method=options)
    assert 0 < found.effective_samples <= 20_100
    for name in net.names:
        assert (
            np.abs(found.arrays[name] - net.posterior(name)) <= 5 * found.errors[name] + 5e-4
        ).all()


@pytest.mark.parametrize("method", SAMPLERS)
def test_standard_errors_match_the_spread_over_seeds(method):
    runs = [
        aifsim.query(
            spec("treasure-map"),
            "food_side",
            {"wall_top_left_north": "red"},
            method={"use": method, "samples": 3000, "seed": s},
        )
        for s in range(30)
    ]
    ratio = np.std([r.arrays["food_side"][0] for r in runs]) / np.mean(
        [r.errors["food_side"][0] for r in runs]
    )
    assert 0.6 < ratio < 1.5


def chain(length, table):
    links = {f"x{k}": bit(depends_on=[f"x{k - 1}"], table=table) for k in range(1, length)}
    return aifsim.load({"kind": "network", "variables": {"x0": bit(table=[0.3, 0.7]), **links}})


def test_gibbs_is_right_or_says_why_not_where_zeros_split_the_chain():
    close(aifsim.query(chain(5, np.eye(2)), "x4", method="gibbs")["x4"], [0.3, 0.7], 0.01)
    for net in (chain(30, np.eye(2)), chain(30, [[1 - 1e-9, 1e-9], [1e-9, 1 - 1e-9]])):
        with pytest.raises(aifsim.DataError, match="likelihood-weighting"):
            aifsim.query(net, "x29", method="gibbs")


@pytest.mark.parametrize("method", EXACT)
def test_long_and_conflicting_evidence_does_not_underflow(method):
    signs = bit(
        for_each={"k": "range(900)"}, depends_on=["cause"], table=[[0.99, 0.01], [0.01, 0.99]]
    )
    net = {"kind": "network", "variables": {"cause": bit(table=[0.25, 0.75]), "sign": signs}}
    found = aifsim.query(
        net, "cause", {f"sign_{k}": int(k >= 450) for k in range(900)}, method=method
    )
    close([*found.arrays["cause"], found.log_evidence], [0.25, 0.75, 450 * np.log(0.0099)])


@pytest.mark.parametrize("method", [*EXACT, *SAMPLERS])
def test_impossible_evidence_is_an_error(method):
    with pytest.raises(aifsim.ImpossibleError):
        aifsim.query(chain(3, np.eye(2)), "x1", {"x0": 0, "x2": 1}, method=method)


@pytest.mark.parametrize("method", [None, *EXACT])
def test_a_query_too_large_is_refused_with_a_way_out(method):
    cells = {"i": "range(14)", "j": "range(14)"}
    pairs = bit(
        for_each=cells,
        depends_on=["a[i]", "b[j]"],
        rules=[{"when": "a[i] == b[j]", "then": [0.4, 0.6]}, {"then": "uniform"}],
    )
    roots = {
        name: {"for_each": {"k": "range(14)"}, "values": "range(9)", "table": "uniform"}
        for name in "ab"
    }
    with pytest.raises(aifsim.LimitError, match=r"TB.*likelihood-weighting"):
        aifsim.query(
            {"kind": "network", "variables": roots | {"pair": pairs}},
            "a_0",
            {f"pair_{i}_{j}": 1 for i in range(14) for j in range(14)},
            method=method,
        )


def test_a_cycle_is_shown():
    with pytest.raises(aifsim.SpecError, match=r"cycle: (x\d → ){3}x\d"):
        chain(3, np.eye(2)).with_overrides(
            {"variables.x0": {"depends_on": ["x2"], "table": np.eye(2)}}
        )


def test_textbook_answers():
    found = answer(
        "query",
        SPECS / "burglary.toml",
        "burglary",
        "--given",
        "john_calls=yes",
        "--given",
        "mary_calls=yes",
    )
    close(found["marginals"]["burglary"]["yes"], 0.284172, 5e-7)
    close(aifsim.query(spec("diagnosis"), "disease", {"test": "positive"})["disease"][0], 0.5)
    close(
        aifsim.query(spec("diagnosis"), "disease", {"test": "positive"}, scenario="meningitis")[
            "disease"
        ][0],
        0.007937,
        5e-7,
    )


def test_the_treasure_map():
    walls = {
        "wall_top_left_north": "red",
        "wall_top_left_east": "red",
        "wall_top_right_south": "blue",
    }
    food_left, food_right = 0.3 * 0.3 * 0.4, 0.6 * 0.6 * 0.7
    close(
        aifsim.query(spec("treasure-map"), "food_house", walls)["food_house"],
        np.array([food_left, food_right, 0, 0]) / (food_left + food_right),
    )
    left, right = 0.7 * 0.5, 0.4 * 0.5
    expected = np.array([left, right * 0.7, 0, right * 0.3]) / (left + right)
    close(
        aifsim.query(spec("treasure-map"), "food_house", {"wall_top_left_west": "blue"})[
            "food_house"
        ],
        expected,
    )


def test_the_action_of_highest_expected_utility():
    decision = aifsim.decide(spec("diagnosis"), {"test": "positive"})
    close(decision.utilities, [-15, -50])
    assert decision.action == {"treat": "yes"} and aifsim.decide(spec("diagnosis")).action == {
        "treat": "no"
    }


def test_forward_samples_follow_the_network():
    frame = aifsim.sample(spec("treasure-map"), 40_000, seed=1)
    close((frame["wall_top_left_north"] == "red").mean(), 0.225, 0.01)
    assert (
        frame.head(10).equals(aifsim.sample(spec("treasure-map"), 10, seed=1))
        and (frame["food_house"] != frame["ghost_house"]).all()
    )


def test_explain_prints_each_join_and_elimination():
    text = output(
        "query",
        SPECS / "burglary.toml",
        "burglary",
        "--given",
        "john_calls=yes",
        "--explain",
        "--order",
        "earthquake,alarm",
    )
    assert [line.split()[0] for line in text.splitlines() if line[:1].isalpha()][:7] == [
        "leave",
        "join",
        "eliminate",
        "join",
        "eliminate",
        "join",
        "normalise",
    ]
    assert (
        "eliminate earthquake from P(earthquake, alarm | burglary), giving P(alarm | burglary)"
        in text
    )


def test_a_networks_tables_are_factors():
    model = spec("burglary").model
    joint = model.factor("burglary") * model.factor("earthquake") * model.factor("alarm")
    for name in CALLS:
        joint *= model.factor(name).reduce({name: "yes"})
    close(joint.eliminate("earthquake", "alarm").normalise()[{"burglary": "yes"}], 0.284172, 5e-7)


@pytest.mark.parametrize(
    "name", sorted(path.name for path in SHARED.glob("networks/*.bif*")) or ["absent"]
)
def test_public_networks(shared, name):
    net = aifsim.load(shared / "networks" / name)
    for case in json.loads((shared / "networks/expected.json").read_text())[name]:
        for method in (None, "junction-tree") if net.model.cost < 10**8 else (None,):
            found = aifsim.query(net, case["marginals"], case["evidence"], method=method)
            close(found.log_evidence, case["log_evidence"])
            for variable, expected in case["marginals"].items():
                close(
                    [found.marginals[variable][label] for label in expected],
                    list(expected.values()),
                )
