"""`python -m benchmarks [pytest options]` runs the cases and prints their tables."""

import sys
from pathlib import Path

import pytest

sys.exit(pytest.main([str(Path(__file__).parent), *sys.argv[1:]]))
