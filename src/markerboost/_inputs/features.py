"""The arguments of `allboost` on arrays that have an entry per feature."""

from typing import Any

import numpy as np

from .._types import Floats, Ints
from .arrays import finite_array


def take_start(beta_init: Any, shape: tuple[int, int]) -> Floats:
    if beta_init is None:
        return np.zeros(shape)
    start = np.atleast_2d(finite_array(beta_init, "beta_init"))
    if start.shape != shape:
        raise ValueError(f"beta_init must be targets × features, {shape}, not {start.shape}.")
    return start


def take_ridge(ridge: Any, n_features: int) -> Floats:
    ridge = finite_array(ridge, "mandatory_ridge")
    if ridge.shape not in ((), (n_features,)) or (ridge < 0).any():
        raise ValueError(
            f"mandatory_ridge must be one number or one per feature ({n_features:,}), none below 0."
        )
    return np.broadcast_to(ridge, n_features)


def take_mandatory(features: Any, n_targets: int, n_features: int) -> list[Ints]:
    """One array of positions per target."""
    if isinstance(features, list | tuple) and any(np.ndim(entry) for entry in features):
        if len(features) != n_targets:
            raise ValueError(
                f"mandatory_features lists {len(features)} arrays for {n_targets} targets."
            )
        return [_positions(entry, n_features) for entry in features]
    return [_positions(features, n_features)] * n_targets


def _positions(features: Any, n_features: int) -> Ints:
    positions = np.asarray([] if features is None else features)
    if positions.ndim != 1 or (positions.size and positions.dtype.kind not in "iu"):
        raise ValueError(
            "mandatory_features must be a flat array of integer positions, or a list of one such "
            f"array per target, not {positions.dtype} of shape {positions.shape}. "
            "For a boolean mask, pass np.flatnonzero(mask)."
        )
    outside = positions[(positions < 0) | (positions >= n_features)]
    if len(outside):
        raise ValueError(
            f"mandatory_features holds {outside[0]}, out of range for {n_features:,} features."
        )
    if len(np.unique(positions)) < len(positions):
        raise ValueError("mandatory_features holds duplicate positions.")
    return positions.astype(np.int64)
