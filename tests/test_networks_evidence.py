"""Soft evidence, interventions and the value of information, against enumeration and pyAgrum."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings

import aifsim
from random_networks import EXACT, SAMPLERS, RandomNetwork
from support import SPECS, answer, bit, close, output, peer, seeds, spec

DIAGNOSIS = SPECS / "diagnosis.toml"


def mixed(seed, generic=False):
    """A network with labels, weights and interventions, whose `weights` reflect them all."""
    net, random = RandomNetwork(seed, generic), np.random.default_rng([seed, 1])
    kinds = dict(zip(net.names, random.choice([*"ssdl", "", ""], len(net.names)), strict=True))
    net.do = {n: int(random.integers(net.sizes[n])) for n in net.names if kinds[n] == "d"}
    tables = [
        (np.eye(net.sizes[n])[net.do[n]], [k]) if n in net.do else net.tables[n]
        for k, n in enumerate(net.names)
    ]
    joint, net.given = net.product(tables), {}
    case = np.unravel_index(random.choice(joint.size, p=joint.ravel()), joint.shape)
    for k, name in enumerate(net.names):
        if kinds[name] == "l":
            net.given[name] = int(case[k])
            tables.append((np.eye(net.sizes[name])[case[k]], [k]))
        elif kinds[name] == "s":
            size = net.sizes[name]
            weights = random.uniform(0.5, 3, size) * (generic | (random.random(size) < 0.8))
            weights[case[k]] += 0.5
            net.given[name] = {label: w for label, w in enumerate(weights) if w}
            tables.append((weights, [k]))
    net.weights = net.product(tables)
    return net


@settings(max_examples=15)
@given(seeds)
def test_exact_methods_take_weights_labels_and_interventions_together(seed):
    net = mixed(seed)
    for method in (*EXACT, None):
        found = aifsim.query(net.spec, given=net.given, do=net.do, method=method)
        close(found.log_evidence, np.log(net.weights.sum()))
        assert set(found) == set(net.names)
        for name in net.names:
            close(found[name], net.posterior(name))
        asked = {"do": net.do, "method": method, "joint": True, "explain": bool(seed % 2)}
        pair = aifsim.query(net.spec, net.order[:2], net.given, **asked)
        close(pair.joint.table, net.posterior(*net.order[:2]))
    best = aifsim.most_probable(net.spec, net.given, do=net.do)
    free = tuple(best.labels.get(name, slice(None)) for name in net.names)
    close([net.weights[free].sum(), best.probability * net.weights.sum()], net.weights.max())


@pytest.mark.parametrize("method", SAMPLERS)
@settings(max_examples=8)
@given(seed=seeds)
def test_samplers_take_them_too(method, seed):
    net = mixed(seed, generic=True)
    found = aifsim.query(net.spec, given=net.given, do=net.do, method=method)
    margin = 1 / found.effective_samples
    for name in net.names:
        gaps = np.abs(found.arrays[name] - net.posterior(name))
        assert (gaps <= 5 * (found.errors[name] + margin)).all()
    if method != "gibbs":
        close(found.log_evidence, np.log(net.weights.sum()), 5 * margin**0.5)


@given(seeds)
def test_d_separation_follows_soft_evidence_and_interventions(seed):
    net = mixed(seed, generic=True)
    for one, other in itertools.combinations(sorted({*net.names} - {*net.do}), 2):
        gaps = net.posterior(one, other) - np.outer(net.posterior(one), net.posterior(other))
        apart = aifsim.d_separated(net.spec, one, other, net.given, do=net.do)
        assert apart == (abs(gaps).max() < 1e-14)


def test_interventions_and_weights_equal_pyagrums():
    pyagrum = peer("pyagrum")
    for seed in range(12):
        net = mixed(seed, generic=True)
        theirs = pyagrum.BayesNet()
        for name in net.names:
            theirs.add(name, int(net.sizes[name]))
            for parent in reversed(net.entries[name]["depends_on"]):
                theirs.addArc(parent, name)
            theirs.cpt(name).fillWith(net.tables[name][0].ravel().tolist())
        seen = dict(net.do)
        for name, said in net.given.items():
            seen[name] = list(said.values()) if isinstance(said, dict) else said
        for name in net.do:
            for parent in net.entries[name]["depends_on"]:
                theirs.eraseArc(parent, name)
            theirs.cpt(name).fillWith(1).normalize()
        found = aifsim.query(net.spec, given=net.given, do=net.do)
        for name in net.names:
            close(found[name], pyagrum.getPosterior(theirs, target=name, evs=seen).toarray())


def test_an_intervention_equals_pgmpys_adjustment(tmp_path):
    spec("burglary").save(tmp_path / "net.bif")
    model = peer("pgmpy.readwrite").BIFReader(str(tmp_path / "net.bif")).get_model()
    theirs = peer("pgmpy.inference").CausalInference(model)
    theirs = theirs.query(["john_calls"], do={"burglary": "yes"}, show_progress=False)
    found = answer("query", SPECS / "burglary.toml", "john_calls", "--do", "burglary=yes")
    close(list(found["marginals"]["john_calls"].values()), theirs.values)


def test_weights_on_the_command_line():
    found = answer("query", DIAGNOSIS, "disease", "--given", "test=positive:0.7, negative:0.3")
    sick, well = 0.01 * (0.99 * 0.7 + 0.01 * 0.3), 0.99 * (0.01 * 0.7 + 0.99 * 0.3)
    close(found["marginals"]["disease"]["present"], sick / (sick + well))
    close(found["log_evidence"], np.log(sick + well))
    for mode in (["disease"], ["--decide"], ["disease", "--joint"], ["--method", "rejection"]):
        label, *weights = (
            output("query", DIAGNOSIS, *mode, "--given", f"test={text}")
            for text in ("positive", "positive:1", "negative:0,positive:1")
        )
        assert weights == [label, label]


def test_labels_may_hold_colons_and_commas():
    labels = ["12:30", "a,b", "a", "b", "a:1,b:1", "x:1"]
    net = {"kind": "network", "variables": {"v": {"values": labels, "table": "uniform"}}}
    for label in labels:
        assert aifsim.query(net, given={"v": label}).marginals["v"][label] == 1
    found = aifsim.query(net, given={"v": "12:30:1,a,b:2,b:3,a:1,b:1:4"})
    close(found["v"], [0.1, 0.2, 0, 0.3, 0.4, 0])
    with pytest.raises(aifsim.DataError, match="'12:31' is not a label"):
        aifsim.query(net, given={"v": "12:31"})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--given test=positive:-1,negative:2", "weight of test = 'positive' is -1"),
        ("--given test=positive:nan", "is nan"),
        ("--given test=positive:inf,negative:1", "is inf"),
        ("--given test=positive:0,negative:0", "no label of test has a weight over 0"),
        ("--given test=positive:1,positive:2", "two weights"),
        ("--given test=postive:1,negative:2", "Did you mean 'positive'"),
        ("--given test=positive:high", "Write weights as"),
        ("--given treat=yes:1,no:1", "is a control"),
        ("--do test=positive:1,negative:1", "takes no weights"),
        ("--do test=positive --given test=negative", "says otherwise"),
        ("--do tset=positive", "no variable 'tset'"),
        ("--value-of treat", "the action itself"),
        ("--value-of test --given treat=yes", "left to choose"),
        ("--value-of test --mpe", "no effect"),
        ("--draw 5 --do treat=no --given test=positive:2,negative:1", "cannot be conditioned"),
    ],
)
def test_bad_evidence_is_refused(arguments, message):
    with pytest.raises(aifsim.Error, match=message):
        output("query", DIAGNOSIS, *arguments.split())


@pytest.mark.parametrize("method", [*EXACT, *SAMPLERS])
def test_weights_only_on_impossible_labels_are_an_error(method):
    net = {"kind": "network", "variables": {"v": {"values": [0, 1, 2], "table": [1, 0, 0]}}}
    with pytest.raises(aifsim.ImpossibleError):
        aifsim.query(net, given={"v": {1: 0.5, 2: 0.5}}, method=method)


def test_rejection_is_seeded_and_says_when_it_keeps_nothing():
    def kept(seed, samples=2000, **more):
        method = {"use": "rejection", "seed": seed, "samples": samples}
        return aifsim.query(spec("burglary"), "alarm", {"john_calls": "yes", **more}, method=method)

    assert kept(1).marginals == kept(1).marginals != kept(2).marginals
    close(kept(1).effective_samples / 2000, np.exp(kept(1).log_evidence))
    with pytest.raises(aifsim.ImpossibleError, match="none of 100 samples"):
        kept(1, 100, burglary="yes", earthquake="yes")


def test_samples_follow_interventions_and_weights_on_roots():
    given = {"burglary": {"yes": 999, "no": 1}}
    frame = aifsim.sample(spec("burglary"), 20_000, given, do={"alarm": "yes"})
    close((frame == "yes").mean(), [0.5, 0.002, 1, 0.9, 0.7], 0.012)


def test_steps_and_titles_name_weights_and_interventions():
    asked = "--do alarm=yes --given john_calls=yes:2,no:1 --joint --explain"
    text = output("query", SPECS / "burglary.toml", "mary_calls", *asked.split())
    assert text.startswith("intervene on alarm") and "weigh john_calls" in text
    assert "P(mary_calls | do(alarm=yes), soft(john_calls))" in text


def test_a_plugin_that_knows_only_labels_takes_weights(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import aifsim\nfrom aifsim_plugins.queries.elimination import VariableElimination as V\n"
        "class Mine(aifsim.Query):\n    def answer(self, request):\n"
        "        plain = type(request)(request.targets, request.evidence)\n"
        "        return V(self.model, V.Options()).answer(plain)\n"
        "@aifsim.hookimpl\ndef aifsim_queries():\n    return {'mine': Mine}\n"
    )
    net, seen = spec("burglary", plugins=[tmp_path / "mine.py"]), {"alarm": {"yes": 9, "no": 1}}
    close(*(aifsim.query(net, "burglary", seen, method=m)["burglary"] for m in ("mine", None)))


@given(seeds)
def test_decisions_and_the_value_of_information_equal_enumeration(seed):
    net, random = mixed(seed), np.random.default_rng([seed, 2])
    # One reward reads the action, and one reads a variable that the action causes.
    one, two = random.choice(net.names, 2).tolist()
    direct, later = random.normal(size=(net.sizes[one], 3)), random.normal(size=2)
    effect = random.dirichlet([1, 1], (net.sizes[two], 3))
    changes = {
        "controls.act": {"values": [0, 1, 2]},
        "variables.outcome": bit(depends_on=[two, "act"], table=effect),
        "rewards.now": {"depends_on": [one, "act"], "table": direct},
        "rewards.then": {"depends_on": ["outcome"], "table": later},
    }
    model, asked = net.spec.with_overrides(changes), {"given": net.given, "do": net.do}
    cases = np.indices(net.weights.shape)
    utility = direct[cases[net.names.index(one)]] + (effect @ later)[cases[net.names.index(two)]]
    shares = utility * net.weights[..., None] / net.weights.sum()
    utilities = shares.reshape(-1, 3).sum(axis=0)
    close(aifsim.decide(model, **asked).utilities, utilities)
    values = aifsim.query(model, value_of=net.names, method=EXACT[seed % 3], **asked).value_of
    for axis, name in enumerate(net.names):
        by_label = np.moveaxis(shares, axis, 0).reshape(net.sizes[name], -1, 3).sum(axis=1)
        close(values[name], by_label.max(axis=1).sum() - utilities.max())
        assert values[name] >= 0
        if aifsim.d_separated(net.spec, name, [one, two], net.given, do=net.do):
            assert values[name] == 0
    with pytest.raises(aifsim.DataError, match="'outcome' follows from the action"):
        aifsim.query(model, value_of="outcome", **asked)


def test_the_value_of_a_test():
    # Unseen, not treating costs 1. Seen, 0.0198 are treated at a cost of 15, and 0.0001 are missed.
    asked = ["--value-of", "test", "--value-of", "disease"]
    waits = ["--set", 'controls.treat.depends_on=["test"]']
    for more in ([], ["--decide"], waits):
        found = answer("query", DIAGNOSIS, *asked, *more)["value_of"]
        close([found["test"], found["disease"]], [1 - 0.0198 * 15 - 0.01, 0.8])
    for method in SAMPLERS:
        found = answer("query", DIAGNOSIS, *asked, "--method", method)
        close(found["value_of"]["test"], 0.693, 0.1)
    assert answer("query", DIAGNOSIS, *asked, "--do", "test=positive")["value_of"]["test"] == 0
    assert "0.693" in output("query", DIAGNOSIS, *asked)
    with pytest.raises(aifsim.SpecError, match="a decision needs"):
        aifsim.query(spec("burglary"), value_of="alarm")
