"""How well the cells of held-out donors show a condition, type by type.

Every type trains on the same number of cells, so that a common one has no advantage. The
classifier is linear in the values before the logarithm, whose means do not depend on depth.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from operator import add

import numpy as np

from .._matrix import Matrix
from .._matrix.parts import together
from .._matrix.sampling import draw
from .._solvers.dataset import Contrast, Dataset
from .._solvers.design import Design
from .._types import Bools, Floats, Ints
from .splits import folds_of

# Cells of a type on each side: the fewest to be ranked, and the most that are read.
_FEWEST_CELLS, _MOST_CELLS = 30, 200
_MOST_TRAINING_CELLS = 40
_N_FOLDS, _N_REPEATS = 5, 8
# The most variable genes are read, and a classifier uses those that differ most in its cells.
_N_READ, _N_USED = 1000, 20


def responsiveness(
    dataset: Dataset,
    types: Sequence[Contrast],
    designs: Mapping[str, Design],
    random: np.random.Generator,
) -> Floats:
    """Types × (separation, AUROC); NaN with too few cells. One pass over a sample of the cells."""
    scores = np.full((len(types), 2), np.nan)
    sizes = np.array([min(dataset.side_sizes(contrast)) for contrast in types])
    ranked = [t for t, size in enumerate(sizes) if size >= _FEWEST_CELLS]
    if not ranked:
        return scores
    contrasts = [types[t] for t in ranked]
    codes = np.full(dataset.n_labels + 1, -1)
    for k, contrast in enumerate(contrasts):
        codes[np.flatnonzero(contrast.reference)] = 2 * k
        codes[np.flatnonzero(contrast.group)] = 2 * k + 1
    codes = codes[dataset.labels]
    sides = np.where(codes < 0, -1, codes % 2)
    folds = folds_of(dataset, contrasts, sides, _N_FOLDS, random).blocks
    drawn = draw(dataset.matrix, codes, _MOST_CELLS)
    members = [drawn[codes[drawn] // 2 == k] for k in range(len(ranked))]

    views = [dataset.matrix.unlogged().take_rows(np.sort(cells)) for cells in members]
    tasks = [partial(_read, _most_variable(designs[c.name])) for c in contrasts]
    pieces = together(views, tasks, add, 8 * 2 * _MOST_CELLS * _N_READ)
    n_training = min(2 * sizes[ranked].min() // 3, _MOST_TRAINING_CELLS)
    # Each repeat trains on the cells with the lowest keys.
    keys = random.random((_N_REPEATS, 2 * _MOST_CELLS))
    for t, cells, parts in zip(ranked, members, pieces, strict=True):
        values = np.vstack(parts)[cells.argsort().argsort()]
        if dataset.unnormalised:
            values /= values.sum(axis=1, keepdims=True).clip(1)
        scores[t] = _held_out(values, sides[cells] == 1, folds[cells], n_training, keys)
    return scores


def _most_variable(design: Design) -> Ints:
    """Chosen without a look at the condition."""
    genes = np.flatnonzero(design.usable & design.dataset.allowed)
    order = np.argsort(-design.norms[genes].astype(np.float32), kind="stable")
    return np.sort(genes[order[:_N_READ]])


def _read(genes: Ints, piece: Matrix, _: Ints) -> list[Floats]:
    return [piece.take_genes(genes).to_dense()]


def _held_out(
    values: Floats, treated: Bools, folds: Ints, n_training: int, keys: Floats
) -> tuple[float, float]:
    """Cohen's d, which still tells strong responses apart, and the AUROC, which does not.

    Both compare cells within a fold alone.
    """
    values -= values.mean(axis=0)
    values /= np.sqrt(np.einsum("ij,ij->j", values, values)).clip(1e-30)
    pairs = wins = gap = 0.0
    squares, dfs = np.zeros((2, 2))
    for fold in np.unique(folds):
        test = folds == fold
        training = np.flatnonzero(~test & treated), np.flatnonzero(~test & ~treated)
        if min(map(len, training)) < n_training or np.ptp(treated[test] * 1) == 0:
            continue
        chosen = [cells[keys[:, cells].argsort()[:, :n_training]] for cells in training]
        scores = _weights(values, *chosen) @ values[test].T
        sides = scores[:, treated[test]], scores[:, ~treated[test]]
        sizes = np.array([side.shape[1] for side in sides])
        gaps = sides[0][:, :, None] - sides[1][:, None]
        pairs += sizes.prod()
        wins += sizes.prod() * (1 + np.sign(gaps.round(10)).mean()) / 2
        gap += sizes.prod() * gaps.mean()
        squares += sizes * [side.var(axis=1).mean() for side in sides]
        dfs += sizes - 1
    if not dfs.all():
        return np.nan, np.nan
    return gap / pairs / np.sqrt((squares / dfs).mean()).clip(1e-9), wins / pairs


def _weights(values: Floats, treated: Ints, others: Ints) -> Floats:
    """Repeats × genes, of length 1, from each repeat's training cells: shrunken differences."""
    signs = np.zeros((len(treated), len(values)))
    np.put_along_axis(signs, treated, 1, axis=1)
    np.put_along_axis(signs, others, -1, axis=1)
    differences = signs @ values
    sizes = np.abs(differences)
    threshold = np.sort(sizes)[:, -_N_USED - 1, None] if values.shape[1] > _N_USED else 0.0
    weights = np.sign(differences) * (sizes - threshold).clip(0)
    return weights / np.linalg.norm(weights, axis=1, keepdims=True).clip(1e-30)
