"""Writing a result to an AnnData, and reading it back."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from .. import _checks
from .._inputs.cells import select_names
from .._inputs.contrasts import checksum
from .._inputs.dataset import Inputs
from .._inputs.expression import as_text, check_anndata
from .._inputs.genes import match_in
from .._types import Floats
from . import labelling
from .branches import branch_renames
from .tables import COLUMNS, Table

FORMAT_VERSION = 1
# A key is also the name of a dataset in HDF5 and of a folder in zarr.
_KEY, _LONGEST_KEY = re.compile(r"(?!\.|(_index|zarr\.json)\Z)[^/\\\0]+"), 240
_TELLING_ENTRIES = {"format_version", "stability_summary", "evaluation_summary"}
_GROUP_COLUMNS = {"group", "predicted", "parts", "parts_from"}
# The function that writes each table that a result may lack.
_WRITERS = {
    "stability": "tl.stability",
    "confusion": "tl.evaluate or tl.panel",
    "panel": "tl.panel",
    "panel_scores": "tl.panel",
    "alternatives": "tl.allboost or tl.gblinear",
    "nodes": "tl.tree",
    "responses": "tl.responses",
    "group_names": "tl.name_groups",
}
# The function of `tl` that writes each key unless told otherwise.
_DEFAULT_KEYS = {
    "markerboost": "allboost",
    "markerboost_programs": "programs",
    "markerboost_tree": "tree",
    "markerboost_responses": "responses",
    "markerboost_panel": "panel",
    "markerboost_latent": "autoencoder",
}


class Result(NamedTuple):
    """A stored result, with its groups under the names that they have now."""

    key: str
    params: Mapping[str, Any]
    groups: list[str]
    stored: Mapping[str, Any]
    renames: dict[str, str]

    def select(self, groups: Any) -> list[str]:
        return select_names(groups, self.groups)

    def table(self, name: str, groups: Any = None) -> pd.DataFrame:
        """A copy of a table, for all groups or for some in the order given."""
        if name not in self.stored:
            raise ValueError(
                f"The result {self.key!r} has no {name} table. Run mb.{_WRITERS[name]} first."
            )
        stored = self.stored[name]
        columns = {key: np.asarray(stored[key]) for key in COLUMNS[name] if key in stored}
        # Each kind of file gives text back in a type of its own.
        table = pd.DataFrame(
            {k: v if v.dtype.kind in "biuf" else v.astype(object) for k, v in columns.items()}
        )
        for column in _GROUP_COLUMNS & set(table) if self.renames else ():
            table[column] = self.renamed(table[column])
        if groups is not None:
            places = pd.Index(self.select(groups)).get_indexer(table["group"])
            table = table.iloc[np.argsort(places, kind="stable")[np.count_nonzero(places < 0) :]]
        return table.reset_index(drop=True)

    def stops(self) -> dict[str, float]:
        """Where cross-validation said to stop each group's path, if it was asked."""
        stops = self.stored.get("stops", {"group": [], "value": []})
        return dict(zip(self.renamed(stops["group"]), map(float, stops["value"]), strict=True))

    def renamed(self, groups: Iterable[Any]) -> list[str]:
        """The names that stored groups have now."""
        return [self.renames.get(group, str(group)) for group in groups]

    def normalisation(self) -> tuple[bool | Literal["auto"], str | None]:
        """`normalize` and `known_scale`. Counts may have been normalised in place since the fit."""
        params = self.params
        scale = None if params["normalize"] else str(params["scale"])
        return "auto" if params["normalize_auto"] else bool(params["normalize"]), scale

    def require_groups(self, what: str) -> None:
        if "groupby" not in self.params:
            raise ValueError(
                f"{what} needs groups, but {self.key!r} was fitted to continuous targets."
            )

    def refuse_tree(self, what: str) -> None:
        if "nodes" in self.stored:
            raise ValueError(
                f"{what} needs groups that do not overlap, but {self.key!r} is a tree. Fit its "
                f"merged labels with mb.tl.allboost(adata, {self.key!r}), and use that result."
            )

    def stale(self, cause: str) -> ValueError:
        return _stale(self.key, cause)


