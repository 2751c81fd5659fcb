"""Cassandra's format for POMDPs and MDPs."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

import aifsim
from aifsim import Array, Model, Variable
from aifsim_plugins.formats.tokens import Tokens

_NAME = r"[A-Za-z][\w-]*+"
_TOKEN = rf"{_NAME}|(?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?"
_HEADER = ("discount", "values", "states", "actions", "observations")
_KEYWORDS = ("uniform", "identity", "reward", "cost", "start", "include", "exclude", "reset")
_RESERVED = {*_HEADER, *_KEYWORDS, "T", "O", "R"}
_WRITES = 2**29  # cells that a file's statements may set between them, wildcards included
_EVERY = slice(None)
Index = int | slice


class _Reader:
    def __init__(self, content: bytes, path: Path) -> None:
        self.tokens = tokens = Tokens(content, path, r"\s++|#[^\n]*+", _TOKEN)
        header: dict[str, Any] = {}
        while (key := tokens.peek()) in _HEADER:
            tokens.take()
            tokens.expect(":")
            if key in header:
                raise tokens.error(f"`{key}` is given twice")
            if key == "discount":
                header[key] = self._number()
            else:
                header[key] = tokens.take() if key == "values" else self._items(key)
        for key in (key for key in ("discount", "states", "actions") if key not in header):
            raise tokens.error(
                f"the header has no `{key}:`, which must come before {tokens.peek()[:20]!r}"
            )
        if (values := header.get("values", "reward")) not in ("reward", "rewards", "cost"):
            raise tokens.error(f"`values` is reward or cost, not {values[:40]!r}")
        self.discount, self.sign = header["discount"], -1 if values == "cost" else 1
        self.state = Variable("state", header["states"])
        self.action = Variable("action", header["actions"])
        self.is_mdp = "observations" not in header
        self.reading = Variable("observation", header.get("observations", (0,)))
        states, actions = self.state.size, self.action.size
        if (cells := actions * states * max(states, self.reading.size)) > aifsim.limits.TABLE_CELLS:
            raise tokens.error(
                f"its tables have {aifsim.amount(cells)} numbers, past the limit of "
                f"{aifsim.limits.TABLE_CELLS:,}",
                None,
                aifsim.LimitError,
            )
        self.start = self._start() if tokens.accept("start") else np.full(states, 1 / states)
        self.T = np.zeros((actions, states, states))
        self.O = np.full((actions, states, self.reading.size), float(self.is_mdp))
        self.rewards: list[tuple[list[Index], Array]] = []
        self._written = 0
        while tokens.peek():
            self._statement()

    def _is_name(self) -> bool:
        return (token := self.tokens.peek())[:1].isalpha() and token not in _RESERVED

    def _items(self, key: str) -> tuple[Any, ...]:
        names = []
        while self._is_name():
            names.append(self.tokens.take())
        if not names:
            count = self.tokens.number(f"the number of {key}, or their names")
            if not (count.is_integer() and 1 <= count <= aifsim.limits.LABELS):
                raise self.tokens.error(
                    f"the number of {key} must be from 1 to {aifsim.limits.LABELS:,}"
                )
            return tuple(range(int(count)))
        if len(set(names)) < len(names):
            raise self.tokens.error(f"two {key} have one name")
        return tuple(names)

    def _number(self) -> float:
        negative = not self.tokens.accept("+") and self.tokens.accept("-")
        return -self.tokens.number() if negative else self.tokens.number()

    def _index(self, variable: Variable) -> Index:
        token = self.tokens.take(f"the {variable.name}")
        if token == "*":
            return _EVERY
        index = int(token) if re.fullmatch("[0-9]{1,9}", token) else variable.find(token)
        if index is None or index >= variable.size:
            raise self.tokens.error(variable.unknown(token[:40]))
        return index

    def _start(self) -> Array:
        tokens, states = self.tokens, self.state.size
        mode = tokens.take() if tokens.peek() in ("include", "exclude") else ""
        tokens.expect(":")
        if not mode and tokens.accept("uniform"):
            return np.full(states, 1 / states)
        if not mode and not self._is_name():
            position = tokens.position
            numbers = [self._number()]
            while re.match(r"[-+.0-9]", tokens.peek()) and len(numbers) < states:
                numbers.append(self._number())
            if len(numbers) == states and numbers != [0]:
                return np.array(numbers)
            if len(numbers) > 1:
                raise tokens.error(f"`start` has {len(numbers)} numbers for {states} states")
            tokens.position = position  # a lone number is a state
        chosen = np.zeros(states, bool)
        chosen[self._index(self.state)] = True
        while self._is_name() or tokens.peek().isdigit():
            chosen[self._index(self.state)] = True
        if not (chosen := chosen != (mode == "exclude")).any():
            raise tokens.error("`start` excludes every state")
        return np.asarray(chosen / chosen.sum())

    def _statement(self) -> None:
        tokens, state = self.tokens, self.state
        kind = tokens.take()
        if kind not in ("T", "O", "R") or (kind == "O" and self.is_mdp):
            raise tokens.error(
                f"expected {'T or R' if self.is_mdp else 'T, O or R'}, and found {kind[:40]!r}. "
                "Check the count of numbers before it"
            )
        axes = {"T": [state, state], "O": [state, self.reading], "R": [state, state, self.reading]}[
            kind
        ]
        tokens.expect(":")
        indices = [self._index(self.action)]
        while axes and tokens.accept(":"):
            indices.append(self._index(axes.pop(0)))
        shape = tuple(variable.size for variable in axes)
        values: Array
        if kind != "R" and shape and tokens.accept("uniform"):
            values = np.full(shape[-1], 1 / shape[-1])
        elif kind == "T" and len(shape) == 2 and tokens.accept("identity"):
            values = np.eye(state.size)
        elif kind == "T" and len(shape) == 1 and tokens.accept("reset"):
            values = self.start
        elif len(shape) == 3 and not self.is_mdp:
            raise tokens.error("`R:` needs at least an action and a state")
        else:
            values = np.reshape([self._number() for _ in range(math.prod(shape))], shape)
        if kind == "R":
            self.rewards.append(([*indices, *[_EVERY] * len(shape)], values))
        else:
            table = self.T if kind == "T" else self.O
            self._charge(table[tuple(indices)].size)
            table[tuple(indices)] = values

    def _charge(self, cells: int) -> None:
        self._written += cells
        if self._written > _WRITES:
            raise self.tokens.error(
                f"its statements set more than the limit of {_WRITES:,} cells",
                None,
                aifsim.LimitError,
            )

    def expected_rewards(self) -> Array:
        """(action, state): Σ T·O·R. R is kept only where T is not zero, since it can be huge."""
        action, state, after = np.nonzero(self.T)
        if len(after) * self.reading.size > aifsim.limits.WORKING_CELLS // 4:
            self._charge(2 * _WRITES)
        cells, states = np.zeros((len(after), self.reading.size)), self.state.size
        starts = np.searchsorted(action * states + state, np.arange(self.action.size * states + 1))
        for (a, s, later, seen), values in self.rewards:
            if isinstance(a, int) and isinstance(s, int):
                rows = np.arange(starts[a * states + s], starts[a * states + s + 1])
            else:
                rows = np.arange(len(after))
            self._charge(len(rows) * (1 + self.reading.size))
            for index, column in ((a, action), (s, state), (later, after)):
                rows = rows if index is _EVERY else rows[column[rows] == index]
            # A matrix has an axis for the next state, and a whole table one for the state too.
            axes = {2: (after,), 3: (state, after)}.get(values.ndim, ())
            cells[rows, seen] = values[tuple(column[rows] for column in axes)]
        with np.errstate(all="ignore"):  # a bad row is refused, by name, when the spec is read
            moves, senses = (
                np.nan_to_num(table / table.sum(axis=-1, keepdims=True))
                for table in (self.T, self.O)
            )
            gains = moves[action, state, after] * (senses[action, after] * cells).sum(axis=1)
        return (
            np.bincount(
                action * states + state, self.sign * gains, self.action.size * states
            ).reshape(-1, states)
            + 0.0
        )


class Pomdp(aifsim.Format):
    """POMDPs and MDPs in Cassandra's format, run as reward maximisers."""

    suffixes = (".pomdp", ".mdp")

    def read(self, content: bytes, path: Path) -> dict[str, Any]:
        file = _Reader(content, path)
        state, action, discount = file.state, file.action, file.discount
        if file.is_mdp:
            sensor = {
                "values": list(state.labels),
                "depends_on": ["state"],
                "rules": [{"then": "=state"}],
            }
            branches = action.size * np.count_nonzero(file.T, axis=2).max()
        else:
            sensor = aifsim.written_variable(file.reading, [action, state], file.O)
            branches = action.size * file.reading.size
        initial = {"initial": aifsim.written_table(file.start, [], state)}
        rewards = aifsim.written_table(file.expected_rewards(), [action, state])
        # Long enough for what is left of the return to be a part in 10,000.
        ticks = (
            min(1000, math.ceil(math.log(1e-4) / math.log(discount))) if 0 < discount < 1 else 100
        )
        horizon = max(
            h for h in (2, 3, 4) if h == 2 or state.size * int(branches) ** (h - 1) <= 20_000
        )
        return {
            "format": 1,
            "controls": {"action": {"values": list(action.labels)}},
            "factors": {"state": aifsim.written_variable(state, [action, state], file.T) | initial},
            "modalities": {"observation": sensor},
            "rewards": {"reward": {"depends_on": ["action", "state"], "table": rewards}},
            "run": {"ticks": ticks, "runs": 100, "discount": discount},
            "agent": {
                "inference": "exact",
                "planner": {"use": "sophisticated", "horizon": horizon, "information": False},
            },
        }

    def write(self, model: Model, document: Mapping[str, Any]) -> str:
        if model.kind != "dynamic" or {
            len(model.controls),
            len(model.factors),
            len(model.modalities),
        } != {1}:
            raise aifsim.DataError(
                "this format holds one control, one factor and one modality. Use .toml."
            )
        (action,), (state,), (reading,) = model.controls, model.factors, model.modalities
        parents = [action, state]
        moves, senses = (model.tables[v.name].over(parents) for v in (state, reading))
        is_mdp = not model.needs_action[0]
        if np.ptp(model.log_preferences[reading.name].value) or (
            is_mdp and not np.array_equal(senses[0], np.eye(state.size))
        ):
            raise aifsim.DataError(
                "this format has no preferences, and no reading before the first action. Use "
                "[rewards], and "
                f"add {action.name} to the depends_on of {reading.name}; or use .toml."
            )
        lines = [f"discount: {model.timing.discount!r}", "values: reward"]
        for key, variable in (("states", state), ("actions", action), ("observations", reading))[
            : 3 - is_mdp
        ]:
            counted = variable.labels == tuple(range(variable.size))
            for label in variable.labels if not counted else ():
                if not re.fullmatch(_NAME, str(label)) or label in _RESERVED:
                    raise aifsim.DataError(
                        f"this format cannot hold the label {label!r} of {variable.name}. Rename "
                        "it."
                    )
            lines.append(
                f"{key}: {variable.size if counted else ' '.join(map(str, variable.labels))}"
            )
        lines.append("start: " + " ".join(map(repr, model.priors[state.name].array().tolist())))
        R = sum(
            (table.over(parents) for table in model.rewards.values()),
            np.zeros((*moves.shape[:2], 1)),
        )
        anything = "*" if is_mdp else "* : *"
        for kind, table in (("T", moves), ("O", senses * (not is_mdp)), ("R", R)):
            for (a, s, k), value in zip(
                np.argwhere(table), table[table != 0].tolist(), strict=True
            ):
                lines.append(f"{kind}: {a} : {s} : {anything if kind == 'R' else k} {value!r}")
        return "\n".join(lines) + "\n"
