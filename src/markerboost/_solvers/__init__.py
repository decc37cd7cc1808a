"""The numerics: designs, screening, and the solvers. Nothing here knows how rows are stored."""
