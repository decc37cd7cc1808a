"""A small record of how the cells were labelled, to notice later changes to the labels."""

import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._inputs.cells import Labels, as_labels, obs_column
from .._inputs.expression import as_text

# Cells on record, besides the first of each group.
_SAMPLE = 250
_CONVINCING = 20  # cells on record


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


def renames(
    adata: AnnData, groupby: str, then: dict[str, Any], sizes: Mapping[str, int]
) -> dict[str, str] | None:
    """The new names of groups that were renamed, or `None` if the labels have changed otherwise.

    `sizes` are the cells that some groups had.
    """
    if groupby not in adata.obs.columns:
        return {}
    labels = as_labels(obs_column(adata, groupby))
    now = _sample(adata, labels)
    same_partition = now["checksum"] == then["checksum"]
    if same_partition and np.array_equal(now["cells"], then["cells"]):
        return {a: b for a, b in zip(then["groups"], now["groups"], strict=True) if a != b}
    cells = as_text(adata.obs_names)
    if now["n_obs"] == then["n_obs"] and np.array_equal(cells[then["rows"]], then["cells"]):
        return None

    # Cells were dropped, reordered or renamed. Those on record say what became of their groups.
    pairs = _pairs(then, cells, labels)
    if not pairs:
        if same_partition:  # with new names for the cells, only their places tell who is who
            return {} if np.array_equal(now["groups"], then["groups"]) else None
        expected = len(then["rows"]) * now["n_obs"] / then["n_obs"]
        if expected >= _CONVINCING and not cells.isin(then["cells"]).any():
            return None
    became = dict(pairs)
    if None in became.values() or not len(set(pairs)) == len(became) == len(set(became.values())):
        return None
    renamed = {old: new for old, new in became.items() if old != new}
    if not set(now["groups"]) <= {*then["groups"], *renamed.values()}:
        return None
    # A few cells on record may agree by chance, and names that change places are suspect.
    sizes_now = dict(zip(labels.names, labels.sizes, strict=True))
    for old, new in renamed.items():
        if sizes.get(old) != sizes_now[new] and (len(pairs) < _CONVINCING or new in became):
            return None
    return renamed


def _pairs(then: dict[str, Any], cells: pd.Index, labels: Labels) -> list[tuple[str, Any]]:
    """The labels, then and now, of the cells on record that are still there."""
    # A name that several cells had may now be another's.
    telling = ~np.asarray(then.get("shared", np.zeros(len(then["rows"]))), bool)
    recorded = dict(zip(then["cells"][telling], then["groups"][telling], strict=True))
    rows = np.flatnonzero(cells.isin(list(recorded)))
    names = np.array([*labels.names, None], object)[labels.codes[rows]]
    return [(recorded[cell], name) for cell, name in zip(cells[rows], names, strict=True)]
