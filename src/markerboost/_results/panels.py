"""A panel as tables."""

import numpy as np

from .._inputs.request import Request
from .._solvers.resampling.panel_scores import Panel
from .._solvers.screening import CONFOUNDED
from .._solvers.signatures import Signature
from .._types import Floats, Ints
from .tables import Table, tabulate

# A gene serves the groups that gain at least this share of what the best-served one does.
_SERVES = 0.5
_UNSERVED = "no gene of the panel serves it most"


def tabulate_panel(
    request: Request, panel: Panel, present: Ints, n_included: int
) -> dict[str, Table]:
    """`present` names the target behind each of the panel's groups."""
    targets, size = request.targets, len(panel.genes)
    fitted = [t for t in targets.reported if t not in targets.skipped]
    places = present.searchsorted(fitted)
    gains, weights, f1 = (table[:, places] for table in (panel.gains, panel.weights, panel.f1))
    serves = (gains >= _SERVES * gains.max(axis=1, keepdims=True)) & (gains > 0)
    totals, against = _totals(request, panel, present), set(targets.against)
    reference = totals[:, targets.against].sum(axis=1)
    signatures = {}
    for k, t in enumerate(fitted):
        own = np.flatnonzero(serves[:, k])
        own = own[np.argsort(-gains[own, k], kind="stable")]
        reason = CONFOUNDED if panel.confounded[places[k]] else _UNSERVED
        inside = totals[:, t, own]
        signatures[t] = Signature.empty("" if len(own) else reason)._replace(
            genes=panel.genes[own],
            path=weights[own, k] * (np.arange(size)[:, None] >= own),
            importance=gains[own, k],
            mandatory=own < n_included,
            inside=inside,
            overall=reference[:, own] + (t not in against) * inside,
            n_candidates=int(np.count_nonzero(request.allowed)),
        )
    tables = tabulate(request, signatures)
    del tables["alternatives"]
    tables["panel"] = {
        "names": np.asarray(request.expression.var.index, object)[panel.genes],
        "position": panel.genes,
        "gain": gains.mean(axis=1),
        "included": np.arange(size) < n_included,
        "accuracy": panel.accuracy,
        "macro_f1": f1.mean(axis=1),
    }
    tables["panel_scores"] = {
        "group": np.array(targets.names, object)[fitted].repeat(size),
        "n_genes": np.tile(np.arange(1, size + 1), len(fitted)),
        "f1": f1.T.ravel(),
    }
    return tables


def _totals(request: Request, panel: Panel, present: Ints) -> Floats:
    """Targets × genes sums, and counts of non-zero values."""
    targets = request.targets
    assert targets.labels is not None
    codes, totals = targets.labels.codes, np.zeros((2, len(targets.names), len(panel.genes)))
    # A group too small to be told from others is still part of their reference.
    rows = np.flatnonzero(np.isin(codes, np.setdiff1d(targets.against, present)))
    if len(rows):
        matrix = request.expression.matrix.take_rows(rows).take_genes(panel.genes)
        stats = matrix.moments(codes[rows], len(targets.names))
        totals[:] = stats.sums, stats.counts
    totals[:, present] = panel.stats.sums[:, panel.genes], panel.stats.counts[:, panel.genes]
    return totals
