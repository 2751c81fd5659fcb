"""POMDPX is read and written with the meaning that its documentation gives it."""

import itertools
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import strategies

import aifsim
from oracles import distributions
from pomdpx_oracle import DenseFile, joint, optimum
from support import SPECS, bit, close, fuzz, spec

LABELS = {"u": ["a0", "a1"], "w": ["go", "wait"], "o": ["o0", "o1"], "p": ["dim", "lit", "hot"]}
STATES = {"x": ["s0", "s1"], "y": ["low", "mid", "high"], "z": ["off", "on"]}
LABELS |= {f"{name}_{time}": labels for name, labels in STATES.items() for time in "01"}
HEAD = """<pomdpx version="1.0">
<Discount>0.9</Discount>
<Variable>
<StateVar vnamePrev="x_0" vnameCurr="x_1" fullyObs="true"><NumValues>2</NumValues></StateVar>
<StateVar vnamePrev="y_0" vnameCurr="y_1"><ValueEnum>low mid high</ValueEnum></StateVar>
<StateVar vnamePrev="z_0" vnameCurr="z_1"><ValueEnum>off on</ValueEnum></StateVar>
<ActionVar vname="u"><NumValues>2</NumValues></ActionVar>
<ActionVar vname="w"><ValueEnum>go wait</ValueEnum></ActionVar>
<ObsVar vname="o"><NumValues>2</NumValues></ObsVar>
<ObsVar vname="p"><ValueEnum>dim lit hot</ValueEnum></ObsVar>
<RewardVar vname="gain"/><RewardVar vname="loss"/>
</Variable>
"""


def entry(instance, numbers, tag="ProbTable"):
    return f"<Entry><Instance>{instance}</Instance><{tag}>{numbers}</{tag}></Entry>"


def table(name, parents, body, kind="TBL"):
    tag = "Func" if name in ("gain", "loss") else "CondProb"
    head = f"<Var>{name}</Var><Parent>{parents or 'null'}</Parent>"
    return f'<{tag}>{head}<Parameter type="{kind}">{body}</Parameter></{tag}>\n'


def node(name, below):
    edges = "".join(f'<Edge val="{label}">{inner}</Edge>' for label, inner in below.items())
    return f'<Node var="{name}">{edges}</Node>'


def file(*sections):
    tags = ("InitialStateBelief", "StateTransitionFunction", "ObsFunction", "RewardFunction")
    parts = (
        f"<{tag}>\n{''.join(each)}</{tag}>\n" for tag, each in zip(tags, sections, strict=True)
    )
    return f"{HEAD}{''.join(parts)}</pomdpx>"


def random_entries(random, name, parents):
    own, last = LABELS.get(name), name[:-1] + "0"
    for count in range(random.integers(1, 6)):
        words = [random.choice(["*", "-", *LABELS[p] * (count > 0)]) for p in parents]
        shape = [len(LABELS[p]) for p, word in zip(parents, words, strict=True) if word == "-"]
        case, kind = " ".join(words), random.integers(5)
        if not own:
            yield entry(case, " ".join(map(str, random.normal(size=shape).flat)), "ValueTable")
        elif kind == 0:
            yield entry(f"{case} -", "uniform")
        elif kind == 1:
            case = case.replace("-", "*")
            yield entry(f"{case} *", 0) + entry(f"{case} {random.choice(own)}", 1)
        elif kind == 2 and last in parents:
            pairs = zip(parents, words, strict=True)
            case = " ".join("-" if p == last else word.replace("-", "*") for p, word in pairs)
            yield entry(f"{case} -", "identity")
        else:
            rows = distributions(random, [*shape, len(own)], True)
            yield entry(f"{case} -", " ".join(map(str, np.ravel(rows))))


def random_diagram(random, name, parents, left, shared=()):
    own, kind = LABELS.get(name), random.integers(5)
    if left and random.random() < 0.7:
        first, *others = random.permutation(left)
        labels = LABELS[first][not own and random.random() < 0.3 :]  # a missing edge gives 0
        return node(
            first, {k: random_diagram(random, name, parents, others, shared) for k in labels}
        )
    if shared and kind == 0:
        return '<SubDAG type="template" idref="shared"/>'
    if not own:
        return f"<Terminal>{random.normal()}</Terminal>"
    if kind == 1:
        return f'<SubDAG type="deterministic" var="{name}" val="{random.choice(own)}"/>'
    if kind == 2:
        shortcut = "persistent" if name[:-1] + "0" in parents else "uniform"
        return f'<SubDAG type="{shortcut}" var="{name}"/>'
    if kind == 3 and left:  # the variable itself is tested above a parent
        rows = np.array(distributions(random, [len(LABELS[left[0]]), len(own)], True)).T
        inner = ([f"<Terminal>{p}</Terminal>" for p in row] for row in rows)
        below = [node(left[0], dict(zip(LABELS[left[0]], each, strict=True))) for each in inner]
    else:
        below = [f"<Terminal>{p}</Terminal>" for p in distributions(random, [len(own)], True)]
    return node(name, dict(zip(own, below, strict=True)))