def _stale(key: str, cause: str) -> ValueError:
    return ValueError(f"The result {key!r} is stale: {cause} since the fit. Fit again.")


def check_name(adata: AnnData, key: Any) -> None:
    """Refuse to start where the result could not be saved."""
    check_anndata(adata)
    if adata.n_obs == 0:
        raise ValueError("The AnnData has no cells.")
    if not isinstance(key, str) or not _KEY.fullmatch(key) or len(key.encode()) > _LONGEST_KEY:
        raise ValueError(
            "key_added must be a short name without '/' that does not start with '.' and is not "
            f"'_index' or 'zarr.json', not {key!r}: the AnnData could not be saved."
        )


def check_writable(adata: AnnData) -> None:
    if adata.is_view and adata.isbacked:
        raise ValueError(
            "anndata lets nothing be stored in a view of a backed file. Pass copy=True, or use the "
            "whole file and give the other cells a missing label."
        )


def check_key(adata: AnnData, key: Any) -> None:
    """Nor may a result replace something else."""
    check_name(adata, key)
    # `anndata.concat` may keep our entry of `varm` without that of `uns`.
    varm_is_taken = key in adata.varm and not key.startswith("markerboost")
    if not _is_result(adata.uns.get(key)) and (key in adata.uns or varm_is_taken):
        raise not_ours("uns" if key in adata.uns else "varm", key)


def not_ours(slot: str, key: str, writer: str = "markerboost") -> ValueError:
    return ValueError(
        f"adata.{slot}[{key!r}] holds something that {writer} did not write. "
        "Choose another key_added, or delete it."
    )


def write(
    adata: AnnData, key: str, inputs: Inputs, params: dict[str, Any], tables: dict[str, Table]
) -> None:
    """`params` are those of the method, and join those of the inputs."""
    check_writable(adata)
    entry = {
        "format_version": FORMAT_VERSION,
        "params": {name: storable(value) for name, value in {**inputs.params, **params}.items()},
        "groups": np.array(list(dict.fromkeys(tables["summary"]["group"])), object),
        "shape": np.array(inputs.expression.matrix.shape),
        **tables,
    }
    if inputs.labels is not None:
        entry["labelling"] = labelling.record(adata, inputs.labels)
    if "markers" in tables:
        adata.varm[key] = _coefficients(adata, inputs, tables)
    else:
        adata.varm.pop(key, None)
    adata.uns[key] = entry


def _coefficients(adata: AnnData, inputs: Inputs, tables: dict[str, Table]) -> Floats:
    sizes, markers = tables["summary"]["n_genes"], tables["markers"]
    # `.raw` may hold genes that `var` lacks.
    rows = np.full(len(inputs.expression.var) + 1, -1)
    places = match_in(as_text(adata.var_names), inputs.expression.var)
    rows[places] = np.arange(adata.n_vars)
    rows = rows[markers["position"]]
    columns = np.repeat(np.arange(len(sizes)), sizes)
    coefficients = np.zeros((adata.n_vars, len(sizes)))
    coefficients[rows[rows >= 0], columns[rows >= 0]] = markers["coefficient"][rows >= 0]
    return coefficients


def extend(
    adata: AnnData, result: Result, name: str, params: dict[str, Any], tables: dict[str, Table]
) -> None:
    """Add tables to a result, with groups under the names that the result has for them."""
    check_writable(adata)
    stored_names = {now: then for then, now in result.renames.items()}
    for table in tables.values():
        for column in _GROUP_COLUMNS & set(table):
            table[column] = storable([stored_names.get(group, group) for group in table[column]])
    params = params | {"fit_checksum": _fit_checksum(result.stored)}
    adata.uns[result.key] = {**result.stored, f"{name}_params": params, **tables}


