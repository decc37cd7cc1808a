"""The stored formats. Nothing else reads or writes results in an AnnData, or model files."""

from .annotation import check_annotation_key, write_annotation
from .checks import tabulate_scores, tabulate_stability
from .model import MarkerModel
from .panels import tabulate_panel
from .replay import arguments, stored_request
from .store import Result, check_key, check_name, extend, read, write
from .tables import tabulate
from .unchanged import check_data

__all__ = [
    "MarkerModel", "Result", "arguments", "check_annotation_key", "check_data", "check_key",
    "check_name", "extend", "read", "stored_request", "tabulate", "tabulate_panel",
    "tabulate_scores", "tabulate_stability", "write", "write_annotation",
]  # fmt: skip
