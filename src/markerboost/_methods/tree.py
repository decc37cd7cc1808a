"""Joining clusters into a tree, weakest pair first, with a verdict on each split."""

from collections.abc import Iterator, Sequence
from itertools import batched, chain
from typing import Literal, NamedTuple

import numpy as np
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import cdist, pdist

from .._matrix.threads import map_threads
from .._solvers.dataset import Dataset
from .._types import Floats, Ints
from .cluster_sample import Clusters, ClusterSample
from .verdicts import FEWEST_TO_JUDGE, GRADED, NOISE, TOO_FEW, Evidence

type Keep = Literal["distinct", "graded", "all"]

#: By the weakest kind of split that is kept: the verdicts that merge.
MERGING = {"distinct": (NOISE, GRADED), "graded": (NOISE,), "all": ()}
MAX_CLUSTERS = 400
# Each group is compared with so many of its nearest.
_NEIGHBOURS = 2
# A group's counterpart in another batch can lie behind its neighbours in its own.
_COUNTERPART_NEIGHBOURS = 6


class Node(NamedTuple):
    """A cluster, or a branch. Two children make one split; more make one each, against the rest."""

    clusters: Clusters
    children: Sequence[Node] = ()
    evidence: Sequence[Evidence] = ()  # per split
    is_merged: bool = True  # whether its clusters get one label

    def walk(self) -> Iterator[Node]:
        """From the top, each node before its children."""
        yield self
        for child in self.children:
            yield from child.walk()

    def parts(self) -> list[Node]:
        """The largest nodes within that hold no graded split."""
        if any(found.verdict == GRADED for node in self.walk() for found in node.evidence):
            return [part for child in self.children for part in child.parts()]
        return [self]


def grow_tree(dataset: Dataset, keep: Keep, levels: Sequence[Ints] = ()) -> Node:
    """The root. `levels` has a given hierarchy: from coarse to fine, each cluster's branch."""
    grower = _Grower(ClusterSample(dataset), keep, dataset.matrix.n_jobs)
    leaves = [Node((label,)) for label in range(dataset.n_labels)]
    if levels:
        return grower.follow(leaves, levels)
    # The tree is the same for any `keep`, which only says where it is cut.
    return grower.link(grower.join_weak(leaves, MERGING["distinct"]))


