"""Plots of stored results. They read through `get`."""

from ._paths import paths

__all__ = ["paths"]
