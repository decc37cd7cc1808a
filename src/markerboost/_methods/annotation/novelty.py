"""Whether cells are of a type that the training data lacked.

One cell is too noisy to tell, so each is averaged with its neighbours of the same label. A new type
lacks genes of the group that claims it. A known type in a new state has those, and more.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..._types import Array, Bools, Floats, Ints
from .adaptation import trust
from .classifier import CellScores, Discriminant, own_products
from .geometry import averaging

# The genes were chosen for their means, which are thus this many times as uncertain as others.
_CHOSEN = 2.0
# The share of a group's specific markers that a new type has switched off. A shift of the whole
# query silences some too, so then that share times the gain must pass the second limit.
_SILENCED = 0.12
_SILENCED_AND_GAINED = 1.6
_TOP_GENES = 5  # whose z-scores make a gain or a loss
# The limit on the misfit adds up, in squares: a floor, in standard deviations per gene; the
# training cells' own misfit; a share of the distance to the nearest other group;
# and a multiple of the misfit that all of the query's groups have.
_MISFIT = 0.06
_NEAREST_SHARE = 0.25
_SHIFT_MARGIN = 4.0
_STATE = 2.2  # gains this many times the losses mark a state
# Cells of another tissue may have any of a group's genes by chance, but little else in common.
_UNLIKE = 0.5
_GAIN_IF_UNLIKE = 10.0
# A cell alone must have lost this share of the markers, and more where they are noisy.
_LOST_ALONE = 0.4
_STANDARD_ERRORS_ALONE = 1.8


class Novelty(NamedTuple):
    """Per cell, of its neighbourhood against its group. Gains and losses are mean top z-scores."""

    misfit: Floats  # the distance per gene, less what sampling explains
    silenced: Floats  # the share of the specific markers that are off, less its standard error
    loss: Floats  # below the group's means
    gain: Floats  # above the highest mean of any group
    likeness: Floats  # the cosine with the group's means


def gather_evidence(
    discriminant: Discriminant, values: Array, ceilings: Floats, graph: sparse.csr_array
) -> Novelty:
    """`values` has the classifier's genes, then others whose highest group means are `ceilings`."""
    groups = discriminant.groups
    n_genes = len(groups.noise)
    scores = discriminant.score(values[:, :n_genes])
    scaled = (values * scores.scales[:, None]).astype("f4")
    # Two steps average about 30 cells, and weigh the nearest most.
    edges = graph.tocoo()
    edges.data = (scores.best[edges.row] == scores.best[edges.col]).astype("f4")
    step = averaging(edges.tocsr()).astype("f4")
    smooth = step @ (step @ scaled)
    # The variance of a neighbourhood's distance from its group, over that of one cell.
    sampling = (step @ step).power(2) @ scores.scatter + _CHOSEN / groups.sizes[scores.best]

    ceilings = np.append(groups.means.max(axis=0), ceilings)
    evidence = np.empty((len(Novelty._fields), len(values)))
    markers = _marker_weights(discriminant)
    for group in np.unique(scores.best):
        cells = np.flatnonzero(scores.best == group)
        evidence[:, cells] = _compare(
            discriminant, group, markers[group], smooth[cells], sampling[cells, None], ceilings
        )
    return Novelty(*evidence)


