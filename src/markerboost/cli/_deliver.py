"""What every command ends with: its tables, workbook, figures, model and part of the report."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import click
import pandas as pd
from anndata import AnnData

from .. import __version__, _results, get
from .._report.columns import explained
from .._report.parts import make_part
from .._report.view import ResultView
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
    tables: Mapping[str, pd.DataFrame | None]  # `None` for one that was not asked for
    large_tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)  # not for the workbook
    plots: Mapping[str, str] = field(default_factory=dict)  # a function of `pl` for each file
    model: str | None = None
    tiebreakers: bool = True  # of the model


def deliver(adata: AnnData, results: Results, folder: Folder) -> None:
    """A figure, model or report that fails is an error, but the other files are written first."""
    options = folder.options
    failures: Failures = {}
    tables = {name: table for name, table in results.tables.items() if table is not None}
    subset = "".join(f", {column} = {value}" for column, value in options.subset)
    given = {"data": options.data.name + subset, "command": command_line()}
    view = ResultView(adata, results.key, options.gene_symbols, not options.no_figures, given)
    with folder.drafts() as drafts:
        for name, table in {**tables, **results.large_tables}.items():
            _write.csv(table, drafts / f"{name}.csv")
        if not options.csv_only:
            _write.workbook(tables | _explanations(view, tables), drafts / results.workbook)
            if not options.no_figures:
                failures |= _save_figures(view, results.plots, drafts, options.formats)
            if results.model:
                failures |= _save_model(adata, results, drafts / results.model, options)
            view = replace(view, figures=view.figures and not failures)
            failures |= _attempt("report", lambda: folder.add_to_report(make_part(view)))
    click.echo(results.text)
    if failures:
        first = next(iter(failures.values()))
        causes = " ".join(f"No {what}: {error}" for what, error in failures.items())
        raise ValueError(f"Only the other files were written. {causes}") from first


def _explanations(view: ResultView, tables: Mapping[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    settings = {"markerboost": __version__, **view.settings()}
    has_genes = any("names" in table for table in tables.values())
    return {
        "settings": pd.DataFrame(settings.items(), columns=["setting", "value"]),
        "columns": explained(tables, view.symbol_column() if has_genes else None),
    }


def _save_figures(
    view: ResultView, plots: Mapping[str, str], folder: Path, formats: Sequence[str]
) -> Failures:
    # Imported here, so that a command without figures does not load matplotlib.
    from ..pl._layout import TooLargeError
    from . import _figures

    failures: Failures = {}
    for name, function in plots.items():
        draw = partial(view.draw, function)
        paths = [folder / f"{name}.{suffix}" for suffix in formats]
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
