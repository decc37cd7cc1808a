"""What a condition changes in most cell types, and what it changes in single ones beyond that.

Arrays are types × genes, over the types that can be tested and the genes that differ in any. Each
type has a `Screen` of its one contrast.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr

from .._solvers.block_sums import BlockSums
from .._solvers.dataset import FEWEST_CELLS, NO_GENES, Contrast, Dataset
from .._solvers.filters import Filters
from .._solvers.moderated import Estimates, discoveries
from .._solvers.pairs import Pairs
from .._solvers.replicates import NO_GENE, UNTESTABLE, estimates_by_cells, replicates, too_few
from .._solvers.screening import Screen
from .._types import Bools, Floats, Ints
from .responsiveness import responsiveness

# One-sided, for a gene that has already stood out among all genes.
_CONFIRMING_LEVEL = 0.01
# A type with this many cells on its smaller side has half a vote on what is shared.
_HALF_VOTE_CELLS = 50
_MOST_TYPES = 0.6  # of the votes
# A change in mean expression below this share of the largest in any type counts as none.
_TRACE = 0.05


class TypeResponse(NamedTuple):
    """Of one type. Arrays run over the genes of all types' responses, best first for this one."""

    genes: Ints = NO_GENES
    shared: Bools = np.empty(0, bool)
    responds: Bools = np.empty(0, bool)  # whether the gene is in this type's response
    effects: Floats = np.empty(0)
    errors: Floats = np.empty(0)
    n_agreeing: Ints = NO_GENES  # samples; empty if there are none
    separation: float = np.nan
    auroc: float = np.nan
    reason: str = ""


def find_responses(
    dataset: Dataset,
    contrasts: Sequence[Contrast],
    filters: Filters,
    n_genes: int | None,
    random: np.random.Generator,
) -> list[TypeResponse]:
    """For the contrasts of one condition, one per type. Three passes."""
    reasons = {contrast.name: _why_untestable(dataset, contrast) for contrast in contrasts}
    usable = [contrast for contrast in contrasts if not reasons[contrast.name]]
    designs = BlockSums(dataset, usable).designs() if usable else {}
    screened = [Screen(designs[c.name], [c], filters) for c in usable]
    genes = np.unique(np.concatenate([NO_GENES, *(screen.genes(0) for screen in screened)]))
    by_sample = replicates(dict.fromkeys(designs.values(), genes))

    tested, estimates = [], []
    for contrast, screen in zip(usable, screened, strict=True):
        design = screen.design
        if not screen.passed["allowed"].any():
            reasons[contrast.name] = screen.reasons[0]
            continue
        if by_sample:
            found = by_sample[design].estimates(contrast, genes)
        else:
            found = estimates_by_cells(design, contrast, genes)
        reasons[contrast.name] = UNTESTABLE
        if found is not None:
            tested.append(screen)
            estimates.append(found)
    responses = {name: TypeResponse(reason=reason) for name, reason in reasons.items()}
    if not tested:
        return list(responses.values())

    shared, responds, scores = _classify(tested, estimates, genes, filters, n_genes)
    types = [screen.contrasts[0] for screen in tested]
    separations, aurocs = responsiveness(dataset, types, designs, random).T
    kept = np.flatnonzero(responds.any(axis=0))
    for t, (contrast, (effects, errors, _)) in enumerate(zip(types, estimates, strict=True)):
        order = kept[np.lexsort((-scores[t, kept].round(10), ~shared[kept]))]
        n_agreeing = NO_GENES
        if by_sample:
            signs = np.sign(effects[order])
            n_agreeing = by_sample[designs[contrast.name]].agreeing(contrast, genes[order], signs)
        reason = tested[t].reasons[0] or (NO_GENE if by_sample else "no gene changes enough")
        responses[contrast.name] = TypeResponse(
            genes=genes[order],
            shared=shared[order],
            responds=responds[t, order],
            effects=effects[order],
            errors=errors[order],
            n_agreeing=n_agreeing,
            separation=separations[t],
            auroc=aurocs[t],
            reason="" if responds[t].any() else reason,
        )
    return list(responses.values())


