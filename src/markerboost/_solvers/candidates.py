"""Which genes may enter a signature, and the reason if none may."""

from typing import NamedTuple

import numpy as np

from .._types import Bools, Floats, Ints
from .design import Design


class Filters(NamedTuple):
    sign: int  # 1 for genes that rise with the target, -1 for those that fall, 0 for both
    min_fraction: float
    noise_level: float | None


def candidates(
    design: Design, allowed: Bools, target: Floats, products: Floats, detected: Floats | None,
    filters: Filters,
) -> tuple[Ints, str]:  # fmt: skip
    """The allowed genes that pass the filters, and why there are none if so.

    `target` is what the covariates leave of it, `products` its inner product with each gene, and
    `detected` the fraction of cells that `min_fraction` applies to.
    """
    passing = allowed & design.usable
    n_tests = np.count_nonzero(passing)
    if not n_tests:
        return np.flatnonzero(passing), "no allowed gene varies"
    if filters.sign:
        passing &= products > 0 if filters.sign > 0 else products < 0
        if not passing.any():
            return np.flatnonzero(
                passing
            ), f"no gene is {'higher' if filters.sign > 0 else 'lower'}"
    if detected is not None:
        passing &= detected >= filters.min_fraction
        if not passing.any():
            return np.flatnonzero(passing), "no candidate is detected in min_fraction of the cells"
    genes = np.flatnonzero(passing)
    if filters.noise_level is not None:
        bar = np.log(n_tests * (1 if filters.sign else 2) / filters.noise_level)
        genes = _above_noise(design, genes, target, products[genes], bar)
    return genes, "" if len(genes) else "no gene stands out from noise"


def _above_noise(design: Design, genes: Ints, target: Floats, products: Floats, bar: float) -> Ints:
    """The genes whose `products` have a chance below `exp(-bar)` by Bennett's inequality.

    If a gene has nothing to do with the target, their inner product is a sum of independent terms
    with mean 0. With total variance `v` and no term above `b`, it exceeds `t` with a chance of at
    most `exp(-v/b² h(bt/v))`, where `h(u) = (1 + u) log(1 + u) - u`. Unlike a normal tail, this
    holds for a gene seen in three cells.
    """
    squares = target**2
    variance = squares.sum() * design.adjusted[genes] / (design.n_cells - design.covariates.rank)
    # A group that lies in one batch meets that batch's variance, not the average one.
    for codes, within in zip(design.covariates.factors, design.level_variances, strict=True):
        variance = np.maximum(variance, (np.bincount(codes, squares) @ within)[genes])
    # The bound is never below the normal one, which is much cheaper.
    near = products**2 >= 2 * bar * variance
    genes, products, variance = genes[near], products[near], variance[near]

    above = design.stats.highs[genes] - design.means[genes]
    below = design.means[genes] - design.stats.lows[genes]
    along, against = np.where(products > 0, above, below), np.where(products > 0, below, above)
    largest = np.maximum(target.max() * along, -target.min() * against)
    u = largest * np.abs(products) / variance
    return genes[variance / largest**2 * ((1 + u) * np.log1p(u) - u) >= bar]
