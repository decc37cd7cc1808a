"""A model as JSON, and back. It deals in the fields of `MarkerModel`."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .._methods.annotation.classifier import Classifier
from .._methods.annotation.labelling import Tolerances
from .._methods.annotation.query import Scale
from .._methods.annotation.reference import Reference
from .._types import Floats

FORMAT_VERSION = 2
_KIND = "markerboost model"


def rounded(reference: Reference) -> Reference:
    """To the digits that matter. A model is made so, and its file then holds it exactly."""
    classifier = reference.classifier
    # Means may lie far from zero, so their digits are counted from the noise.
    decimals = 2 - int(np.floor(np.log10(classifier.noise.min()) / 2))
    classifier = replace(
        classifier,
        means=classifier.means.round(decimals),
        variances=_three_digits(classifier.variances),
        noise=_three_digits(classifier.noise),
        factors=classifier.factors.round(decimals),
        temperature=round(classifier.temperature, 2),
    )
    return replace(
        reference,
        classifier=classifier,
        tolerances=Tolerances(*np.round(reference.tolerances, 3)),
        shares=_three_digits(reference.shares),
        ceilings=reference.ceilings.round(decimals),
    )


def _three_digits(values: Floats) -> Floats:
    powers = 10.0 ** (2 - np.floor(np.log10(np.abs(values).clip(1e-20))))
    return np.rint(values * powers) / powers


def to_text(
    *,
    groups: list[str],
    scale: Scale,
    reference: Reference,
    all_genes: list[str],
    second_names: list[str],
    hierarchy: dict[str, list[str]],
) -> str:
    """ASCII, which no editor's choice of encoding can spoil, with one field on each line."""
    classifier = reference.classifier
    content = {
        "kind": _KIND,
        "format_version": FORMAT_VERSION,
        "groups": groups,
        "hierarchy": [{"name": name, "groups": below} for name, below in hierarchy.items()],
        "scale": scale._asdict(),
        "genes": [all_genes[gene] for gene in reference.genes],
        "n_core": classifier.n_core,
        "temperature": classifier.temperature,
        "sizes": classifier.sizes,
        "tolerances": reference.tolerances._asdict(),
        "means": classifier.means,
        "variances": classifier.variances,
        "noise": classifier.noise,
        "factors": classifier.factors.T,
        "softmax": classifier.softmax,
        "all_genes": all_genes,
        "second_names": second_names,
        "shares": reference.shares,
        "ceilings": reference.ceilings,
    }
    encoder = json.JSONEncoder(allow_nan=False, separators=(",", ":"), default=np.ndarray.tolist)
    try:
        lines = [f'"{name}": {encoder.encode(value)}' for name, value in content.items()]
    except ValueError:
        raise ValueError(
            "The model holds numbers that are not finite, and cannot be saved."
        ) from None
    return "{\n" + ",\n".join(lines) + "\n}\n"


def read(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"{path} is not valid JSON: it is cut off, or not a markerboost model ({error})."
        ) from None
    if not isinstance(content, dict) or content.get("kind") != _KIND:
        raise ValueError(f"{path} is JSON, but not a markerboost model.")
    version = content.get("format_version")
    if isinstance(version, int | float) and version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format {version}, which is newer than this markerboost can read "
            f"({FORMAT_VERSION}). Upgrade markerboost."
        )
    try:
        if content["format_version"] not in (1, FORMAT_VERSION):
            raise ValueError(f"there is no format {version!r}")
        return _fields(_from_format_1(content) if version == 1 else content)
    except KeyError as error:
        raise ValueError(f"{path} is a damaged model: it lacks {error}.") from None
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{path} is a damaged model: {error}.") from None


def _names(owner: dict[str, Any], key: str, unique: bool = True) -> list[str]:
    names = owner[key]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ValueError(f"{key!r} must be a list of names")
    if unique and len(set(names)) < len(names):
        raise ValueError(f"{key!r} has a name twice")
    return names


def _numbers(owner: dict[str, Any], key: str, *shape: int, least: float = -np.inf) -> Floats:
    array = np.array(owner[key], np.float64)
    if not array.size and not np.prod(shape):
        return np.empty(shape)
    if array.shape != shape or not np.isfinite(array).all() or (array < least).any():
        bound = f", none below {least:g}," if np.isfinite(least) else ""
        raise ValueError(f"{key!r} must be finite numbers{bound} of shape {shape}")
    return array


