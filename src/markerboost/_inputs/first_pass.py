"""The first pass over a file, which checks its values and also takes the moments of a fit.

Moments depend on the normalisation, which only all values settle. So each block is normalised as
its own values suggest, and the moments count if every block chose as the whole matrix does.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from .._matrix import Matrix, Moments
from .._matrix.parts import together
from .._settings import settings
from .._solvers.groups import label_moments
from .._types import Floats, Ints
from .matrix import Checked
from .normalisation import Normalisation
from .values import judge_matrix


class WantedMoments(NamedTuple):
    labels: Ints  # per cell, or -1
    n_labels: int
    genes: Ints | slice

    def are_small(self, matrix: Matrix) -> bool:
        """Whether they fit the working memory. Larger ones get a later pass of their own."""
        n_genes = len(matrix.genes[self.genes])
        return Moments.n_bytes(self.n_labels, n_genes, unlogged=True) <= settings.working_memory


class _Findings(NamedTuple):
    summaries: list[Floats]  # per block: its `row_summaries`
    moments: dict[Normalisation, Moments]  # of all these blocks; empty if they disagree


def first_pass(
    matrix: Matrix, normalize: bool | str, wanted: WantedMoments
) -> tuple[Checked, dict[Normalisation, Moments]]:
    """The values may yet have to be refused. There are moments for one normalisation at most."""
    [found] = together([matrix], [partial(_of_block, normalize, wanted)], _add, size=0)
    return Checked.of(matrix, np.concatenate(found.summaries)), found.moments


def _of_block(
    normalize: bool | str, wanted: WantedMoments, block: Matrix, cells: Ints
) -> _Findings:
    summaries = block.row_summaries()
    checked = Checked.of(block, summaries)
    if not checked.is_finite or (normalize is True and checked.low < 0):
        return _Findings([summaries], {})
    normalisation = Normalisation.of(judge_matrix(checked), normalize)
    fitted = normalisation.apply(block, checked.totals).take_genes(wanted.genes)
    unlogged = normalisation.scale != "linear"
    moments = label_moments(fitted, wanted.labels[cells], wanted.n_labels, unlogged)
    return _Findings([summaries], {normalisation: moments})


def _add(total: _Findings, more: _Findings) -> _Findings:
    agreed = {key: moments for key, moments in total.moments.items() if key in more.moments}
    for key, moments in agreed.items():
        moments.add(more.moments[key])
    return _Findings(total.summaries + more.summaries, agreed)
