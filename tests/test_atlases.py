"""Matrices on disk and on dask give what they give in memory."""

import errno
import hashlib
import io
import os
import shutil
import signal
import tempfile
import threading
from functools import partial
from types import SimpleNamespace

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
from markerboost._inputs.matrix import open_matrix
from markerboost._matrix import moments
from markerboost._matrix.sources import chunks, files
from markerboost._matrix.sources.damage import check_table

pytestmark = pytest.mark.filterwarnings("ignore:.*[Zz]arr:UserWarning")
FORMS = {"dense": lambda x: x.toarray(), "csr": sparse.csr_matrix, "csc": sparse.csc_matrix}


@pytest.fixture(autouse=True)
def _several_blocks(set_memory):
    set_memory(2_560_000)


def in_store(adata, path):
    adata.write_zarr(path)
    node = zarr.open(path, mode="r")["X"]
    matrix = node if isinstance(node, zarr.Array) else ad.io.sparse_dataset(node)
    return ad.AnnData(matrix, obs=adata.obs, var=adata.var)


def on_dask(adata, sizes):
    return ad.AnnData(da.from_array(adata.X, sizes), obs=adata.obs, var=adata.var)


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
        (mb.tl.allboost, {}, 2),
        (mb.tl.allboost, {"covariates": "donor"}, 3),
        (mb.tl.gblinear, {}, 3),
        (mb.tl.allboost, {"direction": "both", "noise_level": None}, 4),
        # Four, and a few cells from all over, which in so small a file touch nearly every block.
        (mb.tl.panel, {"n_genes": 10, "covariates": "donor"}, 5),
    ],
)
def test_few_passes_and_no_whole_matrix(tool, options, passes, counts, tmp_path, monkeypatch):
    data, sizes, lines = on_file(counts, tmp_path / "a.h5ad"), [], files._SparseFile._lines
    monkeypatch.setattr(
        files._SparseFile, "_lines", lambda *a: sizes.append(a[2] - a[1]) or lines(*a)
    )
    tool(data, "cell_type", **options)
    assert max(sizes) < 450
    assert sum(sizes) <= passes * 900
    data.file.close()


@pytest.mark.parametrize(("tool", "passes"), [(mb.tl.stability, 4), (mb.tl.evaluate, 5)])
def test_all_subsets_share_their_passes(tool, passes, tmp_path, monkeypatch, set_memory):
    set_memory(2**24)  # room for the sums, but not for a copy of the matrix
    counts = mb.datasets.simulate(9000, 400, 5, n_markers=5, genes_per_cell=120)
    data, sizes, lines = on_file(counts, tmp_path / "a.h5ad"), [], files._SparseFile._lines
    for each in (data, counts):
        mb.tl.allboost(each, "cell_type")
    monkeypatch.setattr(
        files._SparseFile, "_lines", lambda *a: sizes.append(a[2] - a[1]) or lines(*a)
    )
    tool(data)
    tool(counts)
    assert max(sizes) < 4500
    assert sum(sizes) <= passes * 9000
    pd.testing.assert_frame_equal(mb.get.summary_df(data), mb.get.summary_df(counts), rtol=1e-6)
    data.file.close()


def _one_fraction(x):
    x[-1, 0] = 0.5


def _one_negative(x):
    x[-1, 0] = -1


def _empty_rows(x):
    x[:400] = 0


def _logarithms(x):
    x[:] = np.log2(1 + 1e4 * x / x.sum(axis=1, keepdims=True))


@pytest.mark.parametrize("change", [_one_fraction, _one_negative, _empty_rows, _logarithms])
@pytest.mark.parametrize("n_unlabelled", [0, 450])
def test_the_whole_file_settles_the_scale(counts, tmp_path, change, n_unlabelled):
    """Its blocks, each judged alone, may suggest another."""
    counts.X = counts.X.toarray()
    change(counts.X)
    counts.obs["cell_type"] = counts.obs["cell_type"].mask(np.arange(900) < n_unlabelled)
    data = on_file(counts, tmp_path / "a.h5ad")
    for each in (counts, data):
        mb.tl.allboost(each, "cell_type")
        mb.tl.stability(each, n_subsamples=2)
    assert_same_markers(mb.get.markers_df(data), mb.get.markers_df(counts))
    data.file.close()


