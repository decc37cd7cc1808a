"""What is done to the values of a matrix, given what they are."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from .._matrix import Matrix
from .._types import Floats
from .values import ValueKind

TARGET_SUM = 1e4


class Normalisation(NamedTuple):
    on_the_fly: bool  # whether the values are log-normalised as they are read
    scale: str  # of the fitted values: "log", "linear", or "signed" if some are negative
    log_base: float | None = None  # of stored logarithms

    @classmethod
    def of(cls, verdict: ValueKind, normalize: bool | str) -> Self:
        if normalize == "auto":
            normalize = verdict.kind == "counts"
        if normalize:
            return cls(True, "log")
        if verdict.kind == "log":
            return cls(False, "log", verdict.log_base or np.e)
        return cls(False, "linear" if verdict.kind == "counts" else verdict.kind)

    def apply(self, matrix: Matrix, totals: Floats | None) -> Matrix:
        """Normalising takes a pass, unless the `totals` of the rows are given."""
        if not self.on_the_fly:
            return replace(matrix, log_base=self.log_base)
        totals = matrix.row_summaries()[:, 0] if totals is None else totals
        return matrix.log_normalised(TARGET_SUM, totals)
