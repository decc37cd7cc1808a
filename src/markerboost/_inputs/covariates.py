"""Columns of `obs` as covariates: factors or linear terms."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from .. import _checks
from .._solvers.covariates import Covariates, standardised
from .._solvers.groups import renumbered
from .._types import Bools, Floats, Ints
from .cells import as_numbers, is_measurement, is_numeric, obs_column

MAX_COVARIATE_LEVELS = 2000
# Whole numbers with more distinct values than these are measurements, not codes.
_MOST_COVARIATE_CODES = 200


class CovariateTable(NamedTuple):
    """Covariates for all cells, some perhaps missing."""

    factors: dict[str, Ints]
    numeric: dict[str, Floats]
    cell_names: Sequence[str]

    @property
    def names(self) -> list[str]:
        return [*self.factors, *self.numeric]

    def of(self, used: Bools) -> Covariates:
        """For all cells, of which only the `used` ones need values."""
        gaps = {name: codes < 0 for name, codes in self.factors.items()}
        gaps |= {name: ~np.isfinite(values) for name, values in self.numeric.items()}
        for name, gap in gaps.items():
            if (gap := gap & used).any():
                raise ValueError(
                    f"The covariate {name!r} is missing or infinite in {gap.sum():,} cells, first "
                    f"in {self.cell_names[int(gap.argmax())]!r}. Fill it in or drop those cells."
                )
        factors = np.zeros((len(self.factors), len(used)), np.int64)
        for row, codes in zip(factors, self.factors.values(), strict=True):
            row[used] = renumbered(codes[used])[1]
        numeric = np.zeros((len(used), len(self.numeric)))
        for column, values in zip(numeric.T, self.numeric.values(), strict=True):
            column[used] = standardised(values[used]) if used.any() else 0.0
        return Covariates(list(factors), (factors.max(axis=1) + 1).tolist(), numeric)


def take_covariates(
    adata: AnnData, names: Any, linear: Collection[str] | None = None
) -> CovariateTable:
    """`linear`, from an earlier fit, says which are linear terms."""
    table = CovariateTable({}, {}, adata.obs_names)
    for name in [] if names is None else _checks.as_list(names):
        column = obs_column(adata, name)
        if _is_linear(column) if linear is None else name in linear and is_numeric(column):
            table.numeric[name] = as_numbers(column)
        else:
            table.factors[name] = column.factorize()[0].astype(np.int64)
    levels = {name: int(codes.max()) + 1 for name, codes in table.factors.items()}
    if sum(levels.values()) > MAX_COVARIATE_LEVELS:
        raise ValueError(
            f"The covariates have too many levels ({levels}); "
            f"the limit is {MAX_COVARIATE_LEVELS:,} in all."
        )
    return table


def _is_linear(column: pd.Series) -> bool:
    """Whether a covariate is a quantity, going by its values alone."""
    if not is_numeric(column):
        return False
    levels = np.unique(as_numbers(column.dropna()))
    # Levels can do all that a line can, so numbers that count up are safe to take as codes.
    counts_up = len(levels) and levels[0] in (0, 1) and (np.diff(levels) == 1).all()
    if counts_up and 2 * len(levels) <= len(column):
        return False
    if has_many_values(column):
        return True
    if len(levels) <= 2:  # a line through two points is the same model
        return False
    source = f"adata.obs[{column.name!r}]"
    raise ValueError(
        f"The covariate {column.name!r} holds {len(levels)} distinct whole numbers, which could be "
        f"codes or a quantity. For codes, make it categorical: {source} = "
        f'{source}.astype("category"). For a quantity, standardise it: {source} = '
        f"scipy.stats.zscore({source})."
    )


def has_many_values(column: pd.Series) -> bool:
    """Whether a covariate holds fractions, or more whole numbers than codes would."""
    return is_measurement(column, min(_MOST_COVARIATE_CODES, max(len(column) // 10, 10)))
