"""A hook or callback with an incompatible signature raises `TypeError` when it is declared."""

import functools
import itertools
import subprocess
import sys
from unittest import mock

import pytest

from fsmcore import Entity, State, StateMachine, World, until

HOOK_ARGUMENT_COUNTS = {
    **dict.fromkeys(["enter", "exit", "pause", "resume", "restored", "run"], 1),
    **dict.fromkeys(["update", "fixed_update", "on_message", "update_batch"], 2),
}
PARAMETER_LISTS = [
    "",
    "a",
    "a, b",
    "a, b, c",
    "a, b, c, d",
    "a, b=0",
    "a, b, c=0, d=0",
    "a=0, b=0, c=0",
    "a, b, /, c=0",
    "a, b, c, /, **keywords",
    "*args",
    "a, b, c, *args",
    "*args, c",
    "a, b, *, c",
    "a, b, *, c=0",
    "a, **keywords",
]


def create_callable_object(method):
    return type("Callback", (), {"__call__": method})()


WRAPPERS = {
    "function": lambda function: function,
    "staticmethod": staticmethod,
    "classmethod": classmethod,
    "bound method": lambda function: function.__get__(object()),
    "partial": lambda function: staticmethod(functools.partial(function, 0)),
    "partial with keyword": lambda function: staticmethod(functools.partial(function, c=0)),
    "partialmethod": lambda function: functools.partialmethod(function, 0),
    "partialmethod with keyword": lambda function: functools.partialmethod(function, c=0),
    "partialmethod of static": lambda function: functools.partialmethod(staticmethod(function), 0),
    "partialmethod of object": lambda function: functools.partialmethod(create_callable_object(function)),
    "callable object": create_callable_object,
    "static callable object": lambda function: create_callable_object(staticmethod(function)),
    "class": lambda function: type("Callback", (), {"__init__": function}),
}


def raises_type_error(function, *args):
    try:
        function(*args)
    except TypeError:
        return True
    return False


@pytest.mark.parametrize("wrapper_name", WRAPPERS)
def test_declaration_raises_only_if_call_would_raise(wrapper_name):
    for parameters, hook in itertools.product(PARAMETER_LISTS, ["enter", "update"]):
        mixin = type("Mixin", (), {hook: WRAPPERS[wrapper_name](eval(f"lambda {parameters}: None"))})
        method = getattr(mixin(), hook)
        expected = raises_type_error(method, *range(HOOK_ARGUMENT_COUNTS[hook]))
        assert raises_type_error(type, "Walk", (mixin, State), {}) == expected, (parameters, hook)
        if wrapper_name != "partialmethod of object":  # Once bound, it is a closure that takes `*args`.
            expected = raises_type_error(method, 0, 1, 2)
            assert raises_type_error(World().observe, method) == expected, parameters


@pytest.mark.parametrize(("hook", "expected_count"), HOOK_ARGUMENT_COUNTS.items())
def test_argument_count_is_checked_for_every_hook(hook, expected_count):
    def define_state(count):
        namespace = {}
        exec(f"{'async ' * (hook == 'run')}def {hook}(self, {', '.join('abc'[:count])}): pass", namespace)
        return type("Walk", (State,), {hook: namespace[hook]})

    define_state(expected_count)
    with pytest.raises(TypeError, match=rf"Walk\.{hook} .*1 positional parameter too few.*{hook}\(self, "):
        define_state(expected_count - 1)
    with pytest.raises(TypeError, match=rf"Walk\.{hook} .*'{'abc'[expected_count]}' would get no value"):
        define_state(expected_count + 1)


def test_decorated_hook_is_checked_by_wrapper_signature():
    def supply_speed(function):
        return functools.wraps(function)(lambda *args: function(*args, 5))

    def require_speed(function):
        return functools.wraps(function)(lambda self, owner, speed: function(self, owner))

    class Walk(State):
        @supply_speed
        def enter(self, owner, speed):
            owner.append(speed)

    fsm = StateMachine([], Walk)
    fsm.start()
    assert fsm.owner == [5]
    with pytest.raises(TypeError, match="'speed'"):
        type("Run", (State,), {"enter": require_speed(lambda self, owner: None)})


@pytest.mark.parametrize("mock_class", [mock.Mock, mock.MagicMock])
def test_mock_is_accepted_as_hook(mock_class):
    hook = mock_class(return_value=None)
    fsm = StateMachine("owner", type("Walk", (State,), {"enter": hook}))
    fsm.start()
    assert hook.call_args_list == [mock.call("owner")]


def test_cython_functions_and_builtins_are_checked():
    world, entity = World(), Entity(State)
    for listener in (
        entity.change_state,
        entity.fsm.send,
        [].append,
        print,
        functools.partial(world.send, 0),
        {}.get,
    ):
        world.subscribe(listener, "alarm")
        assert world.unsubscribe(listener, "alarm")
    for listener in (entity.revert, entity.tell, [].clear, [].insert):
        with pytest.raises(TypeError, match=r"called with \(msg\)"):
            world.subscribe(listener, "alarm")


@pytest.mark.parametrize(
    ("declare", "expected"),
    [
        (until, "no arguments"),
        (lambda function: World(on_error=function), r"\(fsm, exc\)"),
        (lambda function: World(on_undelivered=function), r"\(msg\)"),
        (lambda function: World().subscribe(function, "alarm"), r"\(msg\)"),
        (lambda function: World().observe(function), r"\(fsm, source, target\)"),
        (lambda function: StateMachine(None, State).observe(function), r"\(fsm, source, target\)"),
        (lambda function: type("Guard", (Entity,), {"handle_message": function}), r"\(msg\)"),
    ],
)
def test_callback_error_names_expected_arguments(declare, expected):
    with pytest.raises(TypeError, match=f"is called with {expected}, which .*cannot take"):
        declare(lambda a, b, c, d: None)


def test_signature_check_does_not_import_inspect():
    program = (
        "import sys; sys.modules.pop('inspect', None); import fsmcore\n"
        "class Walk(fsmcore.State):\n def enter(self, owner, speed=1): pass\n"
        "fsmcore.World().observe(print); print('inspect' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "False\n"
