"""The examples in the docs run, and print what the docs say."""

import re
import shlex
import shutil

import pytest

import aifsim
from support import ROOT, SPECS, output

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def words(line):
    return " ".join(line.split())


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
            for typed, shown in re.findall(
                r"(?m)^\$ aifsim (.*)\n((?:[^$].*\n|\n)*)", body.replace("\\\n", "")
            ):
                printed = {words(line) for line in output(*shlex.split(typed)).splitlines()}
                assert {words(line) for line in shown.splitlines()} - {"", "…"} <= printed
    for target in re.findall(r"\]\(([^)#]+)", text):
        assert (page.parent / target).exists()


def test_the_readme_lists_every_page():
    assert all(f"docs/{page.name}" in PAGES[0].read_text() for page in PAGES[1:])
