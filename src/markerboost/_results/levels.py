"""Each marker's detection and fold change within the levels of `conserved_across`."""

import numpy as np

from .._inputs.dataset import Inputs
from .._methods.signatures import SideMeans
from .._solvers.groups import crossed, label_moments
from .tables import Table, comparison


def tabulate_levels(inputs: Inputs, markers: Table) -> dict[str, Table]:
    """A row for each marker and level, if the fit has levels and markers. One pass."""
    dataset, levels = inputs.dataset, inputs.dataset.levels
    if levels is None or not len(markers["position"]):
        return {}
    n_levels = len(levels.names)
    genes, columns = np.unique(markers["position"], return_inverse=True)
    codes = crossed(dataset.labels, levels.codes, n_levels)
    moments = label_moments(dataset.matrix.take_genes(genes), codes, levels.sizes.size)

    contrasts = {contrast.name: contrast for contrast in inputs.reported}
    # Sides × markers × labels.
    masks = np.stack([(contrasts[g].group, contrasts[g].reference) for g in markers["group"]], 1)
    sizes = (masks @ levels.sizes).reshape(2, -1)
    tables = np.array([moments.sums, moments.counts]).reshape(2, *levels.sizes.shape, -1)
    sums = np.empty((2, 2, len(columns), n_levels))
    for row, column in enumerate(columns):
        sums[:, :, row] = masks[:, row] @ tables[..., column]
    means, fractions = sums.reshape(2, 2, -1) / np.where(sizes > 0, sizes, np.nan)
    group, reference = map(SideMeans, means, fractions, strict=True)
    table = {name: markers[name].repeat(n_levels) for name in ("group", "position")}
    table["level"] = np.tile(np.array(levels.names, object), len(columns))
    return {"levels": table | comparison(group, reference, sizes, inputs.expression)}
