"""Whether the default signatures hold markers that curators name, and none where there are none."""

import json
import re

import anndata as ad
import numpy as np
from scipy import sparse

import markerboost as mb

from ..inputs import LABELS, common_types, log_normalised
from ..peers import ranking
from ..table import score

HOUSEKEEPING = re.compile(r"RP[LS](\d+[AXYL]?\d?|P\d|A)|MALAT1|EEF1A1")
DEPTHS = 1 / 2, 1 / 3, 1 / 5
LARGEST_TYPES = 3  # of each file, which are split


def run(inputs):
    if path := inputs.path("curated_markers.json"):
        yield from recognisable(inputs, json.loads(path.read_text(encoding="utf-8")))
    random = np.random.default_rng(0)
    thinned, permuted, typed = [], [], []
    for adata in map(inputs.read, inputs.names) if inputs.names else [inputs.simulated()]:
        adata = common_types(adata, 15)
        typed += has_genes(adata)
        thinned += [found for halves in by_depth(adata, random) for found in has_genes(halves)]
        for _ in range(1 if inputs.small else 3):
            adata.obs[LABELS] = random.permutation(adata.obs[LABELS])
            permuted += has_genes(adata)
    for job, found in {"only depth differs": thinned, "labels are permuted": permuted}.items():
        job = f"Groups with genes when {job}, of {len(found)}"
        yield score(job, np.mean(found), most=0.05, style=".1%")
    job = f"Types of 15 cells or more left empty, of {len(typed)}"
    yield score(job, typed.count(False), style="d")


def recognisable(inputs, curated):
    names = [name for name in inputs.names if name in curated]
    if not names:
        return
    shares, n_housekeeping = np.zeros(2), np.zeros(2, int)
    for name in names:
        adata = log_normalised(inputs.counts(name))
        mb.tl.allboost(adata, LABELS)
        methods = mb.get.marker_dict(adata), ranking(adata, "COSG").to_dict("list")
        for k, markers in enumerate(methods):
            shares[k] += curated_share(markers, curated[name]) / len(names)
            firsts = [gene for genes in markers.values() for gene in genes[:10]]
            n_housekeeping[k] += sum(bool(HOUSEKEEPING.fullmatch(gene)) for gene in firsts)
    job = "Curated share of each type's first five markers"
    yield score(job, shares[0], f"COSG {shares[1]:.3f}", least=0.66)
    job = "Ribosomal genes, MALAT1 and EEF1A1 among the first ten"
    yield score(job, n_housekeeping[0], f"COSG {n_housekeeping[1]}", most=3, style="d")


def curated_share(markers, curated):
    hits = [len({gene.upper() for gene in markers[t][:5]} & {*curated[t]}) for t in curated]
    return np.mean(hits) / 5


def by_depth(adata, random):
    """Large types split at random, with one half thinned. Nothing if the values are no counts."""
    for name in adata.obs[LABELS].value_counts().index[:LARGEST_TYPES]:
        counts = sparse.csr_array(adata.X[(adata.obs[LABELS] == name).to_numpy()])
        if np.any(counts.data % 1):
            return
        for depth in DEPTHS:
            shallow = random.random(counts.shape[0]) < 0.5
            chances = np.where(shallow, depth, 1.0).repeat(np.diff(counts.indptr))
            halves = ad.AnnData(counts.copy())
            halves.X.data[:] = random.binomial(counts.data.astype(int), chances)
            halves.obs[LABELS] = shallow
            yield halves


def has_genes(adata):
    mb.tl.allboost(adata, LABELS)
    return (mb.get.summary_df(adata)["n_genes"] > 0).tolist()
