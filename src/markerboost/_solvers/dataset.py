"""What a fit is given: cells with labels, and the contrasts between them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from .._matrix import Matrix
from .._types import Bools, Floats, Ints
from .covariates import Covariates
from .groups import label_sizes

NO_GENES = np.empty(0, np.int64)
#: A smaller group is not fitted.
FEWEST_CELLS = 2


class Contrast(NamedTuple):
    """The cells of some labels against those of others. Both sides are masks over the labels.

    With a `column`, the target is that column of `Dataset.values` instead, over the group's cells
    that have a value.
    """

    name: str
    group: Bools
    reference: Bools
    mandatory: Ints = NO_GENES  # genes that are in the model from the start
    column: int | None = None
    stop: float | None = None  # the steps or the penalty that cross-validation chose

    @property
    def labels(self) -> Bools:
        """Those whose cells are fitted."""
        return self.group | self.reference

    @classmethod
    def of_all(cls, n_labels: int) -> Contrast:
        """For the design of all labelled cells."""
        return cls("", np.ones(n_labels, bool), np.zeros(n_labels, bool))

    @classmethod
    def continuous(cls, name: str, column: int, mandatory: Ints = NO_GENES) -> Contrast:
        """For a data set with a single label."""
        return cls(name, np.ones(1, bool), np.zeros(1, bool), mandatory, column)


@dataclass(frozen=True, kw_only=True)
class Partition:
    """A second way to divide the cells: into samples, or into the levels of a column."""

    names: list[str]
    codes: Ints  # per cell, or -1 for one in no part
    sizes: Ints  # labels × parts: cells in the whole data set, also in a subset of it
    with_moments: bool  # whether a `Breakdown` has squares and counts besides the sums
    kept: tuple[Ints, Floats] | None = None  # the rows and the table of a `Breakdown` on all genes

    def side_sizes(self, contrast: Contrast) -> Ints:
        """2 × parts cells in the whole data set: those of the group, and of the reference."""
        return np.array([contrast.group, contrast.reference]) @ self.sizes

    def take_rows(self, cells: Ints) -> Self:
        kept = self.kept and (self.kept[0][cells], self.kept[1])
        return replace(self, codes=self.codes[cells], kept=kept)


@dataclass(frozen=True, kw_only=True)
class Dataset:
    """A matrix, and what is known of its cells and genes."""

    matrix: Matrix
    labels: Ints  # per cell, or -1 for one that is left out
    n_labels: int
    covariates: Covariates
    values: Floats  # cells × continuous targets, NaN where one is missing
    allowed: Bools  # per gene: whether it may be chosen
    scale: str = "linear"  # or "log", or "signed" if a zero does not mean "undetected"
    unnormalised: bool = False  # whether the values are logarithms of whole counts
    n_dropped: int = 0  # allowed genes that vary, but that the matrix lacks: no filter passes them
    samples: Partition | None = None  # that a gene must stand out between
    levels: Partition | None = None  # that a gene must mark its group within
    # Only the functions on arrays change these three.
    center: bool = True
    standardise: bool = True  # the continuous targets
    ridge: Floats | None = None  # per gene, on its coefficient if it is mandatory

    @classmethod
    def of(
        cls,
        matrix: Matrix,
        labels: Ints | None = None,
        *,
        values: Floats | None = None,
        center: bool = True,
    ) -> Self:
        """Without covariates, and with all genes allowed. By default one label and no `values`."""
        n_cells, n_genes = matrix.shape
        labels = np.zeros(n_cells, np.int64) if labels is None else labels
        values = np.empty((n_cells, 0)) if values is None else values
        return cls(
            matrix=matrix,
            labels=labels,
            n_labels=int(labels.max()) + 1,
            covariates=Covariates.none(n_cells),
            # Sums of values that lie far from zero would lose digits.
            values=values - values[:1] if center else values,
            allowed=np.ones(n_genes, bool),
            center=center,
        )

    @cached_property
    def sizes(self) -> Ints:
        """Cells per label."""
        return label_sizes(self.labels, self.n_labels)

    @property
    def has_only_labels(self) -> bool:
        """Whether there are neither covariates nor continuous targets."""
        covariates = self.covariates
        return not (sum(covariates.n_levels) or covariates.numeric.shape[1] or self.values.shape[1])

    def has_label(self, labels: Bools) -> Bools:
        """Per cell, from a mask over the labels."""
        return np.append(labels, False)[self.labels]

    def cells_of(self, contrast: Contrast) -> Bools:
        """Per cell: whether the contrast is fitted on it."""
        cells = self.has_label(contrast.labels)
        if contrast.column is None:
            return cells
        return cells & ~np.isnan(self.values[:, contrast.column])

    def side_sizes(self, contrast: Contrast) -> tuple[int, int]:
        """The cells of the group, and those of the reference."""
        if contrast.column is not None:
            return int(self.cells_of(contrast).sum()), 0
        return int(self.sizes[contrast.group].sum()), int(self.sizes[contrast.reference].sum())

    def by_cells(self, contrasts: Sequence[Contrast]) -> list[list[Contrast]]:
        """The contrasts in lists of those that are fitted on the same cells."""
        alike: dict[bytes, list[Contrast]] = {}
        for contrast in contrasts:
            cells = contrast.labels if contrast.column is None else self.cells_of(contrast)
            alike.setdefault(np.packbits(cells).tobytes(), []).append(contrast)
        return list(alike.values())

    def take_rows(self, cells: Ints) -> Self:
        """For cells in increasing order."""
        if len(cells) == len(self.labels):
            return self
        return replace(
            self,
            matrix=self.matrix.take_rows(cells),
            labels=self.labels[cells],
            covariates=self.covariates.take_rows(cells),
            values=self.values[cells],
            samples=self.samples and self.samples.take_rows(cells),
            levels=self.levels and self.levels.take_rows(cells),
        )

    def take_genes(self, genes: Ints) -> Self:
        return replace(
            self,
            matrix=self.matrix.take_genes(genes),
            allowed=self.allowed[genes],
            ridge=None if self.ridge is None else self.ridge[genes],
            samples=self.samples and replace(self.samples, kept=None),
            levels=self.levels and replace(self.levels, kept=None),
        )
