"""A small brawler in which every timing, combo and decision is an edge of a graph."""

import os

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
