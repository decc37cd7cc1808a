"""Stability of a stored fit over cells or donors."""

import numpy as np
from anndata import AnnData

from .. import _results
from .._inputs import options
from .._inputs.cells import take_samples
from .._inputs.resampling import take_stability_options
from .._matrix.threads import serial_blas
from .._solvers.resampling import stability as solver
from .._solvers.resampling.splits import half_samples
from .._types import Ints
from ._fit import copied, stored_plan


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

    Clusters that were cut from these same data get stable markers even if the data are pure noise.

    Parameters
    ----------
    key
        The `key_added` of the fit.
    sample_key
        A column of `obs` with each cell's donor or sample. Whole donors are then resampled, so that
        a marker must replicate across them. Without it cells are resampled, evenly within groups,
        and the bound on false picks assumes that cells are independent.
    n_subsamples
        Half-samples, two from each split.
    threshold
        The frequency from which a gene is stable.
    rng
        A seed or a generator.
    copy, n_jobs
        As in `tl.allboost`.
    """
    n_subsamples, threshold = take_stability_options(n_subsamples, threshold)
    copy, result = options.flag("copy", copy), _results.read(adata, key)
    plan = stored_plan(adata, result, n_jobs)
    request = plan.request
    strata = request.targets.strata()
    units = take_samples(adata, sample_key, strata >= 0)
    order, random = request.expression.matrix.draw_order(), np.random.default_rng(rng)
    split = half_samples(order, strata, units, n_subsamples, random)
    solvers = [plan.method.new_solver() for _ in split.subsets]

    markers, names = result.table("markers"), request.expression.var.index
    by_group, positions = markers.groupby("group").indices, markers["position"].to_numpy()
    found = {}
    donors: dict[int, tuple[Ints, int]] = {}
    for targets, problem in plan.problems():
        rows = problem.matrix.rows
        n_units = len(rows) if units is None else len(np.unique(units[rows]))
        own = solver.stability(
            problem, plan.method, split.within(problem), solvers, threshold, n_units, names
        )
        for t, votes in zip(targets, own, strict=True):
            rows_of_group = by_group.get(request.targets.names[t], [])
            found[t] = votes.including(positions[rows_of_group])
        if units is not None and problem.labels is not None:
            genes = [found[t].genes for t in targets]
            donors.update(
                zip(targets, solver.units_higher(problem, units[rows], genes), strict=True)
            )

    params = {"sample_key": sample_key, "n_subsamples": n_subsamples, "threshold": threshold}
    tables = _results.tabulate_stability(request, found, donors, threshold)
    adata = copied(adata) if copy else adata
    _results.extend(adata, result, "stability", params, tables)
    return adata if copy else None
