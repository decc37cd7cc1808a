"""The boosting steps for one target, from inner products alone."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numba import njit

from ..._types import Bools, Floats, Ints
from ..covariates import REDUNDANT

# Scores this close are tied, so that rounding never decides between copies of a gene.
TIE = 1e-11


class CollinearError(ValueError):
    """Mandatory genes that cannot be told apart."""

    def __init__(self, genes: Ints) -> None:
        super().__init__(genes)
        self.genes = genes

    def __str__(self) -> str:
        return (
            f"The mandatory features {self.genes.tolist()} are collinear, or nearly so. "
            "Drop one of them, or set mandatory_ridge above 0."
        )


class Settings(NamedTuple):
    stepno: int
    nu: float
    csf: float
    independent: bool = True
    sign: int = 0  # of the steps allowed; 0 for both
    n_genes: int | None = None  # stop at this many, mandatory ones included
    floor: float = 1e-28  # stop when no step would explain this share of the target


@dataclass(frozen=True)
class Target:
    """What boosting needs to know of a target `y`."""

    genes: Ints  # sorted: the candidates and the mandatory genes
    products: Floats  # of `genes` with `y`
    norm: float  # y'y
    mandatory: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    ridge: Floats | float = 0.0  # per mandatory gene, relative to its norm
    start: Floats | float = 0.0  # their coefficients that `y` is already the residual of
    n_given: int = 0  # genes that count towards `n_genes` before any is picked


class Path(NamedTuple):
    """The steps taken. A last step that picks -1 found nothing left to choose."""

    picks: Ints
    scores: Floats  # what a gene had to beat at each step
    runners_up: Ints  # at each step, the best gene not yet in the model, or -1
    genes: Ints  # sorted: the picked and the mandatory genes
    after: Floats  # steps × `genes`: the change from the start, after each step
    before: Floats  # the same, at the moment of choosing


def take_steps(
    target: Target, settings: Settings, norms: Floats, gram: Floats, rows: Ints, places: Ints,
    rates: Floats,
) -> Path:  # fmt: skip
    """Boost among `target.genes`, with whose order the other arrays go.

    The inner product of genes `a` and `b` is `gram[rows[a], places[b]]`. From the first pick whose
    row is -1, the path is only a guess. `rates` is updated in place.
    """
    fixed = np.searchsorted(target.genes, target.mandatory)
    solve, pull = np.empty((0, 0)), np.empty(0)
    if len(fixed):
        penalty = target.ridge * norms[fixed]
        block = gram[rows[fixed][:, None], places[fixed]] + np.diag(penalty)
        solve = _inverse(block, norms[fixed], target.mandatory)
        pull = penalty * target.start
    else:
        penalty = pull
    wanted = len(norms) + 1 if settings.n_genes is None else settings.n_genes - target.n_given
    picks, deltas, scores, runners_up, fixed_path = _steps(
        target.products.copy(), norms, rates, gram, rows, places, fixed, solve, penalty, pull,
        settings.stepno, wanted, settings.csf, settings.sign, settings.floor * target.norm,
    )  # fmt: skip

    names = np.append(target.genes, -1)
    taken = np.flatnonzero(picks >= 0)
    members = np.union1d(picks[taken], fixed)
    moves = np.zeros((len(picks), len(members)))
    moves[taken, np.searchsorted(members, picks[taken])] = deltas[taken]
    after = moves.cumsum(axis=0)
    after[:, np.searchsorted(members, fixed)] = fixed_path
    return Path(names[picks], scores, names[runners_up], names[members], after, after - moves)


def _inverse(block: Floats, norms: Floats, genes: Ints) -> Floats:
    scale = np.outer(norms, norms) ** -0.5
    values, vectors = np.linalg.eigh(block * scale)
    if values[0] < REDUNDANT:
        raise CollinearError(genes[np.abs(vectors[:, 0]) > 1e-3])
    return scale * ((vectors / values) @ vectors.T)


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
