"""The package runs without a compiler, without a folder to write to, and beside users' bars."""

import multiprocessing
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from tqdm import tqdm

import markerboost as mb
from markerboost._matrix import threads

FITS = """
import markerboost as mb
data = mb.datasets.simulate(90, 50, 3, n_markers=3, genes_per_cell=20)
data.X = data.X.tocsc()
mb.tl.allboost(data, "cell_type", covariates="donor", noise_level=None)
mb.tl.gblinear(data, "cell_type", n_genes=2, key_added="linear")
mb.tl.panel(data, "cell_type", n_genes=3)
for key in ("markerboost", "linear"):
    print(mb.get.markers_df(data, key=key)[["names", "coefficient"]].round(5).values.tolist())
print(mb.get.panel_df(data)["names"].tolist())
"""


def output_of(script, **variables):
    environment = {k: v for k, v in (os.environ | variables).items() if v is not None}
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_kernels_run_as_plain_python(capsys):
    exec(FITS, {})
    assert output_of(FITS, NUMBA_DISABLE_JIT="1") == capsys.readouterr().out


def test_without_a_folder_for_compiled_kernels(tmp_path):
    # Files stand where folders would go, since the superuser ignores permissions.
    package = tmp_path / "markerboost"
    shutil.copytree(Path(mb.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    for module in package.rglob("__init__.py"):
        (module.parent / "__pycache__").touch()
    (home := tmp_path / "home").touch()
    (temporary := tmp_path / "tmp").mkdir()
    script = """
import markerboost as mb
mb.tl, mb.get, mb.gblinear
print(mb.__file__, mb.compute_covariance_cache([[1.0, 2.0], [3.0, 5.0]]) is not None)
"""
    output = output_of(
        script,
        PYTHONPATH=str(tmp_path),
        HOME=str(home),
        TMPDIR=str(temporary),
        XDG_CACHE_HOME=None,
        NUMBA_CACHE_DIR=None,
    )
    assert output.split() == [str(package / "__init__.py"), "True"]
    assert not list(temporary.iterdir())


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_keeps_the_lock_of_tqdm():
    lock = tqdm.get_lock()

    def in_child():
        assert list(threads.progress(range(3), 3, "Counting")) == [0, 1, 2]
        assert tqdm.get_lock() is lock

    child = multiprocessing.get_context("fork").Process(target=in_child)
    child.start()
    child.join(60)
    assert child.exitcode == 0
