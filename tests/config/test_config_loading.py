"""`Graph.from_dict` and `Graph.load`: config semantics and validation."""

import enum
import json
import pickle
import tomllib
from dataclasses import dataclass
from types import ModuleType

import pytest
from hook_log import HookLog

from fsmcore import Entity, Graph, GraphError, Profiler, State, StateMachine, World, sleep


class LoggingBindings(dict):
    """Bindings that resolve any name starting with "+", "-" or "!" to an action that logs the name."""

    def __init__(self, **names):
        super().__init__(yes=lambda *_: True, no=lambda *_: False, **names)
        self.log = HookLog()

    def get(self, name):
        return (lambda owner, msg: self.log.append(name)) if name[:1] in "+-!" else super().get(name)


def make_config(states, **keys):
    return {"id": "m", "initial": next(iter(states)), "states": states} | keys


def make_logged_state(name, **keys):
    return {"entry": f"+{name}", "exit": f"-{name}"} | keys


def start_machine(config, **names):
    names = LoggingBindings(**names)
    fsm = StateMachine(graph=Graph.from_dict(config, names))
    fsm.start()
    names.log.clear()
    return fsm, lambda: " ".join(names.log.drain())


@pytest.mark.parametrize(
    ("transition", "expected"),
    [
        ({"target": "P"}, "-b ! +a"),
        ({"target": "P", "reenter": True}, "-b -P ! +P +a"),
        ({"target": ".b"}, "-b ! +b"),
        ({"target": ["#m.P.a"]}, "-b ! +a"),
        ({"target": "#queue"}, "-b -P ! +Q"),
        ({}, "!"),
        ({"target": "Q", "guard": {"type": "no"}}, ""),
    ],
)
def test_edge_does_not_exit_source_unless_reenter_is_set(transition, expected):
    inner = {
        "a": make_logged_state("a", always={"target": "b", "guard": "first"}),
        "b": make_logged_state("b"),
    }
    parent = make_logged_state("P", initial="a", states=inner, on={"go": transition | {"actions": "!"}})
    guard_results = iter([True])
    fsm, drain_log = start_machine(
        make_config({"P": parent, "Q": make_logged_state("Q", id="queue")}),
        first=lambda *_: next(guard_results, False),
    )
    fsm.send("go")
    assert drain_log() == expected


def test_parallel_parent_receives_only_messages_that_no_region_handles():
    regions = {"L": {}, "R": {"on": {"one": {"actions": "!R"}}}}
    on = {"one": {"actions": "!P"}, "two": {"actions": "!P"}}
    fsm, drain_log = start_machine(make_config({"P": {"type": "parallel", "states": regions, "on": on}}))
    fsm.send("one")
    fsm.send("two")
    assert drain_log() == "!R !P"


def test_transitions_with_same_delay_share_timer():
    after = {
        "wait": [{"guard": "no", "actions": "!1"}, {"actions": "!2"}, {"actions": "!3"}],
        20: {"actions": "!4"},
    }
    delay_calls = []
    fsm, drain_log = start_machine(
        make_config({"A": {"after": after}}), wait=lambda owner: delay_calls.append(1) or 10
    )
    fsm.update(0.015)
    assert (drain_log(), delay_calls) == ("!2", [1])
    fsm.update(1)
    assert drain_log() == "!4"


def test_actions_run_between_enter_and_exit_hooks_and_receive_message():
    names = LoggingBindings()
    names |= {"idle": names.log.make_state("Idle"), "see": lambda owner, msg: names.log.append(msg.data)}
    states = {"idle": make_logged_state("idle", on={"go": "bare"}), "bare": {"entry": ["see", "!"]}}
    fsm = StateMachine(graph=Graph.from_dict(make_config(states), names))
    fsm.start()
    assert (fsm.path, fsm.is_in(names["idle"]), fsm.graph.strict) == ("idle", True, False)
    fsm.send("go", 7)
    assert names.log == ["Idle.enter", "+idle", "-idle", "Idle.exit", 7, "!"]


