"""Execution of a script or a module in this process, with the semantics of `python` and `python -m`."""

import argparse
import builtins
import os
import runpy
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import PathFinder, SourceFileLoader
from types import ModuleType, TracebackType

EXIT_INTERRUPTED = 130  # A shell reports 128 + SIGINT for a program that Ctrl-C terminated.
EXIT_USAGE = 2
NEVER_UNLOADED_MODULES = ("fsmcore", "_fsmcore", "__main__")


def add_program_arguments(parser: argparse.ArgumentParser) -> None:
    """Add `-m` and the trailing program arguments to `parser`. Call this after adding the other options."""
    parser.usage = "%(prog)s [options] (script | -m module) [argument ...]"
    parser.allow_abbrev = False  # Otherwise a program option could match a prefix of a command option.
    parser.add_argument("-m", dest="as_module", action="store_true", help="run a module, as python -m does")
    parser.add_argument("program", nargs=argparse.REMAINDER, help="the script or module, and its arguments")


def get_program_argv(args: argparse.Namespace) -> list[str]:
    """Return the script or module name followed by its arguments, without a leading `--`."""
    program_argv: list[str] = args.program
    return program_argv[1:] if program_argv[:1] == ["--"] else program_argv


def validate_program(program_argv: list[str], as_module: bool) -> str | None:
    """Return an error message if `program_argv` is empty or names a missing script, and otherwise None."""
    if not program_argv:
        return "Name the script to run, or a module after -m."
    if not as_module and not os.path.exists(program_argv[0]):
        return f"Cannot run {program_argv[0]!r}: there is no such file. For a module, put -m before it."
    return None


def get_command_import_path() -> list[str]:
    """Return `sys.path` without the working or script directory. Call this before the program runs."""
    return sys.path[0 if sys.flags.safe_path else 1 :]


@contextmanager
def use_import_path(path: list[str]) -> Iterator[None]:
    """Temporarily set `sys.path` to `path`, and unload the modules that shadow a module on `path`.

    This prevents an application module, such as `platform.py`, from replacing one that the command imports.
    """
    original_path, sys.path[:] = sys.path[:], path
    unloaded = _unload_shadowed_modules(path)
    try:
        yield
    finally:
        sys.path[:] = original_path
        sys.modules.update(unloaded)


def run_program(program: str, arguments: list[str], *, as_module: bool) -> int:
    """Run `program` to completion and return its exit status. An exception is printed, not raised."""
    sys.argv = [program, *arguments]
    try:
        if as_module:
            _set_first_import_directory(os.getcwd())
            runpy.run_module(program, {"__builtins__": builtins}, run_name="__main__", alter_sys=True)
        else:
            _run_path(os.path.abspath(program))
        status = 0
    except BaseException as error:
        status = _report_exit(error)
    try:
        _wait_for_threads()
    except KeyboardInterrupt:
        status = status or EXIT_INTERRUPTED
    return status


def _set_first_import_directory(directory: str) -> None:
    if not sys.flags.safe_path:
        sys.path[:1] = [directory]
        _unload_shadowed_modules([directory])


def _unload_shadowed_modules(path: list[str]) -> dict[str, ModuleType]:
    """Remove from `sys.modules`, and return, the modules that resolve to a different file on `path`."""
    shadowed_names = set()
    for name, module in sys.modules.copy().items():
        loaded_spec = (
            getattr(module, "__spec__", None)
            if "." not in name and name not in NEVER_UNLOADED_MODULES
            else None
        )
        found_spec = (
            PathFinder.find_spec(name, path) if loaded_spec is not None and loaded_spec.has_location else None
        )
        if (
            loaded_spec is not None
            and found_spec is not None
            and found_spec.has_location
            and found_spec.origin != loaded_spec.origin
        ):
            shadowed_names.add(name)
    return {
        name: sys.modules.pop(name) for name in [*sys.modules] if name.partition(".")[0] in shadowed_names
    }


def _run_path(path: str) -> None:
    if os.path.isdir(path) or path.endswith((".zip", ".pyz", ".pyc")):
        _set_first_import_directory(os.path.dirname(path) if path.endswith(".pyc") else path)
        runpy.run_path(path, {"__builtins__": builtins}, run_name="__main__")
        return
    # `runpy` cannot set an absolute `__file__` while leaving `sys.argv[0]` as the user typed it.
    _set_first_import_directory(os.path.dirname(os.path.realpath(path)))
    loader = SourceFileLoader("__main__", path)
    main_module = sys.modules["__main__"] = ModuleType("__main__")
    vars(main_module).update(__file__=path, __loader__=loader, __builtins__=builtins, __cached__=None)
    exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), vars(main_module))


def _report_exit(error: BaseException) -> int:
    if not isinstance(error, SystemExit):
        traceback = _strip_launcher_frames(error.__traceback__)
        sys.excepthook(type(error), error.with_traceback(traceback), traceback)
        return EXIT_INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1
    if error.code is None or isinstance(error.code, int):
        return error.code or 0
    print(error.code, file=sys.stderr)
    return 1


def _strip_launcher_frames(traceback: TracebackType | None) -> TracebackType | None:
    while traceback is not None and traceback.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
        traceback = traceback.tb_next
    return traceback


def _wait_for_threads() -> None:
    if any(
        not thread.daemon and thread is not threading.current_thread() for thread in threading.enumerate()
    ):
        # The interpreter calls this at exit. `Thread.join` would block forever on idle thread pool workers.
        threading._shutdown()  # type: ignore[attr-defined]
