"""Garbage collections are reported in their own row, and their time is excluded from every hook."""

import gc
import json
import time

import pytest
from profiler_helpers import Stopwatch, disable_automatic_gc, get_call_counts

from fsmcore import Entity, Profiler, State, StateMachine, World


@pytest.fixture(autouse=True)
def automatic_gc_disabled():
    with disable_automatic_gc():
        gc.collect(0)
        yield


class GarbageCycle:
    """A reference cycle that calls `finalizer` when it is collected."""

    def __init__(self, finalizer):
        self.cycle, self.finalizer = self, finalizer

    def __del__(self):
        self.finalizer()


def collect_garbage_cycle(finalizer=lambda: time.sleep(0.02)):
    GarbageCycle(finalizer)
    gc.collect(0)


class Tidy(State):
    def enter(self, owner):
        collect_garbage_cycle()


class Seek(State):
    def update(self, owner, dt):
        owner.change_state(Tidy)


def profile_one_frame():
    world = World()
    world.add(Entity(Seek))
    with Profiler(world) as profiler, Stopwatch() as stopwatch:
        world.update(0.1)
    return profiler, stopwatch


def test_collection_time_counts_in_frame_but_not_in_interrupted_hooks():
    profiler, stopwatch = profile_one_frame()
    report = profiler.report()
    collection_stats, [frame] = report.collections, report.frames.worst
    seek, tidy = sorted(profiler.stats(), key=lambda row: row.state)
    assert get_call_counts(profiler) == {"Seek.update": 1, "Tidy.enter": 1}
    assert collection_stats.count == 1
    assert 0.019 <= collection_stats.total == collection_stats.own == collection_stats.max == frame.collecting
    assert (
        tidy.own
        == tidy.total
        == tidy.max
        <= seek.total
        == seek.max
        <= stopwatch.max_seconds - collection_stats.total
    )
    assert seek.own + tidy.own == pytest.approx(seek.total)
    assert {hook_row.state for hook_row in frame.hooks} == {"Seek", "Tidy"}
    assert seek.total + frame.collecting + frame.outside_hooks == pytest.approx(frame.time)


def test_collection_appears_in_tables_and_trace(tmp_path):
    profiler, _ = profile_one_frame()
    sections = {lines[0]: lines[2:] for lines in map(str.splitlines, str(profiler).split("\n\n"))}
    assert ["(garbage)", "collection", "1"] in [line.split()[:3] for line in sections["Hooks"]]
    assert "garbage collection" in sections["Worst frames"][0]

    profiler.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_bytes())["traceEvents"]
    slices = [event for event in events if event["ph"] == "X"]
    assert [event["name"] for event in slices] == ["frame", "Seek.update", "Tidy.enter", "garbage collection"]
    *_, hook, collection = slices
    assert (
        hook["ts"]
        <= collection["ts"]
        < collection["ts"] + collection["dur"]
        <= hook["ts"] + hook["dur"] + 1e-6
    )
    assert collection["args"] == {"generation": 0}


def test_hook_called_by_finalizer_keeps_its_own_time():
    class Rest(State):
        def enter(self, owner):
            time.sleep(0.01)

    class Sweep(State):
        def update(self, owner, dt):
            collect_garbage_cycle(other.start)

    other, fsm = StateMachine(initial=Rest), StateMachine(initial=Sweep)
    fsm.start()
    with Profiler() as profiler:
        fsm.update(0.1)
    rest, sweep = sorted(profiler.stats(), key=lambda row: row.state)
    collection_stats = profiler.report().collections
    assert rest.own > 0.009
    assert collection_stats.own + rest.own == pytest.approx(collection_stats.total)
    assert sweep.own + rest.own == pytest.approx(sweep.total)


def test_collections_outside_subject_frames_are_not_counted():
    world, other = World(), World()
    with Profiler(world) as profiler:
        world.update(0.1)
        gc.collect(0)
        other.add(Entity(Tidy))
    assert profiler.report().collections.count == 0
    assert "garbage" not in str(profiler)


@pytest.mark.parametrize(("method_name", "count"), [("start", 0), ("stop", 1)])
def test_profiler_can_start_or_stop_during_collection(method_name, count):
    class Sweep(State):
        def enter(self, owner):
            collect_garbage_cycle(getattr(toggled_profiler, method_name))

    toggled_profiler = Profiler()
    if method_name == "stop":
        toggled_profiler.start()
    with Profiler() as running_profiler:
        StateMachine(initial=Sweep).start()
    toggled_profiler.stop()
    assert (running_profiler.report().collections.count, toggled_profiler.report().collections.count) == (
        1,
        count,
    )


def test_gc_callback_is_installed_only_while_profiling():
    before = gc.callbacks.copy()
    with Profiler():
        with Profiler():
            pass
        assert len(gc.callbacks) == len(before) + 1
    assert gc.callbacks == before
