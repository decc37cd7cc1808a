"""The data that sections run on. Labels are always in `obs["cell_type"]`."""

from dataclasses import dataclass
from pathlib import Path

import scanpy as sc
from sklearn.model_selection import StratifiedKFold

import markerboost as mb

from .processes import Code

LABELS = "cell_type"


@dataclass(frozen=True)
class Inputs:
    """What the command line gave. A section leaves out the rows whose files it did not get."""

    files: list[Path]
    groupby: str
    small: bool
    other: Code | None  # the commit of --against

    @property
    def names(self):
        """Of the .h5ad files, without the suffix."""
        return [path.stem for path in self.files if path.suffix == ".h5ad"]

    def has(self, *names):
        return set(names) <= set(self.names)

    def path(self, file_name):
        """Of any file that was given, such as a table of known markers, or else `None`."""
        return next((path for path in self.files if path.name == file_name), None)

    def read(self, name):
        adata = sc.read_h5ad(self.path(f"{name}.h5ad"))
        adata.obs[LABELS] = adata.obs[self.groupby].astype("category")
        return adata

    def counts(self, name):
        """A file without its types of under 15 cells, and its genes seen in under 3."""
        adata = common_types(self.read(name), 15)
        sc.pp.filter_genes(adata, min_cells=3)
        return adata

    def simulated(self, n_cells=20_000, n_genes=20_000, n_groups=20, **options):
        """Counts. With --small, a twentieth of the cells and at most 1,000 genes."""
        if self.small:
            n_cells //= 20
            n_genes = min(n_genes, 1000)
        return mb.datasets.simulate(n_cells, n_genes, n_groups, **options)


def common_types(adata, fewest):
    sizes = adata.obs[LABELS].value_counts()
    return adata[adata.obs[LABELS].isin(sizes.index[sizes >= fewest])].copy()


def log_normalised(adata):
    """In place."""
    sc.pp.normalize_total(adata, target_sum=1e4)
    sc.pp.log1p(adata)
    return adata


def folds(adata, seed=0):
    """The training and test cells of three stratified folds."""
    labels = adata.obs[LABELS]
    for train, test in StratifiedKFold(3, shuffle=True, random_state=seed).split(labels, labels):
        yield adata[train].copy(), adata[test].copy()
