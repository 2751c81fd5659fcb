"""Cassandra's format for POMDPs and MDPs."""

import functools
import math
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import aifsim
from aifsim import toolkit
from aifsim.toolkit import Variable
from aifsim_plugins.formats.defaults import settings
from aifsim_plugins.formats.pomdp_tables import EVERY, Probabilities, Rewards, nested
from aifsim_plugins.formats.pomdp_writing import HEADER, RESERVED, TICKS, written
from aifsim_plugins.formats.rows import Row, Written, normalised, written_row
from aifsim_plugins.formats.tokens import Tokens

_SKIP = r"\s++|#[^\n]*+"
_NUMBER = r"(?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?+"
_TOKEN = rf"[A-Za-z][\w-]*+|{_NUMBER}"
_GAP = rf"(?:{_SKIP})*+"
_RUN = 10_000  # numbers in one match, which nothing can interrupt
_NUMBERS = re.compile(rf"((?:{_GAP}[-+]?+{_GAP}{_NUMBER}){{0,{_RUN}}})")
_INDEX = rf"{_GAP}:{_GAP}({_TOKEN}|\S)"
# A file may have a million statements, so each is matched whole: its kind, indices and numbers.
_STATEMENT = re.compile(rf"{_GAP}([TOR]){_INDEX}{f'(?:{_INDEX})?' * 3}{_NUMBERS.pattern}")
_NUMERAL, _UNREAD = re.compile(rf"[-+]?+{_NUMBER}"), re.compile(rf"#[^\n]*+|(?<=[-+])(?:{_SKIP})++")
_KEYS = (*HEADER, "start", "T", "O", "R")


def _written(numerals: list[str]) -> Written:
    """A whole row. Its zeros matter only if they are needed to explain its sum."""
    row = {k: text for k, text in enumerate(numerals) if float(text)}
    return row if abs(sum(map(float, row.values())) - 1) < 1e-9 else dict(enumerate(numerals))


@functools.lru_cache(2)  # a file may say `uniform` for each state
def _uniform(variable: Variable) -> Row:
    return dict.fromkeys(range(variable.size), 1 / variable.size)


