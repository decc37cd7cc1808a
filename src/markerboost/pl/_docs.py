"""The text on the keywords that plots share."""

from collections.abc import Callable
from inspect import cleandoc
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

_DOCS = {
    "key": "key\n    The `key_added` of the fit.",
    "groups": "groups\n    The groups to draw, in this order; all by default.",
    "gene_symbols": "gene_symbols\n    A column of `var` to label the genes with.",
    "panels": """\
ncols
    Panels per row.
ax
    Axes to draw into, if there is one group to draw.
show
    Show the figure. If false, return its axes, one per group.""",
    "single": """\
ax
    Axes to draw into. By default a figure is made to fit the labels.
show
    Show the figure. If false, return its axes.""",
}


def shared_docs(function: F) -> F:
    """Fill the lines of a docstring that name a shared text in braces."""
    function.__doc__ = cleandoc(function.__doc__ or "").format(**_DOCS)
    return function
