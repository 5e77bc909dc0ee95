"""The inspector's server, tested through its WebSocket protocol. Frames run on the test's thread."""

import gc
import socket
import subprocess
import sys
import threading
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from inspector_client import Guard, InspectorClient, build_guard_graph, connect_client, create_guard_world

from fsmcore import Entity, Graph, Inspector, Profiler, State, Swarm, World

pytestmark = pytest.mark.own_thread


def get_log_messages(caplog):
    """Return the captured messages, except asyncio's slow-callback timings, which depend on system load."""
    return [
        record.getMessage()
        for record in caplog.records
        if (record.name, record.msg) != ("asyncio", "Executing %s took %.3f seconds")
    ]


def test_view_has_populations_pagination_filters_and_fired_edges():
    world, guards = create_guard_world(50)
    world.add(Entity(type("Idle", (State,), {})))
    with connect_client(world) as client:
        world.send_many(guards[5:30], "noise")
        view = client.wait_for_view(state="Fight", page=7)
        assert view["graphs"] == [[0, None, 1], [1, "guard", 50]]
        assert dict(view["states"]) == {
            "Patrol": 25,
            "Fight": 25,
            "Fight/Chase": 25,
            "Fight/Swing": 0,
            "Dead": 0,
        }
        assert [row[0] for row in view["list"]["rows"]] == ["25", "26", "27", "28", "29"]
        assert view["fired"] == [["Patrol", False, "Fight"]]
        arrows_by_route = {tuple(route): arrows for route, arrows in client.wait_for_diagram()["routes"]}
        assert len(arrows_by_route["Patrol", False, "Fight"]) == 2
        assert client.wait_for_view(id="7")["list"]["rows"] == [["7", "Guard", "Fight/Chase", 0]]
        assert (
            client.wait_for_view(id="9" * 19)["list"]["rows"]
            == client.wait_for_view(id="seven")["list"]["rows"]
            == []
        )
        assert client.wait_for_view(graph=0, id=None, state="Idle")["list"]["rows"] == [
            ["50", "Entity", "Idle", 0]
        ]
        assert "no graph" in client.diagram["note"]


def test_selected_entity_details_are_complete_without_calling_guards():
    world, [guard] = create_guard_world(1)
    repr_threads = []

    class FailingRepr:
        def __repr__(self):
            repr_threads.append(threading.current_thread())
            raise RuntimeError

    guard.loot, guard.name = FailingRepr(), "<b>Bob</b>"
    guard.fsm.buffer("calm", 4)
    with connect_client(world) as client:
        client.wait_for_view(entity="0")
        world.send(guard, "noise")
        world.send(guard, "calm", 3)
        world.update(1)
        details = client.wait_for_view(page=1)["entity"]
        assert details["active"] == [["Fight", 1], ["Fight/Chase", 1]]
        assert [row[4] for row in details["edges"]] == [
            "due in 4 s",
            "too early, 8 s left",
            "condition is_dead is false",
        ]
        assert details["timers"] == [["after 5 s", "Fight/Chase", 4, False]]
        assert (details["kept"], details["unhandled"]) == ([["calm", "3", "3.00 s more"]], [[0, "calm", 1]])
        assert details["steps"] == [[0, "Patrol", "Chase", "on noise"]]
        assert dict(details["fields"])["hp"] == "10"  # `hp` is only a class attribute here.
        assert dict(details["fields"])["name"] == "'<b>Bob</b>'" and set(repr_threads) == {
            threading.current_thread()
        }

        guard.fsm.push_state("Patrol")
        client.poll("pause")
        guard.hp = 0
        details = client.wait_for_view(page=2)["entity"]
        assert details["stack"] == [[0, "Fight"], [0, "Fight/Chase"]]
        assert details["edges"][-1][4] == "condition is_dead is false"  # This is the last recorded result.
        world.remove(guard)
        assert client.wait_for_view(page=3)["entity"]["status"] == "removed"


