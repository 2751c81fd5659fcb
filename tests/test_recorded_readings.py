"""Readings that are weights or numbers, in files and in the passes over a series."""

import numpy as np
import pandas
import pytest
from hypothesis import given
from scipy.special import logsumexp, softmax

import aifsim
from sensed import Sensed
from support import bit, close, peer, seeds

FLOOR = {
    "controls": {"move": bit()},
    "factors": {"room": bit(depends_on=["room", "move"], rules=[{"then": "=room != move"}])},
    "modalities": {
        "texture": {
            "values": ["carpet", "tiles"],
            "depends_on": ["room"],
            "table": [[0.9, 0.1], [0.2, 0.8]],
        }
    },
    "agent": {"choice": "sample"},
    "data": {"order": "observe-act"},
}
CLEAN = "move,texture=carpet,texture=tiles\n0,0.7,0.3\n1,,\n0,0,1\n0,0.5,0.25\n"


@given(seeds)
def test_each_pass_equals_enumeration(seed):
    world = Sensed(seed, factors=2)
    episode = world.episode(4, outliers=0.15)
    logs, frame = world.log_paths(episode), world.frame(episode)
    found = {
        task: aifsim.infer(world.document(), frame, task, order="observe-act")
        for task in ("filter", "smooth", "viterbi")
    }
    for tick, joint in enumerate(world.filtered(episode)):
        smoothed = softmax(logs, axis=None).sum(axis=tuple({0, 1, 2, 3} - {tick}))
        for task, belief in (("filter", joint), ("smooth", smoothed)):
            for name, marginal in world.marginals(belief).items():
                close(found[task][name][tick], marginal, 1e-8)
    for each in found.values():
        np.testing.assert_allclose(each.log_evidence, logsumexp(logs), 1e-11, 1e-9)
    np.testing.assert_allclose(found["viterbi"].log_probability, logs.max(), 1e-11, 1e-9)


def hidden_markov(states, sensors, seed, banded=False, apart=2.0):
    """hmmlearn's model with no priors, and the same as a spec."""
    random = np.random.default_rng(seed)
    theirs = peer("hmmlearn.hmm").GaussianHMM(states, covars_prior=0, init_params="", tol=-1e9)
    moves = 0.7 * np.eye(states) + 0.3 * random.dirichlet(np.ones(states), states)
    moves *= abs(np.subtract.outer(range(states), range(states))) <= (1 if banded else states)
    theirs.startprob_, theirs.transmat_ = np.full(states, 1 / states), moves / moves.sum(1)[:, None]
    theirs.means_ = apart * random.normal(size=(states, sensors))
    theirs.covars_ = variances = random.uniform(0.3, 2, (states, sensors))
    modalities = {
        f"x{k}": {
            "type": "number",
            "depends_on": ["state"],
            "table": [{"mean": m, "sd": v**0.5} for m, v in zip(*rows, strict=True)],
        }
        for k, rows in enumerate(zip(theirs.means_.T.tolist(), variances.T.tolist(), strict=True))
    }
    state = {
        "values": [*range(states)],
        "depends_on": ["state"],
        "table": theirs.transmat_.tolist(),
    }
    return theirs, {"factors": {"state": state}, "modalities": modalities}


@pytest.mark.parametrize(
    ("states", "sensors", "banded", "apart"),
    [(2, 1, False, 2), (5, 3, False, 60), (9, 1, True, 30)],
)
def test_a_long_series_equals_hmmlearn(states, sensors, banded, apart):
    theirs, document = hidden_markov(states, sensors, states, banded, apart)
    seen = theirs.sample(5000, random_state=0)[0]
    seen[1234] += 1000
    frame = pandas.DataFrame(seen, columns=list(document["modalities"]))
    smoothed, (best, path) = aifsim.infer(document, frame, "smooth"), theirs.decode(seen)
    close(smoothed["state"], theirs.predict_proba(seen), 1e-8)
    np.testing.assert_allclose(smoothed.log_evidence, theirs.score(seen), 1e-12)
    decoded = aifsim.infer(document, frame, "viterbi")
    np.testing.assert_allclose(decoded.log_probability, best, 1e-12)
    close(decoded["state"], path)


