"""The containers that a `Matrix` reads rows from."""
