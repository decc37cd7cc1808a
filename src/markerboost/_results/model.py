"""The model that labels new cells, and its file."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from .._inputs.scale import Scale
from .._matrix.threads import serial_blas
from .._methods.classifier import Classifier
from .._types import Floats

_KIND, _VERSION = "markerboost model", 1


@dataclass(frozen=True, eq=False)
class MarkerModel:
    """A small classifier from `get.model`, for `tl.annotate`. It holds averages, and no cell.

    Attributes
    ----------
    genes, groups
        Their names.
    scale
        What it was trained on. `scale.kind` is `"log"`, `"linear"` or `"signed"`.
    format_version
        Of its file.
    """

    genes: list[str]
    groups: list[str]
    scale: Scale
    classifier: Classifier
    format_version: int = field(default=_VERSION, init=False)

    def __repr__(self) -> str:
        sizes = f"{len(self.genes)} genes, {len(self.groups)} groups"
        return f"MarkerModel({sizes}, {self.scale.kind} scale)"

    @property
    def weights(self) -> Floats:
        """Genes × groups."""
        return self.classifier.weights

    @property
    def bias(self) -> Floats:
        """One per group."""
        return self.classifier.bias

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON. If that fails, a file that was there stays whole."""
        content = {
            "kind": _KIND,
            "format_version": self.format_version,
            "genes": self.genes,
            "groups": self.groups,
            **self.classifier._asdict(),
            "scale": self.scale._asdict(),
        }
        try:
            text = json.dumps(content, allow_nan=False, default=lambda array: array.tolist())
        except ValueError:
            raise ValueError(
                "The model holds numbers that are not finite, and cannot be saved."
            ) from None
        with replacing(Path(path)) as draft:
            draft.write_text(text, "ascii")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` only once it is complete."""
    path = path.resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: its folder does not exist.")
    draft = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        draft.touch(path.stat().st_mode & 0o777 if path.is_file() else 0o666)
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@serial_blas()
def load_model(path: str | os.PathLike[str]) -> MarkerModel:
    """Read a file that `MarkerModel.save` wrote. Nothing in the file is executed."""
    try:
        content = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"{path} is not valid JSON: it is cut off, or not a markerboost model ({error})."
        ) from None
    if not isinstance(content, dict) or content.get("kind") != _KIND:
        raise ValueError(f"{path} is JSON, but not a markerboost model.")
    version = content.get("format_version")
    if isinstance(version, int | float) and version > _VERSION:
        raise ValueError(
            f"{path} has format {version}, which is newer than this markerboost can read "
            f"({_VERSION}). Upgrade markerboost."
        )
    try:
        return _build(content)
    except KeyError as error:
        raise ValueError(f"{path} is a damaged model: it lacks {error}.") from None
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{path} is a damaged model: {error}.") from None


def _build(content: dict[str, Any]) -> MarkerModel:
    def names(owner: dict[str, Any], key: str) -> list[str]:
        if not isinstance(owner[key], list) or not all(isinstance(n, str) for n in owner[key]):
            raise ValueError(f"{key!r} must be a list of names")
        return owner[key]

    def numbers(owner: dict[str, Any], key: str, *shape: int) -> Floats:
        array = np.array(owner[key], np.float64)
        if array.shape != shape or not np.isfinite(array).all():
            raise ValueError(f"{key!r} must be finite numbers of shape {shape}")
        return array

    if content["format_version"] != _VERSION:
        raise ValueError(f"there is no format {content['format_version']!r}")
    genes, groups, stored = names(content, "genes"), names(content, "groups"), content["scale"]
    g, k = len(genes), len(groups)
    if len(set(genes)) < g or len(set(groups)) < k:
        raise ValueError("a gene or a group is named twice")
    shapes = (g, k), (k,), (k, g), (g, g), (k,)
    classifier = Classifier(
        *(
            numbers(content, key, *shape)
            for key, shape in zip(Classifier._fields, shapes, strict=True)
        )
    )
    np.linalg.cholesky(classifier.covariance)
    scale = Scale(
        stored["kind"], float(numbers(stored, "log_base")), float(numbers(stored, "total")),
        bool(numbers(stored, "uneven")), float(numbers(stored, "full_total")),
        names(stored, "genes"), numbers(stored, "shares", len(stored["genes"])),
    )  # fmt: skip
    if scale.kind not in ("log", "linear", "signed") or scale.log_base <= 1 or scale.total < 0:
        raise ValueError("its scale is not one that markerboost writes")
    return MarkerModel(genes, groups, scale, classifier)
