"""The route of every fit: from its arguments to a plan, and from there to a stored result."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from anndata import AnnData

from .. import _results
from .._inputs import options
from .._inputs.boosting import take_filters, take_settings
from .._inputs.linear import take_path_settings
from .._inputs.request import Request, take_request
from .._matrix.threads import serial_blas
from .._solvers.boosting import boosting_solver
from .._solvers.candidates import Filters
from .._solvers.linear.path import linear_solver
from .._solvers.mandatory import CollinearError
from .._solvers.resampling import tuning
from .._solvers.resampling.refit import Method
from .._solvers.resampling.splits import Split, folds
from .._solvers.signatures import Problem, Signature, find_signatures

_CV_FOLDS = 5


class Plan(NamedTuple):
    request: Request
    filters: Filters
    method: Method
    tune: Callable[[Problem, Split], list[tuning.Stop]] | None
    params: dict[str, Any]
    stops: dict[int, float]  # by target, once tuned

    def problems(self) -> Iterator[tuple[list[int], Problem]]:
        for targets, problem in self.request.problems(self.filters):
            if self.stops:
                problem = replace(problem, stops=[self.stops[t] for t in targets])
            yield targets, problem


def make_plan(adata: AnnData, arguments: Mapping[str, Any]) -> Plan:
    """`arguments` are those of a fitting function, and its `method`."""
    filters = take_filters(*(arguments[k] for k in ("direction", "min_fraction", "noise_level")))
    params = {name: arguments[name] for name in ("method", "direction")} | filters._asdict()
    del params["sign"]
    stop = "stepno" if arguments["method"] == "allboost" else "alpha"
    cv = isinstance(arguments[stop], str) and options.one_of(stop, arguments[stop], ["cv"])
    if cv and arguments["n_genes"] is not None:
        raise ValueError(f'Pass either n_genes or {stop}="cv", not both.')
    # Cross-validation fills in the value; until then any valid one serves.
    value, tune = 1 if cv else arguments[stop], None

    if arguments["method"] == "allboost":
        names = ["nu", "csf", "independent", "n_genes"]
        nu, csf, independent, n_genes = (arguments[name] for name in names)
        boosting = take_settings(value, nu, csf, independent, filters.sign, n_genes)
        # `tl.evaluate` needs every group's signature, and so every group's stopping point.
        fit_all = bool(arguments.get("fit_all") or cv or not independent)
        request = take_request(adata, arguments, fit_all=fit_all)
        method = Method(partial(boosting_solver, boosting, len(request.allowed)), needs_grams=True)
        params |= {name: getattr(boosting, name) for name in names} | {"stepno": value}
        tune = partial(tuning.choose_steps, settings=boosting)
    else:
        linear = take_path_settings(
            arguments["objective"], value, arguments["n_genes"], arguments["reg_lambda"]
        )
        request = take_request(adata, arguments, fit_all=True)
        method = Method(partial(linear_solver, linear), needs_grams=False)
        params |= {
            name: getattr(linear, name) for name in ("objective", "alpha", "n_genes", "reg_lambda")
        }
        tune = partial(tuning.choose_alpha, settings=linear)
    params |= {stop: "cv"} if cv else {}
    return Plan(request, filters, method, tune if cv else None, request.params | params, {})


def stored_plan(
    adata: AnnData, result: _results.Result, n_jobs: int | None, *, fit_all: bool = False
) -> Plan:
    """The plan of a stored fit, if `adata` still holds what was fitted."""
    if result.params["method"] == "panel":
        raise ValueError(
            f"{result.key!r} is a panel, but this needs signatures from tl.allboost or "
            "tl.gblinear. A panel's held-out scores are in get.panel_df."
        )
    plan = make_plan(
        adata, _results.arguments(adata, result) | {"n_jobs": n_jobs, "fit_all": fit_all}
    )
    _results.check_data(result, plan.request)
    names = plan.request.targets.names
    return plan._replace(stops={names.index(name): stop for name, stop in result.stops().items()})


@serial_blas()
def fit_and_store(method: str, arguments: Mapping[str, Any]) -> AnnData | None:
    """`arguments` are the `locals()` of a fitting function."""
    adata, key = arguments["adata"], arguments["key_added"]
    _results.check_key(adata, key)
    copy = options.flag("copy", arguments["copy"])
    plan = make_plan(adata, {**arguments, "method": method})
    try:
        signatures = _signatures(plan, arguments["rng"])
    except CollinearError as error:
        names = options.listing(plan.request.expression.var.index[error.genes])
        raise ValueError(
            f"The mandatory genes {names} are collinear, or nearly so. Drop one of them."
        ) from None
    tables = _results.tabulate(plan.request, signatures)
    adata = copied(adata) if copy else adata
    _results.write(adata, key, plan.request, plan.params, tables, plan.stops)
    return adata if copy else None


def copied(adata: AnnData) -> AnnData:
    return adata.to_memory(copy=True) if adata.isbacked else adata.copy()


def _signatures(plan: Plan, rng: Any) -> dict[int, Signature]:
    notes = {}
    if plan.tune is not None:
        targets = plan.request.targets
        split = folds(targets.strata(), None, _CV_FOLDS, np.random.default_rng(rng))
        for own, problem in plan.request.problems(plan.filters):
            for t, stop in zip(own, plan.tune(problem, split.within(problem)), strict=True):
                plan.stops[t], notes[t] = stop
    signatures, solver = {}, plan.method.new_solver()
    for own, problem in plan.problems():
        for t, found in zip(own, find_signatures(problem, solver), strict=True):
            cause = notes.get(t) if found.n_candidates else None
            signatures[t] = found._replace(reason=cause) if cause else found
    return signatures