def test_pause_step_resume_and_disconnect():
    world, _ = create_guard_world(1)
    with connect_client(world) as client:
        client.poll("pause")
        before = world.checksum()
        world.update(1)
        assert world.checksum() == before
        client.poll("step")
        client.poll("step")
        for _ in range(5):
            world.update(1)
        assert world.time == 2
        client.poll("resume")
        world.update(1)
        client.poll("pause")
        world.update(1)
        assert world.time == 3
        next_client = InspectorClient(client.inspector, world)
        client.close()
        next_client.poll("step")
        world.update(1)
        world.update(1)
        assert world.time == 4
        next_client.close()
        while world.time == 4:
            world.update(1)


def test_clients_have_separate_views_and_share_pause_state():
    world, guards = create_guard_world(2)
    with connect_client(world) as first:
        second = InspectorClient(first.inspector, world)
        first.wait_for_view(entity="0")
        second.wait_for_view(entity="1", pause_at="Fight")
        world.send(guards[1], "noise")
        views = first.wait_for_view(page=1), second.wait_for_view(page=1)
        assert [view["entity"]["active"][0][0] for view in views] == ["Patrol", "Fight"]
        assert [len(view["entity"]["steps"]) for view in views] == [0, 1]
        assert first.worlds[0]["paused"] and second.worlds[0]["paused"]
        first.poll("step")
        for _ in range(3):
            world.update(1)
        assert world.time == 1

        others = [InspectorClient(first.inspector, world) for _ in range(15)]
        assert first.run_async(first.socket.read_message) is None and first.socket.close_code == 4000
        for client in (second, *others):
            assert client.poll()["worlds"][0]["paused"]
            client.close()


def test_standalone_machines_are_shown_paused_and_stepped():
    graph = build_guard_graph()
    updated, other, receiver = (Guard(graph=graph).fsm for _ in range(3))
    for machine in (updated, other, receiver):
        machine.start()
    with connect_client(updated) as client:
        other.update(0)
        receiver.send("noise")
        view = client.wait_for_view(entity="0", pause_at="Fight/Swing")
        assert [world["name"] for world in client.worlds] == ["Lone machines"]
        assert [row[:3] for row in view["list"]["rows"]] == [
            ["0", "Guard", "Patrol"],
            ["1", "Guard", "Patrol"],
            ["2", "Guard", "Fight/Chase"],
        ]
        updated.send("noise")
        updated.send("calm")
        for _ in range(9):
            other.update(1)
            updated.update(1)
        assert (updated.path, updated.time_in("Fight"), other.time_in()) == ("Fight/Swing", 5, 5)
        details = client.wait_for_view(page=1)["entity"]
        assert details["steps"] == [[5, "Chase", "Swing", "after 5 s"], [0, "Patrol", "Chase", "on noise"]]
        assert details["unhandled"] == [[0, "calm", 1]]
        client.poll("step")
        for machine in (updated, other) * 3:
            machine.update(1)
        assert (updated.time_in("Fight"), other.time_in()) == (6, 6)

        World().add(other)
        del receiver
        gc.collect()
        assert client.wait_for_view(page=2)["graphs"] == [[1, "guard", 1]]
    updated.update(1)
    assert updated.time_in("Fight") == 7


def test_worlds_precede_standalone_machines_and_subject_excludes_others():
    world, [member] = create_guard_world(1)
    standalone, excluded = (Guard(graph=member.fsm.graph).fsm for _ in range(2))
    with connect_client(standalone) as client:
        world.update(0)
        assert [entry["name"] for entry in client.poll()["worlds"]] == ["World", "Lone machines"]
    with connect_client(standalone, standalone) as client:
        world.update(0)
        excluded.start()
        assert client.wait_for_view(page=1)["list"]["total"] == len(client.worlds) == 1
    with pytest.raises(ValueError, match="in a world"):
        Inspector(member.fsm)


