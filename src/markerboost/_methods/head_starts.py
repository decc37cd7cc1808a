"""Inner products that boosting is likely to need, kept per block so that refits make no pass.

This is for targets with many candidates. What the fit on all cells found only decides which are
kept at hand, never a result.
"""

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from .._matrix import Matrix
from .._solvers.dataset import Dataset
from .._solvers.path import Path
from .._solvers.products import Combination, Gram, side_by_side
from .._solvers.target import HeadStart, Target
from .._types import Bools, Floats, Ints
from .block_grams import Task, per_block

# Genes per target: at least, and for each gene of its fit.
_FEWEST_GENES, _PER_MEMBER = 72, 3


class HeadStarts:
    """From the `targets` and `paths` of all cells that have a block. Call `read`, then `give`."""

    def __init__(self, targets: Sequence[Target], paths: Sequence[Path]) -> None:
        self._targets = targets
        self._genes = list(map(_likely_genes, targets, paths, strict=True))
        self._fits = [
            Combination(target.genes[path.members], path.coefficients[-1])
            for target, path in zip(targets, paths, strict=True)
        ]
        # By target and block: the Gram matrix of its genes, then its fit's products with all.
        self._values: list[dict[int, Floats]] = []
        self._places = {target.contrast.name: t for t, target in enumerate(targets)}
        n_genes = len(targets[0].all_products)
        self.bytes_per_block = 8 * sum(len(genes) ** 2 + n_genes for genes in self._genes)

    def read(self, dataset: Dataset, blocks: Ints) -> None:
        """One pass."""

        def task_for(places: list[int]) -> Task:
            fits = side_by_side([self._fits[t] for t in places])
            return partial(_inner_products, [self._genes[t] for t in places], *fits)

        self._values = per_block(dataset, blocks, self._targets, task_for, self.bytes_per_block)

    def give(self, target: Target, blocks: Bools) -> Target:
        """The target of some blocks, with its head start."""
        t, design = self._places[target.contrast.name], target.design
        genes, fit = self._genes[t], self._fits[t]
        inside = [values for block, values in self._values[t].items() if blocks[block]]
        size = len(genes) ** 2
        gram = reduce(np.add, (values[:size] for values in inside)).reshape(len(genes), -1)
        onto = np.concatenate([fit.genes, target.genes])
        products = reduce(np.add, (values[size:].take(onto) for values in inside))
        products -= design.explained(fit.genes, onto, fit.weights)
        head_start = HeadStart(
            gram=Gram(genes, gram - design.explained(genes, genes)),
            fit=fit,
            norm=float(fit.weights @ products[: len(fit.genes)]),
            products=products[len(fit.genes) :],
        )
        return target._replace(head_start=head_start)


def _likely_genes(target: Target, path: Path) -> Ints:
    design, products = target.design, target.all_products
    scores = products**2 / np.where(design.usable, design.norms, np.inf)
    scores *= design.dataset.allowed & (target.sign * products >= 0)
    scores[target.genes] += scores.max()
    strongest = np.argsort(-scores)[: max(_FEWEST_GENES, _PER_MEMBER * len(path.members))]
    places = np.concatenate([target.mandatory, path.members, path.runners_up])
    return np.union1d(strongest, target.genes[places[places >= 0]])


def _inner_products(
    sets: list[Ints], genes: Ints, weights: Floats, piece: Matrix, _: Ints
) -> list[Floats]:
    return list(map(np.append, piece.grams(sets), piece.gram_dot(genes, weights), strict=True))
