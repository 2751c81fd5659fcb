"""`check` gives up on what takes too long, and says what that was."""

import threading

import pytest

import aifsim
from support import FAULTS, answer, fault, output

SLOW = """
import aifsim

def spin():
    while True:
        try:
            sum(range(1000))
        except Exception:
            pass

class Unbuilt(aifsim.Planner):
    def __init__(self, model, options, inference):
        spin()

    def plan(self, belief, batch): ...

class Undecided(aifsim.Planner):
    def plan(self, belief, batch):
        spin()

aifsim_planners = aifsim.hookimpl(lambda: {"unbuilt": Unbuilt, "undecided": Undecided})
"""


@pytest.mark.parametrize(
    ("planner", "key", "words"),
    [("unbuilt", "unbuilt", "to build 'slow'"), ("undecided", "untimed", "one tick of 'slow'")],
)
def test_work_that_never_ends_is_stopped_and_named(tmp_path, planner, key, words):
    (tmp_path / "slow.py").write_text(SLOW)
    aifsim.check(fault("planning/legal"))  # so that nothing is left to import
    before = set(threading.enumerate())
    arguments = ["check", FAULTS / "planning/legal.toml", "--plugin", tmp_path / "slow.py"]
    arguments += ["--set", f"scenarios.slow.agent.planner={planner}", "--seconds", 1]
    facts = answer(*arguments)
    assert facts[key] == ["slow"]
    assert facts["factors"] == {"p": 4}
    assert words in output(*arguments)
    for thread in set(threading.enumerate()) - before:
        thread.join(60)
        assert not thread.is_alive()


def test_a_spec_that_cannot_be_read_in_time_is_not_called_valid():
    factor = {"for_each": {"k": "range(2000)"}, "values": "range(300)", "depends_on": ["p[k]"]}
    document = {"factors": {"p": factor | {"rules": [{"then": "=(p[k] + k) % 300"}]}}}
    with pytest.raises(aifsim.LimitError, match="has not been checked"):
        aifsim.check(document, seconds=0.2)
    with pytest.raises(aifsim.DataError, match="more than 0"):
        aifsim.check(document, seconds=0)


def test_a_file_whose_parsing_could_not_be_stopped_is_not_parsed(tmp_path):
    (path := tmp_path / "long.toml").write_text("no TOML" + " " * 10**7)
    with pytest.raises(aifsim.LimitError, match="has not been checked"):
        aifsim.check(path)
    with pytest.raises(aifsim.SpecError, match="not valid TOML"):
        aifsim.check(path, seconds=60)
