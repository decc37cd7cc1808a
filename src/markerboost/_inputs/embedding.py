"""Which entry of `obsm` places the cells on a map."""

from collections.abc import Iterable

# In order of preference.
_KINDS = ("umap", "tsne", "draw_graph", "spatial")


def embedding_key(keys: Iterable[str]) -> str | None:
    # The shortest, so that `X_umap` comes before `X_umap_unintegrated`.
    keys = sorted(keys, key=len)
    return next((key for kind in _KINDS for key in keys if kind in key.lower()), None)
