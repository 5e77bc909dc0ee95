"""Build the sdist, and from it a stripped, audited manylinux wheel for each Python."""

import argparse
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from scratch import CHECKOUT, copy_checkout, create_scratch_directory, make_venv, run_command
from wheel_checks import check_contents, run_tests

MIN_MINOR_VERSION = 11


def find_interpreters() -> list[str]:
    """Return the `python3.N` names on PATH, oldest first, excluding version managers' inactive shims."""
    names = {path.name for directory in os.get_exec_path() for path in Path(directory).glob("python3.*")}
    minors = {name: int(match[1]) for name in names if (match := re.fullmatch(r"python3\.(\d+)t?", name))}
    return [
        name
        for name in sorted(minors, key=lambda name: (minors[name], name))
        if minors[name] >= MIN_MINOR_VERSION
        and subprocess.run([name, "-V"], capture_output=True).returncode == 0
    ]


def build_sdist(output_directory: Path) -> Path:
    with create_scratch_directory() as directory:
        run_command(
            sys.executable,
            "-m",
            "build",
            "--quiet",
            "--sdist",
            "--outdir",
            directory,
            copy_checkout(directory),
        )
        (sdist,) = directory.glob("*.tar.gz")
        return Path(shutil.copy(sdist, output_directory))


def build_wheel(sdist: Path, interpreter: str, output_directory: Path) -> Path:
    with create_scratch_directory() as directory:
        pip = [str(make_venv(directory, interpreter).with_name("pip")), "--quiet", "--no-cache-dir"]
        # Python's default link command can embed its library path in each extension module.
        link_command = f"{os.environ.get('CC', 'cc')} -shared -s"
        run_command(
            *pip,
            "wheel",
            "--no-deps",
            "--wheel-dir",
            directory,
            sdist,
            LDSHARED=link_command,
            TMPDIR=str(directory),
        )
        (unaudited_wheel,) = directory.glob("*.whl")
        # The extensions link only to libc, so auditwheel has no library to bundle and nothing to patch.
        repair = [sys.executable, "-m", "auditwheel", "repair", "--patcher=none", "--zip-compression-level=9"]
        run_command(*repair, "--wheel-dir", directory / "audited", unaudited_wheel)
        (wheel,) = directory.glob("audited/*.whl")
        base_prefix = subprocess.check_output(
            [interpreter, "-c", "import sys; print(sys.base_prefix)"], text=True
        )
        check_contents(wheel, private_paths=[directory, CHECKOUT, Path(base_prefix.strip(), "lib")])
        return Path(shutil.copy(wheel, output_directory))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pythons", nargs="*", help="names or paths; by default, each python3.N on PATH")
    parser.add_argument("--out", type=Path, default=CHECKOUT / "dist", help="the output directory (dist/)")
    parser.add_argument("--test", action="store_true", help="install each wheel, and run the tests on it")
    args = parser.parse_args()
    interpreters = [
        shutil.which(name) or parser.error(f"interpreter {name} was not found, or is not executable")
        for name in args.pythons or find_interpreters()
    ]
    if not interpreters:
        parser.error("found no python3.N on PATH; name the interpreters as arguments")

    output_directory = args.out.resolve()
    output_directory.mkdir(parents=True, exist_ok=True)
    sdist = build_sdist(output_directory)
    wheels = [build_wheel(sdist, interpreter, output_directory) for interpreter in interpreters]
    if args.test:
        for wheel, interpreter in zip(wheels, interpreters, strict=True):
            run_tests(wheel, interpreter, sdist)
    for artifact in [sdist, *wheels]:
        print(f"{artifact.stat().st_size / 1000:6.0f} kB  {artifact}")


if __name__ == "__main__":
    main()
