"""The only module that uses Numba's private APIs, or depends on llvmlite's typed pointers.

Check this module first when a new version of Numba is to be supported. Outside it, every pointer has the
type `POINTER`, and each load names the type that it reads.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dis import get_instructions
from functools import partial
from itertools import pairwise
from typing import Any, Protocol

from llvmlite import ir as llvm
from llvmlite.binding import newpassmanagers
from numba import njit, types
from numba.core import cgutils, inline_closurecall, ir, typed_passes, untyped_passes
from numba.core.analysis import compute_use_defs
from numba.core.bytecode import ByteCode
from numba.core.codegen import JITCPUCodegen
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import FunctionPass, PassManager, register_pass
from numba.core.errors import TypingError, UnsupportedBytecodeError
from numba.core.imputils import lower_constant
from numba.core.interpreter import Interpreter
from numba.core.ir_utils import build_definitions, get_definition, guard
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.core.typing import signature
from numba.core.unsafe import eh
from numba.np import arrayobj

__all__ = [
    "TypingError",
    "UnsupportedBytecodeError",
    "compute_use_defs",
    "global_compiler_lock",
    "ir",
    "lower_constant",
    "signature",
]

BIT, INT32, INT, FLOAT = llvm.IntType(1), llvm.IntType(32), llvm.IntType(64), llvm.DoubleType()
POINTER = cgutils.voidptr_t
TRY_BOUNDARIES = (eh.mark_try_block, eh.end_try_block)
EXCEPTION_TESTS = (eh.exception_check, eh.exception_match)
_JIT_OPTIONS = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def find_definition(function_ir: Any, variable: Any) -> Any:
    """The one value that is assigned to `variable`, through any copies, or None."""
    return guard(get_definition, function_ir, variable)


def resolve_signature(function: Any, argument_types: Sequence[Any]) -> Any:
    """The signature that Numba selects for a call. Raises `TypingError` if it has none."""
    context = cpu_target.typing_context
    return context.resolve_value_type(function).get_call_type(context, tuple(argument_types), {})


class Emitter:
    """Generates code at the current position of `builder`."""

    def __init__(self, context: Any, builder: Any) -> None:
        self._context, self.builder = context, builder

    def get_llvm_type(self, value_type: Any, in_memory: bool = False) -> Any:
        """The representation of `value_type` in a register, or in an array."""
        return (self._context.get_data_type if in_memory else self._context.get_value_type)(value_type)

    def get_null(self, value_type: Any) -> Any:
        """A value of `value_type` with all bits zero."""
        return self._context.get_constant_null(value_type)

    def cast(self, value: Any, source_type: Any, target_type: Any) -> Any:
        """Apply Numba's implicit conversion, which checks no range."""
        return self._context.cast(self.builder, value, source_type, target_type)

    def retain(self, value: Any, value_type: Any) -> Any:
        """Return a new reference to `value`."""
        self._context.nrt.incref(self.builder, value_type, value)
        return value

    def release(self, value: Any, value_type: Any) -> None:
        """Drop a reference to `value`."""
        self._context.nrt.decref(self.builder, value_type, value)

    def make_tuple(self, tuple_type: Any, items: Sequence[Any]) -> Any:
        """A tuple that takes over the references in `items`."""
        return self._context.make_tuple(self.builder, tuple_type, items)

    def raise_if(self, condition: Any, error_class: type[Exception], text: str) -> None:
        """Raise `error_class(text)` if `condition` is true."""
        with self.builder.if_then(condition, likely=False):
            self._context.call_conv.return_user_exc(self.builder, error_class, (text,))

    def call(self, function: Any, argument_types: Sequence[Any], values: Sequence[Any]) -> Any:
        """Call Numba's implementation of `function`."""
        resolved = resolve_signature(function, argument_types)
        function_type = cpu_target.typing_context.resolve_value_type(function)
        values = [self.cast(*cast) for cast in zip(values, argument_types, resolved.args, strict=True)]
        result = self._context.get_function(function_type, resolved)(self.builder, values)
        if getattr(self.builder, "_in_try_block", None):  # Numba would continue, with an undefined result
            status = self._context.call_conv.check_try_status(self.builder)
            with self.builder.if_then(cgutils.is_not_null(self.builder, status.excinfo), likely=False):
                self.builder.branch(self.builder._in_try_block["target"])
        return self.get_null(resolved.return_type) if result is None else result

    def reset_try_state(self) -> None:
        """At the start of a block: clear any handled error, and record whether the block is in a `try`."""
        convention, is_in_try = self._context.call_conv, bool(getattr(self.builder, "_in_try_block", None))
        convention.unset_try_status(self.builder)
        self.store(cgutils.intp_t(int(is_in_try)), convention._get_try_state(self.builder))

    def call_intrinsic(self, name: str, *values: Any) -> Any:
        """Call an LLVM intrinsic whose operands and result have one type."""
        value_type = values[0].type
        function_type = llvm.FunctionType(value_type, [value_type] * len(values))
        function = self.builder.module.declare_intrinsic(name, [value_type], function_type)
        return self.builder.call(function, values)

    def call_address(self, address: int, result_type: Any, *values: Any) -> Any:
        """Call the C function at `address`."""
        function_type = llvm.FunctionType(result_type, [value.type for value in values])
        return self.builder.call(self.builder.inttoptr(INT(address), function_type.as_pointer()), values)

    def call_compiled(self, compiled: Any, values: Sequence[Any]) -> tuple[Any, Any, Any, Any]:
        """Call a compiled function. Returns whether it raised, the error's code and data, and the result."""
        function = self._context.declare_function(self.builder.module, compiled.fndesc)
        status, result = self._context.call_conv.call_function(
            self.builder, function, compiled.signature.return_type, compiled.signature.args, values
        )
        return status.is_error, status.code, self.as_pointer(status.excinfoptr), result

    def set_python_error(self, code: Any, data: Any) -> None:
        """Set Python's exception from the code and data that `call_compiled` returned."""
        convention = self._context.call_conv
        data = self.builder.bitcast(data, convention.get_function_type(types.none, ()).args[1].pointee)
        status = convention._get_return_status(self.builder, code, data)
        convention.raise_error(self.builder, self._context.get_python_api(self.builder), status)

    def as_pointer(self, pointer: Any) -> Any:
        """Give any pointer the type `POINTER`."""
        return self.builder.bitcast(pointer, POINTER)

    def allocate(self, llvm_type: Any) -> Any:
        """A pointer to a new stack variable."""
        return self.as_pointer(cgutils.alloca_once(self.builder, llvm_type))

    def get_element(self, base: Any, index: Any, llvm_type: Any, in_bounds: bool = True) -> Any:
        """A pointer to element `index` of the array of `llvm_type` at `base`."""
        array = self.builder.bitcast(base, llvm_type.as_pointer())
        return self.as_pointer(self.builder.gep(array, [index], inbounds=in_bounds))

    def add_offset(self, base: Any, byte_count: int) -> Any:
        """A pointer to `byte_count` bytes after `base`."""
        return self.builder.gep(base, [INT(byte_count)], inbounds=True)

    def load(self, pointer: Any, llvm_type: Any, alignment: int | None = None) -> Any:
        """Read a value of `llvm_type`."""
        return self.builder.load(self.builder.bitcast(pointer, llvm_type.as_pointer()), align=alignment)

    def store(self, value: Any, pointer: Any, alignment: int | None = None) -> None:
        """Write `value`."""
        self.builder.store(value, self.builder.bitcast(pointer, value.type.as_pointer()), align=alignment)

    def load_item(self, pointer: Any, item_type: Any, alignment: int | None = None) -> Any:
        """Read an array item of the Numba type `item_type`."""
        value = self.load(pointer, self.get_llvm_type(item_type, in_memory=True), alignment)
        return self._context.data_model_manager[item_type].from_data(self.builder, value)

    def store_item(self, value: Any, pointer: Any, item_type: Any, alignment: int | None = None) -> None:
        """Write an array item of the Numba type `item_type`."""
        self.store(self._context.get_value_as_data(self.builder, item_type, value), pointer, alignment)

    @contextmanager
    def loop(self, count: Any) -> Iterator[Any]:
        """A loop over `range(count)`, which yields its index."""
        with cgutils.for_range(self.builder, count) as loop:
            yield loop.index

    def create_array(self, array_type: Any, shape: Sequence[Any]) -> Any:
        """A new, uninitialized array."""
        return arrayobj._empty_nd_impl(self._context, self.builder, array_type, shape)._getvalue()

    def wrap_array(self, array_type: Any, data: Any, shape: list[Any], strides: list[Any]) -> Any:
        """An array over memory that it does not own."""
        array = self._context.make_array(array_type)(self._context, self.builder)
        item_size = self._context.get_abi_sizeof(self.get_llvm_type(array_type.dtype, in_memory=True))
        data = self.builder.bitcast(data, array.data.type)
        arrayobj.populate_array(array, data, shape, strides, item_size, meminfo=None)
        return array._getvalue()

    def unpack_array(self, array: Any, array_type: Any) -> tuple[Any, list[Any], list[Any]]:
        """The data pointer, the shape and the strides of `array`."""
        parts = self._context.make_array(array_type)(self._context, self.builder, array)
        shape, strides = (cgutils.unpack_tuple(self.builder, part) for part in (parts.shape, parts.strides))
        return self.as_pointer(parts.data), shape, strides

    def is_read_only(self, array: Any, array_type: Any) -> Any:
        """The flag that `set_read_only` stored."""
        parts = self._context.make_array(array_type)(self._context, self.builder, array)
        return cgutils.is_not_null(self.builder, parts.parent)

    def set_read_only(self, array: Any, array_type: Any, flag: Any) -> Any:
        """Store a flag in the array's `parent`, which is otherwise unused, since no array is ever boxed."""
        parts = self._context.make_array(array_type)(self._context, self.builder, array)
        parts.parent = self.builder.inttoptr(self.builder.zext(flag, INT), parts.parent.type)
        return parts._getvalue()