def test_a_file_that_has_changed_since_the_fit(counts, tmp_path):
    mb.tl.allboost(counts, "cell_type")
    counts.X = sparse.csr_matrix(counts.X[::-1])
    data = on_file(counts[:, ::-1].copy(), tmp_path / "a.h5ad")
    with pytest.raises(ValueError, match="values of the matrix have changed"):
        mb.tl.evaluate(data)
    data.file.close()


@pytest.mark.parametrize("userblock_size", [0, 512])
@pytest.mark.parametrize("size", [None, 7, 1000])
def test_flat_arrays_wherever_their_chunks_lie(tmp_path, size, userblock_size):
    values = np.arange(1000).astype(">f4")
    with h5py.File(tmp_path / "a.h5", "w", userblock_size=userblock_size) as file:
        stored = file.create_dataset("a", (1000,), ">f4", chunks=size and (size,))
        for k, start in enumerate((700, 0, 350)):
            stored[start : start + 350] = values[start : start + 350]
            file.flush()
            file[f"between_{k}"] = np.ones(5000)
        stored[:3] = values[:3] = 9  # not flushed
        assert chunks.ChunkedArray(stored).read(slice(0, 4)).tolist() == [9, 9, 9, 3]
    with h5py.File(tmp_path / "a.h5") as file:
        array = chunks.ChunkedArray(file["a"])
        for span in (slice(0, 1000), slice(5, 5), slice(0, 0), slice(349, 701), slice(994, 1000)):
            assert array.read(span).tolist() == values[span].tolist()


@pytest.mark.parametrize("form", FORMS)
def test_rows_that_lie_far_apart(tmp_path, form):
    x = sparse.random_array((2000, 8), density=0.5, format="csr", rng=0)
    data, rows = on_file(ad.AnnData(FORMS[form](x)), tmp_path / "a.h5ad"), np.array([3, 900, 1999])
    matrix = open_matrix(data.X, "X", 1).take_rows(rows).take_genes(np.array([5, 2]))
    assert_allclose(matrix.to_dense(), x.toarray()[rows][:, [5, 2]])
    data.file.close()


def markers_in_place(adata):
    mb.tl.allboost(adata, "cell_type")
    return mb.get.markers_df(adata)


def on_file(adata, path, **options):
    adata.write_h5ad(path, **options)
    return ad.read_h5ad(path, backed="r")


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("home", ["h5ad", "zarr"])
def test_compressed_values_are_read_once(counts, tmp_path, monkeypatch, home, form):
    expected = fitted(counts)
    counts.X = FORMS[form](counts.X)
    size = counts.X.size * (1 if form == "dense" else 2)
    if home == "zarr":
        data = in_store(counts, tmp_path / "a.zarr")
    else:
        data = on_file(counts, tmp_path / "a.h5ad", compression="gzip")
    parts, read = [], chunks.ChunkedArray.read
    monkeypatch.setattr(
        chunks.ChunkedArray, "read", lambda *a: parts.append(part := read(*a)) or part
    )
    assert_same_markers(markers_in_place(data), expected)
    assert sum(part.size for part in parts) == size
    data.file.close()


def test_local_dask_chunks_are_computed_once(counts):
    expected, data, calls = fitted(counts), on_dask(counts, (300, -1)), []
    data.X = data.X.map_blocks(lambda chunk: calls.append(1) or chunk, meta=counts.X[:0])
    assert_same_markers(fitted(data), expected)
    assert len(calls) == 3


