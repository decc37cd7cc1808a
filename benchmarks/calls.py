"""Every public call on one input, and its peers.

A call is a function that prepares what is not timed, and returns what is.
"""

import logging
from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import scanpy as sc
from scipy import sparse

import markerboost as mb
from markerboost.cli import main

from .common import log_normalised
from .scripts import BY, label, rank, saved
from .shapes import sized

PANEL_GENES, CACHED_GENES, MOST_DRAWN = 20, 1000, 100
SOFTMAX = {"objective": "multi:softprob", "alpha": 0.01, "reg_lambda": 0.001}


class Case:
    """One shape's data, and what is derived from it."""

    def __init__(self, shape, folder):
        self.shape, self.folder, self.adata = shape, folder, shape.make()
        self.adjusted = {"covariates": shape.covariates}
        self.boosted = {"stepno": shape.stepno, **self.adjusted}
        self.codes = self.adata.obs[BY].cat.codes.to_numpy()
        self.drawn = list(self.adata.obs[BY].cat.categories[:MOST_DRAWN])
        self.adata.obsm["scores"] = np.eye(self.codes.max() + 1)[self.codes]

    def given(self, adata=None):
        """Writing to a view makes it a copy, so each run needs a new one."""
        adata = self.adata if adata is None else adata
        return adata[np.arange(adata.n_obs)] if self.shape.view else adata

    @cached_property
    def tiny(self):
        (self.folder / "tiny").mkdir()
        return Case(self.shape._replace(make=sized(200, 200, 3), stepno=2), self.folder / "tiny")

    @cached_property
    def logged(self):
        """For peers, which get counts normalised for free, and keep their results apart."""
        if self.shape.counts:
            return log_normalised(self.adata.copy())
        return sc.AnnData(self.adata.X, obs=self.adata.obs.copy(), var=self.adata.var.copy())

    @cached_property
    def ranked(self):
        """Only the groups that are drawn: ranking a thousand is slow."""
        sc.tl.rank_genes_groups(self.logged, BY, groups=self.drawn, method="t-test")
        return self.logged

    @cached_property
    def arrays(self):
        """The arguments of `allboost`. A covariate is a set of mandatory columns."""
        x, options = self.adata.X, {"stepno": self.shape.stepno}
        if self.shape.covariates:
            levels = pd.get_dummies(self.adata.obs[self.shape.covariates], drop_first=True)
            x = sparse.hstack([x, sparse.csr_matrix(levels, dtype=x.dtype)], format="csr")
            options["mandatory_features"] = np.arange(self.adata.n_vars, x.shape[1])
        return {"sourcemat": x, "targetmat": self.adata.obsm["scores"], **options}

    @cached_property
    def file(self):
        plain = sc.AnnData(self.adata.X, obs=self.adata.obs, var=self.adata.var)
        plain.write_h5ad(self.folder / "data.h5ad")
        return self.folder / "data.h5ad"

    @cached_property
    def model(self):
        return mb.get.model(self.adata)

    @cached_property
    def model_file(self):
        self.model.save(self.folder / "model.json")
        return self.folder / "model.json"


class Peer(NamedTuple):
    name: str
    prepare: Callable
    slow: bool = False  # whether to run it in a child process, and stop it early
    patience: float = 1.0  # a multiple of the usual wait for it


class Call(NamedTuple):
    prepare: Callable
    peers: tuple[Peer, ...] = ()
    needs: tuple[str, ...] = ()  # the calls whose results it reads


def on_data(function, *arguments, options=lambda case: {}):
    return lambda case: lambda: function(case.given(), *arguments, **options(case))


def for_peer(function, *arguments, **options):
    def prepare(case):
        adata = case.logged
        return lambda: function(case.given(adata), *arguments, **options)

    return prepare


def cosg(case):
    import cosg

    return for_peer(cosg.cosg, groupby=BY, n_genes_user=min(50, case.adata.n_vars))(case)


def illico(case):
    import illico
    import loguru

    loguru.logger.disable("illico")
    adata, options = case.logged, {"is_log1p": True, "group_keys": BY, "n_threads": 2}

    def run():
        # It refuses a view.
        illico.asymptotic_wilcoxon(
            case.given(adata).copy() if case.shape.view else adata, **options
        )

    return run


def structboost(name, case):
    import structboost

    from .allboost import structboost_inputs

    adata = case.adata
    if not sparse.issparse(adata.X):
        # It refuses constant genes.
        adata = adata[:, adata.X.any(axis=0)].copy()

    def run():
        matrix, targets, fixed = structboost_inputs(adata, case.shape.covariates)
        options = {"mandatory_features": fixed, "stepno": case.shape.stepno}
        if name == "stability_selection":
            options["n_subsamples"] = case.shape.n_subsamples
        return getattr(structboost, name)(matrix, targets, **options)

    return run