class _ModulePassManager(newpassmanagers.ModulePassManager):
    _dispose = newpassmanagers.NewPassManager._dispose


class _FunctionPassManager(newpassmanagers.FunctionPassManager):
    _dispose = newpassmanagers.NewPassManager._dispose


class _Codegen(JITCPUCodegen):
    """Frees its pass managers. In llvmlite's classes, a base's empty `_dispose` hides the real one."""

    def _module_pass_manager(self, **options: Any) -> tuple[Any, Any]:
        manager, builder = super()._module_pass_manager(**options)
        manager.__class__ = _ModulePassManager
        return manager, builder

    def _function_pass_manager(self, **options: Any) -> tuple[Any, Any]:
        manager, builder = super()._function_pass_manager(**options)
        manager.__class__ = _FunctionPassManager
        return manager, builder


class CodeOwner:
    """An LLVM execution engine. Numba's own never frees code; this one does when it is collected."""

    def __init__(self) -> None:
        self._codegen = _Codegen("fsmcore")

    def create_library(self, name: str) -> Any:
        """An empty library of this engine."""
        return self._codegen.create_library(name)

    def get_target(self) -> tuple[str, str]:
        """The target triple, and the processor's features."""
        triple, _, features = self._codegen.magic_tuple()
        return triple, features

    @contextmanager
    def build_library(self, name: str, compiled: Any = None) -> Iterator[tuple[Any, Any, Any]]:
        """Yields a library, its module and a target context, and then links it with `compiled`."""
        context = cpu_target.target_context if compiled is None else compiled.target_context
        library = self.create_library(name)
        module = library.create_ir_module(name)
        with context.push_code_library(library):
            yield library, module, context
        library.add_ir_module(module)
        library.add_linking_library(rtsys.library if compiled is None else compiled.library)
        library.finalize()


