"""A call to a fitting function, as problems for a solver."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from anndata import AnnData
from natsort import index_natsorted

from .._solvers.candidates import FEWEST_CELLS, Filters
from .._solvers.signatures import Problem
from .._types import Array, Bools, Floats, Ints
from . import cells, genes, options
from .expression import Expression, take_expression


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


class Replay(NamedTuple):
    """What a stored fit settled, and a repeat of it must not decide anew."""

    scale: str | None  # of values that were fitted as they were
    order: Ints | None  # of the genes, which puts those that the result names back in their places
    allowed: Bools | None  # in that order
    linear: list[str]  # the covariates that are linear terms


class Request(NamedTuple):
    targets: Targets
    expression: Expression
    covariates: cells.CovariateTable
    allowed: Bools
    mandatory: list[Ints]
    params: dict[str, Any]

    def problems(self, filters: Filters) -> Iterator[tuple[list[int], Problem]]:
        if self.expression.scale == "signed":
            # Zero no longer means undetected.
            filters = filters._replace(min_fraction=0.0)
        for part in self.targets.parts:
            problem = Problem(
                matrix=self.expression.matrix.take_rows(part.rows),
                covariates=self.covariates.of(part.rows),
                allowed=self.allowed,
                filters=filters,
                mandatory=[self.mandatory[t] for t in part.targets],
                labels=part.labels,
                groups=part.groups,
                values=part.values,
            )
            yield part.targets, problem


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
    params = {"targets": options.as_list(targets), "checksum": _checksum(values[:, reported])}
    return Targets(names, reported, sizes, sizes * 0, adata.n_obs - sizes, skipped, parts, params)


def take_request(adata: AnnData, arguments: Mapping[str, Any], *, fit_all: bool) -> Request:
    """`arguments` are the keywords that fitting functions share, and `groupby` or `targets`."""
    groups, layer, use_raw, normalize, mask_var = (
        arguments[name] for name in ("groups", "layer", "use_raw", "normalize", "mask_var")
    )
    if "groupby" in arguments:
        groupby, reference = arguments["groupby"], arguments["reference"]
        targets = group_targets(adata, groupby, groups, reference, fit_all=fit_all)
    else:
        targets = continuous_targets(adata, arguments["targets"], groups, fit_all=fit_all)
    replay: Replay | None = arguments.get("replay")
    table = cells.take_covariates(adata, arguments["covariates"], replay.linear if replay else None)
    expression = take_expression(
        adata, layer, use_raw, normalize, arguments["n_jobs"], replay.scale if replay else None
    )
    if replay is None and normalize == "auto":
        _announce(expression)
    if replay and replay.order is not None:
        expression = expression._replace(
            matrix=expression.matrix.take_genes(replay.order), var=expression.var.iloc[replay.order]
        )
    var, names = expression.var, targets.names
    n_labels = max(int(np.count_nonzero(targets.n_cells)), len(targets.reported))
    options.fits_in_memory("The coefficients of these groups", n_labels, len(var))
    allowed = replay.allowed if replay else None
    allowed = genes.take_mask(adata, mask_var, var) if allowed is None else allowed
    mandatory = genes.take_mandatory_genes(
        arguments["mandatory_genes"], names, var, allowed, arguments["n_genes"]
    )
    params = targets.params | {
        "groups": None if groups is None else [names[t] for t in targets.reported],
        "layer": layer,
        "use_raw": bool(use_raw),
        "normalize": expression.normalized,
        "normalize_auto": normalize == "auto",
        "scale": expression.scale,
        "mask_var": None if mask_var is None else allowed,
        "mask_names": None if mask_var is None else _minority(var.index, allowed),
        "covariates": table.names,
        "linear_covariates": list(table.numeric),
        "checksum": targets.params.get("checksum", 0)
        + _checksum(*table.factors.values(), *table.numeric.values()),
        "mandatory_groups": [
            names[t] for t, own in enumerate(mandatory) if targets.n_cells[t] for _ in own
        ],
        "mandatory_genes": [
            var.index[j] for t, own in enumerate(mandatory) if targets.n_cells[t] for j in own
        ],
    }
    return Request(targets, expression, table, allowed, mandatory, params)


def _minority(names: Any, allowed: Bools) -> Array:
    """The genes that a mask bars, or allows if those are fewer: it then survives a reordering."""
    return names[allowed != mostly(allowed)].to_numpy(object)


def mostly(mask: Bools) -> bool:
    return bool(2 * mask.sum() >= len(mask))


def _announce(expression: Expression) -> None:
    if expression.normalized:
        options.logger.warning(
            "The matrix holds counts, or values in proportion to them: using log1p of counts per "
            "10,000, computed on the fly. Pass normalize=False to use them as they are."
        )
    elif expression.scale == "linear":
        options.logger.warning(
            "The matrix holds neither counts nor logarithms: using it as it is. To have it "
            "log-normalised, pass normalize=True."
        )


def _checksum(*arrays: Array) -> int:
    """To notice when covariates or continuous targets change after a fit."""
    return sum(zlib.crc32(array.astype("<f4").tobytes()) for array in arrays)
