"""The stored format. Nothing else reads or writes `uns[key]` and `varm[key]`."""

from .checks import tabulate_scores, tabulate_stability
from .replay import arguments, check_data
from .store import Result, check_key, extend, read, write
from .tables import tabulate

__all__ = [
    "Result", "arguments", "check_data", "check_key", "extend", "read", "tabulate",
    "tabulate_scores", "tabulate_stability", "write",
]  # fmt: skip
