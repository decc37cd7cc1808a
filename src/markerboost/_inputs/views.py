"""The matrices of a view. scipy slices them, which is safe only once they are checked."""

from collections.abc import Callable
from typing import Any

import numpy as np
from anndata import AnnData
from scipy import sparse

from .arrays import checked_chunks
from .matrix import open_matrix
from .structure import check_structure


def element(adata: AnnData, pick: Callable[[AnnData], Any], name: str, *, by_gene: bool) -> Any:
    """`pick(adata)`: a matrix with a row per cell and, if `by_gene`, a column per gene of `var`."""
    if not adata.is_view:
        return pick(adata)
    layers: Any = adata.layers
    whole = pick(layers.parent_mapping.parent)
    rows, columns = layers.subset_idx
    cells, genes = (
        index if isinstance(index, slice) else np.asarray(index)
        for index in (rows, columns if by_gene else slice(None))
    )
    if hasattr(whole, "to_delayed") and whole.ndim == 2:
        return checked_chunks(whole, name)[cells][:, genes]
    if hasattr(whole, "group") and min(adata.shape):
        return _from_file(whole, name, cells, genes)
    if sparse.issparse(whole):
        check_structure(whole, name)
    return pick(adata)


def _from_file(dataset: Any, name: str, cells: Any, genes: Any) -> Any:
    matrix = open_matrix(dataset, name, 1)
    (rows, row_order), (columns, column_order) = (
        np.unique(np.arange(size)[index], return_inverse=True)
        for size, index in zip(matrix.shape, (cells, genes), strict=True)
    )
    blocks = (
        matrix.take_rows(rows)
        .take_genes(columns)
        .map_csr(lambda block: block[:, column_order].astype(dataset.dtype))
    )
    return sparse.vstack(list(blocks), format="csr")[row_order]
