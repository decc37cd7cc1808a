"""The route of `tl.annotate` on arrays: which genes, on what scale, and the passes."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..._matrix import Matrix
from ..._matrix.sources.memory import in_memory
from ..._types import Bools, Floats, Ints
from .gaps import find_gap
from .labelling import Calls, label_alone, sample_rows, study
from .populations import find_markers
from .reference import Reference
from .sensitivity import count_factor

_EXTRA_GENES = 200  # beyond the classifier's, in which a new type may show
_FEWEST_GENES = 10
_MOST_PARTS = 8


class Scale(NamedTuple):
    """Of the values that a model was trained on."""

    kind: str  # "log", "linear", "signed" if some are negative, or "counts" for `log_counts`
    total: float  # that every cell had, before any logarithm; 0 if they had none in common


class Annotation(NamedTuple):
    calls: Calls
    markers: list[Ints]  # per population: genes of the query
    present: Bools  # per gene of the classifier: whether every cell has it measured
    shift: float  # how far the classifier was adapted, from 0 to 1


def fewest_genes(reference: Reference) -> int:
    """That a query must have of the classifier's."""
    return min(_FEWEST_GENES, (len(reference.genes) + 1) // 2)


def renormalised(matrix: Matrix, genes: Ints, total: float) -> Matrix:
    """`log1p` of each cell's amounts, scaled so that those of these genes add up to `total`."""
    totals = matrix.unlogged().take_genes(genes).row_summaries()[:, 0]
    return matrix.relogged(total / np.where(totals > 0, totals, total))


def on_scale(matrix: Matrix, scale: Scale, shares: Floats, places: Ints) -> Matrix:
    """Totals run over the genes that both sides have, so missing ones inflate no other.

    Each gene of the training data has a share of their total, and a column of `matrix` or -1.
    """
    if scale.kind != "log" or not scale.total:
        return matrix
    shared = places >= 0
    return renormalised(matrix, np.sort(places[shared]), scale.total * shares[shared].sum())


@dataclass(frozen=True, kw_only=True)
class Query:
    reference: Reference
    scale: Scale
    matrix: Matrix
    places: Ints  # per gene of the reference: its column, or -1
    strictness: float

    def label_alone(self) -> Annotation:
        used = self.reference.classifier.genes_to_use(self._present)
        classifier = self.reference.classifier.take_genes(used)
        labeller = label_alone(classifier, self.reference.tolerances, self.strictness)
        matrix = self._on_scale(self.matrix).take_genes(self.places[self.reference.genes[used]])
        return Annotation(labeller.label(matrix), [], self._present, 0.0)

    def label(self, most_parts: int = _MOST_PARTS) -> Annotation:
        """Parts of the query that lack different genes are labelled one by one."""
        values = self.matrix.take_rows(sample_rows(self.matrix)).to_csr()
        sample = Matrix.whole(in_memory(values), self.matrix.n_jobs)
        sample = replace(sample, log_base=self.matrix.log_base)
        columns = self.places[self.reference.genes]
        rates = self.reference.classifier.detection.min(axis=0)
        gap = find_gap(values, columns[self._present], rates[self._present])
        if gap is None or not most_parts:
            return self._label(sample)
        lacking = replace(self, places=np.where(gap.absent[self.places], -1, self.places))
        if lacking._present.sum() < fewest_genes(self.reference):
            return self._label(sample)
        if not len(gap.witnesses):
            return lacking._label(sample)

        inside = gap.cells_in(self.matrix)
        parts = [np.flatnonzero(inside), np.flatnonzero(~inside)]
        annotations = [
            replace(query, matrix=self.matrix.take_rows(cells)).label(most_parts // 2)
            for query, cells in zip((lacking, self), parts, strict=True)
        ]
        return _joined(annotations, parts)

    @property
    def _present(self) -> Bools:
        return self.places[self.reference.genes] >= 0

    def _on_scale(self, matrix: Matrix) -> Matrix:
        return on_scale(matrix, self.scale, self.reference.shares, self.places)

    def _label(self, sample: Matrix) -> Annotation:
        reference = self.reference
        sample = self._on_scale(sample)
        used = reference.classifier.genes_to_use(self._present)
        if self.scale.kind == "counts":
            values = sample.take_genes(self.places[reference.genes[used]]).to_dense(np.float32)
            factor = count_factor(reference.classifier.take_genes(used), values)
            matrix, sample = (
                m.relogged(np.full(m.shape[0], factor)) for m in (self.matrix, sample)
            )
            return replace(self, matrix=matrix, scale=Scale("log", 0.0))._label(sample)
        extra = self._extra_genes(sample, reference.genes[used])
        columns = self.places[np.append(reference.genes[used], extra)]
        labeller = study(
            reference.classifier.take_genes(used),
            sample.take_genes(columns).to_dense(np.float32),
            reference.ceilings[extra],
            reference.tolerances,
            self.strictness,
        )
        is_whole = sample.shape == self.matrix.shape
        matrix = sample if is_whole else self._on_scale(self.matrix)
        calls = labeller.label(matrix.take_genes(columns))

        markers = []
        if labeller.landmarks is not None and (count := calls.population.max() + 1):
            ceilings = np.full(sample.shape[1], np.inf)
            ceilings[self.places[self.places >= 0]] = reference.ceilings[self.places >= 0]
            populations = labeller.landmarks.population
            populations = np.where(populations < count, populations, -1)
            markers = find_markers(sample, populations, count, ceilings, self.scale.kind)
        return Annotation(calls, markers, self._present, labeller.shift)

    def _extra_genes(self, sample: Matrix, used: Ints) -> Ints:
        """The genes that are highest in the query, for what the training data had of them."""
        genes = np.setdiff1d(np.flatnonzero(self.places >= 0), used)
        if self.scale.kind == "signed" or not self.strictness:
            return genes[:0]
        sums = sample.label_sums(np.zeros(sample.shape[0], np.int64), 1)[0, self.places[genes]]
        excess = sums / (self.reference.ceilings[genes] + self.reference.classifier.unit / 25)
        order = np.argsort(-excess, kind="stable")[:_EXTRA_GENES]
        return genes[order[excess[order] > 0]]


def _joined(annotations: list[Annotation], parts: list[Ints]) -> Annotation:
    calls = Calls.empty(sum(map(len, parts)), annotations[0].calls.probabilities.shape[1])
    markers: list[Ints] = []
    for annotation, cells in zip(annotations, parts, strict=True):
        annotation.calls.population[annotation.calls.population >= 0] += len(markers)
        calls.put(cells, annotation.calls)
        markers += annotation.markers
    present = np.logical_and.reduce([annotation.present for annotation in annotations])
    return Annotation(calls, markers, present, max(annotation.shift for annotation in annotations))
