"""The genes of a model, found in a query by name."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from .. import _checks
from .._types import Ints
from .genes import find_genes, gene_names

MIN_OVERLAP = 0.5


def match_query(genes: Sequence[str], var: pd.DataFrame, gene_symbols: str | None) -> Ints:
    """Each gene's position in the query, or -1."""
    names = gene_names(var, gene_symbols)
    places = first_places(genes, names)
    found = [gene for gene, place in zip(genes, places, strict=True) if place >= 0]
    overlap = f"{len(found):,} of the model's {len(genes):,} genes"
    if len(found) < MIN_OVERLAP * len(genes):
        raise ValueError(
            f"The query has only {overlap}; at least half are needed. The model has names such as "
            f"{_checks.listing(genes[:3])}, the query {_checks.listing(names[:3])}."
            + _hint(genes, var)
        )
    if not names.is_unique:
        find_genes(found, pd.DataFrame(index=names))
    if len(found) < len(genes):
        missing = _checks.listing(np.array(genes)[places < 0])
        _checks.logger.warning(
            "The query has %s. The others are inferred from these: %s.", overlap, missing
        )
    return places


def first_places(genes: Sequence[str], names: pd.Index) -> Ints:
    if names.is_unique:
        return names.get_indexer(genes)
    firsts = np.flatnonzero(~names.duplicated())
    return np.append(firsts, -1)[names[firsts].get_indexer(genes)]


def _hint(genes: Sequence[str], var: pd.DataFrame) -> str:
    for column in var.columns:
        if pd.Index(genes).isin(var[column].astype(str)).mean() >= MIN_OVERLAP:
            return f" Pass gene_symbols={column!r}."
    if pd.Index(genes).str.upper().isin(var.index.str.upper()).mean() >= MIN_OVERLAP:
        return " They differ in case: is the query from another species?"
    return ""