def random_file(seed):
    random = np.random.default_rng(seed)

    def some(name, possible):
        parents = [p for p in random.permutation(possible.split()) if random.random() < 0.5]
        if random.random() < 0.5:
            return table(name, " ".join(parents), "".join(random_entries(random, name, parents)))
        main, template = (random_diagram(random, name, parents, parents, s) for s in (True, False))
        body = f'<DAG>{main}</DAG><SubDAGTemplate id="shared">{template}</SubDAGTemplate>'
        return table(name, " ".join(parents), body, "DD")

    past, present = "u w x_0 y_0 z_0", "u w x_1 y_1 z_1"
    return file(
        [some("z_0", "x_0"), some("y_0", ""), some("x_0", "")],
        [some("y_1", f"{past} x_1"), some("x_1", past), some("z_1", f"{past} x_1")],
        [some("o", present), some("p", present)],
        [some("gain", f"{past} y_1 z_1 p"), some("loss", "x_0 x_1 o"), some("loss", past)],
    )


PLAIN = file(
    [table(f"{name}_0", "", entry("-", "uniform")) for name in STATES],
    [table(f"{name}_1", f"{name}_0", entry("- -", "identity")) for name in STATES],
    [table("o", "z_1", entry("- -", "0.8 0.2 0.3 0.7")), table("p", "", entry("-", "uniform"))],
    [table("gain", "u z_0", entry("- -", "1 -2 -3 4", "ValueTable"))],
)


def load(folder, text):
    (folder / "in.pomdpx").write_text(text, encoding="utf-8")
    return aifsim.load(folder / "in.pomdpx")


def check_against_dense(model, path):
    order = [list(STATES).index(name) for f in model.factors for name in f.name.split("_")]
    for ours, theirs in zip(joint(model, ["o", "p"]), DenseFile(path).joint(order), strict=True):
        close(ours, theirs)
    shown = np.indices([len(list(STATES.values())[k]) for k in order])[order.index(0)].ravel()
    close(joint(model, ["x_seen"])[2][0], np.eye(2)[shown])
    assert model.needs_action.tolist() == [True, True, False]


def test_random_files_equal_a_dense_reader(tmp_path):
    groupings = set()
    for seed in range(80):
        model = load(tmp_path, random_file(seed)).model
        check_against_dense(model, tmp_path / "in.pomdpx")
        groupings.add(" ".join(factor.name for factor in model.factors))
    assert groupings == {"x y z", "x_y z", "x_z y", "x_y_z"}


def test_a_parent_of_the_same_step_that_is_certain_joins_no_factors(tmp_path):
    text = PLAIN.replace("<Parent>z_0</Parent>", "<Parent>x_1</Parent>")
    model = load(tmp_path, text).model
    assert [parent.name for parent in model.tables["z"].parents] == ["x"]
    check_against_dense(model, tmp_path / "in.pomdpx")


@pytest.mark.parametrize("listed", ["x_0", "x_0 z_0"])
@pytest.mark.parametrize(
    ("first", "starts"),
    [([0.1, 0.3], {"x_z": [0.1, 0.3, 0, 0.6]}), ([0, 0.4], {"x": [0.4, 0.6], "z": [0, 1]})],
)
def test_one_diagram_may_give_several_first_values(tmp_path, listed, first, starts):
    below = {"s0": dict(zip(STATES["z"], first, strict=True)), "s1": {"on": 0.6}}
    below = {
        x: node("z_0", {z: f"<Terminal>{p}</Terminal>" for z, p in row.items()})
        for x, row in below.items()
    }
    text = PLAIN.replace(table("z_0", "", entry("-", "uniform")), "").replace(
        table("x_0", "", entry("-", "uniform")),
        table(listed, "", f"<DAG>{node('x_0', below)}</DAG>", "DD"),
    )
    for name, start in starts.items():
        close(load(tmp_path, text).model.initial[name], start)


