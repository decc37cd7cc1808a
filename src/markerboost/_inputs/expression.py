"""The matrix of an AnnData that is to be fitted, and the scale that its values are on."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from .. import _checks
from .._matrix import Matrix, Moments
from .._matrix.sources.files import unreadable
from .._types import Ints
from .accessors import layer_name
from .first_pass import WantedMoments, first_pass
from .matrix import finite, open_matrix, survey
from .normalisation import Normalisation
from .values import ValueKind, judge_cells, judge_matrix, sample_cells
from .views import element


class Expression(NamedTuple):
    matrix: Matrix
    var: pd.DataFrame
    use_raw: bool
    normalized: bool  # on the fly
    scale: str  # of the fitted values: "log", "linear", or "signed" if some are negative
    unnormalised: bool = False  # whether the values are logarithms of whole counts
    moments: Moments | None = None  # those that were wanted, if a pass over a file gave them

    @property
    def log_base(self) -> float:
        return self.matrix.log_base or np.e


def take_expression(
    adata: AnnData,
    layer: str | None,
    use_raw: bool | None,
    normalize: bool | str,
    n_jobs: int | None,
    known_scale: str | None = None,
    wanted: WantedMoments | None = None,
) -> Expression:
    """`known_scale`, from an earlier fit to these values as they are, spares a pass over a file."""
    _checks.one_of("normalize", normalize, ["auto", True, False])
    layer, n_jobs = layer_name(layer), _threads(n_jobs)
    use_raw = takes_raw(adata, layer, use_raw, normalize)
    var = gene_table(adata, layer, use_raw)
    matrix, name = _open(adata, layer, use_raw, n_jobs)
    names, on_disk = (adata.obs_names, var.index), matrix.source.values is None
    totals = None
    moments: dict[Normalisation, Moments] = {}
    if known_scale and on_disk:
        verdict = ValueKind(known_scale)
        if known_scale == "log":
            verdict = judge_cells(sample_cells(matrix), is_large=False)._replace(kind="log")
    else:
        if wanted is not None and on_disk and wanted.are_small(matrix):
            checked, moments = first_pass(matrix, normalize, wanted)
        else:
            checked = survey(matrix)
        verdict, totals = judge_matrix(finite(checked, name, names)), checked.totals
        if known_scale and not checked.whole and verdict.kind != "signed":
            is_linear = known_scale == "linear" or verdict.kind == "linear"
            verdict = verdict._replace(kind="linear" if is_linear else "log")
    if verdict.fault and normalize == "auto" and not known_scale:
        raise ValueError(
            f"{name} holds {verdict.fault}. Pass counts, or values that were all log-normalised "
            "once, with layer= or use_raw=True. To use it as it is, pass normalize=False."
        )

    normalisation = Normalisation.of(verdict, normalize)
    if normalisation.on_the_fly and verdict.kind == "signed":
        raise ValueError(f"normalize=True needs counts, but {name} has negative values.")
    if not normalisation.on_the_fly and layer is None:
        # scanpy's note is about `X`, of which `.raw` is as a rule a copy. The values know better.
        noted = _noted_base(adata)
        if normalisation.scale == "log":
            normalisation = normalisation._replace(log_base=verdict.log_base or noted)
    return Expression(
        matrix=normalisation.apply(matrix, totals),
        var=var,
        use_raw=use_raw,
        normalized=normalisation.on_the_fly,
        scale=normalisation.scale,
        unnormalised=verdict.unnormalised and not normalisation.on_the_fly,
        moments=moments.get(normalisation),
    )


def takes_raw(
    adata: AnnData, layer: str | None, use_raw: bool | None, normalize: bool | str | None
) -> bool:
    """Settle `use_raw=None`."""
    if use_raw is not None:
        return _checks.flag("use_raw", use_raw)
    return layer is None and normalize is not True and _only_raw_is_unscaled(adata)


def _threads(n_jobs: int | None) -> int:
    """By default as many as scanpy is set to use. If it is not loaded, nobody has set that."""
    if n_jobs is None and "scanpy" in sys.modules:
        n_jobs = sys.modules["scanpy"].settings.n_jobs
    return _checks.n_jobs(n_jobs)


def _open(adata: AnnData, layer: str | None, use_raw: bool, n_jobs: int) -> tuple[Matrix, str]:
    data, name = _locate(adata, layer, use_raw)
    matrix = open_matrix(data, name, n_jobs, adata.file.filename)
    return replace(matrix, shuffle=cache(partial(_by_hash, adata.obs_names))), name


def _only_raw_is_unscaled(adata: AnnData) -> bool:
    """As after scanpy's tutorial: z-scores of some genes in `X`, log values of all in `.raw`."""

    def is_signed(use_raw: bool) -> bool:
        return bool((sample_cells(_open(adata, None, use_raw, n_jobs=1)[0]).data < 0).any())

    if adata.raw is None or not is_signed(False) or is_signed(True):
        return False
    _checks.logger.warning(
        "adata.X has negative values, as z-scores do: using adata.raw, with its %s genes. To use "
        "adata.X, pass use_raw=False.",
        f"{adata.raw.n_vars:,}",
    )
    return True


