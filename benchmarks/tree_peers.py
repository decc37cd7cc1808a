"""The peers of the tree and of naming, which need environments of their own.

Run as `python tree_peers.py NAME FOLDER`. The folder holds log-normalised values, their genes and
their labels. The answer goes to `answer.json` there.
"""

import json
import sys
from pathlib import Path

import anndata as ad
import pandas as pd
from scipy import sparse


def cytocipher(adata, folder):
    """By column of labels: those that are left after merging, by its README's workflow."""
    import cytocipher as cc

    merged = {}
    for column in list(adata.obs):
        cc.tl.get_markers(adata, column, verbose=False)
        try:
            cc.tl.code_enrich(adata, column, verbose=False)
            cc.tl.merge_clusters(adata, column, verbose=False)
        except Exception as error:  # it has no type of its own for a refusal
            print(f"Cytocipher left {column} unmerged: {error}", file=sys.stderr)
        merged[column] = adata.obs.get(f"{column}_merged", adata.obs[column]).astype(str).tolist()
    return merged


def ulm(adata, folder):
    """By table and type: the name with the highest mean score, and that with the highest t."""
    import decoupler as dc

    types = adata.obs.iloc[:, 0]
    names = {}
    for table, net in pd.read_csv(folder / "known.csv").groupby("table"):
        dc.mt.ulm(adata, net[["source", "target", "weight"]], tmin=3)
        scores = dc.pp.get_obsm(adata, "score_ulm")
        ranked = dc.tl.rankby_group(scores, types.name, method="t-test_overestim_var")
        names[table] = [
            scores.to_df().groupby(types, observed=True).mean().idxmax(axis=1).to_dict(),
            dict(ranked[ranked["stat"] > 0].groupby("group").head(1)[["group", "name"]].to_numpy()),
        ]
    return names


if __name__ == "__main__":
    folder = Path(sys.argv[2])
    adata = ad.AnnData(sparse.csr_matrix(sparse.load_npz(folder / "values.npz")))
    adata.var_names = json.loads((folder / "genes.json").read_text())
    for column, labels in json.loads((folder / "labels.json").read_text()).items():
        adata.obs[column] = pd.Categorical(labels)
    answer = {"cytocipher": cytocipher, "ulm": ulm}[sys.argv[1]](adata, folder)
    (folder / "answer.json").write_text(json.dumps(answer))
