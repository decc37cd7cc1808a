"""Short marker-gene signatures for single-cell clusters, by boosting."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import datasets, get, pl, tl
    from ._arrays.allboost import (
        AllboostHistory,
        CovarianceCache,
        allboost,
        compute_covariance_cache,
    )
    from ._arrays.gblinear import LinearModel, gblinear
    from ._arrays.stability import StabilityResult, stability_selection
    from ._report import report
    from ._results.model import MarkerModel, load_model
    from ._settings import settings
    from ._solvers.linear.descent import ConvergenceWarning, DivergenceError
    from .pl._array_paths import plot_boosting_coefficient_paths

__version__ = "0.3.0"

__all__ = [
    "AllboostHistory",
    "ConvergenceWarning",
    "CovarianceCache",
    "DivergenceError",
    "LinearModel",
    "MarkerModel",
    "StabilityResult",
    "allboost",
    "compute_covariance_cache",
    "datasets",
    "gblinear",
    "get",
    "load_model",
    "pl",
    "plot_boosting_coefficient_paths",
    "report",
    "settings",
    "stability_selection",
    "tl",
]

# Names are imported on first use, so that the array functions do not load anndata or matplotlib.
_MODULES = {
    "AllboostHistory": "._arrays.allboost",
    "CovarianceCache": "._arrays.allboost",
    "allboost": "._arrays.allboost",
    "compute_covariance_cache": "._arrays.allboost",
    "ConvergenceWarning": "._solvers.linear.descent",
    "LinearModel": "._arrays.gblinear",
    "gblinear": "._arrays.gblinear",
    "StabilityResult": "._arrays.stability",
    "stability_selection": "._arrays.stability",
    "MarkerModel": "._results.model",
    "load_model": "._results.model",
    "report": "._report",
    "settings": "._settings",
    "DivergenceError": "._solvers.linear.descent",
    "plot_boosting_coefficient_paths": ".pl._array_paths",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return getattr(import_module(_MODULES[name], __name__), name)
    if name in __all__:
        return import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