def test_exception_in_entry_action_does_not_abort_transition():
    fsm, drain_log = start_machine(
        make_config({"A": {"on": {"go": "B"}}, "B": make_logged_state("B", entry="bad")}),
        bad=lambda owner, msg: 1 / 0,
    )
    with pytest.raises(ZeroDivisionError):
        fsm.send("go")
    fsm.stop()
    assert drain_log() == "-B"


def test_root_with_actions_becomes_state_and_completes_as_in_xstate():
    states = {"A": make_logged_state("A", on={"go": "End"}), "End": make_logged_state("End", type="final")}
    fsm, drain_log = start_machine(make_config(states, **make_logged_state("m"), on={"reset": ".A"}))
    assert fsm.path == "m/A"
    fsm.send("go")
    fsm.send("reset")
    assert (drain_log(), fsm.path) == ("-A +End -End -m", "End")


def test_parallel_root_completes_when_all_regions_complete():
    def make_region(name):
        return {
            "initial": "a",
            "states": {"a": {"on": {name: "z"}}, "z": make_logged_state(name, type="final")},
        }

    fsm, drain_log = start_machine(
        {"id": "m", "type": "parallel", "states": {"L": make_region("L"), "R": make_region("R")}}
    )
    fsm.send("L")
    assert fsm.is_in("m/L/z") and fsm.is_in("m/R/a")
    fsm.send("R")
    assert (drain_log(), fsm.path) == ("+L +R -R -L", "done")


def test_on_done_fires_when_run_returns():
    class Work(State):
        async def run(self, owner):
            await sleep(1)

    fsm, _ = start_machine(make_config({"Work": {"onDone": "Rest"}, "Rest": {}}), Work=Work)
    fsm.update(1)
    assert fsm.path == "Rest"


@dataclass
class Walk(State):
    speed: float = 1


@dataclass
class Hit:
    damage: int


class Cue(enum.Enum):
    GO = 1


def is_harder(owner, msg, than):
    return msg.data.damage > than


def test_fsmcore_extension_keys_are_read_from_meta():
    roll = {"target": "roll", "meta": {"cooldown": 2, "not_before": 0.2}}
    hit = {"target": "Walk", "guard": {"type": "is_harder", "params": {"than": 5}}, "meta": {"force": True}}
    states = {
        "Walk": {"on": {"Cue.GO": roll}, "meta": {"args": {"speed": 3}}},
        "roll": {
            "on": {"Hit": hit},
            "meta": {
                "hold": 1,
                "state_class": "Walk",
                "when": {"guard": "yes", "meta": {"best": {"Walk": "yes"}}},
            },
        },
    }
    config = make_config(states, meta={"kinds": ["Hit", "Cue.GO"], "buffer": {"Cue.GO": "forever"}})
    fsm, _ = start_machine(config, Walk=Walk, Hit=Hit, Cue=Cue, is_harder=is_harder)
    fsm.send(Cue.GO)
    assert (fsm.path, fsm.current.speed) == ("Walk", 3)
    fsm.update(0.5)
    fsm.send(Hit(5))
    assert (fsm.path, fsm.current.speed) == ("roll", 1)
    fsm.send(Hit(6))
    fsm.send(Cue.GO)
    fsm.update(1.6)
    assert fsm.path == "Walk"  # The cooldown of the edge to `roll` has not expired.
    fsm.update(0.2)
    assert fsm.path == "roll"
    fsm.update(1)
    assert fsm.path == "Walk"


SHARED_CLASS_GRAPH = Graph.from_dict(
    make_config({"left": {"after": {"1000": [{"guard": "no"}, "right"]}}, "right": {"on": {"go": "left"}}}),
    LoggingBindings(left=Walk, right=Walk),
)


def test_one_class_under_two_keys_is_saved_stacked_and_profiled_as_two_states():
    world = World()
    walker = world.add(Entity(graph=SHARED_CLASS_GRAPH))
    world.update(0.5)
    walker.fsm.push_state("right")
    saved, copy = json.loads(json.dumps(world.snapshot())), pickle.loads(pickle.dumps(world))
    world.restore(saved)
    for loaded_world in (world, copy):
        with Profiler() as profiler:
            assert loaded_world[walker.id].fsm.path == "right"
            loaded_world[walker.id].fsm.pop_state()
            assert loaded_world[walker.id].fsm.path == "left"
            loaded_world.update(0.5)
        assert loaded_world[walker.id].fsm.path == "right"
    assert {"left", "right"} <= {row.state for row in profiler.report().states}


