import os
from functools import partial

import matplotlib
import numpy as np
import pytest
import scanpy as sc
from scipy import sparse

import markerboost as mb

matplotlib.use("agg")
# The workers inherit this. They fill the cores already, and idle BLAS threads would spin on them.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def _wide_indices(matrix):
    matrix = sparse.csr_array(matrix)
    matrix.indices = matrix.indices.astype(np.int64)
    return matrix


def _unsorted(kind):
    def convert(matrix):
        matrix = kind(matrix)
        for start, stop in zip(matrix.indptr[:-1], matrix.indptr[1:], strict=True):
            for array in (matrix.data, matrix.indices):
                array[start:stop] = array[start:stop][::-1].copy()
        return kind((matrix.data, matrix.indices, matrix.indptr), shape=matrix.shape)

    return convert


def _split_entries(matrix):
    """Every value stored as two halves, which sparse formats add up."""
    matrix = sparse.csr_matrix(matrix)
    arrays = np.repeat(matrix.data / 2, 2), np.repeat(matrix.indices, 2), 2 * matrix.indptr
    return sparse.csr_matrix(arrays, shape=matrix.shape)


def _stored_zeros(matrix):
    full = sparse.csr_matrix(np.ones(matrix.shape))
    full.data = matrix.ravel().copy()
    return full


CONTAINERS = {
    "dense": np.array,
    "fortran": np.asfortranarray,
    "strided": lambda matrix: np.repeat(matrix, 2, axis=1)[:, ::2],
    "csr": sparse.csr_matrix,
    "csc": sparse.csc_array,
    "wide_indices": _wide_indices,
    "unsorted_csr": _unsorted(sparse.csr_matrix),
    "unsorted_csc": _unsorted(sparse.csc_matrix),
    "split_entries": _split_entries,
    "stored_zeros": _stored_zeros,
}


@pytest.fixture(params=CONTAINERS)
def container(request):
    return CONTAINERS[request.param]


@pytest.fixture(params=["dense", "csr", "csc"])
def layout(request):
    return CONTAINERS[request.param]


@pytest.fixture
def set_memory():
    """Call it with the bytes of `mb.settings.working_memory` for the rest of the test."""
    before = mb.settings.working_memory
    yield partial(setattr, mb.settings, "working_memory")
    mb.settings.working_memory = before


@pytest.fixture
def small_blocks(set_memory):
    """Cut even small matrices into many blocks."""
    set_memory(2**19)


@pytest.fixture(scope="session")
def _counts():
    return mb.datasets.simulate(900, 400, 5, n_markers=5, genes_per_cell=120)


@pytest.fixture
def counts(_counts):
    return _counts.copy()


@pytest.fixture
def adata(_counts):
    adata = _counts.copy()
    adata.X = adata.X.astype(np.float64)
    sc.pp.normalize_total(adata, target_sum=1e4)
    sc.pp.log1p(adata)
    return adata


@pytest.fixture(scope="session")
def _pbmc():
    return sc.datasets.pbmc68k_reduced()


@pytest.fixture
def pbmc(_pbmc):
    return _pbmc.copy()


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    matplotlib.pyplot.close("all")
