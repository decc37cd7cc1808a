"""Trees of clusters: what `tl.tree` stores, and what plots and models read of it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._inputs.cells import Labels, as_labels, obs_column
from .._methods.tree import Node
from .._methods.verdicts import Evidence
from . import labelling
from .branches import Tree, joined, unique
from .store import Result, check_key, not_ours, read, renames_in, storable
from .tables import Table


def check_tree_key(adata: AnnData, key: str, columns: Sequence[str]) -> None:
    check_key(adata, key)
    if key in columns:
        raise ValueError(f"The merged labels would replace {key!r}. Choose another key_added.")
    # `anndata.concat` keeps our column, and drops all or part of the entry of `uns`.
    is_ours = key == "markerboost_tree" or _is_tree(adata.uns.get(key))
    if key in adata.obs.columns and not is_ours:
        raise not_ours("obs", key, "tl.tree")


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
        "cluster": storable(["" if n.children else clusters.names[n.clusters[0]] for n in nodes]),
        "given_name": storable([given.get(n.clusters, "") if n.children else "" for n in nodes]),
    }
    table["group"] = storable(_first_names(table))
    columns = zip(Evidence._fields, zip(*evidence, strict=True), strict=True)
    splits = {
        name: storable(list(v)) if isinstance(v[0], str) else np.array(v) for name, v in columns
    }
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
    return tree.with_branch_names(names)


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
    renames = renames_in(adata, key, column, result.stored["cluster_labelling"], sizes)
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
            pairs = [pair for pair in zip(*clusters.pairs(labels), strict=True) if pair[1] >= 0]
            groups = {clusters.names[k]: labels.names[code] for k, code in pairs if k >= 0}
            if len(groups) == len(pairs):
                leaves = [leaf for leaf in tree.leaves(0) if tree.clusters[leaf] in groups]
                return tree, {leaf: groups[tree.clusters[leaf]] for leaf in leaves}
    return None


def _is_tree(entry: Any) -> bool:
    return isinstance(entry, Mapping) and "format_version" in entry and "splits" in entry
