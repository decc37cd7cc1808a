"""What `obs` and `obsm` say of the cells: groups, samples and continuous targets."""

from collections.abc import Sequence
from itertools import compress
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from natsort import natsorted

from .. import _checks
from .._solvers.groups import crossed, label_sizes
from .._types import Array, Bools, Floats, Ints
from .accessors import column_name
from .arrays import real_array, take_units
from .expression import frame
from .views import element

MAX_GROUPS = 5000
# Whole numbers with more distinct values than these are measurements, not codes.
_MOST_GROUP_CODES = 1000


class Labels(NamedTuple):
    names: list[str]
    codes: Ints  # per cell, or -1 where the label is missing

    @property
    def sizes(self) -> Ints:
        return label_sizes(self.codes, len(self.names))

    def named(self, wanted: Any, what: str = "group") -> list[str]:
        """The names of one or several labels, each once."""
        return [self.names[place] for place in find_names(wanted, self.names, what)]

    def among(self, kept: Bools) -> Labels:
        """With some of the names. The cells of the others have no label."""
        codes = np.where(kept, kept.cumsum() - 1, -1)
        return Labels(list(compress(self.names, kept)), np.append(codes, -1)[self.codes])

    def used(self) -> Labels:
        """Without the names that no cell has."""
        return self.among(self.sizes > 0)

    def crossed(self, other: Labels) -> Labels:
        """Every pair of a label and one of the other's, which change fastest."""
        names = [f"{first}, {second}" for first in self.names for second in other.names]
        return Labels(names, crossed(self.codes, other.codes, len(other.names)))

    def pairs(self, other: Labels) -> tuple[Ints, Ints]:
        """The pairs of codes that some cell has, -1 included, in increasing order."""
        width = len(other.names) + 1
        first, second = np.divmod(np.unique((self.codes + 1) * width + other.codes + 1), width)
        return first - 1, second - 1


def label_name(label: Any) -> str:
    """A label as text, the same for 0, 0.0 and "0"."""
    if isinstance(label, float | np.floating) and float(label).is_integer():
        return str(int(label))
    return str(label)


def find_names(wanted: Any, names: Sequence[str], what: str = "group") -> list[int]:
    """The places of one or several labels among `names`, each once."""
    places = {name: place for place, name in enumerate(names)}
    wanted = [label_name(label) for label in _checks.as_list(wanted)]
    if not wanted:
        raise ValueError(f"The list of {what}s is empty.")
    for name in wanted:
        if name not in places:
            raise _checks.unknown(name, names, what)
    return [places[name] for name in dict.fromkeys(wanted)]


def select_names(wanted: Any, names: Sequence[str], what: str = "group") -> list[str]:
    """The same by name. `None` stands for all."""
    return list(names) if wanted is None else [names[k] for k in find_names(wanted, names, what)]


def obs_column(adata: AnnData, name: Any) -> pd.Series:
    name = column_name(name, "obs")
    if not isinstance(name, str | Real):
        raise TypeError(f"Expected the name of a column of adata.obs, not a {type(name).__name__}.")
    if name not in adata.obs.columns:
        raise _checks.unknown(name, adata.obs.columns, "adata.obs column")
    column = (
        adata.obs[name] if isinstance(adata.obs, pd.DataFrame) else frame(adata.obs[[name]])[name]
    )
    if column.ndim > 1:
        raise ValueError(f"adata.obs has {column.shape[1]} columns named {name!r}.")
    return column


def as_labels(column: pd.Series) -> Labels:
    """Names in the order of the categories, or else in natural order."""
    values = column.array
    categorical = isinstance(values, pd.Categorical)
    codes, levels = (values.codes, values.categories) if categorical else column.factorize()
    texts = [label_name(level) for level in levels]
    names = list(dict.fromkeys(texts)) if categorical else natsorted(set(texts))
    places = {name: place for place, name in enumerate(names)}
    return Labels(names, np.array([*(places[text] for text in texts), -1]).take(codes))


def take_labels(adata: AnnData, groupby: str) -> Labels:
    column = obs_column(adata, groupby)
    if is_measurement(column, _MOST_GROUP_CODES):
        raise ValueError(
            f"adata.obs[{groupby!r}] is continuous, with {column.nunique():,} distinct numbers. "
            "For a continuous target use tl.programs. If these are labels, make the column "
            "categorical."
        )
    return as_labels(column)


