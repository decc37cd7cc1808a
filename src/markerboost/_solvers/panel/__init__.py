"""One ordered list of genes for all groups together.

From sums alone, `draft` and `pool` pick the few hundred genes that are worth a look. A `Sample`
holds those genes for some of the cells, and `search` chooses among them.
"""

from typing import NamedTuple

import numpy as np

from ..._matrix import Matrix
from ..._types import Floats, Ints
from ..covariates import Covariates
from ..design import Design
from ..groups import firsts, renumbered
from ..sample import Sample
from .draft import Brief, Draft, draft_panel
from .search import Groups, measure, search

# The cells for the covariance: so many a group or a gene wanted, within bounds.
_CELLS_PER_GROUP = 1000
_CELLS_PER_GENE = 200
_CELLS = (6000, 15_000)
_FEWEST_PER_GROUP = 50


class Choice(NamedTuple):
    genes: Ints  # as many as asked for, or all that are usable
    places: Ints  # in the pool
    groups: Groups
    covariance: Floats  # of the genes, within groups and after the covariates


def choose_panel(matrix: Matrix, labels: Ints, covariates: Covariates, brief: Brief) -> Choice:
    """All the steps, for one set of cells. Labels may be absent."""
    present, labels = renumbered(labels)
    design = Design.of(matrix, labels=labels, covariates=covariates)
    draft = draft_panel(design, brief.among(present))
    cells = sampled(matrix.draw_order(), labels, brief.n_genes)
    return choose(draft, Sample.read(design, cells, draft.pool), cells, brief)


def sampled(order: Ints, labels: Ints, n_genes: int) -> Ints:
    """Those of the cells in `order` that the covariance is estimated from. Means use all."""
    n_groups = int(labels.max()) + 1
    n_cells = np.clip(max(_CELLS_PER_GROUP * n_groups, _CELLS_PER_GENE * n_genes), *_CELLS)
    return firsts(order, labels, max(n_cells // n_groups, _FEWEST_PER_GROUP))


def choose(draft: Draft, sample: Sample, cells: Ints, brief: Brief) -> Choice:
    covariance, variances = sample.scatter(cells, draft.pool, draft.levels, draft.slopes)
    sizes = np.bincount(sample.design.labels[cells])
    groups = measure(draft, covariance, variances, sizes, brief.n_genes)
    places = search(groups, len(brief.include), min(brief.n_genes, len(draft.pool)))
    return Choice(draft.pool[places], places, groups, covariance[np.ix_(places, places)])
