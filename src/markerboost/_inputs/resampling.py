"""The arguments that say how cells are resampled."""

from typing import Any

import numpy as np

from .._types import Ints
from . import options

MAX_SUBSAMPLES = 10_000


def take_stability_options(n_subsamples: int, threshold: float) -> tuple[int, float]:
    return (
        options.whole_number("n_subsamples", n_subsamples, least=2, most=MAX_SUBSAMPLES),
        options.number("threshold", threshold, above=0, most=1),
    )


def take_units(units: Any, name: str, n_cells: int) -> Ints | None:
    """A code for each cell's unit."""
    if units is None:
        return None
    import pandas as pd  # only now: array users who resample cells do without it

    if np.shape(units) != (n_cells,):
        raise ValueError(f"{name} must hold one label for each of the {n_cells:,} cells.")
    codes = pd.Series(units).factorize()[0].astype(np.int64)
    if (codes < 0).any():
        raise ValueError(
            f"{name} is missing for {(codes < 0).sum():,} cells. Fill it in or drop them."
        )
    if codes.max() == 0:
        raise ValueError(f"{name} has one value only; resampling needs at least two.")
    return codes
