"""The events as TensorBoard's own readers see them, open throughout or opened afterwards."""

from contextlib import closing

import pytest
from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator
from tensorboard.util.tensor_util import make_ndarray

from headstart.training.logs import EVENTS_FILE, Logs


def scalars_reader(folder):
    reader = event_accumulator.EventAccumulator(str(folder))
    return lambda: [(event.step, event.value) for event in reader.Reload().Scalars("score")]


def servers_reader(folder):
    reader = plugin_event_accumulator.EventAccumulator(str(folder))
    return lambda: [(event.step, make_ndarray(event.tensor_proto).item()) for event in reader.Reload().Tensors("score")]


def work(folder, marks, value, saved=(), lost=()):
    """Log some steps, take a checkpoint, log some more, and die."""
    with closing(Logs(folder, marks)) as logs:
        for step in saved:
            logs.scalars(step, {"score": value})
        marks = logs.commit()
        for step in lost:
            logs.scalars(step, {"score": -1})
        logs.flush()
    return marks


@pytest.fixture(params=[scalars_reader, servers_reader])
def reader(request):
    return request.param


def test_an_open_tensorboard_follows_on_after_each_crash(tmp_path, reader):
    is_open, marks, expected = reader(tmp_path), None, []
    for start in range(12):
        marks = work(tmp_path, marks, start, saved=[start], lost=range(start + 1, 50 - start))
        expected.append((start, start))
        assert is_open()[: start + 2] == [*expected, (start + 1, -1)]
    work(tmp_path, marks, 0)
    assert is_open() == reader(tmp_path)() == expected


def test_a_crash_before_the_first_checkpoint(tmp_path, reader):
    is_open = reader(tmp_path)
    work(tmp_path, None, 1, lost=range(9))
    assert len(is_open()) == 9
    work(tmp_path, None, 2, saved=[0, 1])
    assert is_open() == reader(tmp_path)() == [(0, 2), (1, 2)]


def test_two_crashes_from_one_checkpoint(tmp_path, reader):
    is_open, marks = reader(tmp_path), work(tmp_path, None, 1, saved=[0], lost=range(1, 9))
    is_open()
    work(tmp_path, marks, 2, saved=[1, 2])
    is_open()
    work(tmp_path, marks, 3, saved=[1])
    assert is_open() == reader(tmp_path)() == [(0, 1), (1, 3)]


def test_a_clean_stop_keeps_to_one_file(tmp_path, reader):
    is_open, marks = reader(tmp_path), work(tmp_path, None, 1, saved=[0])
    is_open()
    work(tmp_path, marks, 2, saved=[1])
    assert is_open() == [(0, 1), (1, 2)]
    assert [path.name for path in tmp_path.glob("events*")] == [EVENTS_FILE]


def test_marks_that_name_no_step_lose_no_event(tmp_path, reader):
    marks = work(tmp_path, None, 1, saved=[0, 1], lost=range(2, 9))
    is_open = reader(tmp_path)
    is_open()
    work(tmp_path, {name: mark for name, mark in marks.items() if (tmp_path / name).exists()}, 2, saved=[2])
    assert is_open()[-1] == (2, 2)
    assert reader(tmp_path)() == [(0, 1), (1, 1), (2, 2)]


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_bytes(b"?" * 500)])
def test_a_run_goes_on_without_its_events(tmp_path, reader, damage):
    marks = work(tmp_path, None, 1, saved=[0])
    damage(tmp_path / EVENTS_FILE)
    work(tmp_path, marks, 2, saved=[1])
    assert reader(tmp_path)() == [(1, 2)]
