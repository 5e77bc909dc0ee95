"""Tests of examples/netcode.py, in which two peers use rollback."""

import runpy
import subprocess
import sys

import pytest
from project_paths import EXAMPLES_DIRECTORY

EXAMPLE = EXAMPLES_DIRECTORY / "netcode.py"


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_delayed_and_reordered_inputs_give_same_result_as_immediate_inputs(seed):
    play_match = runpy.run_path(str(EXAMPLE))["play_match"]
    delayed, immediate = play_match(seed), play_match(seed, max_delay=0)
    assert min(peer.rollbacks for peer in delayed) > 50
    assert max(peer.rollbacks for peer in immediate) == 0
    results = [
        (peer.world.checksum(), [fencer.stats for fencer in peer.fencers]) for peer in delayed + immediate
    ]
    assert results == results[:1] * 4
    assert all(stats.wounds and stats.parries for stats in results[0][1])
    assert play_match(seed + 1)[0].world.checksum() != results[0][0]


def test_example_prints_equal_checksums():
    first, second = subprocess.check_output([sys.executable, EXAMPLE], text=True).splitlines()
    assert first.partition("wounds")[2] == second.partition("wounds")[2] != ""
