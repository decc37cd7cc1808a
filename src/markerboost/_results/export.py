"""A stored fit in the layout of `sc.tl.rank_genes_groups`."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from anndata import AnnData

from .. import _checks
from .._inputs.dataset import Inputs
from .._inputs.genes import find_genes
from .._matrix.threads import map_threads
from .._methods.signatures import SideMeans
from .._solvers.groups import label_moments
from .._types import Bools, Floats, Ints
from .store import Result, check_name, check_writable, storable
from .tables import comparison

# Each with its value where there is none.
_NUMBERS = {"scores": 0.0, "logfoldchanges": np.nan, "pvals": np.nan, "pvals_adj": np.nan}
# HDF5 has under 64 KiB for the fields of an array. Each takes 52 bytes and its padded name.
_HEADER_BYTES, _FIELD_BYTES = 65_000, 52


def ranking(result: Result, inputs: Inputs, groups: Any) -> dict[str, Any]:
    """The entry of `uns`: every gene, with each group's signature first."""
    names, var = _exported_groups(result, inputs, groups), inputs.expression.var
    # scanpy finds genes by name, so a name that means two is an error.
    find_genes(var.index[var.index.duplicated()], var)
    _checks.fits_in_memory("The ranking of these groups", 3, len(names), len(var))

    genes, markers = var.index.to_numpy(object), result.table("markers")
    sign = -1 if result.params["direction"] == "down" else 1
    compare = _comparisons(inputs)
    signatures = markers.groupby("group").indices
    positions, importances = markers["position"].to_numpy(), markers["importance"].to_numpy()

    def ranked(name: str) -> tuple[Ints, Floats]:
        statistics, fold_changes = compare(name)
        first = positions[signatures.get(name, [])]
        order = np.argsort(-sign * statistics * inputs.dataset.allowed, kind="stable")
        order = np.append(first, order[~np.isin(order, first)])
        return order, fold_changes[order]

    # Genes × groups arrays have the layout of records with a field per group, and fill faster.
    numbers = {
        column: np.full((len(var), len(names)), fill, "f4") for column, fill in _NUMBERS.items()
    }
    entry: dict[str, Any] = {"names": np.recarray(len(var), [(name, "O") for name in names])}
    rankings = map_threads(ranked, names, inputs.expression.matrix.n_jobs)
    for k, (name, (order, fold_changes)) in enumerate(zip(names, rankings, strict=True)):
        scores = importances[signatures.get(name, [])]
        entry["names"][name] = genes[order]
        numbers["scores"][: len(scores), k] = scores
        numbers["logfoldchanges"][:, k] = fold_changes
    for column, values in numbers.items():
        entry[column] = values.ravel().view([(name, "f4") for name in names]).view(np.recarray)
    # scanpy knows one reference group or "rest", and would draw no cells for anything else.
    references = _checks.as_list(inputs.params["reference"])
    entry["params"] = {
        "groupby": inputs.params["groupby"],
        "reference": references[0] if len(references) == 1 else "rest",
        "markerboost_reference": storable(references),
        "method": str(result.params["method"]),
        "use_raw": inputs.params["use_raw"],
        "layer": inputs.params["layer"],
        "markerboost_key": result.key,
    }
    return entry


def write(adata: AnnData, key: str, entry: dict[str, Any]) -> None:
    check_writable(adata)
    adata.uns[key] = entry


def check_destination(adata: AnnData, key: str, overwrite: bool) -> None:
    check_name(adata, key)
    if key not in adata.uns:
        return
    old = adata.uns[key]
    if not (isinstance(old, Mapping) and {"params", "names", "scores"} <= set(old)):
        raise ValueError(
            f"adata.uns[{key!r}] holds something other than a ranking of genes. "
            "Choose another key_added, or delete it."
        )
    if "markerboost_key" not in old["params"] and not overwrite:
        raise ValueError(
            f"adata.uns[{key!r}] holds a ranking that markerboost did not write. "
            "Choose another key_added, or pass overwrite=True to replace it."
        )


def _exported_groups(result: Result, inputs: Inputs, groups: Any) -> list[str]:
    """The groups that can be exported, once it is clear that they can be saved as field names."""
    wanted = result.select(groups)
    fitted = {contrast.name for contrast in inputs.fitted}
    names = [name for name in wanted if name in fitted]
    if not names or (groups is not None and names != wanted):
        lacking = _checks.listing(name for name in wanted if name not in fitted)
        raise ValueError(f"The groups {lacking} had too few cells to be fitted.")
    for name in names:
        if not name or "\0" in name:
            raise ValueError(f"scanpy's layout cannot hold a group named {name!r}. Rename it.")
    sizes = np.cumsum([_FIELD_BYTES + 8 * (len(name.encode()) // 8 + 1) for name in names])
    if sizes[-1] > _HEADER_BYTES:
        raise ValueError(
            f"With {len(names):,} groups in scanpy's layout the AnnData could not be saved as "
            f"h5ad; with these names {np.count_nonzero(sizes <= _HEADER_BYTES):,} fit. "
            "Pass fewer as groups=, or use get.markers_df."
        )
    return names


def _comparisons(inputs: Inputs) -> Callable[[str], tuple[Floats, Floats]]:
    """What gives a group's t statistics and log fold changes against its reference. One pass."""
    dataset = inputs.dataset
    moments = label_moments(dataset.matrix, dataset.labels, dataset.n_labels)
    tallies = moments.sizes, moments.sums, moments.squares, moments.counts
    contrasts = {contrast.name: contrast for contrast in inputs.fitted}
    totals = [tally.sum(axis=0) for tally in tallies]

    def added(side: Bools) -> list[Any]:
        # "The rest" of many groups is found much faster by subtraction.
        if 2 * side.sum() > len(side):
            return [total - other for total, other in zip(totals, added(~side), strict=True)]
        return [tally[side].sum(axis=0) for tally in tallies]

    def compare(name: str) -> tuple[Floats, Floats]:
        sides = added(contrasts[name].group), added(contrasts[name].reference)
        (mean, variance), (other, other_variance) = (_mean_and_error(*side) for side in sides)
        statistics = (mean - other) / np.sqrt(variance + other_variance + 1e-30)
        statistics[moments.lows == moments.highs] = 0.0
        sizes = np.array([side[0] for side in sides])
        group = SideMeans(mean, sides[0][-1] / sizes[0])
        reference = SideMeans(other, sides[1][-1] / sizes[1])
        return statistics, comparison(group, reference, sizes, inputs.expression)["logfoldchanges"]

    return compare


def _mean_and_error(size: int, sums: Floats, squares: Floats, counts: Any) -> tuple[Floats, Floats]:
    """The mean and its variance. Sums found by subtraction may be off zero where no cell is."""
    mean = sums * (counts > 0) / size
    return mean, (squares / size - mean**2).clip(0) / max(size - 1, 1)
