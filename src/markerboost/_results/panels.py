"""A panel as tables."""

import numpy as np

from .._inputs.dataset import Inputs
from .._methods.panel_scores import Panel
from .._methods.signatures import Side, Signature
from .._solvers.response import CONFOUNDED
from .._types import Ints
from .tables import Table, tabulate

# A gene serves the groups that gain at least this share of what the best-served one does.
_SERVES = 0.5
_UNSERVED = "no gene of the panel serves it most"


def tabulate_panel(
    inputs: Inputs, panel: Panel, present: Ints, n_included: int
) -> dict[str, Table]:
    """`present` has the label of each of the panel's groups."""
    dataset, size = inputs.dataset, len(panel.genes)
    names = {contrast.name for contrast in inputs.fitted}
    fitted = [contrast for contrast in inputs.reported if contrast.name in names]
    places = present.searchsorted([contrast.group.argmax() for contrast in fitted])
    gains, weights, f1 = (table[:, places] for table in (panel.gains, panel.weights, panel.f1))
    serves = (gains >= _SERVES * gains.max(axis=1, keepdims=True)) & (gains > 0)
    cells = np.flatnonzero(dataset.labels >= 0)
    matrix = dataset.matrix.take_rows(cells).take_genes(panel.genes)
    stats = matrix.moments(dataset.labels[cells], dataset.n_labels)
    means = stats.sums.sum(axis=0) / len(cells)
    variances = (stats.squares.sum(axis=0) / len(cells) - means**2).clip(0)
    signatures = {}
    for k, contrast in enumerate(fitted):
        served = np.flatnonzero(serves[:, k])
        served = served[np.argsort(-gains[served, k], kind="stable")]
        reason = CONFOUNDED if panel.confounded[places[k]] else _UNSERVED
        signatures[contrast.name] = Signature(
            genes=panel.genes[served],
            path=weights[served, k] * (np.arange(size)[:, None] >= served),
            importance=gains[served, k],
            spreads=np.sqrt(variances[served]),
            mandatory=served < n_included,
            group=Side.of(stats, np.flatnonzero(contrast.group), served),
            reference=Side.of(stats, np.flatnonzero(contrast.reference), served),
            n_candidates=int(np.count_nonzero(dataset.allowed)),
            reason="" if len(served) else reason,
        )
    tables = tabulate(inputs, signatures)
    del tables["alternatives"]
    tables["panel"] = {
        "names": inputs.gene_names[panel.genes],
        "position": panel.genes,
        "gain": gains.mean(axis=1),
        "included": np.arange(size) < n_included,
        "accuracy": panel.accuracy,
        "macro_f1": f1.mean(axis=1),
    }
    tables["panel_scores"] = {
        "group": np.array([contrast.name for contrast in fitted], object).repeat(size),
        "n_genes": np.tile(np.arange(1, size + 1), len(fitted)),
        "f1": f1.T.ravel(),
    }
    return tables
