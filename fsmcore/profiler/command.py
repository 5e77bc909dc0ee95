"""`fsmcore profile`: profile an unmodified program."""

import argparse
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import TextIO

from fsmcore.cli.broken_pipe import suppress_broken_pipe
from fsmcore.profiler.formatting import format_duration
from fsmcore.profiler.launch import (
    EXIT_USAGE,
    add_program_arguments,
    get_command_import_path,
    get_program_argv,
    run_program,
    use_import_path,
    validate_program,
)
from fsmcore.profiler.profiler import Profiler, load_html_renderer

EXIT_FAILURE = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `fsmcore profile` to `parser`."""
    parser.add_argument("--trace", metavar="FILE", help="write a Chrome trace, which Perfetto opens")
    parser.add_argument("--html", metavar="FILE", help="write a page of charts; needs the report extra")
    parser.add_argument("--json", metavar="FILE", help="write the full report as JSON")
    parser.add_argument(
        "--budget", metavar="MS", type=float, default=1000 / 60, help="the frame time budget (default: 16.7)"
    )
    parser.add_argument(
        "--fail-over-budget", action="store_true", help="exit with 1 if the p99 frame is over the budget"
    )
    add_program_arguments(parser)


def run(args: argparse.Namespace) -> int:
    """Run the program under a profiler, report, and return the exit status."""
    program_argv, command_import_path = get_program_argv(args), get_command_import_path()
    with use_import_path(command_import_path):
        error_message = _validate_arguments(args, program_argv)
    if error_message:
        print(f"fsmcore profile: {error_message}", file=sys.stderr)
        return EXIT_USAGE
    profiler = Profiler(budget=args.budget / 1e3)
    writers: list[tuple[str | None, Callable[[str], None]]] = [
        (args.json, profiler.save_json),
        (args.trace, profiler.save_trace),
        (args.html, partial(profiler.save_html, title=" ".join(program_argv))),
    ]
    # Capture these first, because the program may change the working directory, replace the streams or fork.
    outputs = [(os.path.abspath(path), save) for path, save in writers if path is not None]
    stdout_stream, stderr_stream, pid = sys.stdout, sys.stderr, os.getpid()
    with profiler:
        status = run_program(program_argv[0], program_argv[1:], as_module=args.as_module)
    if os.getpid() != pid:
        return status

    error_messages = []
    with use_import_path(command_import_path):
        for path, save in outputs:
            try:
                save(path)
            except OSError as error:
                error_messages.append(_format_write_error(path, error))
        if args.fail_over_budget and (budget_error := _check_budget(profiler)):
            error_messages.append(budget_error)
        _print_safely(f"\n{profiler}", stdout_stream)
    for error_message in error_messages:
        _print_safely(f"fsmcore profile: {error_message}", stderr_stream)
    return status or (EXIT_FAILURE if error_messages else 0)


def _validate_arguments(args: argparse.Namespace, program_argv: list[str]) -> str | None:
    """Return an error message if the arguments are invalid, so that the command fails before the run."""
    if error_message := validate_program(program_argv, args.as_module):
        return error_message
    if not 1e-6 <= args.budget <= 1e9:
        return f"--budget must be a positive number of milliseconds, not {args.budget:g}."
    usage_by_path = {} if args.as_module else {os.path.realpath(program_argv[0]): "the program"}
    for option in ("json", "trace", "html"):
        if (path := getattr(args, option)) is None:
            continue
        if (
            existing_usage := usage_by_path.setdefault(os.path.realpath(path), f"--{option}")
        ) != f"--{option}":
            return (
                f"--{option} would overwrite {path!r}, which is also {existing_usage}. Use a different path."
            )
        try:
            _check_writable(path)
        except OSError as error:
            return _format_write_error(path, error)
    try:
        if args.html is not None:
            load_html_renderer()
    except ModuleNotFoundError as error:
        return str(error)
    return None


def _check_writable(path: str) -> None:
    existed = os.path.lexists(path)
    open(path, "a").close()
    if not existed:
        os.remove(path)


def _format_write_error(path: str, error: OSError) -> str:
    return f"Cannot write {path!r}: {error.strerror}."


def _check_budget(profiler: Profiler) -> str | None:
    frames = profiler.report().frames
    if not frames.count:
        return "No frame ran, so --fail-over-budget has no frame time to compare with the budget."
    if frames.p99_over_budget:
        return (
            f"The p99 frame took {format_duration(frames.p99)}, "
            f"over the budget of {format_duration(frames.budget)}."
        )
    return None


def _print_safely(text: str, stream: TextIO) -> None:
    if not stream.closed:
        encoding = stream.encoding or "utf-8"
        with suppress_broken_pipe(stream):
            print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream)
