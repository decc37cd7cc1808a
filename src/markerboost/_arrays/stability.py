"""Stability selection on arrays."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .. import _checks
from .._inputs.arrays import take_targets, take_units
from .._inputs.matrix import take_matrix
from .._matrix.threads import serial_blas
from .._methods.stability import Subsampling, find_stability
from .._solvers.filters import Filters
from .._types import Bools, Floats
from .allboost import pose, take_boosting


@dataclass(frozen=True, eq=False)
class StabilityResult:
    """What `stability_selection` returns. Its tables are features × targets.

    Attributes
    ----------
    frequency
        The share of half-samples that chose the feature.
    stable_support
        Whether that share reaches the threshold.
    coefficient_mean, coefficient_sd, sign_agreement
        Over the half-samples that chose the feature, or NaN if none did. The last is the share of
        the commoner sign.
    expected_false_positives
        Per target: a bound on the mean number of stable features that are false, or NaN.
    notes
        Per target: why nothing is stable, or why there is no bound. Otherwise empty.
    """

    frequency: Floats = field(repr=False)
    stable_support: Bools = field(repr=False)
    coefficient_mean: Floats = field(repr=False)
    coefficient_sd: Floats = field(repr=False)
    sign_agreement: Floats = field(repr=False)
    expected_false_positives: Floats
    notes: list[str]


@serial_blas()
def stability_selection(
    sourcemat: Any,
    targetmat: Any,
    *,
    n_subsamples: int = 100,
    threshold: float = 0.7,
    units: Any = None,
    rng: int | np.random.Generator | None = 0,
    stepno: int = 20,
    nu: float = 0.1,
    csf: float = 0.9,
    independent: bool = True,
    center: bool = True,
    mandatory_features: Any = None,
    mandatory_ridge: Any = 0.0,
    n_jobs: int | None = None,
) -> StabilityResult:
    """Run `allboost` on complementary halves of the cells, and count which features come back.

    Where the targets are group indicators, each group is shared out evenly between the halves.

    Parameters
    ----------
    sourcemat, targetmat, stepno, nu, csf, independent, center, mandatory_features, mandatory_ridge
        As in `allboost`.
    n_subsamples
        Half-samples, two from each split.
    threshold
        The frequency from which a feature is stable.
    units
        A label per cell, such as its donor. Whole units are then resampled. Without it, the bound
        on false picks assumes that cells are independent.
    rng
        A seed or a generator.
    n_jobs
        Threads; all usable cores by default. The result does not depend on it.
    """
    subsampling = Subsampling(n_subsamples=n_subsamples, threshold=threshold)
    solver = take_boosting(stepno, nu, csf, independent)
    matrix = take_matrix(sourcemat, "sourcemat", n_jobs)
    n_cells, n_features = matrix.shape
    values = take_targets(targetmat, "targetmat", n_cells)
    _checks.fits_in_memory("The frequencies", 4, values.shape[1], n_features)
    dataset, contrasts = pose(matrix, values, center, mandatory_features, mandatory_ridge)

    highest = values == values.max(axis=0)
    are_indicators = (highest | (values == values.min(axis=0))).all()
    found = find_stability(
        dataset,
        contrasts,
        Filters(),
        solver,
        subsampling,
        strata=(highest.argmax(axis=1) + 1) * highest.any(axis=1) * are_indicators,
        units=take_units(units, "units", n_cells),
        random=np.random.default_rng(rng),
        gene_names=range(n_features),
    )
    results = [found[contrast.name] for contrast in contrasts]
    tables = np.full((4, n_features, len(results)), np.nan)
    tables[0] = 0.0
    for t, votes in enumerate(results):
        tables[:, votes.genes, t] = votes.frequency, votes.mean, votes.spread, votes.sign_agreement
    frequency, mean, spread, agreement = tables
    return StabilityResult(
        frequency=frequency,
        stable_support=frequency >= subsampling.threshold,
        coefficient_mean=mean,
        coefficient_sd=spread,
        sign_agreement=agreement,
        expected_false_positives=np.array([votes.bound for votes in results]),
        notes=[votes.note for votes in results],
    )
