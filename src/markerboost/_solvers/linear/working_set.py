"""The genes that each output may use for now, held in memory, and how more are admitted.

An L1 penalty leaves most weights at zero. So a model is solved on a few genes, and one pass over
the matrix then shows whether the loss pulls on any other by more than the penalty.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from ..._matrix.threads import map_threads
from ..._types import Array, Bools, Floats, Ints
from ..design import Design
from .kernels import Columns, as_columns

#: The share of the penalty from which a weight at zero counts as about to enter.
NEAR = 0.75
#: Genes that an output may gain at once, unless it has more than half as many already.
ROOM = 40
# Below this many values in a sweep, starting threads costs more than they save.
_SERIAL = 2**21


class WorkingSet:
    """The parameters of a model as one vector: per output its genes, the covariates and a bias.

    `mask` is outputs × all genes of the design. The columns are held as `dtype`.

    Attributes
    ----------
    outputs, genes, means, spreads
        Per parameter: its output, its gene or else -1, and the moments of its column.
    biases
        Per output: the place of its bias.
    columns, layout
        As the kernels take them.
    """

    def __init__(self, design: Design, mask: Bools, dtype: type) -> None:
        self.mask = mask
        self._dtype = dtype
        self._held = held = design.by_spread(np.flatnonzero(mask.any(axis=0)))
        means = design.centres[held]
        spreads = design.spreads[held]
        covariates = design.covariates
        self._covariates = covariates.informative() if covariates.rank else held[:0]
        if len(self._covariates):
            squares = covariates.columns.power(2).mean(axis=0)
            means = np.append(means, covariates.means[self._covariates])
            spreads = np.append(spreads, np.sqrt(squares[self._covariates]))

        others = np.ones((len(mask), len(self._covariates) + 1), bool)
        parameters = sparse.csr_array(np.hstack([mask[:, held], others]))
        starts = parameters.indptr.astype(np.int64)
        features = parameters.indices.astype(np.int64)
        self.layout = starts, features
        self.biases = starts[1:] - 1
        self.outputs = np.repeat(np.arange(len(mask)), np.diff(starts))
        self.genes = np.append(held, np.full(others.shape[1], -1))[features]
        self.means = np.append(means, 0.0)[features]
        self.spreads = np.append(spreads, 1.0)[features]

        self.columns = self.read(design)
        lengths = np.append(np.diff(self.columns[2]), design.n_cells)
        self.n_jobs = design.matrix.n_jobs if lengths[features].sum() > _SERIAL else 1
        self._shares = np.array_split(np.arange(len(mask)), min(len(mask), 4 * self.n_jobs - 3))

    def read(self, design: Design) -> Columns:
        """The columns in the cells of any design with the same genes. One pass."""
        columns = sparse.csc_array((design.n_cells, 0), dtype=self._dtype)
        if len(self._held):
            columns = design.to_csc(self._held, self._dtype)
        if len(self._covariates):
            covariates = design.covariates.columns[:, self._covariates].tocsc()
            columns = sparse.hstack([columns, covariates.astype(self._dtype)], format="csc")
        return as_columns(columns)

    def run(
        self, kernel: Callable[..., None], *arguments: Any, columns: Columns | None = None
    ) -> None:
        """Call a kernel for all outputs, on threads."""

        def of_share(outputs: Ints) -> None:
            kernel(outputs, columns or self.columns, self.layout, *arguments)

        list(map_threads(of_share, self._shares, self.n_jobs))

    def pack(self, table: Array, biases: Floats | None = None) -> Array:
        """Parameters from an outputs × genes table. The others are zero."""
        parameters = np.where(self.genes >= 0, table[self.outputs, self.genes], False)
        if biases is not None:
            parameters[self.biases] = biases
        return parameters

    def unpack(self, parameters: Floats) -> Floats:
        """The outputs × genes table of the genes' parameters."""
        table = np.zeros(self.mask.shape)
        is_gene = self.genes >= 0
        table[self.outputs[is_gene], self.genes[is_gene]] = parameters[is_gene]
        return table


def pulls(gradient: Floats, signs: Floats | float) -> Floats:
    """How hard the loss pulls on weights at zero, in a direction that their signs allow."""
    return np.where(signs * gradient > 0, 0.0, np.abs(gradient))


def gene_pulls(design: Design, g: Floats, candidates: Bools, sign: int) -> Floats:
    """Outputs × genes `pulls` on the candidates, from the gradient in the margins. One pass."""
    genes = np.flatnonzero(candidates.any(axis=0))
    table = np.zeros(candidates.shape)
    if len(genes):
        gradient = design.matrix.take_genes(genes).xt_dot(g.T)
        # Centred, since what is left of the bias's gradient is no merit of a gene.
        gradient -= np.outer(g.sum(axis=1), design.centres[genes])
        table[:, genes] = pulls(gradient, sign)
    return table * candidates


def grown(mask: Bools, scores: Floats, thresholds: Floats | float, room: int = ROOM) -> Bools:
    """`mask` with each output's best other genes among those near or past its threshold."""
    mask = mask.copy()
    near = ~mask & (scores > NEAR * np.reshape(thresholds, (-1, 1)))
    for k, row in enumerate(mask):
        genes = np.flatnonzero(near[k])
        best = np.argsort(-scores[k, genes], kind="stable")[: max(room, 2 * row.sum())]
        row[genes[best]] = True
    return mask
