"""The cells and genes that an autoencoder is trained on, standardised and in memory."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from scipy.ndimage import median_filter

from ..._matrix.sampling import subsample
from ..._matrix.threads import map_threads
from ..._settings import settings
from ..._solvers.dataset import Dataset
from ..._solvers.design import Design
from ..._solvers.products import Combination
from ..._types import Array, Floats, Ints

#: Correlations from this many cells are good to 0.006.
MOST_CELLS = 30_000
#: A mask of up to this many genes is used whole. Otherwise the most variable are.
MOST_GENES = 5000
N_VARIABLE = 2000
_FEWEST_DETECTED = 10
_NEIGHBOURS = 201  # genes of similar mean, whose median dispersion is the expected one
_GENES_AT_ONCE = 250


class Cells(NamedTuple):
    rows: Ints  # of the data set
    genes: Ints  # sorted
    design: Design  # of those rows and all genes
    values: Array  # rows × genes, after the covariates and with variance 1

    @classmethod
    def read(cls, dataset: Dataset, mandatory: Ints) -> Self:
        """Two passes over the sample."""
        rows = subsample(dataset.matrix, dataset.labels, MOST_CELLS)
        sample = dataset.take_rows(rows)
        design = Design.of(replace(sample, values=sample.values[:, :0]))
        genes = np.union1d(_variable_genes(design), mandatory[design.usable[mandatory]])
        if len(genes) < 2:
            raise ValueError("Fewer than two allowed genes vary and are detected in enough cells.")
        values = design.matrix.take_genes(genes).to_dense(np.float32)
        for first in range(0, len(genes), _GENES_AT_ONCE):
            part = values[:, first : first + _GENES_AT_ONCE]
            part[:] = design.covariates.residual(part.astype(np.float64))
        values /= np.sqrt(design.adjusted[genes] / len(rows)).astype(np.float32)
        return cls(rows, genes, design, values)

    @property
    def spreads(self) -> Floats:
        """What the genes were divided by."""
        return np.sqrt(self.design.adjusted[self.genes] / len(self.rows))

    @property
    def n_jobs(self) -> int:
        """Threads to train on. Each holds Gram matrices of about 16 bytes an entry."""
        room = settings.working_memory // (16 * len(self.genes) ** 2)
        return max(min(self.design.matrix.n_jobs, room), 1)

    def grams(self, blocks: Ints) -> Array:
        """Blocks × genes × genes inner products, given each row's block."""
        grams = np.empty((blocks.max() + 1, len(self.genes), len(self.genes)), np.float32)

        def fill(block: int) -> None:
            values = self.values[blocks == block]
            np.matmul(values.T, values, out=grams[block])

        list(map_threads(fill, range(len(grams)), self.n_jobs))
        return grams

    def standardised(self, fits: Sequence[Combination]) -> Floats:
        """Genes × fits weights of `values`, from weights of the matrix."""
        weights = np.zeros((len(self.design.norms), len(fits)))
        for column, fit in zip(weights.T, fits, strict=True):
            column[fit.genes] = fit.weights
        return weights[self.genes] * self.spreads[:, None]

    def unlogged(self, places: Ints) -> Array | None:
        """Rows × some of the genes: standardised amounts, if the values are their logarithms."""
        dataset = self.design.dataset
        if dataset.scale != "log":
            return None
        amounts = dataset.matrix.unlogged().take_genes(self.genes[places]).to_dense(np.float32)
        # In place, since with many dimensions they are as large as `values`.
        amounts -= amounts.mean(axis=0, dtype=np.float64)
        amounts /= np.sqrt(np.einsum("ij,ij->j", amounts, amounts) / len(amounts)).clip(1e-30)
        return amounts


def _variable_genes(design: Design) -> Ints:
    """After the covariates, so that no gene is taken for following a batch."""
    dataset = design.dataset
    # Genes that are seen in a handful of cells correlate by chance.
    is_seen = design.counts >= min(_FEWEST_DETECTED, design.n_cells // 10)
    genes = np.flatnonzero(dataset.allowed & design.usable & is_seen)
    is_given = dataset.scale == "signed" or not dataset.allowed.all()
    if len(genes) <= (MOST_GENES if is_given else N_VARIABLE):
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
