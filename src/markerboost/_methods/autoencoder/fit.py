"""How many dimensions stand out from noise, how well they reconstruct, and their signatures."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._matrix.threads import map_threads
from ..._solvers.boosting import Boosting
from ..._solvers.dataset import Contrast, Dataset
from ..._solvers.filters import Filters
from ..._solvers.products import Combination, side_by_side
from ..._types import Array, Floats, Ints
from ..signatures import Signature, find_signatures
from ..splits import folds
from . import rounds
from .cells import Cells
from .dimensions import beyond_depth, matched, stand_out
from .encoder import Encoder

_N_FOLDS = 5
_NOISE = Signature(reason="no stronger than noise in held-out cells")
_DEPTH = Signature(reason="it only follows sequencing depth and the other dimensions")


class Autoencoder(NamedTuple):
    encoder: Encoder
    variable: Ints  # the genes that were reconstructed
    n_components: int  # that stood out from noise
    # These run over the dimensions, the strongest first.
    signatures: list[Signature]
    shares: Floats
    r2: Floats  # in held-out cells, of the dimensions up to this one; NaN for an empty one
    r2_pca: Floats


def fit_autoencoder(
    dataset: Dataset, contrasts: Sequence[Contrast], boosting: Boosting
) -> Autoencoder:
    """There is a contrast for each dimension, and all have the same mandatory genes."""
    n_dims = len(contrasts)
    cells = Cells.read(dataset, contrasts[0].mandatory)
    trainer = rounds.Trainer.of(cells, contrasts[0], boosting)
    sample = cells.design.dataset
    random = np.random.default_rng(0)
    blocks = folds(sample.matrix.draw_order(), sample.labels, None, _N_FOLDS, random).blocks
    tests = cells.grams(blocks)
    gram = tests.sum(axis=0)

    starts = [rounds.principal_components(gram - test, n_dims) for test in tests]
    real = stand_out(tests, np.bincount(blocks), starts)
    signatures = []
    r2 = np.full((2, n_dims), np.nan)
    if real.any():
        whole, targets = trainer.train(gram, rounds.principal_components(gram, n_dims)[:, real])

        def train_without(fold: int) -> Floats:
            encoder, _ = trainer.train(gram - tests[fold], starts[fold][:, real])
            return matched(gram, whole, encoder)

        encoders = list(map_threads(train_without, range(len(tests)), cells.n_jobs))
        kept = beyond_depth(cells, blocks, encoders)
        signatures = _last_round(dataset, cells, targets[:, kept], contrasts[: len(kept)], boosting)
        encoders = [each[:, kept] for each in encoders]
        r2[:, : len(kept)] = _held_out_r2(gram, tests, encoders, starts)

    n_found = len(signatures)
    signatures += [_DEPTH] * (real.sum() - n_found) + [_NOISE] * (n_dims - real.sum())
    signatures, shares = _ordered(cells, gram, signatures)
    encoder = _encoder(cells, gram, signatures)
    return Autoencoder(encoder, cells.genes, int(real.sum()), signatures, shares, *r2)


def _held_out_r2(
    gram: Floats, tests: Array, encoders: Sequence[Floats], components: Sequence[Floats]
) -> Floats:
    """2 × dimensions: of the encoder and of as many components, each trained without a fold."""
    n_dims = encoders[0].shape[1]
    gains = np.zeros((2, n_dims))
    for test, encoder, start in zip(tests, encoders, components, strict=True):
        train = gram - test
        encoder = encoder[:, np.argsort(-rounds.variance_shares(train, encoder))]
        gains += [rounds.reconstructed(train, test, each, n_dims) for each in (encoder, start)]
    return gains / gram.trace()


def _last_round(
    dataset: Dataset,
    cells: Cells,
    targets: Floats,
    contrasts: Sequence[Contrast],
    boosting: Boosting,
) -> list[Signature]:
    """An ordinary fit to continuous targets, on all cells."""
    if not contrasts:
        return []
    values = dataset.matrix.take_genes(cells.genes).dot(targets / cells.spreads[:, None])
    allowed = np.isin(np.arange(len(dataset.allowed)), cells.genes)
    dataset = replace(dataset, values=dataset.covariates.residual(values), allowed=allowed)
    found = find_signatures(dataset, contrasts, Filters(), boosting)
    return [found[contrast.name] for contrast in contrasts]


def _ordered(
    cells: Cells, gram: Array, signatures: list[Signature]
) -> tuple[list[Signature], Floats]:
    """By falling share of the variance, and signed so that the effects per SD sum above zero."""
    weights = cells.standardised([Combination(s.genes, s.path[-1]) for s in signatures])
    shares = rounds.variance_shares(gram, weights) * weights.any(axis=0)
    signs = np.where(weights.sum(axis=0) < 0, -1.0, 1.0)
    order = np.argsort(-shares, kind="stable")
    signed = [s._replace(path=sign * s.path) for s, sign in zip(signatures, signs, strict=True)]
    return [signed[k] for k in order], shares[order]


def _encoder(cells: Cells, gram: Array, signatures: list[Signature]) -> Encoder:
    genes, weights = side_by_side([Combination(s.genes, s.path[-1]) for s in signatures])
    _, firsts = np.unique(np.concatenate([s.genes for s in signatures]), return_index=True)
    means = np.concatenate([s.group.means for s in signatures])[firsts]
    # A mandatory gene may not vary.
    used = np.isin(genes, cells.genes)
    places = cells.genes.searchsorted(genes[used])
    spreads = cells.spreads[places]
    covariance = gram[places][:, places] * np.outer(spreads, spreads) / len(cells.rows)
    return Encoder(genes[used], weights[used], means[used], covariance)
