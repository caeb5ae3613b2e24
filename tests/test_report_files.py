"""What a report writes, what it refuses to overwrite, and how the page looks in a browser."""

import csv
import html
import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from test_report_folders import rise, write_run, write_study

import headstart
from headstart import storage
from headstart.reports import drawing
from headstart.reports.output import figure_signature
from headstart.text import format_score

HOSTILE = "=1+1 <script>alert(1)</script> $\\nosuch{$ _é"
CURVES = {"dqn": (7, 8, 9), "practice": (1, 2, 2), HOSTILE: (6, 8, 9)}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    root, entries = tmp_path_factory.mktemp("study"), []
    for index, (label, crossings) in enumerate(CURVES.items()):
        for seed, at in enumerate(crossings):
            method, folder = "practice" if index else "dqn", f"runs/{index}-{seed}"
            shared = {"config": {"practice_from": "../practice"}, "practice_error": 0.1} if index else {}
            write_run(root / folder, rise(at), method, seed, **shared)
            entries.append({"folder": folder, "task": f"@{HOSTILE}", "label": label, "method": method, "seed": seed})
    write_study(root, entries, practice="shared")
    (root / "figures").mkdir()
    (root / "figures" / "stale.png").write_text(figure_signature("stale"))
    (root / "figures" / "renamed-by-the-user.png").write_text(figure_signature("stale"))
    return root


@pytest.fixture(scope="module")
def report(study):
    return headstart.report(study)


@pytest.fixture
def unstarted(tmp_path):
    """A study with no curves yet, whose report is quick to make."""
    write_study(tmp_path / "study", [{"folder": "a"}, {"folder": "b", "label": "practice", "method": "practice"}])
    return tmp_path / "study"


def test_the_files_agree_with_each_other(study, report):
    stored = storage.read_document(study / "results.json", "report")
    assert stored | {"page": str(study / "report.html")} == json.loads(json.dumps(report.as_dict(), allow_nan=False))
    with (study / "results.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["verdict"] for row in rows] == ["baseline", "helped", "cannot tell"]
    assert float(rows[1]["speedup_steps"]) == pytest.approx((7 * 8 * 9 / 4) ** (1 / 3))
    assert (rows[2]["target"], rows[2]["label"]) == (f"'@{HOSTILE}", f"'{HOSTILE}")
    low, high = (format_score(float(rows[1][f"speedup_steps_{end}"])) for end in ("low", "high"))
    figure = f"The lasting speed-up is 5.01x (95%: {low}x to {high}x)."
    assert f"practice: helped. 5.01x fewer steps.\n  {figure}" in report.text
    assert figure in report.page.read_text(encoding="utf-8").replace("\N{MULTIPLICATION SIGN}", "x")


def test_every_figure_has_three_formats_and_only_our_stale_ones_go(study, report):
    figures = {path.name for path in (study / "figures").iterdir()}
    assert "stale.png" not in figures
    assert "renamed-by-the-user.png" in figures
    for kind in ("steps", "episodes", "seconds", "reached", "total-samples", "training-episodes", "games", "ratios"):
        for suffix, start in ((".png", b"\x89PNG"), (".pdf", b"%PDF"), (".svg", b"<?xml")):
            path = next((study / "figures").glob(f"*-{kind}{suffix}"))
            assert path.read_bytes().startswith(start)
            assert figure_signature(path.stem).encode() in path.read_bytes()


def test_it_opens_with_a_sentence_for_each_method_and_the_command_for_the_best(study, report):
    first, second, _, reason, command = report.text.splitlines()[:5]
    assert first == "practice helped: 5.01x fewer steps."
    assert re.fullmatch(r".* has no verdict: about \d+ seeds should settle it, in 1 minute more of one core\.", second)
    assert reason == "The best is practice. To train with it:"
    assert command == f"  headstart train Toy-v0 --method practice --settings {study / 'runs/1-0'} --out runs/agent"


def test_a_users_text_stays_text_in_latex(study, report):
    latex = (study / "tables.tex").read_text(encoding="utf-8")
    assert r"practice & 3 & 5.01$\times$ {\scriptsize (95\%: " in latex
    assert r"=1+1 \textless{}script\textgreater{}" in latex
    assert r" \$\textbackslash{}nosuch\{\$ \_é & 3 & " in latex


def test_eleven_methods_can_be_told_apart_in_grey():
    pens = [drawing.pen(colour) for colour in (drawing.BASELINE_COLOUR, *drawing.COLOURS, *drawing.MORE_COLOURS)]
    assert len({(pen.get("linestyle"), pen.get("marker")) for pen in pens}) == len(pens) > 11


@pytest.mark.parametrize("name", ["report.html", "results.json", "results.csv", "tables.tex"])
def test_only_a_reports_own_files_are_overwritten(unstarted, name):
    assert headstart.report(unstarted).text == headstart.report(unstarted).text
    (unstarted / name).write_text("mine")
    with pytest.raises(headstart.UsageError, match=f"{name} was not written by"):
        headstart.report(unstarted)
    assert (unstarted / name).read_text() == "mine"


def test_the_command_prints_json_and_never_imports_torch(unstarted, tmp_path):
    other = shutil.copytree(unstarted, tmp_path / "other")
    command = [sys.executable, "-X", "importtime", "-m", "headstart", "report", unstarted, other, "--json"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=True)
    result = json.loads(done.stdout)
    assert (tmp_path / result["page"]).samefile(tmp_path / "headstart-report" / "report.html")
    assert [target["name"] for target in result["targets"]] == ["Toy-v0 in study", "Toy-v0 in other"]
    assert " matplotlib" in done.stderr
    assert not re.search(r"\| +torch$", done.stderr, re.MULTILINE)


# Headless Chromium will not make its window as narrow as a phone, so the page is shown in frames.
PROBE = """<meta charset="utf-8"><iframe width="1280" src="PAGE"></iframe><iframe width="360" src="PAGE"></iframe>
<script>onload = () => document.body.textContent = JSON.stringify([...document.querySelectorAll("iframe")].map(
  ({contentDocument: page}) => ({
    text: page.body.innerText,
    verdicts: [...page.querySelectorAll("section:first-of-type .verdict header")].map(each => each.innerText),
    images: [...page.images].map(image => image.src.startsWith("data:") && image.naturalWidth > 0),
    scripts: page.scripts.length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  })))</script>"""
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"
)


def test_the_page_in_a_browser_wide_and_narrow(report, tmp_path):
    browser = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not browser:
        pytest.skip("Chromium is not on PATH")
    alone = tmp_path / "alone.html"
    shutil.copy(report.page, alone)
    (tmp_path / "probe.html").write_text(PROBE.replace("PAGE", alone.name))
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [browser, *FLAGS.split(), *as_root, f"--user-data-dir={tmp_path / 'profile'}"]
    dom = subprocess.run([*command, (tmp_path / "probe.html").as_uri()], capture_output=True, check=True, timeout=120)
    wide, narrow = json.loads(html.unescape(re.search("<body>(.*)</body>", dom.stdout.decode(), re.DOTALL)[1]))
    for view in (wide, narrow):
        assert view["verdicts"] == ["practice\nHelped", f"{HOSTILE}\nCannot tell from these seeds"]
        assert view["images"] == [True] * 9
        assert (view["scripts"], view["overflow"]) == (0, 0)
        for words in (
            "practice helped: 5.01",
            "headstart train Toy-v0",
            "fewer steps",
            "95%: ",
            "Jumpstart",
            "Upfront cost",
            "share one practice",
        ):
            assert words in view["text"]
