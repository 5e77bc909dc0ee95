"""The C functions that the core calls for a hook: for one row, for a list of rows, and under a mask."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from graphlib import CycleError, TopologicalSorter
from itertools import count
from typing import Any, NamedTuple

from llvmlite import ir as llvm
from numba import from_dtype, types

from _fsmcore.swarming import ABI
from fsmcore.swarm.compiler.captures import Column
from fsmcore.swarm.compiler.dispatch import resolve
from fsmcore.swarm.compiler.hook_types import MESSAGE, OWNER, UnionType
from fsmcore.swarm.compiler.intrinsics import (
    FIRST_FIELD,
    HAS_EFFECTS,
    ID,
    REQUEST,
    ROW,
    TIME,
    TIME_IN_STATE,
    WORKER,
    load_slot,
    record_effect,
    store_slot,
)
from fsmcore.swarm.compiler.numba_backend import BIT, FLOAT, INT, INT32, POINTER, CodeOwner, Emitter

_ROWS_PER_WORD = 64
_PREFETCH_DISTANCE = 384  # rows
_CACHE_LINE_BYTES = 64
_WORKER_ARRAYS = {  # with the types of their items
    **dict.fromkeys(["ids", "entry_times", "hit_mask", "row_mask"], INT),
    **dict.fromkeys(["row_list", "outcomes"], INT32),
    "values": FLOAT,
}
_names = (f"fsmcore_kernel_{number}" for number in count())


class Kernel(NamedTuple):
    """The addresses of a hook's functions, with 0 for those that it lacks."""

    row_kernel: int
    list_kernel: int
    mask_kernel: int
    set_error: int
    makes_requests: bool
    uses_arrays: bool
    fields: list[str]
    code: object  # which must stay alive


class _Function(NamedTuple):
    address: int
    name: str
    library: Any


class KernelSpec(NamedTuple):
    """How to call a compiled hook."""

    result_class: type | None  # bool or float, if the core uses the result
    runs_every_frame: bool
    is_batchable: bool  # it may be called for many rows at once
    columns: Sequence[Column]
    field_names: list[str]
    written_columns: Collection[Column]
    has_effects: bool
    copies_fields: bool  # nothing else can access them while it runs
    is_arithmetic: bool  # it only computes, and makes one request


def build_kernel(code_owner: CodeOwner, compiled: Any, spec: KernelSpec) -> Kernel:
    """Wrap the function that Numba has compiled."""
    list_forms = ["list"] * spec.is_batchable
    mask_forms = ["mask"] * (spec.runs_every_frame and spec.is_arithmetic)
    functions = _compile_forms(code_owner, compiled, spec, ["row", *(mask_forms or list_forms)])
    if mask_forms and _is_vectorized(functions["row"], functions["mask"]):
        functions |= _compile_forms(code_owner, compiled, spec, list_forms, gathers=True)
    elif mask_forms:
        functions = {"row": functions["row"], **_compile_forms(code_owner, compiled, spec, list_forms)}
    row_kernel, list_kernel, mask_kernel = (
        functions[form].address if form in functions else 0 for form in ("row", "list", "mask")
    )
    set_error, uses_arrays = _build_error_setter()[0], not spec.copies_fields
    return Kernel(
        row_kernel,
        list_kernel,
        mask_kernel,
        set_error,
        spec.has_effects,
        uses_arrays,
        spec.field_names,
        functions,
    )


def _compile_forms(
    code_owner: CodeOwner, compiled: Any, spec: KernelSpec, forms: list[str], gathers: bool = False
) -> dict[str, _Function]:
    name = next(_names)
    with code_owner.build_library(name, compiled) as (library, module, context):
        for form in forms:
            function = _KernelBuilder(compiled, spec, context, form, gathers).build(module, f"{name}_{form}")
            if gathers:
                _avoid_gather_instructions(function, *code_owner.get_target())
    return {
        form: _Function(library.get_pointer_to_function(f"{name}_{form}"), f"{name}_{form}", library)
        for form in forms
    }


def _avoid_gather_instructions(function: Any, triple: str, features: str) -> None:
    """On x86, the instructions that gather and scatter are slower than scalar loads and stores."""
    if triple.startswith("x86_64"):
        features = ",".join(filter(None, [features, "+prefer-no-gather", "+prefer-no-scatter"]))
        set.add(function.attributes, f'"target-features"="{features}"')  # which llvmlite would reject


