"""What the commands do: read, call the library, write."""

import uuid
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
from anndata import AnnData

from .. import get, pl, tl
from .._inputs.cells import obs_column
from .._inputs.expression import gene_table
from .._inputs.genes import gene_names, take_mask
from .._results.model import load_model
from ..pl._limits import MAX_PANELS
from . import _read, _write
from ._folder import Folder
from ._messages import note

Given = dict[str, Any]  # a command's options that have a value

_MATRIX = ("layer", "use_raw", "normalize", "n_jobs")
_FIT = (*_MATRIX, "groups", "reference", "covariates", "n_genes", "rng")
_SOLVER = ("stepno", "nu", "csf", "alpha", "direction", "min_fraction", "noise_level")


def find(given: Given, folder: Folder) -> None:
    symbols, keywords = _pick(given, "gene_symbols"), _pick(given, *_FIT, *_SOLVER)
    resampling = _pick(given, "sample_key", "rng", "n_jobs")
    if keywords.get("noise_level") == "none":
        keywords["noise_level"] = None
    with _opened(given) as adata:
        if "sample_key" in given:  # a misspelt one should not cost a fit
            obs_column(adata, given["sample_key"])
        include, mask = _genes(adata, given)
        fit = getattr(tl, given["method"])
        fit(adata, given["groupby"], mandatory_genes=include, mask_var=mask, **keywords)

        extra: dict[str, pd.DataFrame] = {}
        plots = dict.fromkeys(["dotplot", "coefficients", "paths"], symbols)
        if given["stability"]:
            tl.stability(adata, **resampling, **_pick(given, "n_subsamples"))
            extra["stability"] = get.stability_df(adata, **symbols)
            plots["stability"] = symbols
        if given["evaluate"]:
            tl.evaluate(adata, **resampling, **_pick(given, "n_folds"))
            extra["confusion"] = get.confusion_df(adata).reset_index(allow_duplicates=True)
            plots["confusion"] = {}
        tables = {
            "markers": get.markers_df(adata, **symbols),
            "summary": get.summary_df(adata),
            "alternatives": get.alternatives_df(adata, **symbols),
            "paths": get.path_df(adata, **symbols),
            **extra,
        }
        with folder.drafts() as drafts:
            _save_tables(tables, drafts / "markers.xlsx", given)
            failures = _save_extras(adata, "markerboost", plots, drafts / "model.json", given)
    _echo_signatures(adata, **symbols)
    _fail_for(failures)


def panel(given: Given, folder: Folder) -> None:
    key, symbols = "markerboost_panel", _pick(given, "gene_symbols")
    with _opened(given) as adata:
        include, mask = _genes(adata, given)
        tl.panel(adata, given["groupby"], include=include, mask_var=mask, **_pick(given, *_FIT))
        tables = {
            "panel": get.panel_df(adata, **symbols),
            "panel_groups": get.markers_df(adata, key=key, **symbols),
            "panel_scores": get.panel_scores_df(adata),
        }
        with folder.drafts() as drafts:
            _save_tables(tables, drafts / "panel.xlsx", given)
            plots = {"panel": symbols}
            failures = _save_extras(adata, key, plots, drafts / "panel_model.json", given)
    genes = tables["panel"]
    click.echo(" ".join(genes[given.get("gene_symbols", "names")]))
    accuracy, f1 = genes[["accuracy", "macro_f1"]].iloc[-1]
    click.echo(f"Held-out accuracy {accuracy:.3f}, macro F1 {f1:.3f}")
    _fail_for(failures)


def annotate(given: Given, folder: Folder) -> None:
    model = load_model(given["model"])
    # The data may hold labels from an earlier run under the usual key.
    key = uuid.uuid4().hex
    with _opened(given) as query:
        keywords = _pick(given, *_MATRIX, "gene_symbols", "majority_by")
        tl.annotate(query, model, key_added=key, **keywords)
    labels = query.obs[[key, f"{key}_confidence"]].set_axis(["label", "confidence"], axis=1)
    # Unassigned cells have the code -1, and come last.
    sizes = np.roll(np.bincount(labels["label"].cat.codes + 1, minlength=len(model.groups) + 1), -1)
    counts = pd.DataFrame({"label": [*model.groups, ""], "n_cells": sizes})
    with folder.drafts() as drafts:
        tables = {"labels": labels.reset_index(names="cell"), "label_counts": counts}
        _save_tables(tables, drafts / "labels.xlsx", given)
        header = ["cell", *model.groups]
        _write.matrix_csv(header, query.obs_names, query.obsm[key], drafts / "probabilities.csv")
    names = [*model.groups, "(unassigned)"]
    width, digits = max(map(len, names)), len(str(sizes.max()))
    for name, size in zip(names, sizes, strict=True):
        click.echo(f"{name:{width}}  {size:{digits}} cells")


