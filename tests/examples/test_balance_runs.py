import sys

import pytest
from project_paths import EXAMPLES_DIRECTORY
from subprocesses import run_command

pytestmark = pytest.mark.slow

pytest.importorskip("tqdm")

BALANCE_DIRECTORY = EXAMPLES_DIRECTORY / "balance"
BATTLE_COUNT = 30  # Per damage value. With five values, the example submits several tasks.

SINGLE_PROCESS_PROGRAM = f"""
import arena
for damage in range(10, 15):
    results = [arena.play_battle(arena.create_battle(damage, seed)) for seed in range({BATTLE_COUNT})]
    wins = sum(winner == "archers" for winner, _ in results)
    mean_duration = sum(duration for _, duration in results) / {BATTLE_COUNT}
    print(damage, f"{{wins / {BATTLE_COUNT}:.1%}}", f"{{mean_duration:.3f}}s")
"""

# The worker processes start in an empty directory, so they can use only the code that the example sends them.
LOCAL_CLUSTER_PROGRAM = """
import subprocess, sys
from distributed import LocalCluster

with LocalCluster(
    host="127.0.0.1", n_workers=2, threads_per_worker=1, dashboard_address=None, local_directory="."
) as cluster:
    subprocess.run([sys.executable, *sys.argv[1:], "--dask", cluster.scheduler_address], check=True)
"""


def parse_rows(result):
    return [line.split() for line in result.stdout.splitlines() if not line.startswith("damage")]


@pytest.fixture(scope="module")
def single_process_rows():
    """The result table from a single process, in which no world is pickled."""
    table = parse_rows(run_command(sys.executable, "-c", SINGLE_PROCESS_PROGRAM, cwd=BALANCE_DIRECTORY))
    assert len({wins for _, wins, _ in table}) > 2, "win rates must vary with damage for a useful comparison"
    return table


def test_process_pool_matches_single_process(single_process_rows):
    result = run_command(sys.executable, BALANCE_DIRECTORY / "run.py", f"--battles={BATTLE_COUNT}")
    assert parse_rows(result) == single_process_rows
    assert "150/150" in result.stderr


def test_dask_cluster_matches_single_process(single_process_rows, tmp_path):
    pytest.importorskip("distributed")
    example_arguments = [BALANCE_DIRECTORY / "run.py", f"--battles={BATTLE_COUNT}"]
    assert (
        parse_rows(run_command(sys.executable, "-c", LOCAL_CLUSTER_PROGRAM, *example_arguments, cwd=tmp_path))
        == single_process_rows
    )