@pytest.mark.parametrize("name", ["Tiger", "Hallway", "TagAvoid", "RockSample_7_8"])
def test_public_files_equal_a_dense_reader(shared, tmp_path, name):
    dense = DenseFile(path := shared / f"pomdp/{name}.pomdpx")
    aifsim.convert(path, tmp_path / "out.toml")
    aifsim.convert(path, tmp_path / "out.pomdpx")
    assert (tmp_path / "out.pomdpx").stat().st_size < 1.2 * path.stat().st_size
    for source in (path, tmp_path / "out.toml", tmp_path / "out.pomdpx"):
        model = aifsim.load(source).model
        tables = [*model.priors.values(), *model.tables.values(), *model.rewards.values()]
        tables = [table for table in tables if not table.name.endswith("_seen")]
        for ours, (_, cells) in zip(tables, itertools.chain(*dense.tables.values()), strict=True):
            close(ours.array().reshape(cells.shape), cells, 1e-5)


def test_wildcards_are_not_written_out(shared):
    model = aifsim.load(shared / "pomdp/RockSample_11_11.pomdpx").model
    assert model.joint_states == 122 * 2**11
    assert max(len(scope) for scope in model.tables["obs_sensor"].tree.scopes) == 3


@pytest.mark.parametrize(
    ("ours", "theirs"), [("Tiger", "tiger.95.POMDP"), ("Hallway", "Hallway.pomdp")]
)
def test_both_formats_of_a_problem_run_alike(shared, ours, theirs):
    changes = {"run.ticks": 12, "agent.planner": {"use": "sophisticated", "horizon": 2}}
    specs = [aifsim.load(shared / "pomdp" / name, changes) for name in (f"{ours}.pomdpx", theirs)]
    tables = [joint(each.model, [each.model.modalities[0].name]) for each in specs]
    for one, other in zip(*tables, strict=True):
        close(one, other, 1e-5)
    close(*(aifsim.run(each, runs=10)["main/metrics/discounted_return"] for each in specs), 1e-5)


def test_namespaces_and_an_outside_doctype_are_passed_over(tmp_path):
    root = "<!DOCTYPE pomdpx SYSTEM 'absent.dtd'><pomdpx xmlns:='a' xsi:b='c' "
    assert load(tmp_path, PLAIN.replace("<pomdpx ", root)).model.timing.discount == 0.9


def test_a_rounded_row_is_rescaled(tmp_path):
    text = PLAIN.replace("0.8 0.2 0.3 0.7", "0.667 0.334 0.3 0.7")
    close(load(tmp_path, text).model.tables["o"].array()[0, 0], [0.667 / 1.001, 0.334 / 1.001])


def test_names_and_labels_that_look_like_syntax_are_read(tmp_path):
    text = PLAIN.replace("off on", "uniform =a'b").replace("y_", "tick_").replace("z_", "in_")
    text = text.replace('"p"', '"o_value"').replace(">p<", ">o_value<").replace("x_", "2-d")
    model = load(tmp_path, text.replace("0.8 0.2 0.3 0.7", "1 0 0 1").replace(
        entry("- -", "identity") + "</Parameter></CondProb>\n</State",
        entry("- -", "0 1 1 0") + "</Parameter></CondProb>\n</State",
    )).model  # fmt: skip
    assert list(model.variables)[2:] == ["v2_d", "tick_2", "in_2", "o", "o_value_2", "v2_d_seen"]
    close(model.tables["in_2"].array(), [[0, 1], [1, 0]])


def diagram(body, more=""):
    return '"TBL">' + entry("- -", "0.8 0.2 0.3 0.7"), f'"DD"><DAG>{body}</DAG>{more}'


