import argparse
import os
import platform
from importlib.metadata import version
from pathlib import Path

from . import allboost, atlas, corners, gblinear, panels, resampling
from .common import Report, quieten

SECTIONS = {
    **allboost.SECTIONS,
    **gblinear.SECTIONS,
    **resampling.SECTIONS,
    **panels.SECTIONS,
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

quieten()
versions = ", ".join(f"{name} {version(name)}" for name in ("numba", "numpy", "scanpy"))
print(f"{os.cpu_count()} cores, Python {platform.python_version()}, {versions}\n")
for name in arguments.only or SECTIONS:
    print(f"## {name}\n")
    SECTIONS[name](Report(), arguments.files, arguments.groupby)
    print(flush=True)
