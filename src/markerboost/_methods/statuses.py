"""Why a gene is or is not in a signature."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from .._solvers.block_sums import BlockSums, batches
from .._solvers.dataset import Contrast, Dataset
from .._solvers.design import Design
from .._solvers.filters import Filters
from .._solvers.products import Combination, products
from .._solvers.screening import Screen, screens
from .._types import Array, Floats, Ints
from .alternatives import MIN_CORRELATION
from .signatures import SideMeans

# Genes with these statuses are real markers, for which a chosen gene may stand in.
_REAL = ["outranked", "prominence"]


class Statuses(NamedTuple):
    """Of one contrast. Arrays run over the genes that were asked about."""

    words: Array  # "chosen", "stood in for", "outranked", or the filter that stopped the gene
    stand_ins: Ints  # or -1
    correlations: Floats  # with the stand-in
    group: SideMeans
    reference: SideMeans


def find_statuses(
    dataset: Dataset,
    contrasts: Sequence[Contrast],
    filters: Filters,
    chosen: Mapping[str, Ints],
    genes: Ints,
) -> dict[str, Statuses]:
    """By contrast, given the genes that each has `chosen`. Two passes."""
    found = {}
    for batch in batches(dataset, contrasts):
        designs = BlockSums(dataset, batch).designs()
        words = {
            contrast.name: _first_failures(each, k, genes)
            for each in screens(designs, batch, filters)
            for k, contrast in enumerate(each.contrasts)
        }
        owners = [designs[contrast.name] for contrast in batch for _ in chosen[contrast.name]]
        members = np.concatenate([chosen[contrast.name] for contrast in batch])
        onto = np.union1d(members, genes)
        fits = [Combination(gene, np.ones(1)) for gene in members[:, None]]
        inner = products(owners, fits, onto)[:, onto.searchsorted(genes)]
        ends = np.cumsum([len(chosen[contrast.name]) for contrast in batch])
        for contrast, rows in zip(batch, np.split(inner, ends[:-1]), strict=True):
            design, statuses = designs[contrast.name], words[contrast.name]
            statuses[np.isin(genes, chosen[contrast.name])] = "chosen"
            stand_ins, correlations = _closest(design, chosen[contrast.name], genes, rows)
            stands_in = np.isin(statuses, _REAL) & (np.abs(correlations) >= MIN_CORRELATION)
            statuses[stands_in] = "stood in for"
            found[contrast.name] = Statuses(
                words=statuses,
                stand_ins=np.where(stands_in, stand_ins, -1),
                correlations=np.where(stands_in, correlations, np.nan),
                group=SideMeans.of(design.stats, design.rows_of(contrast.group), genes),
                reference=SideMeans.of(design.stats, design.rows_of(contrast.reference), genes),
            )
    return found


def _first_failures(screen: Screen, k: int, genes: Ints) -> Array:
    design = screen.design
    if screen.outcomes.reasons[k]:
        return np.full(len(genes), "not fitted", object)
    statuses = np.full(len(genes), "outranked", object)
    for name, passed in reversed(screen.passed.items()):
        statuses[~passed[k, genes]] = name
    statuses[~design.usable[genes]] = "constant"
    statuses[~design.dataset.allowed[genes]] = "mask_var"
    return statuses


def _closest(design: Design, chosen: Ints, genes: Ints, inner: Floats) -> tuple[Ints, Floats]:
    """For each gene the chosen one that is most like it, from chosen × genes inner products."""
    if not len(chosen):
        return np.full(len(genes), -1), np.zeros(len(genes))
    lengths = np.sqrt(np.where(design.usable, design.adjusted, np.inf))
    correlations = inner / lengths[chosen, None] / lengths[genes]
    best = np.abs(correlations).round(10).argmax(axis=0)
    return chosen[best], correlations[best, np.arange(len(genes))]
