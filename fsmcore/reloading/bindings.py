"""Static analysis of how a module's source binds its top-level variables."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterable
from functools import reduce
from operator import or_

_DEFINITIONS = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


class Bindings:
    """The top-level variables of one source text.

    Attributes:
        reassigned: variables that a loop, several statements or a `global` statement may bind.
        redefined: variables that a loop, or several `def` or `class` statements, may bind.
        calls: the call expression of each variable that is assigned the result of a call.
        chained: variables that are not the last target of their assignment, like `a` in `a = b = create()`.
    """

    def __init__(self, tree: ast.Module) -> None:
        self.calls: dict[str, ast.Call] = {}
        self.chained: set[str] = set()
        counts = self._count_bindings(tree.body)
        self.reassigned = {name for (name, _), count in counts.items() if count > 1}
        self.reassigned.update(*(node.names for node in ast.walk(tree) if isinstance(node, ast.Global)))
        self.redefined = {name for (name, kind), count in counts.items() if kind == "def" and count > 1}

    def is_constructor_call(self, variable: str, cls: type) -> bool:
        """Return whether the call assigned to `variable` has exactly one `cls(...)` or `cls.method(...)`."""
        nodes = ast.walk(self.calls[variable]) if variable in self.calls else ()
        callees = [node.func for node in nodes if isinstance(node, ast.Call)]
        callees += [callee.value for callee in callees if isinstance(callee, ast.Attribute)]
        return [*map(_get_last_name, callees)].count(cls.__name__) == 1

    def _count_bindings(self, nodes: Iterable[ast.AST]) -> Counter[tuple[str, str]]:
        """Return the maximum number of times `nodes` bind each variable, by "any" statement and by "def"."""
        counts: Counter[tuple[str, str]] = Counter()
        for node in nodes:
            if isinstance(node, _DEFINITIONS):
                if "overload" not in map(_get_last_name, node.decorator_list):
                    counts.update([(node.name, "any"), (node.name, "def")])
            elif isinstance(node, ast.Name):
                counts[node.id, "any"] += isinstance(node.ctx, ast.Store)
            elif isinstance(node, ast.For | ast.While):
                for name, _ in +self._count_bindings(ast.iter_child_nodes(node)):
                    counts.update({(name, "any"): 2, (name, "def"): 2})
            elif branches := _get_branches(node):
                counts.update(reduce(or_, map(self._count_bindings, branches)))
            elif isinstance(node, ast.Assign | ast.AnnAssign):
                if node.value is not None:
                    targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                    counts.update(self._count_bindings(targets))
                    self.chained.update(
                        chained_target.id
                        for chained_target in targets[:-1]
                        if isinstance(chained_target, ast.Name)
                    )
                    for target in targets:
                        self._record_calls(target, node.value)
            elif isinstance(node, ast.Tuple | ast.List | ast.Starred) or not isinstance(node, ast.expr):
                counts.update(self._count_bindings(ast.iter_child_nodes(node)))
        return counts

    def _record_calls(self, target: ast.expr, value: ast.expr) -> None:
        if isinstance(target, ast.Name) and isinstance(value, ast.Call):
            self.calls[target.id] = value
        elif isinstance(target, ast.Tuple | ast.List) and isinstance(value, ast.Tuple | ast.List):
            for pair in zip(target.elts, value.elts, strict=False):
                self._record_calls(*pair)


def _get_branches(node: ast.AST) -> list[list[ast.stmt]]:
    """Return the alternative blocks of `node`, or an empty list if it is not a conditional statement."""
    if isinstance(node, ast.If):
        return [node.body, node.orelse]
    if isinstance(node, ast.Match):
        return [case.body for case in node.cases]
    if isinstance(node, ast.Try):
        blocks = [node.body + node.orelse, *(handler.body for handler in node.handlers)]
        return [block + node.finalbody for block in blocks]
    return []


def _get_last_name(node: ast.expr) -> str:
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""
