"""Users' tables of known markers, in the layouts that people and databases have them in."""

import re
from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
from scipy import sparse

from .. import _checks
from .._methods.naming import MarkerLists
from .cells import label_name
from .genes import first_places
from .table_files import read_table

# Headers in lower case and without punctuation. Of those that a table has, the first is taken.
_NAMES = "cellname celltype celltypes label celllabel type group cluster source name"
_GENES = (
    "officialgenesymbol genesymbolmore1 positivemarkers positivegenes positive genesymbol "
    "genesymbols symbol gene genes genename markergene markergenes marker markers target names"
)
_NEGATIVE = "genesymbolmore2 negativemarkers negativemarker negativegenes negative"
_SIGNS = "sign direction markertype weight"
_TISSUES = "tissuetype tissue organ"
_SIGN_WORDS = dict.fromkeys(["+", "positive", "pos", "up", "high"], 1)
_SIGN_WORDS |= dict.fromkeys(["-", "negative", "neg", "down", "low"], -1)
# A list that was written to a file as it prints has brackets and quotes too.
_GENE = re.compile(r"""[^\s,;|\[\]'"]+""")
# Word processors and web pages turn a minus into one of these.
_MINUS = str.maketrans(dict.fromkeys("\N{MINUS SIGN}\N{EN DASH}\N{HYPHEN}", "-"))

type Entry = tuple[str, str, str, int]  # tissue, name, gene, sign


def take_known_markers(known: Any, tissue: Any = None) -> pd.DataFrame:
    """A row per marker: `tissue` (or ""), `name`, `gene`, and `sign`, which is 1 or -1."""
    if isinstance(known, str | PathLike):
        entries = _of_table(read_table(Path(known)), str(known))
    elif isinstance(known, pd.DataFrame):
        has_named_index = any(name not in (None, *known.columns) for name in known.index.names)
        entries = _of_table(known.reset_index() if has_named_index else known, "known")
    elif isinstance(known, Mapping | pd.Series):
        entries = _of_mapping(known)
    else:
        raise TypeError(
            f"known must be a dict, a DataFrame or a path, not a {type(known).__name__}."
        )
    table = pd.DataFrame(entries, columns=["tissue", "name", "gene", "sign"])
    if not (table["sign"] > 0).any():
        raise ValueError("The known markers hold no positive marker.")
    # "NK", "nk" and "NK." are one list, under the spelling that comes first.
    plain = table["name"].str.normalize("NFKC").str.casefold().str.rstrip(".")
    table["name"] = table["name"].groupby(plain).transform("first")
    if tissue is None:
        return table
    tissues = [name for name in table["tissue"].unique() if name]
    if not tissues:
        raise ValueError("tissue was given, but known has no column 'tissue' or 'organ'.")
    wanted = [str(name).casefold() for name in _checks.as_list(tissue)]
    if unknown := set(wanted) - {name.casefold() for name in tissues}:
        raise _checks.unknown(min(unknown), tissues, "tissue")
    return table[table["tissue"].str.casefold().isin(wanted)]


def _of_mapping(known: Mapping[Any, Any] | pd.Series) -> Iterator[Entry]:
    for name, genes in known.items():
        for side, listed in (genes if isinstance(genes, Mapping) else {"+": genes}).items():
            sign = _sign(side, f"known[{name!r}]")
            yield from _entries("", name, listed, sign)


def _of_table(table: pd.DataFrame, source: str) -> Iterator[Entry]:
    names, genes = _column(table, _NAMES), _column(table, _GENES)
    if names is None or genes is None:
        lacking = "cell types" if names is None else "genes"
        raise ValueError(
            f"Cannot tell which column of {source} holds the {lacking}. It has "
            f"{_checks.listing(table.columns)}. Name the columns 'cell type' and 'gene'."
        )
    absent = [None] * len(table)
    others = [_column(table, headers) or absent for headers in (_NEGATIVE, _SIGNS, _TISSUES)]
    for row, name, listed, negative, sign, tissue in zip(
        table.index, names, genes, *others, strict=True
    ):
        if _is_blank(name):
            if not _is_blank(listed):
                raise ValueError(f"Row {row} of {source} has genes, but no cell type. Fill it in.")
            continue
        tissue = "" if _is_blank(tissue) else _tidy(tissue)
        sign = 1 if _is_blank(sign) else _sign(sign, f"row {row} of {source}")
        yield from _entries(tissue, name, listed, sign)
        yield from _entries(tissue, name, negative, -1)


def _column(table: pd.DataFrame, headers: str) -> list[Any] | None:
    plain = [re.sub(r"[\W_]", "", str(header).casefold()) for header in table.columns]
    header = next((header for header in headers.split() if header in plain), None)
    return None if header is None else table.iloc[:, plain.index(header)].tolist()


def _entries(tissue: str, name: Any, listed: Any, sign: int) -> Iterator[Entry]:
    """From one gene, a list, or text that joins several. "CD3D-" is a negative marker."""
    if not sign:
        return
    for text in _checks.as_list(listed):
        for gene in [] if _is_blank(text) else _GENE.findall(_as_typed(text)):
            if symbol := gene.rstrip("+-"):
                yield tissue, _tidy(name), symbol, -1 if gene.endswith("-") else sign


def _sign(value: Any, where: str) -> int:
    text = _as_typed(value).strip().casefold()
    if text in _SIGN_WORDS:
        return _SIGN_WORDS[text]
    try:
        return int(np.sign(float(text.replace(",", "."))))
    except ValueError:
        raise ValueError(
            f"Expected 'positive', 'negative' or a number in {where}, not {value!r}."
        ) from None


def _as_typed(cell: Any) -> str:
    """With raised or wide signs and digits as those of a keyboard."""
    return normalize("NFKC", label_name(cell)).translate(_MINUS)


def _tidy(name: Any) -> str:
    return " ".join(label_name(name).split())


def _is_blank(cell: Any) -> bool:
    return pd.api.types.is_scalar(cell) and (pd.isna(cell) or not str(cell).strip())


def with_positions(markers: pd.DataFrame, var: pd.DataFrame, symbols: pd.Index) -> pd.DataFrame:
    """With the number of each `list`, and each gene's `position` (or -1) and `symbol` in the data.

    Genes are matched to the symbols or the names in any letter case, so that a table of human
    genes serves for mice. Of several genes with one symbol, the first is taken.
    """
    genes = markers["gene"].str.upper()
    positions = first_places(genes, pd.Index([*symbols, *var.index]).str.upper())
    positions[positions >= 0] %= len(var)
    if not (positions[markers["sign"] > 0] >= 0).any():
        raise ValueError(
            f"None of the known markers, such as {_checks.listing(markers['gene'].unique()[:3])}, "
            f"is among the genes, such as {_checks.listing(symbols[:3])}. If adata.var has the "
            "symbols, name that column with gene_symbols."
        )
    markers = markers.assign(
        list=markers.groupby(["tissue", "name"]).ngroup(),
        position=positions,
        symbol=np.where(positions < 0, genes, symbols[positions]),
    )
    return markers.drop_duplicates(["list", "symbol", "sign"])


def as_lists(markers: pd.DataFrame, n_genes: int) -> MarkerLists:
    """From the table of `with_positions`."""
    found = markers[markers["position"] >= 0]
    lengths = np.bincount(markers["list"], markers["sign"] > 0).astype(np.int64)
    places = found["list"], found["position"]
    return MarkerLists(sparse.csr_array((found["sign"], places), (len(lengths), n_genes)), lengths)
