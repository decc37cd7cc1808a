"""Plots of stored results. They read through `get`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._bars import coefficients, stability
    from ._confusion import confusion
    from ._dotplot import dotplot
    from ._panel import panel
    from ._paths import paths

__all__ = ["coefficients", "confusion", "dotplot", "panel", "paths", "stability"]


# Plots load on first use, so that the plot of arrays does not wait for anndata.
def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = "bars" if name in ("coefficients", "stability") else name
    return getattr(import_module(f"._{home}", __name__), name)


def __dir__() -> list[str]:
    return __all__
