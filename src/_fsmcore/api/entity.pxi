# `Entity`: a Python class with compiled methods. It is not an extension type, so user attributes stay fast.


@cython.final
@cython.internal
cdef class MachineField:
    """A read-only descriptor that forwards an entity's `id` or `world` to its machine."""

    cdef str name
    cdef bint is_id
    cdef dict __dict__

    def __init__(self, str name, str doc):
        self.name, self.is_id, self.__doc__ = name, name == "id", doc

    def __get__(self, entity, cls):
        if entity is None:
            if is_dataclass_being_built(cls):  # `dataclass` reads only the defaults of its own fields.
                raise TypeError(self.format_assignment_error(cls))
            return self
        cdef Machine machine = get_entity_machine(entity)
        check_in_world(machine, self.name)
        return machine._id if self.is_id else machine.context

    def __set__(self, entity, value):
        raise AttributeError(self.format_assignment_error(type(entity)))

    cdef str format_assignment_error(self, object cls):
        advice = " To choose the id, call world.add(entity, id)." if self.is_id else ""
        return (
            f"{cls.__name__} is an Entity, whose `{self.name}` comes from world.add and cannot be set. "
            f"Give this field another name.{advice}"
        )


@cython.binding(True)
@cython.embedsignature(False)
class Entity:
    """A mixin that provides an `fsm` attribute and shortcuts to its methods.

    It is optional: any object whose `fsm` is a `StateMachine` can be an entity. `initial`, `global_state`
    and `graph` are passed to `StateMachine`. Other keyword arguments are passed to the next base class.
    """

    __module__ = "fsmcore"

    def __init__(self, initial=None, *, global_state=None, graph=None, **kwargs):
        cdef StateMachine fsm = StateMachine.__new__(StateMachine)
        configure_machine(fsm, self, initial, global_state, graph)
        self.fsm = fsm
        super(Entity, self).__init__(**kwargs)

    @classmethod
    def __init_subclass__(cls, **kwargs):
        super(Entity, cls).__init_subclass__(**kwargs)
        for name in ("id", "world"):
            # A class attribute with this name would shadow the descriptor.
            if name in vars(cls) and not hasattr(vars(cls)[name], "__get__"):
                raise TypeError((<MachineField>vars(Entity)[name]).format_assignment_error(cls))
        check_callback(cls.handle_message, f"{cls.__name__}.handle_message")
        check_method(cls, "handle_message", ("msg",))

    id = MachineField("id", "The entity's id in its world. Raises `NotInWorldError` before `world.add`.")
    world = MachineField("world", "The entity's `World`. Raises `NotInWorldError` before `world.add`.")

    def change_state(self, state, *, bint clear_stack=False):
        """Exit the current state and enter `state`. See `StateMachine.change_state`."""
        cdef Machine machine = get_entity_machine(self)
        with cython.critical_section(get_machine_lock(machine)):
            request_state_change(
                machine, clear_and_change_operation if clear_stack else change_operation, state
            )

    def revert(self):
        """Change to the previous state. If there is none, do nothing and return False."""
        cdef Machine machine = get_entity_machine(self)
        with cython.critical_section(get_machine_lock(machine)):
            return request_revert(machine)

    def tell(self, receiver, kind, data=None, *, delay=0.0):
        """Send a message from this entity to `receiver`, now or after `delay` seconds, and return it."""
        cdef Machine machine = get_entity_machine(self)
        check_in_world(machine, "world")
        cdef WorldData world = <WorldData>machine.context
        cdef double seconds = parse_seconds(delay, "delay")
        cdef Message msg = create_message(kind, data, machine._id, resolve_entity_id(world, receiver))
        with cython.critical_section(world.queue):
            route_message(world, msg, seconds)
        return msg

    def handle_message(self, Message msg not None):
        """Dispatch `msg` to the active states, and return whether it was handled.

        Override this method to intercept all of the entity's messages. Return true to consume a message.
        Otherwise the states receive it exactly once: when you call `super().handle_message(msg)`, or
        after your override returns.
        """
        cdef Machine machine = get_entity_machine(self)
        with cython.critical_section(get_machine_lock(machine)):
            return <bint>deliver_to_states(machine, msg, None)

    # The core looks up this name to detect an Entity owner, and whether it overrides `handle_message`.
    _pass_to_states = handle_message


for shared_object in (*vars(Entity).values(), sleep, next_frame, until, receive, NEXT_FRAME_REQUEST):
    enable_deferred_refcount(shared_object)


cdef inline Machine get_entity_machine(object entity):
    fsm = getattr(entity, "fsm", None)
    if not isinstance(fsm, Machine):
        raise TypeError(f"This {type(entity).__name__} has no `fsm` yet. Call super().__init__() first.")
    return <Machine>fsm
