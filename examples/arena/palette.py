"""The colours. Red always means danger."""

from pygame import Color

from arena.boss import Boss
from arena.enemies import Brute, Imp
from arena.hero import Hero

NIGHT, STONE, MORTAR = Color("#12131c"), Color("#262a3b"), Color("#2e3348")
WHITE, GREY, GOLD = Color("#f4f4f8"), Color("#9298b4"), Color("#ffd166")
TEAL, RED = Color("#4fe0cf"), Color("#ff4d5e")

COLORS = {Hero: TEAL, Imp: Color("#a5e05a"), Brute: Color("#f29e4c"), Boss: Color("#b07cff")}
