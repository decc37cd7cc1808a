"""The quality of panels and of labels on real files, and their speed.

Types under 15 cells and genes in under 3 cells are dropped, and the counts log-normalised. Genes
are chosen inside each of three stratified folds. A panel is scored by the macro-F1 of a balanced
logistic regression on its genes. A ranking gives a panel by taking each group's next gene in turn,
largest group first.
"""

import contextlib
import io
import logging
import tempfile
from functools import cache, partial

import cosg
import illico
import numpy as np
import pandas as pd
import scanpy as sc
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.model_selection import StratifiedKFold

import markerboost as mb

from .common import log_normalised, once, real, seconds, simulated, timed

BUDGETS = (8, 16, 32, 64)


@cache
def prepared(path, groupby):
    adata = real(path, groupby)
    sizes = adata.obs["cell_type"].value_counts()
    adata = adata[adata.obs["cell_type"].isin(sizes.index[sizes >= 15])].copy()
    sc.pp.filter_genes(adata, min_cells=3)
    return log_normalised(adata)


def splits(adata, seed=0):
    labels = adata.obs["cell_type"]
    for train, test in StratifiedKFold(3, shuffle=True, random_state=seed).split(labels, labels):
        yield adata[train].copy(), adata[test].copy()


def transcriptomes(files, groupby):
    """The files with enough genes to choose from."""
    return {path.stem: a for path in files if (a := prepared(path, groupby)).n_vars > 1000}


def macro_f1(test, predicted):
    truth = test.obs["cell_type"].astype(str)
    predicted = pd.Series(predicted, dtype=object).fillna("unassigned")
    return f1_score(truth, predicted, labels=truth.unique(), average="macro")


def panel_f1(train, test, genes):
    judge = LogisticRegression(class_weight="balanced", max_iter=300)
    judge.fit(train[:, genes].X.toarray(), train.obs["cell_type"].astype(str))
    return macro_f1(test, judge.predict(test[:, genes].X.toarray()))


def our_panel(train, n_genes):
    mb.tl.panel(train, "cell_type", n_genes=n_genes)
    return mb.get.panel_df(train)["names"].tolist()


def in_turn(train, method):
    if method == "COSG":
        cosg.cosg(train, groupby="cell_type", n_genes_user=64, key_added="ranking")
    else:
        sc.tl.rank_genes_groups(train, "cell_type", method=method, n_genes=64, key_added="ranking")
    names, genes = pd.DataFrame(train.uns["ranking"]["names"]), []
    while len(genes) < 64:
        for group in train.obs["cell_type"].value_counts().index:
            genes += [gene for gene in names[group] if gene not in genes][:1]
    return genes


def budgets(report, files, groupby):
    ours, theirs = [], []
    for adata in transcriptomes(files, groupby).values():
        for train, test in splits(adata):
            ours.append([panel_f1(train, test, our_panel(train, n)) for n in BUDGETS])
            rankings = [in_turn(train, method) for method in ("wilcoxon", "t-test", "COSG")]
            theirs.append([[panel_f1(train, test, own[:n]) for n in BUDGETS] for own in rankings])
    if not ours:
        return
    ours, best = np.mean(ours, axis=0), np.mean(theirs, axis=0).max(axis=0)
    for k, n in enumerate(BUDGETS):
        other = min(k + 1, len(BUDGETS) - 1)
        bar, target = (best[other], "as good") if other > k else (0.86, "0.86")
        beside = f"best ranking, {BUDGETS[other]} genes: {best[other]:.3f}"
        report.row(
            f"Mean macro-F1, {n} genes", f"{ours[k]:.4f}", beside, "", target, ours[k] >= bar
        )
    other_splits(report, files, groupby)


def other_splits(report, files, groupby):
    """With seeds that played no part in choosing the panel's constants."""
    scores = [
        [panel_f1(train, test, our_panel(train, n)) for n in BUDGETS]
        for seed in range(10, 15)
        for adata in transcriptomes(files, groupby).values()
        for train, test in splits(adata, seed)
    ]
    by_seed = np.reshape(scores, (5, -1, len(BUDGETS))).mean(axis=1)
    for n, own in zip(BUDGETS, by_seed.T, strict=True):
        spread = f"{own.mean():.3f} ({own.min():.3f} to {own.max():.3f})"
        report.row(f"Mean macro-F1, {n} genes, five other splits", spread)


def nsforest_panels(report, files, groupby):
    from nsforest import nsforesting, pp

    for name, adata in transcriptomes(files, groupby).items():
        train, test = next(splits(adata))
        tables = []

        def run(train=train, tables=tables):
            with contextlib.redirect_stdout(io.StringIO()), tempfile.TemporaryDirectory() as folder:
                data = pp.prep_binary_scores(
                    pp.prep_medians(train.copy(), "cell_type"), "cell_type"
                )
                tables.append(nsforesting.NSForest(data, "cell_type", output_folder=f"{folder}/"))

        took = once(run)
        genes = sorted({gene for own in tables[0]["NSForest_markers"] for gene in own})
        theirs, ours = (panel_f1(train, test, own) for own in (genes, our_panel(train, len(genes))))
        job = f"{name}, {len(genes)} genes"
        report.row(
            f"{job}, macro-F1",
            f"{ours:.3f}",
            f"NS-Forest {theirs:.3f}",
            f"{ours - theirs:+.3f}",
            "+0.10",
            ours >= theirs + 0.1,
        )
        report.speed(job, timed(partial(our_panel, train, len(genes)), 1), "NS-Forest", took, 50)


