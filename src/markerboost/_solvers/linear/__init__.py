"""Penalised generalised linear models by coordinate descent.

`objectives` defines the losses, `sweep` one round of updates, and `descent` how rounds follow
each other. `optimum` and `path` decide which genes the rounds run over.
"""
