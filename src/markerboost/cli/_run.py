"""What the commands do: read, call the library, write."""

from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
from anndata import AnnData
from natsort import natsorted

from .. import get, tl
from .._inputs.expression import takes_raw
from .._report import report
from .._report.view import ResultView
from .._results.annotation import read_labels
from .._results.model import load_model
from ._deliver import Results, deliver
from ._folder import Folder
from ._gene_lists import GeneLists
from ._messages import note
from ._options import (
    AnnotateOptions,
    AutoencoderOptions,
    FindOptions,
    FitOptions,
    PanelOptions,
    ResponseOptions,
    TreeOptions,
)
from ._read import opened


def tree(options: TreeOptions) -> None:
    folder = Folder("tree", options)
    symbols = options.gene_symbols
    with opened(options, options.covariates) as adata:
        key = _free_key(adata, "markerboost_tree")
        keywords, _ = _fit_keywords(adata, options)
        tl.tree(adata, options.hierarchy, key_added=key, **keywords, **options.given("keep"))
        splits = get.splits_df(adata, key=key, gene_symbols=symbols)
        for column in ("left_clusters", "right_clusters"):
            splits[column] = splits[column].map("; ".join)
        # In the order in which --labels will read them, so that they keep their colours.
        adata.obs[key] = adata.obs[key].cat.reorder_categories(
            natsorted(adata.obs[key].unique().dropna())
        )
        merged = adata.obs[key].rename("merged")
        sizes = merged.value_counts(sort=False)
        if len(sizes) == 1 and options.known_markers:
            note("All clusters were merged. Names come from comparing groups, so there are none.")
        names = _names(adata, key, options) if len(sizes) > 1 else None
        results = Results(
            key=key,
            tables={
                "splits": splits,
                "split_markers": get.markers_df(adata, key=key, gene_symbols=symbols),
                "merged": merged.rename_axis("cell").reset_index(),
                "merged_names": names,
            },
            workbook="tree.xlsx",
            plots={"tree": "tree"},
            text=_aligned(sizes.index.tolist(), sizes.tolist()),
        )
        deliver(adata, results, folder)


def find(options: FindOptions) -> None:
    folder = Folder("find", options)
    symbols = options.gene_symbols
    solver = options.given("stepno", "nu", "csf", "alpha")
    solver |= options.given("direction", "min_fraction", "min_fold_change", "noise_level")
    solver = {name: None if value == "none" else value for name, value in solver.items()}
    resampling = options.given("rng", "n_jobs")
    with opened(options, options.covariates) as adata:
        keywords, lists = _fit_keywords(adata, options)
        keywords |= options.given("conserved_across")
        getattr(tl, options.method)(adata, mandatory_genes=lists.include, **keywords, **solver)
        names = _names(adata, "markerboost", options)
        genes = None
        if options.explain:
            genes = get.genes_df(
                adata, options.explain, gene_symbols=symbols, n_jobs=options.n_jobs
            )

        checks: dict[str, pd.DataFrame] = {}
        if options.stability:
            tl.stability(adata, **resampling, **options.given("n_subsamples"))
            checks["stability"] = get.stability_df(adata, gene_symbols=symbols)
        if options.evaluate:
            folds = options.given("n_folds")
            tl.evaluate(adata, tiebreakers=options.tiebreakers, **resampling, **folds)
            checks["confusion"] = get.confusion_df(adata).reset_index(allow_duplicates=True)
        tables = {
            "markers": get.markers_df(adata, gene_symbols=symbols),
            "summary": get.summary_df(adata),
            "names": names,
            "genes": genes,
            "alternatives": get.alternatives_df(adata, gene_symbols=symbols),
            "paths": get.path_df(adata, gene_symbols=symbols),
            **checks,
        }
        results = Results(
            key="markerboost",
            tables=tables,
            workbook="markers.xlsx",
            plots={name: name for name in ["dotplot", "coefficients", "paths", *checks]},
            model="model.json",
            tiebreakers=options.tiebreakers,
            text=_signatures_text(adata, symbols),
        )
        deliver(adata, results, folder)


