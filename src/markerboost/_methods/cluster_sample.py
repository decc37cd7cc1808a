"""Some cells of every cluster in memory, and the comparisons between sets of clusters."""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from .._matrix.sampling import draw
from .._solvers.dataset import Dataset
from .._solvers.groups import averaging_by
from .._types import Bools, Floats, Ints
from .verdicts import FEWEST_TO_JUDGE, Evidence, basis_of, judge

#: The labels of some clusters, in increasing order.
type Clusters = tuple[int, ...]

# Cells per side of a comparison: as many as `_ALL_CELLS` allows each cluster, within these limits.
_ALL_CELLS, _FEWEST_CELLS, _MOST_CELLS = 24_000, 100, 600
# Distances are taken over the genes that differ most between so many cells of each cluster.
_PROFILE_GENES, _PROFILE_CELLS = 1000, 200
# A level holds both sides if their indicator has this share of its variance there.
_LEAST_MIXING = 1 / 3
# Counterparts differ by at most this share of their distance to the other groups.
_COUNTERPART_DISTANCE = 0.75


class ClusterSample:
    """Takes one pass over the matrix. Every label of the data set must have cells."""

    def __init__(self, dataset: Dataset) -> None:
        self.sizes = dataset.sizes
        self._most = min(max(_ALL_CELLS // dataset.n_labels, _FEWEST_CELLS), _MOST_CELLS)
        drawn = draw(dataset.matrix, dataset.labels, self._most)
        cells = np.sort(drawn)
        values = _read(dataset.take_rows(cells))
        # The genes that a cell detects tell its depth, also after its counts were normalised.
        self._depths = np.log1p(np.diff(values.indptr))
        self._values = values if dataset.allowed.all() else values[:, dataset.allowed]
        self._labels = dataset.labels[cells]
        self._averaging = averaging_by(self._labels, dataset.n_labels)
        self._covariates = dataset.covariates.take_rows(cells)
        self.has_covariates = self._covariates.rank > 0
        self._confounded: dict[frozenset[Clusters], bool] = {}

        # Cells in the order of these keys mix any clusters in proportion to their sizes.
        labels = dataset.labels[drawn]
        ranks = np.arange(len(drawn)) - labels.searchsorted(labels)
        keys = (ranks + 0.5) / self.sizes[labels]
        self._order = cells.searchsorted(drawn[np.argsort(keys, kind="stable")])

    def size(self, clusters: Clusters) -> int:
        return int(self.sizes[list(clusters)].sum())

    def centroids(self, groups: list[Clusters]) -> Floats:
        """Groups × scaled genes, without what the covariates do to all cells alike."""
        return self._pooled(groups, self._adjusted_means)

    def judge(self, left: Clusters, right: Clusters) -> Evidence:
        """Without the covariates if they are confounded with the sides."""
        cells, is_right = self._pair(left, right)
        shares = np.array([self.size(left), self.size(right)]) / np.bincount(is_right)
        comparable = self._comparable(cells, is_right)
        if comparable is not None:
            cells, is_right = cells[comparable], is_right[comparable]
        depths = self._depths[cells] - self._depths[cells].mean()
        nuisance = np.column_stack([depths, depths**2])
        if comparable is not None:
            nuisance = np.column_stack([nuisance, self._covariate_columns(cells)])
        evidence = judge(self._values[cells], is_right, shares[is_right.astype(int)], nuisance)
        if comparable is None and not evidence.reason:
            return evidence._replace(reason="the sides lie in different levels of the covariates")
        return evidence

    def are_confounded(self, left: Clusters, right: Clusters) -> bool:
        """Whether the covariates leave too little of the sides to compare."""
        pair = frozenset((left, right))
        if pair not in self._confounded:
            self._confounded[pair] = self._comparable(*self._pair(left, right)) is None
        return self._confounded[pair]

    def are_counterparts(self, left: Clusters, right: Clusters, others: list[Clusters]) -> bool:
        """Whether two groups are one type in different levels of the covariates.

        The pair alone cannot show that: any two confounded groups differ "only" by the covariates.
        So each must be the other's nearest such partner. And apart from the shift that the other
        cells show too, they must be much closer to each other than to the other groups.
        """
        if not self.are_confounded(left, right):
            return False
        if not others:
            return True
        distances = cdist(self.centroids([left, right]), self.centroids([left, right, *others]))
        for (one, partner), row in zip([(left, right), (right, left)], distances, strict=True):
            for rival in (others[k] for k in np.flatnonzero(row[2:] < distances[0, 1])):
                if self.are_confounded(one, rival) and not self.are_confounded(partner, rival):
                    return False
        difference = np.subtract(*self._pooled([right, left], self._means))
        shift = self._shift_in_others(left, right)
        # Types answer a condition with different strengths.
        difference -= shift * max(difference @ shift, 0) / (shift @ shift or 1)
        usual = np.median(distances[:, 2:])
        return bool(np.linalg.norm(difference) <= _COUNTERPART_DISTANCE * usual)

    def _comparable(self, cells: Ints, is_right: Bools) -> Bools | None:
        """The cells in levels that hold both sides, or None if there are too few.

        A level with one side alone says nothing of the split, and would raise a false peak.
        """
        basis = basis_of(self._covariate_columns(cells))
        expected = basis @ (is_right @ basis)
        is_mixed = expected * (1 - expected) >= _LEAST_MIXING * is_right.var()
        n_kept = np.bincount(is_right[is_mixed], minlength=2)
        if n_kept.min() >= FEWEST_TO_JUDGE:
            return is_mixed
        # A small side is not confounded for the loss of a few cells.
        return np.ones_like(is_mixed) if 2 * n_kept.min() >= np.bincount(is_right).min() else None

    def _shift_in_others(self, left: Clusters, right: Clusters) -> Floats:
        """What a regression on all other cells predicts for going from one side to the other."""
        columns = self._covariates.columns
        change = columns[self._cells(right)].mean(axis=0) - columns[self._cells(left)].mean(axis=0)
        others = np.flatnonzero(~np.isin(self._labels, left + right))
        covariates = self._covariates.take_rows(others)
        coefficients = covariates.whitening @ (change @ covariates.whitening)
        weights = np.zeros(len(self._labels))
        weights[others] = covariates.columns @ coefficients - covariates.means @ coefficients
        return weights.astype(np.float32) @ self._profiles

    def _cells(self, clusters: Clusters) -> Ints:
        return self._order[np.isin(self._labels[self._order], clusters)][: self._most]

    def _pair(self, left: Clusters, right: Clusters) -> tuple[Ints, Bools]:
        cells = np.concatenate([self._cells(left), self._cells(right)])
        return cells, np.isin(self._labels[cells], right)

    def _covariate_columns(self, cells: Ints) -> Floats:
        columns = self._covariates.columns[cells]
        return columns[:, np.unique(columns.indices)].toarray()

    def _pooled(self, groups: list[Clusters], means: Floats) -> Floats:
        return np.array([np.average(means[[*g]], axis=0, weights=self.sizes[[*g]]) for g in groups])

    @cached_property
    def _profiles(self) -> Floats:
        """Cells × the genes that differ most between the clusters, scaled."""
        means, squares = np.empty((2, len(self.sizes), self._values.shape[1]))
        for label in range(len(self.sizes)):
            rows = self._values[self._cells((label,))[:_PROFILE_CELLS]]
            means[label] = rows.mean(axis=0)
            squares[label] = np.bincount(rows.indices, rows.data**2, rows.shape[1]) / rows.shape[0]
        shares = np.bincount(self._labels) / len(self._labels)
        overall = shares @ means
        between = shares @ (means - overall) ** 2
        variances = (shares @ squares - overall**2).clip(0)
        # Without a floor, genes that are seen in a few cells would count as much as any.
        variances += 0.01 * variances.max() or 1
        genes = np.argsort(-between / variances, kind="stable")[:_PROFILE_GENES]
        return self._values[:, genes].toarray() / np.sqrt(variances[genes], dtype=np.float32)

    @cached_property
    def _means(self) -> Floats:
        return self._averaging @ self._profiles

    @cached_property
    def _adjusted_means(self) -> Floats:
        if not self.has_covariates:
            return self._means
        # The residual is a symmetric projection, so it can be taken of the weights instead.
        weights = self._covariates.residual(self._averaging.T.toarray())
        return (weights.T + 1 / len(weights)) @ self._profiles


def _read(dataset: Dataset) -> sparse.csr_array:
    """In single precision. Dense values start from each gene's lowest, which is a z-score's zero.

    Amounts are taken by their square roots. Unlike logarithms, these keep a shallow cell's zeros
    close to its ones, so that dropouts do not drown the differences.
    """
    is_amount = dataset.scale != "signed"

    def converted(rows: sparse.csr_array) -> sparse.csr_array:
        rows.data = (np.sqrt(rows.data) if is_amount else rows.data).astype(np.float32)
        rows.eliminate_zeros()
        return rows

    matrix = dataset.matrix.unlogged() if is_amount else dataset.matrix
    values = sparse.vstack(list(matrix.map_csr(converted)), format="csr")
    if is_amount and values.nnz < np.prod(values.shape) / 2:
        return values
    dense = values.toarray()
    return sparse.csr_array(dense - dense.min(axis=0))
