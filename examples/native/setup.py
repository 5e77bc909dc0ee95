"""Compiles the game's states against the installed fsmcore."""

from Cython.Build import cythonize
from setuptools import setup

import fsmcore

setup(ext_modules=cythonize("farm/crops.pyx", build_dir="build", include_path=fsmcore.get_include()))
