"""Guess the picks, fetch their whole Gram columns, and replay until no pick lacks its column.

Each round gets at least one step further and usually many. The cost is one column per distinct
gene picked, whatever the length of the path.
"""

from collections.abc import Sequence
from itertools import batched, count, groupby
from typing import TYPE_CHECKING

import numpy as np

from ..._matrix.threads import map_threads, progress
from ..._types import Floats, Ints
from ..design import Design
from ..products import gram_columns
from ..target import Target
from .steps import GramRows, Steps, take_steps

if TYPE_CHECKING:
    from . import Boosting

#: By gene: its inner products with all genes, before centring. It grows as columns are fetched.
type GramCache = dict[int, Floats]

# Independent targets go in batches whose columns should stay below this many values.
_VALUES_PER_BATCH = 2**26


def boost_fetching(
    targets: Sequence[Target], options: Boosting, cache: GramCache | None
) -> list[Steps]:
    if not targets:
        return []
    # Unless the targets are independent, each gene's step size carries on from one to the next.
    rates = np.full(len(targets[0].all_products), options.nu)
    n_picks = min(options.most_steps, options.n_genes or options.most_steps)
    found = []
    for design, alike in groupby(targets, lambda target: target.design):
        size = _VALUES_PER_BATCH // (n_picks * int(design.usable.sum()) + 1) + 1
        for batch in batched(alike, size if options.independent else len(targets), strict=False):
            found += _boost_batch(batch, options, rates, cache)
    return found


def full_cache(design: Design) -> GramCache:
    n_genes = len(design.norms)
    gram = np.empty((n_genes, n_genes))
    # The matrix is symmetric, so each run of columns starts at the diagonal.
    for genes in np.array_split(np.arange(n_genes), -(-n_genes // 128)):
        first, after = genes[0], genes[-1] + 1
        onto = np.arange(first, n_genes)
        gram[first:after, first:] = gram_columns(design, genes, onto, adjusted=False)
        gram[after:, first:after] = gram[first:after, after:].T
    return dict(enumerate(gram))


def _boost_batch(
    targets: Sequence[Target], options: Boosting, rates: Floats, cache: GramCache | None
) -> list[Steps]:
    design = targets[0].design
    onto = np.unique(np.concatenate([target.genes for target in targets]))
    columns = np.empty((0, len(onto)))
    rows = np.full(len(design.norms), -1)
    first_rates = rates.copy()

    def replay(t: int) -> Steps:
        genes = targets[t].genes
        gram = GramRows(columns, rows[genes], onto.searchsorted(genes))
        target_rates = rates[genes]
        steps = take_steps(targets[t], options, np.arange(len(genes)), gram, target_rates)
        if not options.independent:
            rates[genes] = target_rates
        return steps

    found: dict[int, Steps] = {}
    pending = list(range(len(targets)))
    missing = np.unique(np.concatenate([target.genes[target.mandatory] for target in targets]))
    for _ in progress(count(), None, "Rounds"):
        if len(missing):
            rows[missing] = len(columns) + np.arange(len(missing))
            columns = np.vstack([columns, _fetch(design, missing, onto, cache)])
        rates[:] = first_rates
        n_jobs = design.matrix.n_jobs if options.independent else 1
        found.update(zip(pending, map_threads(replay, pending, n_jobs), strict=True))
        picked = {t: targets[t].genes[found[t].members] for t in pending}
        missing = np.unique(np.concatenate([genes[rows[genes] < 0] for genes in picked.values()]))
        if options.independent or not len(missing):
            pending = [t for t, genes in picked.items() if (rows[genes] < 0).any()]
        if not pending:
            break
    return [found[t] for t in range(len(targets))]


def _fetch(design: Design, genes: Ints, onto: Ints, cache: GramCache | None) -> Floats:
    if cache is None:
        return gram_columns(design, genes, onto)
    new = np.array([gene for gene in genes.tolist() if gene not in cache], np.int64)
    columns = gram_columns(design, new, np.arange(len(design.norms)), adjusted=False)
    cache.update(zip(new.tolist(), columns, strict=True))
    return np.array([cache[gene][onto] for gene in genes.tolist()]) - design.explained(genes, onto)
