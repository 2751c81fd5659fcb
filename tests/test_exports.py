"""What is written means the same, and other tools read it."""

import re

import numpy as np
import pytest

import aifsim
from oracles import distributions
from support import bit, close, peer, spec, within_error

ODD = ["a b", "a  b", "a,b", "a)", "<5", "Asy/Patch", "é", 'a"b', "1.5", "1e", "-a", "table", "7"]
ODD += ["table1", "Y", "a-b.c%?", "1a", "_", "probability_x", "e"]


def network(names, labels):
    rare = [[1e-30, 1], [0.25, 0.75]]
    variables = {
        "x": {"values": [*labels, "q"], "table": "uniform"},
        "n": {"values": [3, -1], "depends_on": ["x"], "table": [rare[1]] * len(labels) + rare[:1]},
        **{name: bit(depends_on=["n"], table=rare) for name in names},
        "y": bit(depends_on=["n", *names[-1:]], table=[rare, rare[::-1]] if names else rare),
    }
    return aifsim.load({"kind": "network", "variables": variables})


def read_by_pyagrum(path, families):
    net = peer("pyagrum").loadBN(str(path))
    for names in families:
        cells = net.cpt(names[0]).reorganize([names[0], *names[:0:-1]]).toarray()
        yield [net.variable(name).labels() for name in names], cells


def read_by_pgmpy(path, families):
    readers = peer("pgmpy.readwrite")
    if path.suffix == ".bif":
        net = readers.BIFReader(str(path), include_properties=True).get_model()
    else:
        net = readers.XMLBIFReader(str(path)).get_model()
    for names in families:
        table = net.get_cpds(names[0])
        yield [tuple(table.state_names[name]) for name in names], np.moveaxis(table.values, 0, -1)


@pytest.mark.parametrize("read", [read_by_pyagrum, read_by_pgmpy])
@pytest.mark.parametrize("suffix", [".bif", ".bifxml"])
def test_peers_read_every_name_that_is_not_refused(tmp_path, read, suffix):
    def is_written(odd, loaded):
        try:
            loaded.save(path)
        except aifsim.DataError as error:
            assert repr(odd) in str(error)
            return False
        return True

    path = tmp_path / f"net{suffix}"
    names = [odd for odd in ODD if is_written(odd, network([odd], ["p"]))]
    labels = [odd for odd in ODD if is_written(odd, network([], [odd]))]
    assert (len(names), len(labels)) == ((5, 8) if suffix == ".bif" else (19, 19))
    (loaded := network(names, labels)).save(path)
    families = [[table.variable, *table.parents] for table in loaded.model.tables.values()]
    found = read(path, [[variable.name for variable in family] for family in families])
    for family, (states, cells) in zip(families, found, strict=True):
        assert states == [tuple(map(str, variable.labels)) for variable in family]
        close(cells, loaded.model.tables[family[0].name].array(), 1e-7)


def test_bif_has_no_variable_of_one_label(tmp_path):
    with pytest.raises(aifsim.DataError, match="x, which has one label"):
        network([], []).save(tmp_path / "net.bif")


def test_pyagrum_reads_an_influence_diagram(tmp_path):
    gum, loaded = peer("pyagrum"), spec("diagnosis")
    loaded.save(tmp_path / "one.bifxml")
    diagram = gum.loadID(str(tmp_path / "one.bifxml"))
    assert loaded.model.rewards
    for name, table in loaded.model.rewards.items():
        order = [name, *(parent.name for parent in reversed(table.parents))]
        close(diagram.utility(name).reorganize(order).toarray(), table.array())


def problem(seed=0, mdp=False, **run):
    """Its labels include those that an ending would add."""
    random, labels = np.random.default_rng(seed), ["ended", "ended-last", "c", "d"]
    states = list(range(4)) if seed % 2 else labels
    sensor = {"depends_on": ["u", "s"], "table": distributions(random, [2, 4, 4], True)}
    return {
        "parameters": {"labels": states},
        "controls": {"u": bit()},
        "factors": {
            "s": {
                "values": states,
                "depends_on": ["u", "s"],
                "table": distributions(random, [2, 4, 4], True),
                "initial": np.eye(4)[seed % 4] if mdp else distributions(random, [4], True),
            }
        },
        "modalities": {
            "o": {"values": [0, 1, 2, 3]}
            | ({"depends_on": ["s"], "table": np.eye(4)} if mdp else sensor)
        },
        "rewards": {
            "acting": {"depends_on": ["u", "s"], "table": random.normal(size=(2, 4)) * (seed != 2)},
            "being": {"depends_on": ["s"], "table": random.normal(size=4) * (seed != 3)},
        },
        "run": {"ticks": 4, "discount": 0.9, **run},
    }


def expected_return(model, policy, ends=None):
    """Over every history. `policy` takes the readings so far, and `ends` a state and a reading."""
    parents = [*model.controls, *model.factors]
    moves, senses = (
        model.tables[v.name].over(parents) for v in (*model.factors, *model.modalities)
    )

    def value(state, seen):
        action, last = policy(seen), len(seen) == model.timing.ticks
        over = ends is not None and (last or ends(state, seen[-1]))
        earned = sum(
            table.over(parents)[action, state, 0]
            for table in model.rewards.values()
            if not (over and model.controls[0] in table.parents)
        )
        chances = moves[action, state, :, None] * senses[action] * (not (over or last))
        later = (chances[s, o] * value(s, (*seen, o)) for s, o in np.argwhere(chances))
        return earned + model.timing.discount * sum(later)

    start = model.priors[model.factors[0].name].array()
    return sum(
        p * value(s, (None if model.needs_action[0] else s,)) for s, p in enumerate(start) if p
    )


