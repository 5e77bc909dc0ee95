"""The `fsmcore draw` command."""

import argparse
import os
import runpy
import sys
from contextlib import redirect_stdout
from importlib import import_module
from typing import Any

from _fsmcore.errors import GraphError, format_name_suggestion
from fsmcore.cli.broken_pipe import suppress_broken_pipe
from fsmcore.graph.graph import Graph


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument(
        "graph", metavar="FILE | MODULE:GRAPH", help="a .json or .toml file, or as in game.ai:GUARD"
    )
    parser.add_argument(
        "--format", choices=["mermaid", "dot"], default="mermaid", help="(default: %(default)s)"
    )
    parser.add_argument(
        "--dot", dest="format", action="store_const", const="dot", help="short for --format dot"
    )


def run(args: argparse.Namespace) -> int:
    """Print the diagram, and return the exit status."""
    try:
        with redirect_stdout(sys.stderr):  # Keep the module's import-time output out of the diagram.
            graph = _load_graph(args.graph)
        text = graph.to_dot() if args.format == "dot" else graph.to_mermaid()
    except (GraphError, OSError, ModuleNotFoundError) as error:
        print(f"fsmcore draw: {error}", file=sys.stderr)
        return 1
    with suppress_broken_pipe(sys.stdout):
        sys.stdout.flush()
        sys.stdout.buffer.write(text.encode())  # Mermaid and Graphviz read UTF-8 on every platform.
    return 0


def _load_graph(text: str) -> Graph[Any]:
    from pathlib import Path

    from fsmcore.config.loader import build_graph
    from fsmcore.config.name_resolution import PlaceholderResolver
    from fsmcore.config.source import SUFFIXES, parse_config, read_file

    module, _, attributes = text.rpartition(":")
    if text.lower().endswith(SUFFIXES):
        source = parse_config(Path(text), read_file(Path(text)))
        return build_graph(Graph[Any], source, PlaceholderResolver(source, None))
    if not module or (module.startswith(".") and not module.endswith(".py")):
        raise GraphError(
            f"Give a .json or .toml file, or a module and its graph as in game:GUARD, not {text!r}."
        )
    sys.path.insert(0, os.path.dirname(os.path.abspath(module)))
    value: Any = (
        argparse.Namespace(**runpy.run_path(module)) if module.endswith(".py") else import_module(module)
    )
    for name in attributes.split("."):
        if not hasattr(value, name):
            graphs = [
                attribute for attribute in dir(value) if isinstance(getattr(value, attribute, None), Graph)
            ]
            raise GraphError(f"{module} has no {attributes!r}. {format_name_suggestion(name, graphs)}")
        value = getattr(value, name)
    if not isinstance(value, Graph):
        raise GraphError(f"{text} is not a Graph: it is {value!r}.")
    return value
