"""Tune the archers' damage by simulating thousands of worlds on all cores, or on a Dask cluster.

pip install tqdm "dask[distributed]"
python run.py --battles 1000
python run.py --battles 1000 --dask tcp://SCHEDULER:8786
"""

import argparse
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager
from statistics import mean

import arena
from tqdm import tqdm

from fsmcore import World

DAMAGES = range(10, 15)
# A battle takes less time than scheduling a task, so each task is a batch of worlds.
WORLDS_PER_TASK = 50


def play_in_parallel(executor: Executor, worlds: list[World]) -> list[tuple[str, float]]:
    """Play `worlds` on `executor`, which pickles them, and return the results in the same order."""
    chunks = [worlds[start : start + WORLDS_PER_TASK] for start in range(0, len(worlds), WORLDS_PER_TASK)]
    results = []
    with tqdm(total=len(worlds), unit="world") as progress:
        for chunk_results in executor.map(arena.play_battles, chunks):
            results += chunk_results
            progress.update(len(chunk_results))
    return results


@contextmanager
def open_dask_executor(address: str) -> Iterator[Executor]:
    from distributed import Client

    with Client(address) as client:  # type: ignore[no-untyped-call]
        client.upload_file(arena.__file__)
        yield client.get_executor(pure=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--battles", type=int, default=1000, help="the battle count for each damage value")
    parser.add_argument("--dask", metavar="ADDRESS", help="a Dask scheduler to use instead of local cores")
    args = parser.parse_args()
    if args.battles < 1:
        parser.error("--battles must be 1 or more")

    worlds = [arena.create_battle(damage, seed) for damage in DAMAGES for seed in range(args.battles)]
    with open_dask_executor(args.dask) if args.dask else ProcessPoolExecutor() as executor:
        results = play_in_parallel(executor, worlds)

    print("damage  archers win  mean length")
    for row, damage in enumerate(DAMAGES):
        winners, durations = zip(*results[row * args.battles : (row + 1) * args.battles], strict=True)
        print(f"{damage:6}  {winners.count('archers') / args.battles:11.1%}  {mean(durations):10.3f}s")


if __name__ == "__main__":
    main()
