"""Rendering of a diagram as Mermaid text."""

from collections.abc import Iterable, Iterator

from fsmcore.diagrams.diagram import ACTIVE_FILL, ACTIVE_LINE, Box, Diagram, escape_unprintable

STYLES = {
    "pseudo": "stroke-dasharray:4 3",
    "active": f"fill:{ACTIVE_FILL},stroke:{ACTIVE_LINE},stroke-width:2px,color:#000",
    "activeParent": f"stroke:{ACTIVE_LINE},stroke-width:2px",
}


def render_diagram(diagram: Diagram) -> str:
    """Return `diagram` as a Mermaid `stateDiagram-v2`."""
    lines = list(_render_children(diagram.root))
    # Arrows go at the top level, because Mermaid moves a state into any block that mentions it.
    lines += [
        f"{source.id} --> {target.id} : {_format_label(labels)}"
        for (source, target), labels in diagram.arrows.items()
    ]
    for name, style in STYLES.items():
        if ids := [box.id for box in diagram.root.walk() if _get_style(box) == name]:
            lines += [f"classDef {name} {style}", f"class {','.join(ids)} {name}"]
    return "".join(f"{line}\n" for line in ["stateDiagram-v2", *_indent_lines(lines)])


def _get_style(box: Box) -> str | None:
    if box.active:
        return "activeParent" if box.children else "active"
    return "pseudo" if box.pseudo and not box.choice else None


def _render_children(parent: Box) -> Iterator[str]:
    if parent.parallel:
        for region in parent.children:
            yield from [*([] if region is parent.children[0] else ["--"]), *_render_state(region)]
    elif parent.initial is not None:
        # Mermaid 11 fails to lay out some deep diagrams unless the innermost states are declared first.
        inner_first = sorted(parent.children, key=lambda box: not box.children)
        states = [line for box in inner_first for line in _render_state(box)]
        start = f"[*] --> {parent.initial.id}"
        # The last mention of a state determines its parent.
        yield from [*states, start] if parent.initial.parent is parent else [start, *states]


def _render_state(box: Box) -> Iterator[str]:
    declaration = f'state "{_format_label([box.name, *box.annotations])}" as {box.id}'
    if box.children:
        yield from [declaration + " {", *_indent_lines(_render_children(box)), "}"]
    else:
        yield f"state {box.id} <<choice>>" if box.choice else declaration
    if box.final:
        yield f"{box.id} --> [*]"


def _indent_lines(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _format_label(lines: list[str]) -> str:
    return "<br>".join(_escape_markup(escape_unprintable(line) or " ") for line in lines)


def _escape_markup(text: str) -> str:
    """Escape all of `text` but plain words, since Mermaid parses Markdown, HTML, maths and keywords."""
    # Mermaid also decodes these two character pairs in its output, unless a word joiner separates them.
    text = text.replace("\ufb02°", "\ufb02\u2060°").replace("¶ß", "¶\u2060ß")
    return "".join(
        char if _is_safe_character(text, index) else f"#{ord(char)};" for index, char in enumerate(text)
    )


def _is_safe_character(text: str, index: int) -> bool:
    before, char, after = text[:index], text[index], text[index + 1 : index + 2]
    if char == " ":
        return bool(before.strip() and after.strip()) and not before.rstrip().lower().endswith("direction")
    return char.isalnum() or char == "/" or (char in "_." and before[-1:].isalnum() and after.isalnum())
