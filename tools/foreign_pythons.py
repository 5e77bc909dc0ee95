"""Installation, cross-compilation settings and emulation of other platforms' Pythons on x86-64 Debian."""

import os
import shlex
import shutil
import subprocess
import sys
from abc import ABC, abstractmethod
from pathlib import Path

from scratch import run_command


class ForeignPython(ABC):
    """conda-forge's CPython for one platform, installed in the directory `prefix`."""

    conda_platform: str
    wheel_platforms: tuple[str, ...]
    debian_packages: tuple[str, ...]
    conda_packages: tuple[str, ...] = ()
    # pip evaluates environment markers for the build machine, so it would omit these requirements.
    requirements: tuple[str, ...] = ()
    compiler: str
    suffix: str

    def __init__(self, prefix: Path, version: str) -> None:
        self.prefix, self.version = prefix, version

    @property
    @abstractmethod
    def site_packages(self) -> Path: ...

    @property
    @abstractmethod
    def build_options(self) -> dict[str, str]:
        """The options for setuptools' `build_ext` command."""

    @property
    @abstractmethod
    def command(self) -> list[str]:
        """The command line that starts the interpreter."""

    def install(self) -> None:
        target_options = [
            "--prefix",
            str(self.prefix),
            "--platform",
            self.conda_platform,
            "--channel",
            "conda-forge",
        ]
        # Without `--always-copy`, the installed files would be links into micromamba's cache.
        packages = [f"python={self.version}", *self.conda_packages]
        run_command("micromamba", "create", "--quiet", "--yes", "--always-copy", *target_options, *packages)

    @abstractmethod
    def wait_for_shutdown(self) -> None:
        """Wait for any background process that the interpreter started to exit."""


class Windows(ForeignPython):
    """The Windows target, compiled with mingw-w64 and run under Wine."""

    conda_platform = "win-64"
    wheel_platforms = ("win_amd64",)
    debian_packages = ("wine", "wine64", "gcc-mingw-w64-x86-64-win32")
    requirements = ("colorama", "pefile", "pywin32-ctypes")
    compiler = "x86_64-w64-mingw32-gcc"
    suffix = ".pyd"

    @property
    def site_packages(self) -> Path:
        return self.prefix / "Lib" / "site-packages"

    @property
    def build_options(self) -> dict[str, str]:
        return {
            "include_dirs": str(self.prefix / "include"),
            "define": "MS_WIN64",
            "library_dirs": str(self.prefix),
            "libraries": f"python{self.version.replace('.', '')}",
        }

    @property
    def wine_environment(self) -> list[str]:
        # Disable the crash debugger and the Mono and Gecko download prompts, and prefer Microsoft's ucrtbase.
        dll_overrides = "winedbg.exe,winemenubuilder.exe,mscoree,mshtml=d;ucrtbase=n,b"
        return [
            "env",
            f"WINEPREFIX={self.prefix / 'wine'}",
            f"WINEDLLOVERRIDES={dll_overrides}",
            "WINEDEBUG=-all",
        ]

    @property
    def command(self) -> list[str]:
        return [*self.wine_environment, "wine", str(self.prefix / "python.exe")]

    def install(self) -> None:
        super().install()
        shutil.rmtree(self.prefix / "lib")  # Windows paths ignore case, so `lib` would collide with `Lib`.
        # Wine 8 crashes in `_wmi` and in `CopyFile2`. The standard library has fallbacks for both.
        (self.prefix / "DLLs" / "_wmi.pyd").unlink(missing_ok=True)
        patch = "import _winapi; vars(_winapi).pop('CopyFile2', None)\n"
        (self.site_packages / "wine.pth").write_text(patch, encoding="utf-8")
        run_command(*self.wine_environment, "wine", "winecfg", "-v", "win10")

    def wait_for_shutdown(self) -> None:
        run_command(*self.wine_environment, "wineserver", "--wait")


class Arm(ForeignPython):
    """The 64-bit Arm Linux target, run under qemu."""

    conda_platform = "linux-aarch64"
    wheel_platforms = ("manylinux2014_aarch64", *(f"manylinux_2_{minor}_aarch64" for minor in range(17, 37)))
    debian_packages = ("qemu-user", "gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross")
    conda_packages = ("libglib", "xorg-libxext", "xorg-libxrender")  # for pygraphviz
    compiler = "aarch64-linux-gnu-gcc"
    suffix = ".so"

    @property
    def site_packages(self) -> Path:
        return self.prefix / "lib" / f"python{self.version}" / "site-packages"

    @property
    def build_options(self) -> dict[str, str]:
        return {"include_dirs": str(self.prefix / "include" / f"python{self.version}")}

    @property
    def command(self) -> list[str]:
        return [str(self.prefix / "bin" / "emulated-python")]

    def install(self) -> None:
        super().install()
        # The wrapper script becomes `sys.executable`, so that a test can start another interpreter. `-cpu`
        # avoids qemu's default processor, whose pointer authentication is slow to emulate.
        python = shlex.quote(str(self.prefix / "bin" / f"python{self.version}"))
        qemu = "qemu-aarch64 -cpu neoverse-n1 -L /usr/aarch64-linux-gnu"
        script = Path(self.command[0])
        script.write_text(f'#!/bin/sh\nexec {qemu} -0 "$0" {python} "$@"\n', encoding="utf-8")
        script.chmod(0o755)

    def wait_for_shutdown(self) -> None:
        pass


PLATFORMS: dict[str, type[Windows | Arm]] = {"windows": Windows, "arm": Arm}


def install_debian_packages(names: list[str]) -> None:
    """Install the Debian packages in `names` that are missing, or exit if that needs root."""
    if not (shutil.which("dpkg-query") and shutil.which("micromamba")):
        sys.exit("This tool requires Debian or Ubuntu on x86-64, with dpkg-query and micromamba on PATH.")
    status_command = ["dpkg-query", "--show", "--showformat=${db:Status-Status}"]
    missing = [
        name
        for name in names
        if subprocess.run([*status_command, name], capture_output=True).stdout != b"installed"
    ]
    if not missing:
        return
    install_command = ["apt-get", "install", "-y", "-qq", "--no-install-recommends", *missing]
    if os.geteuid() != 0:
        sys.exit(f"Debian packages are missing. Run: sudo {' '.join(install_command)}")
    run_command("apt-get", "update", "-qq")
    run_command(*install_command, DEBIAN_FRONTEND="noninteractive")