@pytest.mark.parametrize(
    "options",
    [
        {"compression": "gzip", "shuffle": True, "dtype": ">f8"},
        {"compression": "gzip", "fletcher32": True, "dtype": "f4"},
        {"compression": "lzf", "dtype": "i2"},
        {"compression": "gzip", "dtype": "u1"},
    ],
)
@pytest.mark.parametrize("n_written", [70, 100])
def test_hdf5_filters_and_unwritten_chunks(tmp_path, options, n_written):
    x = np.random.default_rng(0).poisson(1.0, (100, 45))
    x[n_written:] = 0
    with h5py.File(tmp_path / "a.h5", "w") as file:
        stored = file.create_dataset("X", x.shape, chunks=(14, 10), **options)
        stored[:n_written] = x[:n_written]
        matrix = open_matrix(stored, "X", 2)
        assert_allclose(matrix.take_genes(np.array([44, 3])).to_dense(), x[:, [44, 3]])
        assert_allclose(matrix.to_dense(), x)


def test_rectilinear_zarr_chunks(tmp_path):
    x = np.random.default_rng(0).poisson(1.0, (900, 60)).astype(float)
    with zarr.config.set({"array.rectilinear_chunks": True}):
        sizes = [[100, 500, 300], [10, 35, 15]]
        stored = zarr.create_array(tmp_path / "a.zarr", shape=x.shape, chunks=sizes, dtype=float)
        stored[:] = x
        matrix = open_matrix(stored, "X", 2)
        assert_allclose(matrix.take_genes(np.array([50, 3])).to_dense(), x[:, [50, 3]])
        assert_allclose(mb.allboost(stored, x[:, 0]), mb.allboost(x, x[:, 0]))


class FullDisk(io.FileIO):
    def write(self, data):
        if self.tell() > 300_000:
            raise OSError(errno.ENOSPC, "No space left on device")
        return super().write(data[:50_000])


@pytest.mark.parametrize("trouble", ["little_room", "fills_up", "no_folder"])
def test_without_room_for_a_temporary_file(counts, tmp_path, monkeypatch, trouble):
    expected = fitted(counts)
    by_row = in_store(counts, tmp_path / "rows.zarr")
    counts.X = counts.X.tocsc()
    by_column = in_store(counts, tmp_path / "columns.zarr")
    if trouble == "little_room":
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=600_000))
    elif trouble == "fills_up":
        monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: FullDisk(tmp_path / "t", "w+"))
    else:
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    assert_same_markers(markers_in_place(by_row), expected)
    with pytest.raises(OSError, match=r"no room.*TMPDIR"):
        markers_in_place(by_column)


def test_a_file_of_many_runs_of_columns_needs_few_descriptors(counts, tmp_path, set_memory):
    resource = pytest.importorskip("resource")
    counts.X = counts.X.tocsc()
    data = on_file(counts, tmp_path / "a.h5ad")
    set_memory(2**17)  # over 50 runs
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 60, limits[1]))
    try:
        values = open_matrix(data.X, "X", 1).take_rows(np.arange(9)).to_dense()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert_allclose(values, counts.X[:9].toarray())
    data.file.close()


def test_sums_that_cannot_fit_are_refused_before_they_are_taken(tmp_path):
    data = ad.AnnData(sparse.random_array((6000, 400_000), density=1e-5, format="csr", rng=0))
    data.obs["cell_type"] = pd.Categorical(np.arange(6000) % 3000)
    data = on_file(data, tmp_path / "a.h5ad")
    with pytest.raises(ValueError, match=r"coefficients.*GiB"):
        mb.tl.allboost(data, "cell_type")
    data.file.close()


def test_the_temporary_file_has_no_name_and_is_closed(counts, tmp_path, monkeypatch):
    data, opened, make = in_store(counts, tmp_path / "a.zarr"), [], tempfile.TemporaryFile

    def recorded(**options):
        opened.append(make(dir=tmp_path, **options))
        assert os.name == "nt" or os.listdir(tmp_path) == ["a.zarr"]
        return opened[-1]

    monkeypatch.setattr(tempfile, "TemporaryFile", recorded)
    mb.tl.allboost(data, "cell_type")
    assert [file.closed for file in opened] == [True]


