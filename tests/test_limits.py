"""Input past a limit is refused, in a process that may use 2 GB."""

import gzip
import os
import re

import pytest

import aifsim
from aifsim import toolkit
from aifsim.filtering import stationary
from aifsim_plugins.planners import sophisticated
from support import ROOT, SPECS, command, spec

resource = pytest.importorskip("resource")
APARTMENT = SPECS / "apartment.toml"
FAMILY = "factors.bit={for_each={k='range(60)'}, values=[0, 1]}"
NEVER = "{when='room * person < 0', then='moving'},"


def refusal(*arguments):
    one_thread = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    done = command(*arguments, ulimit=f"-v {2 * 2**20}", env=one_thread)
    assert done.returncode == 2 and "Traceback" not in done.stderr and not done.stdout
    return done.stderr


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (["factors.room.values=range(10**12)"], "limit of 100,000 items"),
        (["modalities.motion.preference=['9**9**9', 0]"], "too large"),
        (["factors.room.values=[[0] * 99999] * 99999"], "flat list"),
        (["factors.room.values=" + "-" * 3000 + "1"], "nests deeper"),
        (["factors.room.values=" + "(" * 3000], "not an expression"),
        (["factors.dirt.for_each={r='range(999)', s='range(999)'}"], "998,001 members"),
        (
            [
                FAMILY,
                "modalities.sum={values=[0,1],depends_on=['bit'],rules=[{then='=sum(bit)%2'}]}",
            ],
            "120,000 cases",
        ),
        (["parameters.n=1000"], "120,000 cases"),
        (["factors.bit={for_each={k='range(2000)'}, values='range(100000)'}"], "labels in all"),
        (["parameters.n=100", f"modalities.motion.rules=[{NEVER * 900}{{then='still'}}]"], "steps"),
        (
            [
                "modalities.motion.rules=[{when='sum(range(99999-room-person))>0',then='still'}]",
                "parameters.n=60",
            ],
            "steps",
        ),
        (["agent.planner.horizon=40"], r"1.0e\+40 policies .*beam"),
        (["parameters.n=40", "agent.inference=exact"], r"1.8e\+15 joint states .*clustered"),
        (["run.runs=100000000"], "TB.*run.record"),
        (["run.ticks=1000000000"], "GB.*fewer ticks"),
        (["controls.more={for_each={k='range(30)'}, values=[0, 1]}"], "joint actions"),
        (["agent.planner={use='sophisticated', horizon=9}"], "beliefs.*mcts"),
    ],
)
def test_a_spec_past_a_limit(changes, message):
    assert re.search(
        message,
        refusal("run", APARTMENT, *(part for change in changes for part in ("--set", change))),
    )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("deep.toml", b"format = 1\nx = " + b"[" * 50_000, "nest"),
        ("loop.toml", b"extends = 'loop.toml'", "cycle: loop.toml → loop.toml"),
        ("bomb.bif.gz", gzip.compress(b" " * 2**20) * 4000, "past the limit of 67.1 MB"),
        (
            "laughs.xmlbif",
            b'<!DOCTYPE BIF [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]><BIF>&b;</BIF>',
            "entities",
        ),
        ("huge.pomdp", b"discount: 1 states: 90000 actions: 90 observations: 2", "past the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_past_a_limit(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    assert message in refusal("check", tmp_path / name)


ROWS = {
    "FILE_BYTES": "A model file",
    "DATA_BYTES": "A data file",
    "XML_ELEMENTS": "Elements",
    "IMPORT_STEPS": "Work on the wildcards",
    "IMPORTED_ROWS": "Rows of a POMDP file",
    "NESTING": "Nesting",
    "MAT_ARRAYS": "Arrays in a",
    "EXPRESSION_LENGTH": "An expression's characters",
    "SEQUENCE_LENGTH": "Items of a list",
    "INTEGER_BITS": "Bits",
    "EXPRESSION_STEPS": "Steps",
    "ROW_STEPS": "Further steps",
    "DATA_ITEMS": "Entries of a list",
    "EQUATIONS": "Statements",
    "UTILITY_STEPS": "Work on a number's utility",
    "EQUATION_STEPS": "Work to compile",
    "MEMORY_CELLS": "Numbers in the memory",
    "MEMORY_AXES": "Indices of one",
    "LABELS": "Labels of a variable",
    "ALL_LABELS": "Labels of all",
    "FAMILY": "Members",
    "VARIABLES": "Variables",
    "PARENTS": "Parents",
    "LEAVES": "Cases",
    "FUNCTION_CASES": "Calls of a Python function",
    "TABLE_CELLS": "Numbers in a table",
    "JOINT_STATES": "Joint states of",
    "PARTICLE_CELLS": "Numbers in the particles",
    "WORKING_CELLS": "Numbers alive",
    "ACTIONS": "Joint actions",
    "POLICIES": "Policies",
    "GAUSSIAN_SIZE": "States, controls",
    "QUADRATURE_CELLS": "For planning with a number",
    "SOLVED_CELLS": "In a model that is solved",
    "LEVELS": "Levels",
    "SPM_BELIEFS": "Factors times",
    "SPM_STEPS": "A trial's ticks",
    "SPM_TERMS": "Terms in one tick",
    "STARTS": "Starts",
    "EFFECTIVE_DRAWS": "Effective draws",
    "SWEEP_POINTS": "Points",
    "COUNT": "Ticks",
    "RECORDED_BYTES": "Recorded results",
}


def test_each_row_of_the_docs_states_its_own_limit():
    limits = {
        ROWS[name]: toolkit.memory(value) if name.endswith("BYTES") else f"{value:,}"
        for name, value in vars(aifsim.limits).items()
        if name.isupper()
    }
    limits["Beliefs in one search"] = f"{sophisticated._NODES:,}"
    limits["Joint states for a stationary"] = f"{stationary._STATES:,}"
    with pytest.raises(aifsim.SpecError, match="horizon: it must be <=") as caught:
        spec("tiger", {"agent.planner.horizon": 10**6})
    limits["Horizon"] = re.search(r"<= (\d+)", str(caught.value))[1]
    page = (ROOT / "docs/limits.md").read_text()
    rows = dict(re.findall(r"(?m)^\| (.+) \| (\d.*) \|$", page))
    for start, limit in limits.items():
        (what,) = (what for what in rows if what.startswith(start))
        assert rows.pop(what) == limit, what
    assert not rows
