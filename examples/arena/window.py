"""The window's main loop, which converts key events to messages and contains no game rules."""

import pygame

from arena.game import Game
from arena.hud import SIZE, draw_hud
from arena.scene import draw_scene

KEYS = {
    "up": [pygame.K_w, pygame.K_UP],
    "down": [pygame.K_s, pygame.K_DOWN],
    "left": [pygame.K_a, pygame.K_LEFT],
    "right": [pygame.K_d, pygame.K_RIGHT],
    "attack": [pygame.K_j, pygame.K_x],
    "dodge": [pygame.K_k, pygame.K_SPACE],
    "pause": [pygame.K_ESCAPE],
    "confirm": [pygame.K_RETURN],
}
MESSAGE_KINDS_BY_KEY = {key: kind for kind, keys in KEYS.items() for key in keys}


def play_game(game: Game) -> None:
    pygame.display.init()
    pygame.font.init()
    pygame.display.set_caption("Arena")
    screen = pygame.display.set_mode(SIZE)
    clock = pygame.Clock()
    pressed_keys: set[str] = set()

    while not game.fsm.is_in("Closed"):
        for event in pygame.event.get():
            if event.type == pygame.QUIT:
                game.fsm.send("close")
            elif event.type == pygame.KEYDOWN and event.key in MESSAGE_KINDS_BY_KEY:
                pressed_keys.add(MESSAGE_KINDS_BY_KEY[event.key])
                game.fsm.send(MESSAGE_KINDS_BY_KEY[event.key])
            elif event.type == pygame.KEYUP and event.key in MESSAGE_KINDS_BY_KEY:
                pressed_keys.discard(MESSAGE_KINDS_BY_KEY[event.key])
        game.hero.stick.update(
            ("right" in pressed_keys) - ("left" in pressed_keys),
            ("down" in pressed_keys) - ("up" in pressed_keys),
        )

        game.fsm.update(min(clock.tick(60) / 1000, 0.05))
        draw_scene(screen, game.arena)
        draw_hud(screen, game)
        pygame.display.flip()
    pygame.quit()
