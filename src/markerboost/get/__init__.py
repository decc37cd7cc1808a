"""Readers: stored results as tables."""

from ._genes import genes_df
from ._model import model
from ._panel import panel_df, panel_scores_df
from ._populations import populations_df
from ._responses import responses_df
from ._tables import (
    alternatives_df,
    confusion_df,
    marker_dict,
    markers_df,
    path_df,
    stability_df,
    summary_df,
)
from ._tree import names_df, splits_df

__all__ = [
    "alternatives_df",
    "confusion_df",
    "genes_df",
    "marker_dict",
    "markers_df",
    "model",
    "names_df",
    "panel_df",
    "panel_scores_df",
    "path_df",
    "populations_df",
    "responses_df",
    "splits_df",
    "stability_df",
    "summary_df",
]
