"""The spec language: what it means, and what it refuses."""

import re

import numpy as np
import pytest
import tomli
from hypothesis import strategies

import aifsim
from support import ROOT, SPECS, arrays, bit, close, fuzz, spec

ABC = ["a", "b", "c"]


def initial(value, **parameters):
    return (
        aifsim.load({"parameters": parameters, "factors": {"x": {"values": ABC, "initial": value}}})
        .model.initial["x"]
        .values
    )


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("b", [0, 1, 0]),
        ("=names[-1]", [0, 0, 1]),
        ("uniform", [1 / 3] * 3),
        ([0.2, "p", "rest"], [0.2, 0.5, 0.3]),
        ({"a": "p", "*": "rest"}, [0.5, 0.25, 0.25]),
        ({"=names[0]": 0.25, "a": 0.25, "c": "rest"}, [0.5, 0, 0.5]),
        ([0.333333] * 3, [1 / 3] * 3),
        (
            {"a": "0.1 if 2 < len(names) <= 3 and not 'z' in names else 1 / 0", "b": "rest"},
            [0.1, 0.9, 0],
        ),
        ({"a": "min(abs(-p), exp(log(2))) ** 2 + 7 // 2 % 3", "b": "rest"}, [0.25, 0.75, 0]),
    ],
)
def test_ways_to_write_a_distribution(written, meant):
    close(initial(written, names=ABC, p=0.5), meant, 1e-15)


def test_rest_leaves_no_crumb_of_rounding():
    assert initial({"a": 0.7, "b": "0.2 + 0.1", "c": "rest"})[2] == 0


def test_labels_that_look_like_syntax():
    model = aifsim.load(
        {"factors": {"x": {"values": ["uniform", "*", "=x"], "initial": "='uniform'"}}}
    ).model
    assert model.initial["x"].values.tolist() == [1, 0, 0]


def test_the_roombas_rules_give_its_tables():
    model = spec("roomba").model
    assert model.likelihood["pickup"].dims == (
        "pickup",
        "room",
        "dirt_bedroom",
        "dirt_livingroom",
        "dirt_bathroom",
    )
    for (room, *dirt), dust in np.ndenumerate(model.likelihood["pickup"].sel(pickup="dust").values):
        assert dust == (0.9 if dirt[room] else 0.05)
    assert model.transition["room"].sel(
        room="bedroom", destination="livingroom"
    ).values.tolist() == [0.1, 0, 0.9]
    close(
        model.transition["dirt_bathroom"].sel(dirt_bathroom="clean", room="bedroom"), [0.97, 0.03]
    )
    close(model.preference["motion"], [0.9, 0.1])


def test_overlays(tmp_path):
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner/draws.csv").write_text((ROOT / "tests/data/roomba/draws.csv").read_text())
    (tmp_path / "inner/base.toml").write_text(
        f"extends = {str(SPECS / 'roomba.toml')!r}\nenvironment.draws = 'draws.csv'"
    )
    (tmp_path / "top.toml").write_text(
        """extends = "inner/base.toml"
        factors.person.table.away = { away = 1 }
        modalities.motion.utility = [0, 0]
        modalities.texture.table = ["uniform", "uniform", "tiles"]
        factors.dirt.members.bathroom.initial = "dirty"
        scenarios.main.reference.planner.precision = 2"""
    )
    loaded = aifsim.load(tmp_path / "top.toml", {"agent.planner.horizon": 2, "run.runs": 1})
    model, roles = loaded.model, loaded.scenarios["main"].roles
    assert model.transition["person"].sel(person="away").values.tolist() == [0, 0, 0, 1]
    assert model.transition["person"].sel(person="bedroom")[0] == 0.8
    assert (
        model.preference["motion"].values.tolist() == [0.5, 0.5]
        and model.tables["texture"].size == 2
    )
    assert [float(model.initial[name][1]) for name in ("dirt_bedroom", "dirt_bathroom")] == [0.5, 1]
    assert (
        roles["reference"].parts["planner"].options.horizon == 2
        and roles["agent"].parts["planner"].options.precision.value == 1
    )
    assert aifsim.run(loaded, "random", ticks=5)["random"].attrs["planner"] == "random"


def test_an_override_of_a_scenarios_key_warns_only_if_that_scenario_runs():
    loaded = spec("roomba", {"parameters.misread": 0.2, "run.ticks": 2})
    aifsim.run(loaded, "main")
    with pytest.warns(aifsim.Notice, match="parameters.misread overrides .* 'stress'"):
        aifsim.run(loaded, "stress")
    assert loaded.scenarios["stress"].model.likelihood["texture"].max() == 0.8


