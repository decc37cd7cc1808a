"""Readers: stored results as tables."""

from ._tables import alternatives_df, marker_dict, markers_df, path_df, summary_df

__all__ = ["alternatives_df", "marker_dict", "markers_df", "path_df", "summary_df"]
