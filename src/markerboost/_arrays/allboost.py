"""Componentwise L2 boosting on arrays."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from .. import _checks
from .._inputs.arrays import take_targets
from .._inputs.features import take_mandatory, take_ridge, take_start
from .._inputs.matrix import finite, open_matrix, survey, take_matrix
from .._matrix import Matrix
from .._matrix.threads import serial_blas
from .._solvers.boosting import MAX_STEPS, Boosting
from .._solvers.boosting.fetch import GramCache, full_cache
from .._solvers.boosting.steps import Steps
from .._solvers.dataset import Contrast, Dataset
from .._solvers.design import Design
from .._solvers.filters import Filters
from .._solvers.screening import screen
from .._solvers.target import Target
from .._types import Floats, Ints


class AllboostHistory:
    """The steps of a fit.

    Attributes
    ----------
    selection
        Targets × steps: the feature picked, or -1 where nothing was left to choose.
    """

    def __init__(
        self, targets: Sequence[Target], paths: Sequence[Steps], start: Floats, stepno: int
    ) -> None:
        self.selection: Ints = np.full((len(paths), stepno), -1)
        self._start, self._moves = start.copy(), []
        for row, target, path in zip(self.selection, targets, paths, strict=True):
            picks = path.picks[path.picks >= 0]
            row[: len(picks)] = target.genes[picks]
            self._moves.append((target.genes[path.members], path.after))

    @cached_property
    def beta_path(self) -> Floats:
        """Targets × steps × features: the coefficients after each step. Built on first use."""
        stepno = self.selection.shape[1]
        _checks.fits_in_memory("beta_path", stepno, *self._start.shape)
        cube = np.repeat(self._start[:, None], stepno, axis=1)
        for steps, (genes, moves) in zip(cube, self._moves, strict=True):
            steps[:, genes] += moves[np.minimum(np.arange(stepno), len(moves) - 1)]
        return cube


class CovarianceCache:
    """Inner products between the features of one matrix, for `allboost(covcache=...)`.

    It knows its matrix by a checksum. `len(cache)` is the number of features it holds.
    """

    def __init__(self, matrix: Matrix) -> None:
        self._identity = matrix.shape, matrix.checksum()
        self._columns: GramCache = {}

    def __len__(self) -> int:
        return len(self._columns)


@serial_blas()
def compute_covariance_cache(sourcemat: Any, *, n_jobs: int | None = None) -> CovarianceCache:
    """Compute the inner products of all pairs of features at once, for `allboost(covcache=...)`.

    This takes 8 bytes per pair, and pays only over many fits to one matrix with few features.
    The cache serves both settings of `center`.
    """
    matrix = open_matrix(sourcemat, "sourcemat", _checks.n_jobs(n_jobs))
    _checks.fits_in_memory("A full covariance cache", matrix.shape[1], matrix.shape[1])
    finite(survey(matrix), "sourcemat")
    cache = CovarianceCache(matrix)
    cache._columns = full_cache(Design.of(Dataset.of(matrix)))
    return cache


@serial_blas()
def allboost(
    sourcemat: Any,
    targetmat: Any,
    *,
    stepno: int = 20,
    nu: float = 0.1,
    csf: float = 0.9,
    independent: bool = True,
    center: bool = True,
    mandatory_features: Any = None,
    mandatory_ridge: Any = 0.0,
    beta_init: Any = None,
    covcache: CovarianceCache | None = None,
    return_history: bool = False,
    return_covcache: bool = False,
    n_jobs: int | None = None,
) -> Any:
    """Fit a sparse linear model to each target by componentwise L2 boosting.

    Each step picks the feature that best explains the residual, and moves its coefficient a
    fraction of the way to its least-squares value. Constant features are never picked.

    Parameters
    ----------
    sourcemat
        Cells × features, dense or sparse. It is never changed, and sparse is never densified.
    targetmat
        Cells × targets, or one value per cell.
    stepno
        Steps per target.
    nu
        The fraction, above 0 and at most 1, that every feature starts with.
    csf
        After a pick, the feature's fraction becomes `1 - (1 - nu) ** csf`. Below 1 this favours
        new features, above 1 those already picked.
    independent
        Whether each target starts from `nu`. If not, the fractions carry over to the next target.
    center
        Fit as if each feature had mean 0, which amounts to an intercept.
    mandatory_features
        Integer positions of features that are refitted jointly before every step, and never
        compete: one array for all targets, or a list with one per target.
    mandatory_ridge
        A ridge penalty on mandatory coefficients, relative to the feature's sum of squares:
        one number, or one per feature.
    beta_init
        Targets × features coefficients to start from.
    covcache
        A cache from `return_covcache` or `compute_covariance_cache`. It grows as needed. One that
        was made for another matrix, or before this one changed, is refused.
    return_history, return_covcache
        Whether to return the `AllboostHistory` and the `CovarianceCache` too.
    n_jobs
        Threads; all usable cores by default. The result does not depend on it.

    Returns
    -------
    The targets × features coefficients, with one row for a single target. If more is asked for,
    a tuple of them, then the history, then the cache.
    """
    solver = take_boosting(stepno, nu, csf, independent)
    matrix = take_matrix(sourcemat, "sourcemat", n_jobs)
    values = take_targets(targetmat, "targetmat", matrix.shape[0])
    shape = values.shape[1], matrix.shape[1]
    _checks.fits_in_memory("The coefficients", *shape)
    start = take_start(beta_init, shape)
    if covcache is not None or return_covcache:
        covcache = _take_cache(covcache, matrix)
    if beta_init is not None:
        used = np.flatnonzero(start.any(axis=0))
        values = values - matrix.take_genes(used).dot(start.T[used])

    dataset, contrasts = pose(matrix, values, center, mandatory_features, mandatory_ridge)
    designs = dict.fromkeys([contrast.name for contrast in contrasts], Design.of(dataset))
    targets = [
        target._replace(start=row[target.genes[target.mandatory]])
        for target, row in zip(screen(designs, contrasts, Filters()), start, strict=True)
    ]
    paths = solver.boost(targets, None if covcache is None else covcache._columns)

    betamat = start.copy()
    for row, target, path in zip(betamat, targets, paths, strict=True):
        row[target.genes[path.members]] += path.after[-1]
    extras: list[Any] = [AllboostHistory(targets, paths, start, stepno)] if return_history else []
    extras += [covcache] if return_covcache else []
    return (betamat, *extras) if extras else betamat


def take_boosting(stepno: int, nu: float, csf: float, independent: bool) -> Boosting:
    """Arrays have no cross-validation."""
    stepno = _checks.whole_number("stepno", stepno, least=1, most=MAX_STEPS)
    return Boosting(stepno=stepno, nu=nu, csf=csf, independent=independent)


def pose(
    matrix: Matrix, values: Floats, center: bool, mandatory: Any, ridge: Any
) -> tuple[Dataset, list[Contrast]]:
    """A contrast for each column of `values`, which are fitted in their own units."""
    n_features = matrix.shape[1]
    features = take_mandatory(mandatory, values.shape[1], n_features)
    contrasts = [Contrast.continuous(str(t), t, genes) for t, genes in enumerate(features)]
    dataset = Dataset.of(matrix, values=values, center=_checks.flag("center", center))
    return replace(dataset, standardise=False, ridge=take_ridge(ridge, n_features)), contrasts


def _take_cache(given: Any, matrix: Matrix) -> CovarianceCache:
    if given is not None and not isinstance(given, CovarianceCache):
        raise TypeError(
            "covcache must come from compute_covariance_cache or return_covcache=True: "
            f"a plain {type(given).__name__} cannot be checked against sourcemat."
        )
    fresh = CovarianceCache(matrix)
    if given is None:
        return fresh
    if given._identity != fresh._identity:
        raise ValueError(
            "covcache was computed for another matrix, or sourcemat has changed since. "
            "Compute a new cache."
        )
    return given
