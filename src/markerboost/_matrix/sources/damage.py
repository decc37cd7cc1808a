"""Telling a damaged file from a sound one.

zarr does not store a chunk that holds only its fill value, so it reads a lost chunk as that value
without complaint. The loss shows only where such a chunk cannot be right.
"""

import logging
from collections.abc import Iterable
from typing import Any

import numpy as np

from .chunks import in_zarr


def unreadable(name: Any, cause: Exception) -> OSError:
    return OSError(f"Cannot read {name}, which may be cut off or damaged: {cause}")


def check_complete(group: Any) -> None:
    """Refuse a stored CSR or CSC matrix that lacks a part."""
    size = int(group["indptr"][-1])
    if _lacks_chunks(group["indptr"]):
        # The line after a lost chunk takes over all of its values.
        indptr, shape = group["indptr"][:], group.attrs["shape"]
        width = shape[1] if len(indptr) == shape[0] + 1 else shape[0]
        lengths = np.diff(indptr.astype(np.int64))
        if size != group["data"].shape[0] or not 0 <= lengths.min() <= lengths.max() <= width:
            raise ValueError("a part of its indptr is missing")
    for array in (group["data"], group["indices"]):
        # The indices are all zeros if a line has only one place.
        if array.shape[0] < size or (_lacks_chunks(array) and min(size, *group.attrs["shape"]) > 1):
            raise ValueError("some of its values are missing")


def check_table(group: Any, columns: Iterable[str] = ()) -> None:
    """Refuse a stored `obs` or `var` that lacks some of its names, or labels in these columns."""
    if not in_zarr(group):
        return
    attrs = group.attrs
    if "df:columns" in attrs:  # zarr's convention for data frames numbers the columns
        keys = {name: f"column_{k}" for k, name in enumerate(attrs["df:columns"])}
        index = f"column_{attrs['df:index']}"
    else:
        keys = {name: name for name in attrs.get("column-order", ())}
        index = attrs["_index"]
    _check_names(group[index])
    for column in (group[keys[name]] for name in columns if name in keys):
        if column.attrs.get("encoding-type") == "categorical":
            _check_labels(column)


def _check_labels(column: Any) -> None:
    codes, categories = column["codes"], column["categories"]
    _check_names(categories)
    if not _lacks_chunks(codes) or (n_categories := _values(categories).shape[0]) < 2:
        return
    # Lost labels read as the first category, which a long run of cells may also truly have.
    if np.count_nonzero(np.unique(codes[:]) >= 0) < n_categories:
        raise ValueError(f"some labels in {column.path} are missing")
    logging.getLogger("markerboost").warning(
        "The store has no data for a part of %s, whose cells therefore read as %r. "
        "Unless they all have that label, the store is damaged.",
        column.path,
        str(_values(categories)[0]),
    )


def _check_names(node: Any) -> None:
    # No two names are the same, so a chunk of nothing but the fill value has at most one.
    names = _values(node)
    if _lacks_chunks(names) and np.count_nonzero(names[:] == names.fill_value) > 1:
        raise ValueError(f"some names in {node.path} are missing")


def _values(node: Any) -> Any:
    """Text that may be missing is stored as a group of values and a mask."""
    return node if hasattr(node, "shape") else node["values"]


def _lacks_chunks(array: Any) -> bool:
    return in_zarr(array) and array.nchunks_initialized < array.nchunks
