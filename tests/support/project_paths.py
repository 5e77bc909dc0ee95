"""Directories of the checkout, or of the unpacked sdist, that contains the tests."""

from pathlib import Path

SUPPORT_DIRECTORY = Path(__file__).parent
TESTS_DIRECTORY = SUPPORT_DIRECTORY.parent
PROJECT_ROOT = TESTS_DIRECTORY.parent
EXAMPLES_DIRECTORY = PROJECT_ROOT / "examples"