def _fields(content: dict[str, Any]) -> dict[str, Any]:
    groups = _names(content, "groups")
    all_genes = _names(content, "all_genes")
    second_names = _names(content, "second_names", unique=False)
    genes = pd.Index(all_genes).get_indexer(pd.Index(_names(content, "genes")))
    if len(groups) < 2 or not len(genes):
        raise ValueError("it needs two groups and a gene")
    if (genes < 0).any() or len(second_names) not in (0, len(all_genes)):
        raise ValueError("its lists of genes do not agree")
    hierarchy = {str(branch["name"]): _names(branch, "groups") for branch in content["hierarchy"]}
    if not all(set(below) <= set(groups) for below in hierarchy.values()):
        raise ValueError("its hierarchy names a group that it lacks")
    scale = Scale(content["scale"]["kind"], float(_numbers(content["scale"], "total", least=0)))
    if scale.kind not in ("log", "counts", "linear", "signed"):
        raise ValueError("its scale is not one that markerboost writes")

    shape = len(groups), len(genes)
    classifier = Classifier(
        means=_numbers(content, "means", *shape),
        variances=_numbers(content, "variances", *shape, least=0),
        noise=_numbers(content, "noise", len(genes), least=1e-300),
        factors=np.ascontiguousarray(
            _numbers(content, "factors", len(content["factors"]), len(genes)).T
        ),
        sizes=_numbers(content, "sizes", len(groups), least=1).astype(np.int64),
        temperature=float(_numbers(content, "temperature", least=0.01)),
        n_core=int(_numbers(content, "n_core", least=1)),
        softmax=None
        if content["softmax"] is None
        else _numbers(content, "softmax", len(genes) + 1, len(groups)),
    )
    reference = Reference(
        classifier=classifier,
        genes=genes,
        tolerances=Tolerances(
            *(
                _numbers(content["tolerances"], key, len(groups), least=0)
                for key in Tolerances._fields
            )
        ),
        shares=_numbers(content, "shares", len(all_genes), least=0),
        ceilings=_numbers(content, "ceilings", len(all_genes)),
    )
    return {
        "groups": groups,
        "scale": scale,
        "reference": reference,
        "all_genes": all_genes,
        "second_names": second_names,
        "hierarchy": hierarchy,
    }


def _from_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had the groups' means and a full covariance beside its softmax weights."""
    genes, groups, scale = _names(content, "genes"), _names(content, "groups"), content["scale"]
    is_log = scale["kind"] == "log"
    to_natural = np.log(_numbers(scale, "log_base", least=1.0001)) if is_log else 1.0
    means = _numbers(content, "means", len(groups), len(genes)) * to_natural
    covariance = _numbers(content, "covariance", len(genes), len(genes)) * to_natural**2
    np.linalg.cholesky(covariance)
    weights = _numbers(content, "weights", len(genes), len(groups)) / to_natural
    noise = covariance.diagonal()
    eigenvalues, vectors = np.linalg.eigh(covariance / np.sqrt(np.outer(noise, noise)))
    factors = (vectors * np.sqrt((eigenvalues - 1).clip(0)))[:, -15:].T * np.sqrt(noise)
    # Its diagonal was raised by a quarter. Within a group, a gene's variance follows its mean.
    levels = np.abs(means) + 0.01 * np.sqrt(noise) if is_log else np.ones(means.shape)
    variances = noise / 1.25 * levels / levels.mean(axis=0)

    names = _names(scale, "genes", unique=False)
    shares = pd.Series(_numbers(scale, "shares", len(names), least=0), names)
    shares = shares[~shares.index.duplicated(keep=False)]
    shares = shares.reindex(shares.index.union(genes, sort=False), fill_value=0.0)
    total = float(_numbers(scale, "total", least=0))
    # As if one group had all of a gene's counts.
    ceilings = shares.to_numpy() * total * len(groups)
    return {
        "groups": groups,
        "hierarchy": [],
        "scale": {"kind": scale["kind"], "total": total if is_log or not scale["uneven"] else 0.0},
        "genes": genes,
        "n_core": len(genes),
        "temperature": np.clip(len(genes) ** 0.5 / 5, 1, 3),
        "sizes": [200] * len(groups),
        "tolerances": {"misfit": [0.2] * len(groups), "mixture": [6.0] * len(groups)},
        "means": means,
        "variances": variances,
        "noise": noise,
        "factors": factors,
        "softmax": np.vstack([weights, _numbers(content, "bias", len(groups))]),
        "all_genes": shares.index.tolist(),
        "second_names": [],
        "shares": shares.to_numpy(),
        "ceilings": np.log1p(ceilings) if is_log else ceilings,
    }
