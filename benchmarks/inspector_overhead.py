"""Measure the frame time that an inspector adds, with no client and with one entity selected.

Run `python -m benchmarks.inspector_overhead`. The client is a separate process that polls at the same rate
as the browser page. Measurements with and without the inspector alternate.
"""

import asyncio
import json
import subprocess
import sys
from statistics import median
from time import perf_counter, sleep

from tornado.websocket import websocket_connect

from fsmcore import Entity, Graph, Inspector, State, Swarm, World

ROUND_COUNT, MEASUREMENT_SECONDS, POLL_INTERVAL = 7, 0.4, 0.1


class Unit(Entity):
    x: float = 0.0


class Walk(State[Unit]):
    def update(self, unit: Unit, dt: float) -> None:
        unit.x += dt


class Rest(State[Unit]):
    def enter(self, unit: Unit) -> None:
        unit.x = 0.0


def has_arrived(unit: Unit) -> bool:
    return unit.x > 2


def create_world(count: int, use_swarm: bool) -> World:
    graph, world = Graph[Unit]("unit", [Walk, Rest]), World()
    graph.when(Walk, has_arrived, Rest)
    graph.after(Rest, 0.5, Walk)
    positions = [index * 0.618 % 2.5 - 0.5 for index in range(count)]
    if use_swarm:
        Swarm(world, Unit, graph, capacity=count).spawn(count, x=positions)
    for x in () if use_swarm else positions:
        world.add(Unit(graph=graph)).x = x
    return world


def measure_mean_frame_time(world: World) -> float:
    start_time, first_frame = perf_counter(), world.frame
    while perf_counter() - start_time < MEASUREMENT_SECONDS:
        world.update(1 / 60)
    return (perf_counter() - start_time) / (world.frame - first_frame)


async def run_client() -> None:
    for url in sys.stdin:
        socket = await websocket_connect(f"ws{url.strip()[4:]}socket")
        print(flush=True)
        response = True
        while response and not socket.protocol.is_closing():
            socket.write_message(json.dumps({"view": {"entity": "7"}}))
            response = await socket.read_message()
            await asyncio.sleep(POLL_INTERVAL)


def main() -> None:
    command = [sys.executable, "-m", __spec__.name, "page"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as client:
        for count, use_swarm in ((10_000, False), (1_000_000, True)):
            world, samples = create_world(count, use_swarm), []
            for _ in range(ROUND_COUNT):
                base_time = measure_mean_frame_time(world)
                with Inspector(world) as inspector:
                    idle_ratio = measure_mean_frame_time(world)
                    print(inspector.url, file=client.stdin, flush=True)
                    client.stdout.readline()
                    measure_mean_frame_time(
                        world
                    )  # Discarded: another process lays out the diagram meanwhile.
                    samples.append(
                        (base_time, idle_ratio / base_time, measure_mean_frame_time(world) / base_time)
                    )
                sleep(POLL_INTERVAL)
            noun = "members" if use_swarm else "entities"
            frame_time, idle_ratio, watched_ratio = map(median, zip(*samples, strict=True))
            overhead = f"{idle_ratio - 1:+.1%} with no page, {watched_ratio - 1:+.1%} watched"
            print(f"{count:,} {noun}: {frame_time * 1e3:.2f} ms, {overhead}")


if __name__ == "__main__":
    asyncio.run(run_client()) if sys.argv[1:] else main()
