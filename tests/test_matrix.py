"""Every reduction against NumPy, over every container."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import factor_data
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import markerboost as mb
from markerboost._inputs.matrix import take_matrix
from markerboost._matrix.parts import at_hand, together
from markerboost._matrix.sampling import draw, members_of, subsample


@pytest.mark.parametrize("n_genes", [600, 270, 1])
def test_columns_become_rows_across_tiles(n_genes):
    x = np.asfortranarray(np.random.default_rng(0).random((2100, 600)))
    genes = np.arange(600)[::-1][:n_genes]
    matrix = take_matrix(x, "X", 1).take_genes(genes)
    assert_array_equal(matrix.to_csr().toarray(), x[:, genes])


@pytest.mark.parametrize("normalise", [False, True])
@pytest.mark.usefixtures("small_blocks")
def test_reductions(container, normalise):
    random = np.random.default_rng(0)
    x = np.round(factor_data(0, n=150, p=90)[0] ** 2)
    x[7], x[:, 3], x[:, 5], x[9, 9] = 0, 0, x[:, 5] + 2, 0.5
    matrix = take_matrix(container(x), "X", 2)
    if normalise:
        matrix = matrix.log_normalised(1e4, matrix.row_summaries()[:, 0])
        x = np.log1p(1e4 * x / np.maximum(x.sum(axis=1, keepdims=True), 1))
    rows, genes = np.flatnonzero(random.random(150) < 0.8), random.permutation(90)[:80]
    for view, dense in [(matrix, x), (matrix.take_rows(rows).take_genes(genes), x[rows][:, genes])]:
        labels = random.integers(4, size=len(dense))
        moments, members = view.moments(labels, 5), np.eye(5)[labels].T
        assert_allclose(moments.sums, members @ dense)
        assert_allclose(moments.squares, members @ dense**2)
        assert_array_equal(moments.counts, members @ (dense != 0))
        assert_allclose([moments.lows, moments.highs], [dense.min(axis=0), dense.max(axis=0)])
        assert_array_equal(view.counts(), (dense != 0).sum(axis=0))
        assert_allclose(view.to_csr().toarray(), dense)
        assert_allclose(view.to_csc(view.counts() + 1, np.float32).toarray(), dense, rtol=1e-6)
        with pytest.raises(RuntimeError, match="changed while"):
            view.to_csc((view.counts() - 1).clip(0), np.float64)
        assert_allclose(view.to_dense(), dense)
        assert_allclose(view.label_sums(labels, 5), members @ dense)
        assert_array_equal(view.label_counts(labels, 5), members @ (dense != 0).astype(int))

        for width in (1, 11, 70):
            vectors, weights = (
                random.normal(size=(len(dense), width)),
                random.normal(size=(3, width)),
            )
            weights[1, :40] = 0
            assert_allclose(view.xt_dot(vectors), vectors.T @ dense, atol=1e-9)
            expected = (dense[:, [4, 1, 9]] @ weights).T @ dense
            assert_allclose(view.gram_dot(np.array([4, 1, 9]), weights), expected, atol=1e-8)
        assert_allclose(view.dot(vectors[: dense.shape[1]]), dense @ vectors[: dense.shape[1]])
        for sets in ([[1, 5], [], list(range(10, 31))], [range(12)] * 4):
            sets = [np.array(genes, int) for genes in sets]
            for own, gram in zip(sets, view.grams(sets), strict=True):
                assert_allclose(gram, dense[:, own].T @ dense[:, own])


@pytest.mark.parametrize("base", [None, 2.0, "counts"])
@pytest.mark.usefixtures("small_blocks")
def test_values_before_the_logarithm(layout, base):
    counts = np.round(factor_data(0, n=150, p=90)[0] ** 2)
    amounts = 1e4 * counts / counts.sum(axis=1, keepdims=True)
    values = {None: amounts, 2.0: np.log2(1 + amounts), "counts": np.log1p(amounts)}[base]
    if base == "counts":
        matrix = take_matrix(layout(counts), "X", 2).log_normalised(1e4, counts.sum(axis=1))
    else:
        matrix = replace(take_matrix(layout(values), "X", 2), log_base=base)
    labels = np.arange(150) % 3
    members = np.eye(4)[labels].T
    task = [lambda piece, places: piece.unlogged().label_sums(labels[places], 4)]
    for view in (matrix, at_hand(matrix)):
        moments = view.moments(labels, 4, unlogged=True)
        assert_allclose(moments.sums, members @ values)
        assert_allclose(moments.unlogged_sums, members @ amounts)
        assert_allclose(moments.unlogged_squares, members @ amounts**2)
        assert_allclose(moments.peaks[:3], [values[labels == k].max(axis=0) for k in range(3)])
        assert_allclose(view.unlogged().to_dense(), amounts)
        least = view.unlogged().row_summaries()[:, 4]
        assert_allclose(least, np.where(amounts > 0, amounts, np.inf).min(axis=1))
        relogged = view.take_rows(np.arange(9, 150)).relogged(1 / least[9:])
        assert_allclose(relogged.to_dense(), np.log1p(amounts / least[:, None])[9:])
        assert_allclose(relogged.unlogged().to_dense(), (amounts / least[:, None])[9:])
        [sums] = together([view], task, np.add, 1)
        assert_allclose(sums, members @ amounts)


def test_grams_over_several_tiles(container):
    x, sets = factor_data(0, n=700, p=60)[0], [np.arange(3, 30), np.array([50, 2]), np.arange(0)]
    x = np.round(x**2)
    for own, gram in zip(sets, take_matrix(container(x), "X", 1).grams(sets), strict=True):
        assert_array_equal(gram, x[:, own].T @ x[:, own])


@pytest.mark.usefixtures("small_blocks")
def test_one_pass_serves_all_parts(container, monkeypatch):
    x, parts, read = factor_data(0)[0], np.arange(240) % 7 - 1, []
    matrix = take_matrix(container(x), "X", 2)
    plain = matrix.source.read
    monkeypatch.setattr(
        matrix.source, "read", lambda rows, genes: read.append(rows) or plain(rows, genes)
    )
    cells = [*members_of(parts).values(), np.arange(100, 110)]
    views = [matrix.take_rows(rows) for rows in cells]
    tasks = [lambda piece, places: piece.xt_dot(places[:, None] + 1.0)] * len(views)
    for rows, [total] in zip(cells, together(views, tasks, np.add, 1), strict=True):
        assert_allclose(total, np.arange(1, len(rows) + 1) @ x[rows])
    assert matrix.source.any_order or sum(rows[-1] - rows[0] for rows in read) < 240
    assert_array_equal(at_hand(matrix).to_csr().toarray(), x)


def test_cells_are_drawn_by_label_in_the_order_of_the_matrix():
    matrix = take_matrix(np.ones((7, 1)), "X", 1)
    matrix = replace(matrix, shuffle=lambda: np.arange(7)[::-1])
    labels = np.array([2, 0, 2, -1, 2, 0, 0])
    assert {k: v.tolist() for k, v in members_of(labels).items()} == {0: [1, 5, 6], 2: [0, 2, 4]}
    assert draw(matrix, labels, 2).tolist() == [6, 5, 4, 2]
    assert subsample(matrix, labels, 2).tolist() == [2, 4, 5, 6]
    assert subsample(matrix, labels, 3).tolist() == [0, 1, 2, 4, 5, 6]


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i8", "f2", "f4", ">f8"])
def test_any_real_dtype(dtype):
    x, y = factor_data(1)
    x = np.minimum(np.round(x * 9), 120).astype(dtype)
    expected = mb.allboost(x.astype(float), y)
    assert_allclose(mb.allboost(x, y), expected)
    if dtype not in ("f2", ">f8"):
        assert_allclose(mb.allboost(sparse.coo_array(x), y), expected)


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csc_matrix])
@pytest.mark.parametrize(
    ("field", "place", "value"),
    [("indices", 5, 10**6), ("indices", -1, 300), ("indices", 0, -1), ("indptr", 9, 0),
     ("indptr", -1, 10**7), ("indptr", 0, 1)],
)  # fmt: skip
def test_malformed_sparse_is_an_error(kind, field, place, value):
    x, y = factor_data(0)
    x = kind(x)
    getattr(x, field)[place] = value
    with pytest.raises(ValueError, match="malformed"):
        mb.allboost(x, y)


def test_input_is_not_changed(container):
    x, y = factor_data(0)
    x = container(x)
    arrays = [x.data, x.indices, x.indptr, y] if sparse.issparse(x) else [x, y]
    for array in arrays:
        array.flags.writeable = False
    assert mb.allboost(x, y).any()
