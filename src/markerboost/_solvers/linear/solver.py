"""The linear booster as a solver of signatures."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import ClassVar, Literal

import numpy as np

from ... import _checks
from ..path import Path
from ..target import Target
from .objectives import OBJECTIVES, Loss
from .path import Run, Settings, follow_path

_DEFAULT_N_GENES = 10


@dataclass(frozen=True, kw_only=True)
class Linear:
    """The options of `tl.gblinear`."""

    name: ClassVar[str] = "gblinear"
    couples_targets: ClassVar[bool] = True
    carries_state: ClassVar[bool] = False

    objective: str
    alpha: float | Literal["cv"] | None
    n_genes: int | None
    reg_lambda: float

    def __post_init__(self) -> None:
        _checks.one_of("objective", self.objective, ["multi:softprob", "binary:logistic"])
        _checks.assign(self, reg_lambda=_checks.number("reg_lambda", self.reg_lambda, least=0))
        if self.alpha is not None and not _checks.asks_for_cv("alpha", self.alpha, self.n_genes):
            _checks.assign(self, alpha=_checks.number("alpha", self.alpha, above=0))
        if self.n_genes is not None:
            _checks.assign(self, n_genes=_checks.whole_number("n_genes", self.n_genes, least=1))
        elif self.alpha is None:
            _checks.assign(self, n_genes=_DEFAULT_N_GENES)

    @property
    def cross_validates(self) -> bool:
        return self.alpha == "cv"

    def fit(self, targets: Sequence[Target]) -> list[Path]:
        """Targets with the same cells share one model."""
        paths = []
        for _, alike in groupby(targets, lambda target: target.design):
            paths += self.follow(list(alike)).paths()
        return paths

    def follow(self, targets: list[Target], first_alpha: float | None = None) -> Run:
        """The path alone, for targets with the same cells."""
        alpha = targets[0].contrast.stop if self.alpha == "cv" else self.alpha
        settings = Settings(alpha, self.n_genes, self.reg_lambda, first_alpha)
        return follow_path(targets, self.loss(targets), settings)

    def loss(self, targets: Sequence[Target]) -> Loss:
        """One output per group. All groups weigh the same, so that rare types get markers too."""
        labels = targets[0].design.dataset.labels
        groups = np.array([target.contrast.group for target in targets])
        # Cells in none of the groups are a class of their own.
        classes = np.where(groups.any(axis=0), groups.argmax(axis=0), len(groups))[labels]
        y = classes == np.arange(len(groups))[:, None]
        weights = 1 / np.bincount(classes)[classes]
        if len(groups) > 1 and y.any():
            weights *= classes < len(groups)
        objective = OBJECTIVES[self.objective if len(groups) > 1 else "binary:logistic"]
        return Loss(objective, y, weights / weights.sum())
