"""The commands as a user waits for them: a process each, with its imports."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import markerboost as mb

from .calls import BY, Case, celltypist_files
from .common import once
from .shapes import SHAPES

OURS = "-c", "from markerboost.cli import main; main()"
THEIRS = "-m", "benchmarks.scripts"


def race(*commands, bytecode):
    """The median of three runs, turn about, after one that fills the caches."""
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": bytecode}
    run = partial(subprocess.run, env=environment, capture_output=True, check=True)
    runs = [partial(run, [sys.executable, *map(str, words)]) for words in commands]
    return map(median, zip(*[list(map(once, runs)) for _ in range(4)][1:], strict=True))


def commands(report, files, groupby):
    with tempfile.TemporaryDirectory() as root:
        for shape in ("genes", "usual"):
            (folder := Path(root, shape)).mkdir()
            case = Case(SHAPES[shape], folder)
            mb.tl.allboost(case.adata, BY)
            common = case.file, "--out", folder / "out", "--overwrite"
            find, rank = ("find", *common, "--groupby", BY), ("rank", case.file, folder)
            annotate = "annotate", *common, "--model", case.model_file
            label = "label", *celltypist_files(case)
            jobs = {
                "find --csv-only": ((*find, "--csv-only"), "scanpy, CSV alone", rank),
                "find": (find, "scanpy with figures", (*rank, "figures")),
                "annotate --csv-only": ((*annotate, "--csv-only"), "CellTypist, CSV alone", label),
                "annotate": (annotate, "CellTypist with a workbook", (*label, "workbook")),
            }
            for job, (ours, peer, theirs) in jobs.items():
                mine, other = race((*OURS, *ours), (*THEIRS, *theirs), bytecode=f"{root}/bytecode")
                report.speed(f"`{job}`, {case.shape.title.lower()}", mine, peer, other, 2)


SECTIONS = {"commands": commands}
