"""Telling a difference in expression from one in sequencing depth.

The mean of log values rises with depth, as fewer of them are zero, so depth alone makes abundant
genes differ. The mean of normalised values before the logarithm does not change; only its noise
does. A gene must therefore differ on that scale too.
"""

import numpy as np
from scipy.special import kl_div, ndtri

from .._types import Bools, Floats, Ints
from .response import Response
from .sides import Sides, Tally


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
    tallies = sides.unlogged(response.rows, common)
    dispersions = _dispersions(*tallies)[:, common.searchsorted(genes)]
    if sides.design.dataset.unnormalised:
        ratio = _depth_ratio(*tallies)
        means[1] *= ratio
        dispersions[1] *= ratio
    # Made-up values may have no noise at all.
    dispersions = np.maximum(dispersions, 1e-12 * means.sum(axis=0))
    weights = np.array(response.sizes)[:, None] / dispersions
    pooled = (weights * means).sum(axis=0) / weights.sum(axis=0)
    deviances = 2 * (weights * kl_div(means, pooled)).sum(axis=0)
    return np.sign(means[0] - means[1]) * np.sqrt(deviances.clip(0))


def _continuous_z_scores(sides: Sides, response: Response, column: int, genes: Ints) -> Floats:
    design = sides.design
    cells, _ = sides.unlogged(response.rows, genes)
    scatter = cells.squares - cells.sums * cells.means
    if design.covariates.rank:
        scatter -= (design.unlogged_loadings[:, genes] ** 2).sum(axis=0)
    variances = np.maximum(scatter, 1e-12 * cells.squares) / design.n_cells
    products = design.unlogged_value_products(column)[genes] / response.unit
    return products / np.sqrt(response.norm * variances)


def _depth_ratio(group: Tally, reference: Tally) -> float:
    """For counts that nobody normalised: that of a typical gene's means."""
    seen = (group.counts > 0) & (reference.counts > 0)
    return float(np.median(group.means[seen] / reference.means[seen])) if seen.any() else 1.0


def _dispersions(group: Tally, reference: Tally) -> Floats:
    """2 × genes: on each side, the variance of unlogged values over their mean.

    It has two parts. Counting noise falls with depth, and is all that most genes have, so it is
    the side's median over the genes given. What a gene has beyond that is the same on both sides.
    """
    sides = group, reference
    observed = np.array([_observed_dispersions(side) for side in sides])
    seen = [row[side.counts > 0] for row, side in zip(observed, sides, strict=True)]
    counting = np.array([[np.median(row) if len(row) else 0.0] for row in seen])
    excess = np.average((observed - counting).clip(0), 0, [side.size for side in sides])
    return counting + excess


def _observed_dispersions(side: Tally) -> Floats:
    scatter = (side.squares - side.sums * side.means).clip(0)
    return scatter / max(side.size - 1, 1) / np.where(side.sums > 0, side.means, 1.0)
