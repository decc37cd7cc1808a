"""The options that commands share. One that is not given is None, and left to the library."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import click

from ._folder import FIGURE_FORMATS

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
Decorator = Callable[[Any], Any]


def number_or(kind: type, word: Literal["cv", "none"]) -> dict[str, Any]:
    """The settings of an option that takes a number or one word."""

    def convert(ctx: click.Context, param: click.Parameter, text: str | None) -> Any:
        try:
            return text if text in (None, word) else kind(text)
        except ValueError:
            number = "a whole number" if kind is int else "a number"
            raise click.BadParameter(f"{text!r} is neither {number} nor {word!r}.") from None

    return {"callback": convert, "metavar": f"{'N' if kind is int else 'X'}|{word}"}


def _together(*decorators: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


# fmt: off
files = _together(
    click.argument("data", type=click.Path(exists=True, path_type=Path)),
    click.option("--out", required=True, type=click.Path(file_okay=False, path_type=Path),
                 metavar="DIR", help="The folder for the results; made if need be."),
    click.option("--overwrite", is_flag=True,
                 help="Replace this command's earlier results in that folder."),
    click.option("--csv-only", is_flag=True,
                 help="Write the CSV files and nothing else, which is quickest."),
)

groupby = click.option("--groupby", required=True, metavar="KEY",
                       help="The column of obs with the labels.")

matrix = _together(
    click.option("--layer", metavar="NAME", help="Use this layer in place of X."),
    click.option("--raw", "use_raw", is_flag=True, help="Use .raw in place of X."),
    click.option("--normalize/--no-normalize", default=None,
                 help="Whether to log-normalise on the fly. By default, if the values are counts."),
    click.option("--gene-symbols", metavar="COLUMN",
                 help="The column of var with the names to use for genes."),
    click.option("--from-disk/--in-memory", default=None,
                 help="Whether to leave the matrix on disk. By default, if it is above 2 GiB."),
    click.option("--n-jobs", type=int, metavar="N", help="Threads; all usable cores by default."),
)

fit = _together(
    click.option("--group", "groups", multiple=True, metavar="NAME",
                 help="Only this group. May be repeated."),
    click.option("--reference", multiple=True, metavar="NAME",
                 help="Compare with this group, not with all the rest. May be repeated."),
    click.option("--covariate", "covariates", multiple=True, metavar="KEY",
                 help="A column of obs to adjust for, such as a batch. May be repeated."),
    click.option("--include", type=FILE, help="Genes that must be in the result, one a line."),
    click.option("--exclude", type=FILE, help="Genes that may not be chosen, one a line."),
    click.option("--candidates", type=FILE, help="The only genes to choose from, one a line."),
    click.option("--skip-unknown-genes", is_flag=True,
                 help="Go on if these lists name genes that the data lack."),
    click.option("--mask-var", metavar="COLUMN",
                 help="A true/false column of var with the genes to choose from."),
    click.option("--figure-format", "formats", type=click.Choice(FIGURE_FORMATS), multiple=True,
                 default=["png"], help="png by default. May be repeated."),
    click.option("--no-figures", is_flag=True, help="Draw nothing, which saves most of the time."),
    click.option("--seed", "rng", type=click.IntRange(min=0), default=0, metavar="N",
                 help="For folds and half-samples; 0 by default."),
)
# fmt: on