def demo(out: Path) -> None:
    import scanpy as sc

    from ._figures import render

    adata = sc.datasets.pbmc68k_reduced()
    tl.allboost(adata, "bulk_labels", use_raw=True)
    _echo_signatures(adata)
    path = out / "markerboost_demo.png"
    try:
        out.mkdir(parents=True, exist_ok=True)
        write = render(partial(pl.paths, adata, show=False), [path], dpi=150)
        write()
    except OSError as error:
        raise click.FileError(str(path), error.strerror) from error
    click.echo(f"\nSaved the coefficient paths to {path}")


def _pick(given: Given, *names: str) -> Given:
    return {name: given[name] for name in names if name in given}


def _opened(given: Given) -> Any:
    columns = _pick(given, "groupby", "sample_key", "majority_by").values()
    return _read.opened(
        given["data"], given.get("layer"), given["use_raw"], given.get("from_disk"),
        [*columns, *given.get("covariates", ())],
    )  # fmt: skip


def _genes(adata: AnnData, given: Given) -> tuple[list[str], pd.Series]:
    """The genes that must be in the result, and the mask of those that may."""
    var = gene_table(adata, given.get("layer"), given["use_raw"])
    symbols = gene_names(var, given.get("gene_symbols"))
    lists = {
        name: _read.listed_genes(path, var.index, symbols, skip_unknown=given["skip_unknown_genes"])
        for name, path in _pick(given, "include", "exclude", "candidates").items()
    }
    include, exclude = (lists.get(name, np.empty(0, int)) for name in ("include", "exclude"))
    for gene in symbols[np.intersect1d(include, exclude)]:
        raise ValueError(f"{gene!r} is both in --include and in --exclude.")
    allowed = take_mask(adata, given.get("mask_var"), var)
    if "candidates" in lists:
        allowed &= np.isin(np.arange(len(var)), lists["candidates"])
    allowed[include], allowed[exclude] = True, False
    return var.index[include].tolist(), pd.Series(allowed, var.index)


def _save_tables(tables: Mapping[str, pd.DataFrame], workbook: Path, given: Given) -> None:
    for name, table in tables.items():
        _write.csv(table, workbook.with_name(f"{name}.csv"))
    if not given["csv_only"]:
        _write.workbook(tables, workbook)


def _save_extras(
    adata: AnnData, key: str, plots: Mapping[str, Given], model: Path, given: Given
) -> dict[str, Exception]:
    """Write the model, and the `plots` of `pl` with their options.

    The tables are worth having even if these fail.
    """
    failures: dict[str, Exception] = {}
    if given["csv_only"]:
        return failures

    def attempt(what: str, write: Callable[[], None], *, expected: bool) -> None:
        try:
            write()
        except OSError:  # the folder is at fault, so nothing in it can be trusted
            raise
        except Exception as error:
            if expected and isinstance(error, ValueError):
                note(f"No {what}: {error}")
            else:
                failures[what] = error

    summary = get.summary_df(adata, key=key)
    crowded = max(len(summary), obs_column(adata, given["groupby"]).nunique()) > MAX_PANELS
    build = partial(get.model, adata, key=key, **_pick(given, "gene_symbols", "n_jobs"))
    writing: dict[str, Future[None]] = {}
    # Compressing an image takes as long as drawing one, and can run beside the next.
    with ThreadPoolExecutor(1) as pool:

        def start(name: str) -> None:
            from ._figures import render

            paths = [model.with_name(f"{name}.{suffix}") for suffix in given["formats"]]
            draw = partial(getattr(pl, name), adata, show=False, **plots[name])
            writing[name] = pool.submit(render(draw, paths))
            if given.get("n_jobs") == 1:
                wait(writing.values())

        for name in () if given["no_figures"] else plots:
            attempt(f"{name} figure", partial(start, name), expected=crowded)
        attempt(model.name, lambda: build().save(model), expected=not summary["n_genes"].any())
    for name, future in writing.items():
        attempt(f"{name} figure", future.result, expected=crowded)
    return failures


def _fail_for(failures: Mapping[str, Exception]) -> None:
    if failures:
        first = next(iter(failures.values()))
        causes = " ".join(f"No {what}: {error}" for what, error in failures.items())
        raise ValueError(f"Only the other files were written. {causes}") from first


def _echo_signatures(adata: AnnData, gene_symbols: str | None = None) -> None:
    signatures, summary = get.marker_dict(adata, gene_symbols=gene_symbols), get.summary_df(adata)
    width, digits = max(map(len, signatures)), len(str(summary["n_cells"].max()))
    for row in summary.itertuples():
        genes = " ".join(signatures[row.group]) or f"({row.reason})"
        click.echo(f"{row.group:{width}}  {row.n_cells:{digits}} cells  {genes}")
