"""A panel, chosen once on all cells for the user and once in each fold for its scores."""

from typing import NamedTuple

import numpy as np

from .._matrix.threads import map_threads, progress
from .._solvers.block_sums import BlockSums
from .._solvers.dataset import Contrast, Dataset
from .._solvers.panel.draft import Brief, Draft, draft_panel
from .._solvers.panel.model import GroupModel
from .._solvers.panel.profiles import Profiles
from .._solvers.panel.roles import Roles, find_roles
from .._solvers.panel.sample import CellSample
from .._solvers.panel.search import search
from .._types import Array, Bools, Ints
from .panel_scores import PanelScores, score_panels
from .splits import folds

_N_FOLDS = 3


class Panel(NamedTuple):
    genes: Ints
    #: A row per gene, with genes as the data set numbers them. The gains of an included gene that
    #: the search did not know are NaN.
    roles: Roles
    profiles: Profiles  # of the genes
    confounded: Bools  # per group: whether it was left with no other to be told from
    scores: PanelScores


def find_panel(
    dataset: Dataset, brief: Brief, *, strata: Ints, units: Ints | None, random: np.random.Generator
) -> Panel:
    """For a data set whose cells all have a label, and whose labels all have cells."""
    split = folds(dataset.matrix.draw_order(), strata, units, _N_FOLDS, random)
    sums = BlockSums(dataset, [Contrast.of_all(dataset.n_labels)], split.blocks)
    [design] = sums.designs().values()
    draft = draft_panel(design, brief)
    confounded = draft.neighbours.max(axis=1) < 0
    if confounded.all():
        raise ValueError("The groups are confounded: the covariates explain them fully.")

    def draft_fold(blocks: Bools) -> Draft:
        [training] = sums.designs(blocks, 1).values()
        return draft_panel(training, brief)

    n_jobs = dataset.matrix.n_jobs
    drafts = list(map_threads(draft_fold, [*split.subsets], n_jobs)) if brief.n_wanted else []
    pools = [brief.include, draft.pool, *(fold.pool for fold in drafts)]
    sample = CellSample.read(dataset, np.concatenate(pools), brief.n_genes)
    fold_of = split.blocks[sample.cells]

    groups, places = _choose(brief, draft, sample, np.arange(len(fold_of)))
    genes = _genes(brief, draft, places)
    _check(brief, draft, places)
    roles = _renumbered(find_roles(groups, draft.limits, places), draft.pool, places, genes)

    def choose_in_fold(fold: int) -> Ints:
        if not brief.n_wanted:
            return genes
        _, places = _choose(brief, drafts[fold], sample, np.flatnonzero(fold_of != fold))
        return _genes(brief, drafts[fold], places)

    n_folds = len(split.subsets)
    by_fold = list(progress(map_threads(choose_in_fold, range(n_folds), n_jobs), n_folds, "Panel"))
    scores = score_panels(
        sample,
        fold_of,
        dataset.sizes,
        by_fold=by_fold,
        genes=genes,
        weakest=np.argsort(-roles.losses, kind="stable"),
        first_size=len(brief.include) if brief.n_wanted else 1,
    )
    profiles = Profiles.of(design, brief.min_fraction).take_genes(genes)
    return Panel(genes, roles, profiles, confounded, scores)


def _choose(brief: Brief, draft: Draft, sample: CellSample, rows: Ints) -> tuple[GroupModel, Ints]:
    scatter = sample.scatter(rows, draft)
    groups = GroupModel.of(draft.effects, draft.sizes, scatter, draft.neighbours, brief.n_genes)
    return groups, search(groups, draft.limits, draft.n_fixed, brief.n_wanted)


def _genes(brief: Brief, draft: Draft, places: Ints) -> Ints:
    return np.append(brief.include, draft.pool[places[draft.n_fixed :]])


def _check(brief: Brief, draft: Draft, places: Ints) -> None:
    """The search keeps to the limits where it can, and stops short where it cannot."""
    n_found = len(brief.include) + len(places) - draft.n_fixed
    if n_found < brief.n_genes and brief.max_share is not None:
        raise ValueError(
            f"No {brief.n_genes:,} detectable genes were found that keep to max_share="
            f"{brief.max_share:g}. Raise max_share, or lower n_genes or min_fraction."
        )
    if n_found < brief.n_genes:
        faint = ", or too faint for min_fraction" * bool(brief.min_fraction)
        raise ValueError(
            f"n_genes is {brief.n_genes:,}, but only {n_found:,} genes are usable: the others are "
            f"constant, masked or excluded{faint}."
        )
    lacking = draft.limits.lacking(np.isin(np.arange(len(draft.pool)), places))
    if lacking.any():
        raise ValueError(
            f"{brief.n_genes:,} genes leave {np.count_nonzero(lacking)} of the groups short of "
            f"min_per_group={brief.min_per_group} markers. Raise n_genes by up to "
            f"{lacking.sum():,}{', or max_share' * (brief.max_share is not None)}."
        )


def _renumbered(roles: Roles, pool: Ints, places: Ints, genes: Ints) -> Roles:
    """From the genes that the search knew to all those of the panel."""
    known = np.isin(genes, pool[places])

    def spread(table: Array, fill: float) -> Array:
        whole = np.full((len(genes), *table.shape[1:]), fill, table.dtype)
        whole[known] = table
        return whole

    return Roles(
        gains=spread(roles.gains, np.nan),
        weights=spread(roles.weights, np.nan),
        pairs=spread(roles.pairs, -1),
        losses=spread(roles.losses, 0.0),
        backups=spread(np.append(pool, -1)[roles.backups], -1),
    )
