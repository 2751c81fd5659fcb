"""The examples in the docs run, and print what the docs say."""

import re
import shlex
import shutil

import pytest

import aifsim
from support import ROOT, SPECS, output

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def lines(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def shows(shown, printed):
    """Whether these lines are among those printed, in this order."""
    later = iter(lines(printed))
    return all(line in later for line in lines(shown) if line not in ("", "…"))


def test_an_example_may_leave_lines_out_but_not_move_or_repeat_them():
    examples = ["b  1\n\nc", "a\n…\nc", "c\nb 1", "b", "a\na"]
    assert [shows(shown, "a\nb 1\nc") for shown in examples] == [True] * 2 + [False] * 3


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(SPECS, tmp_path / "specs")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(encoding="utf-8"), {}
    for language, file, body in re.findall(r"(?ms)^```(\w+) ?(\S*)\n(.*?)^```", text):
        if file:
            (tmp_path / file).write_text(body, encoding="utf-8")
        if language == "toml" and file:
            assert aifsim.load(file).scenarios
        elif language == "python" and not file:
            exec(body, names)
        elif language == "console":
            before, *examples = re.split(r"(?m)^\$ ", body.replace("\\\n", ""))
            assert not before
            for example in examples:
                typed, _, shown = example.partition("\n")
                program, *arguments = shlex.split(typed)
                assert program == "aifsim"
                assert shows(shown, printed := output(*arguments)), f"{typed}\n{printed}"


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text(encoding="utf-8"))


def test_every_link_leads_somewhere():
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / (file or page.name)
            assert target.exists(), (page, file)
            headings = re.findall(r"(?m)^#+ (.*)", prose(target)) if anchor else [""]
            anchors = [re.sub(r"[^\w\- ]", "", h.lower()).replace(" ", "-") for h in headings]
            assert anchor in anchors, (page, file, anchor)


def test_the_readme_lists_every_page():
    assert all(f"docs/{page.name}" in PAGES[0].read_text() for page in PAGES[1:])
