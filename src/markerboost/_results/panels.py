"""A panel as tables."""

import numpy as np

from .._inputs.request import Request
from .._matrix import Moments
from .._solvers.candidates import CONFOUNDED
from .._solvers.panel import Panel
from .._solvers.signatures import Signature
from .._types import Floats
from .tables import Table, tabulate

# A gene serves the groups that gain at least this share of what the best-served one does.
_SERVES = 0.5


def tabulate_panel(
    request: Request, panel: Panel, n_included: int, moments: Moments, accuracy: Floats, f1: Floats,
) -> dict[str, Table]:  # fmt: skip
    """`moments` are of the panel's genes. `accuracy` and sizes × groups `f1` are held-out."""
    targets, size = request.targets, len(panel.genes)
    fitted = [t for t in targets.reported if t not in targets.skipped]
    serves = panel.gains >= _SERVES * panel.gains[:, fitted].max(axis=1, keepdims=True)
    totals = np.array([moments.sums, moments.counts])
    signatures = {}
    for t in fitted:
        own = np.flatnonzero(serves[:, t] & (panel.gains[:, t] > 0))
        own = own[np.argsort(-panel.gains[own, t], kind="stable")]
        reason = CONFOUNDED if panel.confounded[t] else "no gene of the panel serves it most"
        signatures[t] = Signature.empty("" if len(own) else reason)._replace(
            genes=panel.genes[own],
            path=panel.weights[own, t] * (np.arange(size)[:, None] >= own),
            importance=panel.gains[own, t],
            mandatory=own < n_included,
            inside=totals[:, t, own],
            overall=totals[:, np.union1d(targets.against, t)].sum(axis=1)[:, own],
            n_candidates=int(request.allowed.sum()),
        )
    tables = tabulate(request, signatures)
    del tables["alternatives"]
    tables["panel"] = {
        "names": np.asarray(request.expression.var.index, object)[panel.genes],
        "position": panel.genes,
        "gain": panel.gains[:, fitted].mean(axis=1),
        "included": np.arange(size) < n_included,
        "accuracy": accuracy,
        "macro_f1": f1[:, fitted].mean(axis=1),
    }
    tables["panel_scores"] = {
        "group": np.array(targets.names, object)[fitted].repeat(size),
        "n_genes": np.tile(np.arange(1, size + 1), len(fitted)),
        "f1": f1[:, fitted].T.ravel(),
    }
    return tables