def read(adata: AnnData, key: str, *, responses: bool = False) -> Result:
    """A result of `tl.responses` has no signatures, so only callers that expect one get it."""
    check_anndata(adata)
    if not _is_result(adata.uns.get(key)):
        raise _absent(adata, key)
    entry = _loaded(adata.uns[key])
    if entry.get("format_version", 0) > FORMAT_VERSION:
        raise ValueError(
            f"The result {key!r} has format {entry['format_version']}, which is newer than this "
            f"markerboost can read ({FORMAT_VERSION}). Upgrade markerboost."
        )
    if not _is_whole(entry) or adata.n_obs > entry["shape"][0]:
        raise _stale(key, "it was joined with other cells")
    if "responses" in entry and not responses:
        raise ValueError(
            f"{key!r} is a result of tl.responses, not of a fit. Read it with get.responses_df, "
            "get.summary_df or pl.responses."
        )
    renames = {}
    if "labelling" in entry:
        groupby, summary = entry["params"]["groupby"], entry["summary"]
        sizes = dict(zip(summary["group"], summary["n_cells"], strict=True))
        renames = renames_in(adata, key, groupby, entry["labelling"], sizes)
    if renames and "nodes" in entry:
        renames |= branch_renames(entry["nodes"], renames)
    groups = [renames.get(group, str(group)) for group in entry["groups"]]
    return Result(key, entry["params"], groups, entry, renames)


def _absent(adata: AnnData, key: str) -> ValueError:
    if isinstance(entry := adata.uns.get(key), Mapping) and "annotation_version" in entry:
        return ValueError(
            f"{key!r} is a result of tl.annotate, not of a fit. Read it in adata.obs, or with "
            "get.populations_df or pl.labels."
        )
    known = [name for name, entry in adata.uns.items() if _is_result(entry)]
    if known and key not in _DEFAULT_KEYS:
        return _checks.unknown(key, known, "markerboost result")
    others = f", or pass as key one of {_checks.listing(known)}" if known else ""
    return _checks.UnknownNameError(
        f"There is no markerboost result {key!r}. "
        f"Run mb.tl.{_DEFAULT_KEYS.get(key, 'allboost')} first{others}."
    )


def renames_in(
    adata: AnnData, key: str, column: str, record: dict[str, Any], sizes: Mapping[str, int]
) -> dict[str, str]:
    """The groups of a column that were renamed. Any other change makes the result stale."""
    renames = labelling.renames(adata, column, record, sizes)
    if renames is None:
        raise _stale(key, f"its cells, or their labels in adata.obs[{column!r}], have changed")
    # A group that has no cells, or none any more, gives way to one that has taken its name.
    return {name: f"{name} (unused)" for name in renames.values()} | renames


def _loaded(value: Any) -> Any:
    """In a store that was read lazily, the arrays of a result are lazy too."""
    if isinstance(value, Mapping):
        return {name: _loaded(item) for name, item in value.items()}
    return value.compute() if hasattr(value, "compute") else value


def _is_result(entry: Any) -> bool:
    """`anndata.concat` may have left only the tables that one of its objects had."""
    return isinstance(entry, Mapping) and bool(_TELLING_ENTRIES & set(entry))


def _is_whole(entry: Mapping[str, Any]) -> bool:
    """`anndata.concat` may keep only some entries of a result, or add those of another."""
    needed = {"summary": {"group", "n_cells"}, "markers": {"names", "coefficient", "mean"}}
    if "groupby" in entry.get("params", ()):
        needed["labelling"] = {"groups", "cells", "rows", "n_obs", "checksum"}
    if "within" in entry.get("params", ()):
        del needed["markers"]
        needed["responses"] = {"names", "effect", "responds"}
        needed["within_labelling"] = needed.get("labelling", set())
    has_columns = all(columns <= set(entry.get(name, ())) for name, columns in needed.items())
    if not has_columns or not {"format_version", "params", "groups", "shape"} <= set(entry):
        return False
    added = [params for name, params in entry.items() if name.endswith("_params")]
    return all(p["fit_checksum"] == _fit_checksum(entry) for p in added if "fit_checksum" in p)


def _fit_checksum(entry: Mapping[str, Any]) -> int:
    return checksum(np.asarray(entry["markers"]["mean"]))


def storable(value: Any) -> Any:
    return np.array([str(item) for item in value], object) if isinstance(value, list) else value
