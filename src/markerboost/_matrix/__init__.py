"""The few reductions that solvers need, and the way to run them over blocks of rows."""

from .matrix import Matrix, Moments
from .sources import Source, open_source

__all__ = ["Matrix", "Moments", "Source", "open_source"]