def _why_untestable(dataset: Dataset, contrast: Contrast) -> str:
    for size, side in zip(dataset.side_sizes(contrast), ("condition", "reference"), strict=True):
        if size < FEWEST_CELLS:
            return f"the {side} has {'too few' if size else 'no'} cells of this type"
    return too_few(dataset.samples, contrast) if dataset.samples else ""


def _classify(
    tested: Sequence[Screen],
    estimates: Sequence[Estimates],
    genes: Ints,
    filters: Filters,
    n_genes: int | None,
) -> tuple[Bools, Bools, Floats]:
    """Which genes are shared, which are in each type's response, and the scores that rank them."""
    effects, errors, dfs = map(np.array, zip(*estimates, strict=True))
    is_signed = tested[0].design.dataset.scale == "signed"
    if not is_signed:
        effects[_is_trace(tested, genes)] = 0
    signs = np.sign(effects)
    p_values = stdtr(dfs[:, None], -np.abs(effects) / errors)
    correlations = np.array([_correlations(screen, genes) for screen in tested])
    is_large = np.abs(effects) > (0 if is_signed else np.log(float(filters.min_fold_change or 1)))
    candidates = np.array([screen.left[0, genes] for screen in tested])
    candidates &= is_large & (signs == np.sign(correlations))
    n_tests = [screen.n_eligible[0] for screen in tested]
    sizes = np.array([screen.outcomes.sizes.min() for screen in tested])
    votes = sizes / (sizes + _HALF_VOTE_CELLS)
    votes /= votes.sum()

    # A shared gene stands out in some type, and most types confirm it.
    usual = np.sign(votes @ effects)
    confirmed = (signs == usual) & (p_values <= _CONFIRMING_LEVEL) & is_large
    least = np.where(candidates & confirmed, p_values, 1).min(axis=0)
    shared = discoveries(least, sum(n_tests), filters.test_level)
    shared &= (votes @ confirmed > _MOST_TYPES) & (confirmed.sum(axis=0) >= 2)
    shared_scores = usual * (votes @ correlations)
    responds = confirmed & _best(shared, shared_scores, usual, n_genes)

    # Row t averages the types other than t.
    others = votes * (1 - np.eye(len(votes)))
    others /= others.sum(axis=1, keepdims=True).clip(1e-12)
    elsewhere = (signs * (others @ effects)).clip(0)
    excess = (np.abs(effects) - elsewhere) / np.sqrt(errors**2 + others**2 @ errors**2)
    candidates &= ~shared & (np.abs(effects) >= 2 * elsewhere)
    candidates &= stdtr(dfs[:, None], -excess) <= _CONFIRMING_LEVEL
    scores = signs * (correlations - others @ correlations)
    for t, among in enumerate(candidates):
        # Tested anew, since the shared discoveries would lower the threshold for these.
        specific = discoveries(np.where(among, p_values[t], 1), n_tests[t], filters.test_level)
        responds[t] |= _best(specific & among, scores[t], signs[t], n_genes)
    return shared, responds, np.where(shared, shared_scores, scores)


def _is_trace(tested: Sequence[Screen], genes: Ints) -> Bools:
    """Ambient RNA carries one type's response into the others, with as large a fold change."""
    means = np.array([s.outcomes.sides.unlogged_means(Pairs.of_one(genes)) for s in tested])
    changes = means[:, 0] - means[:, 1]
    largest = np.where(changes > 0, changes.max(axis=0), -changes.min(axis=0))
    return np.abs(changes) < _TRACE * largest


def _correlations(screen: Screen, genes: Ints) -> Floats:
    """With the condition, over the cells."""
    design, outcomes = screen.design, screen.outcomes
    norms = np.where(design.usable[genes], design.adjusted[genes], np.inf)
    return outcomes.products[0, genes] / np.sqrt(norms * outcomes.norms[0])


def _best(among: Bools, scores: Floats, signs: Floats, n_genes: int | None) -> Bools:
    """The first `n_genes` in each direction."""
    best = np.zeros_like(among)
    for sign in (1, -1):
        genes = np.flatnonzero(among & (signs == sign))
        best[genes[np.argsort(-scores[genes].round(10), kind="stable")[:n_genes]]] = True
    return best
