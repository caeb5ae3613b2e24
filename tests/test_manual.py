"""The manual's reference is that of today's source, and its examples are valid. test_tutorial.py runs the tutorials."""

import ast
import inspect
import re
import shlex
import tomllib
from pathlib import Path

import pytest
import typer

import headstart
from docs import make_reference
from headstart.cli.commands import app
from headstart.methods.registry import load_built_in
from headstart.settings.schema import all_fields, validate
from headstart.settings.values import parse_assignments
from headstart.studies.study_file import StudyFile

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCKS = [found for page in PAGES for found in re.findall(r"```(\w*)\n(.*?)```", page.read_text(), re.DOTALL)]


def test_the_reference_is_up_to_date():
    stale = [path.name for path, text in make_reference.pages().items() if path.read_text() != text]
    assert not stale, "Run make docs."


def test_every_command_that_is_shown_has_real_options_and_settings():
    load_built_in()
    lines = [line for _, text in BLOCKS for line in re.findall(r"^(?:\w+=\S+ )?headstart (.+)", text, re.MULTILINE)]
    assert len(lines) > 30
    for name, *arguments in (shlex.split(line, comments=True) for line in lines):
        given = typer.main.get_command(app).commands[name].make_context(name, arguments).params
        if ":" not in (given.get("method") or ""):  # a reader's own method has settings of its own
            validate(parse_assignments("--set", given.get("settings")))


@pytest.mark.parametrize("text", [text for language, text in BLOCKS if language == "python"])
def test_every_call_that_is_shown_has_real_keywords(text):
    load_built_in()
    for call in (node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Call)):
        if found := re.fullmatch(r"headstart\.(\w+)", ast.unparse(call.func)):
            keywords = {each.arg: None for each in call.keywords}
            bound = inspect.signature(getattr(headstart, found[1])).bind(*call.args, **keywords)
            assert set(bound.arguments.get("more_settings", ())) <= set(all_fields())


def test_every_study_that_is_shown_has_real_keys():
    keys = {key for language, text in BLOCKS if language == "toml" for key in tomllib.loads(text)}
    assert {"target", "variants"} <= keys <= set(StudyFile.model_fields)
