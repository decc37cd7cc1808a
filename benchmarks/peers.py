"""The other marker tools that several sections run. All take log-normalised values."""

import json
import os
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import cosg
import numpy as np
import pandas as pd
import scanpy as sc
from scipy import sparse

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


def in_own_environment(peer, adata, columns, known=None, script="tree_peers.py"):
    """The answer of a peer in the `script`, or `None` unless `PEER_PYTHON` names its Python."""
    if not (python := os.environ.get(f"{peer.upper()}_PYTHON")):
        return None
    with TemporaryDirectory() as name:
        folder = Path(name)
        sparse.save_npz(folder / "values.npz", sparse.csr_matrix(adata.X), compressed=False)
        (folder / "genes.json").write_text(json.dumps(adata.var_names.tolist()))
        (folder / "labels.json").write_text(json.dumps(adata.obs[columns].to_dict("list")))
        if known is not None:
            known.to_csv(folder / "known.csv")
        script = Path(__file__).with_name(script)
        # Isolated, or this folder's modules would hide those of the peers.
        command = [python, "-I", "-W", "ignore", script, peer, folder]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return json.loads((folder / "answer.json").read_text())
