"""Memory measurement as the growth of a new process's resident set, which includes allocator overhead."""

import gc
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import psutil

from benchmarks.support.workloads import Workload


def measure_bytes_per_item(workload: Workload, item_count: int, copies: int = 1) -> float:
    """Return the resident bytes per item when `workload` builds `item_count` items.

    The workload is built `copies` times, so that a small one is large enough to measure.
    """
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        rss_growth = executor.submit(_measure_rss_growth, workload, item_count, copies).result()
    return rss_growth / (item_count * copies)


def _measure_rss_growth(workload: Workload, item_count: int, copies: int) -> int:
    builders, process = [workload(item_count) for _ in range(copies)], psutil.Process()
    gc.collect()
    rss_before = process.memory_info().rss
    _live_objects = [build() for build in builders]
    gc.collect()
    # A tiny workload may fit in pages that were already resident.
    return max(1, process.memory_info().rss - rss_before)
