"""Componentwise L2 boosting, on the path that a scan of every gene at every step would take.

`steps` takes the steps. It needs inner products between genes, of which all would be too many.
`certify` and `fetch` are two ways to get by with few, and both are exact.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

from ... import _checks
from ..path import Path, shortfall
from ..target import Target
from .certify import boost_certified
from .fetch import GramCache, boost_fetching
from .steps import Steps, boost_whole

MAX_STEPS = 100_000


@dataclass(frozen=True, kw_only=True)
class Boosting:
    """The options of `allboost`."""

    name: ClassVar[str] = "allboost"

    stepno: int | Literal["cv"]
    nu: float
    csf: float
    independent: bool = True
    n_genes: int | None = None  # stop at this many, mandatory ones included

    def __post_init__(self) -> None:
        if not _checks.asks_for_cv("stepno", self.stepno, self.n_genes):
            stepno = _checks.whole_number("stepno", self.stepno, least=1, most=MAX_STEPS)
            _checks.assign(self, stepno=stepno)
        _checks.assign(
            self,
            nu=_checks.number("nu", self.nu, above=0, most=1),
            csf=_checks.number("csf", self.csf, above=0),
            independent=_checks.flag("independent", self.independent),
        )
        if self.n_genes is not None:
            _checks.assign(self, n_genes=_checks.whole_number("n_genes", self.n_genes, least=1))

    @property
    def cross_validates(self) -> bool:
        return self.stepno == "cv"

    @property
    def couples_targets(self) -> bool:
        # The targets of a cross-validation share the range of steps that it tries.
        return self.cross_validates or not self.independent

    @property
    def carries_state(self) -> bool:
        return not self.independent

    @property
    def most_steps(self) -> int:
        if self.n_genes is None:
            return int(self.stepno)
        # A backstop: a path that has converged with fewer genes ends at `least_gain`.
        return min(int(20 * (self.n_genes + 5) / self.nu), MAX_STEPS)

    @property
    def least_gain(self) -> float:
        """A path ends when no step would explain this share of the target."""
        return 1e-28 if self.n_genes is None else 1e-10 * self.nu

    def fit(self, targets: Sequence[Target]) -> list[Path]:
        if not self.cross_validates:
            return list(map(self._path, targets, self.boost(targets), strict=True))
        stops = [int(target.contrast.stop or 0) for target in targets]
        longest = replace(self, stepno=max([1, *stops]))
        return list(map(_cut, longest.boost(targets), stops, strict=True))

    def boost(self, targets: Sequence[Target], cache: GramCache | None = None) -> list[Steps]:
        """The steps of each target."""
        found = {t: boost_whole(y, self) for t, y in enumerate(targets) if y.gram is not None}
        # Only `fetch` can use a cache, or run the targets one after another.
        if cache is None and self.independent and not found:
            found = boost_certified(targets, self)
        left = [t for t in range(len(targets)) if t not in found]
        found.update(
            zip(left, boost_fetching([targets[t] for t in left], self, cache), strict=True)
        )
        return [found[t] for t in range(len(targets))]

    def _path(self, target: Target, steps: Steps) -> Path:
        n_found = target.n_given + len(steps.members) - len(target.mandatory)
        note = shortfall(n_found, self.n_genes)
        return Path(steps.members, steps.after, steps.runners_up, note, gram=steps.gram)


def _cut(steps: Steps, n_steps: int) -> Path:
    # Zero steps leave the mandatory genes, as they were before the first pick.
    coefficients = steps.after[:n_steps] if n_steps else steps.before[:1]
    kept = coefficients.any(axis=0)
    runners_up = steps.runners_up[:n_steps]
    return Path(steps.members[kept], coefficients[:, kept], runners_up, gram=steps.gram)