LOOP = '<SubDAG type="template" idref="t"/>'
TWICE = "".join(
    f'<SubDAGTemplate id="t{k}">'
    + node("o", dict.fromkeys(LABELS["o"], f'<SubDAG type="template" idref="t{k - 1}"/>'))
    + "</SubDAGTemplate>"
    for k in range(1, 2000)
)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.9<", "1.5<", "line 2, <Discount>: it needs a number from 0 to 1"),
        ("<Discount>0.9</Discount>", "", "needs one <Discount>"),
        ("ObsFunction", "ObsFuncton", "line 23, <ObsFuncton>: .*ObsFunction"),
        ("</Variable>", "", "not valid XML: .*line 30"),
        ("<pomdpx ", '<!DOCTYPE a [<!ENTITY b "c">]><pomdpx ', "entities are not allowed"),
        ("<NumValues>2", "<NumValues>999999999999", "line 4, <NumValues>: .*1 to 100,000"),
        ("low mid", "low low", "line 5, .*a name of its own"),
        ('"true"', '"yes"', "`fullyObs` is true or false"),
        ('vname="w"', 'vname="u"', "line 8, .*'u' is taken"),
        ("0.3 0.7", "0.3 0.6", "line 24, .*o given z_1 = 'on' sum to 0.9"),
        ("0.3 0.7", "0.3", "line 24, <ProbTable>: it needs 4 numbers, and has 3"),
        ("0.3 0.7", "-0.3 1.3", "expected a probability, and found '-0.3'"),
        ("-3 4", "nan 4", "line 28, .*found 'nan'"),
        (entry("- -", "0.8 0.2 0.3 0.7"), entry("on -", "1 0"), "z_1 = 'off' sum to 0,"),
        ("- -</Instance><ProbTable>0.8", "of -</Instance><ProbTable>0.8", "'of' is not a label"),
        ("<Parent>z_1", "<Parent>u z_1", "2 values, and needs one for each of: u z_1 o"),
        ("<Parent>z_1", "<Parent>z_0", "'z_0' is not an action or a state's `vnameCurr`"),
        ("<Parent>z_0", "<Parent>y_0", "`identity` needs"),
        ("<Parent>z_0", "<Parent>z_1", "z_1 is its own parent"),
        (table("p", "", entry("-", "uniform")), "", "no <CondProb> for p"),
        ("<Var>p<", "<Var>o<", "o has a second table"),
        (*diagram(node("u", {})), "'u' is not in <Var> or <Parent>"),
        (*diagram('<SubDAG type="persistent" var="o"/>'), "needs the last value of o"),
        (*diagram(LOOP), "there is no template 't'"),
        (*diagram(LOOP, f'<SubDAGTemplate id="t">{LOOP}</SubDAGTemplate>'), "contains itself"),
        pytest.param(*diagram(LOOP.replace('"t"', '"t1999"'), TWICE), "too deeply", id="deep"),
        pytest.param("<Variable>", "<a/>" * 1_600_000, "limit of 1,500,000 XML", id="many"),
    ],
)
def test_a_mistake_is_named_with_its_place(tmp_path, old, new, message):
    assert old in PLAIN
    with pytest.raises(aifsim.Error, match=message):
        load(tmp_path, PLAIN.replace(old, new))


def test_a_cycle_within_a_step_is_refused(tmp_path):
    text = PLAIN.replace("<Parent>z_0", "<Parent>x_1").replace("<Parent>x_0", "<Parent>z_1")
    with pytest.raises(aifsim.SpecError, match="cycle: x_1 → z_1 → x_1"):
        load(tmp_path, text)


def test_a_short_file_that_stands_for_a_vast_table_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(aifsim.limits, "IMPORT_STEPS", 50_000)
    text = PLAIN.replace("<NumValues>2", "<NumValues>90000", 1)
    with pytest.raises(aifsim.LimitError, match=r"line 19, .*limit of 50,000 steps"):
        load(tmp_path, text)


def test_a_damaged_file_is_read_or_refused(tmp_path):
    def attempt(draw):
        parts = re.split(r"(<[^>]*>| )", random_file(draw(strategies.integers(0, 30))))
        places = strategies.integers(0, len(parts) - 1)
        words = strategies.sampled_from([*parts, "*", "-", "1e999", "identity", "null", "é"])
        parts[draw(places)] = draw(words)
        model = load(tmp_path, "".join(parts)).model
        close(joint(model, [])[1].sum(axis=2), 1)

    fuzz(attempt, 6)


def test_a_file_with_changed_tables_is_refused_by_line_or_read_rightly(tmp_path):
    random, outcomes = np.random.default_rng(0), set()
    for _ in range(50):
        head, end, body = random_file(int(random.integers(80))).partition("</Variable>")
        pattern = random.choice(
            [r"<Entry>.*?</Entry>", r"<Edge.*?</Edge>|<Entry>", r"[-*\w.]+(?=[ <])"]
        )
        one, other = random.choice(np.array([*re.finditer(pattern, body)], object), 2)
        piece = random.choice([other[0], other[0] + one[0], "", "*", "-", "0", "uniform"])
        try:
            text = head + end + body[: one.start()] + piece + body[one.end() :]
            model = load(tmp_path, text).model
        except aifsim.SpecError as error:
            assert re.search(r"line \d+", str(error))
            outcomes.add("refused")
        else:
            check_against_dense(model, tmp_path / "in.pomdpx")
            outcomes.add("read")
    assert outcomes == {"read", "refused"}


