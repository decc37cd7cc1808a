"""The few reductions that solvers need, and the ways to run them over blocks of rows."""

from .blocks import Moments
from .matrix import Matrix

__all__ = ["Matrix", "Moments"]