def test_included_config_graph_keeps_xstate_semantics():
    names = LoggingBindings()
    inner = Graph.from_dict(
        make_config({"A": make_logged_state("A", on={"stay": "A"})}, on={"again": ".A"}), names
    )
    outer = Graph("outer", ["In"])
    outer.include("In", inner)
    fsm = StateMachine(graph=outer)
    fsm.start()
    fsm.send("stay")
    fsm.send("again")
    assert names.log == ["+A", "-A", "+A"]


def test_descriptive_keys_are_accepted_and_misspelled_meta_key_is_logged(caplog):
    metadata = {"description": "text", "meta": {"x": 3, "editor": {"color": "red"}}}
    state = metadata | {"tags": ["t"], "invoke": [], "on": {"go": metadata | {"target": "A"}}}
    Graph.from_dict(make_config({"A": state}, version="1", context={}, types={}, meta="mine"))
    assert caplog.messages == []
    Graph.from_dict(make_config({"A": {"on": {"go": {"meta": {"cooldwn": 1}}}}}))
    assert caplog.messages == [
        "In the config, at states.A.on.go.meta.cooldwn: 'cooldwn' is ignored. Did you mean 'cooldown'?"
    ]


async def async_action(owner, msg):
    pass


@pytest.mark.parametrize(
    ("state", "key_path", "expected_text"),
    [
        ({"invoke": {"src": "x"}}, "invoke", "'invoke' is not supported"),
        ({"output": 1}, "output", "'output' is not supported"),
        ({"enrty": "x"}, "enrty", "Did you mean 'entry'?"),
        ({"hold": 1}, "hold", "Put it under `meta`"),
        ({"meta": {"cooldown": 1}}, "meta.cooldown", "no meaning for a state"),
        ({"on": {"*": "Rest"}}, "on.*", "wildcard"),
        ({"on": {"key.*": "Rest"}}, "on.key.*", "wildcard"),
        ({"on": {"": "Rest"}}, "on.", "Use `always`"),
        ({"on": {"xstate.done.state.m": "Rest"}}, "on.xstate.done.state.m", "not supported"),
        ({"on": ["go"]}, "on", "expected a table"),
        ({"on": {"go": {"target": ["A", "Rest"]}}}, "on.go.target", "several targets"),
        ({"on": {"go": {"cond": "yes"}}}, "on.go.cond", "calls it `guard`"),
        ({"on": {"go": ["A", "Rset"]}}, "on.go[1].target", "Did you mean 'Rest'?"),
        ({"on": {"go": "Rest.Naps"}}, "on.go.target", "Did you mean 'Rest.Nap'?"),
        ({"on": {"go": "Nap"}}, "on.go.target", "Did you mean '#m.Rest.Nap'?"),
        ({"on": {"go": "#bde"}}, "on.go.target", "Did you mean '#bed'?"),
        ({"on": {"go": {"guard": "yess"}}}, "on.go.guard", "no function 'yess'. Did you mean 'yes'?"),
        ({"on": {"go": {"guard": {"type": "yes", "params": {"n": 1}}}}}, "on.go.guard", "**params"),
        ({"on": {"go": {"guard": "is_harder"}}}, "on.go.guard", "is_harder(owner, msg)"),
        ({"on": {"go": {"reenter": "no"}}}, "on.go.reenter", "true or false"),
        ({"on": {"go": {"meta": {"cooldown": "1"}}}}, "on.go.meta.cooldown", "expected seconds"),
        ({"on": {"go": {"meta": {"choice": {"A": -1}}}}}, "on.go", "weight of 'A'"),
        ({"entry": ["yes", "Walk"]}, "entry[1]", "no function 'Walk'"),
        ({"exit": "async_action"}, "exit", "plain function"),
        ({"after": {"-5": "Rest"}}, "after.-5", "delay"),
        ({"after": {"nan": "Rest"}}, "after.nan", "delay"),
        ({"after": {"2s": "Rest"}}, "after.2s", "no function '2s'"),
        ({"type": "paralel"}, "type", "Did you mean 'parallel'?"),
        ({"type": "final", "states": {"x": {}}}, "states", "cannot have"),
        ({"initial": "y", "states": {"x": {}}}, "initial", "no child 'y'"),
        (
            {"initial": {"target": "x", "actions": "yes"}, "states": {"x": {}}},
            "initial.actions",
            "not supported",
        ),
        ({"states": {"h": {"type": "history"}}}, "states", "only history states"),
        ({"states": {"x": {}, "h": {"history": "deep", "target": "#bed"}}}, "states.h.target", "inside 'A'"),
        ({"id": "m"}, "id", "taken"),
        ({"meta": {"when": "Rest"}}, "meta.when", "needs a `guard`"),
        ({"meta": {"state_class": "Wlak"}}, "", "Did you mean 'Walk'?"),
        ({"meta": {"state_class": "Walk", "args": {"sped": 1}}}, "meta.args", "'sped'"),
    ],
)
def test_invalid_state_config_raises_with_key_path(state, key_path, expected_text):
    config = make_config({"A": state, "Rest": {"initial": "Nap", "states": {"Nap": {"id": "bed"}}}})
    with pytest.raises(GraphError) as exc_info:
        Graph.from_dict(config, LoggingBindings(Walk=Walk, is_harder=is_harder, async_action=async_action))
    assert str(exc_info.value).startswith(f"In the config, at states.A{'.' * bool(key_path)}{key_path}: ")
    assert expected_text in str(exc_info.value)


