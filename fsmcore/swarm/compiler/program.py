"""A graph's hooks, compiled for one entity class and column layout. Swarms that agree on those share them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from inspect import signature
from types import FunctionType, MethodType
from typing import Any
from weakref import ref

from numba import config, types

from _fsmcore.errors import GraphError
from _fsmcore.swarming import SwarmPlan
from fsmcore.swarm.compiler import rules  # noqa: F401 (registers them)
from fsmcore.swarm.compiler.callables import BoundCall, copy_function, unwrap_callable, uses_first_argument
from fsmcore.swarm.compiler.captures import CaptureTable
from fsmcore.swarm.compiler.diagnostics import Diagnostic, UnsupportedError, create_diagnostic
from fsmcore.swarm.compiler.hook_types import MESSAGE, OWNER, describe_type, get_members, unify_types
from fsmcore.swarm.compiler.inheritance import attach_super_to_self
from fsmcore.swarm.compiler.kernels import Kernel, KernelSpec, build_kernel
from fsmcore.swarm.compiler.numba_backend import (
    CodeOwner,
    UnsupportedBytecodeError,
    compile_call,
    create_dispatcher,
    global_compiler_lock,
)
from fsmcore.swarm.compiler.operation_rewriting import BasePasses, writes_shared_array
from fsmcore.swarm.compiler.rewriting import EffectSummary, NameRewriter
from fsmcore.swarm.compiler.rules.conversions import has_kinds
from fsmcore.swarm.compiler.semantic_checks import (
    add_unbound_local_checks,
    check_exception_handlers,
    convert_literals_to_tuples,
)
from fsmcore.swarm.fields import Field

_PER_FRAME_HOOKS = ("update", "fixed_update", "condition")
_PER_ROW_QUERIES = {
    "time",
    "time_in",
    "is_in",
}  # in a transition, the core prepares these for one row at a time
_RESULT_CLASSES = {"on_message": bool, "guard": bool, "condition": bool, "delay": float, "weight": float}


def create_compiler(
    entity: type, fields: Mapping[str, Field], threads: int
) -> Callable[[SwarmPlan], Program] | None:
    """The function that compiles a plan's hooks, or None if NUMBA_DISABLE_JIT is set."""
    return None if config.DISABLE_JIT else partial(_get_program, entity, fields, threads)


def _get_program(entity: type, fields: Mapping[str, Field], threads: int, plan: SwarmPlan) -> Program:
    """A program that has a plan's hooks, for the current values. Raises `GraphError` if there can be none."""
    with global_compiler_lock:
        programs = vars(plan.graph).setdefault("_programs", {})
        # A reload changes the fields of a class in place, and the code is specific to the column layout.
        key = (entity, *((name, field.dtype) for name, field in fields.items()))
        program: Program | None = programs.get(key)
        if program is None or not program.captured_values.refresh(True) or program.is_mostly_obsolete(plan):
            program = Program(CaptureTable(entity, fields, None if program is None else program.captures))
        program.compile_plan(plan, threads)
        programs[key] = program
        return program


