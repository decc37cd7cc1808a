"""What a user of the peers would run in place of our commands.

As a process: `python -m benchmarks.scripts FUNCTION ARGUMENT...`. Any word switches an option on.
"""

import io
import pickle
import sys
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import scanpy as sc

from .common import log_normalised

BY = "cell_type"


def saved(draw, dpi=100):
    draw()
    plt.gcf().savefig(io.BytesIO(), format="png", dpi=dpi)
    plt.close("all")


def rank(file, folder, figures=False, extras=False, counts=False):
    """scanpy's t-test as CSV. `extras` are the rest of what `find` writes."""
    adata, folder = sc.read_h5ad(file), Path(folder)
    if counts:
        log_normalised(adata)
    sc.tl.rank_genes_groups(adata, BY, method="t-test")
    table = sc.get.rank_genes_groups_df(adata, None)
    table.to_csv(folder / "scanpy.csv")
    if figures:
        dotplot = partial(sc.pl.rank_genes_groups_dotplot, n_genes=4, dendrogram=False)
        for draw in (sc.pl.rank_genes_groups, dotplot):
            saved(partial(draw, adata, show=False), dpi=200)
    if extras:
        from sklearn.linear_model import LogisticRegression

        best = table.groupby("group", observed=True).head(5)
        best.to_excel(folder / "scanpy.xlsx", engine="xlsxwriter")
        values, codes = adata[:, best["names"].unique()].X, adata.obs[BY].cat.codes
        (folder / "scanpy.pickle").write_bytes(
            pickle.dumps(LogisticRegression().fit(values, codes))
        )


def label(file, folder, model, workbook=False):
    """As CellTypist's command: labels, margins and probabilities as CSV."""
    import celltypist

    found = celltypist.annotate(str(file), str(model))
    found.to_table(str(folder))
    if workbook:
        labels = found.predicted_labels.assign(confidence=found.probability_matrix.max(axis=1))
        labels.to_excel(Path(folder) / "celltypist.xlsx", engine="xlsxwriter")


if __name__ == "__main__":
    {"rank": rank, "label": label}[sys.argv[1]](*sys.argv[2:])
