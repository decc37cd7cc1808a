"""Leaving out the genes that `min_fraction` would turn down in every subset. No result changes."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._types import Bools, Ints
from ..design import Design
from ..signatures import Problem
from .splits import Split


class RareGenes(NamedTuple):
    kept: Ints  # the other genes
    seen: Ints  # per allowed rare gene: a bit for each block in which it is not all zero
    counts: Ints  # the genes that each entry of `seen` stands for

    def dropped_from(self, problem: Problem) -> Problem:
        return replace(
            problem,
            matrix=problem.matrix.take_genes(self.kept),
            allowed=problem.allowed[self.kept],
            mandatory=[self.kept.searchsorted(genes) for genes in problem.mandatory],
        )

    def allow_for(self, problem: Problem, design: Design, blocks: Bools) -> Problem:
        """The rare genes that vary in these blocks keep their share of the noise level."""
        if (level := problem.filters.noise_level) is None:
            return problem
        n_kept = max(int((problem.allowed & design.usable).sum()), 1)
        n_rare = self.counts[self.seen & _bits(blocks) != 0].sum()
        filters = problem.filters._replace(noise_level=level * n_kept / (n_kept + n_rare))
        return replace(problem, filters=filters)


def rare_genes(problem: Problem, split: Split) -> RareGenes | None:
    """Two passes. `None` if too few genes are rare for it to pay."""
    labels, (sign, fraction, _), n_blocks = problem.labels, problem.filters, split.subsets.shape[1]
    # Covariates may explain a rare gene fully, and it would then have no share of the noise level.
    if labels is None or not fraction or problem.covariates.rank:
        return None
    n_labels, groups = int(labels.max()) + 1, list(problem.groups)
    counts = problem.matrix.moments(labels, n_labels).counts
    per_block = np.bincount(split.blocks * n_labels + labels, minlength=n_blocks * n_labels)
    sizes = split.subsets @ per_block.reshape(n_blocks, n_labels)

    def may_pass(counts: Ints, sizes: Ints) -> Bools:
        """Even if the smallest subset had all the non-zero values."""
        return (counts[groups] / sizes.min(axis=0).clip(1)[groups, None] >= fraction).any(axis=0)

    kept = np.zeros(len(problem.allowed), bool)
    if sign >= 0:
        kept |= may_pass(counts, sizes)
    if sign <= 0:
        kept |= may_pass(counts.sum(axis=0) - counts, sizes.sum(axis=1, keepdims=True) - sizes)
    kept &= problem.allowed
    kept[np.concatenate(problem.mandatory)] = True
    if not 0 < kept.mean() < 0.6:
        return None
    # A rare gene has zeros, so it varies wherever it is seen.
    rare = problem.matrix.take_genes(np.flatnonzero(problem.allowed & ~kept))
    seen = _bits(rare.moments(split.blocks, n_blocks).counts > 0)
    return RareGenes(np.flatnonzero(kept), *np.unique(seen, return_counts=True))


def _bits(blocks: Bools) -> Ints:
    """The first axis as the bits of a number. Half-samples are made of at most 32 blocks."""
    return (1 << np.arange(len(blocks))) @ blocks
