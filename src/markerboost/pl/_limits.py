"""How much a figure can hold. The command line asks without importing matplotlib."""

MAX_PANELS = 400


def check_count(n: int, what: str = "panels") -> None:
    if n > MAX_PANELS:
        raise ValueError(f"There are {n:,} {what}; the limit is {MAX_PANELS}. Draw fewer groups.")
