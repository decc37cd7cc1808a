"""Telling a difference in expression from one in sequencing depth.

The mean of log values rises with depth, as fewer of them are zero, so depth alone makes abundant
genes differ. The mean of normalised values before the logarithm does not change; only its noise
does. A gene must therefore differ on that scale too.
"""

import numpy as np
from scipy.special import kl_div, ndtri

from .._types import Bools, Floats, Ints
from .response import Response
from .sides import Sides, SideSums, median


def differs_beyond_depth(
    sides: Sides, response: Response, common: Bools, among: Bools, level: float
) -> Bools:
    """Which of some genes do. The `level` is shared by the `common` genes, which include them."""
    genes = np.flatnonzero(among)
    if not len(genes):
        return among
    if response.column is None:
        z_scores = _group_z_scores(sides, response, np.flatnonzero(common), genes)
    else:
        z_scores = _continuous_z_scores(sides, response, response.column, genes)
    least = max(-ndtri(level / np.count_nonzero(common)), 0.0)
    passed = among.copy()
    passed[genes] = np.sign(response.products[genes]) * z_scores > least
    return passed


def _group_z_scores(sides: Sides, response: Response, common: Ints, genes: Ints) -> Floats:
    """The signed root of the quasi-Poisson deviance, which allows for skewed counts."""
    means = sides.unlogged_means(response.rows, genes)
    tally = sides.unlogged(response.rows, common)
    dispersions = _dispersions(tally, common.searchsorted(genes))
    if sides.design.dataset.unnormalised:
        ratio = _depth_ratio(tally)
        means[1] *= ratio
        dispersions[1] *= ratio
    # Made-up values may have no noise at all.
    dispersions = np.maximum(dispersions, 1e-12 * (means[0] + means[1]))
    weights = np.array(response.sizes)[:, None] / dispersions
    pooled = (weights * means).sum(axis=0) / (weights[0] + weights[1])
    deviances = 2 * (weights * kl_div(means, pooled)).sum(axis=0)
    return np.copysign(np.sqrt(np.abs(deviances)), means[0] - means[1])


def _continuous_z_scores(sides: Sides, response: Response, column: int, genes: Ints) -> Floats:
    design = sides.design
    tally = sides.unlogged(response.rows, genes)
    scatter = tally.squares[0] - tally.sums[0] ** 2 / design.n_cells
    if design.covariates.rank:
        scatter -= (design.unlogged_loadings[:, genes] ** 2).sum(axis=0)
    variances = np.maximum(scatter, 1e-12 * tally.squares[0]) / design.n_cells
    products = design.unlogged_value_products(column)[genes] / response.unit
    return products / np.sqrt(response.norm * variances)


def _depth_ratio(tally: SideSums) -> float:
    """For counts that nobody normalised: that of a typical gene's means."""
    group, reference = (tally.sums / tally.sizes)[:, tally.counts.all(axis=0)]
    return median(group / reference) if len(group) else 1.0


def _dispersions(tally: SideSums, places: Ints) -> Floats:
    """On each side, the variance of unlogged values over their mean, for some of the genes.

    It has two parts. Counting noise falls with depth, and is all that most genes have, so it is
    the side's median over all the genes. What a gene has beyond that is the same on both sides.
    """
    sizes = tally.sizes
    seen = tally.sums > 0
    observed = tally.squares / np.where(seen, tally.sums, 1.0) - tally.sums / sizes
    observed *= sizes / np.maximum(sizes - 1, 1)
    rows = map(np.compress, seen, observed, strict=True)
    counting = np.array([[median(row) if len(row) else 0.0] for row in rows])
    excess = np.maximum(observed.take(places, axis=1) - counting, 0)
    return counting + sizes.T @ excess / sizes.sum()
