"""Rows, which are dicts from heading to text, and the tables that they make on the page."""

import re
from pathlib import Path

_DOCS = Path(__file__).parents[1] / "docs"
#: By the folder of their sections.
PAGES = {"speed": _DOCS / "benchmarks.md", "accuracy": _DOCS / "accuracy.md"}


def row(job, ours, beside="", *, ratio="", target="", met=None):
    verdict = {None: "", True: "yes", False: "**no**"}[met]
    return {
        "Job": job,
        "markerboost": ours,
        "Beside": beside,
        "Ratio": ratio,
        "Target": target,
        "Met": verdict,
    }


def speed(job, ours, peer, theirs, target=None):
    """From the seconds of both. `target` is how many times as fast we should be."""
    ratio = theirs / ours
    return row(
        job,
        duration(ours),
        f"{peer} {duration(theirs)}",
        ratio=f"{ratio:,.1f}x",
        target="" if target is None else f"{target}x",
        met=None if target is None else ratio >= target,
    )


def score(job, ours, beside="", *, least=None, most=None, style=".3f"):
    """A figure of quality, with the `least` or the `most` that it should be."""
    shown = format(ours, style)
    if least is not None:
        return row(job, shown, beside, target=f"at least {least:{style}}", met=ours >= least)
    if most is not None:
        return row(job, shown, beside, target=f"at most {most:{style}}", met=ours <= most)
    return row(job, shown, beside)


def cost(job, ours, unit, one, most):
    """From the seconds of a job, and of one `unit` such as a fit. It should take `most` at most."""
    return row(
        job,
        duration(ours),
        f"one {unit} {duration(one)}",
        ratio=f"{ours / one:.2f} {unit}s" if most < 2 else f"{ours / one:.1f} {unit}s",
        target=f"{most} {unit}s",
        met=ours <= most * one,
    )


def duration(seconds):
    if seconds < 0.9995:
        return f"{seconds * 1e3:.3g} ms"
    return f"{seconds:.3g} s" if seconds < 100 else f"{seconds:,.0f} s"


def megabytes(n_bytes):
    return f"{n_bytes / 1e6:,.0f} MB"


def shape(adata):
    return f"{adata.n_obs:,} × {adata.n_vars:,}"


def markdown(rows):
    """The lines of a table, as its rows come."""
    for number, cells in enumerate(rows):
        if number == 0:
            yield f"| {' | '.join(cells)} |"
            yield "|---" * len(cells) + "|"
        yield f"| {' | '.join(map(str, cells.values()))} |"


def fill_page(name, text, page):
    """Put the text in the place that the page keeps for it, and say whether there is one."""
    start = f"<!-- table: {name} -->"
    end = "<!-- end -->"
    filled, found = re.subn(
        f"{start}.*?{end}",
        lambda _: f"{start}\n\n{text}\n\n{end}",
        page.read_text(encoding="utf-8"),
        flags=re.DOTALL,
    )
    page.write_text(filled, encoding="utf-8")
    return found > 0