def xgboost(case):
    import xgboost

    options = {"booster": "gblinear", "updater": "shotgun", "num_class": case.codes.max() + 1}
    return lambda: xgboost.train(SOFTMAX | options, xgboost.DMatrix(case.adata.X, case.codes), 10)


def celltypist_train(case):
    import celltypist

    logging.getLogger("celltypist").setLevel(logging.ERROR)
    return for_peer(celltypist.train, BY, check_expression=False)(case)


def celltypist_model(case):
    """The time to apply it depends on its size alone, so two cells a group and one pass do."""
    import celltypist

    logging.getLogger("celltypist").setLevel(logging.ERROR)
    few = case.logged[case.adata.obs.groupby(BY, observed=True).cumcount() < 2].copy()
    return celltypist.train(few, BY, check_expression=False, max_iter=1, solver="lbfgs")


def celltypist_annotate(case):
    import celltypist

    return for_peer(celltypist.annotate, celltypist_model(case))(case)


def celltypist_files(case):
    """The data, a folder and a model."""
    model, file = case.folder / "celltypist.pkl", case.file
    celltypist_model(case).write(str(model))
    if case.shape.counts:  # it takes no counts from an h5ad file
        case.logged.write_h5ad(file := case.folder / "logged.h5ad")
    return file, case.folder, model


def celltypist_script(case, workbook=False):
    return partial(label, *celltypist_files(case), workbook)


def scanpy_table(case):
    adata = case.ranked
    return lambda: sc.get.rank_genes_groups_df(case.given(adata), None)


def scanpy_ranking_plot(case, n_genes=20):
    adata = case.ranked
    draw = partial(sc.pl.rank_genes_groups, groups=case.drawn, n_genes=n_genes, show=False)
    return lambda: saved(lambda: draw(case.given(adata)))


def scanpy_long_ranking_plot(case):
    """With as many names as the mean signature has."""
    return scanpy_ranking_plot(case, round(mb.get.summary_df(case.adata)["n_genes"].mean()))


def dotted(case):
    """The options of both dot plots. A thousand rows are too many, so those are merged."""
    few = len(case.drawn) < MOST_DRAWN
    return {"groupby": BY if few else "lineage", "n_genes": 4 if few else 1}


def scanpy_dotplot(case):
    adata, options = case.logged, dotted(case)
    genes = mb.get.marker_dict(case.adata, n_genes=options["n_genes"])
    genes = {group: genes[group] for group in case.drawn if genes[group]}
    draw = partial(sc.pl.dotplot, var_names=genes, groupby=options["groupby"], show=False)
    return lambda: saved(lambda: draw(case.given(adata)))


def scanpy_script(case, figures=False, extras=False):
    figures = figures and len(case.drawn) < MOST_DRAWN
    return partial(rank, case.file, case.folder, figures, extras, case.shape.counts)


def plot(function, options=lambda case: {}):
    def prepare(case):
        own = {"groups": case.drawn, "show": False, **options(case)}
        return lambda: saved(lambda: function(case.given(), **own))

    return prepare


def array_paths(case):
    arrays = case.arrays | {"targetmat": case.arrays["targetmat"][:, :MOST_DRAWN]}
    path = mb.allboost(**arrays, return_history=True)[1].beta_path
    return lambda: saved(lambda: mb.plot_boosting_coefficient_paths(path))


def command(name, options):
    """Run in this process. The `commands` section starts one for each."""

    def prepare(case):
        words = [name, case.file, "--out", case.folder / name, "--overwrite", *options(case)]
        return partial(main, list(map(str, words)), standalone_mode=False)

    return prepare


def grouping(case):
    return ["--groupby", BY, *["--covariate", case.shape.covariates] * bool(case.shape.covariates)]


def find(*flags):
    return command("find", lambda c: [*grouping(c), "--stepno", c.shape.stepno, *flags])


def annotate(*flags):
    return command("annotate", lambda c: ["--model", c.model_file, *flags])


def beside_celltypist(name, prepare):
    # Its first run in a child takes several times as long as later ones.
    return (Peer(name, prepare, slow=True, patience=2.5),)


def beside_structboost(name):
    return (Peer("structboost", partial(structboost, name), slow=True),)


FIT = ("tl.allboost",)
STABLE, EVALUATED = (*FIT, "tl.stability"), (*FIT, "tl.evaluate")
T_TEST = Peer("t-test", for_peer(sc.tl.rank_genes_groups, BY, method="t-test"))
LOGREG = Peer("logreg", for_peer(sc.tl.rank_genes_groups, BY, method="logreg"), slow=True)
RANKING_PLOT = (Peer("scanpy", scanpy_ranking_plot),)
LONG_PLOT = (Peer("scanpy", scanpy_long_ranking_plot),)

