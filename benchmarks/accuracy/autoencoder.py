"""`tl.autoencoder` beside structboost's boosting autoencoder, PCA and cNMF."""

from functools import partial
from typing import NamedTuple

import anndata as ad
import numpy as np
import pandas as pd
import scanpy as sc
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import f1_score
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier

import markerboost as mb

from ..inputs import LABELS, log_normalised
from ..peers import in_own_environment
from ..table import duration, row, score, speed
from ..timing import seconds

KEY = "markerboost_latent"
BLOOD = ("pbmc3k", "kang_ifnb", "pbmc_sorted")
N_DIMS = 10
run_peer = partial(in_own_environment, columns=[], script="program_peers.py")


class Quality(NamedTuple):
    r2: float
    f1: float
    n_genes: int
    seconds: float

    def __str__(self):
        return f"{self.r2:.4f}, {self.f1:.3f}, {self.n_genes:,}"


def run(inputs):
    if inputs.has(*BLOOD):
        yield from blood(inputs)
    yield from planted()


def blood(inputs):
    found = []
    for name in BLOOD:
        ours, pca, bae = held_out(inputs.counts(name))
        found.append((ours, bae))
        yield row(
            f"`{name}`: R², F1, genes",
            str(ours),
            f"`BAE` {bae or 'not run'}; PCA {pca}",
            target="`BAE`'s R², no more genes",
            met=bae and ours.r2 >= bae.r2 and ours.n_genes <= bae.n_genes,
        )
    ours, bae = zip(*found, strict=True)
    ours = Quality(*np.mean(ours, axis=0))
    if None in bae:
        yield score("Mean F1", ours.f1, "`BAE` not run")
        yield row("Mean time", duration(ours.seconds), "`BAE` not run")
        return
    bae = Quality(*np.mean(bae, axis=0))
    yield score("Mean F1", ours.f1, f"`BAE` {bae.f1:.3f}", least=bae.f1 + 0.05)
    yield speed("Mean time", ours.seconds, "`BAE`", bae.seconds, 100)


def held_out(adata):
    """Ours, PCA and `BAE`, trained on 70% of the cells."""
    sc.pp.highly_variable_genes(log_normalised(adata), n_top_genes=2000, subset=True)
    labels = adata.obs[LABELS].to_numpy(str)
    train, test = train_test_split(
        range(adata.n_obs), test_size=0.3, random_state=0, stratify=labels
    )
    values = adata.X.toarray().astype(float)
    spreads = values.std(axis=0)
    scaled = (values - values[train].mean(axis=0)) / spreads

    def quality(weights, took):
        weights = weights[:, weights.any(axis=0)]
        scores = scaled @ weights
        scores /= scores[train].std(axis=0)
        errors = scores[test] @ np.linalg.lstsq(scores[train], scaled[train])[0] - scaled[test]
        predicted = KNeighborsClassifier(15).fit(scores[train], labels[train]).predict(scores[test])
        f1 = f1_score(labels[test], predicted, average="macro")
        r2 = 1 - (errors**2).sum() / (scaled[test] ** 2).sum()
        return Quality(r2, f1, weights.any(axis=1).sum(), took)

    ours = adata[train].copy()
    took = seconds(partial(mb.tl.autoencoder, ours, n_dims=N_DIMS))
    theirs = ad.AnnData(scaled[train].astype(np.float32))
    bae = run_peer("BAE", theirs)
    sc.pp.pca(theirs, n_comps=N_DIMS)
    return (
        quality(ours.varm[KEY] * spreads[:, None], took),
        quality(theirs.varm["PCs"], np.nan),
        bae and quality(np.array(bae["weights"]), bae["seconds"]),
    )


def overlapping_programs(seed=0, n_cells=3000, n_genes=1000):
    """Counts. Three of four cell types have a program, and three more occur in any type."""
    random = np.random.default_rng(seed)
    genes = np.arange(n_genes)[:, None] - 30 * np.arange(6)
    members = (genes >= 0) & (genes < 40)
    types = np.eye(4)[random.integers(4, size=n_cells), :3] * random.gamma(8, 1 / 8, (n_cells, 1))
    activities = random.gamma(2, 0.5, (n_cells, 3)) * (random.random((n_cells, 3)) < 0.3)
    usage = np.hstack([types, activities])
    batch = random.integers(2, size=n_cells)
    means = random.lognormal(-1.2, 1, n_genes) * random.lognormal(0, 0.3, (n_cells, 1))
    means *= 1 + usage @ (members * random.uniform(2, 6, members.shape)).T
    means[batch == 1] *= random.lognormal(0, 0.5, n_genes)
    adata = ad.AnnData(sparse.csr_matrix(random.poisson(means), dtype=np.float32))
    adata.obs["batch"] = pd.Categorical(batch)
    return adata, members


def purities(chosen, members):
    """Per program: the share of its own genes in the dimension that it is paired with."""
    shares = members.T.astype(float) @ chosen / chosen.sum(axis=0).clip(1)
    return shares[linear_sum_assignment(-shares)]


def planted():
    adata, members = overlapping_programs()
    took = seconds(partial(mb.tl.autoencoder, adata, n_dims=N_DIMS, covariates="batch"))
    weights = adata.varm[KEY][:, adata.varm[KEY].any(axis=0)]
    beside = "cNMF not run"
    if cnmf := run_peer("cNMF", adata):
        ranks = np.argsort(-np.array(cnmf["weights"]), axis=0).argsort(axis=0)
        least = purities(ranks < np.count_nonzero(weights, axis=0).mean(), members).min()
        beside = f"cNMF {least:.0%}, in {duration(cnmf['seconds'])}"
    least = purities(weights != 0, members).min()
    yield row(
        "Six planted programs: dimensions, and the least share of own genes",
        f"{weights.shape[1]}, {least:.0%}, in {duration(took)}",
        beside,
        target="6, 90%",
        met=weights.shape[1] == members.shape[1] and least >= 0.9,
    )
    # The stored scores are free of the batch by construction, so these are the encoder's own.
    scores = log_normalised(adata).X @ weights
    explained = np.corrcoef(adata.obs["batch"].cat.codes, scores.T)[0, 1:] ** 2
    job = "The most of a dimension's variance that the batch explains, before it is taken out"
    yield score(job, explained.max(), most=0.1)
