"""Signatures as long tables, each a dict of columns. Names are values, never keys."""

from collections.abc import Mapping, Sequence

import numpy as np

from .._inputs.dataset import Inputs
from .._inputs.expression import Expression
from .._methods.refits import Stop
from .._methods.signatures import SideMeans, Signature
from .._types import Array, Floats, Ints

Table = dict[str, Array]

# Files do not keep the order of a dict. `position` is a gene's column in the fitted matrix.
COLUMNS = {
    "summary": [
        "within", "group", "rank", "separation", "auroc", "n_cells", "n_genes", "n_specific",
        "reason", "n_candidates", "n_reference", "n_samples", "n_left_out", "alpha", "found",
        "n_markers", "share", "variance_share", "heldout_r2", "heldout_r2_pca",
    ],
    "markers": [
        "group", "names", "position", "coefficient", "importance", "step", "logfoldchanges",
        "pct_nz_group", "pct_nz_reference", "mean", "std", "mandatory",
    ],
    "path": ["group", "step", "names", "position", "coefficient", "rank"],
    "alternatives": [
        "group", "names", "position", "alternative", "alternative_position", "correlation",
        "strength", "fit_retained",
    ],
    "levels": [
        "group", "position", "level", "logfoldchanges", "pct_nz_group", "pct_nz_reference",
    ],
    "responses": [
        "within", "group", "names", "position", "shared", "effect", "standard_error",
        "n_samples_agree", "n_samples", "responds",
    ],
    "stability": [
        "group", "names", "position", "frequency", "stable", "coefficient_mean", "coefficient_sd",
        "sign_agreement", "n_samples_higher", "n_samples",
    ],
    "stability_summary": [
        "group", "dimension_frequency", "n_stable", "expected_false_positives", "stability_note",
    ],
    "evaluation_summary": ["group", "precision", "recall", "f1", "auroc"],
    "panel": [
        "names", "position", "group", "mean", "parts", "parts_from", "pct_nz_group", "share",
        "panel_share", "gain", "included", "accuracy", "macro_f1", "macro_f1_without",
    ],
    "panel_scores": ["group", "n_genes", "f1", "f1_without"],
    "panel_groups": ["position", "group"],
    "panel_backups": ["names", "position", "alternative", "alternative_position"],
    "confusion": ["group", "predicted", "n_cells", "confused"],
    "nodes": ["parent", "group", "cluster", "given_name", "is_group", "n_cells"],
    "splits": ["left", "verdict", "axis", "density", "gap", "reason"],
    "group_names": [
        "group", "name", "score", "genes_for", "genes_against", "n_markers", "n_measured",
        "candidate", "tissue",
    ],
}  # fmt: skip


def tabulate(
    inputs: Inputs, signatures: Mapping[str, Signature], stops: Mapping[str, Stop] | None = None
) -> dict[str, Table]:
    """The tables of the reported contrasts."""
    reported, dataset = inputs.reported, inputs.dataset
    found = [signatures.get(c.name) or Signature(reason=inputs.why_skipped(c)) for c in reported]
    n_cells, n_reference = np.array([dataset.side_sizes(contrast) for contrast in reported]).T
    n_labelled = n_cells if inputs.labels is None else np.full_like(n_cells, dataset.sizes.sum())
    summary = {
        "group": np.array([contrast.name for contrast in reported], object),
        "n_cells": n_cells.copy(),
        "n_genes": np.array([len(signature.genes) for signature in found]),
        "reason": np.array([signature.reason for signature in found], object),
        "n_candidates": np.array([signature.n_candidates for signature in found]),
        "n_reference": n_reference.copy(),
        "n_left_out": len(dataset.labels) - n_labelled,
        "alpha": np.array([signature.alpha for signature in found]),
    }
    markers, path = _markers_and_path(found, np.array([n_cells, n_reference]), inputs.expression)
    tables = {"markers": markers, "path": path, "alternatives": _alternatives(found)}
    names = inputs.gene_names
    for table in tables.values():
        table["group"] = summary["group"][table["group"]]
        table["names"] = names[table["position"]]
    tables["alternatives"]["alternative"] = names[tables["alternatives"]["alternative_position"]]
    if stops:
        values = np.array([stop.value for stop in stops.values()], float)
        tables["stops"] = {"group": np.array(list(stops), object), "value": values}
    return {"summary": summary, **tables}