def test_pause_at_triggers_after_frame_that_enters_state():
    world, guards = create_guard_world(2)
    with connect_client(world) as client, Profiler(world) as profiler:
        client.wait_for_view(entity="1", pause_at="Fight/Swing")
        world.send(guards[0], "noise")
        world.send(guards[1], "noise", delay=2)
        for _ in range(20):
            world.update(1)
        assert world.time == 7
        client.poll("resume")
        world.update(1)
        assert world.time == 8
    assert [step.target for step in profiler.history(guards[1])] == ["Chase", "Swing"]


def test_swarm_is_paginated_and_member_can_be_selected():
    pytest.importorskip("numpy")
    graph = Graph("ant", ["Rest", "Out"])
    graph.nest("Out", ["Seek", "Carry"])
    graph.on("Rest", "go", "Out")
    graph.after("Seek", 3, "Carry")
    world = World()
    world.add(Guard(graph=graph))
    ids = Swarm(world, Guard, graph, capacity=200_000, compiled=False).spawn(200_000, hp=7)
    with connect_client(world) as client:
        world.send_many([0, *ids[9999::10000]], "go")
        view = client.wait_for_view(state="Out", entity="10000", pause_at="Out/Carry")
        assert dict(view["states"]) == {"Rest": 199_980, "Out": 21, "Out/Seek": 21, "Out/Carry": 0}
        assert [int(row[0]) for row in view["list"]["rows"]] == list(range(0, 200_000, 10_000))
        assert [row[0] for row in client.wait_for_view(page=1)["list"]["rows"]] == ["200000"]
        assert (view["entity"]["fields"], view["entity"]["edges"][0][4]) == ([["hp", "7"]], "due in 3 s")
        for _ in range(5):
            world.update(1)
        view = client.wait_for_view(page=0)
        assert world.time == 3 and view["entity"]["steps"][0] == [3, "Out/Seek", "Out/Carry", "after 3 s"]
        world.remove(10000)
        assert client.wait_for_view(page=2)["entity"]["status"] == "removed"


@pytest.mark.slow
@pytest.mark.parametrize("swarm_options", [{"compiled": False}, {}, {"threads": 2}], ids=str)
def test_swarm_member_matches_entity_and_pauses_at_transient_state(swarm_options):
    pytest.importorskip("numba")
    graph = Graph("ant", ["Rest", "Seek", "Turn", "Carry"], strict=False)
    graph.on("Rest", "go", "Carry", guard=lambda ant, msg: ant.hp > 50)
    graph.on("Rest", "go", "Seek")
    graph.when("Seek", lambda ant: ant.hp < 0, "Rest")
    graph.after("Seek", 1.5, "Turn")
    graph.after("Turn", 0.25, "Carry")
    graph.when("Carry", lambda ant: ant.hp == 7, "Seek")

    def inspect_entity(world, id):
        with connect_client(world) as client:
            client.wait_for_view(entity=str(id), pause_at="Turn")
            world.send(id, "nonsense")
            world.send(id, "go")
            for _ in range(5):
                world.update(1)
            details = client.wait_for_view(page=1)["entity"]
        return world.time, [details[key] for key in ("steps", "unhandled", "timers", "edges", "active")]

    swarm_world, entity_world = World(), World()
    Swarm(swarm_world, Guard, graph, capacity=10_000, **swarm_options).spawn(10_000, hp=7)
    swarm_world.change_states(range(9000), "Seek")
    entity_world.add(Guard(graph=graph)).hp = 7
    time, (steps, unhandled, timers, _, _) = details = inspect_entity(swarm_world, 9500)
    assert details == inspect_entity(entity_world, 0)
    assert (time, unhandled, timers) == (2, [[0, "nonsense", 1]], [["after 1.5 s", "Seek", 1.5, False]])
    assert [step[0] for step in steps] == [2, 1.75, 1.5, 0] and steps[-1][3] == "on go"


