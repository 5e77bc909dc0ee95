"""Rendering of a graph as SVG, with an index from its states and edges to the SVG elements."""

from __future__ import annotations

import re
import sys
from subprocess import PIPE, Popen
from threading import Thread
from typing import Any

from fsmcore.diagrams import diagram, dot
from fsmcore.graph.model import GraphModel

MAX_SHAPES = 600
MAX_CACHED_LAYOUTS = 100
MAX_CONCURRENT_LAYOUTS = 3
LAYOUT_TIMEOUT = 60  # seconds
# The subprocess enforces its own timeout, because the parent process may be killed first.
LAYOUT_SCRIPT = f"""
import faulthandler, sys
faulthandler.dump_traceback_later({LAYOUT_TIMEOUT}, exit=True)
sys.path[:] = sys.argv[1:]
from pygraphviz import AGraph
sys.stdout.buffer.write(AGraph(string=sys.stdin.buffer.read().decode()).draw(format="svg", prog="dot"))
"""


class LayoutJob:
    """A Graphviz layout of one graph. It runs in a subprocess, because Graphviz can hold the GIL for seconds.

    `result` is empty until the job finishes. It then has the key `svg`, or `note` with an error message.
    """

    def __init__(self, source: str, import_path: list[str]) -> None:
        self.result: dict[str, str] = {}
        try:
            if getattr(sys, "frozen", False) or not sys.executable:
                raise OSError("Graphviz needs a Python interpreter, but this program is frozen or embedded.")
            command = [sys.executable, "-P", "-c", LAYOUT_SCRIPT, *import_path]
            self._process = Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE)
        except OSError as error:
            self.result["note"] = f"This graph is not drawn: {error}"
        else:
            self._thread = Thread(
                target=self._collect_result, args=[source], name="fsmcore layout", daemon=True
            )
            self._thread.start()

    def cancel(self) -> None:
        """Kill the subprocess and join the reader thread, if the layout is still running."""
        if not self.result:
            self._process.kill()
            self._thread.join()

    def _collect_result(self, source: str) -> None:
        svg, error_output = self._process.communicate(source.encode(errors="replace"))
        lines = error_output.decode(errors="replace").splitlines() or ["It was stopped."]
        if not self._process.returncode:
            self.result["svg"] = re.sub(r"\A.*?(?=<svg)", "", svg.decode(), flags=re.DOTALL)
        elif any(line.startswith("Timeout") for line in lines):
            self.result["note"] = f"This graph is not drawn: Graphviz took over {LAYOUT_TIMEOUT} s."
        else:
            self.result["note"] = f"This graph is not drawn: Graphviz failed. {lines[-1]}"


class LayoutCache:
    """A cache of layout jobs, because a client typically alternates between a few graphs."""

    def __init__(self) -> None:
        self._import_path = [*sys.path]  # Copied before the application's directory is added.
        self._layouts: dict[str, LayoutJob] = {}  # Keyed by DOT source.

    def request_layout(self, model: GraphModel | None) -> tuple[dict[str, Any], dict[str, str]]:
        """Return the shape index of `model`'s diagram, and the `result` dict of its layout job.

        In the index, `boxes` maps each state path to its shape id, and `routes` maps each edge to its arrows.
        """
        if model is None:
            return {}, {"note": "These machines have no graph, so there is no diagram."}
        if len(model.states) + len(model.edges) > MAX_SHAPES:
            return {}, {"note": f"This graph has more than {MAX_SHAPES} states and edges, and is not drawn."}
        graph_diagram = diagram.build_diagram(model, None)
        graph_diagram.root.name = ""  # The page already shows the graph's name.
        source = dot.render_diagram(graph_diagram)
        if source not in self._layouts:
            running_keys = [key for key, layout in self._layouts.items() if not layout.result]
            for key in {
                *running_keys[: 1 - MAX_CONCURRENT_LAYOUTS],
                *[*self._layouts][: 1 - MAX_CACHED_LAYOUTS],
            }:
                self._layouts.pop(key).cancel()
            self._layouts[source] = LayoutJob(source, self._import_path)
        return {
            "boxes": [(state.path, graph_diagram.boxes[state.path].id) for state in model.states],
            "routes": [
                (edge_key, [(start.id, end.id) for start, end in arrows])
                for edge_key, arrows in graph_diagram.routes.items()
            ],
        }, self._layouts[source].result

    def close(self) -> None:
        """Cancel all running layout jobs."""
        for layout in self._layouts.values():
            layout.cancel()