def _compare(
    discriminant: Discriminant,
    group: int,
    markers: Floats,
    profiles: Array,
    sampling: Floats,
    ceilings: Floats,
) -> Novelty:
    groups = discriminant.groups
    means, variances = groups.means[group], groups.variances[group]
    # Lower depth scales a whole profile down.
    levels = profiles[:, : len(means)] @ means / (means @ means or 1.0)
    likeness = levels * np.linalg.norm(means) / np.linalg.norm(profiles, axis=1).clip(1e-30)
    profiles = profiles / levels.clip(0.2)[:, None]
    residuals = profiles[:, : len(means)] - means

    whitened = residuals / np.sqrt(groups.noise)
    basis = np.linalg.qr(groups.factors / np.sqrt(groups.noise)[:, None]).Q
    squares = (whitened**2).sum(axis=1) - ((whitened @ basis) ** 2).sum(axis=1)
    # The square allows for the noise of a neighbourhood that has only a few cells.
    explained = (sampling + sampling**2 * 0.6)[:, 0] * (variances / groups.noise).sum()
    misfit = (squares - explained) / len(means)

    # Neighbours share their place along the factors, so averaging leaves much of that variance.
    error = markers**2 @ variances * sampling[:, 0] + ((markers @ groups.factors) ** 2).sum() / 2
    silenced = (means - 2 * profiles[:, : len(means)]).clip(0) @ markers - np.sqrt(error)
    # A few cells may all miss a gene by chance.
    silenced -= (1 - groups.detection[group]) ** (1 / sampling) @ (markers * means)

    floor = (groups.unit / 10) ** 2
    z = residuals / np.sqrt(variances * sampling + (groups.factors**2).sum(axis=1) / 2 + floor)
    above = (profiles - ceilings) / np.sqrt(np.abs(ceilings) * groups.unit * sampling + floor)
    return Novelty(
        misfit=np.sqrt(misfit.clip(0)),
        silenced=silenced,
        loss=_top(-z),
        gain=_top(above),
        likeness=likeness,
    )


def are_new(
    discriminant: Discriminant,
    evidence: Novelty,
    best: Ints,
    tolerances: Floats,
    strictness: float,
) -> Bools:
    """Either the group's markers are off, or the cells fit far worse than the rest of the query."""
    weights = trust(np.bincount(best, minlength=len(tolerances)))
    by_group = group_quantiles(evidence.misfit, best, len(tolerances), 0.75)
    shift = _SHIFT_MARGIN * np.quantile(by_group, 0.4, weights=weights, method="inverted_cdf")

    limit = np.minimum(_SILENCED + shift, _SILENCED_AND_GAINED / evidence.gain.clip(1e-9))
    lacks_markers = strictness * evidence.silenced > limit.clip(_SILENCED)
    # The second smallest, after the group's distance from itself.
    nearest = np.sort(discriminant.separations, axis=1)[:, 1] / len(discriminant.groups.noise)
    limits = np.sqrt(_MISFIT**2 + tolerances**2 + _NEAREST_SHARE**2 * nearest + shift**2)
    misfit = strictness * evidence.misfit > limits[best]
    is_state = evidence.gain >= _STATE * evidence.loss
    unlike = (evidence.likeness < _UNLIKE) & (strictness * evidence.gain > _GAIN_IF_UNLIKE)
    return lacks_markers | unlike | (misfit & ~is_state)


def are_new_alone(
    discriminant: Discriminant, values: sparse.csr_array, scores: CellScores, strictness: float
) -> Bools:
    """Each cell by itself: whether it has lost much of its group's specific markers."""
    groups = discriminant.groups
    markers = _marker_weights(discriminant)
    kept = own_products(values, markers, scores.best)
    lost = (markers * groups.means).sum(axis=1)[scores.best] - kept * scores.scales
    variances = (markers**2 * groups.variances).sum(axis=1)
    variances += ((markers @ groups.factors) ** 2).sum(axis=1)
    errors = np.sqrt(variances[scores.best] * scores.scatter)
    return strictness * lost > np.hypot(_LOST_ALONE, _STANDARD_ERRORS_ALONE * errors)


def _marker_weights(discriminant: Discriminant) -> Floats:
    """Groups × genes, high for genes that some groups all but lack. A group's means score 1."""
    groups = discriminant.groups
    means = groups.means.clip(0)
    specificity = (means - np.quantile(means, 0.15, axis=0)) / (means + groups.unit / 50)
    weights = specificity.clip(0) ** 6 * means
    # A group that is known by lacking markers has none to lose.
    return weights / np.maximum((weights * means).sum(axis=1), groups.unit**2 / 10)[:, None]


def _top(z: Floats) -> Floats:
    count = min(_TOP_GENES, z.shape[1])
    return np.partition(z, -count, axis=1)[:, -count:].clip(0).mean(axis=1)


def group_quantiles(values: Floats, labels: Ints, n_labels: int, share: float) -> Floats:
    quantiles = np.zeros(n_labels)
    for label in np.unique(labels):
        quantiles[label] = np.quantile(values[labels == label], share)
    return quantiles
