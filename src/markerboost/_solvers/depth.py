"""Telling a difference in expression from one in sequencing depth.

The mean of log values rises with depth, as fewer of them are zero, so depth alone makes abundant
genes differ. The mean of normalised values before the logarithm does not change; only its noise
does. A gene must therefore differ on that scale too.
"""

import numpy as np
from scipy.special import kl_div, ndtri

from .._types import Bools, Floats
from .outcomes import Outcomes
from .pairs import Pairs, medians
from .sides import SideSums


def differs_beyond_depth(outcomes: Outcomes, among: Bools, common: Bools, level: float) -> Bools:
    """Which entries of a contrasts × genes table do.

    A contrast's `level` is shared by its `common` genes, which include those entries.
    """
    pairs = Pairs.where(among)
    if outcomes.columns:
        z_scores = _continuous_z_scores(outcomes, pairs)
    else:
        z_scores = _group_z_scores(outcomes, pairs, Pairs.where(common))
    least = np.maximum(-ndtri(level / np.maximum(np.count_nonzero(common, axis=1), 1)), 0.0)
    passed = among.copy()
    passed[pairs] = np.sign(outcomes.products[pairs]) * z_scores > least[pairs.contrasts]
    return passed


def _group_z_scores(outcomes: Outcomes, pairs: Pairs, common: Pairs) -> Floats:
    """The signed root of the quasi-Poisson deviance, which allows for skewed counts.

    A gene's dispersion has two parts. Counting noise falls with depth, and is all that most genes
    have, so it is the side's median. What a gene has beyond that is the same on both sides.
    """
    sides, n_contrasts = outcomes.sides, len(outcomes.norms)
    typical, tally = sides.unlogged(common), sides.unlogged(pairs)
    counting = np.array(
        [
            medians(observed[seen], common.contrasts[seen], n_contrasts)[pairs.contrasts]
            for observed, seen in zip(_dispersions(typical), typical.sums > 0, strict=True)
        ]
    )
    excess = np.maximum(_dispersions(tally) - counting, 0)
    dispersions = counting + (tally.sizes * excess).sum(axis=0) / outcomes.design.n_cells
    means = sides.unlogged_means(pairs)
    if outcomes.design.dataset.unnormalised:
        ratios = _depth_ratios(typical, common, n_contrasts)[pairs.contrasts]
        means[1] *= ratios
        dispersions[1] *= ratios
    # Made-up values may have no noise at all.
    dispersions = np.maximum(dispersions, 1e-12 * (means[0] + means[1]))
    weights = outcomes.sizes.take(pairs.contrasts, axis=1) / dispersions
    pooled = (weights * means).sum(axis=0) / (weights[0] + weights[1])
    deviances = 2 * (weights * kl_div(means, pooled)).sum(axis=0)
    return np.copysign(np.sqrt(np.abs(deviances)), means[0] - means[1])


def _continuous_z_scores(outcomes: Outcomes, pairs: Pairs) -> Floats:
    design = outcomes.design
    _, sums, squares = design.unlogged_totals
    scatter = squares - sums**2 / design.n_cells
    if design.covariates.rank:
        scatter -= (design.unlogged_loadings**2).sum(axis=0)
    variances = np.maximum(scatter, 1e-12 * squares)[pairs.genes] / design.n_cells
    products = np.array([design.unlogged_value_products(k) for k in outcomes.columns])[pairs]
    products /= outcomes.units[pairs.contrasts]
    return products / np.sqrt(outcomes.norms[pairs.contrasts] * variances)


def _depth_ratios(tally: SideSums, pairs: Pairs, n_contrasts: int) -> Floats:
    """For counts that nobody normalised: per contrast, that of a typical gene's means."""
    in_both = tally.counts.all(axis=0)
    group, reference = (tally.sums / tally.sizes)[:, in_both]
    ratios = medians(group / reference, pairs.contrasts[in_both], n_contrasts)
    return np.where(ratios > 0, ratios, 1.0)


def _dispersions(tally: SideSums) -> Floats:
    """On each side, the variance over the mean."""
    sizes, _, sums, squares = tally
    return (sizes * squares / np.where(sums > 0, sums, 1.0) - sums) / np.maximum(sizes - 1, 1)
