"""Where the genes of a stored result are now."""

import numpy as np
import pandas as pd

from .. import _checks
from .._types import Ints
from .store import Result


def current_positions(result: Result, genes: pd.DataFrame, among: pd.Index) -> Ints:
    """Where the genes of a table are now, from their `names` and their `position` in the fit."""
    names, positions = genes["names"].to_numpy(object), genes["position"].to_numpy(np.int64)
    # Positions tell genes of one name apart, so long as the genes have not moved.
    if (positions < len(among)).all() and (among[positions].to_numpy(object) == names).all():
        return positions
    single = ~among.duplicated(keep=False)
    places = among[single].get_indexer(names)
    # Of two genes with one name, the one that is left cannot be told from the other.
    lost = (places < 0) | (genes.groupby("names")["position"].transform("nunique") > 1).to_numpy()
    if lost.any():
        raise result.stale(
            f"its genes {_checks.listing(dict.fromkeys(names[lost]))} were dropped, renamed, or "
            "moved among others of the same name"
        )
    return np.flatnonzero(single)[places]
