"""Penalised generalised linear models by coordinate descent.

`objectives` defines the losses. `descent` minimises one over the parameters of a `working_set`,
by the compiled loops of `kernels`. It has two callers: `optimum` for one penalty, and `path` for
the falling penalties of a signature. `rounds` runs XGBoost's fixed rounds instead.
"""
