"""From a query's values to each cell's probabilities and status.

A sample of the query is studied as a whole. Every cell is then scored in one pass, and takes from
the nearest cell of the sample what only a neighbourhood can tell. So the cost is linear in cells.
"""

from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.special import softmax

from ..._matrix import Matrix
from ..._matrix.sources.memory import in_memory
from ..._types import Array, Bools, Floats, Ints
from . import adaptation, novelty
from .classifier import Classifier, Discriminant, Values
from .geometry import N_NEIGHBOURS, averaging, nearest, neighbour_graph
from .mixtures import mixtures

_SAMPLE_SIZE = 6000
_FEWEST_IN_POPULATION = 5
# If this share of a query is of unknown types, the rest fits by chance.
_FOREIGN_TISSUE = 0.9
# A cell needs this share of the genes that its group shows, unless that shows next to none.
_LEAST_DETECTED = 0.08
_FEW_DETECTED = 3.0
_MIXED = 3.8  # standard deviations towards a second group, at least
_MIXED_IF_UNFIT = 0.7  # of that, for a cell whose neighbourhood fits no group
_MOSTLY_MIXED = 0.4  # if this share of a query is seen to be mixed, the rest is too
_MISFIT_MARGIN = 1.3
_OWN_GENES = 2.5  # a gain that no mixture of the groups has
_DOUBT = 0.8  # how far the probabilities of a cell that fits no group are drawn to even


class Status(IntEnum):
    ASSIGNED = 0
    UNKNOWN_TYPE = 1
    TOO_FEW_COUNTS = 2
    MIXTURE = 3


class Calls(NamedTuple):
    """Per cell."""

    probabilities: Floats  # cells × groups
    status: Array
    population: Array  # of unknown cells, or -1

    @classmethod
    def empty(cls, n_cells: int, n_groups: int) -> Calls:
        status = np.empty(n_cells, np.int8)
        return cls(np.empty((n_cells, n_groups)), status, np.empty(n_cells, np.int32))

    def put(self, cells: Ints | slice, calls: Calls) -> None:
        for whole, part in zip(self, calls, strict=True):
            whole[cells] = part


class Tolerances(NamedTuple):
    """Per group, how far its own training cells stray. One of several subtypes strays further."""

    misfit: Floats
    mixture: Floats

    @classmethod
    def measure(cls, discriminant: Discriminant, values: Array) -> Tolerances:
        graph, _ = neighbour_graph(values * discriminant.scales(values)[:, None])
        misfit = novelty.gather_evidence(discriminant, values, np.empty(0), graph).misfit
        scores = discriminant.score(values)
        distances, _ = mixtures(discriminant, scores)
        quantiles = partial(
            novelty.group_quantiles, labels=scores.best, n_labels=len(discriminant.bias)
        )
        return cls(
            _MISFIT_MARGIN * quantiles(misfit, share=0.95), quantiles(distances, share=0.995)
        )


class _Landmarks(NamedTuple):
    """The cells of the sample."""

    directions: Floats  # genes × components
    points: Floats
    best: Ints  # before adapting
    probabilities: Floats  # the mean of their neighbours', after adapting
    new: Bools
    has_own_genes: Bools
    population: Ints


@dataclass(frozen=True)
class Labeller:
    """Labels cells whose first genes are the classifier's. Without landmarks, each one alone."""

    trained: Discriminant
    adapted: Discriminant
    tolerances: Tolerances
    strictness: float
    shift: float = 0.0
    landmarks: _Landmarks | None = None

    def label(self, matrix: Matrix) -> Calls:
        """One pass."""
        calls = Calls.empty(matrix.shape[0], len(self.trained.bias))
        first = 0
        for part in matrix.map_csr(self):
            calls.put(slice(first, first + len(part.status)), part)
            first += len(part.status)
        return calls

    def __call__(self, values: sparse.csr_array) -> Calls:
        known = values[:, : len(self.trained.groups.noise)]
        scores = self.trained.score(known)
        distances, split = mixtures(self.trained, scores)
        if self.shift:
            probabilities = adaptation.probabilities(self.adapted, known, scores, self.shift)
            # A shift alone can carry a group's cells towards another.
            moved = self.adapted.score(known)._replace(scatter=np.ones(len(distances)))
            distances = np.minimum(distances, mixtures(self.adapted, moved)[0])
        elif (weights := self.trained.groups.softmax) is not None:
            probabilities = softmax(known @ weights[:-1] + weights[-1], axis=1)
        else:
            probabilities = self.trained.probabilities(scores)
        new = has_own_genes = np.zeros(len(scores.best), bool)
        population = np.full(len(new), -1, np.int32)
        if (landmarks := self.landmarks) is None:
            new = novelty.are_new_alone(self.trained, known, scores, self.strictness)
        elif self.shift or landmarks.new.any():
            near = _nearest(landmarks, values, scores.scales, scores.best)
            share = adaptation.SMOOTHING * bool(self.shift)
            probabilities = adaptation.blend(probabilities, landmarks.probabilities[near], share)
            new = landmarks.new[near]
            has_own_genes = landmarks.has_own_genes[near]
            population[:] = landmarks.population[near]

        # Doublets fit no group either, but have no genes of their own.
        limits = np.where(new, np.where(has_own_genes, np.inf, _MIXED_IF_UNFIT), 1.0)
        limits *= np.maximum(self.tolerances.mixture, _MIXED)[scores.best]
        mixed = self.strictness * distances > limits
        poor = _too_few_counts(self.trained, values, scores.best, self.strictness)
        causes = [poor, mixed, new]
        status = np.select(causes, [Status.TOO_FEW_COUNTS, Status.MIXTURE, Status.UNKNOWN_TYPE])
        probabilities[mixed] = split[mixed]
        unfit = poor | (status == Status.UNKNOWN_TYPE)
        probabilities[unfit] = adaptation.blend(probabilities[unfit], 1 / split.shape[1], _DOUBT)
        population[status != Status.UNKNOWN_TYPE] = -1
        return Calls(probabilities, status.astype(np.int8), population)


