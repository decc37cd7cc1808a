"""Whether panels label cells well, say so truly, and keep to the limits of the bench."""

import numpy as np

import markerboost as mb

from ..inputs import LABELS, folds, log_normalised
from ..peers import ranking
from ..scores import genes_f1, macro_f1
from ..table import score

KEY = "markerboost_panel"
BLOOD = "pbmc3k", "kang_ifnb", "pbmc_sorted"
FLOORS = {8: 0.733, 16: 0.782, 32: 0.829, 64: 0.855}
OTHER_TISSUES = "mop_ref", "merfish_poa"


def run(inputs):
    if inputs.has(*BLOOD):
        yield from blood(inputs)
    for name in filter(inputs.has, OTHER_TISSUES):
        yield beside_rankings(name, *next(folds(inputs.counts(name))))


def panel(train, n_genes, **options):
    mb.tl.panel(train, LABELS, n_genes=n_genes, **options)
    return mb.get.panel_df(train)["names"].tolist()


def assay_f1(train, test, genes):
    """On `log1p` of the counts of these genes, with no totals."""
    train, test = (part[:, genes].copy() for part in (train, test))
    for part in (train, test):
        part.X = part.X.log1p()
    return genes_f1(train, test, genes)


def blood(inputs):
    quality, gaps, limited = [], [], []
    for name in BLOOD:
        for fold, (train, test) in enumerate(folds(inputs.counts(name))):
            normalised = [log_normalised(part.copy()) for part in (train, test)]
            for n_genes in FLOORS:
                genes = panel(train, n_genes)
                quality.append(genes_f1(*normalised, genes))
                gaps.append(overstatement(train, test[:, genes].copy()))
            if fold == 0 and name != "pbmc_sorted":
                limited.append(assay_f1(train, test, panel(train, 50, max_share=0.05)))
    means = np.reshape(quality, (-1, len(FLOORS))).mean(axis=0)
    for (n_genes, floor), f1 in zip(FLOORS.items(), means, strict=True):
        yield score(f"Blood, normalised values of {n_genes} genes", f1, least=floor)
    yield score("Blood, counts of 50 genes with `max_share=0.05`", np.mean(limited), least=0.86)
    job = "Blood, how far the reported macro-F1 is from that of `tl.annotate`"
    yield score(job, np.abs(gaps).mean(), f"with signs {np.mean(gaps):+.3f}", most=0.03)


def overstatement(train, assay):
    mb.tl.annotate(assay, mb.get.model(train, key=KEY))
    reported = mb.get.panel_df(train)["macro_f1"].iloc[-1]
    return reported - macro_f1(assay, assay.obs["markerboost_label"])


def beside_rankings(name, train, test, n_genes=32):
    normalised = log_normalised(train.copy())
    theirs = {
        method: assay_f1(train, test, in_turn(normalised, method, 2 * n_genes))
        for method in ("wilcoxon", "t-test", "COSG")
    }
    best = max(theirs, key=theirs.get)
    ours = assay_f1(train, test, panel(train, n_genes))
    beside = f"{2 * n_genes} genes by {best} {theirs[best]:.3f}"
    return score(f"`{name}`, counts of {n_genes} genes", ours, beside, least=theirs[best])


def in_turn(adata, method, n_genes):
    """Each group's next best gene in turn, the largest group first."""
    names = ranking(adata, method, n_genes)
    genes = []
    while len(genes) < n_genes:
        for group in adata.obs[LABELS].value_counts().index:
            genes += [gene for gene in names[group] if gene not in genes][:1]
    return genes[:n_genes]
