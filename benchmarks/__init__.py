"""Benchmarks: `python -m benchmarks --help`.

A module of `speed` or `accuracy` is a section: its `run(inputs)` yields the rows of one table. It
gets its data from `inputs.Inputs`, times with `timing.seconds`, and makes rows with `table`. Its
place on its page is between `<!-- table: NAME -->` and `<!-- end -->`.
"""