def _nearest(landmarks: _Landmarks, values: Values, scales: Floats, best: Ints) -> Ints:
    """Each cell's nearest landmark of its own group, or of any if there is none."""
    points = (values @ landmarks.directions) * scales[:, None]
    near = np.empty(len(best), np.int64)
    for group in np.unique(best):
        among = np.flatnonzero(landmarks.best == group)
        among = among if len(among) else np.arange(len(landmarks.best))
        cells = best == group
        near[cells] = among[nearest(points[cells], landmarks.points[among], 1)[:, 0]]
    return near


def label_alone(classifier: Classifier, tolerances: Tolerances, strictness: float) -> Labeller:
    discriminant = classifier.discriminant()
    return Labeller(discriminant, discriminant, tolerances, strictness)


def study(
    classifier: Classifier,
    sample: Array,
    ceilings: Floats,
    tolerances: Tolerances,
    strictness: float,
) -> Labeller:
    """`sample` has the classifier's genes, then others whose highest group means are `ceilings`."""
    if len(sample) < N_NEIGHBOURS:
        return label_alone(classifier, tolerances, strictness)
    trained = classifier.discriminant()
    known = sample[:, : len(classifier.noise)]
    scores = trained.score(known)
    scaled = sample * scores.scales[:, None]
    graph, directions = neighbour_graph(scaled)

    new = has_own_genes = np.zeros(len(sample), bool)
    if strictness:
        evidence = novelty.gather_evidence(trained, sample, ceilings, graph)
        new = novelty.are_new(trained, evidence, scores.best, tolerances.misfit, strictness)
        new |= new.mean() >= _FOREIGN_TISSUE
        has_own_genes = evidence.gain > _OWN_GENES

    # New types and mixtures would drag along the groups that claim them.
    mixed = ~new & (mixtures(trained, scores)[0] > _MIXED)
    usual = np.flatnonzero(~new & ~mixed & (mixed.mean() < _MOSTLY_MIXED))
    shift = adaptation.measure_shift(trained, known[usual]) if len(usual) else 0.0
    adapted = trained
    if shift:
        adapted = adaptation.adapt(trained, known[usual], graph[usual][:, usual], shift)
    probabilities = averaging(graph) @ adaptation.probabilities(adapted, known, scores, shift)
    landmarks = _Landmarks(
        directions=directions,
        points=scaled @ directions,
        best=scores.best,
        probabilities=probabilities,
        new=new,
        has_own_genes=has_own_genes,
        population=_populations(graph, new),
    )
    return Labeller(trained, adapted, tolerances, strictness, shift, landmarks)


def sample_rows(matrix: Matrix) -> Ints:
    if matrix.shape[0] <= _SAMPLE_SIZE:
        return np.arange(matrix.shape[0])
    return np.sort(matrix.draw_order()[:_SAMPLE_SIZE])


def predict(classifier: Classifier, cells: Matrix | Array) -> Floats:
    """The probabilities that `tl.annotate` gives cells with all of the classifier's genes, were it
    to reject none."""
    if not isinstance(cells, Matrix):
        cells = Matrix.whole(in_memory(cells), n_jobs=1)
    sample = cells.take_rows(sample_rows(cells)).to_dense(np.float32)
    tolerances = Tolerances(*np.zeros((2, len(classifier.sizes))))
    labeller = label_alone(classifier, tolerances, strictness=0.0)
    if adaptation.measure_shift(labeller.trained, sample):
        labeller = study(classifier, sample, np.empty(0), tolerances, strictness=0.0)
    return labeller.label(cells).probabilities


def _populations(graph: sparse.csr_array, new: Bools) -> Ints:
    """New cells that are joined by mutual neighbours, numbered from 0; else -1."""
    cells = np.flatnonzero(new)
    _, parts = connected_components(graph[cells][:, cells], connection="strong")
    large = np.bincount(parts) >= _FEWEST_IN_POPULATION
    populations = np.full(len(new), -1)
    populations[cells] = np.where(large, large.cumsum() - 1, -1)[parts]
    # A cell at the edge is nobody's neighbour, and joins the population of its own neighbours.
    loose = np.flatnonzero(new & (populations < 0))
    if large.any() and len(loose):
        votes = graph[loose] @ (populations[:, None] == np.arange(large.sum()))
        populations[loose] = np.where(votes.any(axis=1), votes.argmax(axis=1), -1)
    return populations


def _too_few_counts(
    trained: Discriminant, values: sparse.csr_array, best: Ints, strictness: float
) -> Bools:
    usual = trained.groups.detection.sum(axis=1)[best]
    detected = np.diff(values.indptr)
    return (detected < strictness * _LEAST_DETECTED * usual) & (usual >= _FEW_DETECTED)