#: The calls of each table.
TABLES = {
    "Arrays": {
        "allboost": Call(
            lambda c: partial(mb.allboost, **c.arrays), beside_structboost("allboost")
        ),
        "stability_selection": Call(
            lambda c: partial(
                mb.stability_selection, **c.arrays, n_subsamples=c.shape.n_subsamples
            ),
            beside_structboost("stability_selection"),
        ),
        "compute_covariance_cache": Call(
            lambda c: partial(mb.compute_covariance_cache, c.adata.X[:, :CACHED_GENES])
        ),
        "gblinear(num_round=10)": Call(
            lambda c: partial(mb.gblinear, c.adata.X, c.codes, num_round=10, **SOFTMAX),
            (Peer("XGBoost", xgboost, slow=True),),
        ),
        "gblinear": Call(lambda c: partial(mb.gblinear, c.adata.X, c.codes, **SOFTMAX)),
    },
    "Fits": {
        "tl.allboost": Call(
            on_data(mb.tl.allboost, BY, options=lambda c: c.boosted), (Peer("COSG", cosg), T_TEST)
        ),
        "tl.gblinear": Call(
            on_data(mb.tl.gblinear, BY, options=lambda c: {"key_added": "linear", **c.adjusted}),
            (LOGREG,),
        ),
        "tl.panel": Call(
            on_data(mb.tl.panel, BY, options=lambda c: {"n_genes": PANEL_GENES, **c.adjusted}),
            (Peer("illico", illico),),
        ),
        "tl.programs": Call(on_data(mb.tl.programs, "scores", options=lambda c: c.boosted)),
        "tl.stability": Call(on_data(mb.tl.stability), needs=FIT),
        "tl.evaluate": Call(on_data(mb.tl.evaluate), needs=FIT),
    },
    "Models": {
        "get.model": Call(
            on_data(mb.get.model), (Peer("CellTypist", celltypist_train, slow=True),), FIT
        ),
        "tl.annotate": Call(
            lambda c: on_data(mb.tl.annotate, c.model)(c),
            (Peer("CellTypist", celltypist_annotate, slow=True),),
            FIT,
        ),
        "save, load_model": Call(
            lambda c: partial(lambda file: mb.load_model(file).save(file), c.model_file), needs=FIT
        ),
        "tl.to_rank_genes_groups": Call(on_data(mb.tl.to_rank_genes_groups), needs=FIT),
    },
    "Tables": {
        "get.markers_df": Call(
            on_data(mb.get.markers_df, options=lambda c: {"group": c.drawn}),
            (Peer("scanpy", scanpy_table),),
            FIT,
        ),
        **{
            f"get.{name}": Call(on_data(getattr(mb.get, name)), needs=needs)
            for name, needs in {
                "marker_dict": FIT,
                "summary_df": FIT,
                "path_df": FIT,
                "alternatives_df": FIT,
                "stability_df": STABLE,
                "confusion_df": EVALUATED,
                "panel_df": ("tl.panel",),
                "panel_scores_df": ("tl.panel",),
            }.items()
        },
    },
    "Plots": {
        "pl.dotplot": Call(plot(mb.pl.dotplot, dotted), (Peer("scanpy", scanpy_dotplot),), FIT),
        "pl.paths": Call(plot(mb.pl.paths), RANKING_PLOT, FIT),
        "pl.coefficients": Call(plot(mb.pl.coefficients), LONG_PLOT, FIT),
        "pl.stability": Call(plot(mb.pl.stability), LONG_PLOT, STABLE),
        "pl.confusion": Call(plot(mb.pl.confusion), RANKING_PLOT, EVALUATED),
        "pl.panel": Call(plot(mb.pl.panel), RANKING_PLOT, ("tl.panel",)),
        "plot_boosting_coefficient_paths": Call(array_paths, RANKING_PLOT),
    },
    "Commands": {
        "find --csv-only": Call(find("--csv-only"), (Peer("scanpy, CSV alone", scanpy_script),)),
        "find --no-figures": Call(
            find("--no-figures"),
            (Peer("scanpy, workbook and model", partial(scanpy_script, extras=True)),),
        ),
        "find": Call(find(), (Peer("scanpy with figures", partial(scanpy_script, figures=True)),)),
        "panel": Call(command("panel", lambda c: [*grouping(c), "--n-genes", PANEL_GENES])),
        "annotate --csv-only": Call(
            annotate("--csv-only"),
            beside_celltypist("CellTypist, CSV alone", celltypist_script),
            FIT,
        ),
        "annotate": Call(
            annotate(),
            beside_celltypist("CellTypist, workbook", partial(celltypist_script, workbook=True)),
            FIT,
        ),
    },
}
CALLS = {name: call for calls in TABLES.values() for name, call in calls.items()}
