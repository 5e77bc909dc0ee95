"""Stateless drawing of the fight: every animation is a function of a state and its `time_in`."""

import pygame
from pygame import Rect, Surface, Vector2

from arena.actors import FLOOR, Actor, Dying, Fading, Fighter, Spark, Stagger
from arena.attacks import STRIKE_TIME, Strike, Windup
from arena.boss import RAM, RUSH_SPEED, RUSH_TIME, Aim, Boss, Rock, Rush
from arena.enemies import Arrive
from arena.hero import Dodge
from arena.palette import COLORS, GOLD, GREY, MORTAR, NIGHT, RED, STONE, TEAL, WHITE
from arena.shapes import (
    build_crescent,
    build_sector,
    build_strip,
    draw_bar,
    draw_text,
    draw_translucent_polygon,
)
from fsmcore import World


def draw_scene(screen: Surface, arena: World) -> None:
    actors = sorted((entity for entity in arena if isinstance(entity, Actor)), key=lambda actor: actor.pos.y)
    fighters = [actor for actor in actors if isinstance(actor, Fighter)]

    draw_floor(screen)
    screen.set_clip(FLOOR)
    for actor in actors:
        draw_attack(screen, actor)
    for fighter in sorted(fighters, key=lambda fighter: not fighter.hostile):  # The hero is drawn last.
        draw_body(screen, fighter)
        if fighter.hostile and not fighter.is_beaten():
            draw_enemy_status(screen, fighter)
    for spark in arena.in_state(Fading):
        draw_spark(screen, spark)
    screen.set_clip(None)


def draw_floor(screen: Surface) -> None:
    screen.fill(NIGHT)
    screen.fill(STONE, FLOOR)
    for row, y in enumerate(range(FLOOR.top, FLOOR.bottom, 55)):
        for x in range(FLOOR.left - 50 * (row % 2), FLOOR.right, 100):
            pygame.draw.rect(screen, MORTAR, Rect(x, y, 101, 56).clip(FLOOR), 1)
    pygame.draw.rect(screen, MORTAR.lerp(GREY, 0.3), FLOOR.inflate(8, 8), 4, border_radius=8)


def draw_attack(screen: Surface, actor: Actor) -> None:
    pos, facing, time = actor.pos, actor.facing, actor.fsm.time_in()
    match actor.fsm.current:
        case Windup(move) if actor.hostile:
            ray, progress = facing * move.reach, time / move.windup
            draw_telegraph(
                screen, build_sector(pos, ray, move.arc), build_sector(pos, ray * progress, move.arc)
            )
            if isinstance(actor, Rock):
                pygame.draw.aacircle(screen, GREY, pos - (0, 500 * (1 - progress**3)), 16)
        case Aim():
            ray = facing * (RUSH_SPEED * RUSH_TIME + RAM.reach)
            draw_telegraph(
                screen, build_strip(pos, ray, RAM.reach), build_strip(pos, ray * time / RAM.windup, RAM.reach)
            )
        case Strike():
            move = actor.current_move
            color, ray = RED if actor.hostile else TEAL, facing * move.reach
            draw_translucent_polygon(
                screen, build_sector(pos, ray, move.arc), color, 170 if actor.hostile else 50
            )
            swoosh = build_crescent(pos, ray, move.arc, 4 + 14 * max(1 - time / STRIKE_TIME, 0))
            pygame.draw.polygon(screen, color, swoosh)
            pygame.draw.aalines(screen, color, True, swoosh)
        case Dodge() | Rush() if isinstance(actor, Fighter):
            for step in (3, 2, 1):
                color = COLORS[type(actor)].lerp(STONE, 0.45 + 0.15 * step)
                pygame.draw.aacircle(screen, color, pos - facing * step * actor.radius * 0.8, actor.radius)
        case _:
            pass


def draw_telegraph(screen: Surface, area: list[Vector2], filled: list[Vector2]) -> None:
    """Draw an attack's `area` and the `filled` part of it. The attack hits when the two are equal."""
    draw_translucent_polygon(screen, area, RED, 35)
    draw_translucent_polygon(screen, filled, RED, 80)
    pygame.draw.aalines(screen, RED, True, area)


def draw_body(screen: Surface, fighter: Fighter) -> None:
    fsm, pos, facing, radius = fighter.fsm, fighter.pos, fighter.facing, fighter.radius
    color = COLORS[type(fighter)]
    if isinstance(fighter, Boss) and (fsm.is_in("Roar") or fsm.is_in("Furious")):
        color = color.lerp(RED, 0.7)
    match fsm.current:
        case Stagger() if fsm.frozen:
            color = WHITE
        case Dying():
            radius *= 1 - fsm.time_in() / Dying.seconds
        case Arrive():
            radius *= min(fsm.time_in() / Arrive.seconds, 1)
            pygame.draw.aacircle(screen, color, pos, 3 * fighter.radius - 2 * radius, 2)
        case _:
            pass

    def get_body_point(distance: float, degrees: float) -> Vector2:
        return pos + facing.rotate(degrees) * radius * distance

    pygame.draw.aacircle(screen, NIGHT, pos + Vector2(0, 3), radius + 2)
    for side in (-1, 1):
        if fighter.hostile:
            horn = [
                get_body_point(0.9, 50 * side),
                get_body_point(1.55, 55 * side),
                get_body_point(0.9, 90 * side),
            ]
            pygame.draw.polygon(screen, color.lerp(WHITE, 0.6), horn)
        else:
            pygame.draw.aacircle(screen, WHITE, get_body_point(1.2, 55 * side), radius * 0.36)
    pygame.draw.aacircle(screen, color, pos, radius)
    for side in (-1, 1):
        pygame.draw.aacircle(screen, NIGHT, get_body_point(0.6, 35 * side), radius * 0.17)


def draw_enemy_status(screen: Surface, enemy: Fighter) -> None:
    x, y = enemy.pos
    rect = Rect(0, 0, 2 * enemy.radius + 10, 5).move_to(midbottom=(x, y - enemy.radius - 10))
    draw_bar(screen, rect, enemy.health / enemy.max_health, COLORS[type(enemy)])
    draw_text(screen, enemy.fsm.path or "", 18, GREY.lerp(WHITE, 0.5), midbottom=(x, rect.top - 2))


def draw_spark(screen: Surface, spark: Spark) -> None:
    age, direction = spark.fsm.time_in() / Fading.seconds, spark.hit.push.normalize()
    color = GOLD if spark.on_enemy else RED
    if age < 0.5:
        for degrees in (-60, -30, 30, 60):
            start, end = (
                spark.pos + direction.rotate(degrees) * distance
                for distance in (20 + 90 * age, 40 + 50 * age)
            )
            pygame.draw.line(screen, color, start, end, 3)
    damage = spark.hit.damage
    draw_text(screen, str(damage), 26 + damage, color, center=spark.pos + direction * (60 + 70 * age))
