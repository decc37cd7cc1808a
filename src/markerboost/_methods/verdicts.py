"""Whether two sets of cells really differ, although clustering of the same values made them.

An ordinary test passes any such split. These two hold whatever chose the labels:

1. Is there an axis? Independent genes cannot spread the cells far along any sparse direction.
2. Is there a gap? A single cloud with a log-concave density has no thin place on any line.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse, special

from .._types import Array, Bools, Floats

NOISE, GRADED, DISTINCT, UNJUDGED = "noise", "graded", "distinct", ""
#: A smaller side is not judged.
FEWEST_TO_JUDGE = 10
# With fewer cells on both sides together, even a strong axis can stay within the bound.
_FEWEST_FOR_NOISE = 50
# The chance of a false axis, and of a false gap.
_LEVEL = 0.01
# A gene is used if it is detected in this share of either side, and in this many cells.
_MIN_FRACTION, _MIN_DETECTED = 0.05, 5
_AXIS_GENES = (4, 16, 64, 256)
_GAP_GENES, _N_FOLDS = 200, 5
# Chosen with all cells, but so many that any fold would find its best genes among them.
_LEADING_GENES = 800
# Half the width of the windows that cells are counted in, if the sides' medians lie at 0 and 1.
_WINDOW = 0.25
# Real clouds are only roughly log-concave, and with many cells any flaw would be significant.
_MOST_DENSITY = 0.8
# A split rests on one gene if that explains this share of who is on which side.
_ONE_GENE = 0.4


class Evidence(NamedTuple):
    verdict: str
    axis: float = math.nan  # the excess spread along the split, over the most that noise gives
    density: float = math.nan  # the cells midway, over the fewest that a single cloud has there
    gap: float = math.nan  # by how many standard errors that is below 1
    reason: str = ""

    @property
    def is_unconfirmed(self) -> bool:
        """No axis was found, but among too few cells to call that noise."""
        return self.reason == TOO_FEW.reason and self.axis <= 1


TOO_FEW = Evidence(UNJUDGED, reason="too few cells")


def judge(values: sparse.csr_array, is_right: Bools, weights: Floats, nuisance: Floats) -> Evidence:
    """The verdict on two sides, from cells × genes `values` with the cells in random order.

    `weights` says how many cells each stands for. The cells × k `nuisance` columns, such as depth
    and batch, do not count as a difference.
    """
    if min(is_right.sum(), (~is_right).sum()) < FEWEST_TO_JUDGE:
        return TOO_FEW
    basis = basis_of(nuisance)
    explained = basis @ (is_right @ basis)
    unexplained = is_right - explained
    dense, n_genes = _leading_genes(values, is_right, basis)
    if not n_genes:
        return Evidence(NOISE, reason="no gene varies")
    n_free = len(is_right) - basis.shape[1]
    differences = is_right @ dense
    axis = _axis(dense, differences, n_free, n_genes)
    if axis <= 1:
        if n_free < _FEWEST_FOR_NOISE:
            return TOO_FEW._replace(axis=axis)
        # On a small panel, one gene may be all that marks a type, or all that clustering went by.
        if differences[0] ** 2 > _ONE_GENE * n_free * (unexplained @ unexplained):
            return Evidence(UNJUDGED, axis, reason="the sides differ in a single gene")
        return Evidence(NOISE, axis)
    # The nuisance took a part of the sides' difference with it, which would fill a gap. Putting
    # it back leaves the effects that the nuisance has within the sides removed.
    dense += np.outer(explained, differences / max(unexplained @ unexplained, 1))
    density, gap = _gap(_held_out_projection(dense.astype(np.float32), is_right), is_right, weights)
    if density >= _MOST_DENSITY:
        return Evidence(GRADED, axis, density, gap)
    if gap > -special.ndtri(_LEVEL):
        return Evidence(DISTINCT, axis, density, gap)
    return Evidence(UNJUDGED, axis, density, gap, "too few cells to be sure of a gap")


def basis_of(columns: Floats) -> Floats:
    """Orthonormal, of the columns and a constant."""
    return linalg.orth(np.column_stack([np.ones(len(columns)), columns]), rcond=1e-7)


def _leading_genes(values: sparse.csr_array, is_right: Bools, basis: Floats) -> tuple[Floats, int]:
    """The genes that differ most, best first, and how many they were chosen from.

    They are dense, with the basis projected out, and standardised.
    """
    sides = np.column_stack([~is_right, is_right]).astype(np.float32)

    def side_sums(data: Array) -> Floats:
        return sparse.csr_array((data, values.indices, values.indptr), values.shape).T @ sides

    counts = side_sums(np.ones_like(values.data))
    squares = side_sums(values.data**2).sum(axis=1)
    products = values.T @ np.column_stack([is_right, basis]).astype(np.float32)
    loadings = products[:, 1:].astype(np.float64)
    norms = squares - (loadings**2).sum(axis=1)
    # Rarer genes are far from normal, and agree by chance in a few cells.
    usable = (counts >= _MIN_FRACTION * sides.sum(axis=0)).any(axis=1)
    usable &= counts.sum(axis=1) >= _MIN_DETECTED
    # What is left of a gene that the basis explains is rounding error.
    genes = np.flatnonzero(usable & (norms > 1e-4 * squares))
    differences = products[genes, 0] - loadings[genes] @ (is_right @ basis)
    leading = genes[np.argsort(-(differences**2) / norms[genes], kind="stable")[:_LEADING_GENES]]

    dense = values[:, leading].toarray().astype(np.float64)
    dense -= basis @ (basis.T @ dense)
    dense *= np.sqrt((len(basis) - basis.shape[1]) / np.einsum("ij,ij->j", dense, dense))
    return dense, len(genes)


def _axis(standardised: Array, differences: Array, n_free: int, n_genes: int) -> float:
    """The spread along the first genes' differences, as a share of a bound on it under noise.

    For independent normal genes, Gordon's inequality bounds the mean of the largest `|X v|`, over
    unit vectors `v` with `k` non-zero entries, by `sqrt(n) + w`. It exceeds its mean by `t` with a
    chance of at most `exp(-t²/2)`. That covers every `v`, so also one made from the labels.
    """
    margin = math.sqrt(-2 * math.log(_LEVEL))
    ratios = []
    for k in {min(k, n_genes) for k in _AXIS_GENES}:
        direction = differences[:k]
        length = np.linalg.norm(standardised[:, :k] @ direction)
        excess = length / (np.linalg.norm(direction) or 1) - math.sqrt(n_free)
        ratios.append(excess / (_gaussian_width(n_genes, k) + margin))
    return float(max(ratios))


def _gaussian_width(p: int, k: int) -> float:
    """A bound on `w`, the mean length of the `k` largest of `p` standard normal values."""
    z = -special.ndtri(k / p / 2)
    return math.sqrt(k + p * z * math.sqrt(2 / math.pi) * math.exp(-z * z / 2))


def _held_out_projection(values: Array, is_right: Bools) -> Floats:
    """Each cell on a discriminant that was fitted without it, with the sides' means at 0 and 1."""
    n = len(values)
    sides = is_right.astype(np.int64)
    # Each side counts its own cells, so it plays no part which is called the right one.
    folds = (np.where(is_right, is_right.cumsum(), (~is_right).cumsum()) - 1) % _N_FOLDS
    # Folds × sides × cells: who trains.
    trains = (folds != np.arange(_N_FOLDS)[:, None, None]) & (sides == np.arange(2)[:, None])
    sizes = trains.sum(axis=2)
    averaging = (trains / sizes[..., None]).reshape(-1, n).astype(values.dtype)
    all_means = (averaging @ values).reshape(_N_FOLDS, 2, -1)
    all_variances = (averaging @ values**2).reshape(_N_FOLDS, 2, -1) - all_means**2

    projection = np.empty(n)
    for fold in range(_N_FOLDS):
        means, variances, size = all_means[fold], all_variances[fold], sizes[fold]
        # Half by cell and half by side, so that a small side's spread counts too.
        variance = ((size / size.sum() + 0.5) / 2) @ variances.clip(0) + 0.1
        z = (means[1] - means[0]) / np.sqrt(variance * (1 / size).sum())
        genes = np.argsort(-np.abs(z), kind="stable")[:_GAP_GENES]
        # Soft thresholding fades out the genes that barely differ.
        strength = np.abs(z[genes]).clip(1e-9)
        scale = (1 - min(2, strength[0] / 2) / strength).clip(0) / np.sqrt(variance[genes])
        scaled = (values[:, genes] - means[0, genes]) * scale
        difference = (means[1, genes] - means[0, genes]) * scale
        within = (scaled - np.outer(sides, difference))[folds != fold]
        ridge = (1 + len(genes) / len(within)) * np.eye(len(genes))
        direction = np.linalg.solve(within.T @ within / len(within) + ridge, difference)
        projection[folds == fold] = (
            scaled[folds == fold] @ direction / (difference @ direction or 1)
        )
    return projection


def _gap(projection: Floats, is_right: Bools, weights: Floats) -> tuple[float, float]:
    """The count midway over the geometric mean of those at the sides, and its z-score below 1.

    For a log-concave density it is 1 or more, also after a projection and smoothing by a window.
    Counts are compared by their square roots, whose variance hardly depends on their size.
    """
    left, right = np.median(projection[~is_right]), np.median(projection[is_right])
    if right <= left:
        return 1.0, 0.0
    places = (projection - left) / (right - left)
    windows = weights * (np.abs(places - np.array([[0], [0.5], [1]])) < _WINDOW)
    windows /= weights.mean()
    at_left, midway, at_right = windows.sum(axis=1).clip(1e-9)
    expected = math.sqrt(at_left * at_right)
    # The windows do not overlap. An empty one is taken to have cells of half the usual weight.
    squares = (windows**2).sum(axis=1)
    variance = (squares[1] + 0.25) / (midway + 0.5) / expected
    variance += (squares[0] / at_left**2 + squares[2] / at_right**2) / 4
    density = float(midway / expected)
    return density, 2 * (1 - math.sqrt(density)) / math.sqrt(variance)
