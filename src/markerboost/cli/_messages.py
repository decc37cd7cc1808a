"""Errors and warnings as single lines, in the words of the command line."""

import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

# The library's messages name Python keywords, which are replaced by these options.
_OPTIONS = {
    "normalize=False": "--no-normalize",
    "normalize=True": "--normalize",
    "use_raw=True": "--raw",
    "use_raw=False": "--no-raw",
    "min_fold_change": "--min-fold-change",
    "either layer": "either --layer",
    "layer=": "--layer",
    "gene_symbols=": "--gene-symbols ",
    'stepno="cv"': "--stepno cv",
    'alpha="cv"': "--alpha cv",
    "mask_var": "--mask-var, --candidates or --exclude",
    "n_genes=": "--n-genes ",
    "n_genes": "--n-genes",
    "max_share": "--max-share",
    "min_per_group=": "--min-per-group ",
    "min_per_group": "--min-per-group",
    "get.summary_df and pl.confusion": "panel_summary.csv",
    "gene_map": "--gene-map",
    "strictness": "--strictness",
    "get.populations_df": "populations.csv",
    "n_dims": "--n-dims",
    "n_jobs": "--n-jobs",
    "n_folds": "--n-folds",
    "n_subsamples": "--n-subsamples",
    "min_fraction": "--min-fraction",
    "noise_level": "--noise-level",
    "conserved_across": "--conserved-across",
    "sample_key": "--sample-key",
}
# Not in quotes or in a path: `n_genes` is also a common name for a column.
_KEYWORD = re.compile(rf"(?<!\S)({'|'.join(map(re.escape, _OPTIONS))})(?:(?<==)|(?![\w/]))")
# Advice on editing an AnnData, and the options that do the same.
_ADVICE = {
    r"For codes, make it categorical: .*": "Name it in --categorical or in --numeric.",
    r"see obs\['markerboost_label\w*'\]": "see the status in labels.csv",
    r"For a continuous target use .* categorical\.": "For labels, name it in --categorical.",
}


def one_line(message: object) -> str:
    text = " ".join(line.strip() for line in str(message).splitlines())
    for advice, replacement in _ADVICE.items():
        text = re.sub(advice, replacement, text)
    return _KEYWORD.sub(lambda match: _OPTIONS[match[1]], text)


def note(message: object, *_: Any, **__: Any) -> None:
    click.echo(f"Note: {one_line(message)}", err=True)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())


@contextmanager
def _as_notes() -> Iterator[None]:
    logger = logging.getLogger("markerboost")
    handler = _Notes()
    logger.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = note
            yield
    finally:
        logger.removeHandler(handler)


@contextmanager
def _without_usage() -> Iterator[None]:
    try:
        yield
    except click.UsageError as error:
        # With a context, click would print the usage too.
        raise click.UsageError(" ".join(error.format_message().split())) from None


class TerseGroup(click.Group):
    """Commands that report a mistake in one line."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not args:  # click shows the help, by way of a usage error
            return super().parse_args(ctx, args)
        with _without_usage():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with _without_usage(), _as_notes():
                return super().invoke(ctx)
        except (ValueError, TypeError, OSError, MemoryError) as error:
            # click ends quietly on a broken pipe, as after `| head`.
            if ctx.params["traceback"] or isinstance(error, BrokenPipeError):
                raise
            raise click.ClickException(one_line(error) or type(error).__name__) from error
