"""The solvers on plain arrays. Importing them loads neither scanpy nor matplotlib."""
