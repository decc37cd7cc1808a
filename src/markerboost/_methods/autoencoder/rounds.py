"""Training a boosted encoder and a linear decoder, which needs only the genes' Gram matrix `C`.

An encoder `W` is genes × dimensions, and the scores are `XW`. So are the targets that boosting is
given, whose inner products with the genes are then `CW`: no step looks at a cell.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.sparse.linalg import eigsh

from ..._solvers.boosting import Boosting
from ..._solvers.boosting.steps import GramRows, take_steps
from ..._solvers.dataset import Contrast
from ..._solvers.target import Target
from ..._types import Array, Floats
from .cells import Cells

N_ROUNDS = 9
_VARIMAX_STEPS = 100
_VARIMAX_TOLERANCE = 1e-4
_SINGULAR = 1e-6  # single precision hides smaller eigenvalues, relative to the largest


class Trainer(NamedTuple):
    boosting: Boosting
    template: Target  # says which genes are mandatory

    @classmethod
    def of(cls, cells: Cells, contrast: Contrast, boosting: Boosting) -> Self:
        unset = np.empty(0)
        template = Target(
            design=cells.design,
            contrast=contrast,
            sign=0,
            genes=cells.genes,
            products=unset,
            norms=unset,
            mandatory=np.flatnonzero(np.isin(cells.genes, contrast.mandatory)),
            norm=0.0,
            reason="",
            all_products=unset,
            n_eligible=len(cells.genes),
        )
        return cls(boosting, template)

    def train(self, gram: Array, components: Floats) -> tuple[Floats, Floats]:
        """The encoder and its targets, from a start in the span of orthonormal components."""
        explained = components**2 @ np.vecdot(products_of(gram, components), components.T)
        noise = np.maximum(gram.diagonal() - explained, 0)
        places = np.arange(len(gram))
        rows = GramRows(gram.astype(np.float64), places, places)
        targets = components @ _varimax(components)
        encoder = self._boost(rows, targets, products_of(gram, targets))
        for _ in range(N_ROUNDS - 1):
            targets = _best_scores(gram, encoder, noise)
            products = products_of(gram, targets)
            uncorrelated = _orthogonaliser(products @ targets)
            targets = targets @ uncorrelated
            encoder = self._boost(rows, targets, uncorrelated.T @ products)
        return encoder, targets

    def _boost(self, gram: GramRows, targets: Floats, products: Floats) -> Floats:
        # A gene may be constant in a part of the cells.
        norms = gram.values.diagonal().clip(0) + _SINGULAR
        encoder = np.zeros_like(targets)
        for k, norm in enumerate(np.vecdot(products, targets.T)):
            target = self.template._replace(products=products[k], norms=norms, norm=norm)
            rates = np.full(len(norms), self.boosting.nu)
            steps = take_steps(target, self.boosting, gram.rows, gram, rates)
            encoder[steps.members, k] = steps.after[-1]
        return encoder


def principal_components(gram: Array, count: int) -> Floats:
    """Genes × components, the strongest first. There are fewer components than genes."""
    start = np.ones(len(gram), gram.dtype)
    _, vectors = eigsh(gram, min(count, len(gram) - 1), v0=start, tol=1e-4, rng=0)
    return vectors[:, ::-1].astype(np.float64)


def _best_scores(gram: Array, encoder: Floats, noise: Floats) -> Floats:
    """Those from which the encoder's least-squares decoder would reconstruct best.

    A gene of the encoder follows the score through its own `noise` too. Left in, that would raise
    its weight in the decoder, and so in the next target, until a few genes stood for each program.
    """
    products = products_of(gram, encoder) - encoder.T * noise
    decoder = np.linalg.pinv(products @ encoder, rcond=_SINGULAR) @ products
    return np.linalg.pinv(decoder, rcond=_SINGULAR)


def variance_shares(gram: Array, encoder: Floats) -> Floats:
    """What each dimension reconstructs. What two have in common is shared out between them."""
    products = products_of(gram, encoder)
    return ((_orthogonaliser(products @ encoder).T @ products) ** 2).sum(axis=1) / gram.trace()


def reconstructed(train: Array, test: Array, encoder: Floats, count: int) -> Floats:
    """By how much the first 1, 2, ... `count` dimensions lower the squared error in other cells."""
    fitted, held_out = products_of(train, encoder), products_of(test, encoder)
    gains = []
    for k in range(1, count + 1):
        weights = np.linalg.pinv(fitted[:k] @ encoder[:, :k], rcond=_SINGULAR) @ fitted[:k]
        gains.append(np.sum(weights * (2 * held_out[:k] - held_out[:k] @ encoder[:, :k] @ weights)))
    return np.array(gains)


def correlations(gram: Array, first: Floats, second: Floats) -> Floats:
    """Of the scores of two encoders."""
    both = np.hstack([first, second])
    used = both.any(axis=1)
    products = both[used].T @ gram[used][:, used] @ both[used]
    lengths = np.sqrt(products.diagonal().clip(1e-30))
    return (products / np.outer(lengths, lengths))[: first.shape[1], first.shape[1] :]


def products_of(gram: Array, weights: Floats) -> Floats:
    """Scores × genes inner products, in the precision of `gram`."""
    used = weights.any(axis=1)
    rows = slice(None) if used.all() else used
    return (weights[rows].T.astype(gram.dtype) @ gram[rows]).astype(np.float64)


def _orthogonaliser(gram: Floats) -> Floats:
    """Löwdin's: turns some vectors into the orthonormal ones that are closest to them."""
    lengths = np.sqrt(gram.diagonal())
    lengths = np.where(lengths > 0, lengths, 1.0)
    values, vectors = np.linalg.eigh(gram / np.outer(lengths, lengths))
    kept = values > _SINGULAR * values.max(initial=0)
    return vectors[:, kept] / np.sqrt(values[kept]) @ vectors[:, kept].T / lengths[:, None]


def _varimax(loadings: Floats) -> Floats:
    """Kaiser's rotation, which makes the squared loadings of each column most unequal."""
    rotation = np.eye(loadings.shape[1])
    for _ in range(_VARIMAX_STEPS):
        rotated = loadings @ rotation
        squares = rotated**2
        left, _, right = np.linalg.svd(loadings.T @ (rotated * (squares - squares.mean(axis=0))))
        change = np.abs(left @ right - rotation).max()
        rotation = left @ right
        if change < _VARIMAX_TOLERANCE:
            break
    return rotation
