"""The labelled Factor."""

import pytest

import aifsim
from aifsim import Factor
from support import close

SEASONS = {
    "season": ["summer", "winter"],
    "temperature": ["hot", "cold"],
    "weather": ["sun", "rain"],
}
JOINT = Factor.of([0.30, 0.05, 0.10, 0.05, 0.10, 0.05, 0.15, 0.20], SEASONS)


def ones(left, right):
    return Factor.of(
        [1] * 2 ** len(left + right), {name: [0, 1] for name in left + right}, list(right)
    )


def test_inference_by_hand():
    sun = {"weather": "sun"}
    close(JOINT.reduce(season="winter", temperature="hot").normalise()[sun], 2 / 3)
    winter = JOINT.reduce(season="winter").eliminate("temperature").normalise()
    close([winter[sun], JOINT.eliminate("season", "temperature")[sun]], [0.5, 0.65])
    assert [" ".join(line.split()) for line in str(winter).splitlines() if "─" not in line] == [
        "P(weather | season=winter)",
        "weather p",
        "sun 0.5",
        "rain 0.5",
    ]


def test_joins_and_eliminations_keep_track_of_conditions():
    assert ones("VW", "XYZ").join(ones("XY", "Z")).title == "P(V, W, X, Y | Z)"
    assert ones("XY", "Z").eliminate("Y").title == "P(X | Z)"
    with pytest.raises(aifsim.DataError, match="Z is conditioned on"):
        ones("XY", "Z").eliminate("Z")


def test_labels_are_matched_and_never_dropped():
    one = Factor.of([0.2, 0.8], {"x": ["a", "b"]})
    close(
        one.join(Factor.of([[1, 2], [3, 4]], {"x": ["b", "a"], "y": [0, 1]}, ["x"])).table,
        [[0.6, 0.8], [0.8, 1.6]],
    )
    with pytest.raises(aifsim.DataError, match="labels of x differ"):
        one.join(Factor.of([1, 1], {"x": ["a", "B"]}))
    with pytest.raises(aifsim.DataError, match="not a label of x"):
        one.reduce(x="c")
    with pytest.raises(aifsim.DataError, match="Reduce both"):
        one.reduce(x="a").join(one)


def test_zero_mass_cannot_be_normalised():
    with pytest.raises(aifsim.ZeroMassError, match="where y = 1"):
        Factor.of([[1, 0], [1, 0]], {"x": [0, 1], "y": [0, 1]}, "y").normalise()
    with pytest.raises(aifsim.ZeroMassError):
        Factor.of([1, 0], {"x": [0, 1]}).reduce(x=1).normalise()