class Program(BasePasses):
    """Compiled hooks, and what the core must know about them."""

    def __init__(self, captures: CaptureTable) -> None:
        self.captures, self._code_owner = captures, CodeOwner()
        self._kernels: dict[object, tuple[Kernel, EffectSummary]] = {}
        self._dispatchers: dict[FunctionType, Any] = {}
        self._originals: dict[FunctionType, FunctionType] = {}  # by the copies that Numba has
        self._diagnostic: Diagnostic | None = None  # the first that `rewrite_names` found
        self._effects: dict[FunctionType, EffectSummary] = defaultdict(EffectSummary)
        self.captured_values, self.symbols = captures.captured_values, captures.symbols
        self.uses_random = self.has_cross_row_effects = self.needs_time_ordering = False

    def compile_plan(self, plan: SwarmPlan, threads: int) -> None:
        """Compile those of a plan's hooks that are new."""
        for index, (name, function, state, path, has_message) in enumerate(plan.hook_sites):
            location, self._diagnostic = ("", 0), None
            try:
                call = self._resolve_hook(name, function, state)
                location = (call.function.__code__.co_filename, call.function.__code__.co_firstlineno)
                _, effects = self._get_or_build_kernel(name, call, has_message)
                if threads > 1 and effects.writes_arrays:
                    raise UnsupportedError(
                        "it writes to a state's array, which threads cannot share. Use threads=1"
                    )
                if effects.writes_arrays and "read-only records" in effects.uses:
                    raise UnsupportedError(
                        "it writes to an array, and uses a read-only structured one. Copy that"
                    )
                for target, target_location in effects.targets:
                    location = (target_location.filename, target_location.line)
                    plan.check_target(index, target)
            except (Exception, UnsupportedBytecodeError) as error:  # Numba lets errors of any class through
                hook_name = f"{path}.{name}" if state is not None else f"The {name} at {path or 'ANY'!r}"
                diagnostic = self._diagnostic or create_diagnostic(error, *location)
                raise GraphError(diagnostic.format_message(hook_name, plan.graph.name)) from None
            self.uses_random |= "random" in effects.uses
            if "tell" in effects.uses or effects.writes_arrays:
                self.has_cross_row_effects, self.needs_time_ordering = (
                    True,
                    self.needs_time_ordering or name not in _PER_FRAME_HOOKS,
                )

    def is_mostly_obsolete(self, plan: SwarmPlan) -> bool:
        """Whether patches have replaced most of the kernels, whose code is freed only with the program."""
        return len(self._kernels) > 2 * len(plan.hook_sites)

    def get_kernels(self, plan: SwarmPlan) -> list[Kernel]:
        """The kernel of each hook of a plan that was compiled."""
        return [
            self._get_or_build_kernel(name, self._resolve_hook(name, function, state), has_message)[0]
            for name, function, state, _, has_message in plan.hook_sites
        ]

    def create_library(self, name: str) -> Any:
        """A library that is freed with the program."""
        return self._code_owner.create_library(name)

    def prepare_ir(self, state: Any) -> None:
        """Complete the translation of `super()`."""
        attach_super_to_self(state.func_ir)

    def rewrite_names(self, state: Any) -> None:
        """Replace fields, captured values and the calls of helpers."""
        function = self._originals[state.func_id.func]
        convert_literals_to_tuples(state)
        rewriter = NameRewriter(function, state, self.captures, self._effects[function], self._get_dispatcher)
        try:
            rewriter.rewrite()
            if function in self._collect_effects(function).helpers:
                raise UnsupportedError(
                    f"{function.__name__} calls itself, which could overflow the stack. Use a loop"
                )
        except UnsupportedError as error:  # Numba would wrap it in its own message
            location = rewriter.location
            self._diagnostic = self._diagnostic or create_diagnostic(error, location.filename, location.line)
            raise
        add_unbound_local_checks(state)

    def check_types(self, state: Any) -> None:
        """Record whether the function writes to a shared array."""
        super().check_types(state)
        if writes_shared_array(state):
            self._effects[self._originals[state.func_id.func]].uses.add("array write")

    def _get_dispatcher(self, function: FunctionType) -> Any:
        if function not in self._dispatchers:
            check_exception_handlers(function.__code__)
            copy = copy_function(function)
            self._dispatchers[function], self._originals[copy] = create_dispatcher(copy, ref(self)), function
        return self._dispatchers[function]

    def _collect_effects(self, function: FunctionType) -> EffectSummary:
        """The effects of a function and all its helpers."""
        total, functions = EffectSummary(), [function]
        for callee in functions:
            functions += self._effects[callee].helpers - {*functions}
            total.include(self._effects[callee])
        return total

    def _resolve_hook(self, name: str, function: object, state: object) -> BoundCall:
        """A hook that ignores its `self` is given None, so that the states which inherit it share it."""
        captures = self.captures
        if state is None:
            return unwrap_callable(captures, captures.capture_value(function, f"the {name}"))
        hook = getattr(state, name)
        if not isinstance(hook, MethodType):
            return unwrap_callable(captures, captures.capture_value(hook, name))
        call = unwrap_callable(captures, captures.capture_value(hook.__func__, name))
        instance = hook.__self__ if call.args or uses_first_argument(call.function) else None
        return call._replace(args=[*call.args, captures.capture_value(instance, "self", on_state=True)])

    def _get_or_build_kernel(
        self, name: str, call: BoundCall, has_message: bool
    ) -> tuple[Kernel, EffectSummary]:
        args = [*(capture.constant.type for capture in call.args), OWNER]
        if name in ("update", "fixed_update"):
            args.append(types.float64)
        elif name in ("on_message", "guard", "action"):
            args.append(MESSAGE if has_message else unify_types(MESSAGE, types.none))
        keywords = {keyword: capture.constant.type for keyword, capture in call.keywords.items()}
        key = (call.function, *args, *keywords.items(), _RESULT_CLASSES.get(name), name in _PER_FRAME_HOOKS)
        if key not in self._kernels:
            try:
                signature(call.function, follow_wrapped=False).bind(*args, **keywords)
            except TypeError as error:
                raise UnsupportedError(f"its arguments are wrong for any {name}: {error}") from None
            compiled = compile_call(self._get_dispatcher(call.function), args, keywords)
            effects = self._collect_effects(call.function)
            spec = self._create_spec(name, compiled.signature.return_type, effects)
            self._kernels[key] = build_kernel(self._code_owner, compiled, spec), effects
        return self._kernels[key]

    def _create_spec(self, name: str, return_type: Any, effects: EffectSummary) -> KernelSpec:
        result_class = _RESULT_CLASSES.get(name)
        members = [
            item for item in get_members(return_type) if item != types.none or result_class is not bool
        ]
        if result_class is not None and not has_kinds("bif", *members):
            expected = "a bool" if result_class is bool else "a number"
            raise UnsupportedError(f"it returns {describe_type(return_type)}. Return {expected}")
        columns = {name: self.captures.columns[name].value for name in sorted(effects.fields)}
        return KernelSpec(
            result_class,
            runs_every_frame=name in _PER_FRAME_HOOKS,
            is_batchable=name in _PER_FRAME_HOOKS
            or (result_class is not bool and not effects.uses & _PER_ROW_QUERIES),
            columns=list(columns.values()),
            field_names=list(columns),
            written_columns=[columns[name] for name in effects.written_fields],
            has_effects=bool(effects.uses & {"change_state", "remove", "tell"}),
            copies_fields="array" not in effects.uses,
            is_arithmetic=effects.uses <= {"change_state", "remove", "time"},
        )
