"""The markers of populations that the training data lacked."""

from dataclasses import replace

import numpy as np

from ..._matrix import Matrix
from ..._solvers.boosting import Boosting
from ..._solvers.dataset import FEWEST_CELLS, Contrast, Dataset
from ..._solvers.filters import Filters
from ..._types import Floats, Ints
from ..signatures import find_signatures

_N_MARKERS = 8


def find_markers(
    sample: Matrix, populations: Ints, count: int, ceilings: Floats, scale: str
) -> list[Ints]:
    """Each population's signature against the rest of the sample. Cells in none have -1.

    One that has no rest, or no gene that sets it apart, gets the genes that most exceed their
    `ceilings` in the training data, which are infinite for genes that those data lack.
    """
    dataset = replace(Dataset.of(sample, populations + 1), n_labels=count + 1, scale=scale)
    groups = np.eye(count + 1, dtype=bool)[1:]
    contrasts = [Contrast(str(k), group, ~group) for k, group in enumerate(groups)]
    contrasts = [c for c in contrasts if min(dataset.side_sizes(c)) >= FEWEST_CELLS]
    filters = Filters(direction="up", min_fraction=0.25 * (scale != "signed"), noise_level=0.05)
    signatures = find_signatures(dataset, contrasts, filters, Boosting(stepno=30, nu=0.1, csf=0.9))

    means = sample.label_sums(dataset.labels, count + 1) / dataset.sizes.clip(1)[:, None]
    markers = []
    for k, excess in enumerate(means[1:] - ceilings):
        genes = signatures[str(k)].genes if str(k) in signatures else ()
        highest = np.argsort(-excess, kind="stable")[: np.count_nonzero(excess > 0)]
        markers.append(np.asarray(genes if len(genes) else highest)[:_N_MARKERS])
    return markers
