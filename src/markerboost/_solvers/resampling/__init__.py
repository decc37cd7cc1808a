"""Refitting on subsets of the cells, for any solver.

`splits` deals the cells into blocks and names subsets of blocks. `subsets` makes a fit on such a
subset cheap, and `rare` spares it most genes. `stability`, `evaluation` and `tuning` are what the
refits are for.
"""