def test_view_tracks_restore_and_graph_replacement_of_subject_only():
    (world, [guard]), (other, _) = create_guard_world(1), create_guard_world(1)
    saved = world.snapshot()
    with connect_client(world, world) as client:
        client.wait_for_view(entity="0")
        other.update(1)
        world.send(guard, "noise")
        world.restore(saved)
        assert client.wait_for_view(page=1)["entity"]["active"] == [["Patrol", 0]] and len(client.worlds) == 1
        guard.fsm.graph.replace(Graph("guard", ["Nap"]))
        world.update(0)
        assert (
            client.wait_for_view(page=2)["states"] == [["Nap", 1]]
            and "Nap" in client.wait_for_diagram()["svg"]
        )


def get_status(url, path, **headers):
    connection = HTTPConnection(url.netloc, timeout=30)
    connection.request("GET", path, headers=headers)
    status = connection.getresponse().status
    connection.close()
    return status


def test_server_requires_valid_token_host_and_origin(caplog):
    upgrade = {
        "Upgrade": "websocket",
        "Connection": "Upgrade",
        "Sec-WebSocket-Version": "13",
        "Sec-WebSocket-Key": "a" * 22 + "==",
    }
    with Inspector() as inspector, Inspector() as second:
        url = urlsplit(inspector.url)
        assert url.hostname == "127.0.0.1" and url.path != urlsplit(second.url).path and len(url.path) > 20
        for name, headers, expected_status in (("", {}, 200), ("page.js", {}, 200), ("socket", upgrade, 101)):
            assert (
                get_status(url, url.path + name, **headers, Origin=f"http://{url.netloc}") == expected_status
            )
            assert get_status(url, "/guess/" + name, **headers) == 403
            assert get_status(url, url.path + name, **headers, Host=f"game.invalid:{url.port}") == 403
            assert get_status(url, url.path + name, **headers, Origin="http://game.invalid") == 403
        assert get_status(url, url.path + "server.py") == get_status(url, "/") == 404
    inspector.close()
    assert get_log_messages(caplog) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "request_text",
    ["", "[]", '{"view": {"page": -1}}', '{"view": {"entity": 3}}', '{"view": {}, "order": "quit"}'],
)
def test_invalid_request_closes_connection_and_resumes_world(request_text):
    world, _ = create_guard_world(1)
    with connect_client(world) as client:
        client.poll("pause")
        assert client.send_text(request_text) is None
        world.update(1)
        assert world.time == 1


def test_closing_with_request_in_flight_logs_nothing(caplog):
    world, _ = create_guard_world(1)
    for _ in range(20):
        with connect_client(world, world) as client:
            client.run_async(lambda client=client: client.socket.write_message('{"view": {}}'))
            client.inspector.close()
    assert get_log_messages(caplog) == []


def test_invalid_arguments_raise():
    with pytest.raises(TypeError, match="world must be a World"):
        Inspector(Entity())
    with pytest.raises(ValueError, match="port"):
        Inspector(port=70_000)


def test_inspect_command_runs_program_unchanged(tmp_path):
    def run_inspect(*arguments):
        return subprocess.run(
            [sys.executable, "-m", "fsmcore", "inspect", *arguments], capture_output=True, text=True
        )

    script_path = tmp_path / "game.py"
    script_path.write_text("import sys; print(sys.argv[1:]); sys.exit(7)")
    result = run_inspect(str(script_path), "--port", "x")
    assert (result.returncode, result.stdout) == (7, "['--port', 'x']\n")
    assert (
        result.stderr.startswith("fsmcore inspect: open http://127.0.0.1:") and result.stderr.count("\n") == 1
    )
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        result = run_inspect("--port", str(occupied_socket.getsockname()[1]), str(script_path))
    assert (result.returncode, result.stdout) == (2, "") and "Cannot listen on port" in result.stderr
