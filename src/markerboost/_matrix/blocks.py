"""What each pass computes from one block. Sums over blocks are arrays, which add up."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._types import Array, Floats, Ints
from . import kernels
from .kernels import QUAD, Rows
from .reading import Block

_LINE = 8  # values of float64 in a cache line
# With more vectors than this, it pays to turn a block into columns and take them this many at once.
_FEW_VECTORS = 64
# The dense tile of `grams` should stay in the cache, yet have rows enough for long loops.
_GRAM_VALUES, _FEWEST_ROWS, _MOST_ROWS = 2**16, 64, 256


def row_summaries(block: Block) -> Floats:
    out = np.empty((block.shape[0], 5))
    for run, rows in block.tiles():
        kernels.summarise(rows, out[run])
    return out


def label_sums(
    add_rows: Callable[..., None], dtype: Any, block: Block, labels: Ints
) -> dict[int, Array]:
    """For the labels that occur."""
    present, targets = np.unique(labels, return_inverse=True)
    sums = np.zeros((len(present), block.shape[1]), dtype)
    for run, rows in block.tiles():
        add_rows(rows, targets[run], sums)
    return dict(zip(present.tolist(), sums, strict=True))


def add_label_sums(total: dict[int, Floats], part: dict[int, Floats]) -> dict[int, Floats]:
    for label, sums in part.items():
        total[label] = total[label] + sums if label in total else sums.copy()
    return total


def to_dense(dtype: Any, block: Block) -> Array:
    out = np.zeros(block.shape, dtype)
    for run, rows in block.tiles():
        kernels.add_rows(rows, np.arange(len(rows.starts)), out[run])
    return out


def nonzero_rows(dtype: Any, block: Block) -> Any:
    rows = block.to_csr(dtype)
    rows.eliminate_zeros()
    return rows


def nonzero_columns(dtype: Any, block: Block) -> Any:
    return nonzero_rows(dtype, block).tocsc()


def with_csr[R](function: Callable[[Any], R], block: Block) -> R:
    return function(block.to_csr())


def xt_dot(block: Block, vectors: Floats) -> Floats:
    """Vectors × genes."""
    n_vectors = vectors.shape[1]
    if n_vectors > _FEW_VECTORS:
        return _many_products(block, n_vectors, lambda _, some: vectors[:, some])
    vectors = _padded(vectors)
    out = _aligned_zeros(block.shape[1], vectors.shape[1])
    for run, rows in block.tiles():
        kernels.add_xt_dot(rows, vectors[run], out)
    return out.T[:n_vectors]


def gram_dot(genes: Ints, weights: Floats, block: Block) -> Floats:
    """The same, for the vectors `block[:, genes] @ weights`."""

    def some_vectors(columns: Any, some: slice) -> Floats:
        used = np.flatnonzero(weights[:, some].any(axis=1))
        return columns[:, genes[used]] @ weights[used, some]

    n_vectors = weights.shape[1]
    if n_vectors > _FEW_VECTORS:
        return _many_products(block, n_vectors, some_vectors)
    slots = np.full(block.shape[1], -1)
    slots[genes] = np.arange(len(genes))
    weights = _padded(weights)
    out = _aligned_zeros(block.shape[1], weights.shape[1])
    for _, rows in block.tiles():
        vectors = _aligned_zeros(len(rows.starts), weights.shape[1])
        kernels.add_dot(rows, slots, weights, vectors)
        kernels.add_xt_dot(rows, vectors, out)
    return out.T[:n_vectors]


def _many_products(
    block: Block, n_vectors: int, some_vectors: Callable[[Any, slice], Floats]
) -> Floats:
    """`some_vectors(the block as CSC, a slice)` gives those of the vectors."""
    columns = block.to_csr().tocsc()
    indptr = columns.indptr.astype(np.int64)
    transposed = Rows(columns.data, columns.indices.view(np.uint32), indptr[:-1], indptr[1:])
    out = np.empty((n_vectors, block.shape[1]))
    for start in range(0, n_vectors, _FEW_VECTORS):
        some = slice(start, start + _FEW_VECTORS)
        vectors = _padded(some_vectors(columns, some))
        products = _aligned_zeros(block.shape[1], vectors.shape[1])
        kernels.add_dot(transposed, np.arange(len(vectors)), vectors, products)
        out[some] = products.T[: len(out[some])]
    return out


def grams(genes: Array, quads: Ints, block: Block) -> Floats:
    """As `kernels.add_grams`."""
    n_rows, n_genes = block.shape
    height = min(max(_GRAM_VALUES // (n_genes + 1), _FEWEST_ROWS), _MOST_ROWS, n_rows)
    # An odd number of cache lines a gene, or the genes would compete for the same few in the cache.
    tile = _aligned_zeros(n_genes, (height + -height % _LINE) | _LINE)
    out = np.zeros((len(quads), QUAD * QUAD))
    for _, rows in block.tiles(multiple=tile.shape[1]):
        kernels.add_grams(rows, genes, quads, tile, out)
    return out


def checksum(block: Block, cells: Ints) -> int:
    """A hash of the non-zero values and their places that adds over blocks, modulo 2**64."""
    rows = nonzero_rows(np.float64, block)
    odd = np.uint64(0x9E3779B97F4A7C15)
    places = (cells.repeat(np.diff(rows.indptr)) << 32) + rows.indices
    mixed = places.view(np.uint64) * odd ^ rows.data.view(np.uint64)
    for _ in range(2):
        mixed ^= mixed >> 32
        mixed *= odd
    return int((mixed ^ mixed >> 32).sum())


def _padded(vectors: Floats) -> Floats:
    """With zeros up to whole cache lines, so that loops over a row have no remainder."""
    width = vectors.shape[1]
    out = _aligned_zeros(len(vectors), width if width < _LINE // 2 else width + -width % _LINE)
    out[:, :width] = vectors
    return out


def _aligned_zeros(*shape: int) -> Floats:
    """Zeros that start on a cache line, so that no vector instruction straddles two."""
    size = math.prod(shape)
    spare = np.zeros(size + _LINE)
    start = -spare.ctypes.data // spare.itemsize % _LINE
    return spare[start : start + size].reshape(shape)