def _markers_and_path(
    signatures: Sequence[Signature], side_sizes: Ints, expression: Expression
) -> tuple[Table, Table]:
    """Their `group` is a place among the signatures."""
    sizes = np.array([len(signature.genes) for signature in signatures])
    owners = np.repeat(np.arange(len(sizes)), sizes)
    firsts = sizes.cumsum() - sizes
    genes = np.concatenate([signature.genes for signature in signatures])
    mandatory = np.concatenate([signature.mandatory for signature in signatures])
    # All paths side by side, each holding its last values once it has ended.
    all_steps = np.arange(max(len(signature.path) for signature in signatures))
    paths = np.hstack([s.path.take(all_steps, axis=0, mode="clip") for s in signatures])
    changed = np.concatenate([paths[:1] != 0, paths[1:] != paths[:-1]])

    group = SideMeans(*np.hstack([signature.group for signature in signatures]))
    reference = SideMeans(*np.hstack([signature.reference for signature in signatures]))
    markers = {
        "group": owners,
        "position": genes,
        "coefficient": paths[-1].copy(),
        "importance": np.concatenate([signature.importance for signature in signatures]),
        "step": np.where(mandatory, 0, changed.argmax(axis=0) + 1),
        **comparison(group, reference, side_sizes[:, owners], expression),
        "mean": group.means.copy(),
        "std": np.concatenate([signature.spreads for signature in signatures]),
        "mandatory": mandatory,
    }
    steps, columns = np.nonzero(changed)
    order = owners[columns].argsort(kind="stable")
    steps, columns = steps[order], columns[order]
    path = {
        "group": owners[columns],
        "step": steps + 1,
        "position": genes[columns],
        "coefficient": paths[steps, columns],
        "rank": columns - firsts[owners[columns]] + 1,
    }
    return markers, path


def comparison(
    group: SideMeans, reference: SideMeans, sizes: Ints, expression: Expression
) -> Table:
    """The columns of fold change and detection. `sizes` are the cells of the two sides."""
    # A continuous target has no reference, and among values with a sign a zero means nothing.
    undefined = np.isnan(reference.means) | (expression.scale == "signed")
    means = np.where(undefined, np.nan, [group.means, reference.means])
    fractions = np.where(undefined, np.nan, [group.fractions, reference.fractions])
    return {
        "logfoldchanges": _log_fold_changes(means, fractions, sizes.reshape(2, -1), expression),
        "pct_nz_group": fractions[0].copy(),
        "pct_nz_reference": fractions[1].copy(),
    }


def _log_fold_changes(
    means: Floats, fractions: Floats, sizes: Ints, expression: Expression
) -> Floats:
    """As scanpy's, of the means taken back from the log scale, but without its pseudocount.

    A side without the gene gets about the mean that half of one cell would give it. The fold change
    is then as large as its cells can show: with none expected to have the gene, there is none.
    """
    n_expected = sizes * fractions[::-1]
    means = np.where(fractions == 0, means[::-1] / (1 + 2 * n_expected), means)
    if expression.scale == "log":
        means = np.expm1(means * np.log(expression.log_base))
    inside, outside = np.where(fractions.sum(axis=0) == 0, 1.0, means)
    return np.log2(inside / outside)


def _alternatives(signatures: Sequence[Signature]) -> Table:
    found = [signature.alternatives for signature in signatures]
    genes, others, correlation, strength, retained = map(np.concatenate, zip(*found, strict=True))
    return {
        "group": np.repeat(np.arange(len(found)), [len(pairs.genes) for pairs in found]),
        "position": genes,
        "alternative_position": others,
        "correlation": correlation,
        "strength": strength,
        "fit_retained": retained,
    }
