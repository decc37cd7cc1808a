"""Draw the README's figure: `python docs/make_figure.py`."""

from pathlib import Path

import matplotlib.pyplot as plt
import scanpy as sc

import markerboost as mb

adata = sc.datasets.pbmc68k_reduced()
mb.tl.allboost(adata, "bulk_labels", layer="counts")
mb.pl.paths(adata, groups=["CD19+ B", "CD56+ NK", "Dendritic"], show=False)
plt.savefig(Path(__file__).parent / "images" / "paths.png", dpi=110)
