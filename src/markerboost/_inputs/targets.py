"""What is to be fitted: each group against its reference, or continuous targets."""

import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from anndata import AnnData
from natsort import index_natsorted

from .._solvers.screening import FEWEST_CELLS
from .._types import Array, Floats, Ints
from . import cells, options


class Part(NamedTuple):
    """Targets that are fitted on the same cells."""

    targets: list[int]
    rows: Ints
    labels: Ints | None = None  # per row
    groups: Sequence[int] = ()  # the label of each target
    values: Floats | None = None


class Targets(NamedTuple):
    """Groups or continuous targets. Arrays run over `names`."""

    names: list[str]
    reported: list[int]
    n_cells: Ints
    n_reference: Ints
    n_left_out: Ints  # cells without a label or a value
    skipped: dict[int, str]  # why a target is in no part
    parts: list[Part]
    params: dict[str, Any]
    labels: cells.Labels | None = None
    against: Sequence[int] = ()  # the groups that may be in a reference

    def strata(self) -> Ints:
        """A code per cell to resample within, or -1. The order of the categories plays no part."""
        if self.labels is None:
            return np.zeros(self.n_cells[0] + self.n_left_out[0], np.int64)
        return np.append(np.argsort(index_natsorted(self.names)), -1)[self.labels.codes]


def group_targets(
    adata: AnnData, groupby: str, groups: Any, reference: Any, *, fit_all: bool
) -> Targets:
    """Each group against its reference. `fit_all` is for solvers in which groups interact."""
    labels = cells.take_groups(adata, groupby)
    names, sizes = labels.names, labels.sizes
    rest = isinstance(reference, str) and reference == "rest"
    against = [] if rest else labels.find(reference, "reference group")
    if against and not sizes[against].any():
        raise ValueError(f"The reference {reference!r} has no cells.")
    eligible = [t for t in range(len(names)) if t not in against]
    reported = eligible if groups is None else labels.find(groups)
    for t in set(reported) & set(against):
        raise ValueError(f"{names[t]!r} is both in groups and in the reference.")
    if not reported:
        raise ValueError("The reference holds every group, which leaves none to describe.")

    skipped = {
        t: "too few cells: one" if sizes[t] else "no cells"
        for t in eligible
        if sizes[t] < FEWEST_CELLS
    }
    # By name, so that the order of the categories cannot change a result.
    wanted = set(eligible if fit_all else reported) - set(skipped)
    fitted = [t for t in index_natsorted(names) if t in wanted]
    parts = []
    if not rest:
        in_reference = np.isin(labels.codes, against)
        for t in fitted:
            rows = np.flatnonzero(in_reference | (labels.codes == t))
            parts.append(Part([t], rows, (labels.codes[rows] == t).astype(np.int64), [1]))
    elif fitted:
        rows, codes = np.flatnonzero(labels.codes >= 0), np.cumsum(sizes > 0) - 1
        parts.append(Part(fitted, rows, codes[labels.codes[rows]], codes[fitted].tolist()))

    n_reference = sizes.sum() - sizes if rest else np.full_like(sizes, sizes[against].sum())
    n_left_out = np.full_like(sizes, adata.n_obs - sizes.sum())
    params = {"groupby": groupby, "reference": "rest" if rest else [names[t] for t in against]}
    return Targets(
        names, reported, sizes, n_reference, n_left_out, skipped, parts, params, labels,
        against or eligible,
    )  # fmt: skip


def continuous_targets(adata: AnnData, targets: Any, groups: Any, *, fit_all: bool) -> Targets:
    """Each target on the cells in which it is finite."""
    names, values = cells.take_values(adata, targets)
    reported = (
        list(range(len(names))) if groups is None else cells.find_names(groups, names, "target")
    )
    finite = np.isfinite(values)
    sizes = finite.sum(axis=0)
    skipped = {}
    by_cells: dict[bytes, list[int]] = {}
    for t in range(len(names)) if fit_all else reported:
        if sizes[t] < FEWEST_CELLS:
            skipped[t] = "too few cells with a value"
        else:
            by_cells.setdefault(finite[:, t].tobytes(), []).append(t)
    parts = []
    for own in by_cells.values():
        rows = np.flatnonzero(finite[:, own[0]])
        parts.append(Part(own, rows, values=values[rows[:, None], own]))
    params = {"targets": options.as_list(targets), "checksum": checksum(values[:, reported])}
    return Targets(names, reported, sizes, sizes * 0, adata.n_obs - sizes, skipped, parts, params)


def checksum(*arrays: Array) -> int:
    """To notice when covariates or continuous targets change after a fit."""
    return sum(zlib.crc32(array.astype("<f4").tobytes()) for array in arrays)
