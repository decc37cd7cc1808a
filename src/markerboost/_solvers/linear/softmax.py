"""The classifier on a few genes that models and held-out scores share.

Without an L1 penalty there is no need to visit the genes one by one. Each step of L-BFGS reads the
cells once, in tiles whose margins stay in cache.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from numba import njit
from scipy import sparse
from scipy.linalg import solve_triangular

from ..._matrix import Matrix
from ..._matrix.blocks import bounds, by_column
from ..._matrix.lanes import LANES, aligned_zeros, fma, get, padded, put
from ..._matrix.parts import at_hand
from ..._matrix.threads import map_threads
from ..._types import Bools, Floats, Ints
from ..design import Design
from ..groups import renumbered, thinned
from ..odds import to_odds
from .lbfgs import minimise
from .sweep import Columns, Runs, fill_margins, fill_slopes, take_columns

# Per unit of weight and of the genes' mean variance. Held-out confidence then matches accuracy.
_RIDGE = 0.007
_TOLERANCE = 1e-3  # of the largest slope that a weight could have
# Beyond this many groups and weights, each group has weights for only some of the genes.
_MANY_GROUPS, _MANY_WEIGHTS, _FEWEST_GENES = 64, 2**14, 16
# The variance of a group's indicator at the optimum, roughly, as a share of that at the start.
_DOUBT = 0.1
_TILE_MARGINS, _FEWEST_CELLS = 2**14, 256
# Below this many products of a value and a group, starting threads costs more than they save.
_SERIAL = 2**22


def fit_softmax(matrix: Matrix, labels: Ints, n_groups: int, most: int) -> tuple[Floats, Floats]:
    """`softmax_weights` from up to `most` cells a group. A group without cells never wins."""
    present, labels = renumbered(labels)
    weights, bias = np.zeros((matrix.shape[1], n_groups)), np.full(n_groups, -np.inf)
    bias[present] = 0.0
    if matrix.shape[1] and len(present) > 1:
        design = thinned_design(matrix, labels, most)
        weights[:, present], bias[present] = softmax_weights(design, np.bincount(labels))
    return weights, bias


def thinned_design(matrix: Matrix, labels: Ints, most: int) -> Design:
    cells = thinned(matrix, labels, most)
    return Design.of(at_hand(matrix.take_rows(cells)), labels=labels[cells])


def softmax_weights(design: Design, sizes: Ints) -> tuple[Floats, Floats]:
    """Genes × groups weights, and biases. The design has some cells of groups of these `sizes`.

    A group weighs as the square root of its size: rare types are found, yet common ones stay
    likelier.
    """
    priors = np.sqrt(sizes) / np.sqrt(sizes).sum()
    spreads = np.where(design.usable, design.spreads, np.inf)
    gaps = design.stats.sums / design.stats.sizes[:, None]
    gaps = (gaps - priors @ gaps) / spreads
    model = _Model(_opened(np.abs(gaps)) & design.usable)
    ridge = _RIDGE * float(design.spreads.mean()) ** 2
    largest = np.sqrt(priors * (1 - priors))[model.groups] * np.append(spreads, 1.0)[model.genes]
    table = np.zeros((len(spreads) + 1, len(sizes)))
    table[model.genes, model.groups] = minimise(
        _loss(model, design, priors, ridge),
        _preconditioner(model, gaps * np.sqrt(priors)[:, None], spreads, ridge),
        np.log(priors)[model.groups] * ~model.is_weight,
        _TOLERANCE * largest,
    )
    bias = table[-1] - design.means @ table[:-1]
    return table[:-1], bias - bias.mean()


def _opened(gaps: Floats) -> Bools:
    """Groups × genes: those in which a group differs most, given in standard deviations."""
    n_groups, n_genes = gaps.shape
    share = (_MANY_GROUPS / n_groups) ** 2
    kept = min(max(int(n_genes * share), _MANY_WEIGHTS // n_groups, _FEWEST_GENES), n_genes)
    # Genes that are tied but for rounding stay together.
    return gaps >= (1 - 1e-9) * np.partition(gaps, -kept)[:, -kept, None]


class _Model:
    """The weights that `opened` (groups × genes) allows, and the biases, as one vector.

    `groups` and `genes` say what each entry is, with gene -1 for a bias. Arrays over cells are
    runs × cells × `LANES`, a run being `LANES` groups.
    """

    def __init__(self, opened: Bools) -> None:
        table = np.zeros((padded(len(opened)), 1 + opened.shape[1]), bool)
        table[: len(opened), 0], table[: len(opened), 1:] = True, opened
        table = table.reshape(-1, LANES, table.shape[1])
        runs, columns = np.nonzero(table.any(axis=1))
        self._runs = Runs(columns - 1, bounds(np.bincount(runs)))
        self._real = np.ascontiguousarray(table[runs, :, columns])
        self._places = np.flatnonzero(self._real)
        rows, lanes = np.divmod(self._places, LANES)
        self.groups, self.genes = runs[rows] * LANES + lanes, columns[rows] - 1
        self.is_weight = self.genes >= 0

    def in_lanes(self, vector: Floats, spare: float) -> Floats:
        """`spare` is the bias of the lanes that only fill up the last run."""
        lanes = aligned_zeros(*self._real.shape)
        lanes[self._runs.bounds[-2]] = spare
        lanes.ravel()[self._places] = vector
        return lanes

    def margins(self, columns: Columns, n_cells: int, lanes: Floats) -> Floats:
        margins = aligned_zeros(len(self._runs.bounds) - 1, n_cells, LANES)
        fill_margins(columns, self._runs, margins, lanes)
        return margins

    def slopes(self, columns: Columns, gradient: Floats) -> Floats:
        lanes = np.empty(self._real.shape)
        fill_slopes(columns, self._runs, gradient, self._real, lanes)
        return lanes.take(self._places)


def _loss(
    model: _Model, design: Design, priors: Floats, ridge: float
) -> Callable[[Floats], tuple[float, Floats]]:
    """The penalised loss and its slopes, with biases that are meant for centred genes."""
    height = max(_TILE_MARGINS // padded(len(priors)), _FEWEST_CELLS)
    tiles = [tile for _, tile in design.matrix.map_tiles(partial(by_column, np.float64), height)]
    firsts = bounds([tile.shape[0] for tile in tiles]).tolist()
    parts = [(take_columns(tile), slice(*firsts[t : t + 2])) for t, tile in enumerate(tiles)]
    shares = (priors / design.stats.sizes)[design.labels]
    centres = np.append(design.centres, 0.0)[model.genes]
    n_jobs = design.matrix.n_jobs if design.counts.sum() * len(priors) > _SERIAL else 1

    def of_tile(lanes: Floats, part: tuple[Columns, slice]) -> tuple[float, Floats]:
        columns, cells = part
        labels, weights = design.labels[cells], shares[cells]
        margins = model.margins(columns, len(labels), lanes)
        own = _lower(margins, labels)
        to_odds(margins)
        totals = _to_gradient(margins, labels, weights)
        return float(weights @ (np.log(totals) - own)), model.slopes(columns, margins)

    def evaluate(point: Floats) -> tuple[float, Floats]:
        uncentred, biases = point.copy(), ~model.is_weight
        uncentred[biases] -= np.bincount(model.groups, point * centres)
        task = partial(of_tile, model.in_lanes(uncentred, -np.inf))
        value, slopes = 0.0, np.zeros(len(point))
        for loss, more in map_threads(task, parts, n_jobs):
            value, slopes = value + loss, slopes + more
        pull = ridge * point * model.is_weight
        slopes += pull - slopes[biases][model.groups] * centres
        return value + float(pull @ point) / 2, slopes

    return evaluate


def _preconditioner(
    model: _Model, gaps: Floats, spreads: Floats, ridge: float
) -> Callable[[Floats], Floats]:
    """Solves for each group with a rough covariance of the genes, by Woodbury's identity.

    Markers of one type rise and fall together, which the groups' means show: in standard units,
    the covariance is taken to be `gaps.T @ gaps` plus a diagonal.
    """
    n_groups = len(gaps)
    diagonal = 0.5 + ridge * n_groups / _DOUBT / spreads**2
    inner = np.linalg.cholesky(np.eye(n_groups) + gaps / diagonal @ gaps.T)
    directions = solve_triangular(inner, gaps / (diagonal * spreads), lower=True)
    columns = take_columns(sparse.csc_array(directions))
    inverses = np.append(1 / (diagonal * spreads**2), 1.0)[model.genes]

    def precondition(slopes: Floats) -> Floats:
        along = model.margins(columns, n_groups, model.in_lanes(slopes * model.is_weight, 0.0))
        return n_groups * (slopes * inverses - model.slopes(columns, along) * model.is_weight)

    return precondition


@njit(nogil=True, cache=True, fastmath={"nnan"})
def _lower(margins: Floats, labels: Ints) -> Floats:
    """Make each cell's highest margin 0, and return the margin of its label."""
    flat, tops = margins.reshape(len(margins), -1), np.empty(len(labels))
    lanes, ones = flat[0].copy(), np.ones((1, LANES))
    for run in range(1, len(flat)):
        for at in range(len(lanes)):
            lanes[at] = max(lanes[at], flat[run, at])
    for i in range(len(tops)):
        top = lanes[i * LANES]
        for lane in range(1, LANES):
            top = max(top, lanes[i * LANES + lane])
        tops[i] = top
    for own in margins:
        for i, top in enumerate(tops):
            put(own, i, fma(-top, get(ones, 0), get(own, i)))
    for i, label in enumerate(labels):
        tops[i] = margins[label // LANES, i, label % LANES]
    return tops


@njit(nogil=True, cache=True, error_model="numpy", fastmath={"reassoc"})
def _to_gradient(odds: Floats, labels: Ints, weights: Floats) -> Floats:
    """Turn odds into the gradient of the loss in the margins, and return each cell's total."""
    lanes, totals, zeros = odds[0].copy(), np.empty(len(labels)), np.zeros((1, LANES))
    for own in odds[1:]:
        for i in range(len(totals)):
            put(lanes, i, fma(1.0, get(own, i), get(lanes, i)))
    for i in range(len(totals)):
        total = 0.0
        for lane in range(LANES):
            total += lanes[i, lane]
        totals[i] = total
    factors = weights / totals
    for own in odds:
        for i, factor in enumerate(factors):
            put(own, i, fma(factor, get(own, i), get(zeros, 0)))
    for i, label in enumerate(labels):
        odds[label // LANES, i, label % LANES] -= weights[i]
    return totals
