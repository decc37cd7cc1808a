"""Signatures as long tables. Group and gene names are values, never keys or column names."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from .._inputs.expression import Expression
from .._inputs.request import Request
from .._solvers.signatures import Signature
from .._types import Array, Floats


def tabulate(request: Request, signatures: Mapping[int, Signature]) -> dict[str, pd.DataFrame]:
    """The tables of the reported targets. `position` is a gene's column in the fitted matrix."""
    targets, expression = request.targets, request.expression
    reported = targets.reported
    own = [
        signatures[t] if t in signatures else Signature.empty(targets.skipped[t]) for t in reported
    ]
    groups = np.array([targets.names[t] for t in reported], object)

    def table(parts: Sequence[dict[str, Array]]) -> pd.DataFrame:
        columns = {"group": np.repeat(groups, [len(part["position"]) for part in parts])}
        for name in parts[0]:
            values = np.concatenate([part[name] for part in parts])
            if name.endswith("position"):
                text = name.removesuffix("position").rstrip("_") or "names"
                columns[text] = expression.var.index[values].to_numpy(object)
            columns[name] = values
        return pd.DataFrame(columns)

    summary = {
        "group": groups,
        "n_cells": targets.n_cells[reported],
        "n_genes": [len(signature.genes) for signature in own],
        "reason": np.array([signature.reason for signature in own], object),
        "n_candidates": [signature.n_candidates for signature in own],
        "n_reference": targets.n_reference[reported],
        "n_left_out": targets.n_left_out[reported],
    }
    return {
        "summary": pd.DataFrame(summary),
        "markers": table([_markers(signature, expression) for signature in own]),
        "path": table([_path(signature) for signature in own]),
        "alternatives": table([_alternatives(signature) for signature in own]),
    }


def _markers(signature: Signature, expression: Expression) -> dict[str, Array]:
    fractions = signature.fractions * (np.nan if expression.scale == "signed" else 1.0)
    return {
        "position": signature.genes,
        "coefficient": signature.coefficients,
        "importance": signature.importance,
        "step": np.where(signature.mandatory, 0, (signature.path != 0).argmax(axis=0) + 1),
        "logfoldchanges": _log_fold_changes(signature.means, expression),
        "pct_nz_group": fractions[0],
        "pct_nz_reference": fractions[1],
        "mandatory": signature.mandatory,
    }


def _log_fold_changes(means: Floats, expression: Expression) -> Floats:
    """As scanpy computes them: of the means, taken back from the log scale."""
    if expression.scale == "signed":
        return np.full(means.shape[1], np.nan)
    if expression.scale == "log":
        means = np.expm1(means * np.log(expression.log_base))
    return np.log2((means[0] + 1e-9) / (means[1] + 1e-9))


def _path(signature: Signature) -> dict[str, Array]:
    steps, ranks = np.nonzero(np.diff(signature.path, axis=0, prepend=0.0))
    return {
        "step": steps + 1,
        "position": signature.genes[ranks],
        "coefficient": signature.path[steps, ranks],
        "rank": ranks + 1,
    }


def _alternatives(signature: Signature) -> dict[str, Array]:
    pairs = signature.alternatives
    return {
        "position": pairs.chosen,
        "alternative_position": pairs.others,
        "correlation": pairs.correlation,
        "strength": pairs.strength,
        "fit_retained": pairs.retained,
    }
