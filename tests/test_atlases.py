"""Matrices on disk and on dask give what they give in memory."""

import hashlib
import os
import signal
import threading
from functools import partial

import anndata as ad
import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from distributed import Client, LocalCluster, WorkerPlugin
from helpers import assert_same_markers, fitted
from numpy.testing import assert_allclose
from scipy import sparse

import markerboost as mb
from markerboost._matrix import moments
from markerboost._matrix.sources import files

pytestmark = pytest.mark.filterwarnings("ignore:.*[Zz]arr:UserWarning")
FORMS = {"dense": lambda x: x.toarray(), "csr": sparse.csr_matrix, "csc": sparse.csc_matrix}


@pytest.fixture(autouse=True)
def _several_blocks(monkeypatch):
    monkeypatch.setattr("markerboost._matrix.sources.base.LARGE_BLOCK", 20_000)


def in_store(adata, path):
    adata.write_zarr(path)
    node = zarr.open(path, mode="r")["X"]
    matrix = node if isinstance(node, zarr.Array) else ad.io.sparse_dataset(node)
    return ad.AnnData(matrix, obs=adata.obs, var=adata.var)


def on_dask(adata, chunks):
    return ad.AnnData(da.from_array(adata.X, chunks), obs=adata.obs, var=adata.var)


@pytest.fixture(
    params=[f"{home}-{form}" for home in ("h5ad", "zarr", "lazy", "dask") for form in FORMS]
)
def stored(request, counts, tmp_path):
    home, form = request.param.split("-")
    data = counts.copy()
    data.X = FORMS[form](data.X)
    if home == "h5ad":
        data.write_h5ad(tmp_path / "a.h5ad", compression="gzip")
        before = hashlib.sha256((tmp_path / "a.h5ad").read_bytes()).digest()
        data = ad.read_h5ad(tmp_path / "a.h5ad", backed="r+")
        yield data
        data.file.close()
        assert hashlib.sha256((tmp_path / "a.h5ad").read_bytes()).digest() == before
    elif home == "zarr":
        yield in_store(data, tmp_path / "a.zarr")
    elif home == "lazy":
        data.write_zarr(tmp_path / "a.zarr")
        yield ad.experimental.read_lazy(tmp_path / "a.zarr")
    else:
        yield on_dask(
            data, {"dense": (400, 150), "csr": ((1, 500, 399), -1), "csc": (-1, 170)}[form]
        )


def test_every_tool(stored, counts):
    for data in (counts, stored):
        mb.tl.allboost(data, "cell_type", covariates="donor", direction="both", noise_level=None)
        mb.tl.stability(data, sample_key="donor", n_subsamples=2)
        mb.tl.evaluate(data, n_folds=2)
        mb.tl.gblinear(data, "cell_type", n_genes=3, key_added="linear")
        mb.tl.panel(data, "cell_type", n_genes=5)
        mb.tl.annotate(data, mb.get.model(data), majority_by="lineage")
    linear = partial(mb.get.markers_df, key="linear")
    for reader in (
        mb.get.markers_df,
        mb.get.summary_df,
        mb.get.stability_df,
        mb.get.panel_df,
        linear,
    ):
        pd.testing.assert_frame_equal(reader(stored), reader(counts), rtol=1e-6)
    assert_allclose(stored.obsm["markerboost_label"], counts.obsm["markerboost_label"], atol=1e-6)
    assert "mainplot_ax" in mb.pl.dotplot(stored, n_genes=1, show=False)


def test_array_functions(stored, counts):
    y = counts.obs["cell_type"].cat.codes.to_numpy()
    for function in (
        partial(mb.allboost, targetmat=y, stepno=100),
        lambda x: mb.allboost(x, y, covcache=mb.compute_covariance_cache(counts.X)),
        lambda x: mb.gblinear(x, y, num_round=2).predict(x),
        lambda x: mb.gblinear(x, y, alpha=0.3).weights,
    ):
        assert_allclose(function(stored.X), function(counts.X), atol=1e-8)


def test_a_result_in_a_lazy_store(adata, tmp_path):
    adata.var["symbol"], adata.obs["time"] = adata.var_names.str.upper(), adata.X[:, 3].toarray()
    mb.tl.allboost(adata, "cell_type", mask_var=np.arange(400) > 9, groups=["type_1"])
    adata.write_zarr(tmp_path / "a.zarr")
    lazy = ad.experimental.read_lazy(tmp_path / "a.zarr")
    for data in (adata, lazy):
        mb.tl.evaluate(data, n_folds=2)
        mb.tl.programs(data, "time")
    for key in ("markerboost", "markerboost_programs"):
        assert_same_markers(
            *(mb.get.markers_df(d, key=key, gene_symbols="symbol") for d in (lazy, adata))
        )


