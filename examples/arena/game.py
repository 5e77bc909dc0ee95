"""The screens: title, fight, pause menu, and the two endings. Each key press is a message to this machine."""

from arena.hero import Hero
from arena.waves import Referee
from fsmcore import ANY, Graph, Message, State, StateMachine, World

MENU = ["Resume", "Restart", "Quit"]


class Game:
    """The owner of the screen machine, which is standalone so that the menu works while `arena` is paused."""

    def __init__(self, seed: int = 0) -> None:
        self.arena = World(seed=seed)
        self.reset()
        self.fsm = StateMachine(self, graph=SCREENS)
        self.fsm.start()

    def reset(self, msg: Message | None = None) -> None:
        self.arena.clear()
        self.hero = self.arena.add(Hero())
        self.referee = self.arena.add(Referee())


class Playing(State[Game]):
    """The only state that updates the arena. In all others, timers, cooldowns and buffers are paused."""

    def update(self, game: Game, dt: float) -> None:
        game.arena.update(dt)

    def on_message(self, game: Game, msg: Message) -> None:
        game.arena.send(game.hero, msg.kind)


def build_screen_graph() -> Graph[Game]:
    g = Graph[Game]("screens", ["Title", Playing, "Paused", "Won", "Lost", "Closed"])
    g.on("Title", "confirm", Playing)

    g.when(Playing, lambda game: game.hero not in game.arena, "Lost")
    g.when(Playing, lambda game: game.referee.fsm.is_in("Victory"), "Won")
    g.on(["Won", "Lost"], "confirm", Playing, action=Game.reset)

    # The menu's cursor is the active child of Paused.
    g.nest("Paused", MENU)
    for item, next_item in zip(MENU, MENU[1:] + MENU[:1], strict=True):
        g.on(item, "down", next_item)
        g.on(next_item, "up", item)
    g.on(Playing, "pause", "Paused")
    g.on("Paused", "pause", Playing)
    g.on("Resume", "confirm", Playing)
    g.on("Restart", "confirm", Playing, action=Game.reset)
    g.on("Quit", "confirm", "Closed")

    g.on(ANY, "close", "Closed")
    g.final("Closed")
    return g


SCREENS = build_screen_graph()
