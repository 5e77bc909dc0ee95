"""A game from its patcher to its pause menu: a strict graph, coroutines, events and the state stack.

Run it with `fsmcore demo flow`.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from fsmcore import Entity, Graph, Message, Pop, Push, State, World, next_frame, receive, sleep, until
from fsmcore.demos import patcher


@dataclass(frozen=True)
class ConnectServer:
    """An application-defined event. The class is the message kind, and the instance is the message data."""

    account: str
    password: str = field(repr=False)


class Game(Entity):
    """The whole game is one entity, and its screens are the states."""

    def __init__(self) -> None:
        super().__init__(graph=SCREENS)
        self.account = ""
        self.frames = self.physics_steps = 0

    def show(self, line: str) -> None:
        print(f"[{self.world.time:5.2f}s] {line}")


class Init(State[Game]):
    """Loads one asset per frame, so that the window stays responsive."""

    async def run(self, game: Game) -> None:
        for asset in ("fonts", "sounds", "maps"):
            await next_frame()
            game.show(f"Init: Loaded the {asset}.")


class Login(State[Game]):
    """Waits for `ConnectServer`, which an edge of the graph handles."""

    def enter(self, game: Game) -> None:
        game.show("Login: Who goes there?")


class Town(State[Game]):
    """The gameplay screen. While the pause menu is pushed, it gets no updates and its timer is paused."""

    def enter(self, game: Game) -> None:
        game.frames = game.physics_steps = 0
        game.fsm.set_timer("bell", 2.0, repeat=True)
        game.show(f"Town: Welcome, {game.account}. The bell rings after every 2 s of play.")

    def update(self, game: Game, dt: float) -> None:
        game.frames += 1

    def fixed_update(self, game: Game, dt: float) -> None:
        game.physics_steps += 1

    def on_message(self, game: Game, msg: Message) -> bool:
        match msg:
            case Message("bell"):
                game.show("Town: Dong!")
            case Message("key", "escape"):
                game.fsm.push_state("PauseMenu")
            case _:
                return False
        return True

    def pause(self, game: Game) -> None:
        game.show(f"Town: Paused at frame {game.frames}.")

    def resume(self, game: Game) -> None:
        game.show(f"Town: Resumed at frame {game.frames}.")

    def exit(self, game: Game) -> None:
        game.show(f"Town: Logged out after {game.frames} frames and {game.physics_steps} physics steps.")
        game.account = ""


class PauseMenu(State[Game]):
    """A menu pushed over `Town`. It has no per-frame cost while it awaits a key."""

    async def run(self, game: Game) -> None:
        game.show("PauseMenu: [R]esume or [Q]uit?")
        while True:
            match await receive("key"):
                case Message(data="r"):
                    game.fsm.pop_state()
                case Message(data="q"):
                    game.change_state("Login", clear_stack=True)  # This also exits the paused `Town`.


def log_in(game: Game, msg: Message) -> None:
    """Store the account when `Login` transitions to `Town`. A real game would also send the password."""
    game.account = msg.data.account


# The graph is strict: a transition without an edge raises TransitionError.
SCREENS = Graph[Game]("screens", [Init, Login, Town, PauseMenu])
SCREENS.done(Init, Login)  # Taken when `Init.run` returns.
SCREENS.on(Login, ConnectServer, Town, action=log_in)
SCREENS.allow(Town, Push(PauseMenu))
SCREENS.allow(PauseMenu, Pop())
SCREENS.allow(PauseMenu, Login, clear_stack=True)


async def simulate_player(game: Game) -> None:
    """Simulate the player's input."""
    await until(lambda: game.fsm.is_in("Login"))
    await sleep(0.9)
    game.world.publish(ConnectServer("ada", "hunter2"))
    for delay, key in [(1.5, "escape"), (3.0, "r"), (1.0, "escape"), (1.0, "q")]:
        await sleep(delay)
        game.world.send(game, "key", key)


def main() -> None:
    """Patch the game, then play it until the player quits."""
    patcher.main()
    world = World(fixed_dt=1 / 50)
    game = world.add(Game())
    world.subscribe(game, ConnectServer)
    player = world.start(simulate_player(game))
    while not player.done:
        world.update(1 / 30)


if __name__ == "__main__":
    main()
