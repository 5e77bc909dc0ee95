"""`super().name` in a compiled hook, which Numba cannot read. It becomes the attribute "super().name"."""

from __future__ import annotations

import re
from dis import get_instructions, opmap
from types import CodeType
from typing import Any

from fsmcore.swarm.compiler.diagnostics import UnsupportedError
from fsmcore.swarm.compiler.numba_backend import ir

SUPER = "super()."
# What follows the load of `super`, before Python 3.12 and since.
_LOOKUP = re.compile(r"PRECALL CALL LOAD_(METHOD|ATTR) |LOAD_DEREF LOAD_(FAST\w*|DEREF) LOAD_SUPER_ATTR ")
_MAX_NAMES = 128  # the number of names that an instruction can index without an EXTENDED_ARG prefix


def replace_super_lookups(code: CodeType) -> CodeType:
    """Each lookup becomes the load of a global of that name, which needs no more bytes."""
    instructions, names, bytecode = list(get_instructions(code)), list(code.co_names), bytearray(code.co_code)
    for index, instruction in enumerate(instructions):
        if instruction.opname != "LOAD_GLOBAL" or instruction.argval != "super":
            continue
        first, _, last, following = (instructions[index + 1 : index + 5] + [instruction] * 4)[:4]
        match = _LOOKUP.match("".join(f"{item.opname} " for item in instructions[index + 1 : index + 4]))
        flags = (last.arg or 0) if last.opname == "LOAD_SUPER_ATTR" else last.opname == "LOAD_METHOD"
        is_called, has_arguments = flags & 1, flags & 2
        if not match or has_arguments or "__class__" not in code.co_freevars or len(names) >= _MAX_NAMES:
            raise UnsupportedError(
                f"{code.co_name} uses super in a way that does not compile. "
                "Write super().name, with no arguments, in a method of a class"
            )
        bytecode[instruction.offset + 1] = 2 * len(names) + is_called
        names.append(SUPER + last.argval)
        for offset in range(first.offset, following.offset, 2):
            bytecode[offset : offset + 2] = opmap["NOP"], 0
    return code.replace(co_code=bytes(bytecode), co_names=tuple(names))


def attach_super_to_self(function_ir: Any) -> None:
    """Make those globals attributes of the first argument."""
    for block in function_ir.blocks.values():
        for statement in block.find_insts(ir.Assign):
            if isinstance(statement.value, ir.Global) and statement.value.name.startswith(SUPER):
                instance = block.scope.get_exact(function_ir.arg_names[0])
                statement.value = ir.Expr.getattr(instance, statement.value.name, statement.loc)
