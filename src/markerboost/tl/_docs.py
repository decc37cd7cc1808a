"""The text on the keywords that fitting functions share."""

from .._docs import fill_docs

_DOCS = {
    "filters": """\
mandatory_genes
    Names of genes that are always in the model, without a penalty: a list for all groups, or a
    dict of lists by group. The other genes are chosen for what they add to these.
direction
    `"up"` admits only genes that are higher in the group, with positive coefficients, `"down"`
    only lower ones, and `"both"` any.
min_fraction
    A gene must be detected in this fraction of the group's cells, or of the reference's if it is
    lower in the group. Off for data with negative values.
noise_level
    A bound on the chance that a group with no real marker gets any gene, if cells are
    independent and the labels did not come from these data. Genes that differ only through
    sequencing depth count as noise. `None` admits all.""",
    "min_fold_change": """\
min_fold_change
    How many times higher a gene's mean expression must be in the group, or lower. `"auto"` turns
    down housekeeping genes and faint ones, judged against the group's best genes; it needs log
    values or counts, and a `noise_level`. `None` admits all.""",
    "groups": """\
groups
    The groups to report; all by default. Their signatures are the same either way.
reference
    What each group is compared with: `"rest"`, or one or several groups.""",
    "donors": """\
sample_key
    A column of `obs` with each cell's donor or sample. A gene must then stand out between donors,
    of which the group and its reference each need three. Donors that have both are paired.
    Cross-validation, `tl.stability` and `tl.evaluate` then keep each donor's cells together.
conserved_across
    A column of `obs`, such as a condition. A gene must mark the group within every level that has
    10 cells of the group and 10 of its reference. `get.markers_df` gains columns per level.""",
    "data": """\
layer, use_raw
    Fit a layer, or `.raw`, in place of `adata.X`. By default `.raw` is fitted only if `X` has
    negative values and `.raw` has none.
normalize
    Whether to fit `log1p` of counts per 10,000, computed on the fly. `"auto"` does so if the
    matrix holds counts.
mask_var
    The genes that may be chosen: booleans, or the name of such a column of `var`.
covariates
    Columns of `obs` to adjust for, such as a batch. They never appear as markers.
key_added
    The key in `adata.uns` and `adata.varm`.
copy
    Return a changed copy, and leave `adata` as it is.
n_jobs
    Threads; `sc.settings.n_jobs` by default. The result does not depend on it.""",
}

shared_docs = fill_docs(_DOCS)
