"""Plots of stored results. They read through `get`."""

from ._bars import coefficients, stability
from ._confusion import confusion
from ._dotplot import dotplot
from ._labels import labels
from ._panel import panel
from ._paths import paths
from ._responses import responses
from ._tree import tree

__all__ = [
    "coefficients",
    "confusion",
    "dotplot",
    "labels",
    "panel",
    "paths",
    "responses",
    "stability",
    "tree",
]
