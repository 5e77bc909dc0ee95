"""The `fsmcore` command."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module

from fsmcore import __version__
from fsmcore.cli import draw_command
from fsmcore.cli.broken_pipe import suppress_broken_pipe
from fsmcore.inspector import command as inspect_command
from fsmcore.profiler import command as profile_command

DEMOS = {
    "stew": "Bob and Elsa, with states, messages and timers",
    "flow": "a patcher, a login screen and a pause menu",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    parser = argparse.ArgumentParser(prog="fsmcore", description="State machines for Python games.")
    parser.add_argument("--version", action="version", version=f"fsmcore {__version__}")
    commands = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND")

    demo_parser = commands.add_parser(
        "demo", help="play a demo", description="Play a demo in the terminal. The source is in fsmcore/demos."
    )
    demo_parser.add_argument(
        "name",
        nargs="?",
        choices=DEMOS,
        default="stew",
        help="; ".join(f"{name}: {description}" for name, description in DEMOS.items())
        + " (default: %(default)s)",
    )

    draw_parser = commands.add_parser(
        "draw", help="print a graph's diagram", description="Print a graph as Mermaid, or as Graphviz's DOT."
    )
    draw_command.add_arguments(draw_parser)

    profile_parser = commands.add_parser(
        "profile",
        help="measure the time spent in each state",
        description="Run an unchanged program, and report what its state machines cost.",
    )
    profile_command.add_arguments(profile_parser)

    inspect_parser = commands.add_parser(
        "inspect",
        help="watch a game's states live, in a browser",
        description="Run an unchanged program, and serve a live page of its worlds.",
    )
    inspect_command.add_arguments(inspect_parser)

    args = parser.parse_args(argv)
    if args.command == "inspect":
        return inspect_command.run(args)
    if args.command == "profile":
        return profile_command.run(args)
    if args.command == "draw":
        return draw_command.run(args)
    if args.command == "demo":
        with suppress_broken_pipe(sys.stdout):
            import_module(f"fsmcore.demos.{args.name}").main()
    else:
        parser.print_help()
    return 0
