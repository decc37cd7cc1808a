"""The inputs of the commands: an AnnData in a file, and lists of genes."""

import csv
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import anndata
import h5py
import numpy as np
import pandas as pd
import zarr
from anndata import AnnData
from anndata.io import read_elem, sparse_dataset

from .._inputs import options
from .._inputs.genes import find_genes
from .._matrix.sources.files import check_complete
from .._types import Ints
from ._messages import note

LARGE_BYTES = 2 * 2**30


@contextmanager
def opened(
    path: Path, layer: str | None, use_raw: bool, from_disk: bool | None, columns: list[str]
) -> Iterator[AnnData]:
    """The data, read-only. Of its matrices and its `obs` columns, only those to be used load."""
    wanted = "raw/X" if use_raw else "X" if layer is None else f"layers/{layer}"
    kind = "a zarr store" if path.is_dir() else "an h5ad file"
    with ExitStack() as stack:
        try:
            root: Any = (
                zarr.open_group(path, mode="r")
                if path.is_dir()
                else stack.enter_context(h5py.File(path, "r"))
            )
            if "obs" not in root or "var" not in root:
                raise ValueError("it has no obs and var, so it is no AnnData")
            if "encoding-type" in root["obs"].attrs:
                adata = _assembled(root, wanted, from_disk, columns)
            else:  # from before anndata 0.7, which only the whole-file readers understand
                adata = anndata.read_zarr(path) if path.is_dir() else anndata.read_h5ad(path)
        # The readers raise many kinds of error for a damaged file, some of them private.
        except Exception as error:
            raise ValueError(f"Cannot read {path} as {kind}: {error}") from error
        yield adata


def _assembled(root: Any, wanted: str, from_disk: bool | None, columns: list[str]) -> AnnData:
    """Unlike anndata's backed mode, this leaves layers, embeddings and graphs on disk too."""

    def matrix(name: str) -> Any:
        if name not in root:
            return None
        stored = root[name]
        dense = hasattr(stored, "shape")
        arrays = [stored] if dense else [stored["data"], stored["indices"]]
        large = sum(array.size * array.dtype.itemsize for array in arrays) > LARGE_BYTES
        if name == wanted and not (large if from_disk is None else from_disk):
            if dense:
                return stored[...]
            check_complete(stored)
            return read_elem(stored)
        return stored if dense else sparse_dataset(stored)

    def keys(name: str) -> list[str]:
        return list(root[name]) if name in root else []

    raw = None
    # An absent `.raw` may be stored as a null value, which has no members.
    if "raw" in root and not hasattr(root["raw"], "shape") and "raw/X" in root:
        raw = {"X": matrix("raw/X"), "var": read_elem(root["raw/var"])}
    used = [key for key in keys("uns") if key == "log1p" or key.endswith("_colors")]
    return AnnData(
        matrix("X"),
        obs=_some_columns(root["obs"], columns),
        var=read_elem(root["var"]),
        uns={key: read_elem(root["uns"][key]) for key in used},
        layers={key: matrix(f"layers/{key}") for key in keys("layers")},
        raw=raw,
    )


def _some_columns(table: Any, columns: list[str]) -> pd.DataFrame:
    """All of them if one is missing, so that the error can name those that are there."""
    # In the encoding of anndata 0.7, a column cannot be read alone.
    if table.attrs["encoding-version"] != "0.2.0" or set(columns) - {*table.attrs["column-order"]}:
        return read_elem(table)
    index = read_elem(table[table.attrs["_index"]])
    return pd.DataFrame({name: read_elem(table[name]) for name in columns}, index)


def gene_list(path: Path) -> list[str]:
    """The names in a text file, one a line. They may be quoted, as R and spreadsheets save them."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
        rows = [next(csv.reader([line.strip()])) for line in lines]
    except UnicodeDecodeError, csv.Error:
        raise ValueError(f"{path} is not UTF-8 text. Save it as that, one gene a line.") from None
    names = []
    for number, row in enumerate(rows, 1):
        cells = [cell for cell in map(str.strip, row) if cell]
        if not cells or cells[0].startswith("#"):
            continue
        if len(cells) > 1:
            raise ValueError(
                f"Line {number} of {path} holds {options.listing(cells)}. Give one gene a line."
            )
        names += cells
    if not names:
        raise ValueError(f"{path} names no genes.")
    return list(dict.fromkeys(names))


def listed_genes(path: Path, names: pd.Index, symbols: pd.Index, *, skip_unknown: bool) -> Ints:
    """The positions of a file's genes, each given by its name or else by its symbol."""
    wanted = pd.Index(gene_list(path))
    known = wanted.isin(names) | wanted.isin(symbols)
    if not known.all():
        if not (skip_unknown and known.any()):
            error = options.unknown(wanted[~known][0], symbols.unique(), "gene")
            advice = "--skip-unknown-genes skips them" if known.any() else "a list has one a line"
            raise ValueError(
                f"{path}: {error} Unknown genes: {(~known).sum():,} of {len(known):,}; {advice}."
            )
        note(f"{path}: skipping genes that the data lack: {options.listing(wanted[~known])}.")
    by_name, by_symbol = pd.DataFrame(index=names), pd.DataFrame(index=symbols)
    places = [find_genes(gene, by_name if gene in names else by_symbol) for gene in wanted[known]]
    return pd.unique(np.concatenate(places))
