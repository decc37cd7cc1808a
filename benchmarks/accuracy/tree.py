"""Whether `tl.tree` merges what clustering cut apart and nothing else."""

from collections import Counter

import anndata as ad
import numpy as np
import scanpy as sc
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

import markerboost as mb

from ..inputs import LABELS, log_normalised
from ..peers import in_own_environment
from ..table import row, score

KEY = "markerboost_tree"
BLOOD = ("pbmc3k", "kang_ifnb", "pbmc_sorted")
CLUSTERINGS = {"leiden_2": 2, "leiden_4": 4}


def run(inputs):
    if inputs.has(*BLOOD):
        real = [inputs.counts(name) for name in BLOOD]
        redrawn = list(map(without_substructure, real))
        yield one_type(redrawn)
        yield authors_types(real)
        yield merging("Independent genes, `keep='graded'`", redrawn, "graded", 0.92)
        yield merging("Real counts", real, "distinct", 0.65)
    if inputs.has("kang_13k"):
        yield conditions(inputs.counts("kang_13k"))


def without_substructure(adata):
    """Negative binomial counts from each type's profile, at the depths that its cells have."""
    random = np.random.default_rng(0)
    parts = []
    for name in adata.obs[LABELS].cat.categories:
        cells = adata[adata.obs[LABELS] == name]
        depths, totals = (np.ravel(cells.X.sum(axis=axis)) for axis in (1, 0))
        means = depths[:, None] * (totals / totals.sum())
        counts = random.negative_binomial(10, 10 / (10 + means.astype(np.float64)))
        parts.append(ad.AnnData(sparse.csr_matrix(counts, dtype=np.float32), cells.obs[[LABELS]]))
    return ad.concat(parts)


def clustered(adata, resolutions):
    """Log-normalised, with a column of Leiden clusters for each resolution."""
    adata = log_normalised(adata[:, np.ravel((adata.X > 0).sum(axis=0)) >= 3].copy())
    genes = sc.pp.highly_variable_genes(adata, n_top_genes=2000, inplace=False)["highly_variable"]
    scaled = ad.AnnData(adata.X[:, genes.to_numpy()].toarray())
    sc.pp.scale(scaled, max_value=10)
    sc.pp.pca(scaled, n_comps=30)
    sc.pp.neighbors(scaled, n_neighbors=15, transformer="sklearn")
    for column, resolution in resolutions.items():
        sc.tl.leiden(scaled, resolution=resolution, flavor="igraph", n_iterations=2)
        adata.obs[column] = scaled.obs["leiden"].array
    return adata


def verdicts(adata, column):
    mb.tl.tree(adata, column)
    return mb.get.splits_df(adata)["verdict"].fillna("none").tolist()


def one_type(redrawn):
    found = Counter()
    for adata in redrawn:
        for name in adata.obs[LABELS].value_counts().index[:2]:
            cells = clustered(adata[adata.obs[LABELS] == name], {"half": 0.5, "one": 1, "two": 2})
            for column in ("half", "one", "two"):
                if cells.obs[column].nunique() > 1:
                    found.update(verdicts(cells, column))
    job = f"Of {found.total()} splits within one type of independent genes: not called noise"
    share = 1 - found["noise"] / found.total()
    return score(job, share, f"{found['none']} of them without a verdict", most=0.02, style=".1%")


def authors_types(real):
    found = Counter(verdict for adata in real for verdict in verdicts(adata.copy(), LABELS))
    return row(
        f"Of {found.total()} splits between the given types: noise; merged",
        f"{found['noise']}; {found['noise'] + found['graded']}",
        target="0; at most 3",
        met=not found["noise"] and found["graded"] <= 3,
    )


def merging(job, data, keep, least):
    scores = {"ours": [], "unmerged": [], "Cytocipher": []}
    for adata in data:
        adata = clustered(adata, CLUSTERINGS)
        labels = {
            "ours": [mb.tl.tree(adata, c, keep=keep, copy=True).obs[KEY] for c in CLUSTERINGS],
            "unmerged": [adata.obs[column] for column in CLUSTERINGS],
        }
        # It is slow on finer clusters, and refuses some whose markers overlap.
        if theirs := in_own_environment("cytocipher", adata, ["leiden_2"]):
            labels["Cytocipher"] = theirs.values()
        for name, found in labels.items():
            scores[name].append([adjusted_rand_score(adata.obs[LABELS], each) for each in found])
    means = {name: np.mean(values, axis=0) for name, values in scores.items() if values}
    shown = {name: "; ".join(f"{mean:.3f}" for mean in pair) for name, pair in means.items()}
    return row(
        f"{job}: adjusted Rand index after merging Leiden at 2; at 4",
        shown["ours"],
        f"unmerged {shown['unmerged']}, Cytocipher at 2 {shown.get('Cytocipher', 'not run')}",
        target=f"at least {least}",
        met=bool(means["ours"].min() >= least),
    )


def conditions(adata):
    adata = clustered(adata, {"leiden": 1})
    mb.tl.tree(adata, "leiden", covariates="condition")
    usual = adata.obs.groupby([LABELS, "condition"], observed=True)[KEY].agg(lambda x: x.mode()[0])
    is_met = (
        usual["CD14 Mono"].nunique() == 1 and not usual["CD16 Mono"].isin(usual["CD14 Mono"]).any()
    )
    before, after = (adjusted_rand_score(adata.obs[LABELS], adata.obs[c]) for c in ("leiden", KEY))
    return row(
        "`kang_13k`, Leiden at 1 without integration, `covariates='condition'`: Rand index",
        f"{after:.3f}",
        f"unmerged {before:.3f}",
        target="CD14 monocytes merge, but not with CD16",
        met=is_met,
    )
