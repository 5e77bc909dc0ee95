"""The text, JSON, trace and HTML outputs of a profile. None of them interprets a name as markup."""

import json
import os
import shutil
import subprocess
from collections import Counter
from dataclasses import asdict
from importlib.util import find_spec
from urllib.parse import unquote

import pytest
from profiler_helpers import EDGE_CASE_NAMES, disable_automatic_gc, get_call_counts, profile_named_states

from fsmcore import Entity, Profiler, State, World

requires_report_extra = pytest.mark.skipif(
    not (find_spec("plotly") and find_spec("jinja2")), reason="needs the report extra"
)


def test_table_has_every_section_with_aligned_columns():
    text = str(profile_named_states(["Patrol", "巡逻"]))
    sections = {lines[0]: lines[1:] for lines in map(str.splitlines, text.split("\n\n"))}
    assert text.startswith("4 frames, 8 hook calls and 10 transitions in ")
    assert list(sections)[1:-1] == [
        "Hooks",
        "Worst frames",
        "Worst frames with the gap before",
        "Transitions",
        "States",
        "Flipping back and forth",
        "Mail",
    ]
    assert sections["Transitions"] == [
        "  from     to      count  flips",
        "  Patrol   巡逻        4      3",
        "  巡逻     Patrol      4      3",
        "  (start)  Patrol      1      0",
        "  (start)  巡逻        1      0",
    ]
    assert all("profiler_helpers.py:" in line for line in sections["Hooks"][1:])


def test_table_escapes_control_characters_and_truncates_rows():
    text = str(profile_named_states(["\x1b[2J\n\ud800"]))
    assert "\\x1b[2J\\n\\ud800" in text
    assert text.replace("\n", "").isprintable()
    assert "  and 5 more" in str(profile_named_states([f"s{number}" for number in range(25)]))


def test_empty_profile_exports_text_json_and_trace(tmp_path):
    profiler = Profiler()
    profiler.save_json(tmp_path / "p.json")
    profiler.save_trace(tmp_path / "trace.json")
    assert str(profiler).startswith("0 frames, 0 hook calls and 0 transitions")
    assert json.loads((tmp_path / "p.json").read_bytes())["frames"]["p99"] == 0
    events = json.loads((tmp_path / "trace.json").read_bytes())["traceEvents"]
    assert [event["ph"] for event in events] == ["M"]


def test_json_matches_report(tmp_path):
    profiler = profile_named_states([*EDGE_CASE_NAMES, "\ud800"])
    profiler.save_json(tmp_path / "p.json")
    saved = json.loads((tmp_path / "p.json").read_bytes())
    assert saved == {"format": 1, **asdict(profiler.report()), "overhead": saved["overhead"]}
    assert {row["state"] for row in saved["hooks"]} == {*EDGE_CASE_NAMES, "\ud800"}


def export_trace(profiler, directory):
    profiler.save_trace(directory / "trace.json")
    return json.loads((directory / "trace.json").read_bytes())


def test_trace_has_slice_for_each_call_within_its_frame(tmp_path):
    profiler = profile_named_states(EDGE_CASE_NAMES)
    events = export_trace(profiler, tmp_path)["traceEvents"]
    slices = [event for event in events if event["ph"] == "X"]
    assert Counter(event["name"] for event in slices) == {"frame": 16, **get_call_counts(profiler)}
    for frame, *hooks in zip(slices[::3], slices[1::3], slices[2::3], strict=True):
        assert [hook["args"] for hook in hooks] == [{"entity": 0}, {"entity": 1}]
        for hook in hooks:
            assert frame["ts"] <= hook["ts"] <= hook["ts"] + hook["dur"] <= frame["ts"] + frame["dur"] + 1e-6
    counters = {event["name"]: event["args"] for event in events if event["ph"] == "C"}
    assert counters == {
        "pending": {"count": 6},
        "entities": {"count": 2},
        "population": {EDGE_CASE_NAMES[-1]: 0, EDGE_CASE_NAMES[0]: 1, EDGE_CASE_NAMES[1]: 1},
    }


