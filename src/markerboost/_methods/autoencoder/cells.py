"""The cells and genes that an autoencoder is trained on, standardised and in memory."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from scipy.ndimage import median_filter
from scipy.sparse.linalg import eigsh

from ..._matrix.sampling import subsample
from ..._solvers.covariates import Covariates, standardised
from ..._solvers.dataset import Dataset
from ..._solvers.design import Design
from ..._solvers.products import Combination
from ..._types import Array, Bools, Floats, Ints

#: Correlations from this many cells are good to 0.006.
MOST_CELLS = 30_000
#: Up to this many genes are all used. Of more, the most variable are.
MOST_GENES = 5000
N_VARIABLE = 2000
_FEWEST_DETECTED = 10
_NEIGHBOURS = 201  # genes of similar mean, whose median dispersion is the expected one
_GENES_AT_ONCE = 250


class Components(NamedTuple):
    """Genes × orthonormal principal components, the strongest first."""

    plain: Floats
    beyond_depth: Floats  # once sequencing depth is regressed out


class Cells(NamedTuple):
    rows: Ints  # of the data set
    genes: Ints  # sorted
    design: Design  # of those rows and all genes
    values: Array  # rows × genes, after the covariates and with variance 1
    depth: Array  # rows × orthonormal functions of sequencing depth

    @classmethod
    def read(cls, dataset: Dataset, mandatory: Ints) -> Self:
        """Three passes over the sample."""
        rows = subsample(dataset.matrix, dataset.labels, MOST_CELLS)
        sample = dataset.take_rows(rows)
        design = Design.of_dataset(replace(sample, values=sample.values[:, :0]))
        genes = np.union1d(_variable_genes(design), mandatory[design.usable[mandatory]])
        if len(genes) < 2:
            raise ValueError("Fewer than two allowed genes vary and are detected in enough cells.")
        values = design.matrix.take_genes(genes).to_dense(np.float32)
        for first in range(0, len(genes), _GENES_AT_ONCE):
            part = values[:, first : first + _GENES_AT_ONCE]
            part[:] = design.covariates.residual(part.astype(np.float64))
        values /= np.sqrt(design.adjusted[genes] / len(rows)).astype(np.float32)
        return cls(rows, genes, design, values, _depth(sample).astype(np.float32))

    @property
    def spreads(self) -> Floats:
        """What the genes were divided by."""
        return np.sqrt(self.design.adjusted[self.genes] / len(self.rows))

    def grams(self, blocks: Ints) -> Array:
        """Blocks × genes × genes inner products, given each row's block."""
        grams = np.empty((blocks.max() + 1, len(self.genes), len(self.genes)), np.float32)
        for block, gram in enumerate(grams):
            values = self.values[blocks == block]
            np.matmul(values.T, values, out=gram)
        return grams

    def standardised(self, fits: Sequence[Combination]) -> Floats:
        """Genes × fits weights of `values`, from weights of the matrix."""
        weights = np.zeros((len(self.design.norms), len(fits)))
        for column, fit in zip(weights.T, fits, strict=True):
            column[fit.genes] = fit.weights
        return weights[self.genes] * self.spreads[:, None]

    def components(self, gram: Array, rows: Bools, count: int) -> Components:
        """Of some rows, whose Gram matrix is given. There are fewer components than genes."""
        # Depth may take up as many components as it has terms.
        found = min(count + self.depth.shape[1], len(gram) - 1)
        vectors = eigsh(gram, found, v0=np.ones(len(gram), np.float32), tol=1e-4, rng=0)[1]
        scores = (self.values @ vectors)[rows].astype(np.float64)
        scores = Covariates([], [], self.depth[rows].astype(np.float64)).residual(scores)
        rotated = vectors @ np.linalg.eigh(scores.T @ scores).eigenvectors
        return Components(*(v[:, ::-1][:, :count].astype(np.float64) for v in (vectors, rotated)))


def _depth(dataset: Dataset) -> Floats:
    """Values with a sign do not show it."""
    if dataset.scale == "signed":
        return np.empty((len(dataset.labels), 0))
    # A cell's least amount stands for one count, however the cell was normalised.
    summaries = dataset.matrix.unlogged().row_summaries()
    logs = standardised(np.log1p(summaries[:, :1] / summaries[:, 4:]))
    terms = Covariates([], [], dataset.covariates.residual(np.hstack([logs, logs**2])))
    return terms.numeric @ terms.whitening


def _variable_genes(design: Design) -> Ints:
    """After the covariates, so that no gene is taken for following a batch."""
    dataset = design.dataset
    # Genes that are seen in a handful of cells correlate by chance.
    is_seen = design.counts >= min(_FEWEST_DETECTED, design.n_cells // 10)
    genes = np.flatnonzero(dataset.allowed & design.usable & is_seen)
    if len(genes) <= MOST_GENES:
        return genes
    if dataset.scale == "signed":
        raise ValueError(
            "Variable genes cannot be chosen from z-scores or other values with negative entries. "
            f"Pass a mask_var of at most {MOST_GENES:,} genes, or counts or log values."
        )
    genes = genes[design.means[genes].argsort(kind="stable")]
    dispersions = design.adjusted[genes] / design.means[genes]
    excess = dispersions / median_filter(dispersions, _NEIGHBOURS)
    return genes[np.argsort(-excess, kind="stable")[:N_VARIABLE]]
