"""Peers of `tl.autoencoder` that need an environment of their own. See `peers.in_own_environment`.

Each answers with its genes × dimensions `weights`, and its `seconds`.
"""

import json
import sys
import time
from pathlib import Path

import anndata as ad
from scipy import sparse

# The simulation's six programs, the genes that all cells have, and the batch.
CNMF_COMPONENTS = 8


def bae(adata, _):
    """The encoder of 10 dimensions, from scaled values."""
    from structboost import BAE

    start = time.perf_counter()
    model = BAE(adata.n_vars)
    model.fit(adata, seed=0, verbose=False)
    return model.get_encoder_weights(), time.perf_counter() - start


def cnmf(adata, folder):
    """The genes' scores, from counts."""
    from cnmf import cNMF

    adata.write_h5ad(path := folder / "counts.h5ad")
    start = time.perf_counter()
    model = cNMF(output_dir=str(folder), name="run")
    model.prepare(str(path), [CNMF_COMPONENTS], n_iter=20, seed=1, num_highvar_genes=adata.n_vars)
    model.factorize()
    model.combine()
    model.consensus(CNMF_COMPONENTS, density_threshold=2.0, show_clustering=False)
    _, scores, _, _ = model.load_results(CNMF_COMPONENTS, density_threshold=2.0)
    return scores.to_numpy(), time.perf_counter() - start


if __name__ == "__main__":
    peer = {"BAE": bae, "cNMF": cnmf}[sys.argv[1]]
    folder = Path(sys.argv[2])
    weights, seconds = peer(ad.AnnData(sparse.load_npz(folder / "values.npz").toarray()), folder)
    (folder / "answer.json").write_text(
        json.dumps({"weights": weights.tolist(), "seconds": seconds})
    )