def factored(seed, first, **run):
    """`first` picks the modality m. "seen" and "hint" need no action, and "echo" has no noise."""
    random = np.random.default_rng(seed)

    def variable(*parents):
        cells = distributions(random, [2] * (len(parents) + 1), True)
        return bit(depends_on=list(parents), table=cells)

    def reward(*parents):
        return {"depends_on": list(parents), "table": random.normal(size=[2] * len(parents))}

    shown = {"seen": bit(depends_on=["x"], table=np.eye(2)), "hint": variable("x", "y")}
    shown["echo"] = bit(depends_on=["u", "x"], rules=[{"then": "=(u + x) % 2"}])
    return {
        "controls": {"u": bit(), "w": {"values": ["go", "wait"]}},
        "factors": {
            "x": variable("u", "x") | {"initial": [0.3, 0.7] if seed % 2 else 1},
            "y": variable("x", "w", "y") | {"initial": [0.6, 0.4]},
        },
        "modalities": {"m": shown.get(first, variable("w", "x")), "o": variable("y", "u")},
        "rewards": {"acting": reward("u", "y"), "more": reward("w", "x", "y")}
        | ({"being": reward("x")} if seed > 1 else {})
        if seed < 4
        else {"being": reward("x", "y")},
        "run": {"ticks": 3, "discount": 0.8, **run},
    }


ENDINGS = {
    "x == 0 and y == 1": lambda x, y, **_: x == 0 and y == 1,
    "m == 0 and y == 0": lambda y, m=None, **_: m == 0 and y == 0,
    "m == 1": lambda m=None, **_: m == 1,
    "o == 1 or y == 0": lambda y, o=None, **_: o is not None and (o == 1 or y == 0),
}


@pytest.mark.parametrize("first", ["seen", "hint", "echo", "neither"])
@pytest.mark.parametrize("run", [{}, {"trials": 2}, *({"until": until} for until in ENDINGS)])
def test_a_factored_spec_keeps_its_optimal_value(tmp_path, first, run):
    for seed in range(1, 6):
        loaded = aifsim.load(factored(seed, first, **run))
        best = optimum(loaded.model, ENDINGS.get(run.get("until"), lambda **_: False))
        for name in ("out.pomdp", "out.pomdpx"):
            loaded.save(tmp_path / name)
            close(optimum(aifsim.load(tmp_path / name).model), best)


@pytest.mark.parametrize(
    "source", [factored(1, "seen"), factored(3, "neither"), "tiger", "tag", "rocksample"]
)
def test_a_written_file_reads_back_as_the_same_model(tmp_path, source):
    loaded = spec(source) if isinstance(source, str) else aifsim.load(source)
    loaded.save(tmp_path / "out.pomdpx")
    ours, again = loaded.model, aifsim.load(tmp_path / "out.pomdpx").model
    assert list(ours.variables.values()) == list(again.variables.values())
    assert (ours.timing, list(ours.needs_action)) == (again.timing, list(again.needs_action))
    for group in ("tables", "priors", "rewards"):
        for name, mine in getattr(ours, group).items():
            other = getattr(again, group)[name]
            close(other.array(), mine.over(other.parents), 1e-15)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"modalities.o.utility": [1, 0]}, "preferences of o"),
        ({"controls.w.habit": [0.9, 0.1]}, "habit of w"),
        ({"run.until": "tick == 2"}, "reads `tick`"),
        ({"environment.start.y": 0}, "`initial` of y"),
        ({"controls.w.values": ["go on", "wait"]}, "'go on' of w"),
    ],
)
def test_what_pomdpx_cannot_hold_is_refused(tmp_path, changes, message):
    document = factored(0, "seen")
    with pytest.raises(aifsim.DataError, match=message):
        aifsim.convert(document, tmp_path / "out.pomdpx", changes)


def test_an_ending_keeps_the_factors_apart(tmp_path):
    aifsim.convert(factored(1, "hint", until="x == 0"), tmp_path / "out.pomdpx")
    factors = aifsim.load(tmp_path / "out.pomdpx").model.factors
    assert [factor.name for factor in factors] == ["x", "y", "stage"]


