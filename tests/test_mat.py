"""SPM's MDP structs in MATLAB files, as models and as data."""

import os
import re
import struct
import zlib

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from hypothesis import strategies

import aifsim
import matlab
import spm_oracle
from matlab import cell, save
from spm_cases import RECORD, figures, gaps, lived
from spm_random import VARIANTS, random_model, random_trial
from support import DATA, answer, arrays, close, fuzz, output, spec

DOORS = DATA / "mat/doors.mat"
CASES = [
    "tmaze", "hint_one_trial", "hint_reversal", "learn_ab_spm12", "learn_ab_tutorial",
    "learn_ab_tutorial2022", "one_step_habits", "oddball", "oddball_lower_d",
]  # fmt: skip
SEES = np.array([[[1, 0.2], [1, 0.7]], [[0, 0.8], [0, 0.3]]])  # outcome, context, place
MOVES = np.eye(2)[:, None].repeat(2, axis=1)


def small(**fields):
    tables = {"A": cell(SEES), "B": cell(np.eye(2), MOVES), "C": cell(np.array([[0], [2.0]]))}
    return tables | {"D": cell(np.ones((2, 1)), np.eye(2, 1)), "T": 2, "alpha": 1} | fields


def matches(node, expected):
    """The one run of `node` has the numbers of a reference case."""

    def recorded(path, key):
        cells = node[path].values[0]
        cells = cells.reshape(len(expected), -1, *cells.shape[1:])
        close(cells[:, : len(expected[0][key])], [trial[key] for trial in expected])

    names = {"F": "policy_free_energy", "G": "policy_value", "policy": "policy_posterior"}
    for key, name in (names | {"gamma": "precision", "H": "total_free_energy"}).items():
        if len(expected[0].get(key, ())):
            recorded(f"diagnostics/{name}", key)
    if "lower" in expected[0]:
        ticks = [lower["ticks"] for trial in expected for lower in trial["lower"]]
        assert node["diagnostics/lower_ticks"].values[0].tolist() == ticks


def same_results(first, second):
    ours, theirs = arrays(first), arrays(second)
    assert ours.keys() == theirs.keys()
    for path, values in ours.items():
        np.testing.assert_array_equal(values, theirs[path], path)


@pytest.mark.parametrize("name", CASES)
def test_an_array_of_trials_replays_to_the_numbers_of_spm(name, shared, tmp_path):
    reference = matlab.case(shared, name)
    data = save(tmp_path / "trials.mat", matlab.trials_of(reference), do_compression=True)
    source = shared / f"spm/{name}.mat"  # Octave's own, if there is one
    older = {}
    if reference["variant"] == "tutorial2022":
        omega = reference["model"]["settings"]["omega"]
        older = {"agent.variant": "tutorial2022", "parameters.forgetting": 1 - omega}
    aifsim.convert(source if source.exists() else data, converted := tmp_path / "a.toml", older)
    matches(aifsim.replay(converted, data)["main"], reference["expected"])


@pytest.mark.parametrize(("name", "shipped"), [("hint_reversal", "hint"), ("oddball", "oddball")])
def test_the_shipped_tasks_are_the_published_ones(name, shipped, shared, tmp_path):
    reference = matlab.case(shared, name)
    data = save(tmp_path / "data.mat", [matlab.recorded(trial) for trial in reference["trials"]])
    matches(aifsim.replay(spec(shipped), data)["main"], reference["expected"])


def as_variant(model, variant):
    """The changes that make a struct one of this variant."""
    changes, prefix = {"agent.variant": variant, "run.record": RECORD}, ""
    while model and variant == "tutorial2022":
        if model.keys() & {*"abcde"}:
            changes[f"{prefix}parameters.forgetting"] = 1 - model["settings"]["omega"]
        model, prefix = model.get("lower"), f"{prefix}agent.lower.spec."
    return changes


