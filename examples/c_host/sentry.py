"""The script that host.c loads. The C program exits while a message and two coroutines are still pending."""

from fsmcore import Entity, State, World, receive, sleep


class Sentry(Entity):
    def __init__(self) -> None:
        super().__init__(Watch)

    def print_status(self, text: str) -> None:
        print(f"{self.world.time:.1f}s sentry: {text}")


class Watch(State[Sentry]):
    async def run(self, sentry: Sentry) -> None:
        sentry.print_status("watching")
        noise = await receive("noise")
        sentry.print_status(f"searching {noise.data}")
        await sleep(1.0)
        sentry.change_state(Watch)


async def publish_nightfall() -> None:
    await sleep(600)
    world.publish("night")


world = World()
world.add(Sentry(), id=1)
world.send(1, "relieved", delay=3600)
world.start(publish_nightfall())
