"""Which results an AnnData holds, and the settings that made each."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from anndata import AnnData

from .. import _checks

# They serve to notice changes or to repeat a fit, and tell a reader nothing.
_BOOKKEEPING = {
    "checksum",
    "mask_names",
    "normalize_auto",
    "annotation_version",
    "mandatory_groups",
}


def stored_methods(adata: AnnData) -> dict[str, str]:
    """The name of the function of `tl` that wrote each key."""
    methods = {
        key: _method(entry) for key, entry in adata.uns.items() if isinstance(entry, Mapping)
    }
    return {key: method for key, method in methods.items() if method}


def _method(entry: Mapping[str, Any]) -> str | None:
    if "annotation_version" in entry:
        return "annotate"
    if "format_version" not in entry or "params" not in entry:
        return None
    # A tree's parameters name the solver of its signatures.
    return "tree" if "nodes" in entry else str(entry["params"]["method"])


def stored_settings(adata: AnnData, key: str) -> dict[str, str]:
    """As text, with those of later steps under names like `stability: threshold`."""
    entry = adata.uns[key]
    settings = dict(entry.get("params", entry))
    for step in (name for name in entry if name.endswith("_params")):
        prefix = step.removesuffix("_params")
        settings |= {f"{prefix}: {name}": value for name, value in entry[step].items()}
    texts = {name: _text(value) for name, value in settings.items() if name not in _BOOKKEEPING}
    return {name: text for name, text in texts.items() if text}


def _text(value: Any) -> str:
    if value is None or isinstance(value, Mapping):
        return ""
    values = np.asarray(value)
    if values.ndim == 0:
        return str(value)
    if values.dtype == bool:
        return f"{values.sum():,} of {values.size:,} genes"
    return _checks.listing(values.tolist(), most=50) if values.size else ""
