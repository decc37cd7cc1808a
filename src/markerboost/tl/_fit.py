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
from .._solvers.linear.solver import linear_solver
from .._solvers.mandatory import CollinearError
from .._solvers.resampling import tuning
from .._solvers.resampling.refit import Method
from .._solvers.resampling.splits import Split, folds
from .._solvers.screening import Filters
from .._solvers.signatures import Problem, Signature, find_signatures
from .._types import Ints

_CV_FOLDS = 5
_ANY_STOP = 1  # stands in for a value that cross-validation has yet to choose


Tuner = Callable[[Problem, Split], list[tuning.Stop]]


class Plan(NamedTuple):
    request: Request
    filters: Filters
    method: Method
    tune: Tuner | None  # if cross-validation says where to stop
    params: dict[str, Any]
    stops: Mapping[int, float] = {}  # by target, once tuned

    def problems(self) -> Iterator[tuple[list[int], Problem]]:
        for targets, problem in self.request.problems(self.filters):
            if self.stops:
                problem = replace(problem, stops=[self.stops[t] for t in targets])
            yield targets, problem

    def tuned(self, strata: Ints, random: np.random.Generator) -> dict[int, tuning.Stop]:
        """Where each target should stop, going by the cells whose stratum is not -1."""
        stops: dict[int, tuning.Stop] = {}
        if self.tune is not None:
            order = self.request.expression.matrix.draw_order()
            split = folds(order, strata, None, _CV_FOLDS, random)
            for targets, problem in self.request.problems(self.filters):
                stops.update(zip(targets, self.tune(problem, split.within(problem)), strict=True))
        return stops


def make_plan(adata: AnnData, arguments: Mapping[str, Any]) -> Plan:
    """`arguments` are those of a fitting function, and its `method`."""
    filters = take_filters(*(arguments[k] for k in ("direction", "min_fraction", "noise_level")))
    plan = _PLANNERS[arguments["method"]](adata, arguments, filters)
    shared = {
        "method": arguments["method"],
        "direction": arguments["direction"],
        "min_fraction": filters.min_fraction,
        "noise_level": filters.noise_level,
    }
    return plan._replace(params=plan.request.params | shared | plan.params)


def _plan_boosting(adata: AnnData, arguments: Mapping[str, Any], filters: Filters) -> Plan:
    cv, names = _asks_for_cv(arguments, "stepno"), ("nu", "csf", "independent", "n_genes")
    nu, csf, independent, n_genes = (arguments[name] for name in names)
    stepno = _ANY_STOP if cv else arguments["stepno"]
    settings = take_settings(stepno, nu, csf, independent, filters.sign, n_genes)
    fit_all = bool(arguments.get("fit_all") or cv or not independent)
    request = take_request(adata, arguments, fit_all=fit_all)
    new_solver = partial(boosting_solver, settings, len(request.allowed))
    return Plan(
        request,
        filters,
        Method(new_solver, needs_grams=True, carries_state=not independent),
        partial(tuning.choose_steps, settings=settings) if cv else None,
        {name: getattr(settings, name) for name in names} | {"stepno": arguments["stepno"]},
    )


def _plan_linear(adata: AnnData, arguments: Mapping[str, Any], filters: Filters) -> Plan:
    cv, names = _asks_for_cv(arguments, "alpha"), ("objective", "alpha", "n_genes", "reg_lambda")
    objective, alpha, n_genes, reg_lambda = (arguments[name] for name in names)
    settings = take_path_settings(objective, _ANY_STOP if cv else alpha, n_genes, reg_lambda)
    return Plan(
        take_request(adata, arguments, fit_all=True),
        filters,
        Method(partial(linear_solver, settings), needs_grams=False),
        partial(tuning.choose_alpha, settings=settings) if cv else None,
        {name: getattr(settings, name) for name in names} | ({"alpha": "cv"} if cv else {}),
    )


_PLANNERS = {"allboost": _plan_boosting, "gblinear": _plan_linear}


def _asks_for_cv(arguments: Mapping[str, Any], name: str) -> bool:
    if not isinstance(arguments[name], str):
        return False
    options.one_of(name, arguments[name], ["cv"])
    if arguments["n_genes"] is not None:
        raise ValueError(f'Pass either n_genes or {name}="cv", not both.')
    return True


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
    notes: dict[int, str] = {}
    try:
        if plan.tune is not None:
            tuned = plan.tuned(
                plan.request.targets.strata(), np.random.default_rng(arguments["rng"])
            )
            plan = plan._replace(stops={t: stop.value for t, stop in tuned.items()})
            notes = {t: stop.note for t, stop in tuned.items()}
        signatures = _signatures(plan, notes)
    except CollinearError as error:
        names = options.listing(plan.request.expression.var.index[error.genes])
        raise ValueError(
            f"The mandatory genes {names} are collinear, or nearly so. Drop one of them."
        ) from None
    tables = _results.tabulate(plan.request, signatures)
    adata = copied(adata) if copy else adata
    _results.write(adata, key, plan.request, plan.params, tables, dict(plan.stops))
    return adata if copy else None


def copied(adata: AnnData) -> AnnData:
    return adata.to_memory(copy=True) if adata.isbacked else adata.copy()


def _signatures(plan: Plan, notes: Mapping[int, str]) -> dict[int, Signature]:
    """`notes` are what cross-validation had to say of each target."""
    signatures, solver = {}, plan.method.new_solver()
    for own, problem in plan.problems():
        for t, found in zip(own, find_signatures(problem, solver), strict=True):
            cause = notes.get(t) if found.n_candidates else None
            signatures[t] = found._replace(reason=cause) if cause else found
    return signatures
