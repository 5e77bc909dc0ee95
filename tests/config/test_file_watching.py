"""`Graph.load(..., watch=True)`."""

import gc
import logging
import os
import threading
import time
import weakref

import pytest
from file_watching import make_config_json, update_until

from fsmcore import Graph, StateMachine, World


@pytest.fixture
def config_path(tmp_path):
    gc.collect()  # Free the graphs of earlier tests, so that their files are no longer watched.
    (tmp_path / "ai.json").write_text(make_config_json("A"))
    return tmp_path / "ai.json"


def test_world_and_standalone_machine_reload_edits_without_thread(config_path, monkeypatch):
    threads, world = threading.enumerate(), World()
    monkeypatch.chdir(config_path.parent)
    graph, unwatched = Graph.load("ai.json", watch=True), Graph.load("ai.json")
    monkeypatch.undo()
    world_fsm, standalone_fsm = world.add(StateMachine(graph=graph)), StateMachine(graph=graph)
    standalone_fsm.start()
    config_path.write_text(make_config_json("B"))
    update_until(world, lambda: world_fsm.path == "B")
    config_path.with_suffix(".tmp").write_text(make_config_json("C"))
    config_path.with_suffix(".tmp").replace(config_path)
    update_until(standalone_fsm, lambda: standalone_fsm.path == "C")
    assert (world_fsm.path, unwatched.states[0].name, threading.enumerate()) == ("B", "A", threads)


def test_edit_with_same_size_and_mtime_is_detected(config_path):
    world, original_stat = World(), config_path.stat()
    fsm = world.add(StateMachine(graph=Graph.load(config_path, watch=True)))
    config_path.write_text(make_config_json("B"))
    os.utime(config_path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    update_until(world, lambda: fsm.path == "B")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "expected_text"),
    [
        (make_config_json("B")[:20], "line 1"),
        ('{"states": {"B": {"entry": "x"}}}', "no function 'x'"),
        (None, "ai.json"),
    ],
)
def test_invalid_file_is_logged_once_and_machine_keeps_running(config_path, caplog, text, expected_text):
    world = World()
    fsm = world.add(StateMachine(graph=Graph.load(config_path, watch=True)))

    def get_error_records():
        return [
            record
            for record in caplog.records
            if record.levelno == logging.ERROR and str(config_path) in record.message
        ]

    config_path.unlink() if text is None else config_path.write_text(text)
    update_until(world, get_error_records)
    assert fsm.path == "A" and expected_text in get_error_records()[0].message
    deadline = time.monotonic() + 0.25
    update_until(world, lambda: time.monotonic() > deadline)
    config_path.write_text(make_config_json("B"))
    update_until(world, lambda: fsm.path == "B")
    assert len(get_error_records()) == 1


def test_watching_does_not_keep_graph_alive(config_path):
    graph = weakref.ref(Graph.load(config_path, watch=True))
    gc.collect()
    assert graph() is None
