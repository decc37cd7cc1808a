"""Mandatory genes have no penalty, so they must be told apart by the data alone."""

import numpy as np

from .._types import Floats, Ints
from .covariates import REDUNDANT


class CollinearError(ValueError):
    """Mandatory genes that cannot be told apart."""

    def __init__(self, genes: Ints) -> None:
        super().__init__(genes)
        self.genes = genes

    def __str__(self) -> str:
        return (
            f"The mandatory features {self.genes.tolist()} are collinear, or nearly so. "
            "Drop one of them, or set mandatory_ridge above 0."
        )


def invert(gram: Floats, norms: Floats, genes: Ints) -> Floats:
    """The inverse of the Gram matrix of mandatory genes, or a `CollinearError`."""
    scale = np.outer(norms, norms) ** -0.5
    values, vectors = np.linalg.eigh(gram * scale)
    if values[0] < REDUNDANT:
        raise CollinearError(genes[np.abs(vectors[:, 0]) > 1e-3])
    return scale * ((vectors / values) @ vectors.T)
