"""A file as an AnnData, through the reader of its format's own library."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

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
from .._inputs.embedding import embedding_key
from .._matrix.sources.damage import check_complete, check_table

LARGE_BYTES = 2 * 2**30
_MATRIX_FILES = ("matrix.mtx", "matrix.mtx.gz")
_RNA_NAMES = ("rna", "gex", "gene expression")


class Wanted(NamedTuple):
    """Which matrix will be used, whether to leave it on disk, and which columns of `obs`."""

    layer: str | None
    use_raw: bool | None
    from_disk: bool | None
    columns: Sequence[str] = ()


def read(path: Path, wanted: Wanted, files: ExitStack) -> AnnData:
    """`files` closes what must stay open. Only AnnData's own formats can be left on disk."""
    if matrix := _matrix_file(path):
        with _reading(path, "a 10x matrix"):
            return _read_mtx(matrix)
    if path.is_dir() or path.suffix.lower() == ".zip":
        with _reading(path, "a zarr store (it holds no matrix.mtx)"):
            store = path if path.is_dir() else files.enter_context(ZipStore(path, mode="r"))
            return _read_anndata(zarr.open_group(store, mode="r"), wanted)
    with _reading(path, "an h5ad, h5mu, loom or 10x h5 file"):
        root = files.enter_context(h5py.File(path, "r"))
        if "mod" in root:
            return _read_h5mu(root)
        if "row_attrs" in root:
            return _read_loom(root, wanted.layer)
        if any(f"{name}/barcodes" in root for name in root):
            return _read_10x_h5(path)
        return _read_anndata(root, wanted)


@contextmanager
def _reading(path: Path, kind: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            # The readers that meet repeated gene names go on to make them unique.
            warnings.filterwarnings("ignore", "Variable names are not unique")
            yield
    # The readers raise many kinds of error for a damaged file, some of them private.
    except Exception as error:
        raise ValueError(f"Cannot read {path} as {kind}: {error}") from error


def _read_anndata(root: Any, wanted: Wanted) -> AnnData:
    """Unlike anndata's backed mode, this leaves unused layers, embeddings and graphs on disk."""
    if "obs" not in root or "var" not in root:
        raise ValueError("it has no obs and var, so it is no AnnData")
    if "encoding-type" not in root["obs"].attrs:
        # From before anndata 0.7, which only the whole-file readers understand.
        is_zarr = isinstance(root, zarr.Group)
        return anndata.read_zarr(root) if is_zarr else anndata.read_h5ad(root.filename)

    def matrix(stored: Any, *, used: bool) -> Any:
        dense = isinstance(stored, h5py.Dataset | zarr.Array)
        if used and not dense:
            check_complete(stored)
        arrays = [stored] if dense else [stored["data"], stored["indices"]]
        large = sum(array.nbytes for array in arrays) > LARGE_BYTES
        if not used or (large if wanted.from_disk is None else wanted.from_disk):
            return stored if dense else sparse_dataset(stored)
        return stored[...] if dense else read_elem(stored)

    check_table(root["obs"], wanted.columns)
    check_table(root["var"])
    raw = None
    if "raw/X" in root:
        check_table(root["raw/var"])
        raw = {
            "X": matrix(root["raw/X"], used=bool(wanted.use_raw)),
            "var": read_elem(root["raw/var"]),
        }
    layers = _members(root, "layers")
    uns = _members(root, "uns")
    obsm = _members(root, "obsm")
    embedding = embedding_key(obsm)
    uses_x = wanted.layer is None and not wanted.use_raw
    return AnnData(
        matrix(root["X"], used=uses_x) if "X" in root else None,
        obs=read_elem(root["obs"]),
        var=read_elem(root["var"]),
        uns={key: read_elem(uns[key]) for key in uns if key == "log1p" or key.endswith("_colors")},
        obsm={embedding: read_elem(obsm[embedding])} if embedding else None,
        layers={key: matrix(layers[key], used=key == wanted.layer) for key in layers},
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


def _matrix_file(path: Path) -> Path | None:
    """The mtx file that `path` is or holds. GEO puts each sample's name in front of 10x's."""
    candidates = sorted(path.iterdir()) if path.is_dir() else [path]
    found = [file for file in candidates if file.name.endswith(_MATRIX_FILES)]
    if len(found) > 1:
        names = _checks.listing(file.name for file in found)
        raise ValueError(f"{path} holds several matrices: {names}. Give the path of one.")
    return found[0] if found else None


def _read_mtx(matrix: Path) -> AnnData:
    # These libraries are imported on use, since each takes seconds to load.
    import scanpy as sc

    prefix = matrix.name.rpartition("matrix.mtx")[0]
    return sc.io.read_10x_mtx(matrix.parent, prefix=prefix, compressed=matrix.suffix == ".gz")


def _read_10x_h5(path: Path) -> AnnData:
    import scanpy as sc

    adata = sc.io.read_10x_h5(path)
    adata.var_names_make_unique()
    return adata


def _read_h5mu(root: h5py.File) -> AnnData:
    import mudata

    names = list(root["mod"])
    rna = [name for name in names if name.lower() in _RNA_NAMES or len(names) == 1]
    if not rna:
        raise ValueError(f"none of its modalities is named 'rna': {_checks.listing(names)}")
    adata = mudata.read_h5ad(root.filename, rna[0])
    # Labels and embeddings are often kept for all modalities together.
    shared = read_elem(root["obs"])
    places = shared.index.get_indexer(adata.obs_names)
    for name in shared.columns.difference(adata.obs.columns):
        adata.obs[name] = shared[name].array[places]
    obsm = _members(root, "obsm")
    if not embedding_key(adata.obsm) and (embedding := embedding_key(obsm)):
        adata.obsm[embedding] = np.asarray(read_elem(obsm[embedding]))[places]
    return adata


def _read_loom(root: h5py.File, layer: str | None) -> AnnData:
    import loompy

    with loompy.connect(root.filename, "r", validate=False) as loom:
        if layer is not None and layer not in loom.layers:
            raise _checks.unknown(layer, filter(None, loom.layers.keys()), "layer")
        adata = AnnData(
            obs=_attributes(loom.ca, root["col_attrs"], ("CellID", "obs_names"), loom.shape[1]),
            var=_attributes(loom.ra, root["row_attrs"], ("Gene", "var_names"), loom.shape[0]),
        )
        values = loom.layers[layer or ""].sparse().T.tocsr()
        if embedding := embedding_key(name for name, entry in loom.ca.items() if entry.ndim == 2):
            adata.obsm[embedding] = loom.ca[embedding]
    if layer is None:
        adata.X = values
    else:
        adata.layers[layer] = values
    adata.var_names_make_unique()
    return adata


def _attributes(entries: Any, stored: h5py.Group, indexes: tuple[str, str], n: int) -> pd.DataFrame:
    """A loom file's columns for its `n` cells or genes, under the first of `indexes` it has."""
    columns = {name: values for name, values in entries.items() if values.ndim == 1}
    for name in columns:
        # R writes a factor as an HDF5 enumeration, of which loompy gives only the codes.
        if levels := h5py.check_enum_dtype(stored[name].dtype):
            names = sorted(levels, key=levels.get)
            codes = pd.Index(map(levels.get, names)).get_indexer(columns[name])
            columns[name] = pd.Categorical.from_codes(codes, names)
    index = next((columns.pop(name) for name in indexes if name in columns), range(n))
    return pd.DataFrame(columns, pd.Index(index).astype(str))