class _Reader:
    def __init__(self, content: bytes, path: Path) -> None:
        self.tokens = tokens = Tokens(content, path, _SKIP, _TOKEN)
        header: dict[str, Any] = {}
        while (key := self._key()) in HEADER:
            tokens.take()
            tokens.expect(":")
            if key in header:
                raise tokens.error(f"`{key}` is given twice")
            if key == "discount":
                header[key] = float(self._numeral())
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
        sizes = [v.size for v in (self.action, self.state, self.state, self.reading)]
        if (rows := sizes[0] * sizes[1]) > aifsim.limits.IMPORTED_ROWS:
            raise tokens.error(
                f"it has {toolkit.amount(rows)} pairs of a state and an action, past the limit of "
                f"{aifsim.limits.IMPORTED_ROWS:,}",
                None,
                aifsim.LimitError,
            )
        self._find = {v.name: self._finder(v) for v in (self.action, self.state, self.reading)}
        self.start = self._start() if tokens.accept("start") else _uniform(self.state)

        def refusal(cause: str, kind: type[aifsim.Error]) -> Exception:
            if tokens.peek():
                return tokens.error(cause, tokens.position, kind)
            return kind(f"{path}: {cause.removesuffix('.')}.")

        self.T = Probabilities("T", self.action, self.state, self.state, refusal)
        self.O = Probabilities("O", self.action, self.state, self.reading, refusal)
        self.R = Rewards(sizes, refusal)
        if self.is_mdp:
            self.O.set_row(EVERY, EVERY, {0: 1.0})
        while statement := _STATEMENT.match(tokens.text, tokens.position):
            self._statement(statement)
        if tokens.peek():
            raise self._misplaced()
        self.T.finish()
        self.O.finish()

    def _key(self) -> str:
        """The next token, unless it is an unknown key."""
        tokens = self.tokens
        if (key := tokens.peek()) not in _KEYS and key[:1].isalpha():
            if tokens.second() == ":":
                tokens.take()
                raise tokens.error(f"there is no key `{key[:40]}`. {toolkit.suggest(key, _KEYS)}")
            if key in RESERVED:
                tokens.take()
                raise tokens.error(f"{key!r} is a word of the format, and has no place here")
        return key

    def _is_name(self) -> bool:
        token = self.tokens.peek()
        return token[:1].isalpha() and token not in RESERVED and self.tokens.second() != ":"

    def _items(self, key: str) -> tuple[Any, ...]:
        names = []
        while self._is_name():
            names.append(self.tokens.take())
        if not names:
            count = float(self.tokens.numeral(f"the number of {key}, or their names"))
            if not (count.is_integer() and 1 <= count <= aifsim.limits.LABELS):
                raise self.tokens.error(
                    f"the number of {key} must be from 1 to {aifsim.limits.LABELS:,}"
                )
            return tuple(range(int(count)))
        if len(set(names)) < len(names):
            raise self.tokens.error(f"two {key} have one name")
        return tuple(names)

    def _numeral(self) -> str:
        negative = not self.tokens.accept("+") and self.tokens.accept("-")
        return "-" * negative + self.tokens.numeral()

    def _finder(self, variable: Variable) -> Callable[[str], int | None]:
        @functools.cache
        def find(token: str) -> int | None:
            index = int(token) if re.fullmatch("[0-9]{1,9}", token) else variable.find(token)
            return EVERY if token == "*" else None if (index or 0) >= variable.size else index

        return find

    def _index(self, variable: Variable, token: str, position: int | None = None) -> int:
        if (index := self._find[variable.name](token)) is None:
            token = self.tokens.checked(token, position)
            raise self.tokens.error(variable.unknown(token[:40]), position)
        return index

    def _numerals(self, begun: str) -> list[str]:
        """A run of numbers, of which the text `begun` has been taken."""
        numerals: list[str] = []
        while True:
            numerals += (run := _NUMERAL.findall(_UNREAD.sub("", begun)))
            if len(run) < _RUN:
                return numerals
            begun = self.tokens.stretch(_NUMBERS, "numbers")

    def _start(self) -> Row:
        tokens, states = self.tokens, self.state.size
        mode = tokens.take() if tokens.peek() in ("include", "exclude") else ""
        tokens.expect(":")
        if not mode and tokens.accept("uniform"):
            return _uniform(self.state)
        if not mode and not self._is_name():
            position = tokens.position
            numerals = self._numerals(tokens.stretch(_NUMBERS, "numbers"))
            if len(numerals) == states and numerals != ["0"]:
                subject = "the probabilities of `start` "
                return normalised(_written(numerals), lambda cause: tokens.error(subject + cause))
            if len(numerals) > 1:
                raise tokens.error(f"`start` has {len(numerals)} numbers for {states} states")
            tokens.position = position  # a lone number is a state
        named = {self._index(self.state, tokens.take("the state"))}
        while self._is_name() or tokens.peek().isdigit():
            named.add(self._index(self.state, tokens.take()))
        chosen = [k for k in range(states) if (k in named or EVERY in named) != (mode == "exclude")]
        if not chosen:
            raise tokens.error("`start` excludes every state")
        return dict.fromkeys(chosen, 1 / len(chosen))

    def _misplaced(self) -> aifsim.Error:
        """For what stands where a statement should."""
        tokens, kind = self.tokens, self._key()
        tokens.take()
        if kind in (*HEADER, "start"):
            return tokens.error(
                f"`{kind}` is out of place. The order is the header, one `start`, and T, O and R"
            )
        if kind in _KEYS:
            return tokens.error(f"`{kind}` needs a colon and an action after it")
        return tokens.error(
            f"expected {'T or R' if self.is_mdp else 'T, O or R'}, and found {kind[:40]!r}"
        )

    def _statement(self, statement: re.Match[str]) -> None:
        tokens, (kind, *named, numbers) = self.tokens, statement.groups()
        table, at = self.O if kind == "O" else self.T, statement.start(1)
        if kind == "O" and self.is_mdp:
            raise tokens.error("`O:` needs `observations:` in the header", at)
        axes = (self.action, self.state, table.variable, self.reading)[: 3 + (kind == "R")]
        if named[-1] and kind != "R":
            raise tokens.error(f"`{kind}:` takes an action and at most two more indices", at)
        indices = [
            self._index(v, token, at) for v, token in zip(axes, named, strict=False) if token
        ]
        if kind == "R" and len(indices) == 1 and not self.is_mdp:
            raise tokens.error("`R:` needs at least an action and a state", at)
        tokens.position = statement.end()
        if not numbers and kind != "R" and self._shorthand(table, indices):
            return
        numerals = self._numerals(numbers)
        needed = math.prod(variable.size for variable in axes[len(indices) :])
        if len(numerals) != needed:
            cause = f"this `{kind}:` needs {needed:,} number{'s' * (needed > 1)}"
            after = f" before {tokens.peek()[:20]!r}" * (tokens.peek() not in ("", *_KEYS))
            raise tokens.error(f"{cause}, and has {len(numerals):,}{after}", at)
        if kind == "R":
            if not all(map(math.isfinite, rewards := list(map(float, numerals)))):
                raise tokens.error("this reward is too large", at)
            self.R.set(indices, rewards)
            return
        size = table.variable.size
        match indices:
            case [action, state, column] if column != EVERY:
                table.set_cell(action, state, column, numerals[0])
            case [action, state, _]:
                table.charge(len(filled := range(size if float(numerals[0]) else 0)))
                table.set_row(action, state, dict.fromkeys(filled, numerals[0]))
            case [action, state]:
                table.set_row(action, state, _written(numerals))
            case [action]:
                for state in range(self.state.size):
                    row = _written(numerals[state * size : (state + 1) * size])
                    table.set_row(action, state, row)

    def _shorthand(self, table: Probabilities, indices: list[int]) -> bool:
        """Takes a word that stands for numbers, if one follows."""
        tokens, (action, state, *_) = self.tokens, (*indices, EVERY)
        if len(indices) < 3 and tokens.accept("uniform"):
            table.set_row(action, state, _uniform(table.variable))
        elif table is self.T and len(indices) == 1 and tokens.accept("identity"):
            for state in range(self.state.size):
                table.set_row(action, state, {state: 1.0})
        elif table is self.T and len(indices) == 2 and tokens.accept("reset"):
            table.set_row(action, state, self.start)
        else:
            return False
        return True


