"""The boosting steps for one target, from inner products alone."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..._matrix.jit import kernel
from ..._types import Bools, Floats, Ints
from ..dataset import NO_GENES
from ..mandatory import invert
from ..products import Gram
from ..target import Target

if TYPE_CHECKING:
    from . import Boosting

# Scores this close are tied, so that rounding never decides between copies of a gene.
TIE = 1e-11


class Steps(NamedTuple):
    """The steps taken, with genes given by their places in `Target.genes`.

    A last step that picks -1 found nothing left to choose.
    """

    picks: Ints
    scores: Floats  # what a gene had to beat at each step
    runners_up: Ints  # at each step, the best gene not yet in the model, or -1
    members: Ints  # sorted: the picked and the mandatory genes
    after: Floats  # steps × members: the change from the start, after each step
    before: Floats  # the same, at the moment of choosing
    gram: Gram | None = None  # as in `Path`


class GramRows(NamedTuple):
    """The inner product of genes `a` and `b` is `values[rows[a], columns[b]]`."""

    values: Floats
    rows: Ints  # -1 for a gene that has none
    columns: Ints


class _Mandatory(NamedTuple):
    """The ridge regression that refits the mandatory genes before each step."""

    places: Ints
    inverse: Floats  # of their Gram matrix plus the penalty
    penalty: Floats
    start: Floats


class _Rules(NamedTuple):
    most_steps: int
    n_wanted: int  # genes to pick
    csf: float
    sign: int
    least_score: float


class _State(NamedTuple):
    """What the steps change. Arrays run over genes, and the last two over the mandatory ones."""

    products: Floats  # `x_j'r`: a step of `δ` on gene `a` lowers it by `δ x_a'x_j`
    rates: Floats
    weights: Floats  # the rate over the norm, or 0 for a gene that cannot be picked
    chosen: Bools
    coefficients: Floats
    gradient: Floats


class _Record(NamedTuple):
    """Room for each step. A kernel that makes arrays itself takes much longer to compile."""

    picks: Ints
    runners_up: Ints
    deltas: Floats
    scores: Floats
    refitted: Floats


_NO_MANDATORY = _Mandatory(NO_GENES, np.empty((0, 0)), np.empty(0), np.empty(0))


def take_steps(
    target: Target, options: Boosting, among: Ints, gram: GramRows, rates: Floats
) -> Steps:
    """Boost `among` some sorted places in `target.genes`, over which `gram` and `rates` run.

    From the first pick that has no row, the steps are only a guess. `rates` is updated in place.
    """
    mandatory = _mandatory(target, among, gram) if len(target.mandatory) else _NO_MANDATORY
    rules = _Rules(
        most_steps=options.most_steps,
        n_wanted=len(among) + 1 if options.n_genes is None else options.n_genes - target.n_given,
        csf=options.csf,
        sign=target.sign,
        least_score=options.least_gain * target.norm,
    )
    norms = target.norms[among]
    weights = rates / norms
    weights[mandatory.places] = 0.0
    n_fixed = len(mandatory.places)
    state = _State(
        products=target.products[among],
        rates=rates,
        weights=weights,
        chosen=np.zeros(len(among), bool),
        coefficients=np.zeros(n_fixed),
        gradient=np.zeros(n_fixed),
    )
    record = _Record(
        picks=np.empty(rules.most_steps, np.int64),
        runners_up=np.empty(rules.most_steps, np.int64),
        deltas=np.zeros(rules.most_steps),
        scores=np.zeros(rules.most_steps),
        refitted=np.zeros((rules.most_steps, n_fixed)),
    )
    n_steps = _steps(state, norms, gram, mandatory, rules, record)
    picks, runners_up, deltas, scores, refitted = [array[:n_steps] for array in record]
    state.chosen[mandatory.places] = True
    [members] = state.chosen.nonzero()
    path = np.zeros((n_steps + 1, len(members)))
    ((picks[:, None] == members) * deltas[:, None]).cumsum(axis=0, out=path[1:])
    after, before = path[1:], path[:-1].copy()
    if n_fixed:
        columns = members.searchsorted(mandatory.places)
        after[:, columns] = before[:, columns] = refitted
    places = np.append(among, -1)  # so that -1, no pick, stays -1
    return Steps(places[picks], scores, places[runners_up], among[members], after, before)


def boost_whole(target: Target, options: Boosting) -> Steps:
    """For a target that has its `gram`."""
    assert target.gram is not None
    places = np.arange(len(target.genes))
    rows = GramRows(target.gram, places, places)
    return take_steps(target, options, places, rows, np.full(len(places), options.nu))


def _mandatory(target: Target, among: Ints, gram: GramRows) -> _Mandatory:
    places = among.searchsorted(target.mandatory)
    genes = target.genes[target.mandatory]
    norms = target.norms[target.mandatory]
    ridge = target.design.dataset.ridge
    penalty = norms * (0.0 if ridge is None else ridge[genes])
    block = gram.values[gram.rows[places][:, None], gram.columns[places]] + np.diag(penalty)
    return _Mandatory(places, invert(block, norms, genes), penalty, target.start + 0.0 * norms)


@kernel
def _steps(
    state: _State,
    norms: Floats,
    gram: GramRows,
    mandatory: _Mandatory,
    rules: _Rules,
    record: _Record,
) -> int:
    """The number of steps."""
    products, rates, weights, chosen, coefficients, gradient = state
    picks, runners_up, deltas, scores, refitted = record
    fixed = mandatory.places
    n = 0
    n_wanted = rules.n_wanted
    while n < rules.most_steps:
        for a in range(len(fixed)):
            shrinkage = mandatory.penalty[a] * (coefficients[a] + mandatory.start[a])
            gradient[a] = products[fixed[a]] - shrinkage
        for a in range(len(fixed)):
            move = 0.0
            for b in range(len(fixed)):
                move += mandatory.inverse[a, b] * gradient[b]
            _move(products, norms, gram, fixed[a], move)
            coefficients[a] += move
            refitted[n, a] = coefficients[a]

        least_score = rules.least_score if n_wanted > 0 else np.inf
        best, scores[n], runners_up[n] = _scan(products, weights, chosen, rules.sign, least_score)
        picks[n] = best
        n += 1
        if best < 0:
            break
        deltas[n - 1] = weights[best] * products[best]
        _move(products, norms, gram, best, deltas[n - 1])
        rates[best] = 1 - (1 - rates[best]) ** rules.csf
        weights[best] = rates[best] / norms[best]
        n_wanted -= not chosen[best]
        chosen[best] = True
        if n_wanted == 0:
            break
    return n


@kernel
def _scan(
    products: Floats, weights: Floats, chosen: Bools, sign: int, least_score: float
) -> tuple[int, float, int]:
    """The best gene, its score, and the best other gene that is not yet chosen."""
    best = second = -1
    best_score = second_score = least_score
    for j in range(len(products)):
        product = products[j]
        score = weights[j] * product * (sign * abs(product) if sign else product)
        if score <= second_score:
            continue
        if score > best_score * (1 + TIE):
            if best >= 0 and not chosen[best]:
                second, second_score = best, best_score
            best, best_score = j, score
        elif not chosen[j] and score > second_score * (1 + TIE):
            second, second_score = j, score
    return best, best_score, second


@kernel
def _move(products: Floats, norms: Floats, gram: GramRows, gene: int, delta: float) -> None:
    values, rows, columns = gram
    if rows[gene] >= 0:
        row = values[rows[gene]]
        for j in range(len(products)):
            products[j] -= delta * row[np.uint64(columns[j])]
        return
    # A guess: by symmetry for genes that have a row, and no effect on the others.
    products[gene] -= delta * norms[gene]
    for j in range(len(products)):
        if rows[j] >= 0:
            products[j] -= delta * values[rows[j], columns[gene]]
