"""A call to a fitting function, as problems for a solver."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from anndata import AnnData

from .._solvers.screening import Filters
from .._solvers.signatures import Problem
from .._types import Array, Bools, Ints
from . import genes, options
from .covariates import CovariateTable, take_covariates
from .expression import Expression, take_expression
from .targets import Targets, checksum, continuous_targets, group_targets


class Replay(NamedTuple):
    """What a stored fit settled, and a repeat of it must not decide anew."""

    scale: str | None  # of values that were fitted as they were
    order: Ints | None  # of the genes, which puts those that the result names back in their places
    allowed: Bools | None  # in that order
    linear: list[str]  # the covariates that are linear terms


class Request(NamedTuple):
    targets: Targets
    expression: Expression
    covariates: CovariateTable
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
    table = take_covariates(adata, arguments["covariates"], replay.linear if replay else None)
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
        + checksum(*table.factors.values(), *table.numeric.values()),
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
