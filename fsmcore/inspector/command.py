"""`fsmcore inspect`: inspect an unmodified program."""

import argparse
import sys

from fsmcore.inspector.inspector import Inspector
from fsmcore.profiler.launch import (
    EXIT_USAGE,
    add_program_arguments,
    get_command_import_path,
    get_program_argv,
    run_program,
    use_import_path,
    validate_program,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `fsmcore inspect` to `parser`."""
    parser.add_argument("--port", type=int, default=0, help="listen on this port (default: any free one)")
    add_program_arguments(parser)


def run(args: argparse.Namespace) -> int:
    """Run the program with an inspector attached, and return the program's exit status."""
    program_argv = get_program_argv(args)
    if error_message := validate_program(program_argv, args.as_module):
        return _report_usage_error(error_message)
    try:
        with use_import_path(get_command_import_path()):
            inspector = Inspector(port=args.port)
    except (ModuleNotFoundError, ValueError) as error:
        return _report_usage_error(str(error))
    except OSError as error:
        return _report_usage_error(f"Cannot listen on port {args.port}: {error.strerror}.")
    with inspector:
        print(f"fsmcore inspect: open {inspector.url}", file=sys.stderr, flush=True)
        return run_program(program_argv[0], program_argv[1:], as_module=args.as_module)


def _report_usage_error(error_message: str) -> int:
    print(f"fsmcore inspect: {error_message}", file=sys.stderr)
    return EXIT_USAGE