@pytest.mark.parametrize(
    ("config", "expected_text"),
    [
        ([], "expected a table"),
        ({}, "no `states`"),
        (make_config({"A": {}}, context={"hp": 3}), "at context: 'context' is not supported"),
        (make_config({"A": {}}, on={"go": "A"}), "Did you mean '.A'?"),
        (make_config({"A": {}}, on={"go": {"meta": {"not_before": 1}}}), "at on.go: not_before"),
        (make_config({"A": {}}, meta={"kinds": ["Hit"]}), "no event class"),
    ],
)
def test_invalid_root_config_raises(config, expected_text):
    with pytest.raises(GraphError) as exc_info:
        Graph.from_dict(config)
    assert expected_text in str(exc_info.value)


@pytest.mark.parametrize("name", ["print", "json.loads", "__getattr__", "is_harder.__call__", "missing"])
def test_config_resolves_only_names_defined_in_module(name):
    module = ModuleType("game")
    vars(module).update(json=json, is_harder=is_harder, __getattr__=lambda name: is_harder, Walk=Walk)
    assert Graph.from_dict(make_config({"Walk": {}}), module).states[0].state is Walk
    with pytest.raises(GraphError, match="has no function"):
        Graph.from_dict(make_config({"A": {"entry": name}}), module)


def make_nested_config(depth):
    config = {}
    for _ in range(depth):
        config = {"initial": "s", "states": {"s": config}}
    return config


def test_depth_size_and_file_extension_are_validated(tmp_path):
    assert len(Graph.from_dict(make_nested_config(64)).states) == 64
    cyclic_config = {}
    cyclic_config["states"] = {"s": cyclic_config}
    for config in (make_nested_config(65), make_nested_config(5000), cyclic_config):
        with pytest.raises(GraphError, match="64 levels"):
            Graph.from_dict(config)
    for name, text, expected_text in [
        ("deep.json", "[" * 500_000, "64 levels"),
        ("deep.toml", "a = " + "[" * 500_000, "64 levels"),
        ("large.json", " " * (10 * 2**20 + 1), "10 MB"),
        ("graph.yaml", "", r"\.json or \.toml"),
    ]:
        (tmp_path / name).write_text(text)
        with pytest.raises(GraphError, match=expected_text):
            Graph.load(tmp_path / name)


