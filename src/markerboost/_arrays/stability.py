"""Stability selection on arrays."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from .._inputs import boosting, options
from .._inputs.arrays import take_targets
from .._inputs.matrix import take_matrix
from .._inputs.resampling import take_stability_options, take_units
from .._matrix.threads import serial_blas
from .._solvers.boosting import boosting_solver
from .._solvers.covariates import Covariates
from .._solvers.resampling.refit import Method
from .._solvers.resampling.splits import half_samples
from .._solvers.resampling.stability import stability
from .._solvers.screening import Filters
from .._solvers.signatures import Problem
from .._types import Bools, Floats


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
    n_subsamples, threshold = take_stability_options(n_subsamples, threshold)
    settings = boosting.take_settings(stepno, nu, csf, independent)
    matrix = take_matrix(sourcemat, "sourcemat", options.n_jobs(n_jobs)).matrix
    n_cells, n_features = matrix.shape
    values = take_targets(targetmat, "targetmat", n_cells)
    options.fits_in_memory("The frequencies", 4, values.shape[1], n_features)
    units = take_units(units, "units", n_cells)
    problem = Problem(
        matrix, Covariates([], [], values[:, :0]), np.ones(n_features, bool), Filters(),
        boosting.take_mandatory(mandatory_features, values.shape[1], n_features),
        values=values, standardise=False, center=options.flag("center", center),
    )  # fmt: skip
    ridge = boosting.take_ridge(mandatory_ridge, n_features)
    method = Method(partial(boosting_solver, settings, n_features, ridge), needs_grams=True)

    highest = values == values.max(axis=0)
    indicators = (highest | (values == values.min(axis=0))).all()
    labels = (highest.argmax(axis=1) + 1) * highest.any(axis=1) * indicators
    split = half_samples(
        matrix.draw_order(), labels, units, n_subsamples, np.random.default_rng(rng)
    )
    solvers = [method.new_solver() for _ in split.subsets]
    n_units = n_cells if units is None else int(units.max()) + 1
    results = stability(problem, method, split, solvers, threshold, n_units, range(n_features))

    tables = np.full((4, n_features, len(results)), np.nan)
    tables[0] = 0.0
    for t, own in enumerate(results):
        tables[:, own.genes, t] = own.frequency, own.mean, own.spread, own.sign_agreement
    frequency, mean, spread, agreement = tables
    bounds, notes = np.array([own.bound for own in results]), [own.note for own in results]
    return StabilityResult(
        frequency, frequency >= threshold, mean, spread, agreement, bounds, notes
    )
