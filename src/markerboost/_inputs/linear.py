"""The arguments that are particular to linear models."""

from typing import Any

import numpy as np

from .. import _checks
from .._matrix import Matrix
from .._solvers.linear.objectives import OBJECTIVES, Loss, Objective
from .._types import Array, Floats
from .arrays import finite_array, take_targets


def take_loss(
    objective: str, y: Any, sample_weight: Any, base_margin: Any, n_cells: int
) -> tuple[Loss, float]:
    """The loss, and the sum of the sample weights."""
    kind = OBJECTIVES[_checks.one_of("objective", objective, list(OBJECTIVES))]
    labels = _labels(take_targets(y, "y", n_cells), kind, objective)
    weights = (
        np.ones(n_cells) if sample_weight is None else finite_array(sample_weight, "sample_weight")
    )
    if weights.shape != (n_cells,) or (weights < 0).any() or not weights.any():
        raise ValueError(
            f"sample_weight must hold one number for each of the {n_cells:,} cells, "
            "none below 0 and not all 0."
        )
    margins = take_margins(base_margin, n_cells, len(labels))
    return Loss(kind, labels, weights / weights.sum(), margins), float(weights.sum())


def check_columns_fit(matrix: Matrix, cause: str) -> None:
    """For fits that hold every column, at 12 bytes a value."""
    size = 12 * (matrix.source.size or sum(matrix.map_csr(lambda rows: rows.nnz)))
    if size > _checks.MAX_BYTES:
        raise ValueError(
            f"{cause} needs every column in memory, which would take {size / 2**30:,.1f} GiB; the "
            f"limit is {_checks.MAX_BYTES // 2**30} GiB. With alpha above 0 and num_round=None, "
            "only a working set is held."
        )


def take_margins(base_margin: Any, n_cells: int, n_outputs: int) -> Floats | None:
    """Outputs × cells, from one number, one per cell, or cells × outputs."""
    if base_margin is None:
        return None
    margins = finite_array(base_margin, "base_margin")
    if margins.shape not in ((), (n_cells,), (n_cells, 1), (n_cells, n_outputs)):
        raise ValueError(
            f"base_margin must be one number, one per cell, or cells × outputs "
            f"{(n_cells, n_outputs)}, not shape {margins.shape}."
        )
    return np.broadcast_to(margins.T, (n_outputs, n_cells))


def _labels(y: Floats, kind: Objective, name: str) -> Array:
    """Outputs × cells."""
    if kind.exclusive and y.shape[1] == 1:
        if y.min() < 0 or y.max() < 1 or (y != np.rint(y)).any():
            raise ValueError(f"For {name}, y must hold classes 0, 1, 2, ..., at least two of them.")
        _checks.fits_in_memory("The margins of these classes", len(y), int(y.max()) + 1)
        return np.arange(y.max() + 1)[:, None] == y.T
    low, high = kind.bounds
    if y.min() < low or y.max() > high:
        raise ValueError(
            f"For {name}, y must lie between {low} and {high}, but it runs from {y.min():g} "
            f"to {y.max():g}."
        )
    if kind.exclusive:
        if not np.allclose(y.sum(axis=1), 1):
            raise ValueError(f"For {name}, each row of a cells × classes y must sum to 1.")
        y = y / y.sum(axis=1, keepdims=True)
    return np.ascontiguousarray(y.T)