@pytest.mark.parametrize("template", ["{} = 1", "[{}]", "[[{}]]", "meta = {{ {} = 1 }}", "{}"])
@pytest.mark.parametrize("part", ["a", ' "a.#" ', "'\"'", r'"\""'])
@pytest.mark.parametrize("part_count", [193, 200_000])
def test_toml_key_with_too_many_parts_raises_before_parsing(tmp_path, template, part, part_count):
    path = tmp_path / "guard.toml"
    path.write_text('description = """\n\'"""""\n' + template.format(".".join([part] * part_count)))
    with pytest.raises(GraphError, match="line 3: a key has more than 192 dotted parts"):
        Graph.load(path)


@pytest.mark.parametrize(
    "template", ['id = "{}"', "id = '{}'", 'id = """\n"{}"\n{}"""', "id = '''\n{}\n'''", "# {}"]
)
def test_dots_in_toml_strings_and_comments_are_not_key_parts(tmp_path, template):
    path = tmp_path / "guard.toml"
    longest_key = ".".join(["meta"] * 192)
    path.write_text(template.replace("{}", "a." * 500) + f"\n{longest_key} = 1\n[states.Idle]")
    assert [state.path for state in Graph.load(path).states] == ["Idle"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        (
            "twice.json",
            '{"id": ' + '{"a": ' * 600 + "1" + "}" * 600 + ', "id": 2}',
            "line 1, at id: .* twice",
        ),
        ("unterminated.toml", 'id = "' + '\\"' * 100_000, "line 1"),
        ("integer.toml", "id = 0x" + "f" * 5000 + "\n[states.Idle]", "line 1, at id: .* oversized integer"),
    ],
    ids=["deep_duplicate", "unterminated_string", "long_integer"],
)
def test_oversized_value_raises_graph_error_with_line(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(GraphError, match=message):
        Graph.load(tmp_path / name)


TOML = '''\
initial = "Spähen"  # [not.a.table]
description = """
on.go = "A"
"""

[states."Spähen"]
after."1.5" = "A"
meta.made = 1979-05-27 07:32:00.5

[[states."Spähen".on.go]]
target = "A"
guard = 'yes'

[[states."Spähen".on.go]]
meta = { note = "}", force = true }

[states.A]
always = [
    { target = "Spähen", guard = "no" },
    "A",
]
'''
JSON = json.dumps(tomllib.loads(TOML), indent=1, default=str, ensure_ascii=False)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("name", "text", "lines"),
    [("ai.toml", TOML, [10, 14, 7, 19, 20]), ("ai.JSON", JSON, [14, 18, 7, 29, 33])],
)
def test_load_accepts_windows_encodings_and_records_edge_line_numbers(tmp_path, name, text, lines, encoding):
    (tmp_path / name).write_text(text, encoding=encoding, newline="\r\n")
    graph = Graph.load(str(tmp_path / name), LoggingBindings())
    assert (graph.name, graph.states[0].name) == ("ai", "Spähen")
    assert [edge.where for edge in graph.edges] == [f"{tmp_path / name}:{line}" for line in lines]


@pytest.mark.parametrize(
    ("name", "data", "expected_text"),
    [
        ("ai.json", b'{\n"states": {\n,}}', "line 3"),
        ("ai.json", b"", "line 1"),
        ("ai.json", b'{"states": {"A": {},\n"A": {}}}', "states.A: 'A' is given twice"),
        ("ai.toml", b"[states.A]\non.go = Rest\n", "line 2"),
        ("ai.toml", b'[states.A]\non.go = "Re', "line 2"),
        ("ai.toml", TOML.replace("'yes'", "'yse'").encode(), "line 12, at states.Spähen.on.go[0].guard"),
        ("ai.json", JSON.replace('"no"', '"on"').encode(), "line 31, at states.A.always[0].guard"),
        ("ai.toml", TOML.encode("cp1252"), "line 1: this is not UTF-8"),
    ],
)
def test_load_error_reports_file_and_line(tmp_path, name, data, expected_text):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(GraphError) as exc_info:
        Graph.load(tmp_path / name, LoggingBindings())
    assert str(tmp_path / name) in str(exc_info.value) and expected_text in str(exc_info.value)


def test_toml_syntax_error_keeps_parser_message(tmp_path):
    (tmp_path / "ai.toml").write_text('initial = "A" states = {}')
    with pytest.raises(GraphError, match=r"newline or end of document after a statement \(at line 1"):
        Graph.load(tmp_path / "ai.toml")
