"""The inspector: a live web page that shows the machines of a running application."""

from fsmcore.inspector.inspector import Inspector

__all__ = ["Inspector"]
