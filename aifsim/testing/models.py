"""A small model of each kind, on which plugins are tried."""

from typing import Any

_TWO = ["no", "yes"]
SPECS: dict[str, dict[str, Any]] = {
    "dynamic": {
        "controls": {"move": {"values": ["left", "stay", "right"]}},
        "factors": {
            "place": {
                "values": [0, 1, 2],
                "depends_on": ["place", "move"],
                "rules": [
                    {"when": "move == 'stay'", "then": "=place"},
                    {"when": "move == 'left'", "then": {"=max(place - 1, 0)": 0.8, "*": "rest"}},
                    {"then": {"=min(place + 1, 2)": 0.9, "=place": 0.1}},
                ],
            },
            "lit": {"values": _TWO, "depends_on": ["lit"], "table": [[0.9, 0.1], [0.3, 0.7]]},
        },
        "modalities": {
            "marker": {
                "values": [0, 1, 2],
                "depends_on": ["place"],
                "rules": [{"then": {"=place": 0.7, "*": "rest"}}],
            },
            "glow": {
                "values": _TWO,
                "depends_on": ["place", "lit"],
                "rules": [
                    {"when": "place == 2 and lit == 'yes'", "then": [0.1, 0.9]},
                    {"then": [0.8, 0.2]},
                ],
                "preference": [0.3, 0.7],
            },
        },
        "rewards": {"effort": {"depends_on": ["move"], "table": [-0.1, 0, -0.2]}},
        "agent": {
            "inference": "mean-field",
            "planner": {"use": "exhaustive", "horizon": 2},
            "choice": "sample",
        },
        "reference": {"inference": "exact"},
    },
    "gaussian": {
        "kind": "gaussian",
        "system": {
            "states": ["x", "v"],
            "controls": ["u"],
            "readings": ["y"],
            "A": [[1, 0.1], [0, 1]],
            "B": [[0], [0.1]],
            "C": [[1, 0]],
            "process_cov": [[0.1, 0], [0, 0.1]],
            "observation_cov": [[1]],
            "initial": {"cov": [[1, 0], [0, 1]]},
        },
        "cost": {"Q": [[1, 0], [0, 1]], "R": [[1]]},
        "reference": {"planner": "lqr"},
    },
    "network": {
        "kind": "network",
        "variables": {
            "rain": {"values": _TWO, "table": [0.7, 0.3]},
            "wet": {"values": _TWO, "depends_on": ["rain"], "table": [[0.9, 0.1], [0.2, 0.8]]},
            "slip": {"values": _TWO, "depends_on": ["wet"], "table": [[0.95, 0.05], [0.6, 0.4]]},
        },
    },
}