class _Grower:
    def __init__(self, sample: ClusterSample, keep: Keep, n_jobs: int) -> None:
        self._n_jobs = n_jobs
        self._sample = sample
        self._merging = MERGING[keep]
        self._judged: dict[tuple[Clusters, ...], Evidence] = {}

    def join_weak(self, nodes: list[Node], verdicts: Sequence[str]) -> list[Node]:
        """Join neighbours until no pair has one of these verdicts. A union is judged anew."""
        while found := self._weakest(nodes, verdicts):
            pair, evidence = found
            nodes = [node for node in nodes if node not in pair]
            if evidence.verdict == NOISE:
                pair = list(map(self._confirmed, pair))
            nodes.append(self._joined(pair, evidence))
        return nodes

    def link(self, nodes: list[Node]) -> Node:
        """Join what is left by average linkage of the centroids' directions."""
        if len(nodes) == 1:
            return nodes[0]
        centroids = self._centroids(nodes).clip(0)
        # On this scale, groups are close if they share markers, and not if both just lack some.
        centroids /= centroids.max(axis=0).clip(1e-12)
        centroids /= np.linalg.norm(centroids, axis=1, keepdims=True).clip(1e-12)
        branches = [(node, [node]) for node in nodes]
        for pair in linkage(pdist(centroids, "sqeuclidean"), "average")[:, :2].astype(int):
            branches.append(self._branch([branches[k] for k in pair]))
        return branches[-1][0]

    def follow(self, leaves: list[Node], levels: Sequence[Ints]) -> Node:
        """Build a given hierarchy from the bottom. Only clusters of one finest branch can merge."""
        branches = [
            (node, [node])
            for siblings in _by_branch(leaves, levels[-1]).values()
            for node in self.join_weak([leaves[k] for k in siblings], self._merging)
        ]
        for level in [*reversed(levels), np.zeros(len(leaves), np.int64)]:
            families = _by_branch([node for node, _ in branches], level).values()
            branches = [self._branch([branches[k] for k in family]) for family in families]
        return branches[0][0]

    def _branch(self, parts: list[tuple[Node, list[Node]]]) -> tuple[Node, list[Node]]:
        """A branch over others, each given with the groups that it holds."""
        if len(parts) == 1:
            return parts[0]
        parts = sorted(parts, key=lambda part: self._largest_first(part[0]))
        children = [node for node, _ in parts]
        groups = [group for _, held in parts for group in held]
        evidence = [
            self._across(held, [group for group in groups if group not in held])
            for _, held in (parts[:1] if len(parts) == 2 else parts)
        ]
        return Node(_union(children), children, evidence, is_merged=False), groups

    def _across(self, left: list[Node], right: list[Node]) -> Evidence:
        """A split between several groups is as strong as it is between the nearest two."""
        lefts, rights = self._large_enough(left), self._large_enough(right)
        if not lefts or not rights:
            return TOO_FEW
        distances = cdist(self._centroids(lefts), self._centroids(rights))
        row, column = np.unravel_index(distances.argmin(), distances.shape)
        [(_, evidence)] = self._judge([[lefts[row], rights[column]]])
        return evidence

    def _weakest(
        self, nodes: list[Node], verdicts: Sequence[str]
    ) -> tuple[list[Node], Evidence] | None:
        """The nearest pair with the first of these verdicts that any pair has."""
        candidates = self._large_enough(nodes)
        if NOISE in verdicts and self._sample.has_covariates:
            for pair in self._neighbours(candidates, _COUNTERPART_NEIGHBOURS):
                others = [node.clusters for node in candidates if node not in pair]
                if self._sample.are_counterparts(pair[0].clusters, pair[1].clusters, others):
                    return pair, Evidence(NOISE, reason="the sides differ only by the covariates")
        if not verdicts:
            return None
        judged = []
        # Most merges are of noise, and then the farther pairs need no verdict yet.
        for pairs in batched(self._neighbours(candidates, _NEIGHBOURS), self._n_jobs, strict=False):
            judged += self._judge(pairs)
            if any(evidence.verdict == verdicts[0] for _, evidence in judged):
                break
        for verdict in verdicts:
            for pair, evidence in judged:
                if evidence.verdict == verdict:
                    return pair, evidence
        # Small clusters without an axis are pooled, in the hope of cells enough for a verdict.
        return next(((pair, found) for pair, found in judged if found.is_unconfirmed), None)

    def _confirmed(self, node: Node) -> Node:
        """For a side of a split that is noise: so are the splits within that lacked the cells."""
        if not node.children or not node.evidence[0].is_unconfirmed:
            return node
        evidence = node.evidence[0]._replace(verdict=NOISE, reason="judged with its neighbours")
        return self._joined(list(map(self._confirmed, node.children)), evidence)

    def _joined(self, pair: list[Node], evidence: Evidence) -> Node:
        is_merged = evidence.verdict in self._merging and all(node.is_merged for node in pair)
        return Node(_union(pair), sorted(pair, key=self._largest_first), [evidence], is_merged)

    def _neighbours(self, nodes: list[Node], count: int) -> list[list[Node]]:
        """Each node with so many of its nearest; the nearest pair first."""
        if len(nodes) < 2:
            return []
        centroids = self._centroids(nodes)
        distances = cdist(centroids, centroids)
        np.fill_diagonal(distances, np.inf)
        nearest = distances.argsort(axis=1, kind="stable")[:, : min(count, len(nodes) - 1)]
        pairs = {(min(i, j), max(i, j)) for i, row in enumerate(nearest.tolist()) for j in row}
        return [[nodes[i], nodes[j]] for i, j in sorted(pairs, key=lambda p: (distances[p], p))]

    def _judge(self, pairs: Sequence[list[Node]]) -> list[tuple[list[Node], Evidence]]:
        keys = [tuple(sorted(node.clusters for node in pair)) for pair in pairs]
        new = [key for key in keys if key not in self._judged]
        found = map_threads(lambda key: self._sample.judge(*key), new, self._n_jobs)
        self._judged.update(zip(new, found, strict=True))
        return [
            (pair, self._unless_apart(pair, self._judged[key]))
            for pair, key in zip(pairs, keys, strict=True)
        ]

    def _unless_apart(self, pair: list[Node], evidence: Evidence) -> Evidence:
        """A wide union hides gaps, so its nearest part must run into the other side too."""
        lefts, rights = (node.parts() for node in pair)
        if evidence.verdict != GRADED or len(lefts) == len(rights) == 1:
            return evidence
        nearest = self._across(lefts, rights)
        is_weak = nearest.verdict in (NOISE, GRADED) or nearest.is_unconfirmed
        return evidence if is_weak else nearest

    def _centroids(self, nodes: list[Node]) -> Floats:
        return self._sample.centroids([node.clusters for node in nodes])

    def _large_enough(self, nodes: list[Node]) -> list[Node]:
        return [node for node in nodes if self._sample.size(node.clusters) >= FEWEST_TO_JUDGE]

    def _largest_first(self, node: Node) -> tuple[int, Clusters]:
        return -self._sample.size(node.clusters), node.clusters


def _union(nodes: Sequence[Node]) -> Clusters:
    return tuple(sorted(chain.from_iterable(node.clusters for node in nodes)))


def _by_branch(nodes: list[Node], level: Ints) -> dict[int, list[int]]:
    """The places of the nodes in each branch of a level."""
    places: dict[int, list[int]] = {}
    for place, node in enumerate(nodes):
        places.setdefault(int(level[node.clusters[0]]), []).append(place)
    return places
