"""Cross-build for Windows and for Linux on Arm, and run the tests under Wine and qemu.

It needs Debian on x86-64 and micromamba, and root if a Debian package is missing. Arguments after `--` go
to pytest.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tomllib
from contextlib import nullcontext
from pathlib import Path

from foreign_pythons import PLATFORMS, ForeignPython, install_debian_packages
from scratch import CHECKOUT, copy_checkout, create_scratch_directory, make_venv, pip_install

PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text(encoding="utf-8"))
# The tests that need these packages run a compiler, a type checker or a browser of the build machine.
HOST_ONLY = ("Cython", "mypy", "pyright", "selenium")
QUICK_REQUIREMENTS = ["colorama", "hypothesis", "numpy", "pytest"]
# These tests cover what differs most by platform: arithmetic, integer widths, stack, threads, files, pipes.
QUICK_TESTS = {
    "windows": [
        "config/test_config_loading.py",
        "config/test_file_watching.py",
        "packaging/test_command_line.py",
        "profiler/test_profiler_outputs.py",
        "runtime/test_c_stack.py",
        "runtime/test_threads.py",
        "serialization/test_checksums.py",
        "serialization/test_reference_checksums.py",
        "serialization/test_released_saves.py",
        "serialization/test_value_serialization.py",
        "world/test_bulk_calls.py",
        "world/test_clock.py",
        "world/test_entity_registry.py",
    ],
    "arm": [
        "runtime/test_c_stack.py",
        "serialization/test_reference_checksums.py",
        "serialization/test_released_saves.py",
        "world/test_clock.py",
    ],
}


def install_requirements(python: ForeignPython, build_python: Path, quick: bool) -> None:
    test_requirements = [
        name for name in PROJECT["project"]["optional-dependencies"]["test"] if not name.startswith(HOST_ONLY)
    ]
    pip_install(
        build_python,
        *("--only-binary=:all:", "--no-compile", "--upgrade", f"--target={python.site_packages}"),
        f"--python-version={python.version}",
        *(f"--platform={platform}" for platform in python.wheel_platforms),
        *(QUICK_REQUIREMENTS if quick else [*test_requirements, *python.requirements]),
    )


def cross_build(python: ForeignPython, build_python: Path, checkout_copy: Path, quick: bool) -> None:
    """Cross-compile and install the project with its setup.py. Later platforms reuse the generated C."""
    for build_directory in [*checkout_copy.glob("build/lib.*"), *checkout_copy.glob("build/temp.*")]:
        shutil.rmtree(build_directory)
    options = "".join(f"{name} = {value}\n" for name, value in python.build_options.items())
    config_path = python.prefix / "build.cfg"
    config_path.write_text(f"[build_ext]\n{options}", encoding="utf-8")
    pip_install(
        build_python,
        *(
            "--no-build-isolation",
            "--no-compile",
            "--upgrade",
            f"--target={python.site_packages}",
            checkout_copy,
        ),
        CC=python.compiler,
        CFLAGS="-O2 -DNDEBUG -fwrapv",  # This replaces the build machine's flags.
        LDSHARED=f"{python.compiler} -shared",
        SETUPTOOLS_EXT_SUFFIX=python.suffix,
        DIST_EXTRA_CONFIG=str(config_path),
        FSMCORE_QUICK="1" if quick else "",
    )


def run_tests(python: ForeignPython, checkout_copy: Path, arguments: list[str]) -> tuple[bool, str]:
    """Run pytest in a copy without the package source. Return whether it passed, and its summary line."""
    directory = python.prefix / "run"
    shutil.rmtree(directory, ignore_errors=True)
    shutil.copytree(
        checkout_copy,
        directory,
        ignore=lambda parent, _: (
            ["build", "fsmcore", "fsmcore.egg-info", "src"] if parent == str(checkout_copy) else []
        ),
    )
    variables = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    # Without `addopts`, the tests run in one process, because an emulator starts workers slowly.
    command = [
        *python.command,
        "-m",
        "pytest",
        "--override-ini=addopts=",
        "--quiet",
        "--color=no",
        *arguments,
    ]
    summary_match = None
    # Python under Wine fails to start if a standard stream is a file or a stale terminal, so all are pipes.
    with subprocess.Popen(
        command,
        cwd=directory,
        env=variables,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as pytest:
        assert pytest.stdin and pytest.stdout
        pytest.stdin.close()
        for line in pytest.stdout:
            print(line, end="", flush=True)
            summary_match = re.match(r"[= ]*(\d+ \w+.*) in \d+\.\d+s", line) or summary_match
    python.wait_for_shutdown()
    if summary_match is None:
        return False, f"stopped with status {pytest.returncode}"
    return pytest.returncode == 0, summary_match[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("platforms", nargs="+", choices=PLATFORMS)
    parser.add_argument("--python", default="3.12", metavar="3.N", help="the version to run (%(default)s)")
    parser.add_argument("--quick", action="store_true", help="do not optimise, and run only some test files")
    parser.add_argument("--keep", type=Path, metavar="DIRECTORY", help="work in this directory, and keep it")
    argv = sys.argv[1:]
    separator_index = argv.index("--") if "--" in argv else len(argv)
    args, pytest_arguments = parser.parse_args(argv[:separator_index]), argv[separator_index + 1 :]
    names = list(dict.fromkeys(args.platforms))

    install_debian_packages([package for name in names for package in PLATFORMS[name].debian_packages])
    results = {}
    with nullcontext(args.keep.resolve()) if args.keep else create_scratch_directory() as directory:
        checkout_copy, build_python = copy_checkout(directory), make_venv(directory)
        pip_install(build_python, *PROJECT["build-system"]["requires"])
        for name in names:
            print(f"=== {name}, Python {args.python}", flush=True)
            python = PLATFORMS[name](directory / name, args.python)
            python.install()
            install_requirements(python, build_python, args.quick)
            cross_build(python, build_python, checkout_copy, args.quick)
            files = [f"tests/{path}" for path in QUICK_TESTS[name]] if args.quick else []
            results[name] = run_tests(python, checkout_copy, [*files, *pytest_arguments])
    print("; ".join(f"{name}: {summary}" for name, (_, summary) in results.items()))
    sys.exit(not all(passed for passed, _ in results.values()))


if __name__ == "__main__":
    main()
