"""All that labelling needs to know of the training data."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..._matrix import Matrix
from ..._matrix.parts import copied
from ..._matrix.sampling import subsample
from ..._solvers.dataset import Dataset
from ..._solvers.design import Design
from ..._types import Floats, Ints
from .classifier import Classifier, fit_classifier
from .genes import add_tiebreakers
from .labelling import Tolerances, sample_rows

_TRAINING_CELLS = 16_000
_FEWEST_PER_GROUP = 100


@dataclass(frozen=True)
class Reference:
    classifier: Classifier
    genes: Ints  # the classifier's, among all genes of the training data
    tolerances: Tolerances
    # Per gene of the training data:
    shares: Floats  # of a cell's total, before any logarithm
    ceilings: Floats  # the highest mean of any group

    def among(self, genes: Ints) -> Self:
        """Knowing only these genes, in increasing order. They include the classifier's."""
        places = genes.searchsorted(self.genes)
        shares, ceilings = self.shares[genes], self.ceilings[genes]
        return type(self)(self.classifier, places, self.tolerances, shares, ceilings)


def training_cells(matrix: Matrix, labels: Ints, surplus: float = 1.0) -> Ints:
    """Equally many of each label, as far as it has them."""
    n_labels = int(np.count_nonzero(np.bincount(labels + 1)[1:]))
    most = max(_TRAINING_CELLS // n_labels, _FEWEST_PER_GROUP)
    return subsample(matrix, labels, int(surplus * most))


def train(dataset: Dataset, genes: Ints, tiebreakers: bool) -> Reference:
    """For a data set in which every label has cells."""
    sizes = dataset.sizes
    dataset = dataset.take_rows(training_cells(dataset.matrix, dataset.labels))
    dataset = replace(dataset, matrix=copied(dataset.matrix))
    matrix, labels = dataset.matrix, dataset.labels
    design = Design.of(dataset)
    n_core = len(genes)
    if tiebreakers:
        genes, n_core = add_tiebreakers(design, genes)
    values = matrix.take_genes(genes).to_dense(np.float32)
    classifier = fit_classifier(values, labels, n_core)

    sample = values[sample_rows(matrix), :n_core]
    tolerances = Tolerances.measure(classifier.core().discriminant(), sample)
    # The sample has more of the small groups than the data have.
    amounts = (sizes / dataset.sizes) @ matrix.unlogged().label_sums(labels, len(sizes))
    ceilings = (design.stats.sums / dataset.sizes[:, None]).max(axis=0)
    return Reference(classifier, genes, tolerances, amounts / (amounts.sum() or 1.0), ceilings)