def our_model(train, n_genes=None):
    if n_genes:
        mb.tl.panel(train, "cell_type", n_genes=n_genes, key_added="markerboost")
    else:
        mb.tl.allboost(train, "cell_type")
    return mb.get.model(train)


def our_labels(model, test):
    return mb.tl.annotate(test, model, copy=True).obs["markerboost_label"].to_numpy()


def labels(report, files, groupby):
    import celltypist

    logging.getLogger("celltypist").setLevel(logging.ERROR)

    def both(train, tests):
        """Their scores and ours on each query, and the seconds of both fits."""
        models = []
        took = once(
            lambda: models.append(
                celltypist.train(train, "cell_type", n_jobs=2, check_expression=False)
            )
        )
        model, rows = our_model(train), []
        for test in tests(model):
            theirs = celltypist.annotate(test, models[0]).predicted_labels["predicted_labels"]
            rows.append(
                [macro_f1(test, our_labels(model, test)), macro_f1(test, theirs.to_numpy())]
            )
        return rows, timed(lambda: our_model(train), 0.5), took

    def thinned(test, model):
        return test[:, ~test.var_names.isin(model.genes[::5])].copy()

    for name, adata in transcriptomes(files, groupby).items():
        runs = [both(train, lambda m, t=test: (t, thinned(t, m))) for train, test in splits(adata)]
        (whole, part), mine, took = (np.mean(own, axis=0) for own in zip(*runs, strict=True))
        report.row(
            f"{name}, macro-F1 of `annotate`",
            f"{whole[0]:.3f}",
            f"CellTypist {whole[1]:.3f}",
            "",
            "as good",
            whole[0] >= whole[1],
        )
        by_panel = np.mean(
            [
                macro_f1(test, our_labels(our_model(train, 100), test))
                for train, test in splits(adata)
            ]
        )
        report.row(
            f"{name}, the same from a panel of 100 genes",
            f"{by_panel:.3f}",
            f"CellTypist {whole[1]:.3f}",
        )
        report.speed(f"{name}, fitting the model", mine, "CellTypist", took, 10)
        report.row(
            f"{name}, query without 20% of our genes",
            f"{part[0]:.3f}",
            f"CellTypist {part[1]:.3f}",
        )
        if "condition" in adata.obs:
            first = adata.obs["condition"] == min(adata.obs["condition"])
            [(ours, theirs)], *_ = both(adata[first].copy(), lambda _, a=adata[~first]: [a.copy()])
            report.row(
                f"{name}, trained on {min(adata.obs['condition'])}, applied to the other cells",
                f"{ours:.3f}",
                f"CellTypist {theirs:.3f}",
            )


def novelty(report, files, groupby):
    for name, adata in transcriptomes(files, groupby).items():
        (train, test), shares = next(splits(adata)), []
        for group in train.obs["cell_type"].unique():
            model = our_model(train[train.obs["cell_type"] != group].copy())
            unassigned, new = pd.isna(our_labels(model, test)), test.obs["cell_type"] == group
            shares.append([unassigned[new].mean(), unassigned[~new].mean()])
        new, known = np.mean(shares, axis=0)
        report.row(
            f"{name}, cells of a left-out type unassigned",
            f"{new:.0%}",
            "",
            "",
            "over 50%",
            new > 0.5,
        )
        report.row(
            f"{name}, cells of known types unassigned",
            f"{known:.1%}",
            "",
            "",
            "under 3%",
            known < 0.03,
        )


def panel_speed(report, files, groupby):
    adata = simulated(100_000, n_groups=30)
    job = "CSR 100,000 × 20,000, 30 groups"
    theirs = timed(
        lambda: illico.asymptotic_wilcoxon(
            adata, is_log1p=True, group_keys="cell_type", n_threads=2
        )
    )
    report.speed(
        f"Panel of 100 genes, {job}", timed(lambda: our_panel(adata, 100)), "illico", theirs, 1
    )
    model, vector = mb.get.model(adata, key="markerboost_panel"), np.ones(adata.n_vars, np.float32)
    took, floor = timed(lambda: mb.tl.annotate(adata, model)), timed(lambda: adata.X @ vector)
    report.row(
        f"`annotate`, {job}",
        seconds(took),
        f"`X @ v` {seconds(floor)}",
        f"{took / floor:.1f} times",
        "3 times",
        took <= 3 * floor,
    )


SECTIONS = {
    "budgets": budgets,
    "nsforest": nsforest_panels,
    "labels": labels,
    "novelty": novelty,
    "panel": panel_speed,
}
