"""The genes of one data set, found in another that may name them differently."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .. import _checks
from .._types import Array, Ints
from .genes import gene_names
from .table_files import read_table

# Symbols such as AL627309.1 end in a number too, so only IDs lose theirs.
_VERSIONED_ID = re.compile(r"(ENS[A-Z]*\d+|[NX][MR]_\d+)\.\d+")
_NAME_COLUMN = re.compile(r"symbol|name|gene|feature|ensembl|entrez|(\b|_)(id|index)", re.I)
_ENSEMBL_ID = re.compile(r"ENS[A-Z]*\d+")


def _without_version(name: str) -> str:
    return found[1] if (found := _VERSIONED_ID.fullmatch(name)) else name


# From the strictest to the loosest, with the words for each in the message.
_SPELLINGS: dict[str, Callable[[str], str]] = {
    "": str,
    " without versions": _without_version,
    " in another letter case": lambda name: _without_version(name).casefold(),
}


class _Naming(NamedTuple):
    """One name per gene, or "" for a gene that has none."""

    source: str
    names: Array

    @property
    def is_numbers(self) -> bool:
        """Such names may be mere positions, which agree between unrelated data sets."""
        return all(name.isdigit() for name in self.names if name)


def second_names(var: pd.DataFrame, names: pd.Index) -> list[str]:
    """To store beside `names`: the symbols if those are IDs, and the reverse. Empty if none."""

    def are_ids(values: Sequence[str] | Array | pd.Index) -> bool:
        return 2 * sum(bool(_ENSEMBL_ID.match(value)) for value in values) > len(values)

    others = [
        naming
        for naming in _namings(var)
        if not naming.is_numbers and (naming.names != names.to_numpy(object)).mean() > 0.5
    ]
    ids = are_ids(names)
    others = [n for n in others if are_ids(n.names) or _NAME_COLUMN.search(n.source)]
    others.sort(key=lambda naming: are_ids(naming.names) == ids)
    return others[0].names.tolist() if others else []


def find_in_query(
    names: Sequence[str],
    var: pd.DataFrame,
    *,
    second: Sequence[str] = (),
    gene_symbols: str | None = None,
    gene_map: Any = None,
) -> Ints:
    """Each named gene's position in `var`, or -1. No position is given twice.

    `second` is empty, or has another name for each gene. Both kinds are sought in `var_names` and
    in every column of `var` that holds names, or in `gene_symbols` alone. A name that could mean
    two genes is not matched. Any match other than by exact `var_names` is logged.
    """
    ours = [_Naming("", np.array(each, object)) for each in (names, second) if len(each)]
    theirs = _namings(var)
    if gene_symbols is not None:
        theirs = [_Naming(f"var[{gene_symbols!r}]", gene_names(var, gene_symbols).to_numpy(object))]
    pairs = _telling_pairs(ours, theirs)
    if gene_map is not None:
        pairs.insert(0, _mapped(ours, theirs, gene_map))

    places = np.full(len(names), -1)
    ambiguous = np.zeros(len(names), bool)
    ways = []
    for (how, spell), (wanted, offered) in product(_SPELLINGS.items(), pairs):
        missing = np.flatnonzero(places < 0)
        free = np.setdiff1d(np.arange(len(var)), places)
        found = _pair_up(
            list(map(spell, wanted.names[missing])), [*map(spell, offered.names[free])]
        )
        places[missing[found >= 0]] = free[found[found >= 0]]
        ambiguous[missing[found == -2]] = True
        if (count := np.count_nonzero(found >= 0)) and offered.source + how != "var_names":
            ways.append(f"{count:,} by {offered.source}{how}")
    if ways:
        _checks.logger.warning("Genes matched in the query: %s.", ", ".join(ways))
    if len(left_out := np.array(names, object)[ambiguous & (places < 0)]):
        _checks.logger.warning(
            "These names could mean two genes, and are left out: %s.",
            _checks.listing(pd.unique(left_out)),
        )
    return places


def _namings(var: pd.DataFrame) -> list[_Naming]:
    """`var_names`, and the columns of text in which most genes have an entry of their own."""
    namings = [_Naming("var_names", var.index.to_numpy(object))]
    for column, values in var.items():
        if values.dtype.kind not in "biufcmM":
            texts = values.astype(object).fillna("").astype(str).to_numpy(object)
            if 2 * len(set(texts)) > len(texts):
                namings.append(_Naming(f"var[{column!r}]", texts))
    return namings


def _overlap(ours: _Naming, theirs: _Naming) -> int:
    *_, loosest = _SPELLINGS.values()
    return len(set(map(loosest, ours.names)).intersection(map(loosest, theirs.names)) - {""})


def _telling_pairs(ours: list[_Naming], theirs: list[_Naming]) -> list[tuple[_Naming, _Naming]]:
    """The namings of the two sides that go together, without those that agree only by chance."""
    pairs = list(product(ours, theirs))
    overlaps = np.array([_overlap(*pair) for pair in pairs])
    numbers = np.array([wanted.is_numbers for wanted, _ in pairs])
    if overlaps[~numbers].any():
        overlaps[numbers] = 0
    return [pair for pair, n in zip(pairs, overlaps, strict=True) if 10 * n > overlaps.max()]


def _mapped(ours: list[_Naming], theirs: list[_Naming], gene_map: Any) -> tuple[_Naming, _Naming]:
    """The query's names after `gene_map`, of which the two columns that match most are used."""
    table = _as_table(gene_map)
    candidates = []
    for old, new in product(_likely_columns(table, theirs), _likely_columns(table, ours)):
        if old == new:
            continue
        unique = table[[old, new]].dropna().drop_duplicates().drop_duplicates(old, keep=False)
        lookup = dict(zip(unique[old], unique[new], strict=True))
        for wanted, offered in product(ours, theirs):
            names = [lookup.get(_without_version(name), "") for name in offered.names]
            candidates.append((wanted, _Naming("gene_map", np.array(names, object))))
    best = max(candidates, key=lambda pair: _overlap(*pair))
    if not _overlap(*best):
        _checks.logger.warning("gene_map joins no gene of the query to one that is sought.")
    return best