@pytest.mark.parametrize("name", ["out.pomdp", "out.pomdpx"])
def test_a_chain_too_long_to_write_out_reads_back(tmp_path, name):
    rules = [{"then": {"=(p + 1) % 6000": 0.75, "=p": 0.25}}]
    factor = {"values": "range(6000)", "initial": 0, "depends_on": ["p"], "rules": rules}
    reward = {"depends_on": ["u", "p"], "rules": [{"then": "2 * (p == 17)"}]}
    document = {"controls": {"u": bit()}, "factors": {"p": factor}, "rewards": {"r": reward}}
    aifsim.convert(document, tmp_path / name)
    models = aifsim.load(document).model, aifsim.load(tmp_path / name).model
    for group in ("tables", "rewards"):
        ours, again = (
            next(iter(getattr(m, group).values())).sparse([*m.controls, *m.factors]) for m in models
        )
        assert ours.nnz and (ours != again).nnz == 0


def test_a_written_file_keeps_to_what_sarsop_reads(tmp_path):
    document = factored(1, "echo", until="m == 1") | {"controls": {k: bit() for k in "uwv"}}
    document["modalities"]["hint"] = factored(1, "hint")["modalities"]["m"]
    document["factors"]["z"] = bit(depends_on=["u"], rules=[{"then": "=u"}])
    aifsim.convert(document, tmp_path / "out.pomdpx")
    root = ElementTree.parse(tmp_path / "out.pomdpx").getroot()
    before = {state.get("vnamePrev") for state in root.iter("StateVar")}
    moves = root.find("StateTransitionFunction")
    read = {name for parents in moves.iter("Parent") for name in parents.text.split()}
    assert read == {*before, *"uwv"}
    for function in (*moves, *root.find("ObsFunction")):
        for instance, numbers in function.iter("Entry"):
            assert numbers.text != "uniform"
            if numbers.text == "identity":
                copied = function.findtext("Parent").split()[instance.text.split().index("-")]
                assert copied in before


def test_a_model_of_many_states_is_written_sparsely(tmp_path):
    aifsim.convert(SPECS / "rocksample.toml", tmp_path / "out.pomdp")
    text = (tmp_path / "out.pomdp").read_text()
    assert text.count("\nT: ") == 13 * 50 * 2**8
    assert len(re.search("states: (.*)", text)[1].split()) == 50 * 2**8


def test_a_rule_may_hold_a_table():
    rules = [
        {"when": "u == 1", "depends_on": ["y"], "table": {"0": [0.2, 0.8], "1": "=x"}},
        {"then": 0},
    ]
    document = factored(0, "seen")
    document["modalities"]["o"] = bit(depends_on=["u", "x", "y"], rules=rules)
    ones = aifsim.load(document).model.tables["o"].array()[..., 1]
    close(ones, [np.zeros((2, 2)), [[0.8, 0], [0.8, 1]]])
    rules[0]["depends_on"] = ["w"]
    with pytest.raises(aifsim.SpecError, match="o reads w, which is not in its depends_on"):
        aifsim.load(document)


def test_the_shipped_rocksample_is_the_public_one(shared):
    ours = spec("rocksample").model
    theirs = aifsim.load(shared / "pomdp/RockSample_7_8.pomdpx").model
    for mine, other in zip(ours.tables.values(), theirs.tables.values(), strict=True):
        close(mine.array(), other.array(), 1e-6)  # the file has six decimals
    for mine, other in zip(ours.priors.values(), theirs.priors.values(), strict=True):
        close(mine.array(), other.array())
    everything = [*ours.controls, *ours.factors]
    earned = sum(reward.over(everything) for reward in ours.rewards.values())
    close(earned, theirs.rewards["reward_robot"].array())


def test_the_shipped_tag_is_the_public_one(shared):
    ours, theirs = spec("tag").model, aifsim.load(shared / "pomdp/TagAvoid.pomdpx").model
    places = [re.fullmatch(r"Srv(\d)rh(\d)", label) for label in theirs.factors[0].labels]
    cells = [ours.factors[0].find(10 * int(place[2]) + 4 - int(place[1])) for place in places]
    order = np.add.outer(30 * np.array(cells), [*cells, 29]).ravel()
    start, moves, senses, rewards = joint(ours, ["sighting"])
    public = joint(theirs, ["obs_sensor"])
    close(start[order], public[0])
    close(moves[:, order][:, :, order], public[1])
    close(rewards[:, order], public[3])
    # The file's reading for no sighting repeats the robot's cell, which is seen anyway.
    close(senses[:, order, 1], public[2][..., -1])
    close(senses[:, order, 0], public[2][:, np.arange(870), np.arange(870) // 30])
