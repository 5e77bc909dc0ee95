"""A hook that would never run raises `TypeError` when its class is defined."""

import functools
from types import SimpleNamespace

import pytest

from fsmcore import State, StateMachine

PLAIN_HOOKS = ["enter", "exit", "update", "fixed_update", "on_message"]


def define_state(*bases, **members):
    return type("Sleep", bases or (State,), members)


def plain_function(self, *args):
    pass


async def coroutine_function(self, *args):
    pass


def generator_function(self, *args):
    yield


async def async_generator_function(self, *args):
    yield


@pytest.mark.parametrize(
    ("misspelt_name", "hook_name"),
    [
        ("on_enter", "enter"),
        ("OnEnter", "enter"),
        ("onEnter", "enter"),
        ("Enter", "enter"),
        ("enter_state", "enter"),
        ("on_entry", "enter"),
        ("OnStateEnter", "enter"),
        ("on_exit", "exit"),
        ("ExitState", "exit"),
        ("on_leave", "exit"),
        ("on_update", "update"),
        ("Execute", "update"),
        ("OnLogic", "update"),
        ("FixedUpdate", "fixed_update"),
        ("OnFixedUpdate", "fixed_update"),
        ("OnMessage", "on_message"),
        ("handle_message", "on_message"),
    ],
)
def test_misspelt_hook_error_suggests_correct_name(misspelt_name, hook_name):
    with pytest.raises(TypeError, match=f"Sleep.{misspelt_name} .*'{hook_name}'"):
        define_state(**{misspelt_name: plain_function})


@pytest.mark.parametrize("wrap", [staticmethod, classmethod])
def test_misspelt_static_or_class_method_is_rejected(wrap):
    with pytest.raises(TypeError, match="on_enter"):
        define_state(on_enter=wrap(plain_function))


def list_single_edits(name):
    """Return every deletion and transposition of `name`, and an insertion and a substitution per index."""
    edits = {f"{name}q"}
    for index in range(len(name)):
        head, tail = name[:index], name[index:]
        edits |= {
            head + tail[1:],
            head + tail[1:2] + tail[0] + tail[2:],
            f"{head}q{tail}",
            f"{head}q{tail[1:]}",
        }
    return sorted(edits - {name})


@pytest.mark.parametrize("hook", [*PLAIN_HOOKS, "pause", "resume", "run", "update_batch", "restored"])
def test_method_one_edit_from_missing_hook_is_rejected(hook):
    for name in list_single_edits(hook):
        with pytest.raises(TypeError, match=f"Sleep.{name} .*'{hook}'.* _{name}"):
            define_state(**{name: plain_function})
        assert (
            getattr(
                define_state(
                    **{name: plain_function, hook: coroutine_function if hook == "run" else plain_function}
                ),
                name,
            )
            is plain_function
        )


@pytest.mark.parametrize("wrap", [staticmethod, classmethod, functools.partialmethod, functools.cache])
def test_any_method_type_one_edit_from_hook_is_rejected(wrap):
    with pytest.raises(TypeError, match="'update'"):
        define_state(type("Mixin", (), {"updte": wrap(plain_function)}), State)


@pytest.mark.parametrize(
    "name",
    [
        "updated",
        "paused",
        "exits",
        "enters",
        "runs",
        "center",
        "exist",
        "ruin",
        "rune",
        "presume",
        "turn",
        "_run",
    ],
)
def test_word_that_extends_hook_name_is_accepted(name):
    assert getattr(define_state(**{name: plain_function}), name) is plain_function


@pytest.mark.parametrize("name", ["edit", "emit", "cause", "parse", "restore", "gun"])
def test_similar_name_is_rejected_only_if_usable_as_hook(name):
    with pytest.raises(TypeError, match=f"Sleep.{name} "):
        define_state(**{name: lambda self, owner: None})
    assert getattr(define_state(**{name: lambda self, first, second: first + second})(), name)(1, 2) == 3
    state = define_state(**{name: lambda self, owner: owner + 1}, use=eval(f"lambda self: self.{name}(1)"))()
    assert state.use() == 2


def test_non_method_attribute_one_edit_from_hook_is_accepted():
    cls = define_state(updte=1, gun=dict, exot=property(lambda self: 2))
    assert (cls.updte, cls.gun, cls().exot) == (1, dict, 2)


def test_misspelt_hook_on_mixin_is_rejected():
    with pytest.raises(TypeError, match="on_exit"):
        define_state(type("Noisy", (), {"on_exit": plain_function}), State)


def test_misspelt_name_is_accepted_if_real_hook_exists():
    class Base(State):
        def enter(self, owner):
            self.on_enter(owner)

    class Sleep(Base):
        def on_enter(self, owner):
            owner.append("asleep")

    fsm = StateMachine([], Sleep)
    fsm.start()
    assert fsm.owner == ["asleep"]


def test_helper_methods_and_data_attributes_are_accepted():
    cls = define_state(
        _on_enter=plain_function, on_exit="a sound", entered=plain_function, update_score=plain_function
    )
    assert cls.on_exit == "a sound"


@pytest.mark.parametrize("hook", PLAIN_HOOKS)
@pytest.mark.parametrize("function", [coroutine_function, generator_function, async_generator_function])
def test_async_or_generator_hook_is_rejected(hook, function):
    with pytest.raises(TypeError, match=f"Sleep.{hook} .*async def run"):
        define_state(**{hook: function})


def test_async_hook_on_mixin_is_rejected():
    with pytest.raises(TypeError, match=r"Sleep\.enter is async"):
        define_state(type("Slow", (), {"enter": coroutine_function}), State)


def test_hook_can_be_static_class_or_partial_method():
    class Varied(State):
        @staticmethod
        def enter(owner):
            owner.append("static")

        @classmethod
        def update(cls, owner, dt):
            owner.append(cls.__name__)

        def _append_word(self, word, owner):
            owner.append(word)

        exit = functools.partialmethod(_append_word, "partial")

    fsm = StateMachine([], Varied)
    fsm.start()
    fsm.update(1)
    fsm.stop()
    assert fsm.owner == ["static", "Varied", "partial"]


def test_helper_called_from_nested_code_is_accepted():
    class Burst(State):
        def emit(self, owner):
            return "emitted"

        def enter(self, owner):
            owner.results = [self.emit(owner) for _ in range(2)]

    owner = SimpleNamespace()
    StateMachine(owner, Burst).start()
    assert owner.results == ["emitted", "emitted"]
