"""The route of every fit: take the inputs, find the signatures, store them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from anndata import AnnData

from .. import _checks, _results
from .._inputs.contrasts import Question
from .._inputs.dataset import DataOptions, Inputs, take_inputs
from .._matrix.threads import serial_blas
from .._methods.refits import with_stops
from .._methods.signatures import find_signatures
from .._methods.tuning import tune
from .._results.levels import tabulate_levels
from .._results.tables import Table
from .._solvers.filters import Filters
from .._solvers.mandatory import CollinearError
from .._solvers.solver import Solver


@serial_blas()
def fit_and_store(
    adata: AnnData,
    question: Question,
    data: DataOptions,
    filters: Filters,
    solver: Solver,
    *,
    key: str,
    copy: bool,
    rng: int | np.random.Generator | None,
) -> AnnData | None:
    _results.check_key(adata, key)
    copy = _checks.flag("copy", copy)
    inputs = take_inputs(
        adata, question, data, fit_all=solver.couples_targets, moments_of=slice(None)
    )
    params, tables = fit(inputs, filters, solver, np.random.default_rng(rng))
    adata = copied(adata) if copy else adata
    _results.write(adata, key, inputs, params, tables)
    return adata if copy else None


def fit(
    inputs: Inputs, filters: Filters, solver: Solver, random: np.random.Generator
) -> tuple[dict[str, Any], dict[str, Table]]:
    """The options as they are stored, and the tables."""
    filters = replace(filters, n_wanted=solver.n_genes or 0)
    for contrast in inputs.fitted:
        if solver.n_genes and len(contrast.mandatory) > solver.n_genes:
            raise ValueError(
                f"n_genes is {solver.n_genes}, but {contrast.name!r} has "
                f"{len(contrast.mandatory)} mandatory genes."
            )
    with naming_collinear(inputs):
        stops = tune(inputs.dataset, inputs.fitted, filters, solver, inputs.strata(), random)
        contrasts = with_stops(inputs.fitted, stops)
        signatures = find_signatures(
            inputs.dataset, contrasts, filters, solver, inputs.expression.moments
        )
    for name, stop in stops.items():
        if stop.note and signatures[name].n_candidates:
            signatures[name] = signatures[name]._replace(reason=stop.note)
    tables = _results.tabulate(inputs, signatures, stops)
    tables |= tabulate_levels(inputs, tables["markers"])
    return {"method": solver.name, **asdict(filters), **asdict(solver)}, tables


@contextmanager
def naming_collinear(inputs: Inputs) -> Iterator[None]:
    """Solvers know genes only by position."""
    try:
        yield
    except CollinearError as error:
        names = _checks.listing(inputs.gene_names[error.genes])
        raise ValueError(
            f"The mandatory genes {names} are collinear, or nearly so. Drop one of them."
        ) from None


def copied(adata: AnnData) -> AnnData:
    try:
        return adata.to_memory(copy=True) if adata.isbacked else adata.copy()
    except NotImplementedError:  # it holds arrays of a file without being backed by it
        return adata.to_memory(copy=True)
