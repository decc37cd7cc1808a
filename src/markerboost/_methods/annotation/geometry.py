"""Principal components and nearest neighbours of a few thousand cells."""

import numpy as np
from scipy import sparse

from ..._types import Array, Floats, Ints

_EXTRA_DIRECTIONS = 10
_POWER_STEPS = 3
_DISTANCES_AT_ONCE = 2**20
N_NEIGHBOURS = 15
_COMPONENTS = 20


def leading_directions(values: Array, rank: int) -> tuple[Floats, Floats]:
    """The largest singular values, and genes × rank right singular vectors, by subspace iteration.

    It starts from the longest columns, so the order of cells and genes plays no part.
    """
    squares = np.einsum("ij,ij->j", values, values)
    longest = np.argsort(-squares, kind="stable")[: rank + _EXTRA_DIRECTIONS]
    scores = values[:, longest]
    for _ in range(_POWER_STEPS):
        basis = np.linalg.qr(values.T @ scores).Q
        scores = values @ basis
    squares, rotation = np.linalg.eigh((scores.T @ scores).astype(np.float64))
    return np.sqrt(squares[::-1][:rank].clip(0)), basis @ rotation[:, ::-1][:, :rank]


def nearest(points: Array, among: Array, count: int) -> Ints:
    """Points × count: the rows of `among` that are nearest to each point, in no order."""
    count = min(count, len(among))
    centre = among.mean(axis=0)
    points = (points - centre).astype(np.float32)
    among = (among - centre).astype(np.float32)
    halves = (among**2).sum(axis=1) / 2
    found = np.empty((len(points), count), np.int64)
    step = max(_DISTANCES_AT_ONCE // len(among), 1)
    for first in range(0, len(points), step):
        rows = slice(first, first + step)
        closeness = points[rows] @ among.T
        closeness -= halves
        if count == 1:
            found[rows, 0] = closeness.argmax(axis=1)
        else:
            found[rows] = closeness.argpartition(-count, axis=1)[:, -count:]
    return found


def neighbour_graph(values: Array) -> tuple[sparse.csr_array, Floats]:
    """Cells × cells ones for each cell's nearest, and the genes × components that measure this."""
    centred = (values - values.mean(axis=0)).astype("f4")
    _, directions = leading_directions(centred, _COMPONENTS)
    points = values @ directions
    found = nearest(points, points, N_NEIGHBOURS)
    starts = np.arange(0, found.size + 1, found.shape[1])
    graph = sparse.csr_array((np.ones(found.size), found.ravel(), starts), (len(found),) * 2)
    # Among many equal cells, a cell need not find itself.
    return graph.maximum(sparse.eye_array(len(found))), directions


def averaging(graph: sparse.csr_array) -> sparse.csr_array:
    """With rows that sum to 1, unless they are empty."""
    return sparse.diags_array(1 / graph.sum(axis=1).clip(1)) @ graph
