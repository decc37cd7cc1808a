"""The options that are particular to panels."""

from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .. import _checks
from .._solvers.dataset import FEWEST_CELLS, Dataset
from .._solvers.groups import renumbered
from .._solvers.panel.draft import Brief
from .._solvers.panel.profiles import as_shares
from .._types import Bools, Floats, Ints
from .assay import log_counts
from .dataset import Inputs
from .genes import find_genes, missing_genes

#: The most genes that one call chooses, and the most that a panel may have.
MAX_CHOSEN = 2000
MAX_GENES = 10_000
_MOST_NAMED = 50


@dataclass(frozen=True, kw_only=True)
class PanelOptions:
    n_genes: int | None
    include: Any
    exclude: Any
    prefer: Any
    skip_missing: bool
    max_share: float | None
    min_per_group: int
    min_fraction: float

    def __post_init__(self) -> None:
        def names(genes: Any) -> list[Any]:
            return [] if genes is None else list(dict.fromkeys(_checks.as_list(genes)))

        include = names(self.include)
        if self.n_genes is None and not include:
            raise TypeError("Pass n_genes to choose a panel, or include to score a list of genes.")
        n_genes = len(include) if self.n_genes is None else self.n_genes
        n_genes = _checks.whole_number("n_genes", n_genes, least=1)
        if len(include) > n_genes:
            raise ValueError(
                f"n_genes is {n_genes:,}, but include alone has {len(include):,} genes. To add "
                f"{n_genes:,} to them, pass n_genes={len(include) + n_genes}."
            )
        max_share = self.max_share
        if max_share is not None:
            max_share = _checks.number("max_share", max_share, above=0, most=1)
        _checks.assign(
            self,
            n_genes=n_genes,
            include=include,
            exclude=names(self.exclude),
            prefer=names(self.prefer),
            skip_missing=_checks.flag("skip_missing", self.skip_missing),
            max_share=max_share,
            min_per_group=_checks.whole_number("min_per_group", self.min_per_group, least=0),
            min_fraction=_checks.number("min_fraction", self.min_fraction, least=0, most=1),
        )


class PanelInputs(NamedTuple):
    """`dataset` has the assay's values, for the cells of the groups that the panel concerns."""

    dataset: Dataset
    brief: Brief
    cells: Ints  # those cells, among all
    labels: Ints  # those groups, among all labels
    params: dict[str, Any]


def take_panel_inputs(inputs: Inputs, options: PanelOptions) -> PanelInputs:
    dataset = inputs.dataset
    var = inputs.expression.var
    (given, barred, preferred), missing = _find_lists(options, var)
    allowed = dataset.allowed.copy()
    allowed[barred] = False
    if not allowed[given].all():
        names = _checks.listing(var.index[given[~allowed[given]]])
        raise ValueError(f"The included genes {names} are also barred by exclude or mask_var.")
    # An included gene that the data lack is on the assay all the same, and keeps its slot.
    assert options.n_genes is not None
    n_genes = options.n_genes - len(options.include) + len(given)
    _check_size(n_genes, len(given), int(allowed.sum()))

    served = served_pairs(inputs)
    kept = concerned(served)
    cells = np.flatnonzero(dataset.has_label(kept))
    if dataset.scale == "log":
        dataset = replace(dataset, matrix=log_counts(dataset.matrix))
    brief = Brief(
        n_genes=n_genes,
        include=given,
        allowed=allowed,
        preferred=np.isin(np.arange(len(var)), preferred),
        served=served[np.ix_(kept, kept)],
        min_fraction=options.min_fraction,
        min_per_group=options.min_per_group,
        max_share=options.max_share,
        shares=np.empty((0, len(var))) if options.max_share is None else _shares(dataset),
    )
    _check_share(inputs, brief)
    dataset = dataset.take_rows(cells)
    labels, codes = renumbered(dataset.labels)
    params = asdict(options) | {
        "n_genes": n_genes,
        "include": list(var.index[given]),
        "exclude": list(var.index[dataset.allowed & ~allowed]),
        "prefer": list(var.index[preferred]),
        "missing": missing,
    }
    del params["skip_missing"]
    dataset = replace(dataset, labels=codes, n_labels=len(labels))
    return PanelInputs(dataset, brief, cells, labels, params)


def served_pairs(inputs: Inputs) -> Bools:
    """Labels × labels: whether a panel must tell the first from the second."""
    dataset = inputs.dataset
    served = np.zeros((dataset.n_labels, dataset.n_labels), bool)
    for contrast in inputs.fitted:
        served[contrast.group] = contrast.reference & (dataset.sizes >= FEWEST_CELLS)
    np.fill_diagonal(served, False)
    if not served.any():
        raise ValueError("A panel needs two groups of at least two cells to tell apart.")
    return served


def concerned(served: Bools) -> Bools:
    """The labels on either side of some pair."""
    return served.any(axis=0) | served.any(axis=1)


def _find_lists(options: PanelOptions, var: pd.DataFrame) -> tuple[list[Ints], list[str]]:
    """The included, excluded and preferred genes, and the names that the data lack."""
    lists = [options.include, options.exclude, options.prefer]
    missing = missing_genes([name for names in lists for name in names], var)
    if missing and not options.skip_missing:
        error = _checks.unknown(missing[0], var.index, "gene")
        others = f" Nor are there {_checks.listing(missing[1:], _MOST_NAMED)}." * (len(missing) > 1)
        raise type(error)(f"{error}{others} To go on without them, pass skip_missing=True.")
    if missing:
        _checks.logger.warning(
            "Skipping %s genes that the data lack: %s.",
            f"{len(missing):,}",
            _checks.listing(missing),
        )
    skipped = set(missing)
    found = [find_genes([name for name in names if name not in skipped], var) for names in lists]
    if options.include and not len(found[0]):
        raise ValueError(
            f"The data have none of the included genes, such as {_checks.listing(missing[:3])}. "
            f"They have names such as {_checks.listing(var.index[:3])}."
        )
    return found, missing


def _check_size(n_genes: int, n_given: int, n_allowed: int) -> None:
    if n_genes > n_allowed:
        raise ValueError(f"n_genes is {n_genes:,}, but only {n_allowed:,} genes are usable.")
    if n_genes - n_given > MAX_CHOSEN or n_genes > MAX_GENES:
        raise ValueError(
            f"n_genes is {n_genes:,}, but a panel has at most {MAX_GENES:,} genes, of which at "
            f"most {MAX_CHOSEN:,} are chosen rather than included."
        )


def _shares(dataset: Dataset) -> Floats:
    """Every label counts: the cells of a group that the panel ignores are on the slide too."""
    if dataset.scale == "signed":
        raise ValueError(
            "max_share needs counts or their logarithms, but the matrix has negative values."
        )
    labelled = dataset.take_rows(np.flatnonzero(dataset.labels >= 0))
    return as_shares(labelled.matrix.unlogged().label_sums(labelled.labels, dataset.n_labels))


def _check_share(inputs: Inputs, brief: Brief) -> None:
    if brief.max_share is None:
        return
    assert inputs.labels is not None
    shares = brief.shares[:, brief.include].sum(axis=1)
    if shares.max() > brief.max_share:
        raise ValueError(
            f"max_share is {brief.max_share:g}, but the included genes alone hold "
            f"{shares.max():.3g} of the counts of {inputs.labels.names[shares.argmax()]!r}."
        )
