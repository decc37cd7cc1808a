"""Tools: each fits to an AnnData and stores its result there."""

from ._allboost import allboost, programs
from ._gblinear import gblinear

__all__ = ["allboost", "gblinear", "programs"]
