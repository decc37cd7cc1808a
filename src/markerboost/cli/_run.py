"""What the commands do: read, call the library, write."""

import uuid
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
from anndata import AnnData

from .. import get, tl
from .._inputs.cells import obs_column
from .._inputs.expression import gene_table
from .._inputs.genes import gene_names, take_mask
from .._results.model import load_model
from .._types import Ints
from . import _read, _write
from ._folder import Folder
from ._messages import note
from ._options import AnnotateOptions, FindOptions, FitOptions, Options


def find(options: FindOptions) -> None:
    folder = Folder("find", options, [options.include, options.exclude, options.candidates])
    symbols = options.gene_symbols
    solver = _given(
        stepno=options.stepno,
        nu=options.nu,
        csf=options.csf,
        alpha=options.alpha,
        direction=options.direction,
        min_fraction=options.min_fraction,
        noise_level=options.noise_level,
    )
    if options.noise_level == "none":
        solver["noise_level"] = None
    resampling = _given(sample_key=options.sample_key, rng=options.rng, n_jobs=options.n_jobs)
    with _opened(options) as adata:
        if options.sample_key is not None:  # a misspelt one should fail before the fit
            obs_column(adata, options.sample_key)
        include, mask = _genes(adata, options)
        fit = getattr(tl, options.method)
        fit(adata, mandatory_genes=include, mask_var=mask, **_fit_keywords(options), **solver)

        checks: dict[str, pd.DataFrame] = {}
        if options.stability:
            tl.stability(adata, **resampling, **_given(n_subsamples=options.n_subsamples))
            checks["stability"] = get.stability_df(adata, gene_symbols=symbols)
        if options.evaluate:
            tl.evaluate(adata, **resampling, **_given(n_folds=options.n_folds))
            checks["confusion"] = get.confusion_df(adata).reset_index(allow_duplicates=True)
        tables = {
            "markers": get.markers_df(adata, gene_symbols=symbols),
            "summary": get.summary_df(adata),
            "alternatives": get.alternatives_df(adata, gene_symbols=symbols),
            "paths": get.path_df(adata, gene_symbols=symbols),
            **checks,
        }
        plots = ["dotplot", "coefficients", "paths", *checks]
        with folder.drafts() as drafts:
            _save_tables(tables, drafts / "markers.xlsx", options)
            failures = _save_figures(adata, plots, drafts, options)
            failures |= _save_model(adata, "markerboost", drafts / "model.json", options)
    _echo_signatures(adata, symbols)
    _fail_for(failures)


def panel(options: FitOptions) -> None:
    folder = Folder("panel", options, [options.include, options.exclude, options.candidates])
    key = "markerboost_panel"
    symbols = options.gene_symbols
    with _opened(options) as adata:
        include, mask = _genes(adata, options)
        tl.panel(adata, include=include, mask_var=mask, **_fit_keywords(options))
        genes = get.panel_df(adata, gene_symbols=symbols)
        tables = {
            "panel": genes,
            "panel_groups": get.markers_df(adata, key=key, gene_symbols=symbols),
            "panel_scores": get.panel_scores_df(adata),
        }
        with folder.drafts() as drafts:
            _save_tables(tables, drafts / "panel.xlsx", options)
            failures = _save_figures(adata, ["panel"], drafts, options)
            failures |= _save_model(adata, key, drafts / "panel_model.json", options)
    click.echo(" ".join(genes[symbols or "names"]))
    accuracy, f1 = genes[["accuracy", "macro_f1"]].iloc[-1]
    click.echo(f"Held-out accuracy {accuracy:.3f}, macro F1 {f1:.3f}")
    _fail_for(failures)


def annotate(options: AnnotateOptions) -> None:
    folder = Folder("annotate", options, [options.model])
    model = load_model(options.model)
    # The data may hold labels from an earlier run under the usual key.
    key = uuid.uuid4().hex
    with _opened(options) as query:
        tl.annotate(
            query,
            model,
            gene_symbols=options.gene_symbols,
            majority_by=options.majority_by,
            key_added=key,
            **_matrix_keywords(options),
        )
    labels = query.obs[[key, f"{key}_confidence"]].set_axis(["label", "confidence"], axis=1)
    sizes = [*labels["label"].value_counts(sort=False), labels["label"].isna().sum()]
    tables = {
        "labels": labels.reset_index(names="cell"),
        "label_counts": pd.DataFrame({"label": [*model.groups, ""], "n_cells": sizes}),
    }
    probabilities = pd.DataFrame(np.asarray(query.obsm[key]), columns=model.groups)
    probabilities.insert(0, "cell", query.obs_names, allow_duplicates=True)
    with folder.drafts() as drafts:
        _save_tables(tables, drafts / "labels.xlsx", options)
        _write.csv(probabilities, drafts / "probabilities.csv")
    names = [*model.groups, "(unassigned)"]
    width = max(map(len, names))
    digits = len(str(max(sizes)))
    for name, size in zip(names, sizes, strict=True):
        click.echo(f"{name:{width}}  {size:{digits}} cells")


