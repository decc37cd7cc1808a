"""Inner products that boosting is likely to need, kept per block so that refits make no pass.

What the fit on all cells found only decides which are kept at hand, never a result.
"""

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from .._matrix import Matrix
from .._matrix.parts import together
from .._matrix.sampling import members_of
from .._solvers.dataset import Dataset
from .._solvers.path import Path
from .._solvers.products import Combination, Gram, add_all, by_design, side_by_side
from .._solvers.target import HeadStart, Target
from .._types import Bools, Floats, Ints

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
        # By contrast and block: the Gram matrix of its genes, and its fit's products with all.
        self._grams: dict[str, dict[int, Floats]] = {t.contrast.name: {} for t in targets}
        self._products: dict[str, dict[int, Floats]] = {t.contrast.name: {} for t in targets}
        self._places = {target.contrast.name: t for t, target in enumerate(targets)}
        n_genes = len(targets[0].all_products)
        self.bytes_per_block = 8 * sum(len(genes) ** 2 + n_genes for genes in self._genes)

    def read(self, dataset: Dataset, blocks: Ints) -> None:
        """One pass."""
        designs = [target.design for target in self._targets]
        views, tasks, owners = [], [], []
        for design, places in by_design(designs, range(len(designs))).items():
            contrasts = [self._targets[t].contrast for t in places]
            fits = side_by_side([self._fits[t] for t in places])
            task = partial(_inner_products, [self._genes[t] for t in places], *fits)
            for block, cells in members_of(blocks[dataset.cells_of(contrasts[0])]).items():
                views.append(design.matrix.take_rows(cells))
                tasks.append(task)
                owners.append((contrasts, block))
        found = together(views, tasks, add_all, self.bytes_per_block)
        for (contrasts, block), (products, *grams) in zip(owners, found, strict=True):
            for contrast, row, gram in zip(contrasts, products, grams, strict=True):
                self._products[contrast.name][block] = row
                self._grams[contrast.name][block] = gram

    def give(self, target: Target, blocks: Bools) -> Target:
        """The target of some blocks, with its head start."""
        name, design = target.contrast.name, target.design
        genes, fit = self._genes[self._places[name]], self._fits[self._places[name]]
        inside = [block for block in self._grams[name] if blocks[block]]
        gram = reduce(np.add, (self._grams[name][block] for block in inside))
        onto = np.concatenate([fit.genes, target.genes])
        products = reduce(np.add, (self._products[name][block].take(onto) for block in inside))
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
    return [piece.gram_dot(genes, weights), *piece.grams(sets)]