def _likely_columns(table: pd.DataFrame, namings: list[_Naming]) -> pd.Index:
    """The two with most of these names. Not one, since two species share many symbols."""
    names = {_without_version(name).upper() for naming in namings for name in naming.names}
    return table.apply(lambda column: len(names & set(column.str.upper()))).nlargest(2).index


def _as_table(gene_map: Any) -> pd.DataFrame:
    if isinstance(gene_map, str | os.PathLike):
        gene_map = read_table(Path(gene_map))
    if isinstance(gene_map, Mapping):
        gene_map = pd.Series(dict(gene_map), dtype=object)
    if isinstance(gene_map, pd.Series):
        gene_map = pd.DataFrame({"old": gene_map.index, "new": gene_map.to_numpy()}).explode("new")
    if not isinstance(gene_map, pd.DataFrame):
        raise TypeError("gene_map must be a dict, a Series, a table or its path.")
    if gene_map.shape[1] < 2 or gene_map.empty:
        raise ValueError(
            "gene_map needs rows that pair the query's names of genes, in one column, with the "
            "model's in another."
        )
    table = gene_map.set_axis(range(gene_map.shape[1]), axis=1).astype("str")
    return table.map(_without_version, na_action="ignore").astype("str")


def _pair_up(wanted: list[str], offered: list[str]) -> Ints:
    """Each wanted name's place among the offered, -1 if it is absent, or -2 if it is ambiguous."""
    places: dict[str, int] = {}
    for place, name in enumerate(offered):
        places[name] = -2 if name in places else place
    places.pop("", None)
    found = np.array([places.get(name, -1) for name in wanted], np.int64)
    found[pd.Index(wanted).duplicated(keep=False) & (found >= 0)] = -2
    return found
