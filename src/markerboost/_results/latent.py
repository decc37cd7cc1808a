"""What `tl.autoencoder` stores beyond the tables of any fit."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from anndata import AnnData

from .._inputs.dataset import Inputs, mask_params
from .._inputs.matching import second_names
from .._inputs.scale import fitted_scale
from .._inputs.values import sample_cells
from .._matrix import Matrix
from .._methods.annotation.gaps import find_gap
from .._methods.annotation.labelling import sample_rows
from .._methods.annotation.query import Scale
from .._methods.autoencoder.encoder import Encoder, adjusted
from .._methods.autoencoder.fit import Autoencoder
from .._types import Array, Floats, Ints
from . import store
from .tables import tabulate

METHOD = "autoencoder"


class StoredEncoder(NamedTuple):
    """The last four run over all genes of the fitted matrix, by which a query is normalised."""

    encoder: Encoder
    scale: Scale
    log_base: float
    names: Array
    second_names: Array  # or empty
    shares: Floats  # of a cell's total, before any logarithm
    detection: Floats  # the share of the cells that have the gene

    @classmethod
    def of(cls, result: store.Result) -> Self:
        if (method := result.params["method"]) != METHOD:
            raise ValueError(f"{result.key!r} is a result of tl.{method}, not of tl.autoencoder.")
        entry = result.stored["encoder"]
        return cls(
            encoder=Encoder(*(np.asarray(entry[name]) for name in Encoder._fields)),
            scale=Scale(str(result.params["scale"]), float(entry["total"])),
            log_base=float(entry["log_base"]),
            names=np.asarray(entry["names"], object),
            second_names=np.asarray(entry["second_names"], object),
            shares=np.asarray(entry["shares"]),
            detection=np.asarray(entry["detection"]),
        )

    def parts(self, query: Matrix, places: Ints, most: int = 8) -> list[tuple[Ints, Ints]]:
        """Sets of a query's cells, each with -1 in `places` for genes that a join filled in."""
        cells = np.arange(query.shape[0])
        if self.scale.kind == "signed" or not most:
            return [(cells, places)]
        # There are no groups to ask. Any half of the cells has the gene at least this often.
        rates = 2 * self.detection - 1
        common = (places >= 0) & (rates > 0)
        sample = query.take_rows(sample_rows(query)).to_csr()
        gap = find_gap(sample, places[common], rates[common])
        if gap is None:
            return [(cells, places)]
        lacking = np.where(gap.absent[places], -1, places)
        if not len(gap.witnesses):
            return [(cells, lacking)]
        inside = gap.cells_in(query)
        return [
            (rows[part], measured)
            for rows, known in [(cells[inside], lacking), (cells[~inside], places)]
            for part, measured in self.parts(query.take_rows(rows), known, most // 2)
        ]


def with_scores(inputs: Inputs, encoder: Encoder) -> Inputs:
    """With the cells' scores as the continuous targets."""
    dataset = inputs.dataset
    scores = adjusted(encoder.scores(dataset.matrix.take_genes(encoder.genes)), dataset.covariates)
    return replace(inputs, dataset=replace(dataset, values=scores))


def check_latent_key(adata: AnnData, key: str) -> None:
    store.check_key(adata, key)
    if key in adata.obsm and key not in adata.uns and not key.startswith("markerboost"):
        raise store.not_ours("obsm", key)


def write_latent(
    adata: AnnData,
    key: str,
    inputs: Inputs,
    options: Mapping[str, Any],
    fit: Autoencoder,
) -> None:
    scores = with_scores(inputs, fit.encoder).dataset.values
    names = [contrast.name for contrast in inputs.reported]
    tables: dict[str, Any] = tabulate(inputs, dict(zip(names, fit.signatures, strict=True)))
    tables["summary"] |= {
        "variance_share": fit.shares,
        "heldout_r2": fit.r2,
        "heldout_r2_pca": fit.r2_pca,
    }
    expression = inputs.expression
    var = expression.var
    sample = sample_cells(expression.matrix.unlogged())
    amounts = sample.sum(axis=0)
    tables["encoder"] = fit.encoder._asdict() | {
        "total": fitted_scale(expression).total,
        "log_base": expression.log_base,
        "names": inputs.gene_names,
        "second_names": np.array(second_names(var, var.index), object),
        "shares": amounts / (amounts.sum() or 1.0),
        "detection": sample.count_nonzero(axis=0) / max(sample.shape[0], 1),
    }
    # The genes that were reconstructed become the mask, so that a repeat takes the same.
    allowed = np.isin(np.arange(len(var)), [*fit.variable, *inputs.reported[0].mandatory])
    params = {"method": METHOD, **options, "n_components": fit.n_components}
    params |= mask_params(var.index, allowed)
    store.write(adata, key, inputs, params, tables)
    adata.obsm[key] = scores


def check_scores_key(adata: AnnData, key: str) -> None:
    """For `tl.encode`, which writes only to `obsm`."""
    store.check_name(adata, key)
    if key in adata.uns and key in adata.obsm:
        raise ValueError(
            f"query.obsm[{key!r}] belongs to query.uns[{key!r}]. Choose another key_added."
        )
    if key in adata.obsm and not key.startswith("markerboost"):
        raise store.not_ours("obsm", key)


def write_scores(adata: AnnData, key: str, scores: Floats) -> None:
    store.check_writable(adata)
    adata.obsm[key] = scores
