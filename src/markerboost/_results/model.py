"""The model that labels new cells."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from pathlib import Path

import numpy as np

from .._methods.annotation.query import Scale
from .._methods.annotation.reference import Reference
from .._types import Floats
from . import model_file


@dataclass(frozen=True, eq=False)
class MarkerModel:
    """A small classifier from `get.model`, for `tl.annotate`. It holds averages, and no cell.

    Attributes
    ----------
    groups
        Their names.
    scale
        What it was trained on. `scale.kind` is `"log"`, `"linear"` or `"signed"`; or, for a panel,
        `"counts"`: their logarithms, with no total of the cell to divide by.
    hierarchy
        The groups under each branch, if the training data had a tree.
    format_version
        Of the file that it saves.
    """

    groups: list[str]
    scale: Scale
    reference: Reference
    all_genes: list[str]  # of the training data
    second_names: list[str]  # of those, such as IDs beside symbols; or none
    hierarchy: dict[str, list[str]] = field(default_factory=dict)
    format_version: int = field(default=model_file.FORMAT_VERSION, init=False)

    def __repr__(self) -> str:
        sizes = f"{len(self.reference.genes)} genes, {len(self.groups)} groups"
        return f"MarkerModel({sizes}, {self.scale.kind} scale)"

    @property
    def genes(self) -> list[str]:
        """The classifier's: those of the signatures, then tiebreakers from the best down."""
        return [self.all_genes[gene] for gene in self.reference.genes]

    @property
    def weights(self) -> Floats:
        """Genes × groups, for a query that has all genes. Those in reserve then have none."""
        weights = self._coefficients()[:-1]
        return np.pad(weights, ((0, len(self.reference.genes) - len(weights)), (0, 0)))

    @property
    def bias(self) -> Floats:
        """One per group."""
        return self._coefficients()[-1]

    def _coefficients(self) -> Floats:
        if (softmax := self.reference.classifier.softmax) is not None:
            return softmax
        core = self.reference.classifier.core()
        discriminant = core.discriminant()
        return np.vstack([discriminant.weights, discriminant.bias]) / core.temperature

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON. If that fails, a file that was there stays whole."""
        text = model_file.to_text(**{f.name: getattr(self, f.name) for f in fields(self) if f.init})
        with replacing(Path(path)) as draft:
            draft.write_text(text, "ascii", newline="\n")


def load_model(path: str | os.PathLike[str]) -> MarkerModel:
    """Read a file that `MarkerModel.save` wrote. Nothing in the file is executed."""
    return MarkerModel(**model_file.read(Path(path)))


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
