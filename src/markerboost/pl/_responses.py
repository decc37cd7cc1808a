"""The responses of all cell types in one figure."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.transforms import ScaledTranslation, blended_transform_factory

from .. import _checks, _results, get
from ..get._names import shown_column
from . import _layout as layout
from ._docs import shared_docs
from ._dots import MAX_GENES, Dots, Marks, draw_dots
from ._groups import group_colours
from ._layout import FONT, GREY, PLAIN, Heading

# In inches.
_BARS, _GAP = 1.0, 0.2


@shared_docs
def responses(
    adata: AnnData,
    group: Any = None,
    *,
    key: str = "markerboost_responses",
    n_genes: int = 3,
    n_shared: int = 8,
    gene_symbols: str | None = None,
    cmap: Any = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> dict[str, Axes] | None:
    """Draw the result of `tl.responses`: the shared genes, each type's, and the types' ranks.

    A dot's colour is the gene's effect in that type, and its size the share of donors that agree.
    It has a black outline if the gene is in the type's response. The axes are returned by name.

    Parameters
    ----------
    group
        The condition to draw, if the result has several.
    {key}
    n_genes, n_shared
        The most genes in each direction: of each type's, and of the shared ones.
    {gene_symbols}
    cmap
        A matplotlib colour map.
    {single}
    """
    n_genes = _checks.whole_number("n_genes", n_genes, least=0)
    n_shared = _checks.whole_number("n_shared", n_shared, least=0)
    result = _results.read(adata, key, responses=True)
    table = get.responses_df(adata, group, all_types=True, key=key, gene_symbols=gene_symbols)
    table["position"] = result.table("responses", group)["position"]
    summary = get.summary_df(adata, key=key)
    groups = result.select(group)
    # An unused category leaves nothing to choose.
    used = set(summary["group"][summary["n_cells"] > 0])
    groups = [name for name in groups if name in used] or groups
    if len(groups) > 1:
        raise ValueError(f"Choose one of the conditions {_checks.listing(groups)} as group.")
    summary = summary[summary["group"] == groups[0]].set_index("within")
    columns = _columns(table, n_genes, n_shared)
    if columns.empty:
        reasons = set(summary["reason"]) - {""}
        reason = reasons.pop() if len(reasons) == 1 else "get.summary_df says why"
        return layout.finish({"mainplot_ax": layout.note(ax, "No genes", reason)}, show)
    if len(columns) > MAX_GENES:
        raise layout.TooLargeError(
            f"There are {len(columns):,} genes; the limit is {MAX_GENES:,}. Pass a lower n_genes."
        )

    def wide(values: pd.Series) -> Any:
        by_type = values.astype(float).set_axis([table["within"], table["position"]]).unstack()
        return by_type.reindex(index=summary.index, columns=columns["position"]).to_numpy()

    colours = group_colours(adata, result.params["within"], list(summary.index))
    runs = columns.groupby(["shared", "within"], sort=False).size()
    has_donors = "n_samples" in table
    unit = "standard deviations" if result.params["scale"] == "signed" else "log2 fold change"
    dots = Dots(
        means=wide(table["effect"]),
        fractions=wide(table["n_samples_agree"] / table["n_samples"]) if has_donors else None,
        rows=[Heading(*row) for row in colours.items()],
        genes=columns[shown_column(adata, result, gene_symbols) or "names"].tolist(),
        runs=[Heading("Shared", GREY) if s else Heading(t, colours[t]) for s, t in runs.index],
        run_lengths=runs.tolist(),
        marks=Marks(
            outlined=wide(table["responds"]) == 1,
            colour_title=f"{layout.one_line(groups[0])}:\n{unit}",
            size_title="Donors that\nagree (%)",
            room=_BARS + _GAP,
        ),
    )
    axes = draw_dots(dots, standard_scale=None, swap_axes=False, cmap=cmap, ax=ax)
    main = axes["mainplot_ax"]
    for row in np.flatnonzero(~summary.index.isin(table["within"])):
        reason = summary["reason"].iloc[row]
        main.text(0.2, row + 0.5, reason, size=FONT, c=GREY, va="center", clip_on=True, **PLAIN)
    axes["separation_ax"] = _bars(main, summary["separation"].to_numpy(), list(colours.values()))
    return layout.finish(axes, show)


def _columns(table: pd.DataFrame, n_genes: int, n_shared: int) -> pd.DataFrame:
    """A row for each gene to draw: the shared ones, then each type's, higher ones first."""
    table = table.assign(down=table["effect"] < 0, place=table.groupby("within").cumcount())
    listed = table[table["responds"]]
    # The shared genes have the same places in every type.
    shared = listed[listed["shared"]].drop_duplicates("position").sort_values(["down", "place"])
    shared = shared.groupby("down").head(n_shared).assign(within="")
    specific = listed[~listed["shared"]].groupby(["within", "down"]).head(n_genes)
    order = np.lexsort((specific["down"], specific["within"].factorize()[0]))
    return pd.concat([shared, specific.iloc[order]])


def _bars(main: Axes, separations: Any, colours: list[Any]) -> Axes:
    """To the right of the dots."""
    corner = ScaledTranslation(1, 0, main.transAxes)  # type: ignore[arg-type]
    transform = blended_transform_factory(main.figure.dpi_scale_trans + corner, main.transAxes)
    ax = main.inset_axes((_GAP, 0, _BARS - 0.1, 1), transform=transform)
    rows = np.arange(len(separations)) + 0.5
    lengths = np.nan_to_num(separations).clip(0)
    ax.barh(rows, lengths, 0.7, color=colours, lw=0)
    for row in rows[np.isnan(separations)]:
        ax.text(0, row, " not ranked", size=FONT, c=GREY, va="center")
    layout.number_axis(ax.xaxis, "Held-out\nseparation (SD)", bins=3)
    ax.set(xlim=(0, max(lengths.max(), 1)), ylim=main.get_ylim(), yticks=[])
    return ax
