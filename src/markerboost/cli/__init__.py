"""The command line. Commands import what they need, so that `--help` answers at once."""

import io
import sys
from pathlib import Path
from typing import Any

import click

from . import _options as shared
from ._messages import TerseGroup

_DATA = (
    "DATA holds counts or log-normalised values: an h5ad, h5mu, loom or 10x h5 file, a zarr "
    "store, or the folder of a 10x matrix.mtx."
)


@click.group(cls=TerseGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="markerboost")
@click.option("--traceback", is_flag=True, help="Show where an error arose, for a bug report.")
def main(traceback: bool) -> None:
    """Short marker-gene signatures for single-cell clusters."""
    # A name that the output's encoding lacks must not fail a finished command.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


@main.command(epilog=_DATA)
@click.option(
    "--groupby",
    "hierarchy",
    required=True,
    multiple=True,
    metavar="KEY",
    help="The column of obs with the clusters. Repeat it, coarsest first, for a tree of your own.",
)
@shared.files
@click.option(
    "--keep",
    type=click.Choice(["distinct", "graded", "all"]),
    help="The weakest kind of split that is not merged; distinct by default.",
)
@click.option("--n-genes", type=int, metavar="N", help="The genes for each side of a split.")
@shared.naming
@shared.candidates
@shared.matrix
def tree(**values: Any) -> None:
    """Judge which clusters are real, and merge the others.

    The results are report.html, tables (as CSV, and together in tree.xlsx) and a figure. To use
    the merged labels in another command, give it --labels DIR/merged.csv --groupby merged.
    """
    from . import _run

    _run.tree(shared.TreeOptions(**values))


@main.command(epilog=_DATA)
@shared.groupby
@shared.files
@click.option(
    "--method",
    type=click.Choice(["allboost", "gblinear"]),
    default="allboost",
    help="Componentwise boosting (the default), or a sparse classifier.",
)
@click.option("--n-genes", type=int, metavar="N", help="Run until each group has this many genes.")
@click.option(
    "--stepno",
    **shared.number_or(int, "cv"),
    help="allboost: steps per group (20), or cv to cross-validate.",
)
@click.option("--nu", type=float, metavar="X", help="allboost: the size of a step (0.1).")
@click.option(
    "--csf",
    type=float,
    metavar="X",
    help="allboost: below 1 favours new genes, above 1 those already chosen (0.9).",
)
@click.option(
    "--alpha",
    **shared.number_or(float, "cv"),
    help="gblinear: the L1 penalty to stop at, or cv to cross-validate.",
)
@click.option(
    "--direction",
    type=click.Choice(["up", "down", "both"]),
    help="Genes that are higher in the group (the default), lower, or either.",
)
@click.option(
    "--min-fraction",
    type=float,
    metavar="X",
    help="The share of a group's cells in which a gene must be detected (0.1).",
)
@click.option(
    "--min-fold-change",
    **shared.number_or(float, "none"),
    help="How many times higher a gene must be. By default, judged against the group's best genes.",
)
@click.option(
    "--noise-level",
    **shared.number_or(float, "none"),
    help="A bound on the chance that a group with no real marker gets one (0.05).",
)
@click.option(
    "--sample-key",
    metavar="KEY",
    help="The column of obs with the donors. Genes must hold across them, as must the checks.",
)
@click.option(
    "--conserved-across",
    metavar="KEY",
    help="A column of obs, such as a condition. Genes must mark a group within each of its levels.",
)
@click.option("--stability", is_flag=True, help="Count how often genes return in half-samples.")
@click.option("--evaluate", is_flag=True, help="Score the model on held-out cells.")
@click.option(
    "--tiebreakers/--no-tiebreakers",
    default=True,
    help="Whether the model has further genes for close groups (the default), or only the markers.",
)
@click.option("--n-subsamples", type=int, metavar="N", help="For --stability: half-samples (100).")
@click.option("--n-folds", type=int, metavar="N", help="For --evaluate: folds (5).")
@click.option(
    "--explain",
    multiple=True,
    metavar="GENE",
    help="Say in genes.csv where this gene was chosen, or why not. May be repeated.",
)
@shared.naming
@shared.comparison
@shared.include
@shared.candidates
@shared.seed
@shared.matrix
def find(**values: Any) -> None:
    """Find a short marker signature for each group.

    The results are report.html, tables (as CSV, and together in markers.xlsx), figures,
    and model.json for `annotate`.
    """
    from . import _run

    _run.find(shared.FindOptions(**values))