def _by_hash(names: pd.Index) -> Ints:
    hashes = pd.util.hash_array(as_text(names).to_numpy(object), categorize=False)
    # With the position in the low bits, a plain sort gives the order and settles ties.
    low = np.uint64(2 ** len(names).bit_length() - 1)
    return (np.sort(hashes & ~low | np.arange(len(names), dtype=np.uint64)) & low).astype(np.int64)


def _noted_base(adata: AnnData) -> float:
    """What scanpy noted. Files and other languages have several ways to say that it noted none."""
    note = adata.uns.get("log1p")
    given = np.ravel(note.get("base", []) if isinstance(note, Mapping) else []).tolist()
    if not given or pd.isna(given[0]) or given[0] in ("None", "", 0):
        return float(np.e)
    base = float(pd.to_numeric(given[0], errors="coerce"))
    if len(given) > 1 or not 1 < base < np.inf:
        raise ValueError(
            "adata.uns['log1p']['base'] must be None or a number above 1, "
            f"not {_checks.listing(given)}."
        )
    return base


def frame(table: Any) -> pd.DataFrame:
    """`obs` or `var`, or some columns of it, in memory even if it was read lazily."""
    return table if isinstance(table, pd.DataFrame) else table.to_memory()


def check_anndata(adata: Any) -> None:
    if not isinstance(adata, AnnData):
        raise TypeError(f"Expected an AnnData, not a {type(adata).__name__}.")


def gene_table(adata: AnnData, layer: str | None, use_raw: bool) -> pd.DataFrame:
    """The `var` that goes with a matrix, with text for names."""
    if use_raw and layer is not None:
        raise ValueError("Pass either layer or use_raw=True, not both.")
    if use_raw and adata.raw is None:
        layers = _checks.listing(_layers(adata))
        raise ValueError(f"use_raw=True, but adata.raw is None. Layers: {layers}.")
    return with_text_names(frame(adata.raw.var if use_raw else adata.var))


def with_text_names(var: pd.DataFrame) -> pd.DataFrame:
    names = as_text(var.index)
    return var if names is var.index else var.set_axis(names)


def as_text(names: pd.Index) -> pd.Index:
    """anndata lets numbers and missing values be names, but can save only text."""
    if names.inferred_type == "string" and (names.dtype == object or not names.hasnans):
        return names
    return pd.Index([str(name) for name in names], object)


def _layers(adata: AnnData) -> list[str]:
    return [name for name in adata.layers if name is not None]


def _locate(adata: AnnData, layer: str | None, use_raw: bool) -> tuple[Any, str]:
    if use_raw:
        name = "adata.raw.X"
        if not adata.isbacked:  # in memory, a view holds its own `.raw`
            return adata.raw.X, name
        return element(adata, lambda whole: whole.raw.X, name, by_gene=False), name
    if layer is not None:
        if layer not in _layers(adata):
            raise _checks.unknown(layer, _layers(adata), "layer")
        name = f"adata.layers[{layer!r}]"
        return element(adata, lambda whole: whole.layers[layer], name, by_gene=True), name
    data = element(adata, _main_matrix, "adata.X", by_gene=True)
    if data is None:
        raw = "" if adata.raw is None else " There is also .raw, for use_raw=True."
        layers = _checks.listing(_layers(adata))
        raise ValueError(f"adata.X is None. Layers, for layer=: {layers}.{raw}")
    return data, "adata.X"


def _main_matrix(adata: AnnData) -> Any:
    try:
        return adata.X
    except (KeyError, OSError) as error:
        raise unreadable(adata.filename, error) from error
