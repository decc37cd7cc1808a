"""A moderated t-test on pseudobulks: whether a gene differs between samples, not only cells.

A pseudobulk is the mean of one sample's cells on one side of a contrast. Arrays of them are
2 × samples × genes, with the group first and the reference second.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse, special

from .._types import Bools, Floats, Ints

# A pseudobulk of this many cells weighs half as much as one without any sampling noise.
_HALF_WEIGHT_CELLS = 25
# The other genes count for no more than this many samples, since some genes are far more variable.
_MOST_PRIOR_DF = 10
_LEAST_VARIANCE = 1e-3
# A sample's side may be left out if the other has this many times its cells.
_STRAY_RATIO = 10


class Model(NamedTuple):
    """A weighted linear model of the pseudobulks that is the same for all genes.

    A sample with both sides is one observation, their difference. So is a sample with one side.
    """

    observations: sparse.csr_array  # observations × pseudobulks, times the roots of the weights
    basis: Floats  # observations × parameters, orthonormal
    estimator: Floats  # per observation: its coefficient in the effect

    @property
    def df(self) -> int:
        return self.basis.shape[0] - self.basis.shape[1]


class Estimates(NamedTuple):
    """Per gene: the group less the reference, and its standard error."""

    effects: Floats
    errors: Floats
    df: float

    def p_values(self, signs: Floats) -> Floats:
        """One-sided, for an effect with this sign."""
        return special.stdtr(self.df, -signs * self.effects / self.errors)


def linear_model(sizes: Ints, covariates: Floats) -> Model | None:
    """`None` if nothing is left to judge by. `covariates` is 2 × samples × columns."""
    # A few stray cells would make a sample a pair, and a very noisy one.
    choices = [sizes > 0]
    if (strays := choices[0] & (sizes * _STRAY_RATIO <= sizes[::-1])).any():
        choices.append(choices[0] & ~strays)
    models = filter(None, (_model_of(present, sizes, covariates) for present in choices))
    return min(models, key=lambda model: model.estimator @ model.estimator, default=None)


def _model_of(present: Bools, sizes: Ints, covariates: Floats) -> Model | None:
    paired = present.all(axis=0)
    # Samples with one side say nothing unless there are some of each side.
    used = present if (present & ~paired).any(axis=1).all() else present & paired
    sides, samples = np.nonzero(used)
    if not len(samples):
        return None
    rows = np.unique(samples, return_inverse=True)[1]
    variances = 1 + np.bincount(rows, _HALF_WEIGHT_CELLS / sizes[used])
    entries = (1 - 2 * sides) / np.sqrt(variances[rows])
    shape = len(variances), sizes.size
    observations = sparse.csr_array((entries, (rows, np.flatnonzero(used))), shape)

    effect = observations @ np.repeat([1.0, 0.0], sizes.shape[1])
    others = np.dstack([np.ones(sizes.shape), covariates]).reshape(sizes.size, -1)
    vectors, lengths, _ = linalg.svd(observations @ others, full_matrices=False)
    basis = vectors[:, lengths > 1e-6]
    residual = effect - basis @ (basis.T @ effect)
    norm = residual @ residual
    if norm < 1e-9 * (effect @ effect) or len(effect) - basis.shape[1] < 2:
        return None
    return Model(observations, np.column_stack([basis, residual / np.sqrt(norm)]), residual / norm)


def moderated_estimates(
    model: Model, pseudobulks: Floats, sizes: Ints, cell_variances: Floats, background: slice
) -> Estimates:
    """`cell_variances` is 2 × genes. The `background` genes show how much samples differ.

    A gene's prior variance is its sampling noise plus the spread between samples that is typical
    of the background. Its observed variance is raised towards the prior but never lowered: genes
    that follow a genotype are on in some donors and off in others, unlike all the rest.
    """
    values = model.observations @ pseudobulks.reshape(sizes.size, -1)
    effects = model.estimator @ values
    values -= model.basis @ (model.basis.T @ values)
    observed = model.estimator @ model.estimator * np.einsum("rj,rj->j", values, values) / model.df

    squares = (model.estimator @ model.observations).reshape(sizes.shape) ** 2
    sampling = (squares / sizes.clip(1)).sum(axis=1) @ cell_variances
    # The median of a chi-square lies below its mean.
    typical = observed / (special.chdtri(model.df, 0.5) / model.df)
    between = np.median((typical - sampling)[background])
    prior = sampling + max(between, _LEAST_VARIANCE * squares.sum())
    prior_df = _prior_df((observed / prior)[background], model.df)
    moderated = (prior_df * prior + model.df * observed) / (prior_df + model.df)
    return Estimates(effects, np.sqrt(np.maximum(moderated, observed)), model.df + prior_df)


def discoveries(p_values: Floats, n_tests: int, level: float) -> Bools:
    """Benjamini and Hochberg's procedure. The tests that are not given count as failed."""
    ordered = np.sort(p_values)
    passing = ordered[ordered * max(n_tests, len(ordered)) <= level * (1 + np.arange(len(ordered)))]
    return p_values <= passing.max(initial=-1.0)


def _prior_df(ratios: Floats, df: int) -> float:
    """By the moments of the log variances, as in Smyth (2004), with `trigamma(x) ≈ 1/(x - ½)`."""
    excess = np.log(ratios.clip(_LEAST_VARIANCE)).var() - special.polygamma(1, df / 2)
    return float(min(1 + 2 / max(excess, 1e-9), _MOST_PRIOR_DF, len(ratios) - 1))
