"""Checks that a callable accepts given arguments. They avoid `inspect`, which is slow to import.

Only a call that is certain to fail is reported. So `__wrapped__` and `__signature__` are ignored, because a
wrapper may supply or drop arguments, and a callable of an unknown type passes.
"""

import functools
from collections.abc import Collection
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

_CO_VARARGS, _CO_VARKEYWORDS = 0x04, 0x08
_MAX_DEPTH = 16  # The longest chain of delegating callables that is followed.
_PLACEHOLDER = getattr(functools, "Placeholder", object())  # from Python 3.14


def find_call_error(function: Any, count: int, keywords: Collection[str] = (), depth: int = 0) -> str | None:
    """Return why `function` rejects `count` positional arguments and `keywords`, or None if it may accept."""
    cls = type(function)  # `isinstance` would also match a mock that has a spec.
    if _is_function(function):
        return _find_binding_error(function, count, keywords)
    if depth > _MAX_DEPTH:
        return None
    if cls is MethodType:
        return find_call_error(function.__func__, count + 1, keywords, depth + 1)
    if cls is functools.partial:
        count += sum(argument is not _PLACEHOLDER for argument in function.args)
        return find_call_error(function.func, count, {*keywords, *function.keywords}, depth + 1)
    if cls is BuiltinFunctionType:
        return None if keywords else _find_builtin_error(function, count)
    if cls is type:
        has_default_new = get_class_attribute(function, "__new__") is object.__new__
        return (
            find_method_error(function, "__init__", count, keywords, depth + 1) if has_default_new else None
        )
    return find_method_error(cls, "__call__", count, keywords, depth + 1)


def find_method_error(
    cls: type, name: str, count: int, keywords: Collection[str] = (), depth: int = 0
) -> str | None:
    """Return why the method `name` of an instance of `cls` rejects the arguments, or None."""
    method = get_class_attribute(cls, name)
    if type(method) is functools.partialmethod:
        count += sum(argument is not _PLACEHOLDER for argument in method.args)
        keywords, method = {*keywords, *method.keywords}, method.func
        count += not hasattr(method, "__get__")  # partialmethod then passes the instance itself
    if _is_function(method):
        return _find_binding_error(method, count + 1, keywords)
    if type(method) is staticmethod:
        return find_call_error(method.__func__, count, keywords, depth)
    if type(method) is classmethod and _is_function(method.__func__):
        return _find_binding_error(method.__func__, count + 1, keywords)
    if type(method) is MethodType or (callable(method) and not hasattr(type(method), "__get__")):
        return find_call_error(method, count, keywords, depth)
    return None


def get_class_attribute(cls: type, name: str) -> Any:
    """Return an attribute of `cls` or its bases without invoking its `__get__`, or None."""
    for base in cls.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return None


def _is_function(value: object) -> bool:
    cls = type(value)
    return cls is FunctionType or cls.__name__ == "cython_function_or_method"


def _find_binding_error(function: Any, count: int, keywords: Collection[str]) -> str | None:
    code = function.__code__
    if code is None or (count == code.co_argcount and not keywords and not code.co_kwonlyargcount):
        return None
    positional_count, names = code.co_argcount, code.co_varnames
    if count > positional_count and not code.co_flags & _CO_VARARGS:
        return _describe_excess_arguments(count - positional_count)
    keyword_names = names[code.co_posonlyargcount : positional_count + code.co_kwonlyargcount]
    for keyword in sorted(keywords):
        if keyword not in keyword_names and not code.co_flags & _CO_VARKEYWORDS:
            return f"it has no keyword parameter {keyword!r}"
        if keyword in keyword_names and keyword in names[: min(count, positional_count)]:
            return f"its parameter {keyword!r} would get two values"
    required = names[count : max(positional_count - len(function.__defaults__ or ()), 0)]
    required += names[positional_count : positional_count + code.co_kwonlyargcount]
    for name in required:
        if name not in (function.__kwdefaults__ or ()) and not (name in keywords and name in keyword_names):
            return f"its parameter {name!r} would get no value"
    return None


def _find_builtin_error(function: Any, count: int) -> str | None:
    """Check a builtin. Only fixed-arity signatures, such as "($self, object, /)", are supported."""
    signature = function.__text_signature__ or ""
    if not (signature.startswith("($") and signature.endswith(", /)")):
        return None
    names = signature.split(", ")[1:-1]
    if count == len(names) or not all(name.isidentifier() for name in names):
        return None
    if count > len(names):
        return _describe_excess_arguments(count - len(names))
    return f"its parameter {names[count]!r} would get no value"


def _describe_excess_arguments(excess_count: int) -> str:
    return f"it has {excess_count} positional parameter{'s' * (excess_count > 1)} too few"