def test_the_world_can_differ_from_the_agents_model():
    world = {
        "parameters": {"misread": 0},
        "factors": {
            "person": {"values": "rooms + ['away', 'asleep']", "rules": [{"then": "asleep"}]}
        },
    }
    results = aifsim.run(spec("roomba", {"environment.model": world}), "main", runs=2, ticks=30)[
        "main"
    ]
    assert (results["observations/texture"] == results["states/room"]).all()
    assert (results["person_world_value"][results["states/person"][:, 1:]] == "asleep").all()
    assert (results["metrics/tracking.person"] <= 1 / 30).all() and results[
        "beliefs/room"
    ].max() < 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"factors.person.table.away": [0.8, 0.1, 0, 0]},
            "factors.person.table.away: the probabilities sum to 0.9 where person = 'away'. Make",
        ),
        (
            {"factors.person.table.away": [1.2, -0.2, 0, 0]},
            "the probability of 'livingroom' is -0.2",
        ),
        (
            {"factors.dirt.initial": [0.7, 0.7]},
            "factors.dirt.initial: the probabilities sum to 1.4",
        ),
        ({"factors.dirt.initial": [0, 0]}, "sum to 0"),
        ({"factors.dirt.initial": [float("nan"), 1]}, "a finite number, and found nan"),
        ({"factors.dirt.initial": [1]}, "1 numbers are given for the 2 labels"),
        ({"factors.dirt.initial": {"clean": "rest", "dirty": "rest"}}, "only one probability"),
        ({"factors.room.table": {"bedroom": {}}}, "there is no row for room = 'livingroom'"),
        (
            {"factors.person.table.awya": "away"},
            "'awya' is not a label of person. Did you mean 'away'?",
        ),
        (
            {"factors.room.depends_on": ["room", "destinaton"]},
            "depends_on[1]: there is no variable 'destinaton'. Did you mean 'destination'?",
        ),
        (
            {"factors.room.depends_on": ["room"]},
            "room reads destination, which is not in its depends_on",
        ),
        ({"modalities.pickup.depends_on": ["room"]}, "pickup reads dirt_bedroom"),
        ({"factors.room.depends_on": ["motion"]}, "motion cannot be a parent"),
        ({"factors.room.rule": []}, "factors.room.rule: unknown key. Did you mean 'rules'?"),
        (
            {"factors.room.rules": [{"when": "room == 'bedroom'", "then": "=room"}]},
            "no rule covers the case where room = 'livingroom'",
        ),
        (
            {"factors.room.rules": [{"when": "room == 'Bedroom'", "then": "=room"}]},
            "'Bedroom' is not a label of room. Did you mean 'bedroom'?",
        ),
        (
            {"factors.room.rules": [{"when": "room in ('bedroom', 'hall')", "then": "=room"}]},
            "'hall' is not a label of room",
        ),
        (
            {"factors.room.rules": [{"when": "'hall' in (room, destination)", "then": "=room"}]},
            "'hall' is not a label of room",
        ),
        (
            {"factors.room.rules": [{"when": "room == bedroom", "then": "=room"}]},
            "A label needs quotes",
        ),
        ({"factors.room.rules": [{"when": "room", "then": "=room"}]}, "not true or false"),
        ({"factors.room.rules": [{"then": "room"}]}, 'write "=room"'),
        ({"factors.room.rules": [{"then": "uniform"}] * 2}, "rules[1]: this rule is never reached"),
        ({"factors.room.values": ["a", "a"]}, "appears twice"),
        ({"factors.room.values": ["a", 1]}, "all strings or all integers"),
        ({"factors.misread.values": ABC}, "already names a parameter"),
        ({"factors.tick.values": ABC}, "reserved name"),
        ({"parameters.misraed": 0.2}, "nothing reads this parameter. Did you mean 'misread'?"),
        ({"parameters.misread": "high"}, "in '1 - misread'"),
        ({"agent.planner.horizn": 2}, "agent.planner.horizn: unknown key. Did you mean 'horizon'?"),
        ({"agent.planner.horizon": 0}, "agent.planner.horizon: it must be >= 1, but is 0"),
        ({"agent.planner.horizon": 2.5}, "a whole number"),
        ({"agent.inference": "meanfield"}, "Did you mean 'mean-field'?"),
        ({"agent.inference": "kalman"}, "does not work on a dynamic model"),
        (
            {"metrics.x": {"use": "fraction", "of": "__import__('os')"}},
            "there is no function '__import__'",
        ),
        (
            {"metrics.x": {"use": "fraction", "of": "room.upper()"}},
            "a part of Python that specs do not have",
        ),
        ({"metrics.x": {"use": "fraction"}}, "metrics.x.of: this key is missing"),
        ({"environment.model.modalities.motion.values": ["moving", "still"]}, "must agree"),
        ({"run.until": "destination == 'bedroom'"}, "destination cannot be read here"),
        ({"kind": "dinamic"}, "Did you mean 'dynamic'?"),
    ],
)
def test_mistakes_name_the_file_the_place_and_the_cause(changes, message):
    with pytest.raises(aifsim.SpecError, match=re.escape(message)) as caught:
        spec("roomba", changes)
    assert "roomba.toml" in str(caught.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"[factors.x]\nvalues = [0]", "format = 1"),
        (b"format = 2", "Upgrade aifsim"),
        (b"format = 1\n[factors.x\n", "line 2"),
        (b"format = 1\n# caf\xe9", "line 2 is not UTF-8"),
        (b"format = 1\nparameters.day = 2020-01-01", "parameters.day"),
        (b"format = 1", "no variables"),
    ],
)
def test_bad_files(tmp_path, content, message):
    (tmp_path / "bad.toml").write_bytes(content)
    with pytest.raises(aifsim.SpecError, match=message):
        aifsim.load(tmp_path / "bad.toml")


