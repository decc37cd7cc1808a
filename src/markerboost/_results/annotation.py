"""What `tl.annotate` writes to a query."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from anndata import AnnData

from .._types import Floats, Ints
from .store import FORMAT_VERSION, check_name, check_writable, storable


def check_annotation_key(adata: AnnData, key: str) -> None:
    check_name(adata, key)
    entry = adata.uns.get(key)
    if isinstance(entry, Mapping) and "annotation_version" in entry:
        return
    slots = [("obs", key), ("obs", f"{key}_confidence"), ("obsm", key), ("uns", key)]
    for slot, name in slots:
        if name in getattr(adata, slot):
            raise ValueError(
                f"adata.{slot}[{name!r}] holds something that tl.annotate did not write. "
                "Choose another key_added, or delete it."
            )


def write_annotation(
    adata: AnnData, key: str, groups: list[str], codes: Ints, confidence: Floats,
    probabilities: Floats, record: dict[str, Any],
) -> None:  # fmt: skip
    check_writable(adata)
    adata.obsm[key] = probabilities
    adata.obs[key] = pd.Categorical.from_codes(codes, groups)
    adata.obs[f"{key}_confidence"] = confidence
    record = {"annotation_version": FORMAT_VERSION, "groups": groups, **record}
    adata.uns[key] = {name: storable(value) for name, value in record.items()}
