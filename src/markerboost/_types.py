"""Names for the array types that the layers pass to each other."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[Any]  # of float64: NumPy's own types lose track of that in arithmetic
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Array = NDArray[Any]
