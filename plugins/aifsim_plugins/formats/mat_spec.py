"""Writes an array of MDP structs as the tables of a spec for the agent `spm`."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

import aifsim
from aifsim import toolkit
from aifsim_plugins.formats.mat_names import Names
from aifsim_plugins.formats.mat_trials import first_states, read_trials
from aifsim_plugins.formats.mat_values import Value

Document: TypeAlias = dict[str, Any]
_OPTIONS = {"alpha": "action_precision", "beta": "beta", "tau": "tau", "erp": "erp", "zeta": "zeta"}


def _normalised(table: toolkit.Array) -> toolkit.Array:
    """Along the first axis. As in SPM, a column of zeros is uniform."""
    totals = table.sum(axis=0)
    totals = np.where(abs(totals - 1) < 1e-15, 1, totals)  # 0.3 should stay 0.3
    return np.asarray(np.where(totals > 0, table / np.where(totals > 0, totals, 1), 1 / len(table)))


def _plain(numbers: Any) -> Any:
    """As lists, with 1 for 1.0."""
    if np.ndim(numbers) > 1:
        return list(map(_plain, numbers))
    listed = [int(x) if x % 1 == 0 and abs(x) < 1e15 else x for x in np.ravel(numbers).tolist()]
    return listed if np.ndim(numbers) else listed[0]


def _row(versions: toolkit.Array, variable: toolkit.Variable, version: str) -> Any:
    """A distribution from (version, value). The expression `version` chooses if they differ."""
    labels = [variable.labels[k] for k in versions.argmax(axis=1)]
    is_certain = (np.count_nonzero(versions, axis=1) == 1).all()
    if (versions != versions[0]).any():
        if is_certain:
            return f"={labels!r}[{version}]"
        return [f"{_plain(p)}[{version}]" if np.ptp(p) else _plain(p[0]) for p in versions.T]
    if is_certain and not str(labels[0]).startswith(("=", "uniform")):
        return labels[0]
    return toolkit.written_table(versions[0], [], variable) if np.ptp(versions[0]) else "uniform"


def _nested(cells: toolkit.Array, parents: Sequence[toolkit.Variable], leaf: Any) -> Any:
    if not parents:
        return leaf(cells)
    pairs = zip(parents[0].labels, cells, strict=True)
    return {str(label): _nested(part, parents[1:], leaf) for label, part in pairs}


def _has_omega(struct: Value) -> bool:
    return bool(struct["omega"]) or any(map(_has_omega, struct["MDP"].structs()[:1]))


class _Level:
    """One routine runs every level, so `is_tutorial` is the same for all of them."""

    def __init__(self, structs: list[Value], is_tutorial: bool, is_top: bool) -> None:
        self._structs, self._is_tutorial, self._is_top = structs, is_tutorial, is_top
        self._trials = read_trials(structs)
        self.mdp = self._trials[0]
        self.names = Names(self.mdp)
        self._parameters: Document = {}
        self._world: dict[str, Document] = {"factors": {}, "modalities": {}}

    def _learning(self, totals: toolkit.Array, parents: Any = ()) -> Document:
        self._parameters["eta"] = _plain(self.mdp.settings.get("eta", 1))
        is_even = np.ptp(totals) <= 1e-15 * totals.max()
        counts = _plain(totals.flat[0]) if is_even else _nested(totals, parents, _plain)
        learn = {"counts": counts, "rate": "eta"}
        if self._is_tutorial:
            self._parameters["forgetting"] = _plain(self.mdp.settings.get("omega", 1))
            learn["forgetting"] = "forgetting"
        return learn

    def _distributions(
        self, tables: list[toolkit.Array], variable: toolkit.Variable, parents: Any, field: str
    ) -> Any:
        """One table from a (value, parents…) array for each trial."""
        if (cases := tables[0][0].size) > (limit := aifsim.limits.LEAVES):
            cause = f"{variable.name} has {cases:,} columns, which is past the limit of {limit:,}."
            raise self.mdp.struct[field].error(cause, aifsim.LimitError)
        known: dict[bytes, int] = {}
        schedule = [known.setdefault(table.tobytes(), len(known)) for table in tables]
        versions = np.stack([tables[schedule.index(k)] for k in known.values()])
        name = f"{variable.name}_{field}_schedule"
        if len(versions) > 1:
            if not self._is_top:
                raise self._structs[0][field].error(
                    "a lower level that changes between its trials is not supported."
                )
            self._parameters[name] = schedule
        version = f"{name}[trial % {len(tables)}]"
        cells = np.moveaxis(versions, (0, 1), (-2, -1))
        return _nested(cells, parents, lambda rows: _row(rows, variable, version))

    def _true(self, letter: str, index: int, believed: toolkit.Array) -> list[toolkit.Array]:
        """The world's table at each trial."""
        tables = (mdp.tables[letter].get(index) for mdp in self._trials)
        return [believed if t is None else _normalised(t).reshape(believed.shape) for t in tables]

    def _table(
        self, letter: str, index: int, variable: toolkit.Variable, parents: list[toolkit.Variable]
    ) -> Document:
        """The keys that A or B gives to its variable."""
        counts = self.mdp.tables[letter.lower()].get(index)
        shape = variable.size, *(parent.size for parent in parents)
        table = _normalised(self.mdp.tables[letter][index] if counts is None else counts)
        table, learn = table.reshape(shape), {}
        if counts is not None:  # every column learns by itself, so every parent matters
            totals = counts.reshape(shape).sum(axis=0)
            learn = {"learn": self._learning(totals, parents)}
            true = self._true(letter, index, table)
            if any((each != table).any() for each in true):
                section = self._world["modalities" if letter == "A" else "factors"]
                section[variable.name] = {
                    "table": self._distributions(true, variable, parents, letter)
                }
        elif letter == "B" and np.array_equal(table, np.eye(variable.size)):
            return {}
        else:  # a control stays, since it tells which row of u is whose
            read = [
                np.ptp(table, axis=k + 1).any() or parent not in self.names.factors
                for k, parent in enumerate(parents)
            ]
            table = table[:, *(slice(None) if is_read else 0 for is_read in read)]
            parents = [parent for parent, is_read in zip(parents, read, strict=True) if is_read]
        return {
            "depends_on": [parent.name for parent in parents],
            "table": self._distributions([table], variable, parents, letter),
            **learn,
        }

    def _factor(self, f: int, starts: toolkit.Array) -> Document:
        """`starts` has each trial's true first state, or -1."""
        factor, tables = self.names.factors[f], self.mdp.tables
        parents = [factor, *filter(None, [self.names.controls.get(f)])]
        initial = _normalised(tables["d"].get(f, tables["D"].get(f, np.ones(factor.size))))
        entry = {"values": list(factor.labels), "initial": _row(initial[None], factor, "")}
        entry |= self._table("B", f, factor, parents)
        if f in tables["d"]:
            entry["learn_initial"] = self._learning(tables["d"][f].sum())
        true = [
            drawn if start < 0 else 1.0 * (np.arange(factor.size) == start)
            for start, drawn in zip(starts, self._true("D", f, initial), strict=True)
        ]
        if any((each != initial).any() for each in true):
            written = self._distributions(true, factor, [], "s" if starts.max() >= 0 else "D")
            self._world["factors"].setdefault(factor.name, {})["initial"] = written
        return entry

    def _modality(self, g: int) -> Document:
        modality, tables = self.names.modalities[g], self.mdp.tables
        entry = {"values": list(modality.labels)} | self._table(
            "A", g, modality, self.names.factors
        )
        if (counts := tables["c"].get(g)) is not None:
            entry["preference"] = _plain(_normalised(counts).T)
            entry["learn_preference"] = self._learning(counts.sum(axis=0))
        elif (utility := tables["C"].get(g, np.zeros(1))).any():
            entry["utility"] = _plain(utility.T if np.ptp(utility, axis=1).any() else utility[:, 0])
        return entry

    def _action(self, by_factor: toolkit.Array) -> Any:
        chosen = {c.name: c.labels[by_factor[f]] for f, c in self.names.controls.items()}
        return next(iter(chosen.values())) if len(chosen) == 1 else chosen

    def _agent(self) -> Document:
        mdp = self.mdp
        agent: Document = {"use": "spm"}
        if self._is_top:
            agent["variant"] = "tutorial" if self._is_tutorial else "spm12"
        agent |= {key: _plain(mdp.settings[k]) for k, key in _OPTIONS.items() if k in mdp.settings}
        if mdp.policies is not None:
            policies = [list(map(self._action, steps)) for steps in mdp.policies.swapaxes(0, 1)]
            agent["policies"] = policies if mdp.is_deep else [step for (step,) in policies]
        if (habit := mdp.tables["e"].get(0, mdp.tables["E"].get(0))) is not None:
            agent["habit"] = _plain(_normalised(habit))
        if mdp.tables["e"]:
            agent["learn"] = self._learning(mdp.tables["e"][0].sum())
        return agent | ({"lower": self._lower()} if mdp.lower else {})

    def _lower(self) -> Document:
        structs = [each for struct in self._structs for each in struct["MDP"].structs()]
        lower, links = _Level(structs, self._is_tutorial, is_top=False), []
        for (f, g), matrix in self.mdp.links.items():
            link = {
                "factor": lower.names.factors[f].name,
                "modality": self.names.modalities[g].name,
            }
            is_identity = np.array_equal(matrix, np.eye(len(matrix)))
            links.append(link | ({} if is_identity else {"matrix": _plain(matrix)}))
        chi = {"chi": lower.mdp.settings["chi"]} if "chi" in lower.mdp.settings else {}
        return {"link": links, **chi, "spec": lower.document()}

    def document(self) -> Document:
        names = self.names
        starts = np.array([first_states(struct, self.mdp) for struct in self._structs])
        if not self._is_top:  # where they differ, they are a record of what the level above set
            starts = np.where(np.ptp(starts, axis=0) * bool(self._structs[0]["o"]), -1, starts)
        trials = len(self._structs) if self._is_top else 1
        document = {
            "format": 1,
            "parameters": self._parameters,
            "controls": {c.name: {"values": list(c.labels)} for c in names.controls.values()},
            "factors": {v.name: self._factor(f, starts[:, f]) for f, v in enumerate(names.factors)},
            "modalities": {v.name: self._modality(g) for g, v in enumerate(names.modalities)},
            "run": {"ticks": self.mdp.ticks} | ({"trials": trials} if trials > 1 else {}),
            "agent": self._agent(),
        }
        world = {section: entries for section, entries in self._world.items() if entries}
        document["environment"] = world and {"model": world}
        return {key: value for key, value in document.items() if value}


def spec_of(structs: list[Value]) -> Document:
    """The first of `structs` gives the agent, and each gives the world of one trial."""
    return _Level(structs, _has_omega(structs[0]), is_top=True).document()
