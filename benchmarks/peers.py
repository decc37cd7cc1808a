"""The other marker tools that several sections run. All take log-normalised values."""

import os

import cosg
import numpy as np
import pandas as pd
import scanpy as sc

from .inputs import LABELS


def ranking(adata, method, n_genes=50):
    """Each group's best genes, as a column, by "COSG" or a method of `rank_genes_groups`."""
    n_genes = min(n_genes, adata.n_vars)
    if method == "COSG":
        cosg.cosg(adata, groupby=LABELS, n_genes_user=n_genes, key_added="ranking")
    else:
        sc.settings.n_jobs = os.process_cpu_count()
        sc.tl.rank_genes_groups(adata, LABELS, method=method, n_genes=n_genes, key_added="ranking")
    return pd.DataFrame(adata.uns["ranking"]["names"])


def structboost_arrays(adata):
    """Dense, centred float32 without constant genes, which it refuses; and the targets."""
    x = adata.X[:, adata.X.count_nonzero(axis=0) > 0].toarray()
    x -= x.mean(axis=0)
    targets = pd.get_dummies(adata.obs[LABELS]).to_numpy(np.float32)
    return x, (targets - targets.mean(axis=0)) / targets.std(axis=0)
