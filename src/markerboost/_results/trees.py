"""Trees of clusters: what `tl.tree` stores, and what plots and models read of it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from natsort import natsorted

from .._inputs.cells import Labels, as_labels, obs_column
from .._inputs.hierarchy import Sides
from .._methods.tree import Node
from .._methods.verdicts import Evidence
from . import labelling
from .branches import Shape, joined, unique
from .store import Result, check_key, read
from .tables import Table


class Tree(Shape):
    """Lists run over the nodes."""

    def __init__(self, nodes: Mapping[str, Any]) -> None:
        super().__init__(nodes)
        self.names: list[str] = list(nodes["group"])
        self.clusters: list[str] = list(nodes["cluster"])
        self.given_names: list[str] = list(nodes["given_name"])
        self.sizes: list[int] = list(nodes["n_cells"])

    def clusters_of(self, node: int) -> list[str]:
        return natsorted(self.clusters[leaf] for leaf in self.leaves(node))

    def groups_of(self, node: int) -> list[str]:
        return [self.names[group] for group in self.groups(node)]

    def name_of(self, node: int) -> str:
        return joined(self.clusters_of(node), " + ") if self.is_inside[node] else self.names[node]

    def sides(self, groupby: str) -> Sides:
        """If all clusters merged, their one group stands alone."""
        nodes = [node for node in self.below(0)[1:] if not self.is_inside[node]] or [0]
        sides = {
            self.names[node]: (self.groups_of(node), self.groups_of(max(self.parents[node], 0)))
            for node in nodes
        }
        return Sides(groupby=groupby, sides=sides)

    def merged(self, clusters: Labels) -> Labels:
        """In the order of the tree."""
        groups = self.groups(0)
        codes = {name: k for k, node in enumerate(groups) for name in self.clusters_of(node)}
        lookup = np.array([*(codes[name] for name in clusters.names), -1])
        return Labels(self.groups_of(0), lookup[clusters.codes])


def check_tree_key(adata: AnnData, key: str, columns: Sequence[str]) -> None:
    check_key(adata, key)
    if key in columns:
        raise ValueError(f"The merged labels would replace {key!r}. Choose another key_added.")
    if key in adata.obs.columns and not _is_tree(adata.uns.get(key)):
        raise ValueError(
            f"adata.obs[{key!r}] holds something that tl.tree did not write. "
            "Choose another key_added, or delete it."
        )


def tabulate_tree(root: Node, clusters: Labels, levels: Sequence[Labels]) -> dict[str, Table]:
    nodes = list(root.walk())
    numbers = {node.clusters: number for number, node in enumerate(nodes)}
    parents = np.full(len(nodes), -1)
    lefts: list[int] = []
    evidence: list[Evidence] = []
    for number, node in enumerate(nodes):
        children = [numbers[child.clusters] for child in node.children]
        parents[children] = number
        lefts += children[: len(node.evidence)]
        evidence += node.evidence
    given = {
        tuple(np.flatnonzero(level.codes == code).tolist()): name
        for level in levels
        for code, name in enumerate(level.names)
    }
    is_merged = np.array([node.is_merged for node in nodes])
    sizes = clusters.sizes
    table = {
        "parent": parents,
        "is_group": is_merged & ~np.append(is_merged, False)[parents],
        "n_cells": np.array([sizes[[*node.clusters]].sum() for node in nodes]),
        "cluster": _texts(["" if n.children else clusters.names[n.clusters[0]] for n in nodes]),
        "given_name": _texts([given.get(n.clusters, "") if n.children else "" for n in nodes]),
    }
    table["group"] = _texts(_first_names(table))
    columns = zip(Evidence._fields, zip(*evidence, strict=True), strict=True)
    splits = {name: _texts(v) if isinstance(v[0], str) else np.array(v) for name, v in columns}
    return {"nodes": table, "splits": {"left": np.array(lefts), **splits}}


def _first_names(nodes: Table) -> list[str]:
    """Per node. A cluster that stands alone keeps its name."""
    tree = Tree({**nodes, "group": nodes["cluster"]})
    names = [
        "" if inside else name for name, inside in zip(tree.names, tree.is_inside, strict=True)
    ]
    for node in tree.groups(0):
        if tree.children[node]:
            name = tree.given_names[node] or joined(tree.clusters_of(node), " + ")
            names[node] = unique(name, names)
    return tree.with_branch_names(names, tree.given_names)


def _texts(values: Sequence[str]) -> Any:
    return np.array(values, object)


def write_labels(adata: AnnData, key: str, merged: Labels, clusters: Labels) -> None:
    """After `write`: the merged labels, and a record of the clusters that they were made of."""
    adata.uns[key]["cluster_labelling"] = labelling.record(adata, clusters)
    adata.obs[key] = pd.Categorical.from_codes(merged.codes, merged.names)
    # Those of an earlier tree belong to other groups.
    adata.uns.pop(f"{key}_colors", None)


def read_tree(adata: AnnData, key: str) -> tuple[Result, Tree]:
    """With groups and clusters under the names that they have now."""
    if key not in adata.uns and not any(map(_is_tree, adata.uns.values())):
        raise ValueError("There is no tree. Run mb.tl.tree first.")
    result = read(adata, key)
    nodes = result.table("nodes")
    column = result.params["hierarchy"][-1]
    sizes = dict(zip(nodes["cluster"], nodes["n_cells"], strict=True))
    renames = labelling.renames(adata, column, result.stored["cluster_labelling"], sizes)
    if renames is None:
        raise result.stale(f"the clusters in adata.obs[{column!r}] have changed")
    nodes["cluster"] = [renames.get(name, name) for name in nodes["cluster"]]
    return result, Tree(nodes)


def branches(adata: AnnData, groupby: str) -> dict[str, list[str]]:
    """By name, the branches of a stored tree as sets of the groups of a column; smallest first.

    Without the root and single groups, and empty if no tree fits the column.
    """
    if not (found := _fitting_tree(adata, groupby)):
        return {}
    tree, labels = found
    names = list(labels.values())
    sets: dict[tuple[str, ...], str] = {}
    for node in reversed(tree.below(0)[1:]):
        inside = [labels[leaf] for leaf in tree.leaves(node) if leaf in labels]
        groups = tuple(dict.fromkeys(inside))
        is_whole = len(inside) == sum(name in groups for name in names)
        if is_whole and 1 < len(groups) < len(set(names)):
            name = tree.given_names[node] or joined(groups, " | ")
            sets.setdefault(groups, unique(name, [*names, *sets.values()]))
    return {sets[groups]: list(groups) for groups in sorted(sets, key=len)}


def in_tree_order(adata: AnnData, groupby: str | None, names: Sequence[str]) -> list[str]:
    """Groups of a column in the order of a stored tree, or as they are if none fits."""
    found = None if groupby is None else _fitting_tree(adata, groupby)
    places = {name: k for k, name in enumerate(dict.fromkeys(found[1].values() if found else ()))}
    return sorted(names, key=lambda name: places.get(name, len(places)))


def _fitting_tree(adata: AnnData, groupby: str) -> tuple[Tree, dict[int, str]] | None:
    """A tree whose clusters each lie in one group of a column, and by leaf that group.

    That holds for the clusters, for the merged labels, and for names that were given to either.
    """
    if groupby not in adata.obs.columns:
        return None
    keys = [key for key, entry in adata.uns.items() if _is_tree(entry)]
    # A column's own tree comes first.
    for key in sorted(keys, key=lambda key: (key != groupby, key)):
        # A stale tree fits nothing.
        with suppress(ValueError):
            result, tree = read_tree(adata, key)
            clusters = as_labels(obs_column(adata, result.params["hierarchy"][-1]))
            labels = as_labels(obs_column(adata, groupby))
            width = len(labels.names) + 1
            pairs = np.unique((clusters.codes + 1) * width + labels.codes + 1)
            owners, codes = np.divmod(pairs[pairs % width > 0], width)
            if owners.all() and len(set(owners)) == len(owners):
                groups = {
                    clusters.names[owner - 1]: labels.names[code - 1]
                    for owner, code in zip(owners, codes, strict=True)
                }
                leaves = [leaf for leaf in tree.leaves(0) if tree.clusters[leaf] in groups]
                return tree, {leaf: groups[tree.clusters[leaf]] for leaf in leaves}
    return None


def _is_tree(entry: Any) -> bool:
    return isinstance(entry, Mapping) and "format_version" in entry and "splits" in entry
