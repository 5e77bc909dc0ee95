"""Parsing and validation of the requests that the inspector's client sends."""

from __future__ import annotations

import json
from typing import NamedTuple, get_type_hints

COMMANDS = (None, "pause", "resume", "step")


class View(NamedTuple):
    """The data that a client requests. `world` and `graph` are server-assigned numbers; None is the first.

    Attributes:
        state: list only the entities in the state with this path.
        id: list only the entity with this id, which is the unparsed user input.
        entity: the id of the selected entity.
        pause_at: pause when the selected entity enters the state with this path.
    """

    world: int | None = None
    graph: int | None = None
    state: str | None = None
    id: str | None = None
    page: int = 0
    entity: str | None = None
    pause_at: str | None = None


_VIEW_FIELD_TYPES = get_type_hints(View)


def parse_request(text: str | bytes) -> tuple[View, str | None]:
    """Return the view and the command in the JSON request `text`. Raise `ValueError` if it is invalid."""
    try:
        request = json.loads(text)
        view, command = View(**request["view"]), request.get("order")
    except (TypeError, KeyError, RecursionError) as error:
        raise ValueError("The request must be a JSON object whose 'view' has only fields of View.") from error
    if command not in COMMANDS or not all(map(isinstance, view, _VIEW_FIELD_TYPES.values())) or view.page < 0:
        raise ValueError("The request has an unknown 'order', a mistyped 'view' field or a negative 'page'.")
    return view, command


def parse_entity_id(text: str | None) -> int | None:
    """Return `text` as an entity id, or None if invalid. Ids are strings, as JavaScript would round them."""
    if text is None or not text.isdecimal() or len(text) > 19:
        return None
    return int(text) if int(text) < 2**63 else None
