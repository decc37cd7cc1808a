"""What every command ends with: its tables, workbook, figures, model and part of the report."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import click
import pandas as pd
from anndata import AnnData

from .. import __version__, _results, get
from .._report.columns import explained
from .._report.parts import make_part
from .._report.source import Source
from .._results.catalogue import stored_settings
from . import _write
from ._folder import Folder
from ._messages import note
from ._options import Options, command_line

type Failures = dict[str, Exception]


@dataclass(frozen=True, kw_only=True)
class Results:
    key: str  # under which they are stored
    text: str  # for standard output
    workbook: str
    tables: Mapping[str, pd.DataFrame]
    large_tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)  # not for the workbook
    plots: Mapping[str, str] = field(default_factory=dict)  # a function of `pl` for each file
    model: str | None = None
    tiebreakers: bool = True  # of the model


def deliver(adata: AnnData, results: Results, folder: Folder) -> None:
    """A figure, model or report that fails is an error, but the other files are written first."""
    options = folder.options
    failures: Failures = {}
    with folder.drafts() as drafts:
        for name, table in {**results.tables, **results.large_tables}.items():
            _write.csv(table, drafts / f"{name}.csv")
        if not options.csv_only:
            subset = "".join(f", {column} = {value}" for column, value in options.subset)
            given = {"data": options.data.name + subset, "command": command_line()}
            sheets = _with_explanations(adata, results, options, given)
            _write.workbook(sheets, drafts / results.workbook)
            if not options.no_figures:
                failures |= _save_figures(adata, results, drafts, options)
            if results.model:
                failures |= _save_model(adata, results, drafts / results.model, options)
            figures = not (options.no_figures or failures)
            source = Source(adata, results.key, options.gene_symbols, figures, given)
            failures |= _attempt("report", lambda: folder.add_to_report(make_part(source)))
    click.echo(results.text)
    if failures:
        first = next(iter(failures.values()))
        causes = " ".join(f"No {what}: {error}" for what, error in failures.items())
        raise ValueError(f"Only the other files were written. {causes}") from first


def _with_explanations(
    adata: AnnData, results: Results, options: Options, given: Mapping[str, str]
) -> dict[str, pd.DataFrame]:
    settings = {"markerboost": __version__, **given, **stored_settings(adata, results.key)}
    has_genes = any("names" in table for table in results.tables.values())
    source = Source(adata, results.key, options.gene_symbols)
    symbols = source.symbol_column() if has_genes else None
    return {
        **results.tables,
        "settings": pd.DataFrame(settings.items(), columns=["setting", "value"]),
        "columns": explained(results.tables, symbols),
    }


def _save_figures(adata: AnnData, results: Results, folder: Path, options: Options) -> Failures:
    # Imported here, so that a command without figures does not load matplotlib.
    from .. import pl
    from ..pl._layout import TooLargeError
    from . import _figures

    failures: Failures = {}
    for name, function in results.plots.items():
        plot = getattr(pl, function)
        has_genes = "gene_symbols" in inspect.signature(plot).parameters
        symbols = {"gene_symbols": options.gene_symbols} if has_genes else {}
        draw = partial(plot, adata, key=results.key, show=False, **symbols)
        paths = [folder / f"{name}.{suffix}" for suffix in options.formats]
        failures |= _attempt(f"{name} figure", partial(_figures.save, draw, paths), TooLargeError)
    return failures


def _save_model(adata: AnnData, results: Results, path: Path, options: Options) -> Failures:
    def save() -> None:
        get.model(
            adata,
            key=results.key,
            tiebreakers=results.tiebreakers,
            gene_symbols=options.gene_symbols,
            n_jobs=options.n_jobs,
        ).save(path)

    no_genes = _results.read(adata, results.key).table("markers").empty
    return _attempt(path.name, save, *[ValueError] * no_genes)


def _attempt(what: str, write: Callable[[], None], *expected: type[Exception]) -> Failures:
    """Return a failure in place of raising it. One that is `expected` is only noted."""
    try:
        write()
    except OSError:  # the folder is at fault, so nothing in it can be trusted
        raise
    except expected as error:
        note(f"No {what}: {error}")
    except Exception as error:
        return {what: error}
    return {}
