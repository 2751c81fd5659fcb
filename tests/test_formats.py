"""BIF, XMLBIF and .pomdp files."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import strategies

import aifsim
from aifsim_plugins.formats.bif import Bif
from aifsim_plugins.formats.pomdp import Pomdp
from aifsim_plugins.formats.xmlbif import XmlBif
from support import SHARED, close, fuzz, output, spec, within_error

BIF = b"""// caf\xe9
network "a net" { property "made; by hand" ; }
probability ( "b" | a c ) { (12+, y) 0.5 0.5; default 0.1, 0.9; /* | ; */ property x = (1, 2); }
variable a { type discrete [ 2 ] { <5, 12+ }; }
free text
variable "b" { type discrete[2] { "None" True }; }
variable c { type discrete[2] { Asy/Patch, y }; }
probability ( a ) { table 1 0; table 2.5E-1 7.5e-01 ; }
probability ( c a ) { table 0.1 0.2 0.9 0.8; }
"""
POMDP = b"""# caf\xe9
states: start-green red blue  actions: 2  values: cost
observations: dark light  discount: 0.5
start exclude: red
T: * uniform  T: 0 identity  T: 1 : red reset  T: 1 : 2 uniform
T: 1 : blue : * 0  T:1:blue:0
1e0
O: * : * uniform  O: 1  1 0  0.25 0.75  1. 0
R: * : * : * : * 9  R: 0 : red : red 2 +4  R: 1 : 0  1 1  - 4 8  3 3
"""


def opened(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    return aifsim.load(tmp_path / name)


def assert_same_model(one, other):
    assert dict(one.variables) == dict(other.variables) and list(one.variables) == list(
        other.variables
    )
    for name, table in {**one.tables, **one.rewards}.items():
        twin = {**other.tables, **other.rewards}[name]
        assert table.parents == twin.parents and np.array_equal(table.array(), twin.array())


def test_bif_as_people_write_it(tmp_path):
    model = opened(tmp_path, "net.BIF", BIF.replace(b"\n", b"\r\n")).model
    assert [v.labels for v in model.variables.values()] == [
        ("<5", "12+"),
        ("None", "True"),
        ("Asy/Patch", "y"),
    ]
    assert model.tables["a"].array().tolist() == [0.25, 0.75] and model.tables[
        "c"
    ].array().tolist() == [[0.1, 0.9], [0.2, 0.8]]
    assert model.tables["b"].array()[..., 0].tolist() == [[0.1, 0.1], [0.1, 0.5]]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"0.9 0.8", b"0.9", "line 9: c needs 4 numbers here, and has 3"),
        (b"default 0.1, 0.9;", b"", r"b has no row for \(<5, Asy/Patch\)"),
        (b"(12+, y)", b"(12, y)", "line 3: '12' is not a label of a"),
        (b"property x", b"property function max", "noisy-max"),
        (b"probability ( a )", b"probabilty ( a )", "line 8: a block must begin"),
        (b"True", b"caf\xe9", "line 6: this is not UTF-8"),
    ],
)
def test_bad_bif(tmp_path, old, new, message):
    with pytest.raises(aifsim.SpecError, match=message):
        opened(tmp_path, "net.bif", BIF.replace(old, new))


@pytest.mark.parametrize("suffix", [".bif", ".bif.gz", ".xmlbif", ".toml"])
def test_conversion_loses_nothing(tmp_path, suffix):
    odd = ['a "b", c\\', "uniform", "=x", "*", "<&>", "séché", "property", "//"]
    variables = {
        "odd name": {"values": odd, "table": np.random.default_rng(0).dirichlet(np.ones(8))},
        "n": {"values": [3, -1], "depends_on": ["odd name"], "table": [[1 / 3, 2 / 3]] * 8},
    }
    if ".bif" in suffix:
        variables["plain"] = variables.pop("odd name") | {"values": list("abcdefgh")}
        variables["n"]["depends_on"] = ["plain"]
    for original in (
        aifsim.load({"kind": "network", "variables": variables}),
        spec("treasure-map"),
        *[spec("diagnosis")] * (".bif" not in suffix),
    ):
        original.save(tmp_path / f"one{suffix}")
        output("convert", tmp_path / f"one{suffix}", tmp_path / "two.toml")
        assert_same_model(original.model, aifsim.load(tmp_path / "two.toml").model)


def test_public_networks_convert_and_agree(shared, tmp_path):
    for name in ("hepar2.bif.gz", "agrum_alarm.bifxml", "javabayes_car-starts.bif"):
        path = shared / "networks" / name
        for step in ("a.xmlbif", "b.toml", "c.bif"):
            aifsim.convert(path, path := tmp_path / step)
        assert_same_model(aifsim.load(shared / "networks" / name).model, aifsim.load(path).model)
    text, xml = (
        aifsim.load(shared / "networks" / name).model
        for name in ("javabayes_dog-problem.bif", "agrum_dog.bifxml")
    )
    close(text.tables["light_on"].array(), xml.tables["light-on"].array())


def test_pomdp_statements(tmp_path):
    model = opened(tmp_path, "made.pomdp", POMDP).model
    assert model.initial["state"].values.tolist() == [0.5, 0, 0.5] and model.timing.discount == 0.5
    close(model.tables["state"].array(), [np.eye(3), [[1 / 3] * 3, [0.5, 0, 0.5], [1, 0, 0]]])
    close(model.rewards["reward"].array()[..., 0], [[-9, -3, -9], [-(1 + 5 + 3) / 3, -9, -9]])
    for start, expected in (
        (b"start: blue", [0, 0, 1]),
        (b"start: 1", [0, 1, 0]),
        (b"start include: 0 red", [0.5, 0.5, 0]),
        (b"start: red blue", [0, 0.5, 0.5]),
    ):
        close(
            opened(
                tmp_path, "made.pomdp", POMDP.replace(b"start exclude: red", start)
            ).model.initial["state"],
            expected,
        )


@pytest.mark.parametrize("seed", range(40))
def test_random_statements_equal_assignments_to_whole_arrays(seed):
    random = np.random.default_rng(seed)
    states, readings = random.choice([3, 40]), random.choice([2, 14])
    T, O = np.full((2, states, states), 1 / states), np.full((2, states, readings), 1 / readings)  # noqa: E741
    arrays = {"T": T, "O": O, "R": np.zeros((2, states, states, readings))}
    lines = [f"discount: 1 states: {states} actions: 2 observations: {readings}"]
    lines += ["T: * uniform O: * : * uniform"]

    def say(kind, indices, numbers, word=""):
        arrays[kind][tuple(slice(None) if k == "*" else k for k in indices)] = numbers
        said = word or " ".join(map(str, np.ravel(numbers).tolist()))
        lines.append(f"{kind}: {' : '.join(map(str, indices))} {said}")

    for kind in random.choice([*arrays], 14):
        shape = arrays[kind].shape
        indices = ["*" if random.random() < 0.4 else random.integers(min(n, 3)) for n in shape]
        count = random.integers(1 + (kind == "R"), len(shape) + 1)
        if kind == "R":
            say(kind, indices[:count], random.integers(-9, 9, shape[count:]))
        elif count == 3:
            say(kind, [*indices[:2], "*"], 0)
            for column, share in zip(random.permutation(shape[2]), (0.25, 0.75), strict=False):
                say(kind, [*indices[:2], column], 0.5)
                say(kind, [*indices[:2], column], share)
        elif (kind, count) == ("T", 1) and random.random() < 0.5:
            say(kind, indices[:1], np.eye(states), "identity")
        else:
            say(
                kind,
                indices[:count],
                random.multinomial(4, [1 / shape[2]] * shape[2], shape[count:2]) / 4,
            )
    model = aifsim.load(Pomdp().read("\n".join(lines).encode(), Path("random"))).model
    close(model.tables["state"].array(), T)
    close(model.tables["observation"].array(), O)
    close(model.rewards["reward"].array()[..., 0], np.einsum("asn,ano,asno->as", T, O, arrays["R"]))


def test_wildcards_over_many_states_are_not_written_out(tmp_path):
    header = b"discount: 1 states: 20000 actions: 2 observations: 20000 O: * uniform "
    body = b"T: * : * : 7 1  T: 0 identity  T: 0 : 5 uniform  R: * : * : 7 : * 2"
    model = opened(tmp_path, "wide.pomdp", header + body).model
    assert model.tables["state"].sparse([*model.controls, *model.factors]).nnz == 59_999
    close(model.rewards["reward"].array()[:, 5:8, 0], [[1e-4, 0, 2], [2, 2, 2]])
    with pytest.raises(aifsim.LimitError, match="R is averaged over"):
        opened(tmp_path, "wide.pomdp", header + body + b" R: 0 : 0 : 0 : 0 1")


def test_a_pomdp_converts_both_ways(tmp_path):
    def tables(model):
        return model.tables | model.rewards | {"start": model.priors["state"]}

    original = opened(tmp_path, "made.pomdp", POMDP)
    for name in ("out.toml", "out.pomdp"):
        original.save(tmp_path / name)
        again = tables(aifsim.load(tmp_path / name).model)
        assert again.keys() == {"state", "observation", "reward", "start"}
        for key, table in tables(original.model).items():
            close(again[key].array(), table.array())


def test_a_saved_spec_has_a_line_for_each_row_of_a_table(tmp_path):
    labels, rows = ["a", 'é "b"'], [[0.25, 0.75], [1e-300, 1]]
    factor = {"values": labels, "depends_on": ["x"], "table": rows}
    aifsim.load({"factors": {"x": factor}}).save(tmp_path / "a.toml")
    lines = {line.strip() for line in (tmp_path / "a.toml").read_text("utf-8").splitlines()}
    assert {r'values = ["a", "é \"b\""]', "[0.25, 0.75],", "[1e-300, 1],"} <= lines


@pytest.mark.parametrize(
    "name",
    sorted(p.name for p in SHARED.glob("pomdp/*") if p.suffix.lower() in (".pomdp", ".mdp"))
    or ["absent"],
)
def test_public_pomdps(shared, name):
    expected = json.loads((shared / "pomdp/expected.json").read_text())[name]
    loaded = aifsim.load(shared / "pomdp" / name)
    model, opinion = loaded.model, expected["second_opinion"]
    sizes = [
        expected["actions"],
        expected["states"],
        expected["observations"] or expected["states"],
    ]
    assert [
        v.size for v in model.variables.values()
    ] == sizes and model.timing.discount == expected["discount"]
    assert np.count_nonzero(model.tables["state"].array()) == opinion["nonzero_T"]
    sign = -1 if expected["values"] == "cost" else 1
    values = sign * model.rewards["reward"].array()[..., 0] @ model.initial["state"].values
    np.testing.assert_allclose(values, opinion["immediate_value_at_start"], rtol=2e-5, atol=1e-5)
    hasty = loaded.with_overrides({"agent.planner.seconds": 0.02})
    assert np.isfinite(aifsim.run(hasty, runs=2, ticks=3)["main/metrics/discounted_return"]).all()


@pytest.mark.parametrize(
    ("name", "horizon", "value"),
    [("tiger.95.POMDP", 4, 19.37), ("tiger.95.POMDP", 3, 16.26), ("zmdp_test12.mdp", 2, 15.789)],
)
def test_published_values_are_earned(shared, name, horizon, value):
    planner = {"use": "sophisticated", "horizon": horizon, "information": False}
    loaded = aifsim.load(shared / "pomdp" / name, {"agent.planner": planner, "run.record": []})
    within_error(aifsim.run(loaded, runs=8000)["main/metrics/discounted_return"], value)


def with_row(suffix, row):
    """A file in which x, or a state after `go`, has this row of probabilities."""
    labels = [f"v{k}" for k in range(len(row.split()))]
    outcomes = "".join(f"<OUTCOME>{label}</OUTCOME>" for label in labels)
    header = f"discount: 0.9 states: {len(labels)} actions: go"
    declared = f"variable x {{ type discrete [{len(labels)}] {{ {', '.join(labels)} }}; }}"
    return {
        "bif": f"{declared} probability (x) {{ table {row}; }}",
        "xml": f"<NETWORK><VARIABLE><NAME>x</NAME>{outcomes}</VARIABLE>"
        f"<DEFINITION><FOR>x</FOR><TABLE>{row}</TABLE></DEFINITION></NETWORK>",
        "mdp": f"{header} T: go uniform "
        + " ".join(f"T: * : * : {k} {p}" for k, p in enumerate(row.split())),
        "pomdp": f"{header} observations: {len(labels)} start: {row} T: go identity O: * : * {row}",
    }[suffix].encode()


def last_row(model):
    table = (
        model.tables.get("x") or model.tables["observation" if model.needs_action[0] else "state"]
    )
    return table.array().reshape(-1, table.variable.size)[-1]


@pytest.mark.parametrize("suffix", ["bif", "xml", "mdp", "pomdp"])
def test_a_rounded_row_is_rescaled_and_a_wrong_one_refused(tmp_path, suffix):
    random = np.random.default_rng(0)
    rows = ["0.3333 0.3333 0.3333", "0.13 0.88", "0.5 0.167 0.167 0.167", "0.3 0.3 0 0.3"]
    rows += ["0.99 0.00 0.00 0.00", "3.33e-1 6.66E-1", "0.67 0.333"]
    for form in (".2f", ".3f", ".4f", ".2g", ".3g", ".2e") * 4:
        exact = random.dirichlet(np.full(random.integers(2, 9), 0.5))
        rows += [" ".join(f"{p:{form}}" for p in exact), " ".join(map(str, exact.round(3)))]
    for row in rows:
        numbers = np.array(row.split(), float)
        model = opened(tmp_path, f"row.{suffix}", with_row(suffix, row)).model
        close(last_row(model), numbers / numbers.sum())
    wrong = ["0.5 0.4", "1 1", "0 0", "0.5 0.3 0.1", "0.9 0.05", "0.2 0.2 0.2 0.2", "0.99 0 0 0"]
    wrong += [
        "0.3333 0.3333 0.3330",
        "0.5 0.497",
        "0.60 0.35" + " 0.00" * 30,
        "0.51 0.51 0.00 0.00",
    ]
    for row in wrong:
        with pytest.raises(aifsim.SpecError, match=r"probabilities of .* sum to .* rounding"):
            opened(tmp_path, f"row.{suffix}", with_row(suffix, row))


def test_a_wrong_row_is_placed(tmp_path):
    message = r"line 3: the probabilities of b given a = '12\+', c = 'y' sum to 0.9,"
    with pytest.raises(aifsim.SpecError, match=message):
        opened(tmp_path, "net.bif", BIF.replace(b"0.5 0.5", b"0.5 0.4"))


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("x", ["(0_5]", "(5_9]"]),
        ("x", ["[-1.5_0)", "[0_Inf)"]),
        ("x", ["[0;1.5[", "[1.5;3]"]),
        ("x", ["(0, 5]", "(5, 9)"]),
        ("x", ["[0,5)", "[5,9)"]),
        ("blood pressure", ["very low", "high (treated)"]),
        ("mass(kg)", ["a|b", "{c}"]),
        ("x[0]", ["f(x)", "1)"]),
    ],
)
def test_names_are_read_as_peers_write_them(tmp_path, name, labels):
    rows = [
        f"({a}, {b}) {p}, {1 - p};"
        for a, p in zip(labels, (0.25, 1.0), strict=True)
        for b in labels
    ]
    text = f"""network my net {{ }}
        variable {name} {{ type discrete [ 2 ] {{ {", ".join(labels)} }}; }}
        variable z {{ type discrete [ 2 ] {{ {labels[0]}, // first }}
            {labels[1]} }}; }}
        variable y {{ type discrete [ 2 ] {{ a, b }}; }}
        probability ( {name} ) {{ table 0.4, 0.6; }} probability (z) {{ table 0.5, 0.5; }}
        probability ( y | {name}, z ) {{ {" ".join(rows)} }}"""
    loaded = opened(tmp_path, "net.bif", text.encode())
    assert loaded.model.variables[name].labels == loaded.model.variables["z"].labels == (*labels,)
    close(aifsim.query(loaded, "y").arrays["y"], [0.7, 0.3])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("hugin.net", b"net { }", r"\.net files are not read.*'\.bif', '\.xmlbif'.*'\.pomdp'"),
        ("a.xdsl", b"<smile/>", r"\.xdsl files are not read"),
        ("a.ini", b"[net]\nnodes = 2", r"\.ini files are not read"),
        ("a.rda", b"\xfd7zXZ\0", r"\.rda files are not read"),
        ("net", b"network n { }", "no extension"),
        ("spec.txt", b"# mine\nformat = 1\n[factors", "not valid TOML"),
        ("a.xml", b"<smile><nodes/></smile>", "begins with <smile>, and only XMLBIF"),
        ("a.pomdp", POMDP.replace(b"actions:", b"costs: 0 actions:"), "line 2: .* key `costs`"),
        ("a.pomdp", POMDP.replace(b"discount", b"Discount"), "Did you mean 'discount'"),
        ("a.pomdp", POMDP.replace(b"T: * u", b"horizon: 5 T: * u"), "line 5: .* key `horizon`"),
        ("a.pomdp", POMDP.replace(b"0.25 ", b""), "line 8: this `O:` needs 6 numbers, and has 5"),
        ("a.pomdp", POMDP + b"T: 0 : pink : 0 1", "line 10: 'pink' is not a label of state"),
        ("a.pomdp", POMDP + b"T: 0 : 0 : 0 : 0 1", "line 10: .*at most two more"),
        ("a.pomdp", POMDP + b"T: 1 : 0 -1 1 1", "T given action = 1, .* include -1"),
        ("a.pomdp", POMDP + b"R: 1 : 0 : 0 : 0 1e999", "line 10: this reward is too large"),
        ("a.pomdp", POMDP + b"E: 0 1", "line 10: there is no key `E`"),
        ("a.pomdp", POMDP + b"discount: 1", "`discount` is out of place"),
        ("a.pomdp", POMDP.replace(b"blue  a", b"reset a"), "'reset' is a word of the format"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_read_is_named(tmp_path, name, content, message):
    with pytest.raises(aifsim.SpecError, match=message):
        opened(tmp_path, name, content)


def test_a_spec_may_have_any_extension(tmp_path):
    text = b"\xef\xbb\xbfformat=1\nfactors.x.values = [0, 1]"
    assert opened(tmp_path, "spec.txt", text).model.factors[0].labels == (0, 1)


def test_stored_files_keep_their_integer_labels(tmp_path):
    old = b"aifsim integer labels"
    bif = with_row("bif", "0.5 0.5").replace(b"v0, v1 };", b'3, -1 }; property "%s" ;' % old)
    xml = with_row("xml", "0.5 0.5").replace(b">v", b">")
    xml = xml.replace(b"</NAME>", b"</NAME><PROPERTY>%s</PROPERTY>" % old)
    assert opened(tmp_path, "a.bif", bif).model.variables["x"].labels == (3, -1)
    assert opened(tmp_path, "a.xml", xml).model.variables["x"].labels == (0, 1)


SAMPLES = {Bif: BIF, Pomdp: POMDP, XmlBif: XmlBif().write(spec("diagnosis").model, {}).encode()}


PIECES = [b"", b"-1", b"1e999", b"nan", b"0", b"*", b"9" * 30, "²".encode()]


@pytest.mark.parametrize("reader", SAMPLES)
def test_a_mangled_file_loads_or_is_refused(reader):
    def attempt(draw):
        content = SAMPLES[reader]
        for _ in range(draw(strategies.integers(1, 3))):
            at, other = (draw(strategies.integers(0, len(content))) for _ in range(2))
            pieces = strategies.sampled_from([content[other : other + 12], *PIECES])
            piece = draw(pieces | strategies.binary(max_size=2))
            content = content[:at] + piece + content[at + draw(strategies.integers(0, 8)) :]
        for table in aifsim.load(reader().read(content, Path("mangled"))).model.tables.values():
            close(table.array().sum(axis=-1), 1)

    fuzz(attempt, 8)
