"""Checks on a hook's control flow, where Numba's would differ from Python's."""

from __future__ import annotations

import operator
from dis import Bytecode, get_instructions
from types import CodeType
from typing import Any

import numpy as np
from numba import types

from fsmcore.swarm.compiler.diagnostics import UnsupportedError
from fsmcore.swarm.compiler.dispatch import Lowering, rule
from fsmcore.swarm.compiler.numba_backend import Emitter, compute_use_defs, find_definition, ir
from fsmcore.swarm.compiler.operation_rewriting import StatementBuilder

_SUPPORTED_HANDLERS = (["POP_TOP"], ["LOAD_GLOBAL", "CHECK_EXC_MATCH"])


def check_exception_handlers(code: CodeType, is_inner_function: bool = False) -> None:
    """Accept only a plain `try` with one handler. After any other, Numba would lose or change the error."""
    instructions = [item for item in get_instructions(code) if item.opname not in ("NOP", "EXTENDED_ARG")]
    entries = Bytecode(code).exception_entries  # type: ignore[attr-defined]
    for index, instruction in enumerate(instructions):
        if instruction.opname != "PUSH_EXC_INFO":
            continue
        following = [item.opname for item in instructions[index + 1 : index + 3]]
        lines = [item.positions.lineno for item in instructions[index:] if item.positions]
        location = (code.co_filename, next(filter(None, lines), code.co_firstlineno))
        if not any(following[: len(handler)] == handler for handler in _SUPPORTED_HANDLERS):
            text = "it has `finally`, `with` or a tuple of errors. Use `except Exception`, or an `if`"
            raise UnsupportedError(text, location)
        cleanup = next(entry.target for entry in entries if entry.start <= instruction.offset < entry.end)
        is_nested = any(entry.start <= cleanup < entry.end and entry.target != cleanup for entry in entries)
        if is_nested or is_inner_function or any(isinstance(item, CodeType) for item in code.co_consts):
            text = "it has a `try` with another, an inner function or a comprehension. Move it to a helper"
            raise UnsupportedError(text, location)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            check_exception_handlers(constant, is_inner_function=True)


def add_unbound_local_checks(state: Any) -> None:
    """Raise UnboundLocalError at run time for a local variable that has no value."""
    blocks = state.func_ir.blocks
    scope = blocks[min(blocks)].scope
    flags = {name: scope.redefine("$bound", state.func_ir.loc) for name in _find_possibly_unbound(state)}
    for label, block in blocks.items():
        builder = StatementBuilder(scope, block.loc)
        builder.body += [_set_flag(flag, False) for flag in flags.values() if label == min(blocks)]
        for statement in block.body:
            builder.location = statement.loc
            for name in sorted(flags.keys() & _get_names_read(statement)):
                text = builder.assign(ir.Const(name.partition(".")[0], statement.loc))
                builder.assign(builder.apply(_check_bound, flags[name], text))
            builder.body.append(statement)
            if isinstance(statement, ir.Assign) and statement.target.name in flags:
                builder.body.append(_set_flag(flags[statement.target.name], True))
        block.body = builder.body


def convert_literals_to_tuples(state: Any) -> None:
    """Convert the containers in `x in {a, b}` and `np.array([a, b])`, which nothing else uses."""
    function_ir = state.func_ir
    for block in function_ir.blocks.values():
        for statement in block.find_insts(ir.Assign):
            value, operation = statement.value, getattr(statement.value, "op", None)
            if isinstance(value, ir.Const) and isinstance(value.value, frozenset):
                statement.value = ir.Const(tuple(value.value), statement.loc)
            elif operation == "binop" and value.fn is operator.contains:
                _convert_to_tuple(function_ir, value.lhs)  # the container comes first
            elif operation == "call" and value.args:
                callee = find_definition(function_ir, value.func)
                if getattr(callee, "attr", None) == "array" and _is_numpy(function_ir, callee.value):
                    _convert_to_tuple(function_ir, value.args[0])


def _is_numpy(function_ir: Any, variable: Any) -> bool:
    return getattr(find_definition(function_ir, variable), "value", None) is np


def _convert_to_tuple(function_ir: Any, variable: Any) -> None:
    """A temporary that is used twice is being extended, as in a comprehension, so it is left alone."""
    statements = [statement for block in function_ir.blocks.values() for statement in block.body]
    use_count = sum(variable.name in _get_names_read(statement) for statement in statements)
    for statement in statements if variable.is_temp and use_count == 1 else ():
        if isinstance(statement, ir.Assign) and statement.target.name == variable.name:
            value = statement.value
            if getattr(value, "op", None) in ("build_set", "build_list") and value.items:
                statement.value = ir.Expr.build_tuple(value.items, statement.loc)
                for item in value.items if value.op == "build_list" else ():
                    _convert_to_tuple(function_ir, item)


def _find_possibly_unbound(state: Any) -> list[str]:
    """Python itself reads the variables of closures and comprehensions while they are empty."""
    code, blocks = state.func_id.code, state.func_ir.blocks
    saved = {item.argval for item in get_instructions(code) if item.opname == "LOAD_FAST_AND_CLEAR"}
    local_names = {*code.co_varnames} - {*code.co_cellvars} - saved
    uses, entry = compute_use_defs(blocks), min(blocks)
    names = {name for used in uses.usemap.values() for name in used if name.partition(".")[0] in local_names}

    def is_read_before_assignment(name: str) -> bool:
        reached = [entry]
        for label in reached:
            if name in uses.usemap[label]:
                return True
            if name not in uses.defmap[label]:
                reached += {*blocks[label].terminator.get_targets()} - {*reached}
        return False

    return sorted(filter(is_read_before_assignment, names))


def _get_names_read(statement: Any) -> set[str]:
    value = statement.value if isinstance(statement, ir.Assign) else statement
    if isinstance(value, ir.Var):
        return {value.name}
    return {variable.name for variable in value.list_vars()} if isinstance(value, ir.Inst) else set()


def _set_flag(flag: Any, value: bool) -> Any:
    return ir.Assign(ir.Const(value, flag.loc), flag, flag.loc)


@rule()
def _check_bound(is_bound: Any, name: Any) -> Lowering:
    def emit_ir(emitter: Emitter, flag: Any, _: Any) -> Any:
        text = f"cannot access local variable {name.literal_value!r} where it is not associated with a value"
        emitter.raise_if(emitter.builder.not_(flag), UnboundLocalError, text)
        return emitter.get_null(types.none)

    return Lowering(types.none, emit_ir)