@pytest.mark.parametrize(
    ("tool", "options", "passes"),
    [
        (mb.tl.allboost, {"direction": "both", "noise_level": None}, 5),
        (mb.tl.panel, {"n_genes": 10, "covariates": "donor"}, 3),
    ],
)
def test_few_passes_and_no_whole_matrix(tool, options, passes, counts, tmp_path, monkeypatch):
    data, sizes, lines = in_store(counts, tmp_path / "a.zarr"), [], files._SparseFile._lines
    monkeypatch.setattr(
        files._SparseFile, "_lines", lambda *a: sizes.append(a[2] - a[1]) or lines(*a)
    )
    tool(data, "cell_type", **options)
    assert max(sizes) < 450
    assert sum(sizes) <= passes * 900


def test_nan_is_named(adata):
    adata.X = adata.X.toarray()
    adata.X[700, 300] = np.nan
    with pytest.raises(ValueError, match="cell 'cell_700', gene 'gene_300'"):
        mb.tl.allboost(on_dask(adata, (400, 150)), "cell_type")


@pytest.mark.parametrize("damage", ["cut", "index"])
def test_damaged_h5ad(counts, tmp_path, damage):
    path = tmp_path / "broken.h5ad"
    counts.write_h5ad(path)
    if damage == "index":
        with h5py.File(path, "r+") as file:
            file["X/indices"][5000] = 10**6
    data = ad.read_h5ad(path, backed="r")
    if damage == "cut":
        os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(OSError, match=r"broken\.h5ad"):
        mb.tl.allboost(data, "cell_type")
    assert not data.varm
    data.file.close()


@pytest.mark.parametrize("damage", [os.remove, partial(os.truncate, length=20)])
def test_damaged_zarr(counts, tmp_path, damage):
    data = in_store(counts, tmp_path / "broken.zarr")
    chunks = [p for p in (tmp_path / "broken.zarr/X/data").rglob("0") if p.is_file()]
    damage(chunks[0])
    with pytest.raises(OSError, match=r"broken\.zarr"):
        mb.tl.allboost(data, "cell_type")


def test_ctrl_c(counts, tmp_path, monkeypatch):
    monkeypatch.setattr("markerboost._matrix.sources.base.LARGE_BLOCK", 500)
    data, calls, of_block = in_store(counts, tmp_path / "a.zarr"), [], moments.of_block

    def interrupted(*arguments):
        calls.append(1)
        if len(calls) == 3:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return of_block(*arguments)

    monkeypatch.setattr(moments, "of_block", interrupted)
    with pytest.raises(KeyboardInterrupt):
        mb.tl.allboost(data, "cell_type", n_jobs=2)
    assert len(calls) < 20  # of over a hundred blocks
    assert not data.varm
    assert not data.uns


def test_what_cannot_fit_is_refused_before_any_reading(tmp_path):
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        x = file.create_dataset("X", (100_000, 50_000), "f4", chunks=(100, 100), fillvalue=np.nan)
        with pytest.raises(ValueError, match=r"num_round needs.*55\.9 GiB"):
            mb.gblinear(x, np.zeros(100_000), num_round=5)
        with pytest.raises(ValueError, match=r"18\.6 GiB"):
            mb.compute_covariance_cache(x)
        data = ad.AnnData(x)
        data.obs["cell_type"] = pd.Categorical(np.arange(100_000) % 30_000)
        with pytest.raises(ValueError, match=r"30,000 groups.*GiB"):
            mb.tl.allboost(data, "cell_type")


class EndsOnce(WorkerPlugin):
    """Ends the first worker to finish several blocks of a fit."""

    def __init__(self, marker):
        self.marker, self.done = marker, 0

    def transition(self, key, start, finish, **_):
        self.done += finish == "memory" and "_run" in str(key)
        if self.done == 9 and not self.marker.exists():
            self.marker.touch()
            os._exit(1)


@pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
def test_a_cluster_that_loses_a_worker(counts, tmp_path):
    expected, data = fitted(counts), on_dask(counts, (100, -1))
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        assert_same_markers(fitted(data), expected)
        before = set(client.run(os.getpid).values())
        client.register_plugin(EndsOnce(tmp_path / "ended"))
        assert_same_markers(fitted(data), expected)
        assert (tmp_path / "ended").exists()
        assert len(before) == 2
        assert not before <= set(client.run(os.getpid).values())
