"""Signatures as long tables, each a dict of columns. Names are values, never keys."""

from collections.abc import Mapping, Sequence

import numpy as np

from .._inputs.expression import Expression
from .._inputs.request import Request
from .._solvers.signatures import Signature
from .._types import Array, Floats

Table = dict[str, Array]

# Files do not keep the order of a dict. `position` is a gene's column in the fitted matrix.
COLUMNS = {
    "summary": [
        "group", "n_cells", "n_genes", "reason", "n_candidates", "n_reference", "n_left_out",
        "alpha",
    ],
    "markers": [
        "group", "names", "position", "coefficient", "importance", "step", "logfoldchanges",
        "pct_nz_group", "pct_nz_reference", "mean", "mandatory",
    ],
    "path": ["group", "step", "names", "position", "coefficient", "rank"],
    "alternatives": [
        "group", "names", "position", "alternative", "alternative_position", "correlation",
        "strength", "fit_retained",
    ],
    "stability": [
        "group", "names", "position", "frequency", "stable", "coefficient_mean", "coefficient_sd",
        "sign_agreement", "n_samples_higher", "n_samples",
    ],
    "stability_summary": ["group", "n_stable", "expected_false_positives", "stability_note"],
    "evaluation_summary": ["group", "precision", "recall", "f1", "auroc"],
    "panel": ["names", "position", "gain", "included", "accuracy", "macro_f1"],
    "panel_scores": ["group", "n_genes", "f1"],
    "confusion": ["group", "predicted", "n_cells", "confused"],
}  # fmt: skip


def tabulate(request: Request, signatures: Mapping[int, Signature]) -> dict[str, Table]:
    """The tables of the reported targets."""
    targets, reported = request.targets, request.targets.reported
    own = [signatures.get(t) or Signature.empty(targets.skipped[t]) for t in reported]
    summary = {
        "group": np.array([targets.names[t] for t in reported], object),
        "n_cells": targets.n_cells[reported],
        "n_genes": np.array([len(signature.genes) for signature in own]),
        "reason": np.array([signature.reason for signature in own], object),
        "n_candidates": np.array([signature.n_candidates for signature in own]),
        "n_reference": targets.n_reference[reported],
        "n_left_out": targets.n_left_out[reported],
        "alpha": np.array([signature.alpha for signature in own]),
    }
    markers, path = _markers_and_path(own, summary, request.expression)
    tables = {"markers": markers, "path": path, "alternatives": _alternatives(own)}
    names = np.asarray(request.expression.var.index, object)
    for table in tables.values():
        table["group"], table["names"] = summary["group"][table["group"]], names[table["position"]]
    tables["alternatives"]["alternative"] = names[tables["alternatives"]["alternative_position"]]
    return {"summary": summary, **tables}


def _markers_and_path(
    signatures: Sequence[Signature], summary: Table, expression: Expression
) -> tuple[Table, Table]:
    def joined(field: str) -> Array:
        return np.concatenate([getattr(signature, field) for signature in signatures], axis=-1)

    sizes, genes, mandatory = summary["n_genes"], joined("genes"), joined("mandatory")
    owners, firsts = np.repeat(np.arange(len(sizes)), sizes), sizes.cumsum() - sizes
    # All paths side by side, each holding its last values once it has ended.
    paths = np.empty((max(len(signature.path) for signature in signatures), len(genes)))
    for signature, first, size in zip(signatures, firsts.tolist(), sizes.tolist(), strict=True):
        paths[: len(signature.path), first : first + size] = signature.path
        paths[len(signature.path) :, first : first + size] = signature.path[-1]
    changed = np.concatenate([paths[:1] != 0, paths[1:] != paths[:-1]])

    inside = joined("inside")
    outside = (joined("overall") - inside).clip(0) / summary["n_reference"][owners].clip(1)
    inside /= summary["n_cells"][owners]
    # A continuous target has no group: its cells are all those of the fit.
    means = np.where(
        np.isnan(inside[0]), joined("overall")[0] / summary["n_cells"][owners], inside[0]
    )
    if expression.scale == "signed":
        inside[:] = outside[:] = np.nan
    markers = {
        "group": owners,
        "position": genes,
        "coefficient": paths[-1].copy(),
        "importance": joined("importance"),
        "step": np.where(mandatory, 0, changed.argmax(axis=0) + 1),
        "logfoldchanges": log_fold_changes(inside[0], outside[0] * (outside[1] > 0), expression),
        "pct_nz_group": inside[1],
        "pct_nz_reference": outside[1],
        "mean": means,
        "mandatory": mandatory,
    }
    steps, columns = np.divmod(np.flatnonzero(changed), max(len(genes), 1))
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


def log_fold_changes(inside: Floats, outside: Floats, expression: Expression) -> Floats:
    """As scanpy computes them: of the means, taken back from the log scale."""
    if expression.scale == "log":
        inside, outside = np.expm1(np.array([inside, outside]) * np.log(expression.log_base))
    return np.log2((inside + 1e-9) / (outside + 1e-9))


def _alternatives(signatures: Sequence[Signature]) -> Table:
    owners = np.repeat(np.arange(len(signatures)), [len(s.pairs) for s in signatures])
    chosen, others = np.concatenate([s.pairs for s in signatures]).T
    correlation, strength, retained = np.concatenate([s.pair_numbers for s in signatures]).T
    # Within the run of each chosen gene, the closest stand-in comes first.
    runs = (np.diff(owners, prepend=0) | np.diff(chosen, prepend=0)).astype(bool).cumsum()
    order = np.lexsort((-np.abs(correlation).round(10), runs))
    return {
        "group": owners[order],
        "position": chosen[order],
        "alternative_position": others[order],
        "correlation": correlation[order],
        "strength": strength[order],
        "fit_retained": retained[order],
    }
