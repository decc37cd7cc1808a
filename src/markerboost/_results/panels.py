"""A panel as tables."""

import numpy as np

from .._inputs.dataset import Inputs
from .._inputs.panel import PanelInputs
from .._matrix import Moments
from .._methods.evaluation import Scores
from .._methods.panel import Panel
from .._methods.signatures import SideMeans, Signature
from .._solvers.groups import label_moments
from .._solvers.outcomes import CONFOUNDED
from .._types import Array, Ints
from .resampling import tabulate_scores
from .tables import Table, tabulate

#: A group counts as found from this held-out F1.
FOUND = 0.5
_NOT_FOUND = f"not found: its held-out F1 is below {FOUND}"
_NO_GENES = "no gene of the panel is high in it"


def tabulate_panel(inputs: Inputs, taken: PanelInputs, panel: Panel) -> dict[str, Table]:
    assert inputs.labels is not None
    names = np.array(inputs.labels.names, object)[taken.labels]
    dataset = inputs.dataset
    stats = label_moments(dataset.matrix.take_genes(panel.genes), dataset.labels, dataset.n_labels)
    # The place of each reported group among the panel's, or -1 for one that it left out.
    places = {name: place for place, name in enumerate(names)}
    reported = np.array([places.get(contrast.name, -1) for contrast in inputs.reported])
    scored = reported[reported >= 0]

    tables = _signatures(inputs, taken, panel, stats, reported)
    tables |= tabulate_scores(inputs, _for_all_labels(panel.scores.whole, taken, len(stats.sizes)))
    profiles = panel.profiles
    tables["summary"] |= {
        "found": np.append(panel.scores.whole.f1 >= FOUND, False)[reported],
        "n_markers": np.append(profiles.markers.sum(axis=1), 0)[reported],
        "share": np.append(profiles.shares.sum(axis=1), np.nan)[reported],
    }
    tables["panel"] = _genes(inputs, taken, panel, stats, scored)
    tables["panel_scores"] = {
        "group": names[scored].repeat(len(panel.genes)),
        "n_genes": np.tile(np.arange(1, len(panel.genes) + 1), len(scored)),
        "f1": panel.scores.f1[:, scored].T.ravel(),
        "f1_without": panel.scores.f1_without[:, scored].T.ravel(),
    }
    groups, columns = np.nonzero(profiles.high)
    order = np.lexsort((-profiles.levels[groups, columns], columns))
    tables["panel_groups"] = {
        "position": panel.genes[columns[order]],
        "group": names[groups[order]],
    }
    rows, ranks = np.nonzero(panel.roles.backups >= 0)
    backups = panel.roles.backups[rows, ranks]
    tables["panel_backups"] = {
        "names": inputs.gene_names[panel.genes[rows]],
        "position": panel.genes[rows],
        "alternative": inputs.gene_names[backups],
        "alternative_position": backups,
    }
    return tables


def _genes(inputs: Inputs, taken: PanelInputs, panel: Panel, stats: Moments, scored: Ints) -> Table:
    assert inputs.labels is not None
    # The last name is for a gene that parts no pair.
    names = np.array([*inputs.labels.names, ""], object)[np.append(taken.labels, -1)]
    profiles = panel.profiles
    columns = np.arange(len(panel.genes))
    highest = profiles.levels.argmax(axis=0)
    labels = taken.labels[highest]
    fractions = stats.counts[labels, columns] / stats.sizes[labels]
    return {
        "names": inputs.gene_names[panel.genes],
        "position": panel.genes,
        "group": names[highest],
        "mean": stats.sums[labels, columns] / stats.sizes[labels],
        "parts": names[panel.roles.pairs[:, 0]],
        "parts_from": names[panel.roles.pairs[:, 1]],
        "pct_nz_group": np.where(inputs.dataset.scale == "signed", np.nan, fractions),
        "share": profiles.shares.max(axis=0),
        "panel_share": profiles.shares.cumsum(axis=1).max(axis=0),
        "gain": panel.roles.gains[:, scored].mean(axis=1),
        "included": columns < len(taken.brief.include),
        "accuracy": panel.scores.accuracy,
        "macro_f1": panel.scores.f1[:, scored].mean(axis=1),
        "macro_f1_without": panel.scores.f1_without[:, scored].mean(axis=1),
    }


def _signatures(
    inputs: Inputs, taken: PanelInputs, panel: Panel, stats: Moments, reported: Ints
) -> dict[str, Table]:
    """The tables that every result has. A group's genes are those that are high in it."""
    roles = panel.roles
    means = stats.sums.sum(axis=0) / stats.sizes.sum()
    variances = (stats.squares.sum(axis=0) / stats.sizes.sum() - means**2).clip(0)
    signatures = {}
    steps: list[Array] = []
    for contrast, k in zip(inputs.reported, reported, strict=True):
        if k < 0:
            continue
        high = np.flatnonzero(panel.profiles.high[k] & ~np.isnan(roles.gains[:, k]))
        high = high[np.argsort(-roles.gains[high, k], kind="stable")]
        reasons = {
            CONFOUNDED: panel.confounded[k],
            _NOT_FOUND: panel.scores.whole.f1[k] < FOUND,
            _NO_GENES: not len(high),
        }
        signatures[contrast.name] = Signature(
            genes=panel.genes[high],
            path=roles.weights[None, high, k],
            importance=roles.gains[high, k],
            spreads=np.sqrt(variances[high]),
            mandatory=high < len(taken.brief.include),
            group=SideMeans.of(stats, np.flatnonzero(contrast.group), high),
            reference=SideMeans.of(stats, np.flatnonzero(contrast.reference), high),
            n_candidates=int(np.count_nonzero(taken.brief.allowed)),
            reason=next((reason for reason, holds in reasons.items() if holds), ""),
        )
        steps.append(high + 1)
    tables = tabulate(inputs, signatures)
    del tables["alternatives"]

    # Each gene enters at its place in the panel. As a full path that would be a huge table.
    markers = tables["markers"]
    entered = np.concatenate(steps)
    markers["step"] = np.where(markers["mandatory"], 0, entered)
    path = tables["path"] | {"step": entered[markers["coefficient"] != 0]}
    order = np.lexsort((path["step"], np.cumsum(path["group"] != np.roll(path["group"], 1))))
    tables["path"] = {name: column[order] for name, column in path.items()}
    return tables


def _for_all_labels(scores: Scores, taken: PanelInputs, n_labels: int) -> Scores:
    per_label = np.full((len(scores) - 1, n_labels), np.nan)
    per_label[:, taken.labels] = scores[:-1]
    confusion = np.zeros((n_labels, n_labels), np.int64)
    confusion[np.ix_(taken.labels, taken.labels)] = scores.confusion
    precision, recall, f1, auroc = per_label
    return Scores(precision, recall, f1, auroc, confusion)
