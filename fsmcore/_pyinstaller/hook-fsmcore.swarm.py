"""NumPy and Numba are large, so bundle them only if the application refers to `Swarm`."""

from types import CodeType
from typing import Any

excludedimports = ["llvmlite", "numba", "numpy"]


def hook(api: Any) -> None:
    """Add NumPy and Numba if a module refers to `Swarm`. PyInstaller calls this after its import analysis."""
    for module in api.module_graph.iter_graph():
        is_fsmcore_module = module.identifier.partition(".")[0] in ("fsmcore", "_fsmcore")
        if not is_fsmcore_module and _references_swarm(getattr(module, "code", None)):
            api.add_imports("numpy", "numba")
            return


def _references_swarm(code: object) -> bool:
    return isinstance(code, CodeType) and (
        "Swarm" in code.co_names or any(map(_references_swarm, code.co_consts))
    )
