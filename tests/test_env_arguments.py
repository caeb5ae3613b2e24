"""An env gets the arguments that it was given."""

import datetime
import enum
import json
import math
from collections import OrderedDict, defaultdict
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from probes import TINY_MLP, Counter

import headstart
from headstart import UsageError
from headstart.envs.task import Task, open_task
from headstart.settings.schema import validate
from headstart.settings.values import parse_assignments


class Keeping(Counter):
    seen = []

    def __init__(self, **arguments):
        super().__init__()
        Keeping.seen.append(repr(arguments))
        for value in arguments.values():
            if isinstance(value, list | dict | set):
                value.clear()


gym.register("Keeping-v0", Keeping)

GIVEN = {
    "keys": {1: 5.0, "1": 6.0, (0, 1): None, None: True},
    "nested": [{"goal": (3, [0, (1,)])}, {2, 1}, frozenset({3})],
    "arrays": (np.float32(0.1), np.int8(3), np.True_, np.array([[1, np.inf]], np.float16), np.array(["a"])),
    "empty": np.zeros((0, 2), np.uint8),
    "paths": [Path("a/b"), "a/b"],
    "limits": [math.inf, -math.inf, math.nan, 1, 1.0, 10**30],
    "others": OrderedDict(z=b"\xff", a=range(1, 9, 2), day=datetime.date(2020, 1, 2), root=1j),
    "like_a_tag": {"$type": "tuple", "value": [1]},
}


def test_every_env_gets_what_was_given_also_from_stored_files(tmp_path):
    expected, Keeping.seen = repr(GIVEN), []
    headstart.train("Keeping-v0", tmp_path, env_args=GIVEN, steps=8, **TINY_MLP)
    headstart.train("Keeping-v0", tmp_path, steps=16)
    headstart.evaluate(tmp_path / "agent.safetensors", episodes=2)
    assert len(Keeping.seen) > 10
    assert set(Keeping.seen) == {expected} == {repr(GIVEN)}
    json.loads((tmp_path / "config.json").read_text(), parse_constant=pytest.fail)


def test_plain_json_is_stored_as_it_is():
    plain = {"b": [1, 2.5, None], "a": {"z": True, "y": "text"}}
    assert json.dumps(open_task("Keeping-v0", plain).model_dump(mode="json")["env_args"]) == json.dumps(plain)


def test_a_tuple_is_not_a_list_except_to_a_task_that_could_not_store_one():
    now, listed = (open_task("Keeping-v0", {"goal": goal}) for goal in ((3, 0), [3, 0]))
    assert "env_args" in now.difference_from(listed)
    old = Task.model_validate(listed.model_dump(exclude={"probe"}))
    assert (now.difference_from(old), now.identity) == (None, old.identity)


@pytest.mark.parametrize(
    "value", [len, [object()], enum.IntEnum("Level", "EASY").EASY, defaultdict(int), np.array([None])], ids=type
)
def test_what_cannot_be_stored_is_refused_not_changed(value):
    with pytest.raises(UsageError, match=r"env argument odd cannot be stored.*factory"):
        open_task("Keeping-v0", {"odd": value})


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ('{"lanes": 3, "normalise": false, "a": [null, "\\/"]}', {"lanes": 3, "normalise": False, "a": [None, "/"]}),
        ("{1: (true, 'false')}", {1: (True, "false")}),
        ("[-Infinity, 1e3]", [-math.inf, 1000.0]),
        ("-inf", -math.inf),
        ("3,0", (3, 0)),
        ("FALSE", False),
        ("night", "night"),
        ("{name}.csv", "{name}.csv"),
        ('"7"', "7"),
    ],
)
def test_values_on_the_command_line(text, value):
    assert repr(parse_assignments("--env-arg", [f"key={text}"])) == repr({"key": value})


def test_json_that_lost_its_quotes_to_the_shell_is_refused():
    with pytest.raises(UsageError, match="looks like JSON"):
        parse_assignments("--env-arg", ["config={lanes: 3}"])


def test_a_point_between_thousands_is_not_read_as_a_fraction():
    for given in ({"steps": "250.000"}, parse_assignments("--set", ["replay_size=250.000"])):
        with pytest.raises(UsageError, match="could be 250 or 250000"):
            validate(given)
    assert [validate({"steps": steps}).steps for steps in ("1.500k", "2.5e5", 2500.0)] == [1500, 250_000, 2500]
    assert validate(parse_assignments("--set", ["gamma=1.000"])).gamma == 1
