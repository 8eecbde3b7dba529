"""The manual's examples run, its links lead somewhere, and its reference is current."""

import re
import runpy
import shlex
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from typer.testing import CliRunner

import geolr_jax as geo
from geolr_jax.cli import app

DOCS = Path(__file__).resolve().parents[1] / "docs"
PAGES = {page.stem: page.read_text("utf-8") for page in sorted(DOCS.glob("*.md"))}


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", PAGES[page], re.DOTALL | re.MULTILINE)


def commands(page):
    """Those that take a file. test_programs runs the one that takes none."""
    lines = re.findall(r"^geolr (\w+ \S+\.\w+ [^>#\n]*)", PAGES[page], re.MULTILINE)
    return list(map(shlex.split, lines))


@pytest.mark.parametrize(
    "page", [p for p in PAGES if p != "examples" and examples(p) + commands(p)]
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(geo, "cache_programs", lambda: None, raising=False)
    names = {}
    with warnings.catch_warnings(record=True, action="always", category=geo.FitWarning) as warned:
        for code in examples("examples") + examples(page):
            exec(code, names)
        for command in commands(page):
            assert CliRunner().invoke(app, command, catch_exceptions=False).exit_code == 0
    plt.close("all")
    messages = [str(each.message) for each in warned if each.category is geo.FitWarning]
    assert bool(messages) == (page == "diagnoses"), messages


def test_every_link_leads_somewhere():
    def anchors(path):
        titles = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}

    for page in [DOCS.parent / "README.md", *DOCS.glob("*.md")]:
        for file, anchor in re.findall(r"\]\(([^#):]*)#?([^):]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            assert not anchor or anchor in anchors(target), (page.name, file, anchor)
    assert all(
        f"(docs/{page}.md)" in (DOCS.parent / "README.md").read_text("utf-8") for page in PAGES
    )


def test_the_reference_is_complete_and_current():
    api = runpy.run_path(DOCS / "api.py")
    assert sorted(" ".join(api["SECTIONS"].values()).split()) == sorted(geo.__all__)
    assert api["page"]() == PAGES["api"], "Run python docs/api.py"
