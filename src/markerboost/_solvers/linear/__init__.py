"""Penalised generalised linear models by coordinate descent.

`objectives` defines the losses, `sweep` one round of updates on the parameters of a `layout`, and
`descent` how rounds follow each other. `optimum`, and `path` with its `pool`, decide which genes
the rounds run over; `condense` spares least squares most of its cells. The classifier in `softmax`
has no L1 penalty, and takes the steps of `lbfgs`.
"""
