"""Least squares sees the cells only through means and covariances, so a few can stand for all."""

import numpy as np

from ..._matrix import Matrix
from ..._matrix.sources.memory import in_memory
from ..design import Design
from .objectives import OBJECTIVES, Loss

# With more features or fewer cells, their Gram matrix costs more than it saves.
_MOST_FEATURES, _CELLS_PER_FEATURE = 256, 50


def condensed(matrix: Matrix, loss: Loss) -> tuple[Design, Loss]:
    """Where it pays, made-up cells on which every model has the same loss; else the real ones.

    There are two for each feature, and two more.
    """
    few = matrix.shape[1] <= min(_MOST_FEATURES, matrix.shape[0] / _CELLS_PER_FEATURE)
    if not few or loss.objective is not OBJECTIVES["reg:squarederror"] or np.ptp(loss.weights):
        return Design.of(matrix), loss
    y = loss.y if loss.base_margin is None else loss.y - loss.base_margin
    design = Design.of(matrix, values=y.T)
    genes = np.flatnonzero(design.usable)
    if len(genes) > design.cheap_gram_size(genes):
        return design, loss
    lengths = np.sqrt(design.norms[genes])
    gram = design.grams({0: genes})[0] if len(genes) else np.empty((0, 0))
    values, vectors = np.linalg.eigh(gram / np.outer(lengths, lengths))
    kept = values > 1e-14 * len(genes)
    roots, axes = np.sqrt(values[kept, None]), vectors.T[kept]
    products = np.array([design.correlate_values(k)[0][genes] for k in range(len(y))])
    explained = axes @ (products / lengths).T / roots

    # A row for each principal axis, and one for what no feature explains.
    x = np.zeros((len(axes) + 1, matrix.shape[1]))
    x[:-1, genes] = roots * axes * lengths
    rest = (design.n_cells * y.var(axis=1) - (explained**2).sum(axis=0)).clip(0)
    targets, scale = np.vstack([explained, np.sqrt(rest)]), np.sqrt(len(x) / design.n_cells)
    # Each row goes to both sides of the means.
    x, targets = (scale * np.vstack([own, -own]) for own in (x, targets))
    cells = Matrix.whole(in_memory(x + design.means), 1)
    targets = np.ascontiguousarray((targets + y.mean(axis=1)).T)
    return Design.of(cells), Loss(loss.objective, targets, np.full(len(x), 1 / len(x)))
