"""A trained encoder, with what it takes to apply it to other cells."""

from typing import NamedTuple

import numpy as np

from ..._matrix import Matrix
from ..._solvers.covariates import Covariates
from ..._types import Bools, Floats, Ints


class Encoder(NamedTuple):
    """Arrays run over the genes that some dimension has."""

    genes: Ints  # sorted
    weights: Floats  # genes × dimensions
    means: Floats
    covariance: Floats  # after the covariates

    def among(self, present: Bools) -> tuple[Encoder, Floats]:
        """The best imitation by some of the genes, and the share of each score that it retains."""
        if present.all():
            return self, np.ones(self.weights.shape[1])
        covariance = self.covariance[present][:, present]
        products = self.covariance @ self.weights
        weights = np.linalg.lstsq(covariance, products[present], rcond=1e-9)[0]
        kept = (weights * products[present]).sum(axis=0)
        whole = (self.weights * products).sum(axis=0)
        retained = np.divide(kept, whole, out=np.ones_like(whole), where=whole > 0)
        return Encoder(self.genes[present], weights, self.means[present], covariance), retained

    def scores(self, columns: Matrix, unit: float = 1.0) -> Floats:
        """Of cells whose `columns` times `unit` are the genes."""
        if not len(self.genes):
            return np.zeros((columns.shape[0], self.weights.shape[1]))
        return columns.dot(unit * self.weights) - self.means @ self.weights


def adjusted(scores: Floats, covariates: Covariates) -> Floats:
    """Without what the covariates explain, but with the same mean."""
    return covariates.residual(scores) + scores.mean(axis=0) if covariates.rank else scores
