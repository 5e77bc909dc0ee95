"""The types of the values in a compiled hook. Each has the semantics of one Python class.

Numba's `boolean`, `int64`, `float64` and `complex128` represent Python's own numbers, and never NumPy's.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from functools import partial, reduce
from itertools import count
from typing import Any

import numpy as np
from llvmlite import ir as llvm
from numba import from_dtype, types
from numba.extending import lower_cast, models, register_model, typeof_impl

from fsmcore.swarm.compiler.diagnostics import UnsupportedError
from fsmcore.swarm.compiler.numba_backend import INT, Emitter, lower_constant

INT128 = llvm.IntType(128)
NO_SYMBOL_INDEX = -2  # of a symbol that is identified by its key and family alone
MAX_UNION_MEMBERS = 12

OWNER = types.Opaque("owner")  # points to the slots that `kernels` fills
MESSAGE = types.Opaque("msg")

_PYTHON_CLASSES = {types.boolean: bool, types.int64: int, types.float64: float, types.complex128: complex}


class ScalarType(types.Type):
    """A number of `python_class`, stored as Numba's `machine_type`, or in 128 bits if that is None."""

    def __init__(self, name: str, python_class: type, machine_type: Any) -> None:
        self.python_class, self.machine_type = python_class, machine_type
        super().__init__(name)

    @property
    def key(self) -> object:
        """What makes two types equal."""
        return self.name, self.python_class


WIDE_INT = ScalarType("wide int", int, None)  # from -2**63 to 2**64 - 1, as a uint64 field needs
MESSAGE_DATA = ScalarType("msg.data", float, types.float64)
MESSAGE_SENDER = ScalarType("msg.sender", int, types.int64)
RECIPROCAL = ScalarType("float (an int to a negative power)", float, types.float64)


class SymbolType(types.Type):
    """A message kind or a state: its key, its family, and its index among the program's symbols.

    `python_class` is its class if that is an Enum of ints, which makes it a number too.
    """

    def __init__(self, python_class: type | None = None) -> None:
        self.python_class = python_class
        super().__init__("kind or state" if python_class is None else python_class.__name__)

    @property
    def key(self) -> object:
        """What makes two types equal."""
        return self.python_class


SYMBOL = SymbolType()


class UnionType(types.Type):
    """A value whose type depends on the path taken: the index of one of `members`, then a slot for each."""

    def __init__(self, members: Iterable[Any]) -> None:
        self.members = tuple(sorted(members, key=lambda member: (member.name, id(member))))
        super().__init__(" | ".join(map(describe_type, self.members)))

    @property
    def key(self) -> object:
        """What makes two types equal."""
        return self.members

    def unify(self, context: Any, other: Any) -> Any:
        """Numba calls this for the item type of a list."""
        return unify_types(self, other)


class Constant:
    """Passes a Python object to the compiler through a type, which does not keep the object alive."""

    _serial_numbers = count()

    def __init__(self, value: Any) -> None:
        self.value = value
        self.type = ConstantType(self, next(self._serial_numbers))


class ConstantType(types.Opaque):
    """The type of one `Constant`."""

    def __init__(self, constant: Constant, serial_number: int) -> None:
        self._constant = weakref.ref(constant)
        super().__init__(f"constant_{serial_number}")

    @property
    def value(self) -> Any:
        """The object that it represents."""
        constant = self._constant()
        return constant and constant.value


def get_scalar_type(python_class: type) -> Any:
    """The type of the numbers of `python_class`."""
    for value_type, candidate in _PYTHON_CLASSES.items():
        if candidate is python_class:
            return value_type
    if not issubclass(python_class, np.generic):
        return ScalarType(f"{python_class.__name__} value", python_class, types.int64)  # of an IntFlag
    dtype = np.dtype(np.dtype(python_class).str)  # longlong and long may be one type with two classes
    if dtype.kind not in "biu" and dtype.char not in "fdFD":
        raise UnsupportedError(f"NumPy would compute in {dtype}. Convert the operand to float first")
    return ScalarType(f"np.{dtype}", dtype.type, from_dtype(dtype))


def get_item_type(array_type: Any) -> Any:
    """The type of an array's items."""
    dtype = array_type.dtype
    return dtype if isinstance(dtype, types.Record) else get_scalar_type(np.dtype(str(dtype)).type)


