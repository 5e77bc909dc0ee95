"""Rendering of a diagram in Graphviz's DOT language."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from fsmcore.diagrams.diagram import ACTIVE_FILL, ACTIVE_LINE, Box, Diagram, escape_unprintable

DEFAULT_ATTRIBUTES = [
    'graph [compound=true, fontname="Helvetica", labelloc=t]',
    'node [shape=box, style="rounded,filled", fillcolor=white, fontname="Helvetica"]',
    'edge [fontname="Helvetica", fontsize=11]',
]
INITIAL_ATTRIBUTES = "shape=point, width=0.15, fillcolor=black"
CHOICE_ATTRIBUTES = 'shape=diamond, style=filled, label="", width=0.3, height=0.3'
CAPTION_ATTRIBUTES = 'shape=plain, style="", fontsize=11'


def render_diagram(diagram: Diagram) -> str:
    """Return `diagram` as a DOT `digraph`. A state with children becomes a cluster."""
    root = diagram.root
    captions: defaultdict[Box | None, list[str]] = defaultdict(list)
    arrows = [_render_incoming_edge(box.id, box.initial) for box in root.walk() if box.initial is not None]
    for (source, target), labels in diagram.arrows.items():
        label = "label=" + _format_label([f" {text} " for text in labels])
        if source.children or target.children:
            # Graphviz clips an arrow at a cluster's border without moving its label, so use a label node.
            caption = f"{source.id}_{target.id}"
            captions[_find_common_ancestor(source, target)].append(
                caption + _format_attributes([label, CAPTION_ATTRIBUTES])
            )
            arrows += [_render_outgoing_edge(source, caption), _render_incoming_edge(caption, target)]
        else:
            arrows.append(f"{source.id} -> {target.id} [{label}]")
    lines = [
        *DEFAULT_ATTRIBUTES,
        f"label={_format_label([root.name])}",
        *_render_children(root, captions),
        *arrows,
    ]
    return "".join(f"{line}\n" for line in ["digraph {", *_indent_lines(lines), "}"])


def _render_children(parent: Box, captions: defaultdict[Box | None, list[str]]) -> Iterator[str]:
    if parent.initial is not None:
        yield f"{parent.id} [{INITIAL_ATTRIBUTES}]"
    for box in parent.children:
        attributes = _get_box_attributes(box, dashed=box.pseudo or parent.parallel)
        if box.children:
            yield from [
                f"subgraph cluster_{box.id} {{",
                *_indent_lines([*attributes, *_render_children(box, captions)]),
                "}",
            ]
        else:
            yield box.id + _format_attributes([CHOICE_ATTRIBUTES] if box.choice else attributes)
    yield from captions[parent]


def _get_box_attributes(box: Box, dashed: bool) -> list[str]:
    attributes = [f"label={_format_label([box.name, *box.annotations])}"]
    if box.children:  # A cluster inherits every attribute that it does not set.
        attributes.append('style="rounded,dashed"' if dashed else "style=rounded")
    elif dashed:
        attributes.append('style="rounded,filled,dashed"')
    if box.final:
        attributes.append("peripheries=2")
    if box.active:
        attributes += [f'color="{ACTIVE_LINE}"', "penwidth=2"]
    elif box.children:
        attributes += ["color=black", "penwidth=1"]
    if box.active and not box.children:
        attributes.append(f'fillcolor="{ACTIVE_FILL}"')
    return attributes


def _find_common_ancestor(source: Box, target: Box) -> Box | None:
    """Return the innermost box that contains both `source` and `target`."""
    box = source.parent
    while box is not None and not box.contains(target):
        box = box.parent
    return box


# A DOT edge cannot end at a cluster. Incoming edges use the cluster's first node, and outgoing ones its last.


def _render_incoming_edge(tail: str, target: Box) -> str:
    first = next(box for box in target.walk() if not box.parallel)
    return f"{tail} -> {first.id}" + _format_attributes(
        [f"lhead=cluster_{target.id}"] if target.children else []
    )


def _render_outgoing_edge(source: Box, head: str) -> str:
    *_, last = (box for box in source.walk() if box is source or not box.pseudo)
    clip = [f"ltail=cluster_{source.id}"] if source.children else []
    return f"{last.id} -> {head}" + _format_attributes([*clip, "arrowhead=none"])


def _format_attributes(attributes: list[str]) -> str:
    return f" [{', '.join(attributes)}]" if attributes else ""


def _indent_lines(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _format_label(lines: list[str]) -> str:
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(escape_unprintable(line).translate(escapes) for line in lines) + '"'
