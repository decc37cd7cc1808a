"""Gene programs without labels, and their scores in other cells."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from .. import _checks, _results
from .._inputs.accessors import column_name
from .._inputs.contrasts import Dimensions
from .._inputs.covariates import take_covariates
from .._inputs.dataset import DataOptions, take_inputs
from .._inputs.matching import find_in_query
from .._inputs.scale import check_totals, take_query
from .._matrix.threads import serial_blas
from .._methods.annotation.query import on_scale
from .._methods.autoencoder.encoder import Encoder, adjusted
from .._methods.autoencoder.fit import fit_autoencoder
from .._results import latent
from .._solvers.boosting import Boosting
from .._types import Ints
from ._docs import shared_docs
from ._fit import copied, naming_collinear

_FEWEST_CELLS = 20
_LEAST_RETAINED = 0.5


@shared_docs
@serial_blas()
def autoencoder(
    adata: AnnData,
    *,
    n_dims: int = 10,
    stepno: int = 50,
    nu: float = 0.1,
    csf: float = 0.9,
    mandatory_genes: Sequence[str] | None = None,
    layer: str | None = None,
    use_raw: bool | None = None,
    normalize: bool | Literal["auto"] = "auto",
    mask_var: Any = None,
    covariates: str | Sequence[str] | None = None,
    key_added: str = "markerboost_latent",
    copy: bool = False,
    n_jobs: int | None = None,
) -> AnnData | None:
    """Find a few latent dimensions that each rest on a short list of genes, without labels.

    A boosted encoder and a linear decoder are trained to reconstruct the standardised genes: those
    of a mask of at most 5,000, or else the 2,000 most variable that are allowed. The encoder goes
    to `varm`, and the cells' scores to `obsm`, centred and without what `covariates` explain.

    The dimensions, `dim_0`, `dim_1` and so on, take the place of groups in `get` and `pl`. They are
    ordered by their share of the variance, and signed so that their genes' effects per standard
    deviation add up to a positive number. Those no stronger than noise are empty, and score 0.

    Parameters
    ----------
    adata
        Log-normalised values or counts, dense or sparse.
    n_dims
        The most dimensions to find.
    stepno, nu, csf
        As in `markerboost.allboost`, for each dimension. More steps give more genes.
    mandatory_genes
        Names of genes that are in every dimension, without a penalty.
    {data}
    """
    latent.check_latent_key(adata, key_added)
    copy = _checks.flag("copy", copy)
    boosting = Boosting(stepno=_checks.whole_number("stepno", stepno, least=1), nu=nu, csf=csf)
    if isinstance(mandatory_genes, Mapping):
        raise TypeError(
            "mandatory_genes must be one list: the dimensions are not known beforehand."
        )
    if adata.n_obs < _FEWEST_CELLS:
        raise ValueError(f"tl.autoencoder needs {_FEWEST_CELLS} cells, not {adata.n_obs}.")
    data = DataOptions(
        layer=layer,
        use_raw=use_raw,
        normalize=normalize,
        mask_var=mask_var,
        covariates=covariates,
        mandatory_genes=mandatory_genes,
        n_jobs=n_jobs,
    )
    inputs = take_inputs(adata, Dimensions(n_dims=n_dims), data)
    with naming_collinear(inputs):
        fit = fit_autoencoder(inputs.dataset, inputs.fitted, boosting)
    if not len(fit.encoder.genes):
        _checks.logger.warning("No dimension is stronger than noise or depth: all scores are 0.")
    adata = copied(adata) if copy else adata
    latent.write_latent(adata, key_added, inputs, asdict(boosting), fit)
    return adata if copy else None


@serial_blas()
def encode(
    query: AnnData,
    reference: AnnData,
    *,
    key: str = "markerboost_latent",
    gene_symbols: str | None = None,
    gene_map: Mapping[str, str] | pd.Series | pd.DataFrame | str | os.PathLike[str] | None = None,
    covariates: str | Sequence[str] | None = None,
    layer: str | None = None,
    use_raw: bool | None = None,
    normalize: bool | Literal["auto"] = "auto",
    key_added: str = "markerboost_encoded",
    copy: bool = False,
    n_jobs: int | None = None,
) -> AnnData | None:
    """Score other cells on the dimensions that `tl.autoencoder` found, in `obsm[key_added]`.

    Genes are matched and values brought to the fitted scale as in `tl.annotate`. The encoder's
    other genes stand in for any that the query lacks.

    Parameters
    ----------
    query
        The cells to score.
    reference, key
        The AnnData that was fitted, and the `key_added` of the fit. Its matrix is not read.
    covariates
        Columns of `query.obs`. What they explain is taken from the scores, which keep their mean.
    gene_symbols, gene_map, layer, use_raw, normalize, key_added, copy, n_jobs
        As in `tl.annotate`.
    """
    latent.check_scores_key(query, key_added)
    stored = latent.StoredEncoder.of(_results.read(reference, key))
    copy = _checks.flag("copy", copy)
    columns = [] if covariates is None else _checks.as_list(covariates)
    table = take_covariates(query, [column_name(name, "obs") for name in columns])
    adjusted_for = table.of(np.ones(query.n_obs, bool))
    expression = take_query(query, stored.scale, layer, use_raw, normalize, n_jobs)
    places = find_in_query(
        stored.names.tolist(),
        expression.var,
        second=stored.second_names.tolist(),
        gene_symbols=gene_symbols,
        gene_map=gene_map,
    )
    scores = np.empty((query.n_obs, stored.encoder.weights.shape[1]))
    for cells, measured in stored.parts(expression.matrix, places):
        matrix = expression.matrix.take_rows(cells)
        encoder = _for_query(stored, measured, expression.var.index)
        if normalize == "auto":
            check_totals(matrix, stored.scale, stored.shares, measured)
        matrix = on_scale(matrix, stored.scale, stored.shares, measured)
        is_log = stored.scale.kind == "log"
        unit = math.log(matrix.log_base or math.e, stored.log_base) if is_log else 1
        scores[cells] = encoder.scores(matrix.take_genes(measured[encoder.genes]), unit)
    scores = adjusted(scores, adjusted_for)
    query = copied(query) if copy else query
    latent.write_scores(query, key_added, scores)
    return query if copy else None


def _for_query(stored: latent.StoredEncoder, places: Ints, names: pd.Index) -> Encoder:
    """The encoder on the genes that the query has. Says what that costs."""
    genes = stored.encoder.genes
    if not len(genes):
        raise ValueError("Every dimension of the reference is empty, so there is nothing to score.")
    present = places[genes] >= 0
    encoder, retained = stored.encoder.among(present)
    retained = retained[stored.encoder.weights.any(axis=0)]
    found = f"The query has {present.sum():,} of the encoder's {len(genes):,} genes"
    if retained.mean() < _LEAST_RETAINED:
        raise ValueError(
            f"{found}, too few to score it. The encoder has names such as "
            f"{_checks.listing(stored.names[genes[:3]])}, the query {_checks.listing(names[:3])}. "
            "If they name the same genes, pass gene_map."
        )
    if not present.all():
        shares = ", ".join(f"{share:.0%}" for share in retained)
        _checks.logger.warning("%s. Of each dimension's variance they retain %s.", found, shares)
    return encoder