def _is_vectorized(row_kernel: _Function, mask_kernel: _Function) -> bool:
    """Whether the masked form processes several rows at once. Only then is it safe, or of any use.

    It also computes for members of other states, on whose fields a loop might never end, and for which no
    call may be made.
    """
    function = row_kernel.library.get_function(row_kernel.name)
    blocks = list(function.blocks)
    if re.search(r"\bcall (?!.*@llvm\.)", str(function)):
        return False
    jumps = {block.name: re.findall(r'label %"?([^", \n]+)', str(block)) for block in blocks}
    try:
        TopologicalSorter(jumps).prepare()
    except CycleError:
        return False
    return "vector.body" in str(mask_kernel.library.get_function(mask_kernel.name))


@cache
def _build_error_setter() -> tuple[int, Any]:
    """A function that sets Python's exception from the status of a compiled hook that raised."""
    name = next(_names)
    with CodeOwner().build_library(name) as (library, module, context):
        function = llvm.Function(module, llvm.FunctionType(llvm.VoidType(), [INT32, POINTER]), name)
        emitter = Emitter(context, llvm.IRBuilder(function.append_basic_block()))
        emitter.set_python_error(*function.args)
        emitter.builder.ret_void()
    return library.get_pointer_to_function(name), library


class _DistinctMetadata(llvm.MDValue):
    """Metadata that is equal to no other, which llvmlite cannot write."""

    def descr(self, parts: list[str]) -> None:
        parts.append("distinct ")
        super().descr(parts)

    __eq__, __hash__ = object.__eq__, object.__hash__