class Passes(Protocol):
    """The steps that `create_dispatcher` adds to Numba's pipeline. `state` is Numba's compiler state."""

    def create_library(self, name: str) -> Any:
        """The library for a function's code, or None for one that is never freed."""

    def prepare_ir(self, state: Any) -> None:
        """Runs on the IR as it was read from the bytecode."""

    def rewrite_names(self, state: Any) -> None:
        """Runs after inner functions are inlined, and before Numba treats globals as constants."""

    def rewrite_operations(self, state: Any) -> None:
        """Runs on the SSA form, just before type inference."""

    def unify_types(self, first: Any, second: Any) -> Any:
        """The type of a variable that is assigned both types, or None."""

    def check_types(self, state: Any) -> None:
        """Runs on the typed IR."""


def create_dispatcher(function: Any, get_passes: Callable[[], Passes | None] | None = None) -> Any:
    """Compile `function` lazily with the passes from `get_passes`, or else with Numba's semantics."""
    if get_passes is None:
        return njit(**_JIT_OPTIONS)(function)
    return njit(pipeline_class=partial(_Pipeline, get_passes), forceinline=True, **_JIT_OPTIONS)(function)


def is_dispatcher(value: object) -> bool:
    """Whether `value` is a result of `create_dispatcher` with passes."""
    pipeline_class = getattr(getattr(value, "_compiler", None), "pipeline_class", None)
    return getattr(pipeline_class, "func", None) is _Pipeline


def compile_call(dispatcher: Any, argument_types: Sequence[Any], keyword_types: dict[str, Any]) -> Any:
    """Compile `dispatcher` for a call, and return Numba's compile result."""
    return dispatcher.overloads[tuple(dispatcher.get_call_template(argument_types, keyword_types)[2])]


