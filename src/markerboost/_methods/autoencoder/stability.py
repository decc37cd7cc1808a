"""Which dimensions and genes come back when the autoencoder is trained on half of the cells."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from ..._matrix.threads import map_threads, progress
from ..._solvers.boosting import Boosting
from ..._solvers.dataset import Contrast, Dataset
from ..._solvers.products import Combination
from ..._types import Bools, Floats, Ints
from ..refits import Refit
from ..splits import half_samples
from ..stability import Stability, Subsampling, Votes
from .cells import Cells
from .encoder import Encoder
from .rounds import Trainer, correlations, principal_components

#: A dimension has come back if the scores of one of the half's correlate this well with its own.
SAME = 0.8
_NO_BOUND = "no bound: the targets were found in the same cells"


def find_latent_stability(
    dataset: Dataset,
    contrasts: Sequence[Contrast],
    encoder: Encoder,
    boosting: Boosting,
    options: Subsampling,
    *,
    n_components: int,
    units: Ints | None,
    random: np.random.Generator,
) -> tuple[dict[str, Stability], Floats]:
    """Each dimension's votes for genes, and the share of half-samples in which it came back."""
    results = dict.fromkeys((c.name for c in contrasts), Stability(note="the dimension is empty"))
    frequencies = np.full(len(contrasts), np.nan)
    # The empty dimensions come last.
    contrasts = contrasts[: int(encoder.weights.any(axis=0).sum())]
    if not contrasts:
        return results, frequencies
    cells = Cells.read(dataset, contrasts[0].mandatory)
    trainer = Trainer.of(cells, contrasts[0], boosting)
    sample = cells.design.dataset
    units = None if units is None else units[cells.rows]
    order = sample.matrix.draw_order()
    split = half_samples(order, sample.labels, units, options.n_subsamples, random)
    grams = cells.grams(split.blocks)
    whole = grams.sum(axis=0)
    stored = cells.standardised(
        [Combination(encoder.genes, w) for w in encoder.weights.T[: len(contrasts)]]
    )

    def refit(subset: Bools) -> list[Refit]:
        found, rows = [Refit()] * len(contrasts), subset[split.blocks]
        if rows.sum() <= n_components:
            return found
        totals = rows.astype(np.float32) @ cells.values
        gram = np.outer(totals, totals / -int(rows.sum()))
        for block in np.flatnonzero(subset[: len(grams)]):
            gram += grams[block]
        weights, _ = trainer.train(gram, principal_components(gram, n_components))
        table = correlations(whole, stored, weights)
        for k, match in zip(*linear_sum_assignment(-np.abs(table)), strict=True):
            if abs(table[k, match]) >= SAME:
                used = np.flatnonzero(weights[:, match])
                path = np.sign(table[k, match]) * (weights[:, match] / cells.spreads)[used]
                found[k] = Refit(cells.genes[used], path[None], absent=False)
        return found

    halves = map_threads(refit, [*split.subsets], cells.n_jobs)
    refits = zip(*progress(halves, options.n_subsamples, "Half-samples"), strict=True)
    for k, (contrast, found) in enumerate(zip(contrasts, refits, strict=True)):
        stability = Votes(found, contrast.mandatory).stability(options.threshold, 0)
        frequencies[k] = np.mean([not refit.absent for refit in found])
        note = _NO_BOUND
        if frequencies[k] < options.threshold:
            note = f"nothing is stable: the dimension is in {frequencies[k]:.0%} of the halves"
        results[contrast.name] = stability._replace(bound=np.nan, note=note)
    return results, frequencies