class _KernelBuilder:
    """Generates one of the functions. One that `gathers` is vectorized over listed rows."""

    def __init__(self, compiled: Any, spec: KernelSpec, context: Any, form: str, gathers: bool) -> None:
        self.compiled, self.spec, self.context, self.form, self.gathers = (
            compiled,
            spec,
            context,
            form,
            gathers,
        )

    def build(self, module: Any, name: str) -> Any:
        """The work is in an inner function, whose arguments can be declared not to alias."""
        args, result_type = ([POINTER, INT], INT32) if self.form == "row" else ([POINTER], llvm.VoidType())
        outer = llvm.Function(module, llvm.FunctionType(result_type, args), name)
        emitter = self.start_function(outer)
        table = self.load_worker_field("columns", POINTER)
        arrays = [self.load_worker_field(array_name, POINTER) for array_name in _WORKER_ARRAYS]
        arrays += [
            emitter.load(emitter.add_offset(table, 8 * column.number), POINTER)
            for column in self.spec.columns
        ]
        inner = llvm.Function(
            module, llvm.FunctionType(result_type, args + [POINTER] * len(arrays)), f"{name}_"
        )
        inner.linkage = "internal"
        inner.attributes.add("alwaysinline")
        outcome = self.builder.call(inner, [*outer.args, *arrays])
        self.builder.ret(outcome) if self.form == "row" else self.builder.ret_void()

        emitter, pointers = self.start_function(inner), inner.args[len(args) :]
        self.arrays, self.columns = (
            dict(zip(_WORKER_ARRAYS, pointers, strict=False)),
            pointers[len(_WORKER_ARRAYS) :],
        )
        for pointer in pointers if self.spec.copies_fields else ():
            pointer.add_attribute("noalias")
        self.emit_arguments()
        if self.form == "row":
            self.builder.ret(self.emit_row(inner.args[1], emitter.add_offset(self.worker, ABI["value"]))[0])
        else:
            self.emit_row_loop()
            self.builder.ret_void()
        return outer

    def start_function(self, function: Any) -> Emitter:
        self.builder, self.worker = llvm.IRBuilder(function.append_basic_block()), function.args[0]
        self.emitter = Emitter(self.context, self.builder)
        return self.emitter

    def load_worker_field(self, name: str, llvm_type: Any = INT) -> Any:
        return self.emitter.load(self.emitter.add_offset(self.worker, ABI[name]), llvm_type)

    def get_item(self, array_name: str, index: Any) -> Any:
        return self.emitter.get_element(self.arrays[array_name], index, _WORKER_ARRAYS[array_name])

    def load_item(self, array_name: str, index: Any) -> Any:
        return self.emitter.load(self.get_item(array_name, index), _WORKER_ARRAYS[array_name])

    def emit_arguments(self) -> None:
        """Create the owner and the other arguments, which are the same for every row."""
        builder, emitter, columns = self.builder, self.emitter, self.spec.columns
        slot_count = FIRST_FIELD + 1 + max((column.number for column in columns), default=0)
        self.owner = emitter.allocate(llvm.ArrayType(INT, slot_count))
        self.item_types = [
            emitter.get_llvm_type(from_dtype(column.dtype), in_memory=True) for column in columns
        ]
        self.copies = [emitter.allocate(item_type) for item_type in self.item_types]
        self.truth, self.now = emitter.allocate(BIT), self.load_worker_field("time_in_reference")
        store_slot(emitter, self.owner, WORKER, self.worker)
        store_slot(
            emitter,
            self.owner,
            TIME,
            builder.fdiv(builder.sitofp(self.load_worker_field("visible_time"), FLOAT), FLOAT(1e9)),
        )
        self.args = [self.emit_argument(argument_type) for argument_type in self.compiled.signature.args]

    def emit_argument(self, argument_type: Any) -> Any:
        if argument_type == OWNER:
            return self.owner
        if isinstance(argument_type, types.BaseTuple):  # *args
            return self.emitter.make_tuple(
                argument_type, [self.emit_argument(item) for item in argument_type]
            )
        if argument_type == types.float64:
            return self.load_worker_field("dt", FLOAT)
        if argument_type == MESSAGE:
            return self.load_worker_field("message", POINTER)
        if isinstance(argument_type, UnionType):  # a message, or None
            message = self.load_worker_field("message", POINTER)
            options = [self.emitter.cast(message, member, argument_type) for member in (types.none, MESSAGE)]
            return self.builder.select(self.builder.icmp_unsigned("==", message, POINTER(None)), *options)
        return self.emitter.get_null(argument_type)

    def emit_row_loop(self) -> None:
        """Process the rows 64 at a time, and set a bit for each that the core must follow up."""
        builder, emitter, is_masked = self.builder, self.emitter, self.form == "mask"
        first, row_count, hits = (
            self.load_worker_field("first_row"),
            self.load_worker_field("row_count"),
            emitter.allocate(INT),
        )
        word_size = INT(_ROWS_PER_WORD)
        # Hides that a row gets its own value back, which LLVM makes a masked store: slow on AMD's processors.
        self.zero = builder.and_(first, INT(1))
        with self.loop(builder.udiv(builder.add(row_count, INT(_ROWS_PER_WORD - 1)), word_size)) as word:
            start = builder.mul(word, word_size)
            remaining = builder.sub(row_count, start)
            mask = self.load_item("row_mask", word) if is_masked else INT(-1)
            is_last = BIT(0) if is_masked else builder.icmp_signed("<", remaining, word_size)
            length = builder.select(is_last, remaining, word_size)
            emitter.store(INT(0), hits)
            if is_masked:
                self.emit_prefetch(builder.add(first, builder.add(start, INT(_PREFETCH_DISTANCE))))
            with (
                builder.if_then(builder.icmp_signed("!=", mask, INT(0))),
                self.loop(length, vectorize=is_masked or self.gathers) as step,
            ):
                position, bit = builder.add(start, step), builder.shl(INT(1), step)
                if is_masked:
                    row = builder.add(first, position)
                    is_member = builder.icmp_signed("!=", builder.and_(mask, bit), INT(0))
                else:
                    row, is_member = builder.zext(self.load_item("row_list", position), INT), None
                outcome, is_hit = self.emit_row(row, self.get_item("values", position), is_member)
                if self.spec.has_effects:
                    emitter.store(outcome, self.get_item("outcomes", position))
                emitter.store(builder.or_(emitter.load(hits, INT), builder.select(is_hit, bit, INT(0))), hits)
            emitter.store(builder.and_(emitter.load(hits, INT), mask), self.get_item("hit_mask", word))

    def emit_prefetch(self, row: Any) -> None:
        """Prefetch a word's rows. A block is too short for the hardware prefetcher."""
        function_type = llvm.FunctionType(llvm.VoidType(), [POINTER, INT32, INT32, INT32])
        function = self.builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=function_type)
        for column, array, item_type in zip(self.spec.columns, self.columns, self.item_types, strict=True):
            for step in range(0, _ROWS_PER_WORD, _CACHE_LINE_BYTES // column.dtype.itemsize):
                item = self.emitter.get_element(
                    array, self.builder.add(row, INT(step)), item_type, in_bounds=False
                )
                is_write, locality, is_data = INT32(0), INT32(3), INT32(1)
                self.builder.call(function, [item, is_write, locality, is_data])

    @contextmanager
    def loop(self, count: Any, vectorize: bool = False) -> Iterator[Any]:
        """Emit a loop. With `vectorize`, its metadata declares that the iterations are independent."""
        module, blocks = self.builder.module, self.builder.function.blocks
        old_block_count = len(blocks)
        with self.emitter.loop(count) as index:
            yield index
            last_block = self.builder.block
        if vectorize:
            group = _DistinctMetadata(module, [], str(len(module.metadata)))
            for instruction in (item for block in blocks[old_block_count:] for item in block.instructions):
                if isinstance(instruction, llvm.LoadInstr | llvm.StoreInstr | llvm.CallInstr):
                    instruction.set_metadata("llvm.access.group", group)
            hints = {"parallel_accesses": group}
            if self.gathers:  # LLVM's cost model would reject it
                hints |= {"vectorize.width": INT32(4), "interleave.count": INT32(1)}
            nodes = [module.add_metadata([f"llvm.loop.{name}", value]) for name, value in hints.items()]
            identity = _DistinctMetadata(module, [], str(len(module.metadata)))
            identity.operands = (identity, *nodes)
            last_block.terminator.set_metadata("llvm.loop", identity)

    def emit_row(self, row: Any, number_pointer: Any, is_member: Any = None) -> tuple[Any, Any]:
        """Call the hook for a row. Returns its outcome, and whether the core has anything to follow up.

        Under a mask it runs for every row, and only members keep what it wrote.
        """
        builder, emitter, owner = self.builder, self.emitter, self.owner
        elapsed = builder.sub(self.now, self.load_item("entry_times", row))
        elapsed = builder.sitofp(
            builder.select(builder.icmp_signed(">", elapsed, INT(0)), elapsed, INT(0)), FLOAT
        )
        store_slot(emitter, owner, TIME_IN_STATE, builder.fdiv(elapsed, FLOAT(1e9)))
        for slot, value in {
            ROW: row,
            ID: self.load_item("ids", row),
            REQUEST: INT(0),
            HAS_EFFECTS: INT(0),
        }.items():
            store_slot(emitter, owner, slot, value)
        write_backs = []
        for column, array, copy, item_type in zip(
            self.spec.columns, self.columns, self.copies, self.item_types, strict=True
        ):
            item = emitter.get_element(array, row, item_type)
            if self.spec.copies_fields:
                emitter.store(emitter.load(item, item_type), copy)
                write_backs += [(item, copy, item_type)] * (column in self.spec.written_columns)
            store_slot(emitter, owner, FIRST_FIELD + column.number, copy if self.spec.copies_fields else item)
        emitter.store(BIT(0), self.truth)
        self.emit_call(number_pointer)
        for item, copy, item_type in write_backs:
            value = emitter.load(copy, item_type)
            if is_member is not None:
                old_item = emitter.get_element(item, self.zero, item_type, in_bounds=False)
                value = builder.select(is_member, value, emitter.load(old_item, item_type))
            emitter.store(value, item)
        request = builder.shl(load_slot(emitter, owner, REQUEST), INT(1))
        outcome = builder.or_(request, builder.zext(emitter.load(self.truth, BIT), INT))
        is_hit = builder.icmp_signed(
            "!=", builder.or_(outcome, load_slot(emitter, owner, HAS_EFFECTS)), INT(0)
        )
        return builder.trunc(outcome, INT32), is_hit

    def emit_call(self, number_pointer: Any) -> None:
        """`number_pointer` receives a delay or a weight."""
        builder, emitter, result_class = self.builder, self.emitter, self.spec.result_class
        return_type = self.compiled.signature.return_type
        has_raised, code, data, value = emitter.call_compiled(self.compiled, self.args)
        with builder.if_else(has_raised, likely=False) as (raised, returned):
            with raised:
                record_effect(emitter, "record_error", self.owner, builder.sext(code, INT), data)
            with returned:
                if result_class is not None:
                    result = resolve(result_class, return_type).emit_ir(emitter, value)
                    emitter.store(result, self.truth if result_class is bool else number_pointer)
                emitter.release(value, return_type)
