"""The stored formats. Nothing else reads or writes results in an AnnData, or model files."""

from .annotation import check_annotation_key, read_labels, read_populations, write_annotation
from .model import MarkerModel
from .panels import tabulate_panel
from .replay import stored_fit, stored_inputs
from .resampling import tabulate_scores, tabulate_stability
from .store import Result, check_key, check_name, extend, read, write
from .tables import tabulate

__all__ = [
    "MarkerModel",
    "Result",
    "check_annotation_key",
    "check_key",
    "check_name",
    "extend",
    "read",
    "read_labels",
    "read_populations",
    "stored_fit",
    "stored_inputs",
    "tabulate",
    "tabulate_panel",
    "tabulate_scores",
    "tabulate_stability",
    "write",
    "write_annotation",
]
