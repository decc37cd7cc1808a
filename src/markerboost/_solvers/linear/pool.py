"""The genes that a path runs on, held in memory, and the check that no other was missed."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..._types import Bools, Floats, Ints
from ..design import Design
from ..screening import LEADERS, Target
from .layout import Layout

# With up to this many values in their columns, all candidates are held and nothing can be missed.
_FEW_VALUES = 2**22
_NEAR = 0.75  # the share of the penalty from which a gene's gradient earns it a place in the pool
# Above this, pools start smaller and are held in float32, whose error is far below the tolerances.
_MANY_CELLS = 250_000


class Demand(NamedTuple):
    """What decides whether a gene would enter a model."""

    gradient: Floats  # of the loss, groups × cells
    bars: Floats  # per group: the penalty that a gene has to overcome
    sign: int


def first_members(design: Design, targets: list[Target], n_genes: int) -> list[Ints]:
    """For groups that are meant to get `n_genes`: the genes that pull hardest at the start."""
    if sum(int(design.counts[target.genes].sum()) for target in targets) <= _FEW_VALUES:
        return [np.arange(len(target.genes)) for target in targets]
    room = max(LEADERS, 3 * n_genes) // (2 if design.n_cells > _MANY_CELLS else 1)
    return [np.union1d(t.mandatory, _largest(np.abs(t.products), room)) for t in targets]


def _largest(values: Floats, count: int) -> Ints:
    return np.argsort(-values, kind="stable")[:count]


class Pool:
    """`members` are places in each target's genes. The features are the genes, then covariates.

    Attributes
    ----------
    means, spreads
        Per feature.
    reach
        The largest mean or spread of a gene.
    is_gene, optional
        Per parameter of `layout`: whether it is a gene, and whether it is one to be chosen.
    """

    def __init__(self, design: Design, targets: list[Target], members: list[Ints]) -> None:
        self._design, self.targets, self.members = design, targets, members
        covariates = design.covariates
        held = [target.genes[own] for target, own in zip(targets, members, strict=True)]
        self._genes = genes = design.by_spread(np.unique(np.concatenate(held)))
        self._places = np.zeros(len(design.norms), np.int64)
        self._places[genes] = np.arange(len(genes))
        self._extras = covariates.informative() if covariates.rank else genes[:0]

        self.means, self.spreads = design.centres[genes], design.spreads[genes]
        self.reach = (
            np.abs([self.means, self.spreads]).max(initial=0) or design.spreads.max() or 1.0
        )
        if len(self._extras):
            squares = covariates.columns.power(2).mean(axis=0)
            self.means = np.append(self.means, covariates.means[self._extras])
            self.spreads = np.append(self.spreads, np.sqrt(squares[self._extras]))

        mask, free = np.zeros((2, len(targets), len(self.means) + 1), bool)
        mask[:, len(genes) :] = free[:, len(genes) :] = True
        for t, target in enumerate(targets):
            mask[t, self._places[held[t]]] = True
            free[t, self._places[target.genes[target.mandatory]]] = True
        self.layout = layout = Layout(self.columns(design), mask[:, :-1], design.matrix.n_jobs)
        self.is_gene: Bools = layout.real & (layout.features >= 0) & (layout.features < len(genes))
        self.optional: Bools = layout.pack(mask & ~free)

    def columns(self, design: Design) -> sparse.csc_array:
        """The features in the cells of any design."""
        large = design.n_cells > _MANY_CELLS
        columns = design.to_csc(self._genes, np.float32 if large else np.float64)
        if not len(self._extras):
            return columns
        extras = design.covariates.columns[:, self._extras].tocsc().astype(columns.dtype)
        return sparse.hstack([columns, extras], format="csc")

    def parameters(self) -> list[Ints]:
        """Per target: the parameter of each of its members."""
        layout, own = self.layout, np.flatnonzero(self.is_gene)
        table = np.zeros((len(self.targets), len(self._genes)), np.int64)
        table[layout.outputs[own], layout.features[own]] = own
        rows = zip(table, self.targets, self.members, strict=True)
        return [row[self._places[target.genes[members]]] for row, target, members in rows]

    def grown(self, demand: Demand) -> list[Ints] | None:
        """More members if a gene outside would have entered, or else `None`. One pass."""
        design, targets = self._design, self.targets
        if all(len(own) == len(t.genes) for own, t in zip(self.members, targets, strict=True)):
            return None
        genes = np.unique(np.concatenate([target.genes for target in targets]))
        slopes = design.matrix.take_genes(genes).xt_dot(demand.gradient.T)
        # What is left of the bias's gradient is no merit of a gene.
        slopes -= np.outer(demand.gradient.sum(axis=1), design.centres[genes])
        pulls = -demand.sign * slopes if demand.sign else np.abs(slopes)
        grown, missed = [], False
        for target, members, own, bar in zip(
            targets, self.members, pulls, demand.bars, strict=True
        ):
            own = own[genes.searchsorted(target.genes)]
            own[members] = -np.inf
            missed |= bool((own > bar).any())
            best = _largest(own, max(LEADERS, 2 * len(members)))
            grown.append(np.union1d(members, best[own[best] > _NEAR * bar]))
        return grown if missed else None