ENDINGS = {
    "": lambda s, o: False,
    "s == labels[0]": lambda s, o: s == 0,
    "o == 1": lambda s, o: o == 1,
    "s == labels[0] or o == 2": lambda s, o: o is not None and (s == 0 or o == 2),
    "s != labels[1] and o > 1": lambda s, o: o is not None and s != 1 and o > 1,
}


@pytest.mark.parametrize("until", ENDINGS)
@pytest.mark.parametrize(("mdp", "name"), [(False, "a.pomdp"), (True, "a.pomdp"), (True, "a.mdp")])
def test_a_pomdp_file_has_the_same_return(tmp_path, until, mdp, name):
    for seed in range(4):
        loaded = aifsim.load(problem(seed, mdp, **{"until": until} if until else {"trials": 2}))
        loaded.save(tmp_path / name)
        assert ("observations:" in (tmp_path / name).read_text()) == (name == "a.pomdp")
        again = aifsim.load(tmp_path / name).model
        for policy in (len, lambda seen: sum(seen[1:]) + 1):
            ours, theirs = (
                expected_return(model, lambda seen, policy=policy: policy(seen) % 2, ends)
                for model, ends in ((loaded.model, ENDINGS[until]), (again, None))
            )
            close(theirs, ours)


def test_a_converted_ending_runs_alike(tmp_path):
    loaded = aifsim.load(problem(4, until="s == 'c' or o == 2"))
    loaded.save(tmp_path / "out.pomdp")
    value = expected_return(
        loaded.model, lambda seen: 1, lambda s, o: o is not None and 2 in (s, o)
    )
    planner = {"use": "scripted", "actions": [1], "repeat": True}
    for source in (loaded, tmp_path / "out.pomdp"):
        results = aifsim.run(aifsim.load(source, {"agent.planner": planner}), runs=4000)
        within_error(results["main/metrics/discounted_return"], value)


def test_numbers_have_every_digit_and_no_exponent(tmp_path):
    rewards, start = [1e22, -1.2345678901234567e-9, 0, 5e-324], [1e-300, 1e-7, 0, 1 - 1e-7]
    changes = {"rewards.being.table": rewards, "factors.s.initial": start, "run.discount": 1e-5}
    document = problem(2) | {"rewards": {"being": {"depends_on": ["s"]}}}
    aifsim.load(document, changes).save(path := tmp_path / "out.pomdp")
    assert not re.search(r"[0-9.][eE]", path.read_text())
    written = re.findall(r"R: 0 .* (\S+)", path.read_text())
    assert [float(text) for text in written] == [r for r in rewards if r]
    assert aifsim.load(path).model.initial["state"].values.tolist() == start


@pytest.mark.parametrize(
    ("changes", "line"),
    [
        ({"factors.s.initial": "c"}, ["start: c"]),
        ({"factors.s.initial": "uniform"}, []),
        ({"factors.s.initial": "uniform", "environment.start.s": "=labels[3]"}, ["start: d"]),
    ],
)
def test_an_mdp_starts_in_one_state(tmp_path, changes, line):
    aifsim.convert(problem(mdp=True), tmp_path / "out.mdp", changes)
    assert re.findall("start.*", (tmp_path / "out.mdp").read_text()) == line


@pytest.mark.parametrize(
    ("mdp", "changes", "message"),
    [
        (True, {"factors.s.initial": [0.5, 0.5, 0, 0]}, "may start in several values of s"),
        (False, {"environment.start.s": "c"}, "environment.start"),
        (False, {"environment.model.factors.s.initial": "c"}, "environment.model"),
        (False, {"environment": {"use": "gymnasium", "id": "Lake"}}, "'gymnasium'"),
        (False, {"run.until": "tick == 2"}, "reads `tick`. Add --set run.until=false"),
        (False, {"run.until": "trial == 1", "run.trials": 2}, "reads `trial`"),
        (False, {"modalities.o.learn": True}, "learning of o"),
        (False, {"factors.s.learn_initial": True}, "learn_initial"),
        (False, {"controls.u.habit": [0.9, 0.1]}, "habit of u"),
        (False, {"modalities.o.utility": [1, 0, 0, 0]}, "preferences of o"),
        (False, {"agent.planner.allowed": "u == 0"}, "allowed"),
        (False, {"controls.u.values": ["séché", "b"]}, "'séché' of u"),
    ],
)
@pytest.mark.parametrize("scenarios", [{}, {"scenarios": {"one": {}}}])
def test_what_a_pomdp_file_cannot_hold_is_refused(tmp_path, mdp, changes, message, scenarios):
    with pytest.raises(aifsim.DataError, match=message):
        aifsim.convert(
            problem(mdp=mdp) | scenarios, tmp_path / ("a.mdp" if mdp else "a.pomdp"), changes
        )
    assert not list(tmp_path.iterdir())
