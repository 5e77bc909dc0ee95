"""The command-line options, the `bench` fixture and the terminal report."""

import gc
import json
import os
import platform
import sysconfig
from pathlib import Path

import pytest
from pytest_benchmark.fixture import BenchmarkFixture
from pytest_benchmark.plugin import get_cpu_info

import fsmcore
from benchmarks.support.harness import Bench
from benchmarks.support.report import ResultRow, format_markdown

RESULT_ROWS_KEY = pytest.StashKey[list[ResultRow]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("fsmcore")
    group.addoption("--scale", type=float, default=1.0, help="multiplies every size")
    group.addoption("--seconds", type=float, default=0.6, help="time budget for repeating each case")
    group.addoption("--save-json", type=Path, metavar="FILE", help="also write the tables as JSON")


def pytest_collection_finish() -> None:
    # Exclude pytest's own objects from garbage collection, so that no variant pays to traverse them.
    gc.collect()
    gc.freeze()


@pytest.fixture
def collected_heap() -> None:
    """Collect the garbage that the previous case left."""
    gc.collect()


@pytest.fixture
def bench(benchmark: BenchmarkFixture, pytestconfig: pytest.Config, collected_heap: None) -> Bench:
    """The `Bench` harness for one case."""
    options = pytestconfig.option
    return Bench(
        benchmark, pytestconfig.stash.setdefault(RESULT_ROWS_KEY, []), options.scale, options.seconds
    )


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter, config: pytest.Config) -> None:
    rows = config.stash.get(RESULT_ROWS_KEY, [])
    if not rows:
        return
    environment = {
        "fsmcore": fsmcore.__version__,
        "Python": platform.python_version() + "t" * bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
        "system": f"{platform.system()} {platform.machine()}",
        "CPU": get_cpu_info().get("brand_raw", "unknown"),
        "cores": os.cpu_count(),
        "scale": config.option.scale,
    }
    description = ", ".join(f"{name} {value}" for name, value in environment.items())
    terminalreporter.write_line(f"\n{description}.\n\n{format_markdown(rows)}\n")
    if path := config.option.save_json:
        results = {**environment, "rows": [row.as_dict() for row in rows]}
        path.write_text(json.dumps(results, indent=1), encoding="utf-8")
