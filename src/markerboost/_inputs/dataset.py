"""From an AnnData and the options that all tools share to a data set and its contrasts."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from natsort import index_natsorted

from .. import _checks
from .._solvers.covariates import Covariates
from .._solvers.dataset import FEWEST_CELLS, Contrast, Dataset
from .._types import Array, Bools, Ints
from .accessors import column_name, layer_name
from .cells import Labels
from .contrasts import Question, checksum
from .covariates import take_covariates
from .expression import Expression, take_expression
from .first_pass import WantedMoments
from .genes import take_mandatory_genes, take_mask
from .partitions import take_levels, take_samples


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    """Which values are fitted, and which genes may or must be chosen."""

    layer: Any = None
    use_raw: bool | None = False
    normalize: bool | Literal["auto"] = "auto"
    mask_var: Any = None
    covariates: Any = None
    mandatory_genes: Any = None
    sample_key: Any = None
    conserved_across: Any = None
    n_jobs: int | None = None

    def __post_init__(self) -> None:
        covariates = [] if self.covariates is None else _checks.as_list(self.covariates)
        _checks.assign(
            self,
            layer=layer_name(self.layer),
            mask_var=column_name(self.mask_var, "var"),
            covariates=[column_name(name, "obs") for name in covariates],
            sample_key=column_name(self.sample_key, "obs"),
            conserved_across=column_name(self.conserved_across, "obs"),
        )


class Replay(NamedTuple):
    """What a stored fit settled, and a repeat of it must not decide anew."""

    scale: str | None  # of values that were fitted as they were
    order: Ints | None  # of the genes, which puts those that the result names back in their places
    allowed: Bools | None  # in that order
    linear: list[str]  # the covariates that are linear terms


@dataclass(frozen=True, kw_only=True)
class Inputs:
    """What a method is run on, and what its results are named and stored by."""

    dataset: Dataset
    fitted: list[Contrast]  # those that need fitting and have cells enough
    reported: list[Contrast]
    expression: Expression
    labels: Labels | None  # those of the data set; `None` for continuous targets
    params: Mapping[str, Any]

    @property
    def gene_names(self) -> Array:
        return np.asarray(self.expression.var.index, object)

    def strata(self) -> Ints:
        """A code per cell to resample within, or -1. The order of the categories plays no part."""
        if self.labels is None:
            return self.dataset.labels
        return np.append(np.argsort(index_natsorted(self.labels.names)), -1)[self.labels.codes]

    def why_skipped(self, contrast: Contrast) -> str:
        """For one that is reported, but not fitted."""
        if contrast.column is not None:
            return "too few cells with a value"
        return "too few cells: one" if contrast.group.any() else "no cells"


def take_inputs(
    adata: AnnData,
    question: Question,
    options: DataOptions,
    *,
    fit_all: bool = False,
    replay: Replay | None = None,
    moments_of: Ints | slice | None = None,
) -> Inputs:
    """With `fit_all`, the contrasts that are not reported are fitted too.

    The pass that checks a file also takes the moments of some genes, if they serve all contrasts.
    """
    contrasts = question.contrasts(adata)
    covariates = take_covariates(adata, options.covariates, replay.linear if replay else None)
    labels = contrasts.labels or Labels([""], np.zeros(adata.n_obs, np.int64))
    wanted_moments = None
    is_plain = contrasts.values is None and not covariates.names
    if moments_of is not None and is_plain and all(c.labels.all() for c in contrasts.possible):
        genes = moments_of if replay is None or replay.order is None else replay.order[moments_of]
        wanted_moments = WantedMoments(labels.codes, len(labels.names), genes)
    expression = _take_expression(adata, options, replay, wanted_moments)
    var = expression.var
    n_rows = max(len(labels.names), len(contrasts.reported))
    _checks.fits_in_memory("The coefficients of these groups", n_rows, len(var))
    if replay is None or replay.allowed is None:
        allowed = take_mask(adata, options.mask_var, var)
    else:
        allowed = replay.allowed

    names = [contrast.name for contrast in contrasts.possible]
    mandatory = take_mandatory_genes(options.mandatory_genes, names, var, allowed)
    possible = {c.name: c._replace(mandatory=mandatory[c.name]) for c in contrasts.possible}
    dataset = Dataset(
        matrix=expression.matrix,
        labels=labels.codes,
        n_labels=len(labels.names),
        covariates=Covariates.none(adata.n_obs),
        values=np.empty((adata.n_obs, 0)) if contrasts.values is None else contrasts.values,
        allowed=allowed,
        scale=expression.scale,
        unnormalised=expression.unnormalised,
    )
    wanted = set(names if fit_all else contrasts.reported)
    fitted = [
        contrast
        for name, contrast in possible.items()
        if name in wanted and dataset.side_sizes(contrast)[0] >= FEWEST_CELLS
    ]
    if covariates.names or options.sample_key is not None:
        used = np.zeros(adata.n_obs, bool)
        for alike in dataset.by_cells(fitted):
            used |= dataset.cells_of(alike[0])
        dataset = replace(
            dataset,
            covariates=covariates.of(used),
            samples=take_samples(adata, options.sample_key, labels, used),
        )
    dataset = replace(dataset, levels=take_levels(adata, options.conserved_across, labels))

    with_cells = [contrast for contrast in possible.values() if contrast.group.any()]
    columns = [*covariates.factors.values(), *covariates.numeric.values()]
    columns += [pd.factorize(p.codes)[0] for p in (dataset.samples, dataset.levels) if p]
    params = contrasts.params | {
        "layer": options.layer,
        "use_raw": expression.use_raw,
        "normalize": expression.normalized,
        "normalize_auto": options.normalize == "auto",
        "scale": expression.scale,
        **mask_params(var.index, None if options.mask_var is None else allowed),
        "covariates": covariates.names,
        "linear_covariates": list(covariates.numeric),
        "sample_key": options.sample_key,
        "conserved_across": options.conserved_across,
        "checksum": contrasts.params.get("checksum", 0) + checksum(*columns),
        "mandatory_groups": [c.name for c in with_cells for _ in c.mandatory],
        "mandatory_genes": [var.index[gene] for c in with_cells for gene in c.mandatory],
    }
    return Inputs(
        dataset=dataset,
        fitted=fitted,
        reported=[possible[name] for name in contrasts.reported],
        expression=expression,
        labels=contrasts.labels,
        params=params,
    )


def _take_expression(
    adata: AnnData, options: DataOptions, replay: Replay | None, wanted: WantedMoments | None
) -> Expression:
    scale = replay.scale if replay else None
    expression = take_expression(
        adata, options.layer, options.use_raw, options.normalize, options.n_jobs, scale, wanted
    )
    if replay is None and options.normalize == "auto":
        _announce(expression)
    if replay is None or replay.order is None:
        return expression
    matrix = expression.matrix.take_genes(replay.order)
    return expression._replace(matrix=matrix, var=expression.var.iloc[replay.order])


def mask_params(names: pd.Index, allowed: Bools | None) -> dict[str, Any]:
    """With the genes that it bars, or allows if those are fewer, a mask survives a reordering."""
    listed = None if allowed is None else names[allowed != mostly(allowed)].to_numpy(object)
    return {"mask_var": allowed, "mask_names": listed}


def mostly(mask: Bools) -> bool:
    return bool(2 * mask.sum() >= len(mask))


def _announce(expression: Expression) -> None:
    if expression.normalized:
        _checks.logger.warning(
            "The matrix holds counts, or values in proportion to them: using log1p of counts per "
            "10,000, computed on the fly. Pass normalize=False to use them as they are."
        )
    elif expression.scale == "linear":
        _checks.logger.warning(
            "The matrix holds neither counts nor logarithms: using it as it is. To have it "
            "log-normalised, pass normalize=True."
        )