def demo(out: Path) -> None:
    import scanpy as sc

    from .. import pl
    from . import _figures

    adata = sc.datasets.pbmc68k_reduced()
    tl.allboost(adata, "bulk_labels", layer="counts", normalize=True)
    _echo_signatures(adata)
    path = out / "markerboost_demo.png"
    try:
        out.mkdir(parents=True, exist_ok=True)
        _figures.save(partial(pl.paths, adata, show=False), [path], dpi=150)
    except OSError as error:
        raise click.FileError(str(path), error.strerror) from error
    click.echo(f"\nSaved the coefficient paths to {path}")


def _given(**keywords: Any) -> dict[str, Any]:
    """Those that the user gave, so that the library's defaults hold for the others."""
    return {name: value for name, value in keywords.items() if value not in (None, ())}


def _matrix_keywords(options: Options) -> dict[str, Any]:
    return _given(
        layer=options.layer,
        use_raw=options.use_raw,
        normalize=options.normalize,
        n_jobs=options.n_jobs,
    )


def _fit_keywords(options: FitOptions) -> dict[str, Any]:
    return _matrix_keywords(options) | _given(
        groupby=options.groupby,
        groups=options.groups,
        reference=None if options.reference == ("rest",) else options.reference,
        covariates=options.covariates,
        n_genes=options.n_genes,
        rng=options.rng,
    )


def _opened(options: Options) -> AbstractContextManager[AnnData]:
    return _read.opened(
        options.data, layer=options.layer, use_raw=options.use_raw, from_disk=options.from_disk
    )


def _genes(adata: AnnData, options: FitOptions) -> tuple[list[str], pd.Series]:
    """The genes that must be in the result, and the mask of those that may."""
    var = gene_table(adata, options.layer, options.use_raw)
    symbols = gene_names(var, options.gene_symbols)

    def listed(path: Path | None) -> Ints:
        if path is None:
            return np.empty(0, int)
        return _read.listed_genes(path, var.index, symbols, skip_unknown=options.skip_unknown_genes)

    include = listed(options.include)
    exclude = listed(options.exclude)
    if len(both := symbols[np.intersect1d(include, exclude)]):
        raise ValueError(f"{both[0]!r} is both in --include and in --exclude.")
    allowed = take_mask(adata, options.mask_var, var)
    if options.candidates is not None:
        allowed &= np.isin(np.arange(len(var)), listed(options.candidates))
    allowed[include] = True
    allowed[exclude] = False
    return var.index[include].tolist(), pd.Series(allowed, var.index)


def _save_tables(tables: Mapping[str, pd.DataFrame], workbook: Path, options: Options) -> None:
    for name, table in tables.items():
        _write.csv(table, workbook.with_name(f"{name}.csv"))
    if not options.csv_only:
        _write.workbook(tables, workbook)


def _save_figures(
    adata: AnnData, plots: list[str], folder: Path, options: FitOptions
) -> dict[str, Exception]:
    """Write these plots of `pl`, and return the failures."""
    if options.csv_only or options.no_figures:
        return {}
    # Imported here, so that a command without figures does not load matplotlib.
    from .. import pl
    from ..pl._layout import MAX_PANELS
    from . import _figures

    too_many = (
        obs_column(adata, options.groupby).astype("category").cat.categories.size > MAX_PANELS
    )
    failures = {}
    for name in plots:
        symbols = {} if name == "confusion" else {"gene_symbols": options.gene_symbols}
        draw = partial(getattr(pl, name), adata, show=False, **symbols)
        paths = [folder / f"{name}.{suffix}" for suffix in options.formats]
        failures |= _attempt(
            f"{name} figure", partial(_figures.save, draw, paths), may_refuse=too_many
        )
    return failures


def _save_model(adata: AnnData, key: str, path: Path, options: Options) -> dict[str, Exception]:
    if options.csv_only:
        return {}

    def save() -> None:
        get.model(adata, key=key, gene_symbols=options.gene_symbols, n_jobs=options.n_jobs).save(
            path
        )

    return _attempt(path.name, save, may_refuse=get.markers_df(adata, key=key).empty)


def _attempt(what: str, write: Callable[[], None], *, may_refuse: bool) -> dict[str, Exception]:
    """Return a failure in place of raising it, since the tables are worth having all the same.

    With `may_refuse`, a `ValueError` is expected, and only noted.
    """
    try:
        write()
    except OSError:  # the folder is at fault, so nothing in it can be trusted
        raise
    except Exception as error:
        if not (may_refuse and isinstance(error, ValueError)):
            return {what: error}
        note(f"No {what}: {error}")
    return {}


def _fail_for(failures: Mapping[str, Exception]) -> None:
    if failures:
        first = next(iter(failures.values()))
        causes = " ".join(f"No {what}: {error}" for what, error in failures.items())
        raise ValueError(f"Only the other files were written. {causes}") from first


def _echo_signatures(adata: AnnData, gene_symbols: str | None = None) -> None:
    signatures = get.marker_dict(adata, gene_symbols=gene_symbols)
    summary = get.summary_df(adata)
    width = max(map(len, signatures))
    digits = len(str(summary["n_cells"].max()))
    for row in summary.itertuples():
        genes = " ".join(signatures[row.group]) or f"({row.reason})"
        click.echo(f"{row.group:{width}}  {row.n_cells:{digits}} cells  {genes}")
