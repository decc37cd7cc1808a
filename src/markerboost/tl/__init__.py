"""Tools: each fits to an AnnData and stores its result there."""

from ._allboost import allboost, programs
from ._annotate import annotate
from ._autoencoder import autoencoder, encode
from ._evaluate import evaluate
from ._export import to_rank_genes_groups
from ._gblinear import gblinear
from ._name_groups import name_groups
from ._panel import panel
from ._responses import responses
from ._stability import stability
from ._tree import tree

__all__ = [
    "allboost",
    "annotate",
    "autoencoder",
    "encode",
    "evaluate",
    "gblinear",
    "name_groups",
    "panel",
    "programs",
    "responses",
    "stability",
    "to_rank_genes_groups",
    "tree",
]
