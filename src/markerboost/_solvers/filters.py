"""The options that say which genes may enter a signature. `screening` applies them."""

from dataclasses import dataclass
from typing import Literal

from .. import _checks

# Of the tests within levels and between samples, if there is no `noise_level`.
_USUAL_LEVEL = 0.05
_SIGNS = {"up": 1, "down": -1, "both": 0}


@dataclass(frozen=True, kw_only=True)
class Filters:
    """The defaults pass every gene. They also stand in for a filter that a stored fit lacks."""

    direction: str = "both"
    min_fraction: float = 0.0
    noise_level: float | None = None
    min_fold_change: float | Literal["auto"] | None = None
    n_wanted: int = 0  # the genes asked for, which "auto" does not cut the candidates below
    #: 1 repeats a fit of format 1, which had no filter on depth and no permutation test.
    filter_rules: int = 2

    def __post_init__(self) -> None:
        _checks.one_of("direction", self.direction, list(_SIGNS))
        fraction = _checks.number("min_fraction", self.min_fraction, least=0, most=1)
        _checks.assign(self, min_fraction=fraction)
        if self.noise_level is not None:
            level = _checks.number("noise_level", self.noise_level, above=0, most=1)
            _checks.assign(self, noise_level=level)
        if isinstance(self.min_fold_change, str):
            _checks.one_of("min_fold_change", self.min_fold_change, ["auto"])
        elif self.min_fold_change is not None:
            least = _checks.number("min_fold_change", self.min_fold_change, least=1)
            _checks.assign(self, min_fold_change=least)

    @property
    def sign(self) -> int:
        return _SIGNS[self.direction]

    @property
    def test_level(self) -> float:
        """The chance that noise may have of passing in one direction."""
        return (self.noise_level or _USUAL_LEVEL) / (1 if self.sign else 2)
