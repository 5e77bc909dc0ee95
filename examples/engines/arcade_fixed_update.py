"""arcade: a bouncing ball. The engine runs the physics steps, so the world uses `fixed_dt=None`."""

import arcade

from fsmcore import State, StateMachine, World, sleep

GRAVITY, FLOOR = 2000.0, 20.0


class Ball(arcade.SpriteCircle):
    """A sprite that is also an entity. Any object with an `fsm` qualifies, so it needs no `Entity` base."""

    def __init__(self) -> None:
        super().__init__(20, arcade.color.ORANGE, center_x=240, center_y=300)
        self.fsm: StateMachine[Ball] = StateMachine(self, Bouncing)
        self.bounces = 0


class Bouncing(State[Ball]):
    def fixed_update(self, ball: Ball, dt: float) -> None:
        ball.change_y -= GRAVITY * dt
        ball.center_y += ball.change_y * dt
        if ball.center_y <= FLOOR:
            ball.center_y = FLOOR
            ball.change_y *= -0.5
            ball.bounces += 1
            if ball.change_y < 100:
                ball.fsm.change_state(Resting)


class Resting(State[Ball]):
    async def run(self, ball: Ball) -> None:
        print(f"at rest after {ball.bounces} bounces")
        ball.color = arcade.color.GRAY
        await sleep(0.5)
        arcade.exit()


class Game(arcade.Window):
    def __init__(self) -> None:
        super().__init__(480, 360, "Bounce", fixed_rate=1 / 120)
        self.world = World(fixed_dt=None)
        self.balls: arcade.SpriteList[Ball] = arcade.SpriteList()
        self.balls.append(self.world.add(Ball()))

    def on_fixed_update(self, delta_time: float) -> None:
        self.world.fixed_update(delta_time)

    def on_update(self, delta_time: float) -> None:
        self.world.update(delta_time)

    def on_draw(self) -> None:
        self.clear()
        self.balls.draw()


if __name__ == "__main__":
    Game().run()