def test_baum_welch_equals_hmmlearn():
    theirs, document = hidden_markov(3, 2, 0)
    seen = hidden_markov(3, 2, 1)[0].sample(3000, random_state=0)[0]
    frame = pandas.DataFrame(seen, columns=["x0", "x1"]).assign(subject=np.arange(3000) // 1000)
    theirs.n_iter = 5
    theirs.fit(seen, [1000] * 3)
    with pytest.warns(aifsim.Notice, match="not settled"):
        learned = aifsim.infer(document, frame, "learn", iterations=5)
    model = learned.spec.model
    close(model.transition["state"].T, theirs.transmat_)
    close(model.initial["state"], theirs.startprob_)
    for k in range(2):
        close(model.likelihood[f"x{k}"], [theirs.means_[:, k], theirs.covars_[:, k, k] ** 0.5])
    close(learned.log_evidence, theirs.score(seen, [1000] * 3), 1e-7)


def sensor(**leaf):
    return {
        "factors": {"state": bit(depends_on=["state"], table=[[0.5, 0.5]] * 2)},
        "modalities": {"x": {"type": "number", "depends_on": ["state"], "rules": [{"then": leaf}]}},
    }


def test_learning_leaves_a_symmetric_start_and_survives_a_lone_reading():
    random = np.random.default_rng(0)
    readings = np.tile([-3.0, 3.0], 10).repeat(20) + random.normal(size=400)
    readings[::7] = np.nan
    learned = aifsim.infer(sensor(mean=0, sd=1), pandas.DataFrame({"x": readings}), "learn")
    close(np.sort(learned.spec.model.likelihood["x"]), [[-3, 3], [1, 1]], 0.2)
    lone = pandas.DataFrame({"x": [0.0, 1, -1, 0.5, 100]})
    means, sds = aifsim.infer(sensor(mean="90 * state", sd=5), lone, "learn").spec.model.likelihood[
        "x"
    ]
    close(means, [0.125, 100])
    assert 0 < sds[1] < 1e-3


@given(seeds)
def test_a_step_of_baum_welch_counts_weights(seed):
    world = Sensed(seed, numbers=1, rule="likelihood", factors=1, controls=0, modalities=1)
    episode = world.episode(4)
    smoothed, sensors = softmax(world.log_paths(episode), axis=None), world.tables["o0"]
    counts = np.zeros(sensors.shape)
    for tick, (readings, _) in enumerate(episode):
        belief = smoothed.sum(axis=tuple({0, 1, 2, 3} - {tick}))
        for state, chance in zip(world.states, belief, strict=True) if "o0" in readings else ():
            given = readings["o0"] if isinstance(readings["o0"], dict) else {readings["o0"]: 1}
            joint = world.row("o0", state) * [given.get(k, 0) for k in range(world.sizes["o0"])]
            counts[tuple(state[p] for p in world.parents["o0"])] += (
                chance * joint / (joint.sum() or 1)
            )
    learned = aifsim.infer(
        world.document(), world.frame(episode), "learn", learn="o0", iterations=1, tolerance=1e9
    )
    totals = counts.sum(axis=-1, keepdims=True)
    expected = np.where(totals > 0, counts / np.where(totals > 0, totals, 1), sensors)
    close(learned.spec.model.tables["o0"].array(), expected)


def read(tmp_path, text, changes=None, **options):
    (path := tmp_path / "data.csv").write_text(text)
    return aifsim.infer(aifsim.load(FLOOR, changes), path, **options)["room"].values


def by_hand():
    belief, found = np.ones(2), []
    for move, weights in ((0, [0.7, 0.3]), (1, [1, 1]), (0, [0, 1]), (0, [0.5, 0.25])):
        belief = belief * (np.array(FLOOR["modalities"]["texture"]["table"]) @ weights)
        found.append(belief / belief.sum())
        belief = belief[::-1] if move else belief
    return found


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        (CLEAN, {}),
        ("A study\n\n" + CLEAN.replace(",", ";").replace(".", ",").upper(), {}),
        (CLEAN.replace("=", " = ").replace("1,,", "1,NA,NA").replace(",", "\t"), {}),
        (CLEAN.replace("texture", "floor"), {"texture": "floor"}),
        ("move,texture,texture=tiles,texture=carpet\n0,,.3,.7\n1,,,\n0,tiles,,\n0,,.25,.5\n", {}),
        (
            "move,p\n0,0.7\n1,\n0,0\n0,0.666666666666\n",
            {"texture": {"carpet": "p", "tiles": "1 - p"}},
        ),
    ],
)
def test_weights_are_read_as_people_save_them(tmp_path, text, columns):
    close(read(tmp_path, text, {"data.columns": columns}), by_hand())


