# The compiled part of `Procedure`, which runs a sequence of steps in order.


@cython.final
@cython.internal
cdef class ProcedureController(MachineController):
    """The stateless controller of all procedures. Storing the index in the extension saves a cache miss."""

    cdef int start_machine(self, Machine machine) except -1:
        machine.start()
        return 0

    cdef int on_state_changed(self, Machine machine) except -1:
        machine.extension.step_index = get_step_index(machine)
        return 0

    cdef int on_run_returned(self, Machine machine) except -1:
        return (
            0
            if machine.extension.paused_level_count
            else run_procedure_operation(machine, advance_procedure, 1)
        )

    cdef bint handle_error(self, Machine machine, object error) except -1:
        if machine._on_failed is None:
            return False
        invoke_callback(machine._on_failed, (machine._owner, error))
        return True


cdef ProcedureController PROCEDURE_CONTROLLER = ProcedureController()


cdef class ProcedureBase(StateMachine):
    """The compiled base class of `Procedure`. The subclass provides `_on_finished` and `_on_failed`."""

    def _declare_steps(self, list steps not None):
        if self.flags & MACHINE_RUNNING or self.extension is not None:
            raise TypeError("A procedure's steps are declared once, before it starts.")
        for step in steps:
            check_state_ref(step)
        declare_machine_states(self, steps, [get_state_name(step) for step in steps])
        attach_procedure_controller(self, len(steps))

    @property
    def index(self):
        """The index of the current step: 0 before the start, and the number of steps once finished."""
        with cython.critical_section(get_machine_lock(self)):
            return get_step_index(self) if has_controller(self) else 0

    @property
    def finished(self):
        """Whether the procedure has advanced past its last step."""
        return has_controller(self) and self.extension.finished

    def start(self, state=None):
        """Enter `state`, or the first step by default. A finished procedure restarts."""
        with cython.critical_section(get_machine_lock(self)):
            run_procedure_operation(
                self, start_procedure, None if state is None else resolve_state(self, state)
            )

    def next(self):
        """Advance to the next step. On the last step, exit it and call `on_finished`."""
        with cython.critical_section(get_machine_lock(self)):
            run_procedure_operation(self, advance_procedure, 1)

    def back(self):
        """Go back to the previous step. On the first step, do nothing and return False."""
        cdef bint has_previous_step
        with cython.critical_section(get_machine_lock(self)):
            has_previous_step = (
                self.flags & MACHINE_RUNNING and has_controller(self) and get_step_index(self) > 0
            )
            run_procedure_operation(self, advance_procedure, -1)
            return has_previous_step

    def retry(self):
        """Exit the current step and enter it again."""
        with cython.critical_section(get_machine_lock(self)):
            run_procedure_operation(self, advance_procedure, 0)


cdef int attach_procedure_controller(Machine machine, int count) except -1:
    get_writable_extension(machine).controller = PROCEDURE_CONTROLLER
    machine.extension.step_count = count
    return 0


cdef inline int get_step_index(Machine machine) except -1:
    """Return the current step's index. A state may occur in several steps, so try the stored index first."""
    cdef int index = machine.extension.step_index
    if (
        machine.state is not None
        and machine.state is machine.hooks.shared_instance
        and not machine.extension.paused_level_count
    ):
        if (
            index < machine.extension.step_count
            and get_declared_step(machine, index) == <PyObject*>machine.hooks.cls
        ):
            return index
    return search_step_index(machine)


cdef inline PyObject* get_declared_step(Machine machine, int index) noexcept:
    return get_list_item(<PyObject*>machine.extension.declared_states, index)


cdef int search_step_index(Machine machine) except -1:
    cdef MachineExtension extension = machine.extension
    cdef list declared = machine.extension.declared_states
    cdef int index
    state = (<Activation>machine.extension.stack[0]).state if machine.extension.stack else machine.state
    if state is None or (
        extension.step_index < extension.step_count
        and matches_declaration(machine, state, declared[extension.step_index])
    ):
        return extension.step_index
    for index in range(extension.step_count):
        if matches_declaration(machine, state, declared[index]):
            return index
    return extension.step_index


cdef inline int run_procedure_operation(Machine machine, Operation operation, object argument) except -1:
    """Run `operation` now, or defer it until the current transition ends so that it reads the new index."""
    if not has_controller(machine):
        raise TypeError("This procedure has no steps yet. Call Procedure.__init__ first.")
    return (
        defer_operation(machine, operation, argument, None, False)
        if machine.flags & MACHINE_IN_TRANSITION
        else operation(machine, argument, None)
    )


cdef int start_procedure(Machine machine, object first_step, Node unused_node) except -1:
    cdef MachineExtension extension = machine.extension
    if not machine.flags & MACHINE_RUNNING:
        extension.step_index, extension.finished = 0, False
    StateMachine.start(machine, first_step)
    return 0 if extension.step_count else advance_procedure(machine, 1, None)


cdef int advance_procedure(Machine machine, object offset, Node unused_node) except -1:
    cdef MachineExtension extension = machine.extension
    cdef Py_ssize_t index = get_step_index(machine) + <Py_ssize_t>offset
    if not machine.flags & MACHINE_RUNNING or index < 0:
        return 0
    if index < extension.step_count:
        state = resolve_state(machine, <object>get_declared_step(machine, index))
        extension.step_index = index
        return run_or_defer_operation(machine, clear_and_change_operation, state, None)
    extension.finished = True
    try:
        run_or_defer_operation(machine, stop_operation, None, None)
    finally:
        if extension.finished:  # False if the last step's `exit` restarted the procedure.
            extension.step_index = extension.step_count
        if machine._on_finished is not None:
            invoke_callback(machine._on_finished, (machine._owner,))
    return 0