def get_number_class(value_type: Any) -> Any:
    """The Python class of a number's type, or None for any other type."""
    if isinstance(value_type, ScalarType | SymbolType):
        return value_type.python_class
    return _PYTHON_CLASSES.get(types.unliteral(value_type))


def get_number_kind(value_type: Any) -> str:
    """NumPy's kind of a number's type, with "i" for unsigned integers too, or "-" for any other type."""
    number_class = get_number_class(value_type)
    if number_class is None:
        return "-"
    is_int = issubclass(number_class, int | np.integer) and number_class is not bool
    return "i" if is_int else np.dtype(number_class).kind


def is_numpy_scalar(value_type: Any) -> bool:
    """Whether `value_type` follows NumPy's rules for arithmetic."""
    return issubclass(get_number_class(value_type) or object, np.generic)


def get_machine_type(value_type: Any) -> Any:
    """The Numba type with the representation of `value_type`."""
    return value_type.machine_type if isinstance(value_type, ScalarType) else types.unliteral(value_type)


def get_members(value_type: Any) -> tuple[Any, ...]:
    """The types that a value of `value_type` may have at run time."""
    return value_type.members if isinstance(value_type, UnionType) else (value_type,)


def describe_type(value_type: Any) -> str:
    """The name of `value_type` in an error message."""
    value_type = types.unliteral(value_type)
    if isinstance(value_type, types.Array):
        return f"{value_type.ndim}-D {value_type.dtype} array"
    if isinstance(value_type, types.BaseTuple):
        return f"tuple[{', '.join(map(describe_type, value_type))}]"
    if isinstance(value_type, types.List):
        return f"list[{describe_type(value_type.dtype)}]"
    if isinstance(value_type, ConstantType):
        return str(getattr(value_type.value, "__name__", "object"))
    names = {types.none: "None", types.unicode_type: "str", WIDE_INT: "int"}
    names |= {key: python_class.__name__ for key, python_class in _PYTHON_CLASSES.items()}
    return names.get(value_type, str(value_type))


def unify_types(first: Any, second: Any) -> Any:
    """The type that holds the values of both types without converting them, or None."""
    if first == second or second is types.undefined:
        return first
    if first is types.undefined:
        return second
    members = list(get_members(types.unliteral(first)))
    for addition in get_members(types.unliteral(second)):
        for index, member in enumerate(members):
            if (merged := _merge_types(member, addition)) is not None:
                members[index] = merged
                break
        else:
            members.append(addition)
    if len(members) == 1:
        return members[0]
    is_valid = all(isinstance(member, _MEMBER_CLASSES) or member == MESSAGE for member in members)
    return UnionType(members) if is_valid and len(members) <= MAX_UNION_MEMBERS else None


def unify_all(value_types: Iterable[Any]) -> Any:
    """The type that holds the values of all `value_types`. Raises `UnsupportedError` if there is none."""

    def unify_pair(first: Any, second: Any) -> Any:
        if (unified := unify_types(first, second)) is None:
            raise UnsupportedError(
                f"one value may be {describe_type(first)} or {describe_type(second)}. Give it one type"
            )
        return unified

    return reduce(unify_pair, map(types.unliteral, value_types))


_MEMBER_CLASSES = (
    *(types.Boolean, types.Number, ScalarType, SymbolType, types.NoneType),
    *(types.BaseTuple, types.Array, types.UnicodeType),
)


def _merge_types(first: Any, second: Any) -> Any:
    """One type of the same Python class that holds both, or None."""
    if first == second:
        return first
    if isinstance(first, types.BaseAnonymousTuple) and isinstance(second, types.BaseAnonymousTuple):
        items = list(map(unify_types, first, second))
        return types.Tuple(items) if len(first) == len(second) and None not in items else None
    if type(first) is not type(second):
        return None
    if isinstance(first, types.BoundFunction | types.IteratorType | types.Pair):
        return second  # These are assigned once, so `first` is from an earlier round of inference.
    if isinstance(first, types.List):
        item_type = unify_types(first.dtype, second.dtype)
        return None if item_type is None else types.List(item_type)
    if isinstance(first, types.Array) and (first.dtype, first.ndim) == (second.dtype, second.ndim):
        layout = first.layout if first.layout == second.layout else "A"
        is_shared, is_aligned = not (first.mutable and second.mutable), first.aligned and second.aligned
        return types.Array(first.dtype, first.ndim, layout, readonly=is_shared, aligned=is_aligned)
    return None


