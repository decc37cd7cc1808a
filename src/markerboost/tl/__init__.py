"""Tools: each fits to an AnnData and stores its result there."""

from ._allboost import allboost, programs

__all__ = ["allboost", "programs"]
