"""Draw the figure of the README's example: `python docs/make_figure.py`."""

from pathlib import Path

import matplotlib.pyplot as plt
import scanpy as sc

import markerboost as mb

adata = sc.datasets.pbmc68k_reduced()
sc.tl.leiden(adata, resolution=2, flavor="igraph", n_iterations=2)
mb.tl.tree(adata, "leiden", layer="counts")
mb.pl.tree(adata, show=False)
plt.savefig(Path(__file__).parent / "images" / "tree.png", dpi=110)
