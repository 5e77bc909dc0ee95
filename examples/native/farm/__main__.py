"""Create 10,000 crops, and simulate them for ten seconds."""

from farm import Crop, Falling
from fsmcore import World

world = World()
for row in range(10_000):
    world.add(Crop(Falling, season=2 + row % 3, height=1.0))
for _ in range(600):
    world.update(1 / 60)
print(f"{sum(crop.harvests for crop in world):,} harvests from {len(world):,} crops in {world.time:.0f} s")