class Pomdp(aifsim.Format):
    """POMDPs in Cassandra's format, run as reward maximisers."""

    suffixes = (".pomdp",)

    def read(self, content: bytes, path: Path) -> dict[str, Any]:
        file = _Reader(content, path)
        state, action, discount = file.state, file.action, file.discount
        if file.is_mdp:
            sensor = {
                "values": list(state.labels),
                "depends_on": ["state"],
                "rules": [{"then": "=state"}],
            }
        else:
            sensor = file.O.entry()
        rewards = file.sign * file.R.expected([file.T, file.O]) + 0.0
        stated = re.match(rf"{TICKS}([0-9]{{1,10}})\s", file.tokens.text)
        return {
            "format": 1,
            "controls": {"action": {"values": list(action.labels)}},
            "factors": {"state": file.T.entry() | {"initial": written_row(file.start, state)}},
            "modalities": {"observation": sensor},
            "rewards": {"reward": nested(rewards.tolist(), action, state)},
            **settings(discount, stated[1] if stated else ""),
        }

    def write(self, model: toolkit.AnyModel, document: Mapping[str, Any]) -> str:
        return written(model, document, may_be_mdp=False)  # solvers need the observations


class Mdp(Pomdp):
    """MDPs in Cassandra's format, which are POMDPs with no observations."""

    suffixes = (".mdp",)

    def write(self, model: toolkit.AnyModel, document: Mapping[str, Any]) -> str:
        return written(model, document, may_be_mdp=True)
