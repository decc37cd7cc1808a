"""How well the model of a panel labels cells that played no part in choosing or training it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._matrix.threads import map_threads, progress
from .._solvers.groups import renumbered
from .._solvers.panel.sample import CellSample
from .._types import Array, Floats, Ints
from .annotation.classifier import Classifier, fit_classifier
from .annotation.labelling import predict
from .evaluation import Scores, Tally, confusion_of, score, tally

# Up to this size a panel is scored after every gene, and beyond it at a few sizes.
_EVERY_SIZE = 128
_FEW_SIZES = 12
# The genes whose loss is tried, times the genes of the panel, are at most so many.
_LOSS_WORK = 2**15


class PanelScores(NamedTuple):
    """Sizes and losses that were not tried are NaN."""

    whole: Scores
    accuracy: Floats  # of the first 1, 2, ... genes
    f1: Floats  # sizes × groups
    f1_without: Floats  # genes × groups: with that gene lost


class _Fold(NamedTuple):
    """The model of the cells outside a fold, and the cells inside."""

    classifier: Classifier
    known: Ints  # the groups that it was trained on
    values: Array
    labels: Ints
    n_groups: int

    def confusion(self, genes: Ints) -> Ints:
        """For a query that has only these of the model's genes."""
        discriminant = self.classifier.take_genes(genes).discriminant()
        calls = self.known[discriminant.score(self.values.take(genes, axis=1)).best]
        return confusion_of(self.labels, calls, self.n_groups)

    def tally(self) -> Tally:
        probabilities = np.zeros((len(self.labels), self.n_groups))
        probabilities[:, self.known] = predict(self.classifier, self.values)
        return tally(self.labels, probabilities)


def score_panels(
    sample: CellSample,
    folds: Ints,
    sizes: Ints,
    *,
    by_fold: Sequence[Ints],
    genes: Ints,
    weakest: Ints,
    first_size: int,
) -> PanelScores:
    """`by_fold` has the genes chosen without each fold, and `genes` those chosen on all cells.

    `sizes` are those of the whole groups. `weakest` orders the genes by what their loss is likely
    to cost, and a large panel is scored from `first_size` on.
    """
    labels = sample.dataset.labels
    n_genes = len(genes)
    # A cell of the sample stands for all those of its group that were not drawn.
    weights = (sizes / sample.dataset.sizes)[:, None]
    tried = _sizes(first_size, n_genes)
    lost = weakest[: _LOSS_WORK // n_genes if n_genes > 1 else 0]

    def train(fold: int, genes: Ints) -> _Fold:
        outside = np.flatnonzero(folds != fold)
        inside = np.flatnonzero(folds == fold)
        known, codes = renumbered(labels[outside])
        classifier = fit_classifier(sample.take(outside, genes), codes)
        # The classifier scores in double precision, and would convert them at every size.
        values = sample.take(inside, genes).astype(np.float64)
        return _Fold(classifier, known, values, labels[inside], len(sizes))

    def count(confusion: Ints) -> Floats:
        """Per group: the right calls, and all calls."""
        weighted = confusion * weights
        return np.array([weighted.diagonal(), weighted.sum(axis=0)])

    def of_fold(fold: int) -> tuple[Tally, Floats, Floats]:
        held_out = train(fold, by_fold[fold])
        whole = held_out.tally()
        curve = [count(held_out.confusion(np.arange(size))) for size in tried[:-1]]
        # Each fold has other genes, so those that the user gets are tried here.
        held_out = train(fold, genes)
        subsets = [np.arange(n_genes), *(np.delete(np.arange(n_genes), gene) for gene in lost)]
        losses = [count(held_out.confusion(subset)) for subset in subsets]
        return whole, np.array([*curve, count(whole.confusion)]), np.array(losses)

    results = map_threads(of_fold, range(len(by_fold)), sample.dataset.matrix.n_jobs)
    tallies, curves, losses = zip(*progress(results, len(by_fold), "Scoring"), strict=True)
    whole = score(tallies, weights)

    def f1_of(counts: Sequence[Floats]) -> Floats:
        right, called = np.sum(counts, axis=0).swapaxes(0, 1)
        return 2 * right / (called + sizes)

    accuracy = np.full(n_genes, np.nan)
    accuracy[tried - 1] = np.sum(curves, axis=0)[:, 0].sum(axis=1) / sizes.sum()
    f1 = np.full((n_genes, len(sizes)), np.nan)
    f1[tried - 1] = f1_of(curves)
    # The user's genes have seen all cells, so only the change is taken from them.
    with_all, *without = f1_of(losses)
    f1_without = np.full(f1.shape, np.nan)
    f1_without[lost] = (np.reshape(without, (-1, len(sizes))) - with_all + f1[-1]).clip(0, 1)
    confusion = np.rint(whole.confusion).astype(np.int64)
    return PanelScores(whole._replace(confusion=confusion), accuracy, f1, f1_without)


def _sizes(first: int, n_genes: int) -> Ints:
    if n_genes <= _EVERY_SIZE:
        return np.arange(1, n_genes + 1)
    # Closer together at first, where the score rises fastest.
    first = max(first, 1)
    steps = np.linspace(0, 1, _FEW_SIZES) ** 2
    return np.unique(np.rint(first + steps * (n_genes - first)).astype(np.int64))
