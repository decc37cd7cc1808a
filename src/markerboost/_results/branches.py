"""The shape of a stored tree, and the names of its branches.

Nodes are numbered from the root, each before its children. The leaves are the clusters. A group is
a node whose clusters share one merged label, and a branch is a node above the groups.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from natsort import natsorted

from .._inputs.cells import Labels
from .._inputs.hierarchy import TreeSides

# A longer list of names is cut short.
_MOST_LISTED = 3


class Tree:
    """Lists run over the nodes."""

    def __init__(self, nodes: Mapping[str, Any]) -> None:
        self.names: list[str] = list(nodes["group"])
        self.clusters: list[str] = list(nodes["cluster"])
        self.given_names: list[str] = list(nodes["given_name"])
        self.sizes: list[int] = list(nodes["n_cells"])
        self.parents: list[int] = np.asarray(nodes["parent"]).tolist()
        self.is_group: list[bool] = np.asarray(nodes["is_group"]).tolist()
        self.children: list[list[int]] = [[] for _ in self.parents]
        #: Whether a node lies within a group.
        self.is_inside = [False]
        for node, parent in enumerate(self.parents[1:], 1):
            self.children[parent].append(node)
            self.is_inside.append(self.is_inside[parent] or self.is_group[parent])
        self.branches = np.flatnonzero(~np.logical_or(self.is_inside, self.is_group)).tolist()

    def below(self, node: int) -> range:
        """The node and all under it."""
        last = node
        while self.children[last]:
            last = self.children[last][-1]
        return range(node, last + 1)

    def leaves(self, node: int) -> list[int]:
        return [k for k in self.below(node) if not self.children[k]]

    def groups(self, node: int) -> list[int]:
        return [k for k in self.below(node) if self.is_group[k]]

    def clusters_of(self, node: int) -> list[str]:
        return natsorted(self.clusters[leaf] for leaf in self.leaves(node))

    def groups_of(self, node: int) -> list[str]:
        return [self.names[group] for group in self.groups(node)]

    def name_of(self, node: int) -> str:
        return joined(self.clusters_of(node), " + ") if self.is_inside[node] else self.names[node]

    def sides(self, groupby: str) -> TreeSides:
        """If all clusters merged, their one group stands alone."""
        nodes = [node for node in self.below(0)[1:] if not self.is_inside[node]] or [0]
        sides = {
            self.names[node]: (self.groups_of(node), self.groups_of(max(self.parents[node], 0)))
            for node in nodes
        }
        return TreeSides(groupby=groupby, sides=sides)

    def merged(self, clusters: Labels) -> Labels:
        """In the order of the tree."""
        groups = self.groups(0)
        codes = {name: k for k, node in enumerate(groups) for name in self.clusters_of(node)}
        lookup = np.array([*(codes[name] for name in clusters.names), -1])
        return Labels(self.groups_of(0), lookup[clusters.codes])

    def with_branch_names(self, names: Sequence[str]) -> list[str]:
        """Per node. A branch is named after its groups, unless the user gave it a name."""
        names = list(names)
        taken = {names[node] for node in self.groups(0)}
        for node in self.branches:
            name = self.given_names[node] or joined([names[k] for k in self.groups(node)], " | ")
            names[node] = unique(str(name), taken)
            taken.add(names[node])
        return names


def joined(names: Sequence[str], separator: str) -> str:
    if len(names) > _MOST_LISTED:
        names = [*names[: _MOST_LISTED - 1], f"{len(names) - _MOST_LISTED + 1} more"]
    return separator.join(names)


def unique(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += " (all)"
    return name


def branch_renames(nodes: Mapping[str, Any], renames: Mapping[str, str]) -> dict[str, str]:
    """Branches follow the groups that they are named after."""
    tree = Tree(nodes)
    now = tree.with_branch_names([renames.get(name, name) for name in tree.names])
    return {tree.names[node]: now[node] for node in tree.branches}