def responses(options: ResponseOptions) -> None:
    folder = Folder("responses", options)
    key = "markerboost_responses"
    with opened(options, options.covariates) as adata:
        keywords, _ = _fit_keywords(adata, options)
        keywords |= options.given("reference", "min_fraction", "min_fold_change", "noise_level")
        tl.responses(adata, within=options.within, **keywords)
        summary = get.summary_df(adata, key=key)
        has_one_condition = summary["group"].nunique() == 1
        if not (has_one_condition or options.no_figures or options.csv_only):
            note("The report has a figure for each condition. For one as a file, pass --group.")
        genes = get.responses_df(adata, gene_symbols=options.gene_symbols)
        remarks = [
            f"{row.n_genes} genes, {row.n_specific} its own" if row.n_genes else f"({row.reason})"
            for row in summary.itertuples()
        ]
        rows = summary["within"] + ", " + summary["group"]
        results = Results(
            key=key,
            tables={"responses": genes, "response_summary": summary},
            workbook="responses.xlsx",
            plots={"responses": "responses"} if has_one_condition else {},
            text=_aligned(rows.tolist(), summary["n_cells"].tolist(), remarks),
        )
        deliver(adata, results, folder)


def panel(options: PanelOptions) -> None:
    folder = Folder("panel", options)
    key = "markerboost_panel"
    symbols = options.gene_symbols
    with opened(options, options.covariates) as adata:
        keywords, lists = _fit_keywords(adata, options)
        keywords |= options.given("max_share", "min_per_group", "min_fraction")
        # An included gene that the data lack is on the assay all the same, and takes a place.
        include = [*lists.include, *lists.unknown(options.include)]
        prefer = lists.names(options.prefer)
        tl.panel(adata, include=include, prefer=prefer, skip_missing=True, **keywords)
        genes = get.panel_df(adata, gene_symbols=symbols)
        tables = {
            "panel": genes,
            "panel_summary": get.summary_df(adata, key=key),
            "panel_groups": get.markers_df(adata, key=key, gene_symbols=symbols),
            "panel_scores": get.panel_scores_df(adata),
            "panel_confusion": get.confusion_df(adata, key=key).reset_index(allow_duplicates=True),
        }
        accuracy, f1 = genes[["accuracy", "macro_f1"]].iloc[-1]
        names = " ".join(ResultView(adata, key, symbols).genes(get.panel_df)["names"])
        results = Results(
            key=key,
            tables=tables,
            workbook="panel.xlsx",
            plots={"panel": "panel", "panel_dotplot": "dotplot", "panel_confusion": "confusion"},
            model="panel_model.json",
            text=f"{names}\nHeld-out accuracy {accuracy:.3f}, macro F1 {f1:.3f}",
        )
        deliver(adata, results, folder)


def annotate(options: AnnotateOptions) -> None:
    folder = Folder("annotate", options)
    model = load_model(options.model)
    with opened(options) as query:
        key = _free_key(query, "markerboost_label")
        tl.annotate(
            query,
            model,
            key_added=key,
            **options.given("gene_symbols", "gene_map", "majority_by", "adapt", "strictness"),
            **options.given("layer", "use_raw", "normalize", "n_jobs"),
        )
        labels = read_labels(query, key)
        sizes = [*labels["label"].value_counts(sort=False), labels["label"].isna().sum()]
        probabilities = pd.DataFrame(np.asarray(query.obsm[key]), columns=model.groups)
        probabilities.insert(0, "cell", query.obs_names, allow_duplicates=True)
        results = Results(
            key=key,
            tables={
                "labels": labels.reset_index(names="cell"),
                "label_counts": pd.DataFrame({"label": [*model.groups, ""], "n_cells": sizes}),
                "populations": get.populations_df(query, key=key),
            },
            large_tables={"probabilities": probabilities},
            workbook="labels.xlsx",
            plots={"labels": "labels"},
            text=_aligned([*model.groups, "(unassigned)"], sizes),
        )
        deliver(query, results, folder)