def largest_value(results):
    """Counts that are nearly forgotten make G vast, and its rounding then reaches all else."""
    return max(
        (max(np.abs(r["G"]).max(), largest_value(r.get("lower", ()))) for r in results), default=0
    )


def cut_short(trial, result):
    """As SPM records it: with no ticks after an early stop."""
    ticks = result["ticks"]
    lower = (
        {"lower": [*map(cut_short, trial["lower"], result["lower"])]} if "lower" in trial else {}
    )
    return {"o": trial["o"][:ticks], "u": trial["u"][: ticks - 1], **lower}


@pytest.mark.parametrize("seed", range(int(os.environ.get("EXAMPLES", "25")) // 2))
def test_a_random_struct_gives_the_numbers_of_plain_numpy(seed, tmp_path):
    def agrees(spec, node, expected):
        worst = gaps(figures(model, spec, node), expected, skipped=("xn", "vn", "un"))
        allowed = 1e-8 + 1e-13 * largest_value(expected)
        assert {k: gap for k, gap in worst.items() if not gap < allowed} == {}

    random, variant = np.random.default_rng([seed, 1]), VARIANTS[seed % 4]
    model = random_model(random, variant, levels=(1, 1, 1, 2, 1, 2, 3)[seed % 7])
    struct, changes = matlab.any_struct_of(random, model), as_variant(model, variant)
    starts = random.integers([len(b) + 1 for b in model["B"]], size=(2, len(model["B"])))
    structs = [struct | {"s": first[:, None]} for first in starts]
    path = save(tmp_path / "a.mat", structs, do_compression=bool(seed % 2))
    results = aifsim.run(spec := aifsim.load(path, changes))
    agrees(
        spec, results["main"], spm_oracle.run(model, variant, lived(model, spec, results["main"]))
    )
    states = np.transpose([s[0, :: model["T"]] for s in results["main/states"].data_vars.values()])
    assert ((starts == 0) | (states == starts - 1)).all()

    aifsim.convert(path, tmp_path / "a.toml", changes)
    same_results(results, aifsim.run(converted := aifsim.load(tmp_path / "a.toml")))
    trials = [random_trial(random, model) for _ in range(3)]
    expected = spm_oracle.run(model, variant, trials)
    records = map(cut_short, trials, expected)
    save(path, [struct | matlab.recorded(each, "mdp", struct.get("MDP", {})) for each in records])
    agrees(converted, aifsim.replay(converted, path)["main"], expected)


def test_the_likelihood_of_recorded_choices_is_the_tutorials(shared, tmp_path):
    trials = matlab.trials_of(matlab.case(shared, "hint_reversal"))
    data = save(tmp_path / "data.mat", trials)
    richer = np.array([[0, 0, 0], [0, -1, -1], [0, 5, 2.5]])
    trials[0] |= {"alpha": 16, "C": cell(np.zeros((3, 3)), richer, np.zeros((4, 3)))}
    other = save(tmp_path / "other.mat", trials[0])
    for model, expected in ((data, -5.519185395205), (other, -59.626542953001)):
        (subject,) = answer("fit", model, data)["subjects"].values()
        close(subject["log_likelihood"], expected)


def test_lower_trials_may_be_given_where_a_run_takes_them(shared, tmp_path):
    reference = matlab.case(shared, "oddball")
    model = matlab.struct_of(reference["model"])
    trials = [model | matlab.recorded(t, "MDP", model["MDP"]) for t in reference["trials"]]
    path = save(tmp_path / "forced.mat", trials)
    matches(aifsim.replay(path, path)["main"], reference["expected"])


def test_a_file_from_octave_has_its_labels_and_its_tables(tmp_path):
    model = aifsim.load(DOORS).model
    assert {name: variable.labels for name, variable in model.variables.items()} == {
        "où_action": ("stay", "go left", "go right"),
        "prize_side": ("on the left", "on the right"),
        "où": ("hall", "left door", "right door"),
        "win_lose": ("none", "gagné", "lost"),
        "où_observation": (0, 1, 2),
    }
    close(model.tables["win_lose"].array()[:, 1], [[0, 0.9, 0.1], [0, 0.1, 0.9]])
    output("convert", DATA / "mat/doors-v6.mat", converted := tmp_path / "doors.toml")
    same_results(results := aifsim.run(DOORS, runs=5), aifsim.run(converted, runs=5))
    assert (results["main/states/prize_side"] == [1, 1, 1, 1, 0, 0]).all()


def test_each_file_is_a_subject_and_its_own_fields_are_columns(tmp_path):
    trials = [{"o": [[1, 2], [1, 3]], "u": [3]}, {"o": [[1, 0], [1, np.nan]], "u": [0]}]
    other = save(tmp_path / "other.mat", [t | {"subject": "p 8"} for t in trials], "any_name")
    by_row = aifsim.load(DOORS, {"data.order": "act-observe", "data.columns.win_lose": "won"})
    node = aifsim.replay(by_row, [DOORS, other])["main"]
    assert node["subject"].values.tolist() == ["p 7", "p 8"]
    assert node["missed"].values.tolist() == [0, 1]
    assert node["observations/win_lose"].values.tolist() == [
        [0, 2, 0, 1, 0, 2],
        [0, 1, 0] + [-1] * 3,
    ]
    fitted = answer("fit", DOORS, DOORS, other, "--by", "file", "--free", "eta=0:1")
    assert list(fitted["subjects"]) == ["doors", "other"]


def test_ways_to_save_one_model_give_one_spec(tmp_path):
    def document(structs, **options):
        return aifsim.load(save(tmp_path / "a.mat", structs, **options)).resolved

    steps = np.array([[1, 1], [1, 2]])
    plain = document(small(U=steps))
    results = {"X": cell(np.eye(2)), "O": cell(np.eye(2)), "F": np.ones((2, 2)), "rt": [0.1, 0.2]}
    for changes in (
        {"B": cell(scipy.sparse.csc_array(np.eye(2, dtype=bool)), MOVES > 0, shape=(-1, 1))},
        {"D": cell(np.array([[3, 3]], np.uint8), np.array([True, False]))},
        {"C": cell(np.array([[0, 0], [2, 2]], np.int8)), "U": steps[None].astype(np.int16)},
        {"A": SEES * 4, "a": np.empty((0, 0)), "V": np.empty((0, 0)), "id": "p1", "n": 30},
        results | {"o": [[1, 2]], "u": [[1], [2]], "Aname": cell("seen")},
    ):
        assert document(small(U=steps) | changes) == plain
    assert document(small(U=steps), name="my_model", do_compression=True) == plain
    assert document(cell(small(U=steps))) == plain
    ran = matlab.array([small(U=steps, alpha=2) | results] * 2)
    scipy.io.savemat(tmp_path / "all.mat", {"MDP": ran, "mdp": small(U=steps), "x": np.eye(3)})
    assert aifsim.load(tmp_path / "all.mat").resolved == plain


def test_any_labels_become_names_that_a_spec_can_hold(tmp_path):
    label = {
        "factor": cell("trial", "2nd (place)"),
        "name": cell(cell("uniform", "=x"), cell("null", "Null")),
        "modality": cell("trial"),
        "outcome": cell(cell("*", "rest")),
        "action": cell(cell(), cell("too few")),
    }
    trials = [small(label=label, s=[[k], [1]]) for k in (2, 1)]
    aifsim.convert(save(tmp_path / "a.mat", trials), tmp_path / "a.toml")
    named = aifsim.run(tmp_path / "a.toml", runs=4)["main"]
    assert list(named["states"].data_vars) == ["trial_state", "state_2nd__place_"]
    assert named["state_2nd__place__value"].values.tolist() == ["null", "Null 2"]
    bare = save(tmp_path / "b.mat", [small(s=[[k], [1]]) for k in (2, 1)])
    close(named["beliefs/trial_state"], aifsim.run(bare, runs=4)["main/beliefs/state_0"], 0)


def test_the_world_follows_each_trials_tables_where_the_agent_has_counts(tmp_path):
    counts = {"a": cell(np.ones((2, 2, 2))), "d": cell(np.ones((2, 1)))}
    sure = [np.eye(2)[k][:, None, None] * np.ones((2, 2)) for k in (0, 1)]
    trials = [
        small(A=cell(sure[1]), D=cell([[1], [0]]), **counts),
        small(A=cell(sure[0]), D=cell([[1], [3]]), **counts),
        small(A=cell(sure[1]), D=cell([[1], [0]]), s=[[2], [0]], **counts),
    ]
    node = aifsim.run(save(tmp_path / "a.mat", trials), runs=400)["main"]
    assert (node["observations/observation_0"] == [1, 1, 0, 0, 1, 1]).all()
    close(node["states/state_0"].mean("run")[::2], [0, 0.75, 1], 0.07)
    close(node["beliefs/state_0"][:, 0], 0.5)


@pytest.mark.parametrize(
    ("structs", "message"),
    [
        (small(demi={"C": 1}), "MDP.demi: this field is for continuous states"),
        (small(MDP=small(linkE=cell(1)), link=cell(np.eye(2))), "MDP.MDP.linkE: this field"),
        (small(N=2), "MDP.N: this field"),
        (small(O=cell(np.eye(2))), "MDP.O: outcomes as probabilities"),
        (small(u=[[1], [2]]), "MDP.u: forced actions"),
        (small(s=[[1, 2], [1, 1]]), "MDP.s: states after the first"),
        (small(s=[[3], [1]]), "MDP.s: it has 3, where a whole number from 1 to 2"),
        (small(U=[[1, 1]], V=[[[1, 1]]]), "MDP.U: there is V too"),
        (small(V=np.ones((2, 3, 2))), "MDP.V: it has 2 rows, but T = 2 needs 1"),
        (small(U=[[1, 0]]), "MDP.U: it has 0"),
        (small(T=np.empty(0)), "MDP.T: it is missing"),
        (small(A=cell(np.ones((2, 3)))), "MDP.A{1}: it is 2×3, but must be 2×2×2"),
        (small(A=cell(-SEES)), "MDP.A{1}: it has -1"),
        (small(A=cell(SEES * 1j)), "MDP.A{1}: it must be an array of real numbers"),
        (small(C=cell([[np.nan], [0]])), "MDP.C{1}: it has NaN"),
        (small(D=cell([1, 1], [1, 1], [1, 1])), "MDP.D: it has 3 cells, where 2 belong"),
        (small(MDP=small()), "MDP.link: it is missing"),
        (small(omega=0.2, d=cell([2, 1]), d_0=cell([1, 1])), "MDP.d_0: forgetting towards"),
        ([small(), small(alpha=2)], "MDP(2).alpha: it differs from MDP(1).alpha"),
        ([small(), small(), small(A=cell(SEES[::-1]))], "MDP(3).A: it differs"),
        ([small(), small(D=cell([1, 2], [1, 0]))], "MDP(2).D: it differs"),
        (matlab.array([small()] * 4).reshape(2, 2), "several agents"),
        (np.eye(2), "no variable is a struct with the field A"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_wrong_or_not_supported_is_refused_by_name(structs, message, tmp_path):
    with pytest.raises(aifsim.SpecError, match=re.escape(message)):
        aifsim.load(save(tmp_path / "a.mat", structs))


def test_counts_that_a_run_has_already_changed_get_a_warning(tmp_path):
    trials = [small(d=cell([k, 1]), X=cell(np.eye(2))) for k in (2, 3)]
    with pytest.warns(aifsim.Notice, match=r"MDP\(1\).d: these are results"):
        aifsim.load(save(tmp_path / "a.mat", trials))


@pytest.mark.parametrize(
    ("trials", "message"),
    [
        ([{"o": [[1, 2]], "u": [2]}], "MDP.o: it is 1×2, but must have a row for each modality"),
        ([{"o": [[1, 4], [1, 1]], "u": [2]}], "MDP.o: it has 4"),
        ([{"o": np.ones((2, 2)), "u": [[2], [1]]}], "MDP.u: it has 2"),
        ([{"o": np.ones((2, 2))}], "MDP.u: it is missing"),
        ([{"o": np.ones((2, 2)), "u": [2]}, {"u": [2]}], "MDP(2).o: it is empty"),
        ([small()], "no variable is a struct with the field o"),
    ],
)
def test_data_that_does_not_fit_the_spec_is_refused_by_name(trials, message, tmp_path):
    with pytest.raises(aifsim.DataError, match=re.escape(message)):
        aifsim.replay(DOORS, save(tmp_path / "a.mat", trials))


def test_only_some_formats_hold_data_and_they_do_not_mix_with_tables(tmp_path):
    (tmp_path / "a.pomdp").write_text("discount: 0.9")
    with pytest.raises(aifsim.DataError, match="holds a model, and no recorded data"):
        aifsim.replay(DOORS, tmp_path / "a.pomdp")
    with pytest.raises(aifsim.DataError, match="files of one kind"):
        aifsim.replay(DOORS, [DOORS, tmp_path / "a.csv"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM" + bytes(384) + b"\x89HDF", "version 7.3"),
        (b"# Created by Octave 7.3.0\n# name: MDP\n", "Octave's text format"),
        (b"", "not a MATLAB file"),
        (DOORS.read_bytes()[:-150], "damaged"),
    ],
    ids=["7.3", "text", "empty", "cut"],
)
def test_another_kind_of_file_is_refused_with_the_way_to_save_it(content, message, tmp_path):
    (tmp_path / "a.mat").write_bytes(content)
    with pytest.raises(aifsim.SpecError, match=f"{message}.*'-v7'"):
        aifsim.load(tmp_path / "a.mat")


def test_a_small_file_cannot_grow_past_the_limits(tmp_path):
    def cells(count, inner):
        body = struct.pack("<10I", 6, 8, 1, 0, 5, 8, 1, count, 1, 0) + inner
        return struct.pack("<II", 14, len(body)) + body

    empty = deep = struct.pack("<II", 14, 0)
    for _ in range(500):
        deep = cells(1, deep)
    for variable, message in (
        (deep, "64 levels"),
        (cells(1, bytes(70_000_000)), "once unpacked"),
        (cells(2**31 - 1, empty), "numbers"),
        (cells(400_000, empty * 400_000), "arrays"),
    ):
        packed = zlib.compress(variable, 1)
        content = DOORS.read_bytes()[:128] + struct.pack("<II", 15, len(packed)) + packed
        (tmp_path / "a.mat").write_bytes(content)
        with pytest.raises(aifsim.LimitError, match=message):
            aifsim.load(tmp_path / "a.mat")
    vast = small(B=cell(scipy.sparse.eye_array(50_000, format="csc")))
    with pytest.raises(aifsim.LimitError, match=r"MDP.B\{1\}: in full"):
        aifsim.load(save(tmp_path / "a.mat", vast))


def test_a_damaged_file_loads_or_gets_one_error(tmp_path):
    whole = (DATA / "mat/doors-v6.mat").read_bytes()
    words = strategies.integers(32, len(whole) // 4 - 1)

    def attempt(draw):
        content = bytearray(whole)
        for at in draw(strategies.lists(words, min_size=1, max_size=2)):
            content[4 * at] = draw(strategies.sampled_from([0, 1, 2, 5, 14, 17, 255]))
        (tmp_path / "a.mat").write_bytes(content)
        try:
            aifsim.load(tmp_path / "a.mat")
        except aifsim.PluginError as error:
            raise AssertionError(error) from error

    fuzz(attempt, 4)