def test_a_dataframe_may_hold_weights_in_its_cells():
    cells = [{"carpet": 0.7, "tiles": 0.3}, None, "tiles", {"tiles": 1, "carpet": 2}]
    frame = pandas.DataFrame({"move": [0, 1, 0, 0], "texture": cells})
    close(aifsim.infer(FLOOR, frame)["room"], by_hand())
    frame.at[1, "texture"] = {"tiles": -1}
    with pytest.raises(aifsim.DataError, match="row 1, column texture: the weight of"):
        aifsim.infer(FLOOR, frame)


def test_weights_follow_their_rows_in_either_order_and_among_subjects(tmp_path):
    rows = ["a,,0.7,0.3", "b,0,1,9", "a,0,,", "a,1,0,1", "b,1,5,5", "a,0,0.5,0.25"]
    text = "\n".join(["subject,move,texture=carpet,texture=tiles", *rows])
    for inference in ("exact", "mean-field"):
        found = read(tmp_path, text, order="act-observe", inference=inference)
        close(found[[0, 2, 3, 5]], by_hand())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("0.3", "-0.3"), "row 2, column texture=tiles: a weight must be"),
        (CLEAN.replace("0.3", ""), "row 2, column texture=tiles: the cell is empty"),
        (CLEAN.replace("0.3", "most"), "row 2, column texture=tiles: 'most' is not a finite"),
        (CLEAN.replace("0,0,1", "0,0,0"), "row 4, .*no label of texture has a weight"),
        (CLEAN.replace("tiles", "tile"), "'tile' is not a label of texture"),
        ("move,texture=carpet\n0,0.7\n", "there is no column texture=tiles"),
        ("move,texture,texture=carpet,texture=tiles\n0,tiles,0.1,0.9\n", "a label and weights"),
    ],
)
def test_bad_weights_are_named(tmp_path, text, message):
    with pytest.raises(aifsim.DataError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize("inference", ["exact", "mean-field"])
def test_impossible_weights_name_their_row(tmp_path, inference):
    never = {"values": ["carpet", "tiles", "ice", "mud"], "table": [[0.5, 0.5, 0, 0]] * 2}
    text = "move,texture=carpet,texture=tiles,texture=ice,texture=mud\n0,1,1,1,1\n0,0,0,1,1\n"
    with pytest.raises(aifsim.Error, match=r"row 3.*rules out every label of texture"):
        read(tmp_path, text, {"modalities.texture": never}, inference=inference)


def test_a_replay_keeps_the_weights_and_a_fit_uses_them(tmp_path):
    (path := tmp_path / "data.csv").write_text(CLEAN)
    loaded = aifsim.load(FLOOR, {"modalities.texture.utility": [0, -1]})
    results = aifsim.replay(loaded, path)
    close(results["main/beliefs/room"][0], by_hand())
    close(results["main/weights/texture"][0], [[0.7, 0.3], [0, 0], [0, 1], [0.5, 0.25]])
    close(results["main/observations/texture"][0], [-1, -1, 1, -1])
    fitted = aifsim.fit(loaded, path, free={"agent.planner.precision": (1, 5)}).to_frame().iloc[0]
    best = loaded.with_overrides(
        {"agent.planner.precision": float(fitted["agent.planner.precision"])}
    )
    chances = aifsim.replay(best, path)["main/decisions/move"].values[0, range(4), [0, 1, 0, 0]]
    close(np.log(chances).sum(), fitted["log_likelihood"], 1e-7)
    assert aifsim.plot.timeline(results).axes


@pytest.mark.parametrize(("cell", "message"), [(1e200, "past the limit"), (np.inf, "not a finite")])
def test_a_number_too_large_to_square_names_its_row(cell, message):
    frame = pandas.DataFrame({"x": [0.0, np.nan, -cell]})
    with pytest.raises(aifsim.DataError, match=f"row 2, column x: .*{message}"):
        aifsim.infer(sensor(mean=0, sd=1), frame)