def test_an_error_in_a_dask_task_is_not_a_damaged_file(counts, tmp_path):
    def failing(_):
        raise RuntimeError("my own step failed")

    data = on_dask(counts, (300, -1))
    data.X = data.X.map_blocks(failing, meta=counts.X[:0])
    with pytest.raises(RuntimeError, match="my own step"):
        mb.tl.allboost(data, "cell_type")

    counts.write_zarr(tmp_path / "a.zarr")
    lazy = ad.experimental.read_lazy(tmp_path / "a.zarr")
    os.truncate(tmp_path / "a.zarr/X/data/c/0", 20)
    with pytest.raises(OSError, match="damaged"):
        mb.tl.allboost(lazy, "cell_type")


def in_small_chunks(adata, path):
    root = zarr.open_group(path, mode="w")
    for name in ("X", "obs", "var"):
        options = {"chunks": (100 if name != "X" else 400,), "shards": None}
        ad.io.write_elem(root, name, getattr(adata, name), dataset_kwargs=options)
    return root


@pytest.mark.parametrize("chunk", [0, 1, 2])
def test_a_lost_chunk_of_indptr(counts, tmp_path, chunk):
    root = in_small_chunks(counts, tmp_path / "a.zarr")
    os.remove(tmp_path / f"a.zarr/X/indptr/c/{chunk}")
    with pytest.raises(OSError, match=r"a\.zarr.*indptr is missing"):
        mb.allboost(ad.io.sparse_dataset(root["X"]), np.arange(900))


def test_a_chunk_of_empty_rows_is_not_lost(counts, tmp_path):
    counts.X = sparse.vstack([sparse.csr_matrix((500, 400)), counts.X[500:]], format="csr")
    stored = ad.io.sparse_dataset(in_small_chunks(counts, tmp_path / "a.zarr")["X"])
    assert_allclose(mb.allboost(stored, np.arange(900)), mb.allboost(counts.X, np.arange(900)))


def test_a_lost_chunk_of_names_or_labels(counts, tmp_path, caplog):
    counts.obs["sorted"] = pd.Categorical(np.arange(900) // 100)
    root = in_small_chunks(counts, tmp_path / "a.zarr")
    check_table(root["var"])
    check_table(root["obs"], ["cell_type"])
    assert not caplog.text
    for node in (f"var/{root['var'].attrs['_index']}", "obs/cell_type", "obs/sorted"):
        os.remove(next((tmp_path / "a.zarr" / node).rglob("c/2")))
    with pytest.raises(ValueError, match="names in var"):
        check_table(root["var"])
    with pytest.raises(ValueError, match="labels in obs/sorted"):
        check_table(root["obs"], ["sorted"])
    check_table(root["obs"], ["cell_type"])
    assert "obs/cell_type" in caplog.text


def test_lost_names_in_the_layout_of_numbered_columns(counts, tmp_path):
    counts.write_zarr(tmp_path / "a.zarr", compat="0.14")
    obs = zarr.open_group(tmp_path / "a.zarr/obs", mode="r")
    check_table(obs, ["cell_type"])
    os.remove(next((tmp_path / "a.zarr/obs/column_0").rglob("c/0")))
    with pytest.raises(ValueError, match="names in"):
        check_table(obs)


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
    stored = [p for p in (tmp_path / "broken.zarr/X/data").rglob("0") if p.is_file()]
    damage(stored[0])
    with pytest.raises(OSError, match=r"broken\.zarr"):
        mb.tl.allboost(data, "cell_type")


def test_ctrl_c(counts, tmp_path, monkeypatch, request, set_memory):
    # A shell starts its background jobs with this signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    set_memory(2**16)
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
