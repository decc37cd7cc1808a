"""One ordered list of genes for all groups together.

From sums alone, `profiles` says where each gene is seen, and `draft` and `pool` pick the few
hundred genes that are worth a look. A `sample` of cells gives their covariance, for the `model`.
`search` chooses among them within the `limits`, and `roles` says what each chosen gene is for.
"""
