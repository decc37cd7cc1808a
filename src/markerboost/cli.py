"""The command line. Commands import what they need, so that `--help` answers at once."""

from pathlib import Path

import click


@click.group()
@click.version_option(package_name="markerboost")
def main() -> None:
    """Short marker-gene signatures for single-cell clusters."""


@main.command()
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default=".",
    help="The folder for markerboost_demo.png; the current one by default.",
)
def demo(out: Path) -> None:
    """Find markers in the 700 blood cells that come with scanpy, and draw their paths."""
    import matplotlib

    matplotlib.use("agg")
    import matplotlib.pyplot as plt
    import scanpy as sc

    from . import get, pl, tl

    adata = sc.datasets.pbmc68k_reduced()
    tl.allboost(adata, "bulk_labels", use_raw=True)
    signatures = get.marker_dict(adata)
    width = max(map(len, signatures))
    for row in get.summary_df(adata).itertuples():
        genes = " ".join(signatures[row.group]) or f"({row.reason})"
        click.echo(f"{row.group:{width}}  {row.n_cells:3} cells  {genes}")

    pl.paths(adata, show=False)
    figure = out / "markerboost_demo.png"
    try:
        out.mkdir(parents=True, exist_ok=True)
        plt.savefig(figure, dpi=150)
    except OSError as error:
        raise click.FileError(str(figure), error.strerror) from error
    finally:
        plt.close()
    click.echo(f"\nSaved the coefficient paths to {figure}")
