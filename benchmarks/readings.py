"""A live agent's step on the Roomba with each kind of reading, against the same with a label."""

from collections.abc import Iterator

import aifsim
from timing import SPECS, Row, best_of

_STEPS = 2000
_AS_NUMBER = {
    "type": "number",
    "depends_on": ["room"],
    "rules": [{"then": {"mean": "1 if room == 'bedroom' else 0", "sd": 0.5}}],
}


def _step(spec: aifsim.Spec, texture: object) -> float:
    agent, readings = aifsim.Agent(spec), {"motion": "still", "texture": texture}
    return best_of(lambda: [agent.step(readings) for _ in range(_STEPS)], repeats=10) / _STEPS


def rows() -> Iterator[Row]:
    for inference in ("mean-field", "exact", "clustered"):
        labelled = aifsim.load(SPECS / "roomba.toml", {"agent.inference": inference})
        document = labelled.resolved
        document["modalities"]["texture"] = _AS_NUMBER
        label = _step(labelled, "carpet")
        for kind, seconds in {
            "weights": _step(labelled, {"carpet": 0.7, "tiles": 0.3}),
            "a number": _step(aifsim.load(document), 0.8),
        }.items():
            note = f"{seconds / label:.2f}× a label's {label * 1e6:.1f} µs"
            yield Row(f"`Agent.step` with {kind}, `{inference}`", seconds, note=note)
