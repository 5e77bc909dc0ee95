"""Tests of the service registry, which creates each service once, on first use."""

import abc
import threading
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType
from typing import Protocol

import pytest
from hook_log import HookLog

from fsmcore import ServiceError, Services, State, StateMachine, services


class Audio(Protocol):
    def play(self): ...


class Storage(abc.ABC):
    @abc.abstractmethod
    def load(self): ...


class Speaker:
    pass


@pytest.fixture
def registry():
    return Services()


def test_service_is_created_once_on_first_use(registry):
    created = []
    registry.register("nothing", lambda: created.append(1))
    assert created == []
    assert (registry.get("nothing"), registry.get("nothing"), created) == (None, None, [1])


def test_class_key_is_default_factory(registry):
    registry.register(Speaker)
    assert type(registry.get(Speaker)) is Speaker
    assert registry.get(Speaker) is registry.get(Speaker)


@pytest.mark.parametrize("key", [Audio, Storage, "audio"])
def test_abstract_key_requires_factory(registry, key):
    with pytest.raises(TypeError, match="factory"):
        registry.register(key)
    registry.register(key, Speaker)
    assert type(registry.get(key)) is Speaker


def test_instance_is_rejected_as_factory(registry):
    with pytest.raises(TypeError, match="function"):
        registry.register(Audio, Speaker())


def test_missing_key_error_suggests_register(registry):
    with pytest.raises(ServiceError, match=r"register\(Speaker\)"):
        registry.get(Speaker)


def test_reregistering_discards_cached_instance(registry):
    for number in (1, 2):
        registry.register("level", lambda number=number: number)
        assert registry.get("level") == number


def test_factory_can_get_other_services(registry):
    registry.register("mixer", lambda: [registry.get(Speaker)])
    registry.register(Speaker)
    assert registry.get("mixer") == [registry.get(Speaker)]


def test_dependency_cycle_is_reported_and_recoverable(registry):
    for key, dependency in ["ab", "bc", "cb"]:
        registry.register(key, lambda dependency=dependency: registry.get(dependency))
    with pytest.raises(ServiceError, match=": 'b' -> 'c' -> 'b'"):
        registry.get("a")
    registry.register("c", lambda: 3)
    assert registry.get("a") == 3


def test_factory_is_retried_after_exception(registry):
    divisors = [2, 0]
    registry.register("half", lambda: 1 / divisors.pop())
    with pytest.raises(ZeroDivisionError):
        registry.get("half")
    assert registry.get("half") == 0.5


def test_concurrent_get_creates_one_instance(registry):
    request_semaphore, created = threading.Semaphore(0), []

    def create_speaker():
        created.append(Speaker())
        assert all(request_semaphore.acquire(timeout=10) for _ in range(4))
        return created[-1]

    def get_service(_):
        request_semaphore.release()
        return registry.get(Audio)

    registry.register(Audio, create_speaker)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(get_service, range(4))) == created * 4


MODULE_SOURCE = """
import abc
class Base(abc.ABC):
    @abc.abstractmethod
    def act(self): ...
class Abstract(Base): ...
class Child(Abstract):
    def act(self): ...
class Grandchild(Child): ...
class Unrelated: ...
"""


@pytest.fixture
def module():
    module = ModuleType("game")
    exec(MODULE_SOURCE, vars(module))
    module.Imported = type("Imported", (module.Child,), {"__module__": "elsewhere"})
    return module


def test_register_all_registers_concrete_subclasses_defined_in_module(registry, module):
    registry.register_all(module.Base, ModuleType("empty"), module)
    for cls in (module.Child, module.Grandchild):
        assert type(registry.get(cls)) is cls
    for cls in (module.Base, module.Abstract, module.Unrelated, module.Imported):
        with pytest.raises(ServiceError):
            registry.get(cls)


def test_register_all_preserves_existing_factory(registry, module):
    registry.register(module.Child, lambda: "custom")
    registry.register_all(module.Base, module)
    assert registry.get(module.Child) == "custom"


@pytest.mark.parametrize("modules", [(), ("game",)])
def test_register_all_requires_modules(registry, modules):
    with pytest.raises(TypeError, match="modules"):
        registry.register_all(Storage, *modules)


def test_overrides_nest_and_are_reverted_on_exception(registry):
    registry.register(Speaker)
    real = registry.get(Speaker)
    with registry.override(Speaker, "outer") as fake:
        with pytest.raises(KeyError), registry.override(Speaker, "inner"):
            assert registry.get(Speaker) == "inner"
            raise KeyError
        assert registry.get(Speaker) == fake == "outer"
    assert registry.get(Speaker) is real


def test_override_neither_requires_nor_leaves_registration(registry):
    with registry.override(Audio, "fake"):
        assert registry.get(Audio) == "fake"
    with pytest.raises(ServiceError):
        registry.get(Audio)


def test_registries_are_independent(registry):
    class Idle(State):
        pass

    registry.register(Speaker)
    with pytest.raises(ServiceError):
        services.get(Speaker)
    assert isinstance(services, Services)
    assert registry.get(Idle) is not services.get(Idle)


def test_state_requires_registration_only_for_constructor_arguments():
    class Patrol(State):
        def __init__(self, speed=1):
            self.speed = speed

    assert services.get(Patrol).speed == 1
    services.register(Patrol, lambda: Patrol(3))
    fsm = StateMachine()
    fsm.start(Patrol)
    assert fsm.current.speed == 3


def test_machines_use_overridden_state():
    log = HookLog()
    Real, fake = log.make_state("Real", "enter"), log.make_state("Fake", "enter")()
    fsm = StateMachine()
    fsm.start(Real)
    with services.override(Real, fake):
        fsm.change_state(Real)
        assert fsm.is_in(Real)
    fsm.change_state(Real)
    assert log == ["Real.enter", "Fake.enter", "Real.enter"]


def test_state_factory_must_return_state():
    class Idle(State):
        pass

    services.register(Idle, lambda: "idle")
    with pytest.raises(TypeError, match="its service must be a State"):
        StateMachine().start(Idle)


def test_self_dependent_state_is_reported_as_cycle():
    class SelfDependent(State):
        def __init__(self):
            self.dependency = services.get(SelfDependent)

    with pytest.raises(ServiceError, match="SelfDependent -> SelfDependent"):
        StateMachine().start(SelfDependent)
