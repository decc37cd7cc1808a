"""A small record of how the cells were labelled, to notice later changes to the labels."""

import zlib
from typing import Any

import numpy as np
from anndata import AnnData

from .._inputs.cells import Labels, as_labels, obs_column
from .._inputs.expression import as_text

# Cells on record, besides the first of each group.
_SAMPLE = 250


def record(adata: AnnData, labels: Labels) -> dict[str, Any]:
    """Some cells with their labels, and a checksum of the partition that ignores the names."""
    sample, names = _sample(adata, labels), adata.obs_names
    if names.is_unique:
        return sample
    return {"shared": names.duplicated(keep=False)[sample["rows"]], **sample}


def _sample(adata: AnnData, labels: Labels) -> dict[str, Any]:
    """The part of the record that needs no look at every cell's name."""
    # Groups are numbered as they first appear. The last entry is for cells without a label.
    firsts = np.full(len(labels.names) + 1, adata.n_obs)
    np.minimum.at(firsts, labels.codes, np.arange(adata.n_obs))
    codes = firsts.argsort().argsort().astype("<i4").take(labels.codes)
    spaced = np.arange(0, len(codes), len(codes) // _SAMPLE + 1)
    rows = np.union1d(firsts[firsts < adata.n_obs], spaced)
    rows = rows[labels.codes[rows] >= 0]
    return {
        "groups": np.array(labels.names, object)[labels.codes[rows]],
        "cells": as_text(adata.obs_names[rows]).to_numpy(object),
        "rows": rows,
        "n_obs": adata.n_obs,
        "checksum": zlib.crc32(codes.tobytes()),
    }


def renames(adata: AnnData, groupby: str, then: dict[str, Any], key: str) -> dict[str, str]:
    """The new names of groups that were renamed. Other changes to the labels are an error."""
    if groupby not in adata.obs.columns:
        return {}
    labels = as_labels(obs_column(adata, groupby))
    now = _sample(adata, labels)
    if now["checksum"] == then["checksum"] and np.array_equal(now["cells"], then["cells"]):
        return {a: b for a, b in zip(then["groups"], now["groups"], strict=True) if a != b}

    # Cells may have been dropped or reordered, so long as those on record keep their labels.
    names = np.array([*labels.names, None], object)[labels.codes]
    cells = as_text(adata.obs_names)
    on_record = cells.isin(then["cells"])
    found = set(zip(cells[on_record], names[on_record], strict=True))
    present = {cell for cell, _ in found}
    # A name that several cells had may now be another's.
    telling = ~np.asarray(then.get("shared", np.zeros(len(then["rows"]))), bool)
    recorded = zip(then["cells"][telling], then["groups"][telling], strict=True)
    same_cells = now["n_obs"] == then["n_obs"] and np.array_equal(
        cells[then["rows"]], then["cells"]
    )
    # With new names for the cells, only their places tell who is who.
    unmatched = not present and now["checksum"] == then["checksum"]
    if (
        same_cells
        or (unmatched and not np.array_equal(now["groups"], then["groups"]))
        or not set(now["groups"]) <= set(then["groups"])
        or any(cell in present and (cell, group) not in found for cell, group in recorded)
    ):
        raise ValueError(
            f"The result {key!r} is stale: the labels in adata.obs[{groupby!r}] have changed since "
            "the fit. Fit again."
        )
    return {}
