"""What the methods need of a solver. Its options are a frozen dataclass, which is stored."""

from collections.abc import Sequence
from typing import Any, ClassVar, Protocol

from .path import Path
from .target import Target


class Solver(Protocol):
    name: ClassVar[str]
    __dataclass_fields__: ClassVar[dict[str, Any]]

    @property
    def n_genes(self) -> int | None: ...

    @property
    def cross_validates(self) -> bool:
        """Whether each `Contrast.stop` has to be tuned before a fit."""

    @property
    def couples_targets(self) -> bool:
        """Whether a signature depends on which other targets are fitted on the same cells."""

    @property
    def carries_state(self) -> bool:
        """Whether it also depends on targets with other cells, so that one call must fit all."""

    def fit(self, targets: Sequence[Target]) -> list[Path]: ...
