"""What is to be fitted: each group against its reference, or continuous targets."""

import zlib
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from anndata import AnnData
from natsort import natsorted

from .. import _checks
from .._solvers.dataset import Contrast
from .._types import Array, Floats
from .accessors import column_name, target_name
from .cells import Labels, find_names, take_groups, take_values

MAX_DIMENSIONS = 100


class Contrasts(NamedTuple):
    """Masks run over the `labels`, each of which has cells."""

    labels: Labels | None  # `None` if all cells have the one label
    possible: list[Contrast]  # in the order in which they are fitted; some may lack cells
    reported: list[str]
    params: dict[str, Any]
    values: Floats | None = None  # cells × continuous targets


class Question(Protocol):
    """The options of a tool that say what is compared with what."""

    def contrasts(self, adata: AnnData) -> Contrasts: ...


@dataclass(frozen=True, kw_only=True)
class Groups:
    """Each group against the rest, or against some reference groups."""

    groupby: Any
    groups: Any = None
    reference: Any = "rest"

    def contrasts(self, adata: AnnData) -> Contrasts:
        groupby = column_name(self.groupby, "obs")
        categories = take_groups(adata, groupby)
        labels = categories.used()
        is_rest = isinstance(self.reference, str) and self.reference == "rest"
        against = [] if is_rest else categories.named(self.reference, "reference group")
        eligible = [name for name in categories.names if name not in against]
        reported = eligible if self.groups is None else categories.named(self.groups)
        reference = np.isin(labels.names, against)
        if against and not reference.any():
            raise ValueError(f"The reference {self.reference!r} has no cells.")
        if both := set(reported) & set(against):
            raise ValueError(f"{min(both)!r} is both in groups and in the reference.")
        if not reported:
            raise ValueError("The reference holds every group, which leaves none to describe.")

        # Categories without cells share the last row.
        masks = np.eye(len(labels.names) + 1, len(labels.names), dtype=bool)
        others = ~masks if is_rest else np.broadcast_to(reference, masks.shape)
        places = {name: place for place, name in enumerate(labels.names)}
        # By name, so that the order of the categories cannot change a result.
        possible = [
            Contrast(name, masks[places.get(name, -1)], others[places.get(name, -1)])
            for name in natsorted(eligible)
        ]
        params = {
            "groupby": groupby,
            "groups": None if self.groups is None else reported,
            "reference": against or "rest",
        }
        return Contrasts(labels, possible, reported, params)


@dataclass(frozen=True, kw_only=True)
class Continuous:
    """Each target on the cells in which it is finite."""

    targets: Any
    groups: Any = None

    def contrasts(self, adata: AnnData) -> Contrasts:
        targets = [target_name(target) for target in _checks.as_list(self.targets)]
        names, values = take_values(adata, targets)
        columns = list(range(len(names)))
        if self.groups is not None:
            columns = find_names(self.groups, names, "target")
        reported = [names[column] for column in columns]
        params = {
            "targets": targets,
            "groups": None if self.groups is None else reported,
            "checksum": checksum(values[:, columns]),
        }
        possible = [Contrast.continuous(name, column) for column, name in enumerate(names)]
        finite = np.isfinite(values)
        values = np.where(finite, values, np.nan)
        # Sums of values that lie far from zero would lose digits.
        values -= values[finite.argmax(axis=0), np.arange(len(names))]
        return Contrasts(None, possible, reported, params, values)


@dataclass(frozen=True, kw_only=True)
class Dimensions:
    """Continuous targets that are yet to be found."""

    n_dims: int

    def contrasts(self, adata: AnnData) -> Contrasts:
        n_dims = _checks.whole_number("n_dims", self.n_dims, least=1, most=MAX_DIMENSIONS)
        names = [f"dim_{k}" for k in range(n_dims)]
        possible = [Contrast.continuous(name, column) for column, name in enumerate(names)]
        return Contrasts(None, possible, names, {"n_dims": n_dims}, np.zeros((adata.n_obs, n_dims)))


def checksum(*arrays: Array) -> int:
    """To notice when covariates or continuous targets change after a fit."""
    return sum(zlib.crc32(array.astype("<f4").tobytes()) for array in arrays)
