"""Drawing primitives and polygon builders."""

from functools import cache
from math import pi, sin

import pygame
from pygame import Color, Font, Rect, Surface, Vector2

from arena.palette import NIGHT

ARC_SEGMENTS = 48  # The number of line segments in an arc.


@cache
def render_text(label: str, size: int, color: tuple[int, ...]) -> Surface:
    """Render `label` at 3 times `size` and scale it down, as the built-in font kerns small text badly."""
    return pygame.transform.smoothscale_by(Font(None, 3 * size).render(label, True, color), 1 / 3)


def draw_text(screen: Surface, label: str, size: int, color: Color, **anchor: object) -> Rect:
    """Draw `label` at a pygame `anchor`, such as `center=(x, y)`, clamped to the clip area of `screen`."""
    image = render_text(label, size, tuple(color))
    rect = image.get_rect(**anchor).clamp(screen.get_clip())
    for offset in ((-1, -1), (1, -1), (-1, 1), (1, 1)):  # Four offset copies form a dark outline.
        screen.blit(render_text(label, size, tuple(NIGHT)), rect.move(offset))
    return screen.blit(image, rect)


def draw_bar(screen: Surface, rect: Rect, fraction: float, color: Color) -> None:
    pygame.draw.rect(screen, NIGHT.lerp(color, 0.2), rect, border_radius=3)
    pygame.draw.rect(screen, color, (rect.topleft, (rect.width * fraction, rect.height)), border_radius=3)


def build_arc(centre: Vector2, ray: Vector2, degrees: float) -> list[Vector2]:
    """Return the points of an arc around `centre`, whose midpoint is at `centre + ray`."""
    return [centre + ray.rotate(degrees * (step / ARC_SEGMENTS - 0.5)) for step in range(ARC_SEGMENTS + 1)]


def build_sector(centre: Vector2, ray: Vector2, degrees: float) -> list[Vector2]:
    return build_arc(centre, ray, degrees) + ([centre] if degrees < 360 else [])


def build_crescent(centre: Vector2, ray: Vector2, degrees: float, width: float) -> list[Vector2]:
    outer = build_arc(centre, ray, degrees)
    inner = [
        point.move_towards(centre, width * sin(pi * step / ARC_SEGMENTS)) for step, point in enumerate(outer)
    ]
    return outer + inner[::-1]


def build_strip(start: Vector2, ray: Vector2, half_width: float) -> list[Vector2]:
    side = Vector2(half_width, 0).rotate(Vector2(1, 0).angle_to(ray) + 90)
    return [start + side, start + side + ray, start - side + ray, start - side]


def draw_translucent_polygon(screen: Surface, points: list[Vector2], color: Color, alpha: int) -> None:
    """Fill the polygon `points` with `color` at opacity `alpha`."""
    xs, ys = [point.x for point in points], [point.y for point in points]
    corner = Vector2(min(xs), min(ys))
    layer = Surface(Vector2(max(xs), max(ys)) - corner + (1, 1), pygame.SRCALPHA)
    pygame.draw.polygon(layer, (color.r, color.g, color.b, alpha), [point - corner for point in points])
    screen.blit(layer, corner)