def test_a_spec_as_windows_saves_it(tmp_path):
    text = (
        (SPECS / "umbrella.toml")
        .read_text()
        .replace("dry", "séché")
        .replace("table.séché", 'table."séché"')
    )
    (tmp_path / "saved.TOML").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    assert (
        aifsim.load(tmp_path / "saved.TOML")
        .model.likelihood["umbrella"]
        .sel(weather="séché", umbrella="no")
        == 0.8
    )


def test_specs_display_in_notebooks_with_labels_escaped():
    shown = aifsim.load({"factors": {"x": {"values": ["<b>", "&"]}, "y": bit()}})._repr_html_()
    assert "&lt;b&gt;" in shown and "<b>" not in shown and "<table" in shown


WORDS = (
    "room destination rooms dirt r floor misread 'bedroom' 0 1 -1 2.5 1e308 9**9 ( ) [ ] , : + - "
    "* / // % ** == < in not and or if else range len min max log exp sum abs sqrt True '' []"
)
expressions = strategies.lists(strategies.sampled_from(WORDS.split()), max_size=9).map(" ".join)
TERMS = strategies.sampled_from(["misread", "0", "1", "2.5", "1e308", "room", "destination"])
SIGNS = strategies.sampled_from(["*", "/", "%", "**", "==", "<", "and", "or"])
values = strategies.recursive(
    strategies.one_of(
        strategies.booleans(),
        strategies.integers(-2, 4),
        strategies.floats(),
        strategies.just(10**400),
        strategies.text(max_size=3),
        expressions,
        strategies.sampled_from(["uniform", "rest", "=room", "bedroom", "exact", "beam"]),
    ),
    lambda inner: (
        strategies.lists(inner, max_size=3)
        | strategies.dictionaries(
            strategies.sampled_from(
                ["use", "when", "then", "*", "r", "bedroom", "counts", "table", "mean"]
            ),
            inner,
            max_size=2,
        )
    ),
    max_leaves=5,
)


def places(document, above=()):
    for key, value in document.items() if isinstance(document, dict) else enumerate(document):
        yield (*above, key)
        if isinstance(value, dict | list):
            yield from places(value, (*above, key))


@pytest.mark.parametrize("name", ["roomba", "bandit", "tracking", "diagnosis"])
def test_a_mangled_spec_works_or_is_refused(name):
    def attempt(draw):
        holder = document = tomli.loads((SPECS / f"{name}.toml").read_text())
        *above, key = draw(strategies.sampled_from(list(places(document))))
        for step in above:
            holder = holder[step]
        # Few wild values are let in, so a number is often replaced by another.
        mild = type(holder[key]) in (int, float) and draw(strategies.booleans())
        holder[key] = draw(strategies.sampled_from([0, 1, 2, 0.5, 1e-300]) if mild else values)
        if (loaded := aifsim.load(document)).kind == "network":
            found = list(aifsim.query(loaded).arrays.values())
        else:
            results = arrays(aifsim.run(loaded, runs=1, ticks=2))
            found = [cells for path, cells in results.items() if "/beliefs/" in path]
        assert all(np.isfinite(cells).all() for cells in found)

    fuzz(attempt, 4)


def test_any_expression_works_or_is_refused():
    roomba = spec("roomba").base.document

    def attempt(draw):
        text = draw(expressions | strategies.tuples(TERMS, SIGNS, TERMS).map(" ".join))
        choices = [
            [{"when": text, "then": "bedroom"}, {"then": "uniform"}],
            [{"then": {f"={text}": 1}}],
            [{"then": {"bedroom": text, "*": "rest"}}],
        ]
        try:
            loaded = aifsim.load(
                roomba, {"factors.room.rules": draw(strategies.sampled_from(choices))}
            )
            table = loaded.model.transition["room"]
        except aifsim.Error as error:
            assert "factors.room.rules" in str(error)
            raise
        close(table.sum("room_next"), 1)

    fuzz(attempt, 16)


def test_a_clock_in_the_agents_table_points_to_the_world():
    with pytest.raises(aifsim.SpecError, match=r"trial is not defined here.*environment\.model"):
        aifsim.load({"factors": {"side": {"values": [0, 1], "initial": "=trial % 2"}}})
