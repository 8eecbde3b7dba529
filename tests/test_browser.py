"""The report and the sliders in headless Chromium, with no error and no request."""

import json
import shutil
import subprocess
import sys
from base64 import b64decode
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright
from support import simulate

import geolr_jax as geo

COLUMNS = ["<script>document.title='run'</script>", "$\\nope$ [red]%{x}&amp;"]
LABELS = np.array(["<img src=x onerror=alert(1)>", "[red]$5 & $6</script>"])
TARGET = "[bold]<b>$y$</b>"


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        software_webgl = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader"]
        yield playwright.chromium.launch(executable_path=program, args=software_webgl)


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a file or a figure, offline. Nothing may go wrong, or be fetched."""
    page, faults = browser.new_page(offline=True, viewport={"width": 1100, "height": 800}), []

    def open_file(file):
        if not isinstance(file, Path):
            file.write_html(file := tmp_path / "figure.html", auto_play=False)
        page.on("request", lambda r: r.url == file.as_uri() or faults.append(r.url))
        page.goto(file.as_uri())
        return page

    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: (faults.append(dialog), dialog.dismiss()))
    yield open_file
    assert page.title() != "run"
    page.close()
    assert faults == []


@pytest.fixture
def rows():
    X, y = simulate(200, 2, raw=False)
    return pd.DataFrame(X, columns=COLUMNS), LABELS[y]


def drag(page, share):
    """The slider's grip, to that share of its rail."""
    grip, rail = (page.locator(f".slider-{part}-rect").bounding_box() for part in ("grip", "rail"))
    page.mouse.move(grip["x"] + grip["width"] / 2, height := grip["y"] + grip["height"] / 2)
    page.mouse.down()
    page.mouse.move(rail["x"] + share * rail["width"], height, steps=2)
    page.mouse.up()


def line(page, trace):
    """The points of a trace, as the browser holds them, up to its first gap."""
    data = page.evaluate("document.querySelector('.js-plotly-plot').data")[trace]
    points = np.array([data["x"], data["y"]], float).T
    return points[: np.isnan(points[:, 0]).argmax()]


def test_the_report(opened, rows, tmp_path):
    X, y = rows
    X.assign(**{TARGET: y}).to_csv(file := tmp_path / "<i>.csv", index=False)
    command = [Path(sys.executable).with_name("geolr"), "ablate", file, "--target", TARGET]
    command += ["--losses", "log", "--penalties", "l2", "--corrupt", "flip=0.1,0.2"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert f"{TARGET!r}, whose positive label is {str(LABELS[1])!r}" in done.stderr
    saved = json.loads((tmp_path / "ablation/ablation.json").read_text())

    page = opened(tmp_path / "ablation/ablation.html")
    expect(page.locator("#finding")).to_have_text(saved["finding"])
    expect(page.locator("h1")).to_contain_text(TARGET)
    assert page.locator("script, b, i").count() == 0
    assert str(tmp_path) not in page.content()
    last = page.locator("details", has_text="Trained with 20% labels flipped")
    expect(cell := last.locator("td").nth(1)).to_be_hidden()
    last.locator("summary").click()
    expect(cell).to_be_visible()
    expect(cell).to_contain_text(f"{saved['rows'][-1]['accuracy']:.3f}")
    page.locator("#settings summary").click()
    expect(page.locator("#settings")).to_contain_text(COLUMNS[0], use_inner_text=True)

    images = page.evaluate("[...document.images].map(i => [i.naturalWidth, i.src])")
    assert [width > 0 for width, _ in images] == [True] * 3
    words = " ".join(ElementTree.fromstring(b64decode(images[1][1].split(",")[1])).itertext())
    assert all(text in words for text in [*COLUMNS, *LABELS])


def test_the_threshold_slider(opened, rows):
    X, y = rows
    fit = geo.fit(X, y)
    page = opened(geo.plots.surface(fit, X, y))
    expect(page.locator(".gl-container canvas")).to_be_visible()
    expect(page.locator(".legendtext")).to_have_text([*LABELS, "boundary"])
    drag(page, 1)
    called, positive = fit.predict_proba(X)[:, 1] > 0.95, y == LABELS[1]
    counts = np.sum(called & ~positive), np.sum(~called & positive)
    expect(page.locator(".gtitle")).to_contain_text(
        "0.95: false positives {}, false negatives {},".format(*counts)
    )
    assert fit.predict_proba(line(page, -1))[:, 1] == pytest.approx([0.95, 0.95], abs=1e-6)


def test_the_training_slider(opened, rows):
    run = geo.train(*rows, "distance")
    page = opened(geo.plots.moving_plane(run, *rows))
    expect(page.locator(".xtitle, .ytitle")).to_have_text(COLUMNS)
    for share, at in ((1, -1), (0, 0)):
        drag(page, share)
        expect(page.locator(".gtitle")).to_contain_text(f"Step {run.trajectory.step[at]:,}:")
        scores = line(page, -1) @ run.trajectory.coef[at] + run.trajectory.intercept[at]
        assert scores == pytest.approx([0, 0], abs=1e-9)
    page.locator(".updatemenu-button", has_text="Play").click()
    expect(page.locator(".gtitle")).not_to_contain_text("Step 0:")


def test_the_outlier_slider(opened):
    page = opened(geo.plots.moving_outlier())
    expect(page.locator(".legendtext").nth(4)).to_have_text("squashed: 0 wrong")
    drag(page, 1)
    wrong = ["distance: 10 wrong", "squashed: 1 wrong", "log: 4 wrong"]
    expect(page.locator(".legendtext")).to_contain_text(wrong)
    expect(page.locator(".textpoint")).to_have_text("far out, at (52, 0)")
    assert line(page, -3) @ [-42, 6] == pytest.approx([0, 0], abs=1e-6)  # Its normal is Σ s x.
