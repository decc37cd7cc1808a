"""Guess the picks, fetch their whole Gram columns, and replay until no pick lacks its column.

Each round gets at least one step further and usually many. The cost is one column per distinct
gene picked, whatever the length of the path.
"""

from collections.abc import Sequence
from itertools import count

import numpy as np

from ..._matrix.threads import map_threads, progress
from ..._types import Floats
from ..design import Design
from ..screening import Target
from .steps import Path, Settings, take_steps

# Independent targets go in batches whose columns should stay below this many values.
_VALUES_PER_BATCH = 2**26


def boost_fetching(
    design: Design, targets: Sequence[Target], settings: Settings, rates: Floats
) -> list[Path]:
    if not targets:
        return []
    size = len(targets)
    if settings.independent:
        picks = min(settings.stepno, settings.n_genes or settings.stepno)
        size = _VALUES_PER_BATCH // (picks * int(design.usable.sum()) + 1) + 1
    batches = (targets[start : start + size] for start in range(0, len(targets), size))
    return [path for batch in batches for path in _boost_batch(design, batch, settings, rates)]


def _boost_batch(
    design: Design, targets: Sequence[Target], settings: Settings, rates: Floats
) -> list[Path]:
    onto = np.unique(np.concatenate([target.genes for target in targets]))
    gram = np.empty((0, len(onto)))
    rows = np.full(len(design.norms), -1)
    first_rates = rates.copy()

    def replay(t: int) -> Path:
        genes = targets[t].genes
        own_rates, places, among = rates[genes], onto.searchsorted(genes), np.arange(len(genes))
        path = take_steps(targets[t], settings, among, gram, rows[genes], places, own_rates)
        if not settings.independent:
            rates[genes] = own_rates
        return path

    paths: dict[int, Path] = {}
    pending = list(range(len(targets)))
    missing = np.unique(np.concatenate([target.genes[target.mandatory] for target in targets]))
    for _ in progress(count(), None, "Rounds"):
        if len(missing):
            rows[missing] = len(gram) + np.arange(len(missing))
            gram = np.vstack([gram, design.columns(missing, onto)])
        rates[:] = first_rates
        n_jobs = design.matrix.n_jobs if settings.independent else 1
        paths.update(zip(pending, map_threads(replay, pending, n_jobs), strict=True))
        picked = {t: targets[t].genes[paths[t].members] for t in pending}
        missing = np.unique(np.concatenate([genes[rows[genes] < 0] for genes in picked.values()]))
        if settings.independent or not len(missing):
            pending = [t for t, genes in picked.items() if (rows[genes] < 0).any()]
        if not pending:
            break
    return [paths[t] for t in range(len(targets))]
