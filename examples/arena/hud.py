"""Drawing of the HUD: health bars, the hero's state path, the key legend and the menus."""

import pygame
from pygame import Color, Rect, Surface

from arena.actors import FLOOR
from arena.boss import Boss
from arena.game import MENU, Game
from arena.palette import COLORS, GOLD, GREY, RED, TEAL, WHITE
from arena.shapes import draw_bar, draw_text
from arena.waves import Announce

SIZE = (960, 560)
LEGEND = {
    "WASD / arrows": "move",
    "J / X": "attack, three times for a combo",
    "K / Space": "dodge",
    "Esc": "pause",
}


def draw_hud(screen: Surface, game: Game) -> None:
    hero = game.hero
    draw_bar(screen, Rect(FLOOR.left, 16, 300, 14), hero.health / hero.max_health, TEAL)
    label = draw_text(screen, "hero.fsm.path", 22, GREY, midleft=(FLOOR.left, 47))
    draw_text(screen, hero.fsm.path or "", 26, TEAL, midleft=(label.right + 12, 47))

    for boss in game.arena:
        if isinstance(boss, Boss):
            draw_bar(
                screen, Rect(FLOOR.right - 400, 16, 400, 14), boss.health / boss.max_health, COLORS[Boss]
            )
            draw_text(screen, "The Warden", 26, COLORS[Boss], midright=(FLOOR.right, 47))

    draw_legend(screen)

    if game.fsm.is_in("Title"):
        draw_overlay(screen, "Arena", TEAL, "Stay out of the red, or dodge through it. Press Enter.")
    elif game.fsm.is_in("Won"):
        draw_overlay(screen, "Victory", GOLD, "Press Enter to play again.")
    elif game.fsm.is_in("Lost"):
        draw_overlay(screen, "Defeat", RED, "Press Enter to try again.")
    elif game.fsm.is_in("Paused"):
        draw_overlay(screen, "Paused", WHITE, "Choose with up, down and Enter.")
        for row, item in enumerate(MENU):
            color = GOLD if game.fsm.is_in(item) else GREY
            draw_text(screen, item, 40, color, center=(FLOOR.centerx, 310 + 44 * row))
    elif isinstance(announce := game.referee.fsm.current, Announce):
        draw_text(screen, announce.title, 72, GOLD, center=(FLOOR.centerx, 170))


def draw_legend(screen: Surface) -> None:
    x, y = FLOOR.left, FLOOR.bottom + 27
    for keys, description in LEGEND.items():
        key_rect = draw_text(screen, keys, 21, WHITE, midleft=(x + 8, y)).inflate(16, 12)
        pygame.draw.rect(screen, GREY, key_rect, 1, border_radius=5)
        x = draw_text(screen, description, 21, GREY, midleft=(key_rect.right + 8, y)).right + 30


def draw_overlay(screen: Surface, title: str, color: Color, hint: str) -> None:
    screen.fill((80, 80, 90), FLOOR, pygame.BLEND_MULT)
    draw_text(screen, title, 96, color, center=(FLOOR.centerx, 180))
    draw_text(screen, hint, 28, WHITE, center=(FLOOR.centerx, 245))
