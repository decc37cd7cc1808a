"""The few reductions that solvers need, and the ways to run them over blocks of rows."""

from .matrix import Matrix
from .moments import Moments

__all__ = ["Matrix", "Moments"]