def emit_cases(
    emitter: Emitter, index: Any, case_count: int, result_type: Any, emit_case: Callable[[int], Any]
) -> Any:
    """Generate `emit_case(case)` for each case, and return the result of the one that `index` selects."""
    builder = emitter.builder
    blocks = [builder.append_basic_block() for _ in range(case_count + 1)]
    switch, results = builder.switch(index, blocks[0]), []
    for case in range(case_count):
        if case:
            switch.add_case(index.type(case), blocks[case])
        builder.position_at_end(blocks[case])
        results.append((emit_case(case), builder.block))
        builder.branch(blocks[-1])
    builder.position_at_end(blocks[-1])
    result = builder.phi(emitter.get_llvm_type(result_type))
    for value, block in results:
        result.add_incoming(value, block)
    return result


def emit_for_members(
    emitter: Emitter, value: Any, union_type: Any, result_type: Any, emit_member: Callable[[Any, Any], Any]
) -> Any:
    """Return the result of `emit_member(member_value, member_type)` for the active member of a union."""
    builder, members = emitter.builder, union_type.members

    def emit_case(case: int) -> Any:
        return emit_member(builder.extract_value(value, case + 1), members[case])

    return emit_cases(emitter, builder.extract_value(value, 0), len(members), result_type, emit_case)


def make_symbol(emitter: Emitter, key: Any, family: Any, index: int = NO_SYMBOL_INDEX) -> Any:
    """Generate a symbol."""
    symbol = emitter.get_null(SYMBOL)
    for position, part in enumerate((key, family, INT(index))):
        symbol = emitter.builder.insert_value(symbol, part, position)
    return symbol


def is_symbolic(value_type: Any) -> bool:
    """Whether values of `value_type` can be message kinds."""
    is_int = get_number_class(value_type) is int and value_type != WIDE_INT
    return is_int or isinstance(value_type, SymbolType)


def unpack_symbol(emitter: Emitter, value: Any, value_type: Any) -> list[Any]:
    """The key, family and index of a symbol or an int."""
    if isinstance(value_type, SymbolType):
        return [emitter.builder.extract_value(value, position) for position in range(3)]
    return [value, INT(1), INT(NO_SYMBOL_INDEX)]


def _cast_to_union(context: Any, builder: Any, source_type: Any, union_type: Any, value: Any) -> Any:
    emitter = Emitter(context, builder)
    if isinstance(source_type, UnionType):
        cast_member = partial(emitter.cast, target_type=union_type)
        return emit_for_members(emitter, value, source_type, union_type, cast_member)
    for index, member in enumerate(union_type.members):
        if _merge_types(member, types.unliteral(source_type)) == member:
            union = builder.insert_value(emitter.get_null(union_type), INT(index), 0)
            return builder.insert_value(union, emitter.cast(value, source_type, member), index + 1)
    raise UnsupportedError(f"a {describe_type(source_type)} is stored where {union_type} is expected")


def _create_scalar_model(manager: Any, scalar_type: Any) -> Any:
    if scalar_type.machine_type is None:
        return models.PrimitiveModel(manager, scalar_type, INT128)
    return manager.lookup(scalar_type.machine_type)


@register_model(SymbolType)
class _SymbolModel(models.StructModel):
    def __init__(self, manager: Any, symbol_type: Any) -> None:
        super().__init__(manager, symbol_type, [(name, types.int64) for name in ("key", "family", "index")])


@register_model(UnionType)
class _UnionModel(models.StructModel):
    def __init__(self, manager: Any, union_type: Any) -> None:
        slots = [(f"member_{index}", member) for index, member in enumerate(union_type.members)]
        super().__init__(manager, union_type, [("index", types.int64), *slots])


register_model(ScalarType)(_create_scalar_model)
register_model(ConstantType)(models.OpaqueModel)
typeof_impl.register(Constant)(lambda constant, _: constant.type)
lower_constant(ConstantType)(lambda context, *_: context.get_dummy_value())
for _source_class in (*_MEMBER_CLASSES, types.Opaque, types.IntegerLiteral, types.BooleanLiteral, UnionType):
    lower_cast(_source_class, UnionType)(_cast_to_union)
lower_cast(types.StringLiteral, UnionType)(_cast_to_union)
