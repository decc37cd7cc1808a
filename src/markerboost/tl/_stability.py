"""Stability of a stored fit over cells or donors."""

from dataclasses import asdict

import numpy as np
from anndata import AnnData

from .. import _checks, _results
from .._inputs.accessors import column_name
from .._inputs.cells import take_unit_column
from .._matrix.threads import serial_blas
from .._methods.autoencoder.stability import find_latent_stability
from .._methods.stability import Subsampling, find_stability, units_higher
from .._results import latent
from .._solvers.boosting import Boosting
from ._fit import copied


@serial_blas()
def stability(
    adata: AnnData,
    *,
    key: str = "markerboost",
    sample_key: str | None = None,
    n_subsamples: int = 100,
    threshold: float = 0.7,
    rng: int | np.random.Generator | None = 0,
    copy: bool = False,
    n_jobs: int | None = None,
) -> AnnData | None:
    """Repeat a stored fit on complementary halves of the data, and count which genes come back.

    Each half chooses its candidates and its genes anew, with the settings of the stored fit. Read
    the result with `get.stability_df`; `get.markers_df` and `get.summary_df` gain columns too.

    For `tl.autoencoder`, each half also finds its dimensions anew, and they are matched to those of
    the fit by the correlation of their scores.

    Clusters that were cut from these same data get stable markers even if the data are pure noise.

    Parameters
    ----------
    key
        The `key_added` of the fit.
    sample_key
        A column of `obs` with each cell's donor or sample. Whole donors are then resampled, so that
        a marker must replicate across them. By default that of the fit. Without one, cells are
        resampled, evenly within groups, and the bound on false picks takes them to be independent.
    n_subsamples
        Half-samples, two from each split.
    threshold
        The frequency from which a gene is stable.
    rng
        A seed or a generator.
    copy, n_jobs
        As in `tl.allboost`.
    """
    options = Subsampling(n_subsamples=n_subsamples, threshold=threshold)
    copy = _checks.flag("copy", copy)
    result = _results.read(adata, key)
    inputs, filters, solver = _results.stored_fit(adata, result, n_jobs)
    sample_key = inputs.params["sample_key"] if sample_key is None else sample_key
    units = take_unit_column(adata, sample_key, inputs.dataset.labels >= 0)
    random = np.random.default_rng(rng)
    markers = result.table("markers")
    frequencies = None
    if isinstance(solver, Boosting) and result.params["method"] == latent.METHOD:
        encoder = latent.StoredEncoder.of(result).encoder
        found, frequencies = find_latent_stability(
            inputs.dataset,
            inputs.fitted,
            encoder,
            solver,
            options,
            n_components=int(result.params["n_components"]),
            units=units,
            random=random,
        )
    else:
        found = find_stability(
            inputs.dataset,
            inputs.fitted,
            filters,
            solver,
            options,
            strata=inputs.strata(),
            units=units,
            random=random,
            gene_names=inputs.gene_names,
        )
    for group, rows in markers.groupby("group").indices.items():
        found[group] = found[group].including(markers["position"].to_numpy()[rows])
    donors = {}
    if found and units is not None and inputs.labels is not None:
        genes = {name: votes.genes for name, votes in found.items()}
        donors = units_higher(inputs.dataset, inputs.fitted, units, genes)

    params = {"sample_key": column_name(sample_key, "obs"), **asdict(options)}
    tables = _results.tabulate_stability(inputs, found, donors, options.threshold)
    if frequencies is not None:
        tables["stability_summary"]["dimension_frequency"] = frequencies
    adata = copied(adata) if copy else adata
    _results.extend(adata, result, "stability", params, tables)
    return adata if copy else None