@main.command(epilog=_DATA)
@click.option(
    "--groupby", required=True, metavar="KEY", help="The column of obs with the conditions."
)
@click.option(
    "--within", required=True, metavar="KEY", help="The column of obs with the cell types."
)
@click.option(
    "--reference",
    required=True,
    multiple=True,
    metavar="NAME",
    help="The condition to compare with, such as the control. May be repeated.",
)
@click.option(
    "--sample-key",
    metavar="KEY",
    help="The column of obs with the donors. Without it, their differences pass for responses.",
)
@shared.files
@click.option(
    "--group", "groups", multiple=True, metavar="NAME", help="Only this condition. May be repeated."
)
@click.option("--n-genes", type=int, metavar="N", help="The most genes in each direction (10).")
@click.option(
    "--min-fraction",
    type=float,
    metavar="X",
    help="The share of a type's cells in which a gene must be detected (0.1).",
)
@click.option(
    "--min-fold-change", type=float, metavar="X", help="How many times higher or lower (1.5)."
)
@click.option("--noise-level", type=float, metavar="X", help="The false discovery rate (0.05).")
@shared.candidates
@shared.seed
@shared.matrix
def responses(**values: Any) -> None:
    """Find what a condition changes in each cell type.

    The results are report.html, tables (as CSV, and together in responses.xlsx) and a figure.
    """
    from . import _run

    _run.responses(shared.ResponseOptions(**values))


@main.command(epilog=_DATA)
@shared.groupby
@click.option(
    "--n-genes",
    type=int,
    metavar="N",
    help="The size of the panel, included genes counted. Without it, --include is only scored.",
)
@shared.files
@click.option(
    "--max-share",
    type=float,
    metavar="X",
    help="The most of any group's counts that the panel may hold, such as 0.05.",
)
@click.option(
    "--min-per-group", type=int, metavar="N", help="The fewest positive markers for each group."
)
@click.option(
    "--min-fraction",
    type=float,
    metavar="X",
    help="The share of some group's cells in which a gene must be detected (0.1).",
)
@click.option("--prefer", type=shared.FILE, help="Genes to choose where they cost little.")
@click.option(
    "--sample-key", metavar="KEY", help="The column of obs with the donors, to score on whole ones."
)
@shared.comparison
@shared.include
@shared.candidates
@shared.seed
@shared.matrix
def panel(**values: Any) -> None:
    """Choose N genes that together tell all groups apart.

    The results are report.html, tables (as CSV, and together in panel.xlsx), figures,
    and panel_model.json for `annotate`.
    """
    from . import _run

    _run.panel(shared.PanelOptions(**values))


@main.command(epilog=_DATA)
@click.option("--model", type=shared.FILE, required=True, help="A model from `find` or `panel`.")
@shared.files
@click.option(
    "--majority-by",
    metavar="KEY",
    help="A column of obs with clusters; cells get their cluster's commonest label.",
)
@click.option(
    "--gene-map",
    type=shared.FILE,
    help="A table that pairs the data's genes with the model's, as for orthologues.",
)
@click.option(
    "--strictness",
    type=float,
    metavar="X",
    help="How readily a cell is left without a label (1). At 0, none is.",
)
@click.option(
    "--adapt/--no-adapt",
    default=True,
    help="Whether to learn from the data as a whole (the default), or score each cell alone.",
)
@shared.matrix
def annotate(**values: Any) -> None:
    """Label cells with a model from `find` or `panel`.

    The results are report.html, tables (as CSV, and together in labels.xlsx), a figure, and each
    group's probability in probabilities.csv.
    """
    from . import _run

    _run.annotate(shared.AnnotateOptions(**values))


@main.command(epilog=_DATA)
@shared.files
@click.option("--n-dims", type=int, metavar="N", help="The most programs to find (10).")
@click.option("--stepno", type=int, metavar="N", help="Steps for each; more give more genes (50).")
@click.option("--stability", is_flag=True, help="Count how often they return in half-samples.")
@click.option("--n-subsamples", type=int, metavar="N", help="For --stability: half-samples (100).")
@click.option(
    "--sample-key", metavar="KEY", help="For --stability: the column of obs with the donors."
)
@shared.include
@shared.candidates
@shared.seed
@shared.matrix
def autoencoder(**values: Any) -> None:
    """Find gene programs without labels, and score each cell on them.

    The results are report.html, tables (as CSV, and together in programs.xlsx), a figure, and
    the cells' scores in program_scores.csv.
    """
    from . import _run

    _run.autoencoder(shared.AutoencoderOptions(**values))


@main.command()
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default=".",
    help="The folder for markerboost_demo.png and .html; the current one by default.",
)
def demo(out: Path) -> None:
    """Find markers in the 700 blood cells that come with scanpy, and draw their paths."""
    from . import _run

    _run.demo(out)
