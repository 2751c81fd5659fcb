"""Parity with pymdp, and moving models to and from it."""

import numpy as np
import pytest

import aifsim
from oracles import World
from support import close, spec


def test_arrays_make_the_round_trip_through_toml(tmp_path):
    arrays = aifsim.to_arrays(spec("roomba"))
    aifsim.from_arrays(**arrays).save(tmp_path / "moved.toml")
    again = aifsim.to_arrays(tmp_path / "moved.toml")
    assert (
        again["A_dependencies"] == [[0], [0, 1], [0, 2, 3, 4]]
        and again["B_dependencies"] == arrays["B_dependencies"]
    )
    for key in "ABCD":
        for one, other in zip(arrays[key], again[key], strict=True):
            close(one, other, 1e-15)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"A": [np.ones((2, 3)) / 2]}, r"A\[0\] has the shape \(2, 3\)"),
        ({"A_dependencies": [[4]]}, "factors from 0 to 0"),
        ({"A": [np.ones((2, 2))]}, "sum to 2"),
        ({"C": [[1, 2, 3]]}, "3 numbers"),
    ],
)
def test_wrong_arrays_are_named(changes, message):
    with pytest.raises(aifsim.Error, match=message):
        aifsim.from_arrays(**{"A": [np.eye(2)], "B": [np.eye(2)[..., None]]} | changes)


@pytest.mark.parametrize("seed", range(4))
def test_beliefs_scores_and_learning_equal_pymdps(seed):
    peer, jnp = pytest.importorskip("pymdp.agent"), pytest.importorskip("jax.numpy")
    world = World(seed, zeros=False, factors=2, controls=1 + seed % 2, modalities=2)
    world.parents |= {
        "s0": ["s1", "s0", *world.controls],
        "s1": ["s1"],
        "o0": ["s1", "s0"],
        "o1": ["s0"],
    }
    for name, parents in world.parents.items():
        world.tables[name] = world.random.dirichlet(
            np.ones(world.sizes[name]), [world.sizes[p] for p in parents]
        )
    changes = {f"modalities.{name}.learn": {"counts": 3} for name in world.modalities}
    loaded = aifsim.load(
        world.document(
            agent={"inference": "mean-field-parallel", "planner": {"horizon": 2, "novelty": False}}
        ),
        changes,
    )
    arrays = {
        k: [jnp.asarray(a) for a in v] if k in ("A", "B", "C", "D", "pA") else v
        for k, v in aifsim.to_arrays(loaded).items()
    }
    theirs, ours = peer.Agent(**arrays, policy_len=2, learn_A=True), aifsim.Agent(loaded)
    prior, applied = theirs.D, None
    for readings, action in world.episode(3, missing=0):
        ours.step(readings, applied=applied)
        seen = [jnp.array([[index]]) for index in readings.values()]
        beliefs = theirs.infer_states(seen, prior)
        theirs = theirs.infer_parameters(beliefs, seen, None)
        for own, other in zip(ours.beliefs.values(), beliefs, strict=True):
            close(own, np.ravel(other))
        for own, other in zip(aifsim.to_arrays(ours.trained())["pA"], theirs.pA, strict=True):
            close(own, other[0])
        close(ours.explain(999)["score"], np.sort(theirs.infer_policies(beliefs)[1][0])[::-1])
        prior = theirs.update_empirical_prior(
            jnp.array([[world.actions.index(action), 0]]), beliefs
        )
        applied = action
    if seed == 0:
        back = aifsim.from_arrays(
            theirs.A, theirs.B, theirs.C, theirs.D, theirs.A_dependencies, theirs.B_dependencies
        )
        close(back.model.transition["state_0"], loaded.model.transition["s0"].values)
