"""The stored format. Nothing else reads or writes `uns[key]` and `varm[key]`."""

from .store import FORMAT_VERSION, Result, check_key, read, write
from .tables import tabulate

__all__ = ["FORMAT_VERSION", "Result", "check_key", "read", "tabulate", "write"]