def test_trace_encodes_names_as_utf_8_for_perfetto(tmp_path):
    events = export_trace(profile_named_states(["巡逻", "\ud800"]), tmp_path)["traceEvents"]
    assert {"巡逻.update", "\ud800.update"} <= {event["name"] for event in events}
    assert "巡逻" in (tmp_path / "trace.json").read_text(encoding="utf-8")


def test_full_trace_buffer_keeps_latest_events(tmp_path):
    class Walk(State):
        def update(self, owner, dt):
            pass

    world = World()
    world.add(Entity(Walk))
    with disable_automatic_gc(), Profiler(world, events=12) as profiler:
        for _ in range(100):
            world.update(0.1)
    trace = export_trace(profiler, tmp_path)
    assert [event["args"]["number"] for event in trace["traceEvents"] if event["name"] == "frame"] == [
        98,
        99,
        100,
    ]
    assert trace["otherData"] == {"dropped_events": 388}
    assert get_call_counts(profiler) == {"Walk.update": 100}


@requires_report_extra
def test_empty_profile_exports_html(tmp_path):
    Profiler().save_html(tmp_path / "p.html", title="<i>")
    page = (tmp_path / "p.html").read_text(encoding="utf-8")
    assert "<h1>&lt;i&gt;</h1>" in page
    assert "<p>0 frames, 0 hook calls" in page


# This script is appended to the page. It sorts the first table, then replaces the page with its results.
PAGE_CHECK_SCRIPT = """<script>
setTimeout(() => {
  const getTexts = selector => [...document.querySelectorAll(selector)].map(element => element.textContent);
  const table = document.querySelector("table");
  const sortByColumn = column => {
    table.tHead.rows[0].cells[column].querySelector("button").click();
    const cells = [...table.tBodies[0].rows].map(row => row.cells[column]);
    return cells.map(cell => cell.dataset.number ?? cell.textContent);
  };
  const observed = {
    chartCount: document.querySelectorAll(".chart .svg-container").length,
    legends: getTexts(".legendtext"),
    ticks: getTexts(".ytick text"),
    markupCount: document.querySelectorAll("main img, main b, main text a, main tspan[style*=bold]").length,
    scriptRan: "x" in window,
    fetchCount: performance.getEntriesByType("resource").length,
    names: sortByColumn(0),
    descending: sortByColumn(3).map(Number),
    ascending: sortByColumn(3).map(Number),
  };
  document.documentElement.textContent = "RESULT" + encodeURIComponent(JSON.stringify(observed)) + "RESULT";
}, 500);
</script>"""


@pytest.mark.slow
@requires_report_extra
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_html_renders_and_sorts_offline_with_names_escaped(tmp_path):
    page = tmp_path / "p.html"
    profile_named_states(EDGE_CASE_NAMES).save_html(page)
    with page.open("a", encoding="utf-8") as file:
        file.write(PAGE_CHECK_SCRIPT)
    browser = subprocess.run(
        [
            "chromium",
            "--headless",
            "--disable-background-networking",
            *(["--no-sandbox"] if os.geteuid() == 0 else []),
            f"--user-data-dir={tmp_path / 'browser'}",
            "--enable-logging=stderr",
            "--virtual-time-budget=5000",
            "--dump-dom",
            page.as_uri(),
        ],
        capture_output=True,
        text=True,
        timeout=120,
        check=True,
    )
    assert [line for line in browser.stderr.splitlines() if ":CONSOLE" in line] == []
    observed = json.loads(unquote(browser.stdout.split("RESULT")[1]))
    assert (
        observed["chartCount"],
        observed["markupCount"],
        observed["scriptRan"],
        observed["fetchCount"],
    ) == (4, 0, False, 0)
    assert set(EDGE_CASE_NAMES) == set(observed["names"]) <= set(observed["legends"]) & set(observed["ticks"])
    assert observed["ascending"] == sorted(observed["descending"]) == observed["descending"][::-1]
