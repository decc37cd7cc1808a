"""The boosting steps for one target, from inner products alone."""

from typing import NamedTuple

import numpy as np
from numba import njit

from ..._types import Bools, Floats, Ints
from ..mandatory import invert
from ..screening import NO_GENES, Target

# Scores this close are tied, so that rounding never decides between copies of a gene.
TIE = 1e-11
_NOTHING_FIXED = NO_GENES, np.empty((0, 0)), np.empty(0), np.empty(0)


class Settings(NamedTuple):
    stepno: int
    nu: float
    csf: float
    independent: bool = True
    sign: int = 0  # of the steps allowed; 0 for both
    n_genes: int | None = None  # stop at this many, mandatory ones included
    floor: float = 1e-28  # stop when no step would explain this share of the target


class Path(NamedTuple):
    """The steps taken, with genes given by their places in `Target.genes`.

    A last step that picks -1 found nothing left to choose.
    """

    picks: Ints
    scores: Floats  # what a gene had to beat at each step
    runners_up: Ints  # at each step, the best gene not yet in the model, or -1
    members: Ints  # sorted: the picked and the mandatory genes
    after: Floats  # steps × members: the change from the start, after each step
    before: Floats  # the same, at the moment of choosing


def take_steps(
    target: Target, settings: Settings, among: Ints, gram: Floats, rows: Ints, places: Ints,
    rates: Floats,
) -> Path:  # fmt: skip
    """Boost `among` some sorted places in `target.genes`, over which the other arrays run.

    The inner product of genes `a` and `b` is `gram[rows[a], places[b]]`. From the first pick whose
    row is -1, the path is only a guess. `rates` is updated in place.
    """
    fixed, solve, penalty, pull = _NOTHING_FIXED
    if len(target.mandatory):
        fixed, norms = among.searchsorted(target.mandatory), target.norms[target.mandatory]
        penalty = target.ridge * norms
        block = gram[rows[fixed][:, None], places[fixed]] + np.diag(penalty)
        solve, pull = invert(block, norms, target.genes[target.mandatory]), penalty * target.start
    wanted = len(among) + 1 if settings.n_genes is None else settings.n_genes - target.n_given
    steps = _steps(
        target.products[among], target.norms[among], rates, gram, rows, places,
        fixed, solve, penalty, pull,
        settings.stepno, wanted, settings.csf, settings.sign, settings.floor * target.norm,
    )  # fmt: skip
    return Path(*_tidy(among, fixed, *steps))


@njit(nogil=True, cache=True)
def _steps(
    products: Floats, norms: Floats, rates: Floats, gram: Floats, rows: Ints, places: Ints,
    fixed: Ints, solve: Floats, penalty: Floats, pull: Floats,
    stepno: int, wanted: int, csf: float, sign: int, floor: float,
) -> tuple[Ints, Floats, Floats, Ints, Floats]:  # fmt: skip
    """`products` holds `x_j'r` throughout: a step of `δ` on gene `a` lowers it by `δ x_a'x_j`."""
    picks, runners_up = np.empty(stepno, np.int64), np.empty(stepno, np.int64)
    deltas, scores = np.zeros(stepno), np.empty(stepno)
    fixed_path = np.empty((stepno, len(fixed)))
    fixed_now, gradient = np.zeros(len(fixed)), np.empty(len(fixed))
    weights = np.empty(len(norms))
    for j in range(len(norms)):
        weights[j] = rates[j] / norms[j]
    for j in fixed:
        weights[j] = 0.0
    chosen = np.zeros(len(norms), np.bool_)

    n = 0
    while n < stepno:
        for a in range(len(fixed)):
            gradient[a] = products[fixed[a]] - penalty[a] * fixed_now[a] - pull[a]
        for a in range(len(fixed)):
            move = 0.0
            for b in range(len(fixed)):
                move += solve[a, b] * gradient[b]
            _move(products, norms, gram, rows, places, fixed[a], move)
            fixed_now[a] += move
            fixed_path[n, a] = fixed_now[a]

        best, scores[n], runners_up[n] = _scan(
            products, weights, chosen, sign, floor if wanted > 0 else np.inf
        )
        picks[n] = best
        n += 1
        if best < 0:
            break
        deltas[n - 1] = weights[best] * products[best]
        _move(products, norms, gram, rows, places, best, deltas[n - 1])
        rates[best] = 1 - (1 - rates[best]) ** csf
        weights[best] = rates[best] / norms[best]
        wanted -= not chosen[best]
        chosen[best] = True
        if wanted == 0:
            break
    return picks[:n], deltas[:n], scores[:n], runners_up[:n], fixed_path[:n]


@njit(nogil=True, cache=True)
def _scan(
    products: Floats, weights: Floats, chosen: Bools, sign: int, floor: float
) -> tuple[int, float, int]:
    """The best gene, its score, and the best other gene that is not yet chosen."""
    best, top, second, next_top = -1, floor, -1, floor
    for j in range(len(products)):
        product = products[j]
        score = weights[j] * product * (sign * abs(product) if sign else product)
        if score <= next_top:
            continue
        if score > top * (1 + TIE):
            if best >= 0 and not chosen[best]:
                second, next_top = best, top
            best, top = j, score
        elif not chosen[j] and score > next_top * (1 + TIE):
            second, next_top = j, score
    return best, top, second


@njit(nogil=True, cache=True)
def _move(
    products: Floats, norms: Floats, gram: Floats, rows: Ints, places: Ints, gene: int, delta: float
) -> None:
    if rows[gene] >= 0:
        row = gram[rows[gene]]
        for j in range(len(products)):
            products[j] -= delta * row[np.uint64(places[j])]
        return
    # A guess: by symmetry for genes that have a row, and no effect on the others.
    products[gene] -= delta * norms[gene]
    for j in range(len(products)):
        if rows[j] >= 0:
            products[j] -= delta * gram[rows[j], places[gene]]


@njit(nogil=True, cache=True)
def _tidy(
    among: Ints, fixed: Ints, picks: Ints, deltas: Floats, scores: Floats, runners_up: Ints,
    fixed_path: Floats,
) -> tuple[Ints, Floats, Ints, Ints, Floats, Floats]:  # fmt: skip
    """The fields of a `Path`, from what `_steps` returns."""
    columns = np.zeros(len(among), np.int64)
    for j in fixed:
        columns[j] = 1
    for j in picks:
        if j >= 0:
            columns[j] = 1
    members, m = np.empty(len(picks) + len(fixed), np.int64), 0
    for j in range(len(among)):
        if columns[j]:
            members[m], columns[j] = among[j], m
            m += 1
    after, before, now = np.empty((len(picks), m)), np.empty((len(picks), m)), np.zeros(m)
    for step in range(len(picks)):
        for a in range(len(fixed)):
            now[columns[fixed[a]]] = fixed_path[step, a]
        for a in range(m):
            before[step, a] = after[step, a] = now[a]
        if picks[step] >= 0:
            a = columns[picks[step]]
            now[a] = after[step, a] = now[a] + deltas[step]
            picks[step] = among[picks[step]]
        if runners_up[step] >= 0:
            runners_up[step] = among[runners_up[step]]
    return picks, scores, runners_up, members[:m], after, before
