"""A malformed sparse matrix is an error wherever it enters, before scipy or a kernel reads it."""

from functools import partial

import anndata as ad
import dask
import dask.array as da
import h5py
import numpy as np
import pytest
from helpers import assert_same_markers, fitted
from numpy.testing import assert_allclose
from scipy import sparse

import markerboost as mb
from markerboost._inputs import structure
from markerboost._matrix.indices import REPEATED, SORTED, UNSORTED


def put(array, place, value):
    return lambda matrix: getattr(matrix, array).__setitem__(place, value)


def cut(array):
    return lambda matrix: setattr(matrix, array, getattr(matrix, array)[:5].copy())


COMPRESSED = {
    "large": put("indices", 7, 10**9),
    "negative": put("indices", 7, -1),
    "falling": put("indptr", 3, 10**8),
    "short_data": cut("data"),
    "short_indptr": cut("indptr"),
    "fractions": lambda matrix: setattr(matrix, "indices", matrix.indices / 2),
    "narrow": lambda matrix: setattr(matrix, "indices", matrix.indices.astype(np.int8)),
}
DAMAGE = {(form, name): own for form in ("csr", "csc", "bsr") for name, own in COMPRESSED.items()}
DAMAGE |= {
    ("coo", "large"): put("row", 3, 10**9),
    ("coo", "negative"): put("col", 3, -1),
    ("coo", "short_data"): cut("data"),
    ("lil", "large"): lambda matrix: matrix.rows[3].__setitem__(0, 10**9),
    ("lil", "long_data"): lambda matrix: matrix.data[3].extend([1.0] * 10**4),
    ("lil", "few_rows"): cut("rows"),
    ("dia", "few_offsets"): cut("offsets"),
}
COMMON = pytest.mark.parametrize("damage", ["large", "negative", "falling"])
FORMS = pytest.mark.parametrize("form", ["csr", "csc"])


@pytest.mark.filterwarnings("ignore:Constructing a DIA")
@pytest.mark.parametrize(("form", "damage"), DAMAGE)
def test_arrays(counts, form, damage):
    good, y = counts.X[:300], np.arange(300.0)
    bad = good.tobsr((2, 2)) if form == "bsr" else good.asformat(form, copy=True)
    assert_allclose(mb.allboost(bad, y), mb.allboost(good, y))
    DAMAGE[form, damage](bad)
    model = mb.gblinear(good, y, num_round=1)
    for call in (
        partial(mb.allboost, targetmat=y),
        partial(mb.allboost, good),
        partial(mb.gblinear, y=y),
        partial(mb.stability_selection, targetmat=y),
        mb.compute_covariance_cache,
        model.predict,
        mb.plot_boosting_coefficient_paths,
    ):
        with pytest.raises(ValueError, match="malformed"):
            call(bad)


def test_indices_in_another_byte_order(counts):
    y, other = np.arange(900.0), counts.X.copy()
    other.indices = other.indices.astype(other.indices.dtype.newbyteorder())
    assert_allclose(mb.allboost(other, y), mb.allboost(counts.X, y))


@COMMON
@FORMS
def test_anndata_and_its_views(counts, form, damage):
    mb.tl.allboost(counts, "cell_type")
    counts.X = counts.layers["own"] = counts.obsm["own"] = counts.X.asformat(form)
    COMPRESSED[damage](counts.X)
    for data in (counts, counts[:500], counts[:, ::-1]):
        for call in (
            partial(mb.tl.allboost, groupby="cell_type"),
            partial(mb.tl.panel, groupby="cell_type", n_genes=2, layer="own"),
            partial(mb.tl.programs, targets="own"),
            mb.pl.dotplot,
        ):
            with pytest.raises(ValueError, match="malformed"):
                call(data)


@COMMON
@FORMS
def test_files_and_their_views(counts, tmp_path, form, damage):
    counts.X = counts.X.asformat(form)
    counts.write_h5ad(path := tmp_path / "bad.h5ad")
    COMPRESSED[damage](counts.X)
    with h5py.File(path, "r+") as file:
        for name in ("indices", "indptr"):
            file["X"][name][:] = getattr(counts.X, name)
    backed = ad.read_h5ad(path, backed="r")
    for data in (backed, backed[:500, ::2]):
        with pytest.raises(OSError, match=r"bad\.h5ad"):
            mb.tl.allboost(data, "cell_type", copy=True)
    backed.file.close()


@COMMON
def test_dask_chunks_and_views(counts, damage):
    COMPRESSED[damage](bad := counts.X)
    chunk = dask.delayed(lambda: bad)()
    lazy = da.from_delayed(chunk, bad.shape, meta=sparse.csr_matrix((0, 0), dtype=bad.dtype))
    data = ad.AnnData(lazy, obs=counts.obs)
    for own in (data, data[:500, ::2]):
        with pytest.raises(ValueError, match="malformed"):
            mb.tl.allboost(own, "cell_type")


def test_dask_chunks_of_another_shape_than_declared():
    x = da.ones((100, 50), chunks=50).map_blocks(lambda chunk: chunk[:, :9], dtype=float)
    with pytest.raises(ValueError, match=r"shape \(50, 9\)"):
        mb.allboost(x, np.arange(100))


@FORMS
def test_sound_views_of_files_and_of_dask(counts, tmp_path, form):
    counts.X = counts.X.asformat(form)
    counts.raw = counts
    counts.write_h5ad(tmp_path / "a.h5ad")
    index = np.random.default_rng(0).permutation(900)[:600], np.arange(399, 20, -1)
    backed = ad.read_h5ad(tmp_path / "a.h5ad", backed="r")
    lazy = ad.AnnData(da.from_array(counts.X, (400, -1)), obs=counts.obs, var=counts.var)
    for data, options in ((backed, {}), (backed, {"use_raw": True}), (lazy, {})):
        assert_same_markers(fitted(data[index], **options), fitted(counts[index], **options))
    with pytest.raises(ValueError, match="Pass copy=True"):
        mb.tl.allboost(backed[index], "cell_type")
    backed.file.close()


def test_the_state_of_indices_is_that_of_the_worst_row():
    random = np.random.default_rng(0)
    for _ in range(500):
        rows = [random.integers(0, 9, size).tolist() for size in random.integers(0, 3, 4)]
        matrix = sparse.csr_array((len(rows), 8))
        matrix.indices = np.array([index for row in rows for index in row], np.int32)
        matrix.indptr = np.cumsum([0, *map(len, rows)])
        matrix.data = np.ones(len(matrix.indices))
        if 8 in matrix.indices:
            with pytest.raises(ValueError, match="out of range"):
                structure.check_structure(matrix, "X")
        elif any(len(set(row)) < len(row) for row in rows):
            assert structure.check_structure(matrix, "X") == REPEATED
        else:
            state = SORTED if rows == list(map(sorted, rows)) else UNSORTED
            assert structure.check_structure(matrix, "X") == state
