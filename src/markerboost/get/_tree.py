"""The splits of a tree, and the names of groups."""

from typing import Any

import pandas as pd
from anndata import AnnData

from .. import _results
from .._results.trees import read_tree
from ._tables import shown_genes


def splits_df(
    adata: AnnData,
    *,
    key: str = "markerboost_tree",
    n_genes: int | None = 5,
    gene_symbols: str | None = None,
) -> pd.DataFrame:
    """After `tl.tree`: a row per split, from the root down.

    A branch of your own hierarchy that has more than two children has a row for each, with all its
    siblings on the right. The parameters are those of `marker_dict`.

    Returns
    -------
    `left`, `right`
        The names of the sides. For a split that is kept, they are groups in `markers_df`.
    `verdict`, `reason`
        `"distinct"`, `"graded"` or `"noise"`. If it is missing, `reason` says why.
    `kept`
        Whether the sides keep different labels. A weak split stays if one below it does.
    `axis`
        The cells' excess spread along the split, over the most that noise gives. Real if above 1.
    `density`, `gap`
        The cells midway between the sides, over the fewest that a single cloud has there, and by
        how many standard errors that is below 1. A distinct split has below 0.8 and above 2.33.
        If a side holds several groups, all three figures are those of the nearest two.
    `left_genes`, `right_genes`
        The first genes of each side's signature, joined by ", ". Symbols stand for IDs.
    `n_left`, `n_right`, `left_clusters`, `right_clusters`
        The cells of each side, and a list of its clusters.
    """
    result, tree = read_tree(adata, key)
    genes = shown_genes(adata, result, n_genes, gene_symbols)

    def side(which: str, nodes: list[int]) -> dict[str, Any]:
        name = tree.name_of(nodes[0])
        if len(nodes) > 1:
            parent = tree.parents[nodes[0]]
            name = f"rest of {tree.names[parent]}" if parent else "rest"
        has_signature = len(nodes) == 1 and not tree.is_inside[nodes[0]]
        return {
            which: name,
            f"{which}_genes": ", ".join(genes[name]) if has_signature else "",
            f"n_{which}": sum(tree.sizes[node] for node in nodes),
            f"{which}_clusters": [name for node in nodes for name in tree.clusters_of(node)],
        }

    splits = result.table("splits")
    rows = []
    for left in splits["left"]:
        siblings = [node for node in tree.children[tree.parents[left]] if node != left]
        rows.append({**side("left", [left]), **side("right", siblings)})
    sides = pd.DataFrame(rows)
    splits["verdict"] = splits["verdict"].mask(splits["verdict"] == "")
    splits["kept"] = [not tree.is_inside[left] for left in splits["left"]]
    evidence = splits[["verdict", "kept", "axis", "density", "gap", "reason"]]
    details = ["left_genes", "right_genes", "n_left", "n_right", "left_clusters", "right_clusters"]
    return pd.concat([sides[["left", "right"]], evidence, sides[details]], axis=1)


def names_df(adata: AnnData, group: Any = None, *, key: str = "markerboost") -> pd.DataFrame:
    """After `tl.name_groups`: up to three names that fit each group, best first.

    A group that no name fits has one row, about the candidate that came nearest.

    Returns
    -------
    `group`, `name`, `score`
        The name is missing if nothing fits, which is below a score of 0.16. Names of about the same
        score cannot be told apart by their lists.
    `genes_for`, `genes_against`
        The list's genes that are higher in the group than in the others, and those that are lower:
        up to ten each, strongest first. For a negative marker, such as `CD3D-`, it is the reverse.
    `n_markers`, `n_measured`
        The positive markers in the list, and how many of them the data have.
    `candidate`, `tissue`
        The list that the row is about, also if it does not fit.
    """
    table = _results.read(adata, key).table("group_names", group)
    table["name"] = table["name"].mask(table["name"] == "")
    return table
