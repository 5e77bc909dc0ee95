"""A smoke test of the benchmarks, at a scale too small to measure speed."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from project_paths import PROJECT_ROOT

pytestmark = pytest.mark.slow

# These benchmarks compile a module or start processes, so they are slow at any `--scale`.
SLOW_BENCHMARKS = "native or swarms or import or memory"


@pytest.mark.skipif(not (PROJECT_ROOT / "benchmarks").is_dir(), reason="needs a checkout")
def test_benchmark_command_prints_and_saves_every_table(tmp_path: Path) -> None:
    json_path = tmp_path / "results.json"
    options = [
        "--scale=0.0001",
        "--seconds=0",
        f"--save-json={json_path}",
        "-k",
        f"not (at_10k or at_1m or {SLOW_BENCHMARKS})",
    ]
    command = [sys.executable, "-X", "utf8", "-m", "benchmarks", *options]
    process = subprocess.run(command, cwd=PROJECT_ROOT, capture_output=True, encoding="utf-8")
    assert process.returncode == 0, process.stdout + process.stderr

    results = json.loads(json_path.read_text(encoding="utf-8"))
    rows = results["rows"]
    assert f"Python {results['Python']}" in process.stdout
    assert f"CPU {results['CPU']}" in process.stdout
    assert all(
        f"### {row['table']}" in process.stdout and f"| {row['case']} |" in process.stdout for row in rows
    )
    assert process.stdout.count("**short**") == sum(row["short"] for row in rows)

    frame_row = next(row for row in rows if row["case"].startswith("`frame`:"))
    assert frame_row["ratio"] == frame_row["other"] / frame_row["value"]
    assert frame_row["short"] == (frame_row["ratio"] < frame_row["target"])
