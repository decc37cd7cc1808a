"""Running a function in a new process, with this checkout's markerboost or another commit's."""

import io
import logging
import multiprocessing
import os
import subprocess
import sys
import tarfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

ROOT = Path(__file__).parents[1]


class Code(NamedTuple):
    name: str
    source: Path  # the folder that holds the package
    kernels: str | None = None  # numba's cache, if not the usual one


CHECKOUT = Code("markerboost", ROOT / "src")


def in_new_process(function, *arguments, code=CHECKOUT):
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, initializer=_start, initargs=(code,)) as pool:
        return pool.submit(function, *arguments).result()


def _start(code):
    """Runs before the function's module is imported, and so before markerboost and numba."""
    sys.path.insert(0, str(code.source))
    if code.kernels:
        os.environ["NUMBA_CACHE_DIR"] = code.kernels
    os.environ["TQDM_DISABLE"] = "1"
    os.environ["LOGURU_LEVEL"] = "ERROR"  # illico logs each call
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)


@contextmanager
def revision(name):
    """The `Code` of a commit, unpacked for the time being. `None` for no name."""
    if name is None:
        yield None
        return
    archive = subprocess.check_output(["git", "archive", name, "src"], cwd=ROOT)
    with TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(folder)
        yield Code(name, Path(folder, "src"))
