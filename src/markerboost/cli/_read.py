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
from anndata.experimental import read_dispatched
from anndata.io import read_elem, sparse_dataset
from zarr.storage import ZipStore

from .. import _checks
from .._inputs.genes import find_genes
from .._matrix.sources.files import check_complete
from .._types import Ints
from ._messages import note

LARGE_BYTES = 2 * 2**30


@contextmanager
def opened(
    path: Path, *, layer: str | None, use_raw: bool, from_disk: bool | None
) -> Iterator[AnnData]:
    """The data, read-only. Of its matrices, at most the one to be used is loaded."""
    is_zarr = path.is_dir() or path.suffix.lower() == ".zip"
    with ExitStack() as stack:
        try:
            root: Any
            if is_zarr:
                store = path if path.is_dir() else stack.enter_context(ZipStore(path, mode="r"))
                root = zarr.open_group(store, mode="r")
            else:
                root = stack.enter_context(h5py.File(path, "r"))
            if "obs" not in root or "var" not in root:
                raise ValueError("it has no obs and var, so it is no AnnData")
            if "encoding-type" in root["obs"].attrs:
                adata = _assembled(root, layer, use_raw, from_disk)
            else:  # from before anndata 0.7, which only the whole-file readers understand
                adata = anndata.read_zarr(root) if is_zarr else anndata.read_h5ad(path)
        # The readers raise many kinds of error for a damaged file, some of them private.
        except Exception as error:
            kind = "a zarr store" if is_zarr else "an h5ad file"
            raise ValueError(f"Cannot read {path} as {kind}: {error}") from error
        yield adata


def _assembled(root: Any, layer: str | None, use_raw: bool, from_disk: bool | None) -> AnnData:
    """Unlike anndata's backed mode, this leaves layers, embeddings and graphs on disk too."""

    def matrix(stored: Any, *, used: bool) -> Any:
        dense = isinstance(stored, h5py.Dataset | zarr.Array)
        arrays = [stored] if dense else [stored["data"], stored["indices"]]
        large = sum(array.nbytes for array in arrays) > LARGE_BYTES
        if not used or (large if from_disk is None else from_disk):
            return stored if dense else sparse_dataset(stored)
        if dense:
            return stored[...]
        check_complete(stored)
        return read_elem(stored)

    raw = None
    if "raw/X" in root:
        raw = {"X": matrix(root["raw/X"], used=use_raw), "var": read_elem(root["raw/var"])}
    layers = _members(root, "layers")
    uns = _members(root, "uns")
    return AnnData(
        matrix(root["X"], used=layer is None and not use_raw) if "X" in root else None,
        obs=read_elem(root["obs"]),
        var=read_elem(root["var"]),
        uns={key: read_elem(uns[key]) for key in uns if key == "log1p" or key.endswith("_colors")},
        layers={key: matrix(layers[key], used=key == layer) for key in layers},
        raw=raw,
    )


def _members(root: Any, name: str) -> dict[str, Any]:
    """The elements of a stored mapping by their keys, unread. anndata knows where the keys are."""
    if name not in root:
        return {}
    mapping = root[name]

    def read_top(read: Any, elem_name: str, elem: Any, *, iospec: Any) -> Any:
        return read(elem) if elem_name == mapping.name else elem

    return read_dispatched(mapping, read_top)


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
                f"Line {number} of {path} holds {_checks.listing(cells)}. Give one gene a line."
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
            error = _checks.unknown(wanted[~known][0], symbols.unique(), "gene")
            advice = "--skip-unknown-genes skips them" if known.any() else "a list has one a line"
            raise ValueError(
                f"{path}: {error} Unknown genes: {(~known).sum():,} of {len(known):,}; {advice}."
            )
        note(f"{path}: skipping genes that the data lack: {_checks.listing(wanted[~known])}.")
    by_name = pd.DataFrame(index=names)
    by_symbol = pd.DataFrame(index=symbols)
    places = [find_genes(gene, by_name if gene in names else by_symbol) for gene in wanted[known]]
    return pd.unique(np.concatenate(places))
