"""pygame-ce: a Sprite that is an Entity. Slimes cross the screen; click one to squash it."""

import pygame

from fsmcore import Entity, Message, State, World

WIDTH, HEIGHT = 480, 240


class Slime(Entity, pygame.sprite.Sprite):
    image: pygame.Surface
    rect: pygame.FRect

    def __init__(self, name: str, y: float, speed: float) -> None:
        super().__init__(Crawl)
        self.name, self.speed = name, speed
        self.image = pygame.Surface((48, 48))
        self.rect = self.image.get_frect(topleft=(0, y))

    def despawn(self) -> None:
        self.kill()  # This removes the sprite from its pygame groups.
        self.world.remove(self)


class Crawl(State[Slime]):
    def enter(self, slime: Slime) -> None:
        slime.image.fill("limegreen")

    def update(self, slime: Slime, dt: float) -> None:
        slime.rect.x += slime.speed * dt
        if slime.rect.left > WIDTH:
            print(slime.name, "got away")
            slime.despawn()

    def on_message(self, slime: Slime, msg: Message) -> None:
        if msg.kind == "click" and slime.rect.collidepoint(msg.data):
            slime.change_state(Squashed)


class Squashed(State[Slime]):
    def enter(self, slime: Slime) -> None:
        print(slime.name, "is squashed")
        slime.image.fill("darkred")
        slime.fsm.set_timer("fade", 0.5)

    def on_message(self, slime: Slime, msg: Message) -> None:
        if msg.kind == "fade":
            slime.despawn()


def main() -> None:
    pygame.init()
    screen = pygame.display.set_mode((WIDTH, HEIGHT))
    clock = pygame.Clock()
    world = World()
    slimes = pygame.sprite.Group(Slime("Ada", 24, 160), Slime("Bo", 96, 240), Slime("Cy", 168, 200))
    for slime in slimes:
        world.add(slime)
        world.subscribe(slime, "click")

    while slimes:
        for event in pygame.event.get():
            if event.type == pygame.QUIT:
                slimes.empty()
            elif event.type == pygame.MOUSEBUTTONDOWN:
                world.publish("click", event.pos)
        world.update(clock.tick(60) / 1000)
        screen.fill("black")
        slimes.draw(screen)
        pygame.display.flip()
    pygame.quit()


if __name__ == "__main__":
    main()
