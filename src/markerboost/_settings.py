"""What a user may set for all calls."""

from . import _checks


class Settings:
    """The type of `markerboost.settings`."""

    __slots__ = ("_working_memory",)

    def __init__(self) -> None:
        self._working_memory = 2**30

    @property
    def working_memory(self) -> int:
        """Bytes, 1 GiB by default, that the blocks of rows and the kept sums and copies scale with.

        With less, a call holds less and may read the matrix more often. Results change by rounding
        at most.
        """
        return self._working_memory

    @working_memory.setter
    def working_memory(self, n_bytes: int) -> None:
        self._working_memory = _checks.whole_number("working_memory", n_bytes, least=2**14)


settings = Settings()
