"""The shape of a stored tree, and the names of its branches.

Nodes are numbered from the root, each before its children. The leaves are the clusters. A group is
a node whose clusters share one merged label, and a branch is a node above the groups.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

# A longer list of names is cut short.
_MOST_LISTED = 3


class Shape:
    def __init__(self, nodes: Mapping[str, Any]) -> None:
        self.parents: list[int] = np.asarray(nodes["parent"]).tolist()
        self.is_group: list[bool] = np.asarray(nodes["is_group"]).tolist()
        self.children: list[list[int]] = [[] for _ in self.parents]
        #: Whether a node lies within a group.
        self.is_inside = [False]
        for node, parent in enumerate(self.parents[1:], 1):
            self.children[parent].append(node)
            self.is_inside.append(self.is_inside[parent] or self.is_group[parent])
        self.branches = [
            node for node, inside in enumerate(self.is_inside) if not inside + self.is_group[node]
        ]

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

    def with_branch_names(self, names: Sequence[str], given: Sequence[str]) -> list[str]:
        """Per node. A branch is named after its groups, unless the user gave it a name."""
        names = list(names)
        taken = {names[node] for node in self.groups(0)}
        for node in self.branches:
            name = given[node] or joined([names[k] for k in self.groups(node)], " | ")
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
    shape = Shape(nodes)
    then = nodes["group"]
    now = shape.with_branch_names([renames.get(name, name) for name in then], nodes["given_name"])
    return {then[node]: now[node] for node in shape.branches}
