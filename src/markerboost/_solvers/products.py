"""Inner products between genes, after centring and covariates.

Each function serves many targets in one pass, whichever designs of one matrix they belong to.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from .._matrix import Matrix
from .._matrix.parts import together
from .._types import Floats, Ints
from .design import Design

# The size of one pass's result, which every running block holds a copy of.
_VALUES_PER_PASS = 2**22
_FITS_PER_PASS = 2**11  # their weights are a dense table


class Gram(NamedTuple):
    """The inner products among some sorted genes."""

    genes: Ints
    values: Floats

    def among(self, genes: Ints) -> Gram | None:
        """The part for some sorted genes, if it has them all."""
        places = self.genes.searchsorted(genes)
        if len(genes) > len(self.genes) or (self.genes.take(places, mode="clip") != genes).any():
            return None
        if len(genes) == len(self.genes):
            return self
        return Gram(genes, self.values.take(places, 0).take(places, 1))


class Combination(NamedTuple):
    """A weighted sum of genes, such as a fit."""

    genes: Ints
    weights: Floats


def grams(
    designs: Sequence[Design], sets: Sequence[Ints], known: Sequence[Gram | None] = ()
) -> list[Gram]:
    """Of each sorted set of genes in its design. A set within the `known` one costs no pass."""
    found = {}
    for k, gram in enumerate(known):
        if gram is not None and (part := gram.among(sets[k])) is not None:
            found[k] = part
    if missing := by_design(designs, [k for k in range(len(sets)) if k not in found]):
        wanted = [[sets[k] for k in places] for places in missing.values()]
        size = 8 * max(sum(len(genes) ** 2 for genes in of_design) for of_design in wanted)
        tasks = [partial(grams_of_piece, of_design) for of_design in wanted]
        raw = together([design.matrix for design in missing], tasks, add_all, size)
        for (design, places), tables in zip(missing.items(), raw, strict=True):
            for k, table in zip(places, tables, strict=True):
                found[k] = Gram(sets[k], table - design.explained(sets[k], sets[k]))
    return [found[k] for k in range(len(sets))]


def products(
    designs: Sequence[Design], fits: Sequence[Combination], onto: Ints, *, adjusted: bool = True
) -> Floats:
    """Fits × `onto` inner products, for sorted genes among which are those of the fits."""
    table = np.empty((len(fits), len(onto)))
    if not fits:
        return table
    n_genes = designs[0].matrix.shape[1]
    # Leaving out a few genes while reading costs more than it saves.
    read = np.arange(n_genes) if 4 * len(onto) > 3 * n_genes else onto
    width = min(max(_VALUES_PER_PASS // len(onto) // 64, 1) * 64, _FITS_PER_PASS)
    for first in range(0, len(fits), width):
        batch = by_design(designs, range(first, min(first + width, len(fits))))
        stacked = [side_by_side([fits[k] for k in places]) for places in batch.values()]
        tasks = [
            partial(_gram_dot, read.searchsorted(genes), weights) for genes, weights in stacked
        ]
        views = [design.matrix.take_genes(read) for design in batch]
        raw = together(views, tasks, add_all, 8 * len(read) * max(map(len, batch.values())))
        for (design, places), (genes, weights), [rows] in zip(
            batch.items(), stacked, raw, strict=True
        ):
            rows = rows if read is onto else rows.take(onto, axis=1)
            table[places] = rows - design.explained(genes, onto, weights) if adjusted else rows
    return table


def gram_columns(design: Design, genes: Ints, onto: Ints, *, adjusted: bool = True) -> Floats:
    """`genes` × `onto` inner products, for genes among `onto`."""
    fits = [Combination(gene, np.ones(1)) for gene in genes[:, None]]
    return products([design] * len(fits), fits, onto, adjusted=adjusted)


def side_by_side(fits: Sequence[Combination]) -> tuple[Ints, Floats]:
    """The genes of any fit, and genes × fits weights."""
    genes, rows = np.unique(np.concatenate([fit.genes for fit in fits]), return_inverse=True)
    table = np.zeros((len(genes), len(fits)))
    columns = np.repeat(np.arange(len(fits)), [len(fit.genes) for fit in fits])
    table[rows, columns] = np.concatenate([fit.weights for fit in fits])
    return genes, table


def by_design(designs: Sequence[Design], places: Sequence[int]) -> dict[Design, list[int]]:
    """Some places in a list of designs, under the design that stands there."""
    found: dict[Design, list[int]] = {}
    for k in places:
        found.setdefault(designs[k], []).append(k)
    return found


def add_all(totals: list[Floats], parts: list[Floats]) -> list[Floats]:
    """In place."""
    for total, part in zip(totals, parts, strict=True):
        total += part
    return totals


def grams_of_piece(sets: list[Ints], piece: Matrix, _: Ints) -> list[Floats]:
    return piece.grams(sets)


def _gram_dot(genes: Ints, weights: Floats, piece: Matrix, _: Ints) -> list[Floats]:
    return [piece.gram_dot(genes, weights)]
