import argparse
import os
import platform
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from . import allboost, atlas, commands, corners, gblinear, panels, resampling
from .common import Report, quieten

SECTIONS = {
    **allboost.SECTIONS,
    **gblinear.SECTIONS,
    **resampling.SECTIONS,
    **panels.SECTIONS,
    **commands.SECTIONS,
    **corners.SECTIONS,
    **atlas.SECTIONS,
}

parser = argparse.ArgumentParser(description="Run markerboost and its peers side by side.")
parser.add_argument("files", nargs="*", type=Path, help="labelled .h5ad files of raw counts")
parser.add_argument("--groupby", default="cell_type", help="the label column of the files")
parser.add_argument(
    "--only", action="append", choices=SECTIONS, help="run this section; repeatable"
)
arguments = parser.parse_args()

names = arguments.only or list(SECTIONS)
if len(names) == 1:
    quieten()
    print(f"## {names[0]}\n")
    SECTIONS[names[0]](Report(), arguments.files, arguments.groupby)
    print()
else:
    versions = ", ".join(f"{name} {version(name)}" for name in ("numba", "numpy", "scanpy"))
    print(f"{os.cpu_count()} cores, Python {platform.python_version()}, {versions}\n", flush=True)
    # A process each: a child inherits its parent's peak memory, and hangs in an OpenMP pool that
    # its parent has used.
    for name in names:
        options = ["--only", name, "--groupby", arguments.groupby, *arguments.files]
        subprocess.run([sys.executable, "-m", "benchmarks", *options], check=True)
