"""Boosting on many subsets from one pass, if the filters leave few candidates.

All subsets are screened first. The Gram matrix of the genes that any of them let through is then
taken block by block, and a subset's is the sum over its blocks.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from .._matrix import Matrix
from .._matrix.parts import together
from .._matrix.sampling import members_of
from .._solvers.dataset import Dataset
from .._solvers.products import add_all, by_design, grams_of_piece
from .._solvers.target import Target
from .._types import Floats, Ints
from .splits import Split

#: Candidates that a target may have, as a root mean square.
FEW = 100


class Screened(NamedTuple):
    """A subset's target without its design, which is too large to keep for each subset."""

    target: Target
    loadings: tuple[Floats, Floats]

    @classmethod
    def of(cls, target: Target, whole: Target) -> Self:
        """The design of all cells stands in: with a `gram`, boosting reads only its ridge."""
        light = target._replace(design=whole.design, all_products=whole.all_products)
        return cls(light, target.design.loadings(target.genes))


class BlockGrams:
    """For the `screened` targets of each subset. `whole` has those of all cells, by name."""

    def __init__(self, whole: Mapping[str, Target], screened: Sequence[list[Screened]]) -> None:
        self._whole = list(whole.values())
        self._screened = screened
        found = {name: [target.genes[:0]] for name, target in whole.items()}
        for subset in screened:
            for target, _ in subset:
                found[target.contrast.name].append(target.genes)
        self._genes = {name: np.unique(np.concatenate(sets)) for name, sets in found.items()}
        self.bytes_per_block = 8 * sum(len(genes) ** 2 for genes in self._genes.values())

    def targets(self, dataset: Dataset, split: Split) -> Iterator[list[Target]]:
        """For each subset, with their Gram matrices. One pass."""
        sets = list(self._genes.values())

        def task_for(places: list[int]) -> Task:
            return partial(grams_of_piece, [sets[t] for t in places])

        found = per_block(dataset, split.blocks, self._whole, task_for, self.bytes_per_block)
        # By target: genes × genes × blocks, and which of those blocks each subset has.
        tables = {}
        for name, parts in zip(self._genes, found, strict=True):
            tables[name] = np.dstack(list(parts.values())), 1.0 * split.subsets[:, list(parts)]
            parts.clear()
        for k, subset in enumerate(self._screened):
            targets = []
            for target, (left, right) in subset:
                grams, is_inside = tables[target.contrast.name]
                places = self._genes[target.contrast.name].searchsorted(target.genes)
                gram = grams[places[:, None], places] @ is_inside[k] - np.dot(left, right.T)
                targets.append(target._replace(gram=gram))
            yield targets


#: As in `together`. It gives an array for each target.
type Task = Callable[[Matrix, Ints], list[Floats]]


def per_block(
    dataset: Dataset,
    blocks: Ints,
    targets: Sequence[Target],
    task_for: Callable[[list[int]], Task],
    size: int,
) -> list[dict[int, Floats]]:
    """By target and block, in one pass. `task_for` gets the places of targets with one design."""
    designs = [target.design for target in targets]
    views, tasks, owners = [], [], []
    for design, places in by_design(designs, range(len(designs))).items():
        task = task_for(places)
        inside = dataset.cells_of(targets[places[0]].contrast) & (blocks >= 0)
        for block, cells in members_of(blocks[inside]).items():
            views.append(design.matrix.take_rows(cells))
            tasks.append(task)
            owners.append((places, block))
    found: list[dict[int, Floats]] = [{} for _ in targets]
    for (places, block), arrays in zip(owners, together(views, tasks, add_all, size), strict=True):
        for t, array in zip(places, arrays, strict=True):
            found[t][block] = array
    return found
