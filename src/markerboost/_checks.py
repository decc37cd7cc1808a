"""Checks of single arguments, and of names against what exists."""

import difflib
import logging
import math
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import Any

import numba
import numpy as np

# The largest single array that a request may ask for.
MAX_BYTES = 8 * 2**30

logger = logging.getLogger("markerboost")


class UnknownNameError(KeyError, ValueError):
    """A gene, group, column or key that does not exist."""

    def __str__(self) -> str:
        # KeyError would print the message in quotes.
        return str(self.args[0])


def whole_number(name: str, value: Any, *, least: int, most: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    return int(number(name, value, least=least, most=most))


def number(
    name: str,
    value: Any,
    *,
    above: float = -math.inf,
    least: float = -math.inf,
    most: float = math.inf,
) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    value = float(value)
    if not (math.isfinite(value) and value > above and least <= value <= most):
        limits = {"above": above, "at least": least, "at most": most}
        wanted = [f"{word} {limit:,.10g}" for word, limit in limits.items() if math.isfinite(limit)]
        raise ValueError(f"{name} must be {' and '.join(wanted) or 'finite'}, not {value:,.10g}.")
    return value


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def assign(options: object, **checked: Any) -> None:
    """For the `__post_init__` of frozen options: replace fields by their checked values."""
    for name, value in checked.items():
        object.__setattr__(options, name, value)


def asks_for_cv(name: str, value: Any, n_genes: int | None) -> bool:
    if not isinstance(value, str):
        return False
    one_of(name, value, ["cv"])
    if n_genes is not None:
        raise ValueError(f'Pass either n_genes or {name}="cv", not both.')
    return True


def one_of(name: str, value: Any, choices: Sequence[Any]) -> Any:
    if value not in choices:
        raise ValueError(f"{name} must be one of {listing(choices)}, not {value!r}.")
    return value


def n_jobs(value: int | None) -> int:
    """The number of threads. As in scikit-learn, -1 is all cores and -2 all but one."""
    cores = numba.config.NUMBA_NUM_THREADS
    if value is None:
        return cores
    if whole_number("n_jobs", value, least=-(2**31)) == 0:
        raise ValueError("n_jobs must not be 0. Use None for all cores.")
    return int(value) if value > 0 else max(cores + 1 + int(value), 1)


def fits_in_memory(what: str, *shape: int) -> None:
    """Refuse an array of float64 above the limit, before any work is done."""
    size = 8 * math.prod(shape)
    if size > MAX_BYTES:
        raise ValueError(
            f"{what} would need {size / 2**30:,.1f} GiB ({' × '.join(f'{n:,}' for n in shape)} "
            f"values); the limit is {MAX_BYTES // 2**30} GiB."
        )


def as_list(value: Any) -> list[Any]:
    """One name or many, as a list."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        return [value.item()]
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        return [value]
    return sorted(value, key=str) if isinstance(value, set | frozenset) else list(value)


def listing(names: Iterable[Any], most: int = 12) -> str:
    names = [str(name) if isinstance(name, str) else name for name in names]
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more or "none"


def unknown(name: Any, known: Iterable[Any], what: str) -> UnknownNameError:
    """The error for a name that is not among `known`, with near matches or else what exists."""
    known = [str(other) for other in known]
    folded: dict[str, list[str]] = {}
    for other in known:
        folded.setdefault(other.casefold(), []).append(other)
    close = difflib.get_close_matches(str(name).strip().casefold(), folded)
    near = [other for match in close for other in folded[match]]
    hint = f" Did you mean {listing(near)}?" if near else ""
    if not near or len(known) <= 12:
        hint += f" There are: {listing(known)}."
    return UnknownNameError(f"There is no {what} {listing([name])}.{hint}")