class _Pipeline(CompilerBase):
    def __init__(self, get_passes: Callable[[], Passes | None], *args: Any) -> None:
        super().__init__(*args)
        self.state.get_passes = get_passes

    def define_pipelines(self) -> list[Any]:
        manager = PassManager("fsmcore")
        for compiler_pass in (
            _ReadBytecode,
            untyped_passes.FixupArgs,
            untyped_passes.IRProcessing,
            _InlineAndRewriteNames,
            untyped_passes.DeadBranchPrune,
            untyped_passes.GenericRewrites,
            untyped_passes.RewriteDynamicRaises,
            untyped_passes.ReconstructSSA,
            untyped_passes.DeadBranchPrune,
            _InferTypes,
            typed_passes.PreLowerStripPhis,
        ):
            manager.add_pass(compiler_pass)
        manager.passes += DefaultPassBuilder.define_nopython_lowering_pipeline(self.state).passes
        manager.finalize()
        return [manager]


class _WalrusInterpreter(Interpreter):
    def _remove_unused_temporaries(self) -> None:
        """Numba's would drop the value of a `:=`, which is still to be used."""


@register_pass(mutates_CFG=True, analysis_only=False)
class _ReadBytecode(FunctionPass):
    _name = "fsmcore_read_bytecode"

    def __init__(self) -> None:  # which is abstract
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        pairs = pairwise(instruction.opname for instruction in get_instructions(state.func_id.code))
        has_walrus = any(first == "COPY" and second.startswith("STORE_FAST") for first, second in pairs)
        interpreter = (_WalrusInterpreter if has_walrus else Interpreter)(state.func_id)
        bytecode = ByteCode(state.func_id)
        # These entries clean up after an error in a handler, which Numba would make an AssertionError.
        bytecode.exception_entries = tuple(entry for entry in bytecode.exception_entries if not entry.lasti)
        state.func_ir = interpreter.interpret(bytecode)
        state.library = state.get_passes().create_library(state.func_id.func_qualname)
        state.get_passes().prepare_ir(state)
        return True


@register_pass(mutates_CFG=True, analysis_only=False)
class _InlineAndRewriteNames(untyped_passes.InlineClosureLikes):
    _name = "fsmcore_rewrite_names"

    def run_pass(self, state: Any) -> bool:
        # Numba would also replace np.array of a comprehension with unchecked code, and delete statements
        # that raise. Both settings are global, but compilation holds a global lock.
        module = inline_closurecall
        saved = module.enable_inline_arraycall, module.dead_code_elimination
        module.enable_inline_arraycall, module.dead_code_elimination = False, _remove_inlined_functions
        try:
            super().run_pass(state)
        finally:
            module.enable_inline_arraycall, module.dead_code_elimination = saved
        state.func_ir._definitions = build_definitions(state.func_ir.blocks)
        state.get_passes().rewrite_names(state)
        state.func_ir._definitions = build_definitions(state.func_ir.blocks)
        return True


def _remove_inlined_functions(function_ir: Any) -> None:
    """Delete unused function objects, with the tuples of their closures and defaults."""
    while True:
        assignments = [item for block in function_ir.blocks.values() for item in block.body]
        used = {
            variable.name
            for statement in assignments
            for variable in statement.list_vars()
            if not (isinstance(statement, ir.Assign) and variable is statement.target)
        }
        unused = {
            id(statement)
            for statement in assignments
            if isinstance(statement, ir.Assign) and statement.target.name not in used
            if isinstance(statement.value, ir.Var | ir.Const)
            or getattr(statement.value, "op", None) in ("make_function", "build_tuple")
        }
        if not unused:
            return
        for block in function_ir.blocks.values():
            block.body = [statement for statement in block.body if id(statement) not in unused]


class _TypingContext:
    """Numba's typing context with another rule for unification."""

    def __init__(self, context: Any, unify_pairs: Callable[[Any, Any], Any]) -> None:
        self._context, self.unify_pairs = context, unify_pairs

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def unify_types(self, *value_types: Any) -> Any:
        return type(self._context).unify_types(self, *value_types)

    def can_convert(self, source_type: Any, target_type: Any) -> Any:
        return True if self.unify_pairs(source_type, target_type) == target_type else None


@register_pass(mutates_CFG=True, analysis_only=False)
class _InferTypes(typed_passes.NopythonTypeInference):
    _name = "fsmcore_infer_types"

    def run_pass(self, state: Any) -> bool:
        passes, context = state.get_passes(), state.typingctx
        state.func_ir._definitions = build_definitions(state.func_ir.blocks)
        passes.rewrite_operations(state)
        state.func_ir._definitions = build_definitions(state.func_ir.blocks)
        state.typingctx = _TypingContext(context, passes.unify_types)
        try:
            super().run_pass(state)
        finally:
            state.typingctx = context
        passes.check_types(state)
        return True
