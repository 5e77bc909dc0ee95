"""asyncio: a server updates the world, while threads submit the players' input through `post`."""

import asyncio
import time

from fsmcore import Entity, Message, State, World

TICK_INTERVAL = 1 / 30


class Player(Entity):
    def __init__(self, name: str) -> None:
        super().__init__(Lobby)
        self.name = name
        self.position = 0


class Lobby(State[Player]):
    def on_message(self, player: Player, msg: Message) -> None:
        if msg.kind == "ready":
            player.change_state(Playing)


class Playing(State[Player]):
    def on_message(self, player: Player, msg: Message) -> None:
        match msg:
            case Message("move", steps):
                player.position += steps
            case Message("quit"):
                player.world.remove(player)

    def exit(self, player: Player) -> None:
        print(f"{player.name} left at {player.position}")


def read_input(world: World, player_id: int, lines: list[str]) -> None:
    """Post `lines` from a worker thread, simulating blocking socket reads. `post` is thread-safe."""
    for line in lines:
        time.sleep(0.02)
        command, _, number = line.partition(" ")
        world.post(player_id, command, int(number or 0))


async def run_update_loop(world: World) -> None:
    """Update `world` at a fixed rate until it is empty. Sleeping until an absolute deadline avoids drift."""
    loop = asyncio.get_running_loop()
    deadline = loop.time()
    while len(world):
        world.update(TICK_INTERVAL)
        deadline += TICK_INTERVAL
        await asyncio.sleep(deadline - loop.time())


async def main() -> None:
    world = World()
    input_by_player = {
        "Ada": ["ready", "move 3", "move 4", "quit"],
        "Bo": ["move 100", "ready", "move -2", "quit"],  # `Lobby` ignores the first move.
    }
    async with asyncio.TaskGroup() as tasks:
        for name, lines in input_by_player.items():
            player = world.add(Player(name))
            tasks.create_task(asyncio.to_thread(read_input, world, player.id, lines))
        tasks.create_task(run_update_loop(world))


if __name__ == "__main__":
    asyncio.run(main())
