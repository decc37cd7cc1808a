"""The text on the keywords that plots share."""

from .._docs import fill_docs

_DOCS = {
    "key": "key\n    The `key_added` of the fit.",
    "groups": "groups\n    The groups to draw, in this order; all by default.",
    "gene_symbols": "gene_symbols\n    A column of `var` to label the genes with.",
    "standardize": """\
standardize
    Draw each coefficient times its gene's standard deviation, so that genes can be compared.
    If false, draw the coefficients, which are largest for genes that vary little.""",
    "panels": """\
ncols
    Panels per row.
ax
    Axes to draw into, if there is one group to draw.
show
    Show the figure. If false, return its axes, one per group. By default
    `sc.settings.autoshow` decides.""",
    "single": """\
ax
    Axes to draw into. By default a figure is made to fit the labels.
show
    Show the figure. If false, return its axes. By default `sc.settings.autoshow` decides.""",
}

shared_docs = fill_docs(_DOCS)
