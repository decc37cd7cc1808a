"""Componentwise L2 boosting, on the path that a scan of every gene at every step would take.

`steps` takes the steps. It needs inner products between genes, of which all would be too many.
`certify` and `fetch` are two ways to get by with few, and both are exact.
"""

from collections.abc import Sequence

from ..._types import Floats
from ..design import Design
from .certify import boost_certified
from .fetch import boost_fetching
from .steps import CollinearError, Path, Settings, Target

__all__ = ["CollinearError", "Path", "Settings", "Target", "boost"]


def boost(
    design: Design, targets: Sequence[Target], settings: Settings, rates: Floats
) -> list[Path]:
    """One path per target. Unless they are independent, each gene's `rates` carry on, in place."""
    paths = {}
    # Only `fetch` can use a cache, or run the targets one after another.
    if design.cache is None and settings.independent:
        paths = boost_certified(design, targets, settings)
    left = [t for t in range(len(targets)) if t not in paths]
    fetched = boost_fetching(design, [targets[t] for t in left], settings, rates)
    paths.update(zip(left, fetched, strict=True))
    return [paths[t] for t in range(len(targets))]