def take_groups(adata: AnnData, groupby: str) -> Labels:
    """Labels that can be fitted."""
    labels = take_labels(adata, groupby)
    present = labels.used().names
    if len(present) < 2:
        found = f"only one group, {present[0]!r}" if present else "no labelled cell"
        raise ValueError(f"adata.obs[{groupby!r}] has {found}. Markers need at least two groups.")
    if len(present) > MAX_GROUPS:
        raise ValueError(
            f"adata.obs[{groupby!r}] has {len(present):,} groups, whose sums and "
            f"coefficients would need {32 * len(present) * adata.n_vars / 2**30:,.1f} GiB; "
            f"the limit is {MAX_GROUPS:,} groups."
        )
    return labels


def take_unit_column(adata: AnnData, sample_key: str | None, used: Bools) -> Ints | None:
    """The units to resample: a code per cell, which only the `used` cells need a label for."""
    if sample_key is None:
        return None
    column = obs_column(adata, sample_key)
    check_discrete(column, "sample_key")
    column = column[used]
    codes = np.zeros(adata.n_obs, np.int64)
    codes[used] = take_units(column, f"adata.obs[{column.name!r}]", len(column))
    return codes


def check_discrete(column: pd.Series, option: str) -> None:
    if is_measurement(column, MAX_GROUPS):
        raise ValueError(
            f"{option} is adata.obs[{column.name!r}], which is continuous. If it holds labels, "
            "make it categorical."
        )


def take_values(adata: AnnData, targets: Any) -> tuple[list[str], Floats]:
    """The names of continuous targets, and their cells × targets values, some perhaps missing."""
    columns: dict[str, Array] = {}
    for name in dict.fromkeys(_checks.as_list(targets)):
        if not isinstance(name, str):
            raise TypeError("targets must name columns of adata.obs or entries of adata.obsm.")
        if name in adata.obsm and name in adata.obs.columns:
            raise ValueError(f"{name!r} is both in adata.obs and in adata.obsm. Rename one.")
        if name in adata.obsm:
            found = _obsm_columns(adata, name)
        elif name not in adata.obs.columns:
            owners = [key for key in adata.obsm if name.startswith(f"{key}_")]
            found = [c for key in owners for c in _obsm_columns(adata, key) if c[0] == name]
            if not found:
                known = [*adata.obs.columns, *adata.obsm]
                raise _checks.unknown(name, known, "adata.obs column or adata.obsm entry")
        elif not pd.api.types.is_numeric_dtype(column := obs_column(adata, name)):
            raise ValueError(f"adata.obs[{name!r}] is not numeric. For groups use tl.allboost.")
        else:
            found = [(name, as_numbers(column))]
        for label, values in found:
            if label in columns:
                raise ValueError(f"Two targets would be named {label!r}. Rename one.")
            columns[label] = values
    if not columns:
        raise ValueError("There are no targets.")
    return list(columns), np.array(list(columns.values()), np.float64).T


def _obsm_columns(adata: AnnData, key: str) -> list[tuple[str, Array]]:
    name = f"adata.obsm[{key!r}]"
    entry = element(adata, lambda whole: whole.obsm[key], name, by_gene=False)
    entry = frame(entry) if hasattr(entry, "columns") else entry
    values = real_array(entry, name).reshape(adata.n_obs, -1)
    suffixes = getattr(entry, "columns", range(values.shape[1]))
    return [(f"{key}_{suffix}", column) for suffix, column in zip(suffixes, values.T, strict=True)]


def as_numbers(column: pd.Series) -> Floats:
    if column.dtype.kind == "c":
        raise TypeError(f"adata.obs[{column.name!r}] must hold real numbers, not {column.dtype}.")
    return column.to_numpy(np.float64, na_value=np.nan)


def is_numeric(column: pd.Series) -> bool:
    if column.dtype == object:
        return pd.api.types.infer_dtype(column) in ("integer", "floating", "mixed-integer-float")
    return column.dtype.kind in "iuf"


def is_measurement(column: pd.Series, most_codes: int) -> bool:
    if not is_numeric(column):
        return False
    levels = as_numbers(column.dropna().drop_duplicates())
    # Codes are shared by many cells each; a few cells may still have a few codes.
    most = min(most_codes, max(len(column) // 4, min(20, len(column) // 2)))
    return len(levels) > most or not np.array_equal(levels, np.rint(levels))
