"""Genes that were never measured, but that an outer join has filled with zeros.

They give themselves away: some are expressed in every group of the training data, yet have not one
count. Biology and protocols lower a gene by degrees, and leave a few counts.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..._matrix import Matrix
from ..._types import Bools, Floats, Ints
from .geometry import leading_directions

_SURE = 10.0  # a gene with none of this many expected detections is not absent by chance
_DEPLETED = 0.15  # of the expected detections
_COMMON = 0.1  # the detection rate, in every group, of genes that tell parts of a query apart
_STRAYS = 0.1
_SEED = 40  # cells
_DIRECTIONS = 4
_SURE_PER_CELL = 5.0  # expected detections, without which a cell is not known to be of a part


class Gap(NamedTuple):
    """A part of a query, which lacks some genes."""

    absent: Bools  # per gene
    witnesses: Ints  # some of those: the part's cells are the ones that have none of these

    def cells_in(self, query: Matrix) -> Bools:
        return ~query.take_genes(self.witnesses).row_summaries()[:, 1:3].any(axis=1)


def find_gap(sample: sparse.csr_array, genes: Ints, rates: Floats) -> Gap | None:
    """`rates` has the lowest detection rate that any group has for each of the `genes`."""
    detected = sample[:, genes].astype(bool).toarray()
    everywhere = np.ones(len(detected), bool)
    for cells in [*_suspects(detected[:, rates > _COMMON], rates[rates > _COMMON]), everywhere]:
        found = detected[cells].sum(axis=0)
        seen = found > 0
        if not rates[seen].any():
            continue
        # The query may be shallower than the training data.
        depth = min(np.median(found[seen] / rates[seen].clip(1e-9)), cells.sum())
        telling = depth * rates >= _SURE
        filled = telling & ~seen
        if cells is not everywhere:
            filled &= detected.any(axis=0)
            # These cells were picked for lacking genes, which some do by chance. Then there are
            # about as many cells that have just one of them.
            none, one = np.bincount(detected[:, filled].sum(axis=1), minlength=2)[:2]
            if one > _STRAYS * none:
                continue
        if filled.sum() > (telling & seen & (found < _DEPLETED * depth * rates)).sum():
            absent = sample[cells].count_nonzero(axis=0) == 0
            return Gap(absent, genes[filled] if cells is not everywhere else genes[:0])
    return None


def _suspects(detected: Bools, rates: Floats) -> list[Bools]:
    """Sets of cells that all lack the same common genes, which other cells have."""
    if len(detected) < 2 * _SEED or rates.sum() < _SURE_PER_CELL:
        return []
    depths = detected.mean(axis=1, keepdims=True, dtype=np.float32)
    residuals = detected / depths.clip(1e-3)
    residuals -= residuals.mean(axis=0)
    scores = residuals @ leading_directions(residuals, _DIRECTIONS)[1]
    suspects = []
    for ranking in np.argsort(np.hstack([scores, -scores]), axis=0).T:
        lacking = ~detected[ranking[:_SEED]].any(axis=0) & detected.any(axis=0)
        if lacking.all():
            continue
        expected = rates[lacking].sum() * detected[:, ~lacking].sum(axis=1) / rates[~lacking].sum()
        cells = (detected[:, lacking].sum(axis=1) <= expected / 50) & (expected >= _SURE_PER_CELL)
        if cells.sum() >= _SEED:
            suspects.append(cells)
    return sorted(suspects, key=np.count_nonzero, reverse=True)
