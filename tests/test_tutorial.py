"""The tutorial and the notebook, run just as they are written."""

import ast
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient

DOCS = Path(__file__).parents[1] / "docs"
BLOCK = re.compile(r"(?:as `(?P<file>[\w.]+)`:\n\n)?```(?P<language>\w+)\n(?P<text>.*?)```", re.DOTALL)


def follow(page, command):
    """Do as a page says. Gives all that was printed, and what the page shows of that."""
    printed, shown = "", []
    for block in BLOCK.finditer((DOCS / page).read_text()):
        done = []
        if block["file"]:
            (command.folder / block["file"]).write_text(block["text"])
        elif block["language"] == "sh":
            done = [command(*shlex.split(line.removeprefix("headstart "))) for line in block["text"].splitlines()]
        elif block["language"] == "python":
            script = [sys.executable, "-c", block["text"]]
            done = [subprocess.run(script, cwd=command.folder, capture_output=True, text=True)]
        else:
            shown.append(block["text"].strip())
        for each in done:
            assert each.returncode == 0, each.stderr
            printed += each.stdout + each.stderr
    return printed, shown


def test_the_tutorial_of_a_rule_prints_what_it_shows(command):
    printed, shown = follow("tutorial-rule.md", command)
    assert len(shown) == 2
    assert [line for line in shown if line not in printed] == []
    assert float(re.search(r"mean (\S+)", printed)[1]) > 400


def test_the_tutorial_learns_and_gets_the_verdict_that_it_shows(command, tmp_path):
    printed, shown = follow("tutorial.md", command)
    assert shown == ["finetune: helped."]
    assert shown[0] in printed
    assert -7.5 < float(re.search(r"mean (\S+)", printed)[1]) < -5
    assert "Docked: True" in printed
    assert float(re.search(r"Success rate: (\S+)", printed)[1]) >= 0.95
    scratch, tuned = json.loads((tmp_path / "runs/current/results.json").read_text())["targets"][0]["methods"]
    assert all(seed["start_score"] >= 0.8 for seed in tuned["seeds"])
    assert 1_500 < sum(seed["charged"]["steps"] for seed in scratch["seeds"]) / 4 < 4_500
    assert tuned["comparison"]["effects"]["speedups"]["total_samples"]["value"] < 1


def test_the_notebook_runs_in_a_real_kernel(tmp_path):
    notebook = nbformat.read(DOCS / "own-env.ipynb", 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    # A class need not be registered, except for a study.
    bare = 'headstart.evaluate(headstart.train(Hall, "hall", steps=50), episodes=2).lengths'
    hall = "class Hall(Ferry):\n    def step(self, action):\n        return super().step(action)[0], 0, True, False, {}"
    notebook.cells.append(nbformat.v4.new_code_cell(f"{hall}\n{bare}"))
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    _, trained, table, plot, evaluated, studied, unregistered = (
        cell.outputs for cell in notebook.cells if cell.cell_type == "code"
    )
    bar, result = (output.data for output in trained)
    status, steps = ast.literal_eval(result["text/plain"])
    assert status == "stopped"
    assert bar["text/html"].startswith(f'<progress value="{steps}" max="12000"></progress> stopped')
    assert "<th>training/q_value</th>" in table[0].data["text/html"]
    assert [list(output.data) for output in plot] in ([["text/plain", "image/png"]], [["image/png", "text/plain"]])
    assert ast.literal_eval(evaluated[0].data["text/plain"])["is_success"] > 0.6
    assert studied[0].data["text/plain"].startswith("study: 2,000/2,000 steps")
    assert re.search(r"Final is_success.*\ndqn +1 .*\nfinetune +1 ", studied[-1].text)
    assert unregistered[-1].data["text/plain"] == "[1, 1]"