def autoencoder(options: AutoencoderOptions) -> None:
    folder = Folder("autoencoder", options)
    key = "markerboost_latent"
    symbols = options.gene_symbols
    with opened(options, options.covariates) as adata:
        keywords, lists = _data_keywords(adata, options)
        keywords |= options.given("n_dims", "stepno")
        tl.autoencoder(adata, mandatory_genes=lists.include, **keywords)
        checks = {}
        if options.stability:
            given = options.given("sample_key", "n_subsamples")
            tl.stability(adata, key=key, rng=options.rng, n_jobs=options.n_jobs, **given)
            checks["program_stability"] = get.stability_df(adata, key=key, gene_symbols=symbols)
        summary = get.summary_df(adata, key=key)
        genes = ResultView(adata, key, symbols).genes(get.markers_df)
        rising = genes[genes["coefficient"] > 0].groupby("group")["names"].agg(" ".join)
        lines = [
            f"{row.group}  {rising.get(row.group, f'({row.reason})')}"
            for row in summary.itertuples()
        ]
        scores = pd.DataFrame(adata.obsm[key], adata.obs_names, summary["group"])
        results = Results(
            key=key,
            tables={
                "programs": summary,
                "program_genes": get.markers_df(adata, key=key, gene_symbols=symbols),
                **checks,
            },
            large_tables={"program_scores": scores.reset_index(names="cell")},
            workbook="programs.xlsx",
            plots={"programs": "coefficients"},
            text="\n".join(lines),
        )
        deliver(adata, results, folder)


def demo(out: Path) -> None:
    import scanpy as sc

    from .. import pl
    from . import _figures

    adata = sc.datasets.pbmc68k_reduced()
    tl.allboost(adata, "bulk_labels", layer="counts", normalize=True)
    click.echo(_signatures_text(adata))
    path = out / "markerboost_demo.png"
    page = path.with_suffix(".html")
    try:
        out.mkdir(parents=True, exist_ok=True)
        _figures.save(partial(pl.paths, adata, show=False), [path], dpi=150)
        report(adata, page, title="700 blood cells")
    except OSError as error:
        raise click.FileError(str(path), error.strerror) from error
    click.echo(f"\nSaved the coefficient paths to {path}, and a report to {page}")


def _free_key(adata: AnnData, key: str) -> str:
    """The file's `obs` may hold an earlier result, whose record in `uns` was not read."""
    while adata.obs.columns.astype(str).str.startswith(key).any():
        key += "_new"
    return key


def _data_keywords(adata: AnnData, options: FitOptions) -> tuple[dict[str, Any], GeneLists]:
    """The keywords that the tools share, and the lists for those that they do not."""
    use_raw = takes_raw(adata, options.layer, options.use_raw, options.normalize)
    lists = GeneLists(adata, options, use_raw)
    keywords = options.given("layer", "normalize", "n_jobs", "covariates")
    return keywords | {"use_raw": use_raw, "mask_var": lists.mask}, lists


def _fit_keywords(adata: AnnData, options: FitOptions) -> tuple[dict[str, Any], GeneLists]:
    """The same for the tools that compare groups."""
    keywords, lists = _data_keywords(adata, options)
    keywords |= options.given("groupby", "groups", "reference", "sample_key", "n_genes", "rng")
    if options.reference == ("rest",):
        del keywords["reference"]
    return keywords, lists


def _names(adata: AnnData, key: str, options: FitOptions) -> pd.DataFrame | None:
    if options.known_markers is None:
        return None
    given = options.given("tissue", "gene_symbols", "n_jobs")
    tl.name_groups(adata, options.known_markers, key=key, **given)
    return get.names_df(adata, key=key)


def _signatures_text(adata: AnnData, gene_symbols: str | None = None) -> str:
    shown = ResultView(adata, "markerboost", gene_symbols).symbol_column()
    signatures = get.marker_dict(adata, gene_symbols=shown)
    summary = get.summary_df(adata)
    genes = [" ".join(signatures[row.group]) or f"({row.reason})" for row in summary.itertuples()]
    return _aligned(summary["group"].tolist(), summary["n_cells"].tolist(), genes)


def _aligned(groups: list[str], sizes: list[int], remarks: list[str] | None = None) -> str:
    width = max(map(len, groups))
    digits = len(str(max(sizes)))
    return "\n".join(
        f"{group:{width}}  {size:{digits}} cells  {remark}".rstrip()
        for group, size, remark in zip(groups, sizes, remarks or [""] * len(groups), strict=True)
    )
